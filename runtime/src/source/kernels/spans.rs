//! Keeps when each row was some thread's innermost span, until the devices' records of that time have
//! come, and finds the rows whose calls overlap.

use rustc_hash::FxHashMap;

use super::stacks::{Frames, Stack};
use crate::stats::grown_to;

/// Room is made each time that this many stretches have been added. At most four times as many are kept.
const BATCH: usize = 1 << 16;
/// The end of a stretch that has not ended.
const FAR_OFF_NS: u64 = 1 << 60;

/// A time in which a row was innermost, on the host's clock.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub start_ns: u64,
    pub end_ns: u64,
    /// If several were joined to make room, the time between them.
    pub holes_ns: u64,
}

#[derive(Default)]
struct Track {
    ended: Vec<Stretch>,
    /// The threads on which it is innermost, and since when there has been one.
    threads: u32,
    since_ns: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct RowCalls {
    open: u32,
    latest_queue: Option<u64>,
    pub have_overlapped: bool,
    pub have_many_queues: bool,
}

#[derive(Default)]
pub(super) struct Spans {
    /// When a thread last changed its innermost span.
    pub latest_ns: u64,
    pub calls: Vec<RowCalls>,
    /// The innermost row of each thread that is in a span.
    threads: FxHashMap<u32, u32>,
    tracks: Vec<Track>,
    added: usize,
}

impl Spans {
    /// Makes `to` the innermost row of a thread.
    pub fn turn(&mut self, thread: u32, to: Option<u32>, at_ns: u64) {
        self.latest_ns = self.latest_ns.max(at_ns);
        let from = match to {
            Some(row) => self.threads.insert(thread, row),
            None => self.threads.remove(&thread),
        };
        let tracks_of = |row: Option<u32>| row.into_iter().flat_map(|row| [0, row as usize + 1]);
        for index in tracks_of(to) {
            let track = grown_to(&mut self.tracks, index);
            if track.threads == 0 {
                track.since_ns = self.latest_ns;
            }
            track.threads += 1;
        }
        for index in tracks_of(from) {
            let track = &mut self.tracks[index];
            track.threads -= 1;
            if track.threads == 0 {
                let (start_ns, end_ns) = (track.since_ns, self.latest_ns);
                track.ended.push(Stretch { start_ns, end_ns, holes_ns: 0 });
                self.added += 1;
            }
        }
    }

    pub fn open(&mut self, stack: Stack, queue: Option<u64>, frames: &Frames) {
        let Some(calls) = self.calls_of(stack, frames) else { return };
        calls.have_overlapped |= calls.open > 0;
        calls.have_many_queues |=
            calls.latest_queue.zip(queue).is_some_and(|(old, new)| old != new);
        calls.latest_queue = queue.or(calls.latest_queue);
        calls.open += 1;
    }

    pub fn close(&mut self, stack: Stack, frames: &Frames) {
        if let Some(calls) = self.calls_of(stack, frames) {
            calls.open = calls.open.saturating_sub(1);
        }
    }

    /// `None` for a recursive call, which does not count as overlapping its caller.
    fn calls_of(&mut self, stack: Stack, frames: &Frames) -> Option<&mut RowCalls> {
        let frame = frames.innermost(stack).filter(|frame| frame.is_first_of_row)?;
        Some(grown_to(&mut self.calls, frame.row as usize))
    }

    /// The stretches in which any span was open, and then those of each row. Each list is in order.
    pub fn stretches(&self) -> impl Iterator<Item = impl Iterator<Item = Stretch>> {
        self.tracks.iter().map(|track| {
            let open = Stretch { start_ns: track.since_ns, end_ns: FAR_OFF_NS, holes_ns: 0 };
            track.ended.iter().copied().chain((track.threads > 0).then_some(open))
        })
    }

    pub fn needs_room(&self) -> bool {
        self.added >= BATCH
    }

    /// Forgets what ended before `needed_ns`. If too much is left, it joins the shortest stretches.
    pub fn make_room(&mut self, needed_ns: u64) {
        self.added = 0;
        for longest_ns in (0..60).step_by(2).map(|power| 1_u64 << power) {
            let mut count = 0;
            for Track { ended, .. } in &mut self.tracks {
                ended.retain(|it| it.end_ns > needed_ns);
                ended.dedup_by(|next, it| {
                    let is_short = next.end_ns - it.start_ns < longest_ns;
                    if is_short {
                        it.holes_ns += next.start_ns - it.end_ns + next.holes_ns;
                        it.end_ns = next.end_ns;
                    }
                    is_short
                });
                ended.shrink_to(2 * ended.len());
                count += ended.len();
            }
            if count <= 3 * BATCH {
                break;
            }
        }
    }

    pub fn reset(&mut self) {
        for calls in &mut self.calls {
            *calls = RowCalls { open: calls.open, ..RowCalls::default() };
        }
    }
}
