//! Keeps the most recent calls, kernels and copies one by one, when a timeline is asked for.

use std::{collections::VecDeque, sync::Arc};

use rustc_hash::FxHashMap;

use crate::{
    report::timeline::{DeviceWork, LaunchPoint, MemorySample, Slice, Timeline, Track},
    stats::{MemoryUse, NameId, Queue, StreamTime, Work, WorkKind},
};

const MAX_ENTRIES: usize = 200_000;

/// The row, the thread and the time of a launch.
type LaunchedAt = (Option<u32>, u32, u64);

#[derive(Default)]
pub(crate) struct Recent {
    /// Each with its row, its start and its length.
    calls: VecDeque<(On, u32, u64, u64)>,
    memory: VecDeque<MemorySample>,
    /// Each with its start on the host's clock, and its innermost row.
    work: VecDeque<(Work, u64, Option<u32>, Option<LaunchedAt>)>,
    dropped_slices: u64,
    dropped_samples: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum On {
    Thread(u32),
    Stream(u16, Queue),
}

/// Adds an entry, and gives the number that were dropped to make room for it.
fn push<T>(entries: &mut VecDeque<T>, entry: T) -> u64 {
    let dropped = (entries.len() == MAX_ENTRIES).then(|| entries.pop_front());
    entries.push_back(entry);
    u64::from(dropped.is_some())
}

impl Recent {
    pub fn add_on_host(
        &mut self,
        row: u32,
        thread: u32,
        (from_ns, to_ns): (u64, u64),
        used: Option<(u16, MemoryUse)>,
    ) {
        self.dropped_slices += push(
            &mut self.calls,
            (On::Thread(thread), row, from_ns, to_ns.saturating_sub(from_ns)),
        );
        let Some((device, used)) = used else { return };
        for (at_ns, used_bytes) in [(from_ns, used.at_entry), (to_ns, used.at_exit)] {
            self.dropped_samples +=
                push(&mut self.memory, MemorySample { device: device.into(), at_ns, used_bytes });
        }
    }

    pub fn add_on_stream(&mut self, row: u32, device: u16, queue: Queue, time: StreamTime) {
        let add = |start_ns: u64| {
            push(&mut self.calls, (On::Stream(device, queue), row, start_ns, time.ns))
        };
        self.dropped_slices += time.start_ns.map_or(1, add);
    }

    pub fn add_work(
        &mut self,
        work: &Work,
        start_ns: u64,
        row: Option<u32>,
        launch: Option<LaunchedAt>,
    ) {
        self.dropped_slices +=
            push(&mut self.work, (*work, start_ns.cast_signed().max(0) as u64, row, launch));
    }

    /// `row_places` gives each row its index in the report.
    pub fn export(
        &self,
        row_places: &[Option<usize>],
        name_of: &dyn Fn(NameId) -> Arc<str>,
        thread_name: &dyn Fn(u32) -> String,
    ) -> Timeline {
        let &Self { dropped_slices, dropped_samples, .. } = self;
        let place = |row: u32| *row_places.get(row as usize)?;
        let memory = self.memory.clone().into();
        let mut timeline =
            Timeline { memory, dropped_slices, dropped_samples, ..Timeline::default() };
        timeline.memory.sort_by_key(|sample| sample.at_ns);
        let mut tracks: FxHashMap<On, usize> = FxHashMap::default();
        for &(on, row, start_ns, duration_ns) in &self.calls {
            let Some(function) = place(row) else { continue };
            let track = *tracks.entry(on).or_insert_with(|| {
                timeline.tracks.push(on.track(thread_name));
                timeline.tracks.len() - 1
            });
            timeline.slices.push(Slice { function, track, start_ns, duration_ns });
        }
        let transfers: [Arc<str>; 4] =
            ["copy to device", "copy to host", "copy on device", "memset"].map(Into::into);
        timeline.work.extend(self.work.iter().map(|&(work, start_ns, row, launch)| {
            let (name, bytes) = match work.kind {
                WorkKind::Kernel { name, .. } => (name_of(name), None),
                WorkKind::Transfer { transfer, bytes, .. } => {
                    (transfers[transfer as usize].clone(), Some(bytes))
                }
            };
            let launch = launch.and_then(|(row, thread, at_ns)| {
                Some(LaunchPoint { function: place(row?)?, thread: thread.into(), at_ns })
            });
            let (device, stream, duration_ns) =
                (work.device.into(), work.stream.number, work.end_ns - work.start_ns);
            DeviceWork {
                name,
                bytes,
                device,
                stream,
                start_ns,
                duration_ns,
                function: row.and_then(place),
                launch,
            }
        }));
        timeline
    }
}

impl On {
    fn track(self, thread_name: &dyn Fn(u32) -> String) -> Track {
        match self {
            Self::Thread(id) => Track::Thread { id: id.into(), name: thread_name(id) },
            Self::Stream(device, queue) => {
                let name = match queue {
                    Queue { thread: id @ 1.., .. } => format!("stream of {}", thread_name(id)),
                    Queue { stream: Queue::LEGACY, .. } => "legacy stream".to_owned(),
                    Queue { stream, .. } => format!("stream {stream:#x}"),
                };
                Track::Stream { device: device.into(), name }
            }
        }
    }
}
