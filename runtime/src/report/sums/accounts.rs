//! A process's accounts, for rows that have moved and for the time between two reports.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Op, Sum, combine_entry, total};
use crate::report::accounts::{Accounts, Holder};
use crate::report::model::Member;
use crate::report::{Gpu, IdleDuring, Report};

impl Sum for Gpu {
    fn combine(self, op: Op, other: &Self) -> Self {
        let [compute_ns, exposed_communication_ns, exposed_copy_ns, idle_ns] =
            std::array::from_fn(|at| self.parts()[at].combine(op, &other.parts()[at]));
        let during =
            by_row(self.idle_during).combine(op, &by_row(other.idle_during.iter().copied()));
        Self {
            device: self.device,
            window_ns: total([compute_ns, exposed_communication_ns, exposed_copy_ns, idle_ns]),
            compute_ns,
            communication_ns: self.communication_ns.combine(op, &other.communication_ns),
            exposed_communication_ns,
            exposed_copy_ns,
            idle_ns,
            idle_outside_ns: self.idle_outside_ns.combine(op, &other.idle_outside_ns),
            idle_during: longest_first(during, idle_ns),
        }
    }
}

impl Gpu {
    /// The four parts of the window: computing, communicating, copying and idle.
    pub(crate) fn parts(&self) -> [u64; 4] {
        [self.compute_ns, self.exposed_communication_ns, self.exposed_copy_ns, self.idle_ns]
    }
}

fn by_row(during: impl IntoIterator<Item = IdleDuring>) -> BTreeMap<usize, u64> {
    let mut sums: BTreeMap<usize, u64> = BTreeMap::new();
    for IdleDuring { function, ns } in during {
        combine_entry(&mut sums, Op::Plus, function, &ns);
    }
    sums
}

/// Rows that became one may have been innermost at the same time, on two threads.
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
            gpu.idle_during = longest_first(by_row(gpu.idle_during.drain(..)), gpu.idle_ns);
        }
        for memory in &mut self.memory {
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
        idle.chain(holding)
            .chain(failed)
            .chain(self.open_calls.iter().flat_map(|it| &it.path))
            .copied()
    }

    /// The memory and the open calls stay as they are now.
    pub(super) fn since(mut self, earlier: &Self) -> Self {
        for gpu in &mut self.gpus {
            if let Some(before) = earlier.gpus.iter().find(|it| it.device == gpu.device) {
                *gpu = std::mem::take(gpu).minus(before);
            }
        }
        self.failed_allocations.retain_mut(|failed| {
            let all = earlier.failed_allocations.iter();
            let before = all.filter(|it| (&it.path, it.device) == (&failed.path, failed.device));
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
            lacks_records: self.lacks_records(false),
            accounts: self.accounts(),
        }]
    }
}
