//! A timer's laps: those that are finished, and those still on the device.

use std::time::Duration;

use super::window::Window;
use crate::{
    driver::{Hold, InFlight, Lease, Relaxed, StreamId},
    toolkit::{Error, ErrorKind, cuda, target::Target},
};

/// How many laps may be on a stream beyond a window's worth. Its queue holds half as many.
const MOST_BEYOND_WINDOW: usize = 1024;

#[derive(Default)]
pub(super) struct Laps {
    pub finished: Window,
    pub untimed: u64,
    pub error: Option<Error>,
    /// Laps are numbered as they end on the host.
    pub ended: u64,
    pending: InFlight<StreamId, u64>,
    /// Only the context of the latest lap is held, with its handle.
    hold: Option<(usize, Hold)>,
}

impl Laps {
    pub fn add(&mut self, time: Duration) {
        self.ended += 1;
        self.finished.add(self.ended, time);
    }

    pub fn add_pending(&mut self, stream: StreamId, events: Lease) {
        self.ended += 1;
        let pending = self.pending.on(stream);
        pending.push_back((events, self.ended));
        // The oldest has a window of laps after it, so it would not count once they are done.
        if pending.len() > self.finished.size.saturating_add(MOST_BEYOND_WINDOW) {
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

    pub fn events_for(&mut self, target: &Target) -> Result<Lease, Error> {
        cuda::check()?;
        let pool = match &self.hold {
            Some((context, hold)) if *context == target.id().context => hold.pool(),
            _ => {
                self.hold.insert((target.id().context, Hold::of(target.adopt_context()?))).1.pool()
            }
        };
        // Spans keep the pool stocked, and reading now and then leaves it to them.
        if self.ended.is_multiple_of(64) {
            self.harvest();
        }
        let spare = pool.take().or_else(|| {
            self.harvest();
            pool.take()
        });
        Ok(spare
            .map_or_else(|| pool.create(), |(events, _)| Ok(Some(events)))?
            .expect("the pool is held"))
    }

    /// Reads the laps that the device has finished. It does not wait.
    pub fn harvest(&mut self) {
        if self.pending.oldest().next().is_none() {
            return;
        }
        let mut pending = std::mem::take(&mut self.pending);
        match cuda::check().and_then(|()| Ok(Relaxed::new()?)) {
            Ok(relaxed) => pending.read(&relaxed, |number, elapsed, _| match elapsed {
                Ok(Ok(ns)) => self.finished.add(number, Duration::from_nanos(ns)),
                Ok(Err(negative)) => self.lose(Error::new(ErrorKind::Driver, negative.to_string())),
                Err(error) => self.lose(error.into()),
            }),
            Err(error) => pending.drain().for_each(|_| self.lose(error.clone())),
        }
        self.pending = pending;
    }
}
