//! The settings, in the one text form that `CUDA_SIMULATOR` and `cuSimSet` share.

use std::time::Duration;

use crate::{
    call::Call,
    costs::{Costs, DeviceCosts},
    failure::Failure,
    state::State,
};

/// A way in which the simulator breaks CUDA's rules on purpose, to test a self-check.
#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    /// Elapsed times are half of the truth.
    SlowClock,
    /// Elapsed times are negative, as they can be under Confidential Computing.
    BackwardsClock,
    /// A pool's high mark is only its current use.
    NoHighMark,
    /// The relaxed capture mode protects nothing.
    NoRelaxedMode,
    /// The driver shuts down before any exit handler runs.
    EarlyShutdown,
}

pub struct Settings {
    pub devices: usize,
    pub device_bytes: u64,
    /// What other processes hold on each device.
    pub foreign_bytes: u64,
    pub pools: bool,
    /// Whether an asynchronous free counts as used until the host has waited for it.
    pub late_free: bool,
    pub version: i32,
    /// The compute capability, as 89 for 8.9.
    pub capability: i32,
    pub memory_khz: i32,
    pub bus_bits: i32,
    pub queue: usize,
    pub device_costs: DeviceCosts,
    pub reuse_handles: bool,
    pub flaw: Option<Flaw>,
    /// The call whose next use SIGALRM interrupts, while the driver holds its lock.
    pub signal_in: Option<Call>,
    /// The call whose next use returns this much later.
    pub delay: Option<(Call, Duration)>,
    /// Whether a context's streams share one hardware queue.
    pub has_one_queue: bool,
}

impl Settings {
    pub const DEFAULT: Self = Self {
        devices: 1,
        device_bytes: 24 << 30,
        foreign_bytes: 0,
        pools: true,
        late_free: false,
        version: 13020,
        capability: 89,
        memory_khz: 10_501_000,
        bus_bits: 384,
        queue: 1024,
        device_costs: DeviceCosts::FREE,
        reuse_handles: true,
        flaw: None,
        signal_in: None,
        delay: None,
        has_one_queue: false,
    };

    fn charge(&mut self, costs: Costs) {
        costs.charge_on_the_host();
        self.device_costs = costs.on_the_device();
    }
}

fn switch(value: &str) -> Option<bool> {
    [("on", true), ("off", false)].into_iter().find(|(word, _)| *word == value).map(|(_, on)| on)
}

impl State {
    /// Applies a comma list of `name=value`. The error is the first item that makes no sense.
    pub fn configure<'a>(&mut self, list: &'a str) -> Result<(), &'a str> {
        list.split(',').map(str::trim).filter(|item| !item.is_empty()).try_for_each(|item| {
            item.split_once('=').and_then(|(name, value)| self.set(name, value)).ok_or(item)
        })
    }

    fn set(&mut self, name: &str, value: &str) -> Option<()> {
        let settings = &mut self.settings;
        match (name, value) {
            ("devices", _) if self.devices.is_empty() => settings.devices = value.parse().ok()?,
            ("device_bytes", _) => settings.device_bytes = value.parse().ok()?,
            ("foreign_bytes", _) => settings.foreign_bytes = value.parse().ok()?,
            ("pools", _) => settings.pools = switch(value)?,
            ("late_free", _) => settings.late_free = switch(value)?,
            ("version", _) => settings.version = value.parse().ok()?,
            ("capability", _) => settings.capability = value.parse().ok()?,
            ("memory_khz", _) => settings.memory_khz = value.parse().ok()?,
            ("bus_bits", _) => settings.bus_bits = value.parse().ok()?,
            ("queue", "unlimited") => settings.queue = usize::MAX,
            ("queue", _) => settings.queue = value.parse().ok().filter(|&length| length > 0)?,
            ("record_ns", _) => settings.device_costs.record_ns = value.parse().ok()?,
            ("gap_ns", _) => settings.device_costs.gap_ns = value.parse().ok()?,
            ("latency_ns", _) => settings.device_costs.latency_ns = value.parse().ok()?,
            ("reuse_handles", _) => settings.reuse_handles = switch(value)?,
            ("signal_in", _) => settings.signal_in = Some(Call::named(value)?),
            ("delay", _) => {
                let (call, ms) = value.split_once(':')?;
                settings.delay =
                    Some((Call::named(call)?, Duration::from_millis(ms.parse().ok()?)));
            }
            ("flaw", "slow_clock") => settings.flaw = Some(Flaw::SlowClock),
            ("flaw", "backwards_clock") => settings.flaw = Some(Flaw::BackwardsClock),
            ("flaw", "no_high_mark") => settings.flaw = Some(Flaw::NoHighMark),
            ("flaw", "no_relaxed_mode") => settings.flaw = Some(Flaw::NoRelaxedMode),
            ("flaw", "early_shutdown") => settings.flaw = Some(Flaw::EarlyShutdown),
            ("costs", "off") => settings.charge(Costs::Free),
            ("costs", "rtx4090") => settings.charge(Costs::Rtx4090),
            ("costs", "on") => settings.charge(Costs::All),
            ("stall", "on") => self.clock.stalled = true,
            ("stall", "off") => self.release(),
            ("jump_ns", _) => self.clock.jumped_ns += value.parse::<u64>().ok()?,
            ("work_ns", "modelled") => crate::thread::set_work_ns(None),
            ("work_ns", _) => crate::thread::set_work_ns(Some(value.parse().ok()?)),
            ("work_at_ns", "queued") => crate::thread::set_work_at_ns(None),
            ("work_at_ns", _) => crate::thread::set_work_at_ns(Some(value.parse().ok()?)),
            ("fail", "none") => self.failures.clear(),
            ("fail", _) => self.failures.push(Failure::parse(value)?),
            _ => return None,
        }
        Some(())
    }
}
