//! Times one block of calls, on a stream or on the host.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Bench, TryRunError};
use crate::driver::{EventPair, Relaxed, Scratch};
use crate::toolkit::{Error, ErrorKind};
use crate::{Parent, call::Held, sync::poll};

/// If the calls took this share of the stream's time to return, the stream mostly waited for the host.
const HOST_BOUND: f64 = 0.9;

/// The step of CUDA's event clock, by its documentation.
const DEVICE_STEP_NS: f64 = 512.0;
/// The step of `Instant` on Windows, which is the coarsest.
const HOST_STEP_NS: f64 = 100.0;

/// What a block took.
pub(super) struct Reading {
    pub time: Duration,
    /// How long the calls took to return.
    pub host: Duration,
    pub is_host_bound: bool,
}

pub(super) struct Stopwatch<'b> {
    on_device: Option<(&'b Held<'b>, EventPair)>,
    /// For a cold cache, the buffer that is overwritten before each block.
    evictor: Option<Scratch>,
}

impl<'b> Stopwatch<'b> {
    pub fn new(bench: &'b Bench<'b>) -> Result<Self, Error> {
        let Some(held) = &bench.stream else {
            let text = "a cold cache needs a GPU stream, and this benchmark is on the host's clock";
            return match bench.cold_cache {
                true => Err(Error::new(ErrorKind::Unsupported, text)),
                false => Ok(Self { on_device: None, evictor: None }),
            };
        };
        let context = Arc::new(held.adopt_context()?);
        let events = EventPair::new(&context)?;
        // A capture is refused before anything is allocated.
        held.record(&events.start)?;
        let evictor = bench.cold_cache.then(|| unseen(|| Scratch::new(&context, &Relaxed::new()?)));
        Ok(Self { on_device: Some((held, events)), evictor: evictor.transpose()? })
    }

    pub fn device(&self) -> Option<u32> {
        self.on_device.as_ref().map(|(_, events)| events.start.context().device())
    }

    /// The shortest time that the clock is sure to tell from 0.
    pub fn step_ns(&self) -> f64 {
        if self.on_device.is_some() { DEVICE_STEP_NS } else { HOST_STEP_NS }
    }

    /// Returns once the work is done.
    pub fn time<E>(
        &self,
        block: impl FnOnce() -> Result<(), E>,
    ) -> Result<Reading, TryRunError<E>> {
        self.begin()?;
        let start = Instant::now();
        block().map_err(TryRunError::Work)?;
        Ok(self.end(start.elapsed())?)
    }

    fn begin(&self) -> Result<(), Error> {
        let Some((held, events)) = &self.on_device else { return Ok(()) };
        // The cache's flush is no work of a span around the benchmark.
        if let Some(evictor) = &self.evictor
            && !Parent::default()
                .scope(|| evictor.overwrite(held.within(events.start.context())))?
        {
            return Err(Error::captured());
        }
        held.record(&events.start)
    }

    fn end(&self, host: Duration) -> Result<Reading, Error> {
        let Some((held, events)) = &self.on_device else {
            return Ok(Reading { time: host, host, is_host_bound: false });
        };
        held.record(&events.end)?;
        let relaxed = Relaxed::new()?;
        // If the device is still evicting, it has not had to wait for the host.
        let has_begun = events.start.is_done(&relaxed)?;
        // Unlike the reading, a query is sure to report a kernel's fault.
        let read =
            || if events.end.is_done(&relaxed)? { events.elapsed(&relaxed) } else { Ok(None) };
        let ns = poll(Duration::MAX, || read().transpose()).expect("the wait has no limit")??;
        let time = Duration::from_nanos(ns);
        Ok(Reading { time, host, is_host_bound: has_begun && host >= time.mul_f64(HOST_BOUND) })
    }
}

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        unseen(|| self.evictor = None);
    }
}

/// Keeps the driver calls that `work` makes from the kernels mode.
fn unseen<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(recording)]
    let _inside = crate::record::Inside::regardless();
    work()
}
