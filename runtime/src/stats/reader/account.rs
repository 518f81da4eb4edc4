//! Splits each device's time into computing, communicating, copying, idle and unused, and finds the
//! cause of each gap. It is given the work in order of start, on CUPTI's clock.

use std::collections::{BTreeMap, VecDeque};

use super::turns::Turns;
use crate::{
    report::{Gpu, IdleDuring},
    stats::{grown_to, union::Union},
};

/// An idle stream starts work within this time of its launch.
pub(super) const LATENCY_NS: u64 = 10_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Compute,
    Communication,
    Copy,
    /// It was launched before a reset or a trace, or while recording was off. Its time counts as nothing.
    Uncounted,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct DeviceWork {
    pub start_ns: u64,
    pub end_ns: u64,
    pub device: u16,
    pub part: Part,
    /// When it was launched, and the journal of the thread that did. Unknown work counts as queued.
    pub launched_ns: u64,
    pub launcher: Option<usize>,
    /// The row that it was launched in.
    pub row: Option<u32>,
}

/// A stretch for which an account is kept.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub from_ns: u64,
    pub until_ns: u64,
    /// Whether work that has no records may be running as it begins.
    pub may_start_busy: bool,
}

#[derive(Clone, Default)]
struct Device {
    compute: Union,
    communication: Union,
    /// Kernels of both kinds, and then those with the copies and fills.
    kernels: Union,
    busy: Union,
    idle_ns: u64,
    queued_ns: u64,
    queued_gaps: u64,
    unused_ns: u64,
    /// The end of its work so far, or else the start of the window.
    free_since_ns: u64,
    /// The time up to here has its cause already, though no work has ended the gap.
    explained_until_ns: u64,
    has_worked: bool,
    /// Whether it may be busy with work that has no records. The time until its next work then counts as nothing.
    is_unknown: bool,
    launcher: Option<usize>,
    /// The time outside spans and then in each row: exact, and in the whole nanoseconds last given out.
    causes: Vec<f64>,
    given_ns: Vec<u64>,
}

#[derive(Default)]
pub(super) struct Account {
    /// The oldest first. The last may be open.
    pub windows: VecDeque<Window>,
    is_in_window: bool,
    devices: BTreeMap<u16, Device>,
    /// The account of any device that has done no work.
    unused: Device,
    /// All time before this has been counted.
    pub counted_until_ns: u64,
    /// The work that came after its time had been counted.
    pub late_ns: u64,
    /// The idle time that went to the launching span, since the threads' turns were no longer known.
    pub guessed_ns: u64,
}

impl Device {
    /// Finds the causes of the gap up to a time, and gives how much of that was guessed to be `row`.
    fn explain(&mut self, until_ns: u64, row: Option<u32>, turns: &mut Turns) -> u64 {
        let from_ns = self.explained_until_ns.max(self.free_since_ns);
        let Some(ns) = until_ns.checked_sub(from_ns).filter(|&ns| ns > 0 && !self.is_unknown)
        else {
            return 0;
        };
        let guessed_ns = turns.lost_until_ns.saturating_sub(from_ns).min(ns);
        *grown_to(&mut self.causes, row.map_or(0, |row| row as usize + 1)) += guessed_ns as f64;
        turns.share(from_ns + guessed_ns, until_ns, self.launcher, &mut self.causes);
        self.explained_until_ns = until_ns;
        guessed_ns
    }

    /// Ends the gap where its causes end. What follows that counts as nothing.
    fn end_unused(&mut self) {
        self.unused_ns += self.explained_until_ns.saturating_sub(self.free_since_ns);
        self.free_since_ns = self.free_since_ns.max(self.explained_until_ns);
    }

    fn add(&mut self, work: &DeviceWork, turns: &mut Turns) -> u64 {
        let &DeviceWork { start_ns, end_ns, part, row, .. } = work;
        let (fed_ns, mut guessed_ns) = (work.launched_ns.saturating_add(LATENCY_NS), 0);
        // Once the device has worked, a stream that waits may well wait for traced work.
        if part == Part::Uncounted && work.launcher.is_none() && self.has_worked {
            return 0;
        }
        self.launcher = work.launcher.or(self.launcher);
        if part == Part::Uncounted {
            self.end_unused();
        } else if !self.has_worked {
            guessed_ns = self.explain(start_ns, row, turns);
            self.end_unused();
        } else if start_ns > self.free_since_ns {
            guessed_ns = self.explain(fed_ns.min(start_ns), row, turns);
            let queued_ns = start_ns - self.explained_until_ns.max(self.free_since_ns);
            self.idle_ns += start_ns - self.free_since_ns;
            self.queued_ns += queued_ns;
            self.queued_gaps += u64::from(queued_ns > 0);
        }
        self.free_since_ns = self.free_since_ns.max(end_ns);
        if part != Part::Uncounted {
            (self.has_worked, self.is_unknown) = (true, false);
            self.busy.add(start_ns, end_ns);
        }
        match part {
            Part::Compute => self.compute.add(start_ns, end_ns),
            Part::Communication => self.communication.add(start_ns, end_ns),
            Part::Copy | Part::Uncounted => return guessed_ns,
        }
        self.kernels.add(start_ns, end_ns);
        guessed_ns
    }

