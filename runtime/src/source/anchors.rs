//! Puts GPU events on the host's clock: for the timeline, and to tell who waited for whom.
//!
//! The driver gives only the time between two events, and that precisely only if it is short. So an
//! event is placed from a recent anchor: an event recorded at a known host time on an idle stream.
//! That stream may share a hardware queue with a busy one, so an anchor can run late.

use std::sync::{Arc, OnceLock};

use super::clock;
use crate::{
    driver::{Context, DriverError, Event, OwnedStream, Relaxed},
    sync::{LOCK_LIMIT, Mutex, lock, lock_within},
};

/// Short enough that the two clocks drift apart by a microsecond or two at most.
const LIFETIME_NS: u64 = 20_000_000;
/// The clocks are taken to differ by less than one part in this many.
const DRIFT: u64 = 10_000;
/// An idle stream reaches an event in about 10 µs. An anchor that is seen done within this is on time.
const ON_TIME_NS: u64 = 30_000;
/// For this long, one that was on time also places the late ones, before the clocks drift too far.
const VOUCHES_FOR_NS: u64 = 1_000_000_000;
/// Anchors are made this many at once and used in turn, so a steady program creates no more events.
const MADE_AT_ONCE: usize = 4;

pub(super) struct Anchor {
    event: Event,
    recorded_ns: u64,
    was_on_time: bool,
    placed: OnceLock<Placed>,
}

#[derive(Clone, Copy)]
struct Placed {
    ns: u64,
    /// When the latest anchor ran that was on time, of this one and those that it was placed from.
    on_time_at_ns: Option<u64>,
}

impl Anchor {
    /// Whether the events that were placed from it are at their true times. If not, they are early.
    pub fn is_sure(&self) -> bool {
        let is_recent =
            |it: &Placed| it.on_time_at_ns.is_some_and(|ns| it.ns < ns + VOUCHES_FOR_NS);
        self.placed.get().is_some_and(is_recent)
    }

    /// Records it, and watches whether it runs on time. On Windows and WSL, that also submits it.
    fn record(&mut self, stream: &OwnedStream, relaxed: &Relaxed) -> Result<(), DriverError> {
        self.placed.take();
        // A thread that loses its core learns nothing, and tries again.
        for _ in 0..3 {
            stream.as_ref().record_after(&self.event, || self.recorded_ns = clock::now())?;
            let is_in_time = || clock::now() < self.recorded_ns + ON_TIME_NS;
            let is_done = loop {
                let (may_wait, is_done) = (is_in_time(), self.event.is_done(relaxed)?);
                if is_done || !may_wait {
                    break is_done;
                }
            };
            self.was_on_time = is_done && is_in_time();
            if self.was_on_time || !is_done {
                break;
            }
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Anchors(Mutex<State>);

#[derive(Default)]
struct State {
    stream: Option<OwnedStream>,
    all: Vec<Arc<Anchor>>,
    newest: Option<Arc<Anchor>>,
    last_placed: Option<(Arc<Anchor>, Placed)>,
}

impl Anchors {
    /// Gives the newest anchor, after recording another if that one is old. Behind a long queue every
    /// anchor may be in use: the old one is then good enough, unless it `must_be_recent`.
    pub fn recent(
        &self,
        context: &Arc<Context>,
        must_be_recent: bool,
    ) -> Result<Arc<Anchor>, DriverError> {
        let State { stream, all, newest, .. } = &mut *lock(&self.0);
        let is_free = |anchor: &Arc<Anchor>| Arc::strong_count(anchor) == 1;
        let will_do = |anchor: &&Arc<Anchor>| {
            clock::now() < anchor.recorded_ns + LIFETIME_NS
                || !must_be_recent && !all.iter().any(is_free)
        };
        if let Some(anchor) = newest.as_ref().filter(will_do) {
            return Ok(anchor.clone());
        }
        let relaxed = Relaxed::new()?;
        let stream = match stream {
            Some(stream) => stream,
            none => none.insert(OwnedStream::new(context)?),
        };
        loop {
            if let Some(free) = all.iter_mut().find(|anchor| is_free(anchor))
                && let Some(anchor) = Arc::get_mut(free)
            {
                anchor.record(stream, &relaxed)?;
                return Ok(newest.insert(free.clone()).clone());
            }
            for _ in 0..MADE_AT_ONCE {
                let (event, placed) = (Event::new(context, &relaxed)?, OnceLock::new());
                all.push(Arc::new(Anchor { event, recorded_ns: 0, was_on_time: false, placed }));
            }
        }
    }

    pub fn release(&self) {
        let _destroyed_outside_the_lock =
            lock_within(&self.0, LOCK_LIMIT).map(|mut state| std::mem::take(&mut *state));
    }

    /// Puts `event` on the host's clock, or gives `None` if its anchor has not run yet.
    pub fn place(
        &self,
        anchor: &Arc<Anchor>,
        event: &Event,
        relaxed: &Relaxed,
    ) -> Result<Option<u64>, DriverError> {
        let _current = event.context().enter()?;
        let Some(offset) = event.since(&anchor.event, relaxed)? else { return Ok(None) };
        let anchor_ns = match anchor.placed.get() {
            Some(placed) => placed.ns,
            None => self.place_anchor(anchor, relaxed)?,
        };
        Ok(Some(anchor_ns.saturating_add_signed(offset)))
    }

    /// An anchor runs no earlier than it was recorded. Its distance from the one before shows how late.
    fn place_anchor(&self, anchor: &Arc<Anchor>, relaxed: &Relaxed) -> Result<u64, DriverError> {
        let mut state = lock(&self.0);
        let mut ns = anchor.recorded_ns;
        let mut on_time_at_ns = anchor.was_on_time.then_some(ns);
        if let Some((earlier, before)) = &state.last_placed
            && let Some(distance) = anchor.event.since(&earlier.event, relaxed)?
        {
            // Only an anchor that was on time can tell drift from lateness.
            let drift = if anchor.was_on_time { distance.unsigned_abs() / DRIFT } else { 0 };
            ns = ns.max(before.ns.saturating_add_signed(distance).saturating_sub(drift));
            on_time_at_ns = on_time_at_ns.or(before.on_time_at_ns);
        }
        let placed = *anchor.placed.get_or_init(|| Placed { ns, on_time_at_ns });
        state.last_placed = Some((anchor.clone(), placed));
        Ok(placed.ns)
    }
}
