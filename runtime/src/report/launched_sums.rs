//! Adding and subtracting the figures of the kernels mode.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Function, Kernel, Launched, Report};

impl Launched {
    /// Combines each figure with the same one of `other`.
    fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        macro_rules! each {
            ($($field:ident)*) => { Self { $($field: combine(self.$field, other.$field)),* } };
        }
        each!(
            kernels kernel_ns h2d_count h2d_bytes h2d_ns d2h_count d2h_bytes d2h_ns
            d2d_count d2d_bytes d2d_ns memset_count memset_bytes memset_ns syncs blocked_ns
        )
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }

    pub(crate) fn minus(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }

    /// A sum that is absent only if both parts are.
    pub(crate) fn sum_known(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        a.into_iter().chain(b).reduce(Self::plus)
    }

    /// The kernels, copies and fills.
    pub(crate) fn operations(&self) -> u64 {
        let transfers = [self.h2d_count, self.d2h_count, self.d2d_count, self.memset_count];
        transfers.into_iter().fold(self.kernels, u64::saturating_add)
    }

    /// The device's time in copies and fills.
    pub(crate) fn transfer_ns(&self) -> u64 {
        [self.h2d_ns, self.d2h_ns, self.d2d_ns]
            .into_iter()
            .fold(self.memset_ns, u64::saturating_add)
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Function {
    /// Whether there is anything to show. A graph's replays add work to a row without a call.
    pub(crate) fn ran(&self) -> bool {
        self.calls > 0 || self.launched.is_some_and(|work| !work.is_empty())
    }
}

impl Kernel {
    /// One entry for each name and row, the longest first.
    pub(crate) fn sum(kernels: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut sums: BTreeMap<(String, Option<usize>), (u64, u64)> = BTreeMap::new();
        for kernel in kernels {
            let (count, total_ns) = sums.entry((kernel.name, kernel.function)).or_default();
            *count = count.saturating_add(kernel.count);
            *total_ns = total_ns.saturating_add(kernel.total_ns);
        }
        let entry =
            |((name, function), (count, total_ns))| Self { name, function, count, total_ns };
        let mut kernels: Vec<Self> = sums.into_iter().map(entry).collect();
        kernels.sort_by_key(|kernel| Reverse(kernel.total_ns));
        kernels
    }
}

impl Report {
    pub(crate) fn is_of_kernels_mode(&self) -> bool {
        self.kernels.is_some()
    }

    /// All the work, in spans or not.
    pub(crate) fn all_launched(&self) -> Launched {
        let in_spans = self.functions.iter().filter_map(|row| row.self_launched);
        in_spans.fold(self.outside_spans.unwrap_or_default(), Launched::plus)
    }

    /// The kernels, for a report whose rows have moved. `place` gives a row's new index, or `None`
    /// if the row is gone, and then its kernels go too.
    pub(crate) fn kernels_moved(
        &self,
        place: impl Fn(usize) -> Option<usize>,
    ) -> Option<Vec<Kernel>> {
        let moved = |kernel: &Kernel| {
            let function = match kernel.function {
                Some(row) => Some(place(row)?),
                None => None,
            };
            Some(Kernel { function, ..kernel.clone() })
        };
        Some(Kernel::sum(self.kernels.as_ref()?.iter().filter_map(moved)))
    }
}
