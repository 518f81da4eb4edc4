//! Pairs of events that have both been recorded, until the device has reached them.

use std::{
    collections::{HashMap, VecDeque},
    hash::Hash,
};

use super::{DriverError, Lease, Relaxed, event::Negative};

/// This many pairs are read before they go back to their pool.
const BATCH: usize = 256;

/// The nanoseconds between a pair's events.
pub(crate) type Elapsed = Result<Result<u64, Negative>, DriverError>;

/// Each stream `K` has a queue of its own, so that a slow stream holds up no other. `T` tells the caller
/// what a pair has timed.
pub(crate) struct InFlight<K, T> {
    streams: HashMap<K, VecDeque<(Lease, T)>>,
    /// The times and the pairs of the batch that is being read. They are kept only for their memory.
    times: Vec<Elapsed>,
    read: Vec<Lease>,
}

impl<K, T> Default for InFlight<K, T> {
    fn default() -> Self {
        Self { streams: HashMap::new(), times: Vec::new(), read: Vec::new() }
    }
}

impl<K: Hash + Eq, T> InFlight<K, T> {
    /// One stream's pairs, in the order of their ends.
    pub fn on(&mut self, stream: K) -> &mut VecDeque<(Lease, T)> {
        self.streams.entry(stream).or_default()
    }

    /// The oldest pair of each stream.
    pub fn oldest(&self) -> impl Iterator<Item = &(Lease, T)> {
        self.streams.values().filter_map(VecDeque::front)
    }

    /// Takes every pair without reading it.
    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        self.streams.drain().flat_map(|(_, pairs)| pairs).map(|(_, value)| value)
    }

    /// Reads the pairs that the device has finished, and does not wait. `done` runs in their context.
    pub fn read(&mut self, relaxed: &Relaxed, mut done: impl FnMut(T, Elapsed, &Lease)) {
        let Self { streams, times, read } = self;
        streams.retain(|_, pairs| {
            let Some(context) = pairs.front().map(|pair| pair.0.start.context().clone()) else {
                return false;
            };
            let current = context.enter();
            loop {
                let finished = current.as_ref().map_err(|&error| error).and_then(|_| {
                    for (events, _) in pairs.iter().take(BATCH) {
                        let Some(time) = events.elapsed(relaxed)? else { break };
                        times.push(Ok(time));
                    }
                    // Unlike a reading, a query is sure to report a kernel's fault. What was read beside
                    // one may be the time of work that never finished.
                    pairs[times.len().saturating_sub(1)].0.end.is_done(relaxed)
                });
                if let Err(error) = finished {
                    *times = vec![Err(error); pairs.len()];
                }
                for ((events, value), time) in pairs.drain(..times.len()).zip(times.drain(..)) {
                    done(value, time, &events);
                    read.push(events);
                }
                let is_at_end = read.len() < BATCH || pairs.is_empty();
                Lease::give_back(read);
                read.clear();
                if is_at_end {
                    return true;
                }
            }
        });
    }
}
