//! What a recorder has learnt, on its way to the ledger in batches.

use super::{
    ledger::{self, Ledger},
    paths::Path,
    slot::Work,
    watermark::Usage,
};
use crate::report::{StreamChoice, Untimed};

/// From half of this on, the ledger is taken only if it is free, so threads seldom wait for it.
pub(super) const BATCH: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Spent {
    pub total_ns: u64,
    pub self_ns: u64,
}

impl Spent {
    /// Calls inside can overlap each other, and clocks round, so `inner_ns` may be the larger.
    #[inline]
    pub fn new(total_ns: u64, inner_ns: u64) -> Self {
        Self { total_ns, self_ns: total_ns.saturating_sub(inner_ns) }
    }
}

/// Each call gets exactly one `Timed`, or one `Exit` or `Lost` with a reason.
pub(super) enum Fact {
    Exit { choice: Option<StreamChoice>, host: Option<Spent>, untimed: Option<Untimed> },
    Timed(Spent),
    Lost(Untimed),
    Did(Work, u64),
    Used(Usage),
}

pub(super) struct Tallies(Vec<(Path, Fact)>);

impl Default for Tallies {
    fn default() -> Self {
        Self(Vec::with_capacity(BATCH))
    }
}

impl Tallies {
    #[inline(always)]
    pub fn push(&mut self, path: Path, fact: Fact) {
        // The test is always true, and lets the fact be built in place.
        if self.0.len() < self.0.capacity() {
            self.0.push((path, fact));
        }
        if is_due(self.0.len()) {
            self.offer();
        }
    }

    #[inline(never)]
    fn offer(&mut self) {
        if let Some(mut ledger) = ledger::open_for(self.0.len()) {
            self.flush(&mut ledger);
        }
    }

    pub fn flush(&mut self, ledger: &mut Ledger) {
        self.0.iter().for_each(|(path, fact)| ledger.enter(*path, fact));
        self.0.clear();
    }

    pub fn forget(&mut self) {
        self.0.clear();
    }
}

/// Whether to offer the ledger this many facts.
#[inline(always)]
pub(super) fn is_due(waiting: usize) -> bool {
    waiting.is_multiple_of(BATCH / 8) && waiting >= BATCH / 2
}
