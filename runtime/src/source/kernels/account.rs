//! Splits each device's time into computing, communicating, copying and idle, and the idle time
//! among the spans that were innermost then. It must be given the work in order of start.

use super::{
    clocks::Clocks,
    spans::{Spans, Stretch},
    union::Union,
    window::{Interval, Part},
};
use crate::{
    report::{Gpu, IdleDuring, Note, render::units},
    stats::grown_to,
};

/// A share's error gets a note only if it is over one part in this many of the idle time.
const SMALLEST_DOUBT: u64 = 100;

#[derive(Clone, Default)]
pub(super) struct Account {
    devices: Vec<Device>,
    /// No more work is expected to start before this time.
    pub latest_ns: u64,
    /// The idle time up to here has been shared out among the spans.
    pub settled_ns: u64,
}

#[derive(Clone, Default)]
struct Device {
    compute: Union,
    communication: Union,
    /// Kernels of both kinds, and then those with the copies and fills.
    kernels: Union,
    busy: Union,
    idle_ns: u64,
    /// The work that came after its time had been counted.
    late_ns: u64,
    /// When its [`Part::Unrecorded`] work ended. A gap with such work in it does not count as idle.
    unrecorded_until_ns: u64,
    /// Those since the account was last settled.
    gaps: Vec<Gap>,
    /// The idle time in any span, and then in each row.
    idle: Vec<Share>,
    /// The same for the time since its last work, which is idle only if more work follows.
    trailing: Vec<Share>,
}

#[derive(Clone, Copy)]
struct Gap {
    start_ns: u64,
    end_ns: u64,
    /// The total length of the gaps before it in its list.
    before_ns: u64,
}

#[derive(Clone, Copy, Default)]
struct Share {
    ns: u64,
    /// The most that it can be off by.
    doubt_ns: u64,
}

impl Account {
    #[inline]
    pub fn add(&mut self, &Interval { start_ns, end_ns, stream, part, .. }: &Interval) {
        let device = grown_to(&mut self.devices, stream.device.into());
        if part == Part::Unrecorded {
            device.unrecorded_until_ns = device.unrecorded_until_ns.max(end_ns);
            return device.trailing.clear();
        }
        self.latest_ns = self.latest_ns.max(start_ns);
        device.late_ns += self.latest_ns.min(end_ns) - start_ns;
        let (start_ns, busy_until_ns) = (self.latest_ns, device.busy.end_ns);
        if end_ns < start_ns {
            return;
        }
        if device.unrecorded_until_ns < busy_until_ns && busy_until_ns < start_ns {
            device.idle_ns += start_ns - busy_until_ns;
            let before_ns = idle_before(device.gaps.last(), start_ns);
            let since_ns = busy_until_ns.max(self.settled_ns);
            device.gaps.push(Gap { start_ns: since_ns, end_ns: start_ns, before_ns });
            for (index, share) in device.trailing.drain(..).enumerate() {
                grown_to(&mut device.idle, index).add(share);
            }
        }
        device.busy.add(start_ns, end_ns);
        match part {
            Part::Compute => device.compute.add(start_ns, end_ns),
            Part::Communication => device.communication.add(start_ns, end_ns),
            Part::Copy | Part::Unrecorded => return,
        }
        device.kernels.add(start_ns, end_ns);
    }

    /// Shares out the idle time so far, after which the spans before it are no longer needed.
    pub fn settle(&mut self, spans: &Spans, clocks: &Clocks) {
        for device in &mut self.devices {
            share_out(&device.gaps, spans, clocks, &mut device.idle);
            device.gaps.clear();
            let (start_ns, end_ns) = (device.busy.end_ns.max(self.settled_ns), self.latest_ns);
            if device.unrecorded_until_ns < device.busy.end_ns && start_ns < end_ns {
                let gap = Gap { start_ns, end_ns, before_ns: 0 };
                share_out(&[gap], spans, clocks, &mut device.trailing);
            }
        }
        self.settled_ns = self.latest_ns;
    }

