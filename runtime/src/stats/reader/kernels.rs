//! The kernels mode: gives each launch's work to the spans that it belongs to, to its stream and to
//! its device's account.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{
    account::{Account, DeviceWork, LATENCY_NS, Part, Window},
    graphs::Graphs,
    launches::{Done, Pending},
    reach::Reach,
    turns::Turns,
};
use crate::stats::{
    LaunchKind, NodeId, Owner, ROOT, Tree, Work, WorkKind,
    ledger::{Ledgers, Spans},
};

/// A kernel can seem to start this much before its launch.
pub(super) const CLOCK_SLACK_NS: u64 = 2_000_000;
/// A record whose times are further than this from what is possible is a bad one.
const IMPOSSIBLE_NS: u64 = 50_000_000;
/// If a stream's first work in a trace is launched this soon and has to wait, it waits for untraced work.
const UNTRACED_LASTS_NS: u64 = 1_000_000_000;

/// Work that has its record, and waits until all the work before it has too. It is ordered by its times.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Unordered {
    pub work: DeviceWork,
    pub spans: Spans,
    pub measurement: u32,
}

impl Unordered {
    /// Stands for the work without records that a stream's first traced work has waited for.
    fn untraced_before(&Work { start_ns: end_ns, device, .. }: &Work, launch: &Pending) -> Self {
        let (start_ns, part) = (launch.began_ns.wrapping_add(launch.offset_ns), Part::Uncounted);
        let work = DeviceWork {
            start_ns,
            end_ns,
            device,
            part,
            launched_ns: 0,
            launcher: None,
            row: None,
        };
        Self { work, spans: Spans { launched_in: ROOT, captured_in: ROOT }, measurement: 0 }
    }
}

/// When records have been on, on the host's clock.
#[derive(Clone, Copy, Default)]
pub(super) struct Traces {
    pub count: u32,
    /// The start of the latest, and its end unless it is going on.
    pub from_ns: u64,
    pub until_ns: Option<u64>,
    /// The length of those before it.
    earlier_ns: u64,
    /// Whether the first began at the first annotated call, and was meant to last.
    pub are_from_start: bool,
}

impl Traces {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.count > 0 && self.until_ns.is_none()
    }

    /// Whether all that the program has done since its first annotated call was traced.
    pub fn are_whole(&self) -> bool {
        self.are_from_start && self.count == 1 && self.is_on()
    }

    pub fn switch(&mut self, is_on: bool, at_ns: u64) {
        match (self.is_on(), is_on) {
            (false, true) => {
                let (count, earlier_ns) = (self.count + 1, self.total_ns(at_ns));
                *self = Self { count, from_ns: at_ns, until_ns: None, earlier_ns, ..*self };
            }
            (true, false) => self.until_ns = Some(at_ns),
            _ => {}
        }
    }

    /// The part of a stretch that is in the latest trace.
    #[inline]
    pub fn part_of(&self, from_ns: u64, to_ns: u64) -> u64 {
        let to_ns = self.until_ns.map_or(to_ns, |until_ns| until_ns.min(to_ns));
        if self.count == 0 { 0 } else { to_ns.saturating_sub(from_ns.max(self.from_ns)) }
    }

    pub fn total_ns(&self, now_ns: u64) -> u64 {
        self.earlier_ns + self.part_of(0, now_ns)
    }
}

#[derive(Default)]
pub(super) struct Kernels {
    pub traces: Traces,
    pub graphs: Graphs,
    pub reach: Reach,
    pub turns: Turns,
    pub account: Account,
    pub unordered: BinaryHeap<Reverse<Unordered>>,
    /// What to add to a time on the host's clock for CUPTI's.
    pub offset_ns: u64,
    /// The steps back that CUPTI's clock has made, as when the system's time is set. They are taken off.
    steps_ns: u64,
    /// Its steps forward. A launch from just before one seems to be that much later than its work.
    leaps_ns: u64,
    /// When the clocks were last compared.
    compared_ns: u64,
    /// When CUPTI last stopped making records.
    pub stopped_ns: u64,
    pub has_heard: bool,
    pub has_lost_launch: bool,
    /// Whether the last flush has begun, which gives up on the work that has not ended.
    pub is_ending: bool,
    /// The rows of one replay. It is empty between uses.
    replayed: Vec<NodeId>,
}

impl Kernels {
    #[inline]
    pub fn on_device_clock(&self, host_ns: u64) -> u64 {
        host_ns.wrapping_add(self.offset_ns)
    }

    /// Takes both clocks' times of one moment.
    pub fn compare_clocks(&mut self, cupti_ns: u64, host_ns: u64) {
        if host_ns < self.compared_ns {
            return;
        }
        let offset_ns = cupti_ns.wrapping_sub(host_ns).wrapping_sub(self.steps_ns);
        let step_ns = offset_ns.wrapping_sub(self.offset_ns).cast_signed();
        self.compared_ns = host_ns;
        if self.traces.count == 0 || step_ns.unsigned_abs() <= IMPOSSIBLE_NS {
            self.offset_ns = offset_ns;
        } else if step_ns < 0 {
            self.steps_ns = self.steps_ns.wrapping_add_signed(step_ns);
        } else {
            // The account leaves a step forward out.
            let is_kept = self.is_account_kept();
            self.keep_account(false, host_ns);
            (self.offset_ns, self.leaps_ns) = (offset_ns, self.leaps_ns + step_ns.unsigned_abs());
            self.keep_account(is_kept, host_ns);
        }
    }

