//! Remembers each launch until its records come, which can be long after its span has ended.

use super::{
    launch_log::{Change, Launch},
    recent::Recent,
    waiting::Waiting,
};
use crate::driver::cupti::CallKind;

/// A replay's records can be spread over buffers that come back far apart.
const MOST_REPLAYS: usize = 7_000;
/// A kernel has one record. A copy or a fill can have a few, which follow each other.
const MOST_OTHERS: usize = 200;

impl Launch {
    /// A graph can be empty, and a copy can be of nothing, so only a kernel is sure to have a record.
    /// If none has ever come, CUPTI is taken to be silent, and a graph counts too.
    fn is_owed_a_record(&self, has_heard: bool) -> bool {
        let is_sure = self.kind == CallKind::LaunchKernel;
        self.stack.is_some() && (is_sure || self.kind == CallKind::LaunchGraph && !has_heard)
    }
}

/// Launches by correlation id.
#[derive(Default)]
pub(super) struct Launches {
    waiting: Waiting,
    answered_replays: Recent<u32, Launch, MOST_REPLAYS>,
    answered_others: Recent<u32, Launch, MOST_OTHERS>,
    has_heard: bool,
    has_replayed: bool,
    /// The launches that were owed a record when they had to make room.
    pub given_up: u64,
}

impl Launches {
    pub fn apply(&mut self, correlation: u32, change: Change) {
        match change {
            Change::Began(launch) => {
                self.has_replayed |= launch.kind == CallKind::LaunchGraph;
                self.waiting.insert(correlation, launch, |oldest| {
                    self.given_up += u64::from(oldest.is_owed_a_record(self.has_heard));
                });
            }
            Change::Returned { round } => {
                self.waiting
                    .get_mut(correlation)
                    .into_iter()
                    .for_each(|it| it.returned_in = Some(round));
            }
            Change::Cancelled => _ = self.waiting.remove(correlation),
        }
    }

    /// The launch behind a record, unless it came before we listened or has been forgotten.
    pub fn answer(&mut self, correlation: u32) -> Option<Launch> {
        self.has_heard = true;
        let Some(launch) = self.waiting.remove(correlation) else {
            let replay = self.answered_replays.touch(correlation);
            return replay.or_else(|| self.answered_others.touch(correlation));
        };
        match launch.kind {
            CallKind::LaunchKernel => {}
            CallKind::LaunchGraph => self.answered_replays.insert(correlation, launch),
            _ => self.answered_others.insert(correlation, launch),
        }
        Some(launch)
    }

    /// The launches up to the end of `round` that are still owed a record.
    pub fn unanswered(&mut self, round: u32) -> u64 {
        let has_heard = self.has_heard;
        let owed = self.waiting.values_mut().filter(|launch| launch.is_owed_a_record(has_heard));
        owed.filter(|launch| launch.returned_in.is_some_and(|it| it <= round)).count() as u64
    }

    /// Whether every record is known to be in. Nothing says which record is a replay's last.
    pub fn are_all_answered(&mut self) -> bool {
        !self.has_replayed && self.waiting.values_mut().next().is_none()
    }

    /// Leaves out the work of every launch so far.
    pub fn disown_all(&mut self) {
        let all = self.waiting.values_mut().chain(self.answered_replays.values_mut());
        all.chain(self.answered_others.values_mut()).for_each(|launch| launch.stack = None);
        self.given_up = 0;
    }
}
