//! A timer's laps: the latest that are finished, and those still on the device.

use std::{collections::VecDeque, time::Duration};

use crate::call::Held;
use crate::driver::{Hold, InFlight, Lease, Relaxed, StreamId};
use crate::toolkit::{Error, cuda};

/// How many laps may be on a stream beyond a window's worth. Its queue holds half as many.
const MOST_BEYOND_WINDOW: usize = 1024;
const NS_PER_S: u128 = 1_000_000_000;

#[derive(Default)]
pub(super) struct Laps {
    pub window: usize,
    /// Laps are numbered as they end on the host.
    pub ended: u64,
    /// Each one's number and time, by number. The device can finish one after a later lap.
    pub finished: VecDeque<(u64, Duration)>,
    pending: InFlight<StreamId, u64>,
    pub untimed: u64,
    pub error: Option<Error>,
    /// The pool of events of the latest lap's context, after that context's handle.
    hold: Option<(usize, Hold)>,
}

impl Laps {
    pub fn resize(&mut self, window: usize) {
        self.window = window;
        self.finished.drain(..self.finished.len().saturating_sub(window));
    }

    pub fn mean(&self) -> Option<Duration> {
        let total: u128 = self.finished.iter().map(|(_, time)| time.as_nanos()).sum();
        let mean = total.checked_div(self.finished.len() as u128)?;
        Some(Duration::new((mean / NS_PER_S) as u64, (mean % NS_PER_S) as u32))
    }

    pub fn add(&mut self, time: Duration) {
        self.ended += 1;
        self.finish(self.ended, time);
    }

    fn finish(&mut self, number: u64, time: Duration) {
        let at = self.finished.partition_point(|&(other, _)| other < number);
        self.finished.insert(at, (number, time));
        self.resize(self.window);
    }

    pub fn add_pending(&mut self, stream: StreamId, events: Lease) {
        self.ended += 1;
        let pending = self.pending.on(stream);
        pending.push_back((events, self.ended));
        // The oldest has a window of laps after it, so it would not count once they are done.
        if pending.len() > self.window.saturating_add(MOST_BEYOND_WINDOW) {
            pending.pop_front();
        }
    }

    pub fn lose(&mut self, error: Error) {
        self.untimed += 1;
        self.error = Some(error);
    }

    /// Whether any of the laps up to this number is still on the device.
    pub fn awaits_any_until(&self, number: u64) -> bool {
        self.pending.oldest().any(|&(_, oldest)| oldest <= number)
    }

    pub fn events_for(&mut self, held: &Held) -> Result<Lease, Error> {
        cuda::check()?;
        let context = held.stream.handles.context;
        let pool = match &self.hold {
            Some((known, hold)) if *known == context => hold.pool(),
            _ => self.hold.insert((context, Hold::of(held.adopt_context()?))).1.pool(),
        };
        // Where spans keep the pool stocked it never runs out, and our laps would keep their events.
        if self.ended.is_multiple_of(64) || pool.counts().0 == 0 {
            self.harvest();
        }
        match pool.take() {
            Some((events, _)) => Ok(events),
            None => Ok(pool.create()?.expect("the pool is held")),
        }
    }

    /// Reads the laps that the device has finished. It does not wait.
    pub fn harvest(&mut self) {
        if self.pending.oldest().next().is_none() {
            return;
        }
        let mut pending = std::mem::take(&mut self.pending);
        match cuda::check().and_then(|()| Ok(Relaxed::new()?)) {
            Ok(relaxed) => pending.read(&relaxed, |number, elapsed, _| match elapsed {
                Ok(Ok(ns)) => self.finish(number, Duration::from_nanos(ns)),
                Ok(Err(negative)) => self.lose(negative.into()),
                Err(error) => self.lose(error.into()),
            }),
            Err(error) => pending.drain().for_each(|_| self.lose(error.clone())),
        }
        self.pending = pending;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_laps_do_not_overflow() {
        let mut laps = Laps { window: usize::MAX, ..Laps::default() };
        (0..3).for_each(|_| laps.add(Duration::MAX));
        assert_eq!(laps.mean(), Some(Duration::MAX));
    }
}
