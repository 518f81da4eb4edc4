//! Puts one context's events on the host's clock, and measures what a record costs the device.
//!
//! The driver gives only the time between two events, and that precisely only if it is short. So an
//! event is placed from a recent anchor: an event recorded at a known host time on an idle stream.
//! That stream may share a hardware queue with a busy one, so an anchor can run late.

use std::sync::Arc;

use super::{clock, costs};
use crate::driver::{Context, DriverError, Event, OwnedStream, Relaxed};

/// Short enough that the two clocks drift apart by a microsecond or two at most.
const LIFETIME_NS: u64 = 20_000_000;
/// The clocks are taken to differ by less than one part in this many.
const DRIFT: u64 = 10_000;
/// An idle stream reaches an event in about 10 µs. An anchor that is seen done within this is on time.
const ON_TIME_NS: u64 = 30_000;
/// For this long, one that was on time also places the late ones, before the clocks drift too far.
const VOUCHES_FOR_NS: u64 = 1_000_000_000;
const PROBED_EVERY_NS: u64 = 10_000_000_000;

pub(super) struct Anchors {
    stream: OwnedStream,
    /// The anchor that is in use, and the next.
    events: [Event; 2],
    /// Recorded one straight after another, so that each step between them is one record's time.
    probes: [Event; 4],
    /// When each was last recorded, and whether they are still to be read.
    probed: Option<([u64; 4], bool)>,
    /// When the anchor in use ran, and when the latest did that was on time.
    placed: Option<(u64, Option<u64>)>,
    recorded_ns: u64,
    /// If the next has been recorded and not placed, whether it was on time.
    next: Option<bool>,
}

impl Anchors {
    pub fn new(context: &Arc<Context>, relaxed: &Relaxed) -> Result<Self, DriverError> {
        let event = || Event::new(context, relaxed);
        let (events, probes) = ([event()?, event()?], [event()?, event()?, event()?, event()?]);
        Ok(Self {
            stream: OwnedStream::new(context)?,
            events,
            probes,
            probed: None,
            placed: None,
            recorded_ns: 0,
            next: None,
        })
    }

    pub fn are_of(&self, context: &Arc<Context>) -> bool {
        Arc::ptr_eq(self.events[0].context(), context)
    }

    /// Records the next anchor if the one in use is old, and moves on to it once it has run.
    pub fn renew(&mut self, relaxed: &Relaxed) -> Result<(), DriverError> {
        let context = self.events[0].context().clone();
        let _current = context.enter()?;
        if self.next.is_none()
            && (self.placed.is_none() || clock::now() > self.recorded_ns + LIFETIME_NS)
        {
            self.record(relaxed)?;
        }
        if let Some((at_ns, true)) = self.probed
            && self.probes[3].is_done(relaxed)?
        {
            self.probed = Some((at_ns, false));
            for (pair, on_host) in self.probes.windows(2).zip(at_ns.windows(2)) {
                let step_ns = pair[1].since(&pair[0], relaxed)?.unwrap_or(0).max(0) as u64;
                costs::learn_record(step_ns, on_host[1].saturating_sub(on_host[0]));
            }
        }
        let (Some(was_on_time), [old, new]) = (self.next, &self.events) else { return Ok(()) };
        if !new.is_done(relaxed)? {
            return Ok(());
        }
        // An anchor runs no earlier than it was recorded. Its distance from the one before shows how late.
        let (mut ns, mut on_time_ns) = (self.recorded_ns, was_on_time.then_some(self.recorded_ns));
        if let Some((old_ns, old_on_time_ns)) = self.placed
            && let Some(distance) = new.since(old, relaxed)?
        {
            // Only an anchor that was on time can tell drift from lateness.
            let drift = if was_on_time { distance.unsigned_abs() / DRIFT } else { 0 };
            ns = ns.max(old_ns.saturating_add_signed(distance).saturating_sub(drift));
            on_time_ns = on_time_ns.or(old_on_time_ns);
        }
        self.events.swap(0, 1);
        (self.placed, self.next) = (Some((ns, on_time_ns)), None);
        Ok(())
    }

    /// Records it, and watches whether it runs on time. On Windows and WSL, that also submits it.
    fn record(&mut self, relaxed: &Relaxed) -> Result<(), DriverError> {
        let (stream, anchor, mut was_on_time) = (self.stream.as_ref(), &self.events[1], false);
        // A thread that loses its core learns nothing, and tries again.
        for _ in 0..3 {
            stream.record_after(anchor, || self.recorded_ns = clock::now())?;
            let is_in_time = || clock::now() < self.recorded_ns + ON_TIME_NS;
            let is_done = loop {
                let (may_wait, is_done) = (is_in_time(), anchor.is_done(relaxed)?);
                if is_done || !may_wait {
                    break is_done;
                }
            };
            was_on_time = is_done && is_in_time();
            if was_on_time || !is_done {
                break;
            }
        }
        if self.probed.is_none_or(|(at_ns, _)| self.recorded_ns > at_ns[0] + PROBED_EVERY_NS) {
            let mut at_ns = [0; 4];
            for (probe, at_ns) in self.probes.iter().zip(&mut at_ns) {
                *at_ns = stream.record(probe).map(|_| clock::now())?;
            }
            self.probed = Some((at_ns, true));
        }
        self.next = Some(was_on_time);
        Ok(())
    }

    /// The host's time of an event that is done, and whether that is known to be true. If not, it is early.
    pub fn place(&self, event: &Event, relaxed: &Relaxed) -> Option<(u64, bool)> {
        let (ns, on_time_ns) = self.placed?;
        let distance = event.since(&self.events[0], relaxed).ok()??;
        Some((
            ns.saturating_add_signed(distance),
            on_time_ns.is_some_and(|it| ns < it + VOUCHES_FOR_NS),
        ))
    }
}
