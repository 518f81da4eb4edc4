//! A timer's laps: those that are finished, those still on the device, and the events to spare.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use super::window::Window;
use crate::{
    driver::{Context, EventPair, Relaxed, StreamId},
    toolkit::{Error, cuda, target::Target},
};

/// How many laps may be on the device beyond a window's worth. A stream's queue holds half as many.
const MOST_BEYOND_WINDOW: usize = 1024;

#[derive(Default)]
pub(super) struct Laps {
    pub finished: Window,
    pub untimed: u64,
    pub error: Option<Error>,
    /// Laps are numbered as they end on the host.
    pub ended: u64,
    pending: VecDeque<Pending>,
    /// The context of the latest lap. The spare events are its, so that no other is kept alive.
    context: Option<Arc<Context>>,
    spare: Vec<EventPair>,
}

struct Pending {
    number: u64,
    stream: StreamId,
    events: EventPair,
}

impl Laps {
    pub fn add(&mut self, time: Duration) {
        self.ended += 1;
        self.finished.add(self.ended, time);
    }

    pub fn add_pending(&mut self, stream: StreamId, events: EventPair) {
        self.ended += 1;
        self.pending.push_back(Pending { number: self.ended, stream, events });
        // The oldest has a window of laps after it, so it would not count once they are done.
        if self.pending.len() > self.finished.size.saturating_add(MOST_BEYOND_WINDOW)
            && let Some(oldest) = self.pending.pop_front()
        {
            self.recycle(oldest.events);
        }
    }

    pub fn lose(&mut self, error: Error) {
        self.untimed += 1;
        self.error = Some(error);
    }

    /// Whether any of the laps up to this number is still on the device.
    pub fn awaits_any_until(&self, number: u64) -> bool {
        self.pending.front().is_some_and(|oldest| oldest.number <= number)
    }

    pub fn events_for(&mut self, target: &Target) -> Result<EventPair, Error> {
        cuda::check()?;
        let context = match &self.context {
            Some(context) if context.raw() == target.id().context => context.clone(),
            _ => {
                self.spare.clear();
                self.context.insert(target.adopt_context()?).clone()
            }
        };
        if self.spare.is_empty() {
            self.harvest();
        }
        Ok(self.spare.pop().map_or_else(|| EventPair::new(&context), Ok)?)
    }

    pub fn recycle(&mut self, events: EventPair) {
        let own = events.start.context().raw();
        if self.context.as_ref().is_some_and(|context| context.raw() == own) {
            self.spare.push(events);
        }
    }

    /// Reads the laps that the device has finished. It does not wait.
    pub fn harvest(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        if let Err(error) = cuda::check() {
            (0..self.pending.len()).for_each(|_| self.lose(error.clone()));
            return self.pending.clear();
        }
        let relaxed = Relaxed::new().map_err(Error::from);
        // A stream finishes in order, so one unfinished lap answers for all after it.
        let mut busy: Vec<StreamId> = Vec::new();
        let mut at = 0;
        while let Some(lap) = self.pending.get(at) {
            let reading = match &relaxed {
                Ok(_) if busy.contains(&lap.stream) => None,
                Ok(relaxed) => cuda::elapsed(&lap.events, relaxed).transpose(),
                Err(error) => Some(Err(error.clone())),
            };
            if let Some(reading) = reading
                && let Some(lap) = self.pending.remove(at)
            {
                match reading {
                    Ok(time) => self.finished.add(lap.number, time),
                    Err(error) => self.lose(error),
                }
                self.recycle(lap.events);
                continue;
            }
            if !busy.contains(&self.pending[at].stream) {
                busy.push(self.pending[at].stream);
            }
            at += 1;
        }
    }
}