    /// Rounds the causes so that they add up to `total_ns`, and none is less than it was before.
    fn give_out(&mut self, total_ns: u64) {
        self.given_ns.resize(self.causes.len(), 0);
        let mut left_ns = total_ns.saturating_sub(self.given_ns.iter().sum());
        let mut owed =
            Vec::from_iter(self.causes.iter().zip(&mut self.given_ns).map(|(exact, given)| {
                let whole_ns = ((exact - *given as f64) as u64).min(left_ns);
                (*given, left_ns) = (*given + whole_ns, left_ns - whole_ns);
                (exact - *given as f64, given)
            }));
        owed.sort_by(|one, other| other.0.total_cmp(&one.0));
        owed.into_iter().take(left_ns as usize).for_each(|(_, given)| *given += 1);
    }

    fn export(&mut self, device: u16, until_ns: u64) -> Gpu {
        let unused_ns = self.unused_ns + self.explained_until_ns.saturating_sub(self.free_since_ns);
        self.give_out(self.idle_ns + unused_ns - self.queued_ns);
        let Self { compute, communication, kernels, busy, idle_ns, queued_ns, queued_gaps, .. } =
            *self;
        let [compute_ns, communication_ns, kernels_ns, busy_ns] =
            [compute, communication, kernels, busy].map(|union| union.total_until(until_ns));
        let rows = self.given_ns.iter().skip(1).enumerate().filter(|&(_, &ns)| ns > 0);
        Gpu {
            device: device.into(),
            window_ns: busy_ns + idle_ns,
            compute_ns,
            communication_ns,
            exposed_communication_ns: kernels_ns - compute_ns,
            exposed_copy_ns: busy_ns - kernels_ns,
            idle_ns,
            idle_outside_ns: self.given_ns.first().copied().unwrap_or(0),
            idle_during: rows.map(|(function, &ns)| IdleDuring { function, ns }).collect(),
            ..Gpu::with_causes(unused_ns, queued_ns, queued_gaps)
        }
    }
}

impl Account {
    #[inline]
    pub fn add(&mut self, mut work: DeviceWork, turns: &mut Turns) {
        self.advance_to(work.start_ns, turns);
        let Some(window) = self.windows.front().filter(|window| work.end_ns >= window.from_ns)
        else {
            return;
        };
        let (from_ns, until_ns) = (window.from_ns, window.until_ns);
        self.advance_to(from_ns, turns);
        if work.part != Part::Uncounted {
            let counted_ns = self.counted_until_ns.min(work.end_ns);
            self.late_ns += counted_ns.saturating_sub(work.start_ns.max(from_ns));
        }
        (work.start_ns, work.end_ns) = (self.counted_until_ns, work.end_ns.min(until_ns));
        if work.start_ns <= work.end_ns {
            let device = self.devices.entry(work.device).or_insert_with(|| self.unused.clone());
            self.guessed_ns += device.add(&work, turns);
        }
    }

    /// Takes it that no further work starts before this time, and opens and closes the windows so far.
    #[inline]
    pub fn advance_to(&mut self, ns: u64, turns: &mut Turns) {
        while let Some(&window) = self.windows.front().filter(|window| window.from_ns <= ns) {
            if !std::mem::replace(&mut self.is_in_window, true) {
                for device in self.devices.values_mut().chain([&mut self.unused]) {
                    device.free_since_ns = device.free_since_ns.max(window.from_ns);
                    (device.has_worked, device.is_unknown) = (false, window.may_start_busy);
                }
            }
            self.counted_until_ns = self.counted_until_ns.max(ns.min(window.until_ns));
            if ns < window.until_ns {
                return;
            }
            self.explain_open_gaps(turns);
            self.devices.values_mut().chain([&mut self.unused]).for_each(Device::end_unused);
            self.windows.pop_front();
            self.is_in_window = false;
        }
    }

    /// Finds the causes of the gaps that no work has ended yet. The turns so far are then not needed.
    pub fn explain_open_gaps(&mut self, turns: &mut Turns) {
        if self.is_in_window {
            self.unused.explain(self.counted_until_ns, None, turns);
            for device in self.devices.values_mut() {
                self.guessed_ns += device.explain(self.counted_until_ns, None, turns);
            }
        }
    }

    /// The accounts of the devices that have worked, and of these. The rows have the reader's numbers.
    /// If records are still to come, their work may yet overlap what runs past the counted time.
    pub fn export(
        &mut self,
        used: impl Iterator<Item = u16>,
        is_behind: bool,
        turns: &mut Turns,
    ) -> Vec<Gpu> {
        self.explain_open_gaps(turns);
        used.for_each(|device| {
            _ = self.devices.entry(device).or_insert_with(|| self.unused.clone())
        });
        let until_ns = if is_behind { self.counted_until_ns } else { u64::MAX };
        self.devices.iter_mut().map(|(&number, device)| device.export(number, until_ns)).collect()
    }
}
