//! The time that calls take on the host, and that queued work takes on the device besides its own.
//! `docs/contributing/simulator.md` gives the source of each figure.

use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};

use crate::{call::Call, clock};

/// Whose costs are charged.
#[derive(Clone, Copy, PartialEq)]
pub enum Costs {
    Free,
    /// The host costs that are published for an RTX 4090, and nothing on the device.
    Rtx4090,
    /// Also those of launches, capture and pool calls, and the time on the device.
    All,
}

#[derive(Clone, Copy)]
pub struct DeviceCosts {
    /// The stream's time for a record of a timing event.
    pub record_ns: u64,
    /// The time between the end of earlier work and the start of a kernel that was queued behind it.
    pub gap_ns: u64,
    /// The least time from a call to the start of its work, which shows on an idle stream.
    pub latency_ns: u64,
}

impl DeviceCosts {
    pub const FREE: Self = Self { record_ns: 0, gap_ns: 0, latency_ns: 0 };
    const ALL: Self = Self { record_ns: 2_000, gap_ns: 1_000, latency_ns: 6_500 };
}

const fn rtx_4090_host_ns(call: Call) -> u32 {
    use Call::*;
    match call {
        cuEventCreate => 330,
        cuEventDestroy_v2 => 140,
        cuEventRecord => 1_200,
        cuEventQuery | cuEventElapsedTime | cuEventElapsedTime_v2 => 100,
        cuMemGetInfo_v2 => 5_000,
        _ => 0,
    }
}

const fn all_host_ns(call: Call) -> u32 {
    use Call::*;
    match call {
        cuLaunchKernel => 4_300,
        cuStreamIsCapturing => 880,
        cuMemPoolGetAttribute | cuMemPoolSetAttribute => 230,
        _ => rtx_4090_host_ns(call),
    }
}

/// The [`Costs`] in force. A charge starts before the state's lock is taken, so it is kept apart.
static CHARGED: AtomicU8 = AtomicU8::new(Costs::Free as u8);
/// What a charge's own clock readings add to a call.
static CHARGE_OVERHEAD_NS: AtomicU32 = AtomicU32::new(0);

impl Costs {
    pub fn on_the_device(self) -> DeviceCosts {
        if self == Self::All { DeviceCosts::ALL } else { DeviceCosts::FREE }
    }

    pub fn charge_on_the_host(self) {
        let hundred_readings_ns = || {
            let start = clock::host_ns();
            (0..100).map(|_| clock::host_ns()).fold(start, u64::max) - start
        };
        let reading_ns = (0..20).map(|_| hundred_readings_ns()).min().unwrap_or(0) / 100;
        // Half of the first and of the last reading lie outside the spin, which overshoots by another.
        CHARGE_OVERHEAD_NS.store(reading_ns as u32 * 3 / 2, Relaxed);
        CHARGED.store(self as u8, Relaxed);
    }
}

/// The host time that a call in progress has to take.
#[derive(Clone, Copy)]
pub struct Charge {
    pub entered_ns: u64,
    spin_ns: u32,
}

impl Charge {
    #[inline]
    pub fn start(call: Call) -> Option<Self> {
        let cost_ns = match CHARGED.load(Relaxed) {
            costs if costs == Costs::Rtx4090 as u8 => rtx_4090_host_ns(call),
            costs if costs == Costs::All as u8 => all_host_ns(call),
            _ => 0,
        };
        (cost_ns > 0).then(|| Self {
            entered_ns: clock::host_ns(),
            spin_ns: cost_ns.saturating_sub(CHARGE_OVERHEAD_NS.load(Relaxed)),
        })
    }

    /// Spins for what is left of the cost.
    #[inline]
    pub fn pay(self) {
        while clock::host_ns() < self.entered_ns + u64::from(self.spin_ns) {}
    }
}
