//! A process's accounts, for rows that have moved and for the time between two reports.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Op, Sum, sum_by_key, sum_by_rules, total};
use crate::report::accounts::{Accounts, DeviceMemory, Holder};
use crate::report::model::Member;
use crate::report::{FailedAllocation, Gpu, IdleDuring, Report};

sum_by_rules!(Holder { highest: function; sum: held_bytes held_at_peak_bytes; });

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
}

fn by_row(during: &[IdleDuring]) -> BTreeMap<usize, u64> {
    sum_by_key(during.iter().map(|it| (it.function, it.ns)))
}

/// None gets more than `most_ns`. An older report charges each thread, so a sum of rows can pass it.
fn longest_first(by_row: BTreeMap<usize, u64>, most_ns: u64) -> Vec<IdleDuring> {
    let entry = |(function, ns): (usize, u64)| IdleDuring { function, ns: ns.min(most_ns) };
    let mut during = Vec::from_iter(by_row.into_iter().map(entry));
    during.sort_by_key(|it| Reverse(it.ns));
    during
}

impl Accounts {
    /// Calls `keep` with each index of a row, which it may change, and drops the entries that it refuses.
    fn retain_rows(&mut self, mut keep: impl FnMut(&mut usize) -> bool) {
        for gpu in &mut self.gpus {
            gpu.idle_during.retain_mut(|it| keep(&mut it.function));
        }
        for DeviceMemory { growing, holders, .. } in &mut self.memory {
            growing.retain_mut(|it| it.function.iter_mut().all(&mut keep) && keep(&mut it.step));
            holders.retain_mut(|it| it.function.iter_mut().all(&mut keep));
        }
        let failed = &mut self.failed_allocations;
        failed.retain_mut(|it| it.function.iter_mut().chain(&mut it.path).all(&mut keep));
        self.open_calls.retain_mut(|it| it.path.iter_mut().all(&mut keep));
    }

    /// `places` has each row's new index. What belongs to a row without one is left out.
    pub fn renumbered(mut self, places: &[Option<usize>]) -> Self {
        self.retain_rows(|row| places.get(*row).copied().flatten().map(|it| *row = it).is_some());
        for gpu in &mut self.gpus {
            gpu.idle_during = longest_first(by_row(&gpu.idle_during), gpu.parts()[3]);
        }
        for DeviceMemory { holders, .. } in &mut self.memory {
            *holders =
                sum_by_key(holders.iter().map(|&it| (it.function, it))).into_values().collect();
        }
        self
    }

    /// Every row that it names.
    #[cfg(any(recording, feature = "cli"))]
    pub fn rows(&self) -> impl Iterator<Item = usize> {
        let mut rows: Vec<usize> = Vec::new();
        self.clone().retain_rows(|&mut row| {
            rows.push(row);
            true
        });
        rows.into_iter()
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

    pub(crate) fn set_accounts(&mut self, accounts: Accounts) {
        (self.gpus, self.memory) = (accounts.gpus, accounts.memory);
        self.failed_allocations = accounts.failed_allocations;
        self.open_calls = accounts.open_calls;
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
