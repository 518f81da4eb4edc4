//! The sums that reports are made from: those since the last reset, and those of each `measure`.

mod distribution;
mod estimates;
mod startup;
mod tables;
mod timeline;
mod totals;
mod work;

pub(crate) use tables::Figures;
pub(super) use work::Spans;

use self::{startup::Startups, timeline::Recent, totals::Totals, work::WorkSums};
use super::{CallPath, NodeId, Owner, Tree, Weighing};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Clock {
    Gpu,
    Host,
}

/// The row and the node that a call counts in.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    pub path: CallPath,
    pub row: u32,
    pub is_shown: bool,
    /// An enclosing call has the same row, and its total covers this call.
    pub repeats_row: bool,
}

impl Place {
    #[inline]
    pub fn of(path: CallPath, tree: &Tree) -> Self {
        let node = &tree[path.node()];
        Self {
            path,
            row: node.row,
            is_shown: node.is_shown,
            repeats_row: node.repeats_row || path.repeats_node(),
        }
    }
}

/// One call's time on one clock.
pub(crate) struct Measured {
    pub total_ns: u64,
    pub self_ns: u64,
    /// What the events of the calls inside it added to those two.
    pub overhead_ns: [u64; 2],
    /// What its own events added.
    pub own_cost_ns: u64,
    pub weighing: Option<Weighing>,
    /// Its entry and its exit.
    pub on_host_ns: (u64, u64),
    /// The same for all calls whose times can hold each other's.
    pub stream: usize,
}

/// What the kernel figures lack.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lacks {
    /// The launches that were sure to get a record, and got none.
    pub unanswered: u64,
    /// The records that CUPTI says it dropped. Those of kernels are unanswered launches too.
    pub dropped: u64,
    /// The records without times: those before tracing ended, and those that its end cut short.
    pub untimed: u64,
    pub unended: u64,
    /// The records whose times cannot be true.
    pub bad: u64,
    /// The records that came after their graph node had been forgotten.
    pub forgotten: u64,

    /// These are set for a report. The first is the launches whose records may still come.
    pub late: u64,
    pub has_forgotten_launches: bool,
    pub has_lost_callers: bool,
    /// The work that came too late for the accounts, and the idle time whose cause is a guess.
    pub uncounted_ns: u64,
    pub guessed_ns: u64,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub totals: Totals,
    /// By [`Clock`].
    startups: [Startups; 2],
    pub work: WorkSums,
    pub lacks: Lacks,
    pub streams_ns: u64,
    /// When it began, and how much had been traced by then.
    pub since_ns: u64,
    pub traced_before_ns: u64,
    /// The spans around a measurement, which it leaves out.
    pub outer: Owner,
}

impl Ledger {
    #[inline]
    pub fn add_time(&mut self, clock: Clock, place: &Place, call: &Measured, tree: &Tree) {
        let is_first = self.totals.add_time(clock, place, call);
        self.startups[clock as usize].add(place, call, is_first, tree);
    }

    /// Whether a node is not one of those around a measurement.
    pub fn has(&self, node: NodeId, tree: &Tree) -> bool {
        tree.common(node, self.outer.node) != node
    }
}

#[derive(Default)]
pub(super) struct Ledgers {
    pub since_reset: Ledger,
    pub resets: u16,
    /// With their numbers. No reset touches them.
    pub measurements: Vec<(u32, Ledger)>,
    pub timeline: Option<Recent>,
}

impl Ledgers {
    /// Visits each ledger that a call counts in.
    #[inline(always)]
    pub fn of_call(&mut self, path: CallPath, visit: impl FnMut(&mut Ledger)) {
        self.of_work(
            Owner { node: path.node(), measurement: path.measurement() },
            path.resets() == self.resets,
            visit,
        );
    }

    /// Visits each ledger that some work counts in.
    #[inline(always)]
    pub fn of_work(
        &mut self,
        owner: Owner,
        is_since_reset: bool,
        mut visit: impl FnMut(&mut Ledger),
    ) {
        if is_since_reset {
            visit(&mut self.since_reset);
        }
        if owner.measurement != 0 {
            self.of_measurements(owner.measurement, &mut visit);
        }
    }

    #[cold]
    fn of_measurements(&mut self, mut inside: u32, visit: &mut dyn FnMut(&mut Ledger)) {
        while let Some((_, ledger)) = self.measurements.iter_mut().find(|it| it.0 == inside) {
            visit(ledger);
            inside = ledger.outer.measurement;
        }
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Ledger> {
        self.measurements.iter_mut().map(|it| &mut it.1).chain([&mut self.since_reset])
    }

    /// A measurement's, or with 0 the one since the last reset.
    pub fn get(&self, measurement: u32) -> Option<&Ledger> {
        let found = self.measurements.iter().find(|it| it.0 == measurement);
        found.map(|it| &it.1).or((measurement == 0).then_some(&self.since_reset))
    }

    /// Whether one measurement is the other, or lies inside it.
    pub fn is_inside(&self, inner: u32, outer: u32) -> bool {
        let around = |&id: &u32| self.get(id).map(|it| it.outer.measurement);
        std::iter::successors(Some(inner), around).take_while(|&id| id != 0).any(|id| id == outer)
    }

    pub fn reset(&mut self, since_ns: u64, traced_before_ns: u64) -> u16 {
        self.since_reset = Ledger { since_ns, traced_before_ns, ..Ledger::default() };
        self.timeline = self.timeline.take().map(|_| Recent::default());
        self.resets = self.resets.wrapping_add(1);
        self.resets
    }

    pub fn begin_measurement(
        &mut self,
        id: u32,
        outer: Owner,
        since_ns: u64,
        traced_before_ns: u64,
    ) {
        self.measurements
            .push((id, Ledger { since_ns, traced_before_ns, outer, ..Ledger::default() }));
    }
}
