//! Where each device's time went, from its work in order of start and the spans that were innermost.

use super::{
    clocks::Clocks,
    spans::{Spans, Stretch},
    window::{Interval, Part},
};
use crate::{
    report::{Gpu, IdleDuring, Note, render::units},
    stats::grown_to,
};

/// A doubt about less than one part in this many of the idle time gets no note.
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
    /// Computing, computing or communicating, all work, and communicating.
    covered: [Covered; 4],
    idle_ns: u64,
    /// The work that came after its time had been counted.
    late_ns: u64,
    /// The end of its unrecorded work. A gap that has any of that is no part of the window.
    unrecorded_until_ns: u64,
    /// The gaps since the account was settled: the start, the end, and the length of those before.
    gaps: Vec<[u64; 3]>,
    /// These two are indexed as [`Spans::stretches`] is.
    idle: Vec<Share>,
    /// The time since its last work, which is idle only if more work follows.
    trailing: Vec<Share>,
}

#[derive(Clone, Copy, Default)]
struct Covered {
    total_ns: u64,
    until_ns: u64,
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
        let (start_ns, busy_until_ns) = (self.latest_ns, device.covered[2].until_ns);
        if end_ns < start_ns {
            return;
        }
        if device.unrecorded_until_ns < busy_until_ns && busy_until_ns < start_ns {
            device.idle_ns += start_ns - busy_until_ns;
            let before_ns = device.gaps.last().map_or(0, |[start, end, ns]| ns + (end - start));
            device.gaps.push([busy_until_ns.max(self.settled_ns), start_ns, before_ns]);
            for (index, share) in device.trailing.drain(..).enumerate() {
                grown_to(&mut device.idle, index).add(share);
            }
        }
        let unions = [0..3, 1..4, 2..3][part as usize].clone();
        for covered in &mut device.covered[unions] {
            covered.total_ns += end_ns.saturating_sub(start_ns.max(covered.until_ns));
            covered.until_ns = covered.until_ns.max(end_ns);
        }
    }

    /// Shares out the idle time so far, after which the spans before it are no longer needed.
    pub fn settle(&mut self, spans: &Spans, clocks: &Clocks) {
        for device in &mut self.devices {
            share_out(&device.gaps, spans, clocks, &mut device.idle);
            device.gaps.clear();
            let busy_until_ns = device.covered[2].until_ns;
            let since_ns = busy_until_ns.max(self.settled_ns);
            if device.unrecorded_until_ns < busy_until_ns && since_ns < self.latest_ns {
                share_out(&[[since_ns, self.latest_ns, 0]], spans, clocks, &mut device.trailing);
            }
        }
        self.settled_ns = self.latest_ns;
    }

    /// Once it is settled. The rows have the store's numbers.
    pub fn export(&self, notes: &mut Vec<Note>) -> Vec<Gpu> {
        let mut gpus: Vec<Gpu> = Vec::new();
        for (number, device) in
            (0..).zip(&self.devices).filter(|(_, it)| it.covered[2].until_ns > 0)
        {
            let Device { idle_ns, late_ns, ref idle, .. } = *device;
            let [compute_ns, kernels_ns, busy_ns, communication_ns] =
                device.covered.map(|it| it.total_ns);
            let rows = idle.iter().skip(1).enumerate().filter(|(_, it)| it.ns > 0);
            gpus.push(Gpu {
                device: number,
                window_ns: busy_ns + idle_ns,
                compute_ns,
                communication_ns,
                exposed_communication_ns: kernels_ns - compute_ns,
                exposed_copy_ns: busy_ns - kernels_ns,
                idle_ns,
                idle_outside_ns: idle_ns.saturating_sub(idle.first().map_or(0, |it| it.ns)),
                idle_during: rows
                    .map(|(function, it)| IdleDuring { function, ns: it.ns })
                    .collect(),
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

/// Adds to each row the part of `gaps` in which it was innermost.
fn share_out(gaps: &[[u64; 3]], spans: &Spans, clocks: &Clocks, shares: &mut Vec<Share>) {
    let Some(&[_, last_ns, _]) = gaps.last() else { return };
    let idle_before = |at_ns: u64| {
        let gap = gaps[..gaps.partition_point(|gap| gap[0] < at_ns)].last();
        gap.map_or(0, |&[start_ns, end_ns, before_ns]| before_ns + (end_ns.min(at_ns) - start_ns))
    };
    for (index, stretches) in spans.stretches().enumerate() {
        for Stretch { start_ns, end_ns, holes_ns } in stretches {
            let [start_ns, end_ns] = [start_ns, end_ns].map(|ns| clocks.to_cupti(ns));
            if start_ns >= last_ns {
                break;
            }
            let idle_ns = idle_before(end_ns).saturating_sub(idle_before(start_ns));
            // Nothing says where the holes were, so they get their share of the idle time.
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
