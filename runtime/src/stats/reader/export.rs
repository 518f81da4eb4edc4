//! Copies the reader's figures out, as a report has them.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Reader, account::Part};
use crate::{
    report::{self, accounts::Accounts},
    stats::{CallId, CallPath, Figures, NameId, NodeId},
};

/// The paths whose open calls are listed.
const MAX_OPEN_PATHS: usize = 64;

/// A call that is open, for the list of where the threads are.
#[derive(Clone, Copy)]
pub(crate) struct OpenCall {
    pub call: CallId,
    /// The call directly around it.
    pub parent: CallId,
    /// `None` if it is filtered out.
    pub path: Option<CallPath>,
    pub thread: u32,
    /// 0 if the clock was not read.
    pub entered_ns: u64,
}

impl Reader {
    /// The figures of a measurement, or with 0 all since the last reset.
    pub fn figures(
        &mut self,
        measurement: u32,
        open: &[OpenCall],
        now_ns: u64,
        name_of: &dyn Fn(NameId) -> Arc<str>,
    ) -> Option<Figures> {
        let Self { ledgers, tree, kernels, launches, .. } = self;
        let ledger = ledgers.get(measurement)?;
        let mut figures = ledger.totals.figures(tree);
        ledger.add_startups(&mut figures);
        let process = &mut figures.report.process;
        process.wall_ns = now_ns.saturating_sub(ledger.since_ns);
        process.began_ns = (ledger.since_ns > 0).then_some(ledger.since_ns);
        process.streams_ns = Some(ledger.streams_ns).filter(|&ns| ns > 0);

        let traced_ns = kernels.traces.total_ns(now_ns).saturating_sub(ledger.traced_before_ns);
        let are_whole = kernels.traces.are_whole();
        figures.traced_ns = (!are_whole).then_some(traced_ns);
        if are_whole || traced_ns > 0 {
            // Busy time is counted in order of start, and so lacks the latest work.
            let mut busy = ledger.work.busy.clone();
            for Reverse(next) in kernels.unordered.clone().into_sorted_vec().iter().rev() {
                let is_counted = measurement == 0 && next.work.part != Part::Uncounted;
                if is_counted || ledgers.is_inside(next.measurement, measurement) {
                    next.spans.add_busy(
                        &mut busy,
                        (next.work.start_ns, next.work.end_ns),
                        ledger.outer.node,
                        tree,
                    );
                }
            }
            ledger.add_work_to(&mut figures, &busy, !are_whole, tree, name_of);
            let waiting = launches.waiting().flatten().chain(launches.overdue.values());
            figures.lacks = ledger.lacks;
            figures.lacks.late =
                waiting.filter(|it| it.counts_in(measurement, ledgers)).count() as u64;
            figures.lacks.has_forgotten_launches = launches.has_forgotten;
            figures.lacks.has_lost_callers = tree.has_lost_callers;
        }

        // A measurement has only a part of the devices' work and memory.
        let (outer, mut accounts) = (ledger.outer.node, Accounts::default());
        if measurement == 0 {
            accounts = self.memory.export(tree, |node| ledger.totals.ended_calls(node));
            accounts.open_calls = innermost(open, ledgers.resets, now_ns, |node| {
                let rows = Vec::from_iter(tree.outward(node).map(|it| tree[it].row as usize));
                rows.into_iter().rev().collect()
            });
        }
        if measurement == 0 && figures.report.kernels.is_some() {
            let is_behind = self.known_until_ns < self.advanced_ns;
            let used = tree.all().filter(|&(node, _)| ledger.totals.ended_calls(node) > 0);
            accounts.gpus = kernels.account.export(
                used.filter_map(|it| it.1.device),
                is_behind,
                &mut kernels.turns,
            );
            let end_ns = kernels.on_device_clock(kernels.traces.until_ns.unwrap_or(now_ns));
            let behind_ns = end_ns.saturating_sub(kernels.account.counted_until_ns);
            accounts
                .gpus
                .iter_mut()
                .for_each(|gpu| gpu.behind_ns = if is_behind { behind_ns } else { 0 });
            figures.lacks.uncounted_ns = kernels.account.late_ns;
            figures.lacks.guessed_ns = kernels.account.guessed_ns;
        }
        Some(figures.without_idle_rows(accounts, outer, tree))
    }

    /// Adds the latest calls and work one by one, if they are kept.
    pub fn add_timeline(
        &self,
        figures: &mut Figures,
        name_of: &dyn Fn(NameId) -> Arc<str>,
        thread_name: &dyn Fn(u32) -> String,
    ) {
        let timeline = self.ledgers.timeline.as_ref();
        figures.report.timeline =
            timeline.map(|it| it.export(&figures.row_places, name_of, thread_name).into());
    }
}

/// Each thread's or task's innermost call, grouped by path, the oldest first. A call whose start is
/// not known stands back for the call around it.
fn innermost(
    open: &[OpenCall],
    resets: u16,
    now_ns: u64,
    rows_along: impl Fn(NodeId) -> Vec<usize>,
) -> Vec<report::OpenCall> {
    let by_id = FxHashMap::from_iter(open.iter().map(|it| (it.call, it)));
    let listed = || {
        open.iter()
            .filter(|it| it.entered_ns > 0 && it.path.is_some_and(|it| it.resets() == resets))
    };
    let mut enclosing: FxHashSet<CallId> = FxHashSet::default();
    for call in listed() {
        let callers = std::iter::successors(by_id.get(&call.parent), |it| by_id.get(&it.parent));
        callers.take_while(|it| it.thread == call.thread).all(|it| enclosing.insert(it.call));
    }
    let mut by_node: BTreeMap<NodeId, (u64, u32, u64)> = BTreeMap::new();
    for call in listed().filter(|it| !enclosing.contains(&it.call)) {
        let group = by_node.entry(call.path.unwrap_or_default().node()).or_insert((u64::MAX, 0, 0));
        let (entered_ns, thread) = (group.0, group.1).min((call.entered_ns, call.thread));
        *group = (entered_ns, thread, group.2 + 1);
    }
    let mut groups = Vec::from_iter(by_node);
    groups.sort_by_key(|group| group.1);
    Vec::from_iter(groups.into_iter().take(MAX_OPEN_PATHS).map(
        |(node, (entered_ns, thread, count))| {
            let age_ns = now_ns.saturating_sub(entered_ns);
            report::OpenCall { path: rows_along(node), thread: thread.into(), age_ns, count }
        },
    ))
}
