//! Times one block of calls, on a stream or on the host.

use std::{
    hint::black_box,
    sync::Arc,
    time::{Duration, Instant},
};

use super::TryRunError;
use crate::{
    Parent,
    driver::{EventPair, Relaxed, Scratch},
    sync::poll,
    toolkit::{Error, ErrorKind, cuda, spans, target::Target},
};

/// A stream whose time the host took this share of to fill was mostly waiting for the host.
const HOST_BOUND: f64 = 0.9;

/// The step of CUDA's event clock, by its documentation.
const DEVICE_STEP_NS: f64 = 512.0;
/// The step of `Instant` on Windows, which is the coarsest.
const HOST_STEP_NS: f64 = 100.0;

/// Makes that many calls. The loop is inside, so that only a block pays for the indirection.
pub(super) type Block<'w, E> = &'w mut dyn FnMut(u64) -> Result<(), E>;

pub(super) fn in_blocks<T, E>(
    mut work: impl FnMut() -> Result<T, E>,
) -> impl FnMut(u64) -> Result<(), E> {
    move |calls| (0..calls).try_for_each(|_| work().map(|output| drop(black_box(output))))
}

/// What a block took.
pub(super) struct Reading {
    pub time: Duration,
    /// How long the calls took to return.
    pub host: Duration,
    pub is_host_bound: bool,
}

pub(super) struct Stopwatch<'t>(Option<OnDevice<'t>>);

struct OnDevice<'t> {
    target: &'t Target<'t>,
    events: EventPair,
    /// Writing all of it leaves nothing else in the L2 cache.
    evictor: Option<Scratch>,
}

impl<'t> Stopwatch<'t> {
    pub fn new(target: Option<&'t Target<'t>>, cold_cache: bool) -> Result<Self, Error> {
        if cold_cache && target.is_none() {
            let text = "a cold cache needs a GPU stream, and this benchmark is on the host's clock";
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        let Some(target) = target else { return Ok(Self(None)) };
        let context = Arc::new(target.adopt_context()?);
        let events = EventPair::new(&context)?;
        // A capture is refused before anything is allocated.
        target.record(&events.start)?;
        let evictor = cold_cache
            .then(|| spans::unseen(|| Scratch::to_evict_cache(&context, &Relaxed::new()?)));
        Ok(Self(Some(OnDevice { target, events, evictor: evictor.transpose()? })))
    }

    pub fn device(&self) -> Option<u32> {
        self.0.as_ref().map(|on| on.events.start.context().device())
    }

    /// The shortest time that the clock is sure to tell from 0.
    pub fn step_ns(&self) -> f64 {
        if self.0.is_some() { DEVICE_STEP_NS } else { HOST_STEP_NS }
    }

    /// Returns once the work is done.
    pub fn time<E>(&self, block: Block<E>, calls: u64) -> Result<Reading, TryRunError<E>> {
        if let Some(device) = &self.0 {
            device.begin()?;
        }
        let start = Instant::now();
        block(calls).map_err(TryRunError::Work)?;
        let host = start.elapsed();
        match &self.0 {
            Some(device) => Ok(device.end(host)?),
            None => Ok(Reading { time: host, host, is_host_bound: false }),
        }
    }
}

impl OnDevice<'_> {
    fn begin(&self) -> Result<(), Error> {
        // The cache's flush is no work of a span around the benchmark.
        let stream = self.target.stream(self.events.start.context());
        if let Some(evictor) = &self.evictor
            && !Parent::default().scope(|| stream.overwrite(evictor))?
        {
            return Err(Error::captured());
        }
        self.target.record(&self.events.start)
    }

    fn end(&self, host: Duration) -> Result<Reading, Error> {
        self.target.record(&self.events.end)?;
        let relaxed = Relaxed::new()?;
        // If the device is still evicting, it has not had to wait for the host.
        let has_begun = self.events.start.is_done(&relaxed)?;
        let time = poll(Duration::MAX, || cuda::elapsed(&self.events, &relaxed).transpose())
            .expect("a wait without a limit ends only with a value")?;
        Ok(Reading { time, host, is_host_bound: has_begun && host >= time.mul_f64(HOST_BOUND) })
    }
}
