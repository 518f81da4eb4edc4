//! Remembers each launch until its records come, which can be long after its span has ended.

use std::{
    collections::{HashMap, hash_map::Entry},
    hash::{BuildHasherDefault, Hasher},
};

use super::{stacks::Place, sums::Ledgers};
use crate::{
    driver::cupti::{CallKind, DriverCall, Loans, MOST_RECORDS},
    registry::GOLDEN,
};

/// A launch is never forgotten before this many more driver calls have been made.
const RECENT: u32 = 1 << 15;
/// The launches that are kept beyond what CUPTI's buffers can hold, since some get no record.
const MOST_UNRECORDED: usize = 250_000;
/// A launch's `buffers_lent` until its call returns. Until then it may still fail or be captured.
const IN_CALL: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub(super) struct Launch {
    pub id: u32,
    pub place: Place,
    /// False if recording was off, or after a reset. It still counts in its measurement.
    pub is_since_reset: bool,
    pub thread: u32,
    /// Exact only for a timeline. Otherwise it is when some thread last changed its innermost span.
    pub at_ns: u64,
    /// The buffers ever lent as its call returned. Its records can be only in one of those.
    pub buffers_lent: u32,
    /// Whether it has had no record, and has not been counted as lost.
    pub is_waiting: bool,
    kind: CallKind,
}

impl Launch {
    /// `place` is `None` while recording is off.
    pub fn new(call: &DriverCall, place: Option<Place>, thread: u32, at_ns: u64) -> Self {
        let (id, kind, is_since_reset) = (call.correlation(), call.kind, place.is_some());
        let (place, buffers_lent) = (place.unwrap_or_default(), IN_CALL);
        Self { id, place, is_since_reset, thread, at_ns, buffers_lent, is_waiting: true, kind }
    }

    /// Whether its call has returned, and these buffers may hold records that are worth a wait.
    /// A graph's replay is always worth one, since no record says that it is the last.
    pub fn is_pending_in(&self, loans: &Loans) -> bool {
        self.buffers_lent != IN_CALL && self.may_get_record_from(loans)
    }

    pub fn may_get_record_from(&self, loans: &Loans) -> bool {
        (self.is_waiting || self.kind == CallKind::LaunchGraph)
            && loans.may_hold(self.thread, self.buffers_lent)
    }

    /// A graph can be empty, and a copy can be of nothing, so only a kernel is sure to have a record.
    /// If none has ever come, CUPTI is taken to be silent, and a graph counts too.
    fn give_up(&mut self, has_heard: bool, ledgers: &mut Ledgers) {
        let is_owed =
            self.kind == CallKind::LaunchKernel || self.kind == CallKind::LaunchGraph && !has_heard;
        if std::mem::take(&mut self.is_waiting) && is_owed {
            ledgers.visit(self.place, self.is_since_reset, |sums, _| sums.lacks.unanswered += 1);
        }
    }
}

/// Ids count up. This keeps each 256 side by side, which saves two cache misses a launch.
#[derive(Default)]
pub(super) struct IdHasher(u64);

impl Hasher for IdHasher {
    fn write(&mut self, bytes: &[u8]) {
        let id = u64::from(bytes.try_into().map_or(0, u32::from_ne_bytes));
        // The table takes a place from the low bits, and a tag from the top seven.
        self.0 = ((id / 256).wrapping_mul(GOLDEN) >> 32) + id % 256 + (id << 57);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[derive(Default)]
pub(super) struct Launches {
    pub by_id: HashMap<u32, Launch, BuildHasherDefault<IdHasher>>,
    pub latest_id: u32,
    /// Whether a launch had to make room while its records could still come.
    pub has_forgotten: bool,
    has_heard: bool,
    /// How many were left when room was last made.
    kept: usize,
}

impl Launches {
    pub fn begin(&mut self, launch: Launch) {
        // Ids wrap around, and threads can log theirs out of order.
        if self.by_id.is_empty() || launch.id.wrapping_sub(self.latest_id).cast_signed() > 0 {
            self.latest_id = launch.id;
        }
        self.by_id.insert(launch.id, launch);
    }

    /// The launch behind a record, unless it came before we listened or has been forgotten.
    pub fn answer(&mut self, id: u32) -> Option<Launch> {
        self.has_heard = true;
        let Entry::Occupied(mut entry) = self.by_id.entry(id) else { return None };
        entry.get_mut().is_waiting = false;
        // A kernel has one record, and the others can have more.
        Some(if entry.get().kind == CallKind::LaunchKernel { entry.remove() } else { *entry.get() })
    }

    /// Counts, once, each launch that has no record and can get none.
    pub fn count_lost(&mut self, loans: &Loans, ledgers: &mut Ledgers) {
        for launch in
            self.by_id.values_mut().filter(|it| !loans.may_hold(it.thread, it.buffers_lent))
        {
            launch.give_up(self.has_heard, ledgers);
        }
    }

    pub fn is_full(&self) -> bool {
        self.by_id.len() > (2 * self.kept).max(RECENT as usize)
    }

    /// Forgets the launches whose buffers are back. So the table grows with the buffers that are out,
    /// which is with the threads. If that is not enough, the old ones go, and the kernels last.
    pub fn make_room(&mut self, loans: &Loans, ledgers: &mut Ledgers) {
        for pass in 0..3 {
            self.by_id.retain(|&id, launch| {
                let is_needed = loans.may_hold(launch.thread, launch.buffers_lent);
                let is_spared = pass == 0 || pass == 1 && launch.kind == CallKind::LaunchKernel;
                let stays = self.latest_id.abs_diff(id) < RECENT || is_needed && is_spared;
                if !stays {
                    self.has_forgotten |= is_needed;
                    launch.give_up(self.has_heard, ledgers);
                }
                stays
            });
            self.kept = self.by_id.len();
            if self.kept <= MOST_UNRECORDED + loans.count * MOST_RECORDS {
                break;
            }
        }
    }
}