    /// Call [`settle`](Self::settle) first. The rows have the store's numbers.
    pub fn export(&self, notes: &mut Vec<Note>) -> Vec<Gpu> {
        let mut gpus: Vec<Gpu> = Vec::new();
        for (number, device) in (0..).zip(&self.devices).filter(|(_, it)| it.busy.end_ns > 0) {
            let Device { compute, kernels, busy, idle_ns, late_ns, ref idle, .. } = *device;
            let rows = idle.iter().skip(1).enumerate().filter(|(_, it)| it.ns > 0);
            gpus.push(Gpu {
                device: number,
                window_ns: busy.total_ns + idle_ns,
                compute_ns: compute.total_ns,
                communication_ns: device.communication.total_ns,
                exposed_communication_ns: kernels.total_ns - compute.total_ns,
                exposed_copy_ns: busy.total_ns - kernels.total_ns,
                idle_ns,
                idle_outside_ns: idle_ns.saturating_sub(idle.first().map_or(0, |it| it.ns)),
                idle_during: rows
                    .map(|(function, it)| IdleDuring { function, ns: it.ns })
                    .collect(),
                ..Gpu::default()
            });
            if late_ns > 0 {
                let text = format!(
                    "The records of {} of work on GPU {number} came too late for its account, which \
                     may show that time as idle. The rows have that work.",
                    units::time(late_ns)
                );
                notes.push(Note { kind: "account_late".to_owned(), text });
            }
            let doubt_ns = idle.iter().map(|it| it.doubt_ns).max().unwrap_or(0);
            if doubt_ns > idle_ns / SMALLEST_DOUBT {
                let text = format!(
                    "Each function's share of GPU {number}'s idle time is an estimate, within {}: too \
                     many spans ran while records were awaited.",
                    units::time(doubt_ns)
                );
                notes.push(Note { kind: "account_estimated".to_owned(), text });
            }
        }
        gpus
    }
}

impl Share {
    fn add(&mut self, other: Self) {
        self.ns += other.ns;
        self.doubt_ns += other.doubt_ns;
    }
}

/// The idle time before a moment, given the last gap that starts before it.
fn idle_before(last: Option<&Gap>, at_ns: u64) -> u64 {
    last.map_or(0, |gap| gap.before_ns + (gap.end_ns.min(at_ns) - gap.start_ns))
}

/// Adds to each row the part of `gaps` in which it was innermost.
fn share_out(gaps: &[Gap], spans: &Spans, clocks: &Clocks, shares: &mut Vec<Share>) {
    let Some(&Gap { end_ns: last_ns, .. }) = gaps.last() else { return };
    let before = |ns| idle_before(gaps[..gaps.partition_point(|it| it.start_ns < ns)].last(), ns);
    for (index, stretches) in spans.stretches().enumerate() {
        for Stretch { start_ns, end_ns, holes_ns } in stretches {
            let [start_ns, end_ns] = [start_ns, end_ns].map(|ns| clocks.to_cupti(ns));
            if start_ns >= last_ns {
                break;
            }
            let idle_ns = before(end_ns).saturating_sub(before(start_ns));
            // A joined stretch has holes at unknown places, so they take idle time by their length.
            let length_ns = end_ns.saturating_sub(start_ns).max(holes_ns);
            let ns = idle_ns - (idle_ns as f64 * (holes_ns as f64 / length_ns as f64)) as u64;
            let doubt_ns = idle_ns.min(length_ns - idle_ns).min(holes_ns).min(length_ns - holes_ns);
            grown_to(shares, index).add(Share { ns, doubt_ns });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::kernels::{Stack, names::NameId, window::StreamKey};

    /// In each 100 ns, row 0 is innermost for 30 and row 1 for 70, and the device works for the first 40.
    fn idle_by_row(rounds: u64) -> (Vec<u64>, Vec<Note>) {
        let (mut account, mut spans, mut clocks) = <(Account, Spans, Clocks)>::default();
        clocks.add(0, 0);
        let stream = StreamKey { device: 0, context: 0, stream: 0 };
        for start_ns in (0..=rounds).map(|round| round * 100) {
            spans.turn(1, Some(0), start_ns);
            spans.turn(1, Some(1), start_ns + 30);
            let (stack, part, name) = (Stack::EMPTY, Part::Compute, NameId::OTHERS);
            account.add(&Interval { start_ns, end_ns: start_ns + 40, stream, stack, part, name });
        }
        spans.make_room(0);
        assert!(spans.stretches().flatten().count() < 200_000);
        account.settle(&spans, &clocks);
        let mut notes = Vec::new();
        account.export(&mut notes);
        let shares = account.devices[0].idle[1..].iter().zip([0, 60 * rounds]);
        assert!(
            shares.clone().all(|(share, true_ns)| share.ns.abs_diff(true_ns) <= share.doubt_ns)
        );
        (shares.map(|(share, _)| share.ns).collect(), notes)
    }

    #[test]
    fn past_the_spans_that_are_kept_the_shares_are_within_their_noted_error() {
        assert_eq!(idle_by_row(90_000), (vec![0, 5_400_000], Vec::new()));
        assert_eq!(idle_by_row(200_000).1[0].kind, "account_estimated");
    }
}
