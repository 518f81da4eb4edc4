//! Stream time from CUPTI's records. A stream reaches a call's entry or exit at the later of the
//! host's time there and the end of the work that was queued before it.

use std::{cmp::Reverse, collections::VecDeque};

use rustc_hash::FxHashMap;

use super::streams::Ticket;
use crate::{
    report::Untimed,
    stats::{StreamTime, TracedStream, grown_to},
};

/// Work is kept this much longer than any mark should need it, since a thread can lose its
/// processor between reading the clock and writing its journal.
const SPARE_NS: u64 = 50_000_000;
/// Past this many, a stream is forgotten once its work has ended.
const MAX_STREAMS: usize = 1_024;

/// The entry or the exit of a call.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub at_ns: u64,
    /// What to add to that for CUPTI's clock.
    pub offset_ns: u64,
    pub ticket: Ticket,
    pub is_exit: bool,
}

#[derive(Default)]
pub(super) struct StreamWork {
    /// When each launch began on the host, and when its work ended unless it got no record.
    launches: VecDeque<(u64, Option<u64>)>,
    is_unsorted: bool,
    /// The journals of the threads that have launched on it, or had a call on it.
    journals: Vec<usize>,
    /// The start of its latest kernel, and the end of all its kernels so far.
    pub kernels_ns: (u64, u64),
    /// The trace that its latest work was in, and when its first launch in that began.
    pub first: (u32, Reverse<u64>),
    /// Until when it was busy with work from before that trace, which has no records.
    pub untraced_until_ns: u64,
}

#[derive(Default)]
pub(super) struct Reach {
    streams: FxHashMap<TracedStream, StreamWork>,
    /// By the streams whose work they wait for.
    marks: FxHashMap<[TracedStream; 2], VecDeque<Mark>>,
    pub waiting: usize,
    /// By ticket, when the stream reached the call's entry.
    entries: Vec<Option<u64>>,
}

fn add_once(journals: &mut Vec<usize>, journal: usize) {
    if !journals.contains(&journal) {
        journals.push(journal);
    }
}

impl StreamWork {
    pub fn add(&mut self, journal: usize, began_ns: u64, end_ns: Option<u64>) {
        add_once(&mut self.journals, journal);
        self.is_unsorted |= self.launches.back().is_some_and(|last| last.0 > began_ns);
        self.launches.push_back((began_ns, end_ns));
    }

    /// When the work ended that was launched before this time, if that is known.
    fn end_of_work_before(&self, at_ns: u64) -> Option<u64> {
        let before = self.launches.partition_point(|launch| launch.0 < at_ns).checked_sub(1);
        before.map_or(Some(0), |index| self.launches[index].1)
    }
}

impl Reach {
    pub fn stream(&mut self, key: TracedStream) -> &mut StreamWork {
        self.streams.entry(key).or_default()
    }

    /// Whether some stream's work ended at most `slack_ns` from this time.
    pub fn has_work_ending(&self, at_ns: u64, slack_ns: u64) -> bool {
        let mut ends = self.streams.values().flat_map(|it| &it.launches).filter_map(|it| it.1);
        ends.any(|end_ns| end_ns.abs_diff(at_ns) <= slack_ns)
    }

    pub fn mark(&mut self, streams: [TracedStream; 2], journal: usize, mark: Mark) {
        add_once(&mut self.stream(streams[0]).journals, journal);
        self.marks.entry(streams).or_default().push_back(mark);
        self.waiting += 1;
    }

    /// Times the calls whose work is all known. `known_until` gives the time before which all of one
    /// journal's launches have been added, and `all_known_ns` that for every journal.
    pub fn resolve(
        &mut self,
        all_known_ns: u64,
        known_until: impl Fn(usize) -> u64,
        mut timed: impl FnMut(Ticket, Result<StreamTime, Untimed>),
    ) {
        for stream in self.streams.values_mut().filter(|stream| stream.is_unsorted) {
            stream.launches.make_contiguous().sort();
            stream.is_unsorted = false;
        }
        for (keys, marks) in &mut self.marks {
            let streams = keys.map(|key| self.streams.get(&key));
            let streams = || streams.iter().flatten();
            let journals = streams().flat_map(|stream| &stream.journals);
            let known_ns =
                journals.map(|&journal| known_until(journal)).min().unwrap_or(all_known_ns);
            let count = marks.iter().take_while(|mark| mark.at_ns <= known_ns).count();
            self.waiting -= count;
            for Mark { at_ns, offset_ns, ticket, is_exit } in marks.drain(..count) {
                let reached_ns = streams().try_fold(at_ns.wrapping_add(offset_ns), |ns, stream| {
                    Some(ns.max(stream.end_of_work_before(at_ns)?))
                });
                let entry = grown_to(&mut self.entries, ticket.0 as usize);
                if !is_exit {
                    *entry = reached_ns;
                    continue;
                }
                let time = entry.zip(reached_ns).map(|(start_ns, end_ns)| {
                    let untraced =
                        streams().map(|it| it.untraced_until_ns).filter(|&ns| ns < end_ns);
                    let start_ns = untraced.fold(start_ns, u64::max);
                    let ns = end_ns.saturating_sub(start_ns);
                    StreamTime {
                        start_ns: Some(start_ns.wrapping_sub(offset_ns)),
                        is_start_sure: true,
                        ns,
                    }
                });
                timed(ticket, time.ok_or(Untimed::Unrecorded));
            }
        }
        self.marks.retain(|_, marks| !marks.is_empty());
        let needed_ns = all_known_ns.saturating_sub(SPARE_NS);
        for StreamWork { launches, .. } in self.streams.values_mut() {
            launches.drain(..launches.partition_point(|it| it.0 < needed_ns).saturating_sub(1));
        }
    }

    /// Forgets the streams that have been idle since a time on CUPTI's clock, if there are many.
    pub fn forget_idle(&mut self, since_ns: u64) {
        if self.streams.len() > MAX_STREAMS {
            self.streams
                .retain(|_, it| it.launches.back().is_some_and(|last| last.1 > Some(since_ns)));
        }
    }
}
