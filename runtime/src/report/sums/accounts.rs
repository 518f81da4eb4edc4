//! A process's accounts, for rows that have moved and for the time between two reports.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Op, Sum, combine_entry, total};
use crate::report::accounts::{Accounts, Holder};
use crate::report::model::Member;
use crate::report::{FailedAllocation, Gpu, IdleDuring, Report};

impl Gpu {
    /// The time after the last work turns from unused to idle when more work follows. Only the sum of
    /// the two always rises, so what is idle is the rise of that sum less any rise of the unused time.
    fn since(&self, earlier: &Self) -> Self {
        let [compute_ns, exposed_communication_ns, exposed_copy_ns, no_work_ns] =
            std::array::from_fn(|at| self.parts()[at].minus(&earlier.parts()[at]));
        let unused_ns = self.unused_ns.minus(&earlier.unused_ns);
        let idle_ns = no_work_ns.minus(&unused_ns.unwrap_or(0));
        let during = by_row(&self.idle_during).minus(&by_row(&earlier.idle_during));
        Self {
            device: self.device,
            window_ns: total([compute_ns, exposed_communication_ns, exposed_copy_ns, idle_ns]),
            compute_ns,
            communication_ns: self.communication_ns.minus(&earlier.communication_ns),
            exposed_communication_ns,
            exposed_copy_ns,
            idle_ns,
            unused_ns,
            queued_ns: self.queued_ns.minus(&earlier.queued_ns),
            queued_gaps: self.queued_gaps.minus(&earlier.queued_gaps),
            idle_outside_ns: self.idle_outside_ns.minus(&earlier.idle_outside_ns),
            idle_during: longest_first(during, no_work_ns),
            behind_ns: self.behind_ns,
        }
    }

    /// The four parts of the traced time: computing, communicating, copying, and idle or unused.
    pub(crate) fn parts(&self) -> [u64; 4] {
        let no_work_ns = self.idle_ns.plus(&self.unused_ns.unwrap_or(0));
        [self.compute_ns, self.exposed_communication_ns, self.exposed_copy_ns, no_work_ns]
    }
}

fn by_row(during: &[IdleDuring]) -> BTreeMap<usize, u64> {
    let mut sums: BTreeMap<usize, u64> = BTreeMap::new();
    for &IdleDuring { function, ns } in during {
        combine_entry(&mut sums, Op::Plus, function, &ns);
    }
    sums
}

/// In an older report, rows that became one may have been innermost at once, on two threads.
fn longest_first(by_row: BTreeMap<usize, u64>, most_ns: u64) -> Vec<IdleDuring> {
    let entry = |(function, ns): (usize, u64)| IdleDuring { function, ns: ns.min(most_ns) };
    let mut during = Vec::from_iter(by_row.into_iter().map(entry));
    during.sort_by_key(|it| Reverse(it.ns));
    during
}

impl Accounts {
    /// `places` has each row's new index. What belongs to a row without one is left out.
    pub fn renumbered(mut self, places: &[Option<usize>]) -> Self {
        let moves =
            |row: &mut usize| places.get(*row).copied().flatten().map(|it| *row = it).is_some();
        for gpu in &mut self.gpus {
            gpu.idle_during.retain_mut(|it| moves(&mut it.function));
            gpu.idle_during = longest_first(by_row(&gpu.idle_during), gpu.parts()[3]);
        }
        for memory in &mut self.memory {
            memory.growing.retain_mut(|it| it.function.iter_mut().chain([&mut it.step]).all(moves));
            memory.holders.retain_mut(|it| it.function.iter_mut().all(moves));
            memory.holders.sort_unstable();
            memory.holders.dedup_by(|Holder { function, held_bytes, held_at_peak_bytes }, kept| {
                if *function == kept.function {
                    kept.held_bytes = kept.held_bytes.plus(held_bytes);
                    kept.held_at_peak_bytes = kept.held_at_peak_bytes.plus(held_at_peak_bytes);
                }
                *function == kept.function
            });
        }
        self.failed_allocations
            .retain_mut(|it| it.function.iter_mut().chain(&mut it.path).all(moves));
        self.open_calls.retain_mut(|it| it.path.iter_mut().all(moves));
        self
    }

    /// Every row that it names.
    #[cfg(any(recording, feature = "cli"))]
    pub fn rows(&self) -> impl Iterator<Item = usize> {
        let idle = self.gpus.iter().flat_map(|gpu| &gpu.idle_during).map(|it| &it.function);
        let holding = self.memory.iter().flat_map(|it| &it.holders).flat_map(|it| &it.function);
        let failed =
            self.failed_allocations.iter().flat_map(|it| it.function.iter().chain(&it.path));
        let growing = self.memory.iter().flat_map(|it| &it.growing);
        idle.chain(holding)
            .chain(growing.flat_map(|it| it.function.iter().chain([&it.step])))
            .chain(failed)
            .chain(self.open_calls.iter().flat_map(|it| &it.path))
            .copied()
    }

    /// The memory and the open calls stay as they are now.
    pub(super) fn since(mut self, earlier: &Self) -> Self {
        for gpu in &mut self.gpus {
            if let Some(before) = earlier.gpus.iter().find(|it| it.device == gpu.device) {
                *gpu = gpu.since(before);
            }
        }
        let place = |it: &FailedAllocation| (it.path.clone(), it.device, it.is_rest);
        let listed = Vec::from_iter(self.failed_allocations.iter().map(place));
        self.failed_allocations.retain_mut(|failed| {
            // A place that has lost its entry since then now counts among the rest.
            let is_part = |it: &&FailedAllocation| {
                place(it) == place(failed) || failed.is_rest && !listed.contains(&place(it))
            };
            let before = earlier.failed_allocations.iter().filter(is_part);
            failed.count = failed.count.minus(&total(before.map(|it| it.count)));
            failed.count > 0
        });
        self
    }
}

impl Report {
    pub(crate) fn accounts(&self) -> Accounts {
        Accounts {
            gpus: self.gpus.clone(),
            memory: self.memory.clone(),
            failed_allocations: self.failed_allocations.clone(),
            open_calls: self.open_calls.clone(),
        }
    }

    /// The processes behind it: one, unless it was merged.
    pub(crate) fn members(&self) -> Vec<Member> {
        if !self.processes.is_empty() {
            return self.processes.clone();
        }
        vec![Member {
            rank: self.process.rank,
            host: self.machine.host.clone(),
            pid: self.process.pid,
            program: self.process.program.clone(),
            wall_ns: self.process.wall_ns,
            traced_ns: self.process.traced_ns,
            lacks_records: self.lacks_records(false),
            accounts: self.accounts(),
        }]
    }
}
