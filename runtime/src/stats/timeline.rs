//! Keeps the most recent calls one by one, when a timeline is asked for.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use rustc_hash::FxHashMap;

use super::{
    path::CallPath,
    sample::{Queue, Sample, ThreadId},
};
use crate::{
    os::library,
    report::timeline::{MemorySample, Slice, Timeline, Track},
    sync::{Mutex, lock, lock_within},
};

const MAX_ENTRIES: usize = 200_000;
const MAX_THREAD_NAMES: usize = 4_096;

static THREAD_NAMES: Mutex<BTreeMap<ThreadId, String>> = Mutex::new(BTreeMap::new());

pub(crate) fn name_this_thread(id: ThreadId) {
    if let Some(name) = library::thread_name() {
        let mut names = lock(&THREAD_NAMES);
        if names.len() == MAX_THREAD_NAMES {
            names.pop_last();
        }
        names.insert(id, name);
    }
}

#[derive(Clone, Default)]
pub(super) struct Recent {
    calls: VecDeque<Entry>,
    memory: VecDeque<MemorySample>,
    dropped_calls: u64,
    dropped_memory: u64,
}

#[derive(Clone, Copy)]
struct Entry {
    row: u32,
    on: On,
    start_ns: u64,
    duration_ns: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum On {
    Thread(ThreadId),
    Stream(u32, Queue),
}

impl Recent {
    pub fn add(&mut self, &CallPath { row, .. }: &CallPath, sample: &Sample) {
        match *sample {
            Sample::RanOnHost { thread, start_ns, duration_ns } => {
                let entry = Entry { row, on: On::Thread(thread), start_ns, duration_ns };
                self.dropped_calls += push_and_drop_oldest(&mut self.calls, entry);
            }
            Sample::RanOnDevice { queue, device, start_ns: Some(start_ns), duration_ns } => {
                let entry = Entry { row, on: On::Stream(device, queue), start_ns, duration_ns };
                self.dropped_calls += push_and_drop_oldest(&mut self.calls, entry);
            }
            Sample::RanOnDevice { start_ns: None, .. } => self.dropped_calls += 1,
            Sample::MemoryAt { device, at_ns, used_bytes } => {
                let sample = MemorySample { device, at_ns, used_bytes };
                self.dropped_memory += push_and_drop_oldest(&mut self.memory, sample);
            }
            _ => {}
        }
    }

    /// `row_places` gives each row its index in the report.
    pub fn into_timeline(self, row_places: &[Option<usize>], limit: Duration) -> Timeline {
        let names =
            lock_within(&THREAD_NAMES, limit).map(|names| names.clone()).unwrap_or_default();
        let mut timeline = Timeline {
            memory: self.memory.into(),
            dropped_slices: self.dropped_calls,
            dropped_samples: self.dropped_memory,
            ..Timeline::default()
        };
        timeline.memory.sort_by_key(|sample| sample.at_ns);
        let mut tracks: FxHashMap<On, usize> = FxHashMap::default();
        for Entry { row, on, start_ns, duration_ns } in self.calls {
            let Some(&Some(function)) = row_places.get(row as usize) else { continue };
            let track = *tracks.entry(on).or_insert_with(|| {
                timeline.tracks.push(on.track(&names));
                timeline.tracks.len() - 1
            });
            timeline.slices.push(Slice { function, track, start_ns, duration_ns });
        }
        timeline
    }
}

/// Adds an entry, and gives the number that were dropped to make room for it.
pub(crate) fn push_and_drop_oldest<T>(entries: &mut VecDeque<T>, entry: T) -> u64 {
    let is_full = entries.len() == MAX_ENTRIES;
    if is_full {
        entries.pop_front();
    }
    entries.push_back(entry);
    u64::from(is_full)
}

impl On {
    fn track(self, names: &BTreeMap<ThreadId, String>) -> Track {
        let thread_name = |id: ThreadId| match names.get(&id) {
            Some(name) => format!("thread {} ({name})", id.0),
            None => format!("thread {}", id.0),
        };
        match self {
            Self::Thread(id) => Track::Thread { id: id.0.get(), name: thread_name(id) },
            Self::Stream(device, queue) => {
                let name = match queue.thread {
                    Some(id) => format!("stream of {}", thread_name(id)),
                    None if queue.stream.is_built_in() => "legacy stream".to_owned(),
                    None => format!("stream {:#x}", queue.stream.stream),
                };
                Track::Stream { device, name }
            }
        }
    }
}
