//! The settings, in the one text form that `CUDA_SIMULATOR` and `cuSimSet` share.

use std::time::Duration;

use crate::{call::Call, costs::DeviceCosts, failure::Failure, state::State};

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
    pub is_integrated: bool,
    pub queue: usize,
    /// Whether calls take an H100's time on the host, and how many times that.
    pub has_costs: bool,
    pub host_scale: f64,
    /// The host's time for loading a module.
    pub load_ns: u64,
    /// By how much the times of the next piece of work are too early in a tool's record.
    pub early_ns: u64,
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
        is_integrated: false,
        queue: 1022,
        has_costs: false,
        host_scale: 1.0,
        load_ns: 0,
        early_ns: 0,
        device_costs: DeviceCosts::FREE,
        reuse_handles: true,
        flaw: None,
        signal_in: None,
        delay: None,
        has_one_queue: false,
    };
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
            ("integrated", _) => settings.is_integrated = switch(value)?,
            ("queue", "unlimited") => settings.queue = usize::MAX,
            ("queue", _) => settings.queue = value.parse().ok().filter(|&length| length > 0)?,
            ("record_ns", _) => {
                let costs = &mut settings.device_costs;
                costs.record_ns = value.parse().ok()?;
                costs.first_record_ns = costs.record_ns;
            }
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
            ("costs", _) => {
                settings.has_costs = switch(value)?;
                settings.device_costs =
                    if settings.has_costs { DeviceCosts::H100 } else { DeviceCosts::FREE };
                self.price_calls();
            }
            ("host_scale", _) => {
                settings.host_scale = value.parse().ok().filter(|it| (0.0..1e6).contains(it))?;
                self.price_calls();
            }
            ("load_ns", _) => settings.load_ns = value.parse().ok()?,
            ("early_ns", _) => settings.early_ns = value.parse().ok()?,
            ("occupy", _) => {
                let (device, ns) = value.split_once(':')?;
                self.occupy(device.parse().ok()?, ns.parse().ok()?)?;
            }
            ("stall", "on") => self.clock.stalled = true,
            ("stall", "off") => self.release(),
            ("jump_ns", _) => self.clock.jumped_ns += value.parse::<u64>().ok()?,
            ("work_ns", "modelled") => crate::thread::set_work_ns(None),
            ("work_ns", _) => crate::thread::set_work_ns(Some(value.parse().ok()?)),
            ("fail", "none") => self.failures.clear(),
            ("fail", _) => self.failures.push(Failure::parse(value)?),
            _ => return None,
        }
        Some(())
    }
}
