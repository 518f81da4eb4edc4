//! What an H100 takes for each call on the host, and on the device besides the work itself.
//! `docs/contributing/simulator.md` has these figures as a table.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{call::Call, clock, state::State, tool_interface::Tracing};

#[derive(Clone, Copy)]
pub struct DeviceCosts {
    /// The stream's time for a timing record that follows another, and for one that follows work.
    pub record_ns: u64,
    pub first_record_ns: u64,
    /// The time between the end of earlier work and the start of a kernel that was queued behind it.
    pub gap_ns: u64,
    /// What CUPTI's records add to that gap, and put between a graph's nodes.
    pub traced_gap_ns: u64,
    /// How much longer `spin` takes than it is asked to.
    pub empty_kernel_ns: u64,
    /// The least time from the end of a call to the start of its work, which shows on an idle stream.
    pub latency_ns: u64,
    /// The step of an event's clock.
    pub step_ns: u64,
    pub pinned_bytes_per_ns: u64,
    pub pageable_bytes_per_ns: u64,
}

impl DeviceCosts {
    pub const FREE: Self = Self {
        record_ns: 0,
        first_record_ns: 0,
        gap_ns: 0,
        traced_gap_ns: 0,
        empty_kernel_ns: 0,
        latency_ns: 0,
        step_ns: 512,
        pinned_bytes_per_ns: 25,
        pageable_bytes_per_ns: 25,
    };
    pub const H100: Self = Self {
        record_ns: 1_250,
        first_record_ns: 2_000,
        gap_ns: 900,
        traced_gap_ns: 180,
        empty_kernel_ns: 830,
        latency_ns: 6_600 - host_ns(Call::cuLaunchKernel),
        step_ns: 32,
        pinned_bytes_per_ns: 55,
        pageable_bytes_per_ns: 17,
    };
}

/// What a record takes beyond [`host_ns`] if its event has timing.
pub const TIMING_RECORD_NS: u64 = 930 - host_ns(Call::cuEventRecord);
/// What it takes beyond that if it follows work: two records between launches took 2.07 µs.
pub const FIRST_RECORD_NS: u64 = 2_070 - 2 * 930;
pub const FIRST_ALLOCATION_NS: u64 = 7_000_000;
/// CUPTI's part in the two callbacks of one call, less what the stand-in takes to make them.
const CALLBACKS_NS: u64 = 125 - 40;

/// The time that a pool needs to take this much from the device, or to give it back.
pub const fn resizing_ns(bytes: u64) -> u64 {
    35_000 + (bytes >> 20) * 1_150
}

/// A call that was not measured is free.
const fn host_ns(call: Call) -> u64 {
    use Call::*;
    match call {
        cuMemGetInfo_v2 => 4_900,
        cuGraphLaunch => 3_300,
        cuLaunchKernel | cuLaunchKernelEx => 2_900,
        cuMemAllocAsync | cuMemAllocFromPoolAsync | cuMemFreeAsync => 330,
        cuPointerGetAttribute => 170,
        cuEventRecord => 160,
        cuEventQuery | cuStreamQuery | cuEventCreate => 150,
        cuEventDestroy_v2 => 110,
        cuEventElapsedTime | cuEventElapsedTime_v2 => 66,
        cuMemPoolGetAttribute | cuMemPoolSetAttribute => 28,
        cuStreamIsCapturing | cuStreamGetId | cuStreamGetCtx | cuDeviceGetMemPool => 16,
        cuCtxPushCurrent_v2 | cuCtxPopCurrent_v2 => 16,
        cuThreadExchangeStreamCaptureMode | cuCtxGetCurrent => 9,
        _ => 0,
    }
}

impl Tracing {
    fn choose(self, [subscribed, recording, has_recorded]: [u64; 3]) -> u64 {
        match self {
            Self::Never => 0,
            Self::Subscribed => subscribed,
            Self::Recording => recording,
            Self::HasRecorded => has_recorded,
        }
    }

    /// What CUPTI adds to a call on the host, once its work is on its way.
    pub fn added_ns(self, call: Call, has_callbacks: bool) -> u64 {
        use Call::*;
        let callbacks_ns = if has_callbacks { CALLBACKS_NS } else { 0 };
        callbacks_ns
            + self.choose(match call {
                cuLaunchKernel | cuLaunchKernelEx => [0, 800, 340],
                cuMemAllocAsync | cuMemAllocFromPoolAsync | cuMemFreeAsync => [95, 240, 125],
                cuEventRecord => [30, 100, 70],
                _ => [0; 3],
            })
    }

    /// What it adds to a graph's launch for each node, before any of them starts.
    pub fn node_ns(self) -> u64 {
        self.choose([200, 900, 200])
    }
}

/// The cost of each call. A charge starts before the state's lock is taken, so they are kept apart.
static CHARGED_NS: [AtomicU64; Call::ALL.len()] = [const { AtomicU64::new(0) }; Call::ALL.len()];
/// What a charge's own clock readings add to a call.
static READINGS_NS: AtomicU64 = AtomicU64::new(0);

impl State {
    fn scaled(&self, ns: u64) -> u64 {
        if self.settings.has_costs { (ns as f64 * self.settings.host_scale) as u64 } else { 0 }
    }

    /// Puts the settings' host costs in force.
    pub fn price_calls(&self) {
        let hundred_readings_ns = || {
            let start = clock::host_ns();
            (0..100).map(|_| clock::host_ns()).fold(start, u64::max) - start
        };
        let reading_ns = (0..20).map(|_| hundred_readings_ns()).min().unwrap_or(0) / 100;
        // Half of the first and of the last reading lie outside the spin, which overshoots by another.
        READINGS_NS.store(reading_ns * 3 / 2, Relaxed);
        for (&call, charged_ns) in Call::ALL.iter().zip(&CHARGED_NS) {
            // The simulator's own work stands for a cost that two readings would already exceed.
            let cost_ns = Some(self.scaled(host_ns(call))).filter(|&ns| ns > 2 * reading_ns);
            charged_ns.store(cost_ns.unwrap_or(0), Relaxed);
        }
    }

    /// Makes the call in progress this much longer, if costs are charged.
    #[inline]
    pub fn charge(&mut self, ns: u64) {
        if self.settings.has_costs && ns > 0 {
            self.clock.keep_busy(self.scaled(ns));
        }
    }

    pub fn traced_gap_ns(&self) -> u64 {
        let is_traced = self.tracing == Tracing::Recording;
        if is_traced { self.settings.device_costs.traced_gap_ns } else { 0 }
    }
}

/// The host's time now and when `call` may return, if it has a cost.
#[inline]
pub fn start_charge(call: Call) -> Option<(u64, u64)> {
    let cost_ns = CHARGED_NS[call as usize].load(Relaxed);
    (cost_ns > 0).then(clock::host_ns).map(|now| (now, now + cost_ns))
}

#[inline]
pub fn spin_until(host_ns: u64) {
    let end = host_ns.saturating_sub(READINGS_NS.load(Relaxed));
    while end > 0 && clock::host_ns() < end {}
}
