//! Keeps the most recent calls one by one, when a timeline is asked for.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Mutex,
};

use rustc_hash::FxHashMap;

use super::{
    contexts::Tracked,
    incidents::noted,
    slot::{LaneId, Slot, ThreadId},
    watermark::Usage,
};
use crate::{
    config::config,
    driver::Relaxed,
    report::timeline::{MemorySample, Slice, Timeline, Track},
    sync::{lock, lock_or_give_up},
};

const MAX_ENTRIES: usize = 200_000;
const MAX_THREAD_NAMES: usize = 4_096;

static KEPT: Mutex<Kept> =
    Mutex::new(Kept { slices: Ring::new(), memory: Ring::new(), names: BTreeMap::new() });

struct Kept {
    slices: Ring<Entry>,
    memory: Ring<MemorySample>,
    names: BTreeMap<u64, String>,
}

struct Entry {
    row: u32,
    on: On,
    start_ns: u64,
    duration_ns: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum On {
    Thread(ThreadId),
    Stream(u32, LaneId),
}

struct Ring<T> {
    entries: VecDeque<T>,
    dropped: u64,
}

impl<T> Ring<T> {
    const fn new() -> Self {
        Self { entries: VecDeque::new(), dropped: 0 }
    }

    fn push(&mut self, entry: T) {
        if self.entries.len() == MAX_ENTRIES {
            self.entries.pop_front();
            self.dropped += 1;
        }
        self.entries.push_back(entry);
    }
}

pub(crate) fn name_this_thread(id: ThreadId) {
    if config().wants_timeline()
        && let Some(name) = std::thread::current().name()
    {
        let names = &mut lock(&KEPT).names;
        if names.len() == MAX_THREAD_NAMES {
            names.pop_last();
        }
        names.insert(id.0, name.to_owned());
    }
}

#[cold]
pub(super) fn add_call(slot: &Slot, duration_ns: u64, usage: Option<&Usage>) {
    let (mut kept, start_ns) = (lock(&KEPT), slot.started_ns);
    kept.slices.push(Entry {
        row: slot.path.row,
        on: On::Thread(slot.thread),
        start_ns,
        duration_ns,
    });
    if let Some(&Usage { device, at_entry, at_exit, .. }) = usage {
        for (at_ns, used_bytes) in [(start_ns, at_entry), (start_ns + duration_ns, at_exit)] {
            kept.memory.push(MemorySample { device, at_ns, used_bytes });
        }
    }
}

#[cold]
pub(super) fn add_gpu_work(slot: &Slot, duration_ns: u64, shared: &Tracked, relaxed: &Relaxed) {
    let placed = (slot.anchor.as_ref().zip(slot.pair.as_ref()))
        .and_then(|(anchor, pair)| noted(shared.anchors.place(anchor, &pair.start, relaxed))?);
    let on = On::Stream(shared.context.device(), slot.lane());
    let slices = &mut lock(&KEPT).slices;
    match placed {
        Some(start_ns) => slices.push(Entry { row: slot.path.row, on, start_ns, duration_ns }),
        None => slices.dropped += 1,
    }
}

/// `places` gives each of the ledger's rows its index in the report.
pub(super) fn snapshot(places: &[Option<usize>]) -> Option<Timeline> {
    let kept = lock_or_give_up(&KEPT)?;
    let mut timeline = Timeline {
        memory: kept.memory.entries.iter().copied().collect(),
        dropped_slices: kept.slices.dropped,
        dropped_samples: kept.memory.dropped,
        ..Timeline::default()
    };
    timeline.memory.sort_by_key(|sample| sample.at_ns);
    let mut tracks: FxHashMap<On, usize> = FxHashMap::default();
    for &Entry { row, on, start_ns, duration_ns } in &kept.slices.entries {
        let Some(&Some(function)) = places.get(row as usize) else { continue };
        let track = *tracks.entry(on).or_insert_with(|| {
            timeline.tracks.push(kept.track(on));
            timeline.tracks.len() - 1
        });
        timeline.slices.push(Slice { function, track, start_ns, duration_ns });
    }
    Some(timeline)
}

pub(super) fn forget() {
    let mut kept = lock(&KEPT);
    (kept.slices, kept.memory) = (Ring::new(), Ring::new());
}

impl Kept {
    fn track(&self, on: On) -> Track {
        let thread_name = |ThreadId(id): ThreadId| match self.names.get(&id) {
            Some(name) => format!("thread {id} ({name})"),
            None => format!("thread {id}"),
        };
        match on {
            On::Thread(id) => Track::Thread { name: thread_name(id) },
            On::Stream(device, lane) => {
                let name = match lane.thread {
                    Some(id) => format!("stream of {}", thread_name(id)),
                    None if lane.stream.is_built_in() => "legacy stream".to_owned(),
                    None => format!("stream {:#x}", lane.stream.stream),
                };
                Track::Stream { device, name }
            }
        }
    }
}
