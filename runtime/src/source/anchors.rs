//! Puts GPU events on the host's clock: for the timeline, and to tell who waited for whom.
//!
//! The driver gives only the time between two events, and that precisely only if it is short. So an
//! event is placed from a recent anchor: an event recorded at a known host time on an idle stream.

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
/// Anchors are made this many at once and used in turn, so a steady program creates no more events.
const MADE_AT_ONCE: usize = 4;

pub(super) struct Anchor {
    event: Event,
    recorded_ns: u64,
    ran_ns: OnceLock<u64>,
}

#[derive(Default)]
pub(super) struct Anchors(Mutex<State>);

#[derive(Default)]
struct State {
    stream: Option<OwnedStream>,
    all: Vec<Arc<Anchor>>,
    newest: Option<Arc<Anchor>>,
    last_placed: Option<(Arc<Anchor>, u64)>,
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
                && let Some(Anchor { event, recorded_ns, ran_ns }) = Arc::get_mut(free)
            {
                ran_ns.take();
                stream.as_ref().record_after(event, || *recorded_ns = clock::now())?;
                // Windows and WSL hold a command back until something asks about it.
                event.is_done(&relaxed)?;
                return Ok(newest.insert(free.clone()).clone());
            }
            for _ in 0..MADE_AT_ONCE {
                let event = Event::new(context, &relaxed)?;
                all.push(Arc::new(Anchor { event, recorded_ns: 0, ran_ns: OnceLock::new() }));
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
        let anchor_ns = match anchor.ran_ns.get() {
            Some(&ns) => ns,
            None => self.place_anchor(anchor, relaxed)?,
        };
        Ok(Some(anchor_ns.saturating_add_signed(offset)))
    }

    /// An anchor runs no earlier than it was recorded, but may run later, if its stream shares a
    /// hardware queue with a busy one. The distance from the anchor before it shows that.
    fn place_anchor(&self, anchor: &Arc<Anchor>, relaxed: &Relaxed) -> Result<u64, DriverError> {
        let mut state = lock(&self.0);
        let mut ns = anchor.recorded_ns;
        if let Some((before, before_ns)) = &state.last_placed
            && let Some(distance) = anchor.event.since(&before.event, relaxed)?
        {
            let drift = distance.unsigned_abs() / DRIFT;
            ns = ns.max(before_ns.saturating_add_signed(distance).saturating_sub(drift));
        }
        let ns = *anchor.ran_ns.get_or_init(|| ns);
        state.last_placed = Some((anchor.clone(), ns));
        Ok(ns)
    }
}
