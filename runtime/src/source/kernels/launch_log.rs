//! The launches that the program's threads have made since records were last read.
//!
//! A launch only appends here. Looking it up by id is left to the thread that reads the records, which
//! keeps that table out of the launching core's cache, and out of the lock that launches take.

use std::mem;

use super::stacks::Stack;
use crate::driver::cupti::CallKind;

/// If no record comes for this long, a launching thread empties the log itself.
const MOST_ENTRIES: usize = 1 << 15;

#[derive(Clone, Copy)]
pub(super) struct Launch {
    pub kind: CallKind,
    /// `None` if its work is not wanted: recording was off, or there has been a reset since.
    pub stack: Option<Stack>,
    /// The thread and the time, which are read only for a timeline.
    pub thread: u32,
    pub at_ns: u64,
    /// The round in which the call returned. Until then it may yet fail, or be captured.
    pub returned_in: Option<u32>,
}

#[derive(Clone, Copy)]
pub(super) enum Change {
    /// Logged at the entry, since a record can come before the call returns.
    Began(Launch),
    Returned {
        round: u32,
    },
    /// The call failed or was captured, and so queued nothing.
    Cancelled,
}

#[derive(Default)]
pub(super) struct LaunchLog {
    /// With each launch's correlation id.
    changes: Vec<(u32, Change)>,
    /// Counts the reports, so that each can tell the launches that came before it.
    round: u32,
}

impl LaunchLog {
    pub fn begin(&mut self, correlation: u32, launch: Launch) {
        self.changes.push((correlation, Change::Began(launch)));
    }

    pub fn confirm(&mut self, correlation: u32) {
        match self.changes.last_mut() {
            Some((last, Change::Began(launch))) if *last == correlation => {
                launch.returned_in = Some(self.round);
            }
            _ => self.changes.push((correlation, Change::Returned { round: self.round })),
        }
    }

    pub fn cancel(&mut self, correlation: u32) {
        self.changes.push((correlation, Change::Cancelled));
    }

    pub fn is_full(&self) -> bool {
        self.changes.len() >= MOST_ENTRIES
    }

    /// Moves the changes into `empty`, whose room the log takes over.
    pub fn take(&mut self, empty: &mut Vec<(u32, Change)>) {
        mem::swap(&mut self.changes, empty);
    }

    /// Ends a round, and returns its number.
    pub fn end_round(&mut self) -> u32 {
        self.round = self.round.saturating_add(1);
        self.round - 1
    }
}
