//! Timers: pooled pairs of events, each of which times one call at a time.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::{
    anchors::{Anchor, Anchors},
    costs,
    incidents::{self, noted},
};
use crate::{
    config::config,
    driver::{self, Context, DriverError, Event, EventPair, Negative, StreamRef},
    report::Untimed,
    stats::TimedCall,
    sync::{Mutex, lock},
};

/// A call that waits for the GPU holds one timer, so this bounds those calls too.
pub(crate) const MAX_TIMERS: usize = 32_768;
const MAX_SPARE: usize = 2_048;

static LIVE_TIMERS: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn live_timers() -> usize {
    LIVE_TIMERS.load(Relaxed)
}

/// Keeps its context alive. It is always boxed, since each call moves it several times.
pub(crate) struct EventTimer {
    events: EventPair,
    pub pool: &'static TimerPool,
    pub call: TimedCall,
    anchor: Option<Arc<Anchor>>,
    /// Recorded just before the start of a few calls, to learn what a record costs.
    probe: Option<Event>,
}

impl EventTimer {
    pub fn context(&self) -> &Arc<Context> {
        self.events.start.context()
    }

    /// Makes it ready to time a call. With a probe, that call measures the cost of a record too.
    #[inline]
    pub fn prepare(&mut self, with_probe: bool) {
        if config().keeps_timeline {
            self.anchor = noted(self.pool.anchors.recent(self.events.start.context(), true));
        }
        if with_probe {
            self.add_probe();
        }
    }

    /// Makes it possible to [`place`](Self::place) the start. A failure costs no figure, and is not noted.
    #[cold]
    fn anchor(&mut self) {
        if self.anchor.is_none() {
            self.anchor = self.pool.anchors.recent(self.events.start.context(), false).ok();
        }
    }

    #[cold]
    fn add_probe(&mut self) {
        let context = self.events.start.context();
        self.probe = driver::Relaxed::new().and_then(|relaxed| Event::new(context, &relaxed)).ok();
    }

    /// Records the start, right after running `before`, unless the stream is being captured.
    ///
    /// # Safety
    /// `stream` is alive, and is of the timer's context.
    #[inline]
    pub unsafe fn start(&mut self, stream: usize, before: impl FnOnce()) -> Result<(), Untimed> {
        // SAFETY: the caller vouches for the stream.
        let stream = unsafe { StreamRef::new(stream, self.events.start.context()) };
        was_recorded(stream.record_after(&self.events.start, || {
            before();
            self.probe.take_if(|probe| stream.record(probe) != Ok(true));
        }))
    }

    /// Records the end, unless the stream is being captured.
    ///
    /// # Safety
    /// `stream` is alive, and is of the timer's context.
    #[inline]
    pub unsafe fn stop(&mut self, stream: usize) -> Result<(), Untimed> {
        // SAFETY: the caller vouches for the stream.
        was_recorded(unsafe { StreamRef::new(stream, self.context()) }.record(&self.events.end))?;
        if self.call.weights.in_waits > 0.0 {
            self.anchor();
        }
        Ok(())
    }

    /// Reads the nanoseconds from start to end, or gives `None` until the device has reached the end.
    #[inline]
    pub fn read(
        &self,
        relaxed: &driver::Relaxed,
    ) -> Result<Option<Result<u64, Untimed>>, DriverError> {
        let untimed = |Negative| {
            let device = self.context().device();
            incidents::update(|incidents| _ = incidents.negative_times_on.insert(device));
            Untimed::NegativeTime
        };
        let time = self.events.elapsed(relaxed)?;
        if let (Some(probe), Some(_)) = (&self.probe, time)
            && let Ok(Some(ns @ 0..)) = self.events.start.since(probe, relaxed)
        {
            costs::RECORD.learn(ns as u64);
        }
        Ok(time.map(|time| time.map_err(untimed)))
    }

    /// Fails if a kernel before the end has faulted, which [`read`](Self::read) need not report.
    pub fn check_for_fault(&self, relaxed: &driver::Relaxed) -> Result<(), DriverError> {
        self.events.end.is_done(relaxed).map(drop)
    }

    /// Gives the host's time at which the stream reached the start, if the timer was anchored.
    #[inline]
    pub fn place(&self, relaxed: &driver::Relaxed) -> Option<u64> {
        noted(self.pool.anchors.place(self.anchor.as_ref()?, &self.events.start, relaxed))?
    }

    /// Whether the time that [`place`](Self::place) gave is known to be true.
    pub fn is_surely_placed(&self) -> bool {
        self.anchor.as_ref().is_some_and(|anchor| anchor.is_sure())
    }

    /// Makes it ready for another call.
    #[inline]
    pub fn clear(&mut self) {
        self.anchor = None;
        self.probe = None;
    }
}

impl Drop for EventTimer {
    fn drop(&mut self) {
        LIVE_TIMERS.fetch_sub(1, Relaxed);
    }
}

#[inline]
fn was_recorded(recorded: Result<bool, DriverError>) -> Result<(), Untimed> {
    match noted(recorded) {
        Some(true) => Ok(()),
        Some(false) => Err(Untimed::Captured),
        None => Err(Untimed::Error),
    }
}

/// One context's timers that no recorder has at hand, and its anchors.
pub(crate) struct TimerPool {
    /// Absent after a shutdown.
    open: Mutex<Option<OpenPool>>,
    anchors: Anchors,
}

struct OpenPool {
    context: Arc<Context>,
    spare: Timers,
}

pub(crate) type Timers = Vec<Box<EventTimer>>;

impl TimerPool {
    pub(super) fn new(context: Arc<Context>) -> Self {
        let open = Mutex::new(Some(OpenPool { context, spare: Vec::new() }));
        Self { open, anchors: Anchors::default() }
    }

    pub fn take_spare(&self) -> Option<Box<EventTimer>> {
        lock(&self.open).as_mut()?.spare.pop()
    }

    pub fn create(&'static self) -> Result<Box<EventTimer>, Untimed> {
        let context = lock(&self.open).as_ref().ok_or(Untimed::Unfinished)?.context.clone();
        let one_more = |live: usize| (live < MAX_TIMERS).then_some(live + 1);
        LIVE_TIMERS.fetch_update(Relaxed, Relaxed, one_more).map_err(|_| Untimed::Overflow)?;
        let Some(events) = noted(EventPair::new(&context)) else {
            LIVE_TIMERS.fetch_sub(1, Relaxed);
            return Err(Untimed::Error);
        };
        Ok(Box::new(EventTimer {
            events,
            pool: self,
            call: TimedCall::BLANK,
            anchor: None,
            probe: None,
        }))
    }

    /// Keeps a timer for any thread to take, or destroys it if there are enough.
    pub fn give_back(timer: Box<EventTimer>) {
        match &mut *lock(&timer.pool.open) {
            Some(open) if open.spare.len() < MAX_SPARE => open.spare.push(timer),
            _ => {}
        }
    }

    /// Destroys the spare timers and the anchors, and lets go of the context.
    pub(super) fn close(&self) {
        let _destroyed_outside_the_lock = lock(&self.open).take();
        self.anchors.release();
    }
}
