//! How busy a row kept the GPU, and what it is bound by. Only the kernels mode can tell.

use crate::report::{Function, Untimed};

/// From here up the GPU is the limit.
const MOSTLY: f64 = 0.7;
/// A launch takes the host 2 to 10 µs, and a framework's code around it about as much again.
const SLOWEST_LAUNCH_NS: u64 = 30_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bound {
    Kernels,
    Copies,
    /// The host waits, but not for the row's own work.
    Waiting,
    Launching,
    Host,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Load {
    /// The fraction of the row's time for which its work was running.
    pub busy: f64,
    pub bound: Bound,
}

impl Load {
    /// `None` for captured calls, whose work ran in replays and not during them.
    pub fn of(function: &Function) -> Option<Self> {
        let elapsed_ns = function.traced()?.elapsed_ns;
        let has_calls = elapsed_ns > 0 && function.untimed_for(Untimed::Captured) == 0;
        Self::within(function, elapsed_ns).filter(|_| has_calls)
    }

    /// `None` if the row neither gave the GPU work nor waited for it.
    pub fn within(function: &Function, elapsed_ns: u64) -> Option<Self> {
        let work = function.launched.filter(|work| !work.is_empty())?;
        let busy_ns = function.busy_ns?;
        let elapsed_ns = elapsed_ns.max(busy_ns).max(1);
        let idle_ns = elapsed_ns - busy_ns;
        let busy = busy_ns as f64 / elapsed_ns as f64;
        let bound = match busy >= MOSTLY {
            true if work.transfer_ns() > work.kernel_ns => Bound::Copies,
            true => Bound::Kernels,
            false if work.blocked_ns.saturating_sub(busy_ns) > idle_ns / 2 => Bound::Waiting,
            false if idle_ns <= work.operations().saturating_mul(SLOWEST_LAUNCH_NS) => {
                Bound::Launching
            }
            false => Bound::Host,
        };
        Some(Self { busy, bound })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Launched;

    #[test]
    fn each_way_of_spending_ten_milliseconds_gets_its_own_bound() {
        const MS: u64 = 1_000_000;
        let bound = |kernels, kernel_ns, h2d_ns, blocked_ns| {
            let launched =
                Some(Launched { kernels, kernel_ns, h2d_ns, blocked_ns, ..Launched::default() });
            let row =
                Function { launched, busy_ns: Some(kernel_ns + h2d_ns), ..Function::default() };
            Load::within(&row, 10 * MS).map(|load| load.bound)
        };
        assert_eq!(bound(3, 9 * MS, 0, 9 * MS), Some(Bound::Kernels));
        assert_eq!(bound(3, MS, 8 * MS, 9 * MS), Some(Bound::Copies));
        assert_eq!(bound(1_000, MS, 0, MS), Some(Bound::Launching));
        assert_eq!(bound(3, MS, 0, MS), Some(Bound::Host));
        assert_eq!(bound(3, MS, 0, 9 * MS), Some(Bound::Waiting));
        assert_eq!(bound(0, 0, 0, 0), None);
    }
}