    fn is_account_kept(&self) -> bool {
        self.account.windows.back().is_some_and(|window| window.until_ns == u64::MAX)
    }

    /// Opens or closes the account's window.
    pub fn keep_account(&mut self, is_kept: bool, at_ns: u64) {
        let ns = self.on_device_clock(at_ns);
        match self.account.windows.back_mut().filter(|window| window.until_ns == u64::MAX) {
            Some(open) if !is_kept => open.until_ns = ns.max(open.from_ns),
            None if is_kept => self.account.windows.push_back(Window {
                from_ns: ns,
                until_ns: u64::MAX,
                may_start_busy: false,
            }),
            _ => {}
        }
    }

    /// Adds what the launches have yielded by `now_ns`.
    pub fn add(&mut self, done: Done<'_>, now_ns: u64, tree: &Tree, ledgers: &mut Ledgers) {
        match done {
            Done::Launch(it, _) | Done::Overdue(it) | Done::Stray(Some(it), _) if it.trace == 0 => {
            }
            Done::Workload(owner, amounts) => ledgers.of_work(owner, true, |ledger| {
                ledger.work.add_amounts(tree[owner.node].row, amounts)
            }),
            // Its launch has been counted as missing.
            Done::Stray(None, _) if self.is_ending && self.has_lost_launch => {}
            Done::Stray(launch, mut work) => {
                _ = self.add_work(launch, &mut work, now_ns, tree, ledgers)
            }
            Done::Overdue(launch) => self.lose_stream_time(launch),
            Done::Launch(launch, []) => self.lose(launch, ledgers),
            Done::Launch(launch, all) => {
                // Of two kernels that start together, the one that waits ends later.
                all.sort_unstable_by_key(|work| (work.start_ns, work.end_ns));
                let mut end_ns = Some(0);
                for work in all.iter_mut() {
                    let is_timed = self.add_work(Some(launch), work, now_ns, tree, ledgers);
                    end_ns = end_ns.filter(|_| is_timed).map(|ns: u64| ns.max(work.end_ns));
                }
                // A graph's stream waits for all its branches, though only one carries its number.
                all.sort_by_key(|work| work.stream);
                for first in all.chunk_by(|a, b| a.stream == b.stream).map(|it| it[0]) {
                    let queued_ns =
                        launch.launch.returned_ns.wrapping_add(launch.offset_ns) + 2 * LATENCY_NS;
                    let follows_untraced =
                        launch.began_ns < self.traces.from_ns + UNTRACED_LASTS_NS;
                    let is_first = self.reach.stream(first.stream).first
                        < (launch.trace, Reverse(launch.began_ns));
                    // Little runs before the first annotated call, so traced work that ends just then is the cause.
                    let has_waited = is_first
                        && follows_untraced
                        && first.start_ns > queued_ns
                        && !(self.traces.are_whole()
                            && self.reach.has_work_ending(first.start_ns, 2 * LATENCY_NS));
                    let stream = self.reach.stream(first.stream);
                    if is_first {
                        stream.first = (launch.trace, Reverse(launch.began_ns));
                        stream.untraced_until_ns = if has_waited { first.start_ns } else { 0 };
                        self.unordered.extend(
                            has_waited.then(|| Reverse(Unordered::untraced_before(&first, launch))),
                        );
                    }
                    stream.add(launch.journal, launch.began_ns, end_ns);
                }
                if !self.replayed.is_empty() {
                    let (owner, captured_in) =
                        (launch.launch.owner, std::mem::take(&mut self.replayed));
                    ledgers.of_work(owner, launch.counts_in(0, ledgers), |it| {
                        it.add_replay(owner.node, &captured_in, tree)
                    });
                }
            }
        }
    }

    /// A graph can be empty, and a copy can be of nothing, so only a kernel is sure to have a record.
    /// If none has ever come, CUPTI is taken to be silent, and a graph counts too.
    pub fn lose(&mut self, launch: &Pending, ledgers: &mut Ledgers) {
        let kind = launch.launch.kind;
        if kind == LaunchKind::Kernel || kind == LaunchKind::Graph && !self.has_heard {
            self.has_lost_launch = true;
            self.lose_stream_time(launch);
            ledgers.of_work(launch.launch.owner, launch.counts_in(0, ledgers), |it| {
                it.lacks.unanswered += 1
            });
        }
    }

    fn lose_stream_time(&mut self, launch: &Pending) {
        self.reach.stream(launch.likely_stream).add(launch.journal, launch.began_ns, None);
    }

    /// Gives `false` if it has no true times. A launch that we did not see belongs to no span.
    fn add_work(
        &mut self,
        pending: Option<&Pending>,
        work: &mut Work,
        now_ns: u64,
        tree: &Tree,
        ledgers: &mut Ledgers,
    ) -> bool {
        let owner: Owner = pending.map(|it| it.launch.owner).unwrap_or_default();
        let counts = pending.is_none_or(|it| it.counts_in(0, ledgers));
        let has_times = work.end_ns != 0;
        [work.start_ns, work.end_ns] =
            [work.start_ns, work.end_ns].map(|ns| ns.wrapping_sub(self.steps_ns));
        let began_ns = pending.map_or(0, |it| it.began_ns.wrapping_add(it.offset_ns));
        let is_possible = began_ns <= work.start_ns.saturating_add(IMPOSSIBLE_NS + self.leaps_ns)
            && work.start_ns <= work.end_ns
            && work.end_ns <= self.on_device_clock(now_ns) + IMPOSSIBLE_NS;
        let may_be_overwritten =
            work.graph_node != 0 && pending.is_some_and(|it| it.began_ns < self.stopped_ns);
        if !has_times || !is_possible || may_be_overwritten {
            let is_ending = self.is_ending;
            ledgers.of_work(owner, counts, |ledger| match (has_times, is_ending) {
                (true, _) => ledger.lacks.bad += 1,
                (false, true) => ledger.lacks.unended += 1,
                (false, false) => ledger.lacks.untimed += 1,
            });
            return false;
        }

        let captured = (work.graph_node != 0).then(|| self.graphs.get(work.graph_node));
        let is_forgotten = matches!(captured, Some(None)) && self.graphs.has_forgotten;
        let (captured_in, workloads) = captured.flatten().unwrap_or((ROOT, None));
        if captured_in != ROOT && pending.is_some() && self.replayed.last() != Some(&captured_in) {
            self.replayed.push(captured_in);
        }
        let spans = Spans { launched_in: owner.node, captured_in };
        let (mut part, mut own_ns) = (Part::Copy, work.end_ns - work.start_ns);
        if let WorkKind::Kernel { communicates, .. } = work.kind {
            part = if communicates { Part::Communication } else { Part::Compute };
            // Under programmatic dependent launch, a kernel starts during the one before it on its
            // stream, and waits for that to end. One that comes out of order waited for none.
            let (last_start_ns, last_end_ns) = &mut self.reach.stream(work.stream).kernels_ns;
            if work.start_ns >= *last_start_ns {
                own_ns = work.end_ns.saturating_sub(work.start_ns.max(*last_end_ns));
                (*last_start_ns, *last_end_ns) = (work.start_ns, work.end_ns.max(*last_end_ns));
            }
        }
        ledgers.of_work(owner, counts, |ledger| {
            ledger.add_work(spans, work.kind, own_ns, tree);
            ledger.lacks.forgotten += u64::from(is_forgotten);
            for &(node, amounts) in workloads.iter().flat_map(|all| all.iter()) {
                ledger.work.add_amounts(tree[node].row, amounts);
            }
        });
        if let Some(timeline) = ledgers.timeline.as_mut().filter(|_| counts) {
            let launch = pending.map(|it| (tree.row(owner.node), it.thread, it.began_ns));
            timeline.add_work(
                work,
                work.start_ns.wrapping_sub(self.offset_ns),
                spans.innermost_row(ROOT, tree),
                launch,
            );
        }

        // A copy to pageable memory returns only when it is done.
        let launched_ns = pending.map_or(0, |it| match it.launch.kind {
            LaunchKind::Copy => began_ns,
            _ => it.launch.returned_ns.wrapping_add(it.offset_ns),
        });
        let &mut Work { start_ns, end_ns, device, .. } = work;
        let (launcher, row) = (pending.map(|it| it.journal), tree.row(owner.node));
        let part = if counts { part } else { Part::Uncounted };
        let work = DeviceWork { start_ns, end_ns, device, part, launched_ns, launcher, row };
        self.unordered.push(Reverse(Unordered { work, spans, measurement: owner.measurement }));
        true
    }

    /// Counts the work that started before a time on CUPTI's clock, since all of that has come.
    pub fn count_until(&mut self, ns: u64, tree: &Tree, ledgers: &mut Ledgers) {
        while self.unordered.peek().is_some_and(|next| next.0.work.start_ns < ns)
            && let Some(Reverse(Unordered { work, spans, measurement })) = self.unordered.pop()
        {
            ledgers.of_work(
                Owner { node: ROOT, measurement },
                work.part != Part::Uncounted,
                |it| {
                    spans.add_busy(
                        &mut it.work.busy,
                        (work.start_ns, work.end_ns),
                        it.outer.node,
                        tree,
                    )
                },
            );
            self.account.add(work, &mut self.turns);
        }
        self.account.advance_to(ns, &mut self.turns);
    }

    /// Forgets the work launched so far, even if it has not yet run. Graphs keep their spans.
    pub fn reset(&mut self, at_ns: u64) {
        let is_kept = self.is_account_kept();
        self.account = Account::default();
        self.keep_account(is_kept, at_ns);
        let mut unordered = std::mem::take(&mut self.unordered).into_vec();
        unordered.iter_mut().for_each(|it| it.0.work.part = Part::Uncounted);
        self.unordered = unordered.into();
    }
}
