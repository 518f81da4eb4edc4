//! The guard of one lap.

use std::{
    fmt,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Instant,
};

use super::laps::Laps;
use crate::{
    driver::Lease,
    sync::lock,
    toolkit::{Error, ErrorKind, cuda, target::Target},
};

/// A lap of a [`Timer`](crate::Timer), which ends when this guard drops.
///
/// It does not borrow the timer, so the timer can be printed meanwhile. It keeps its stream alive,
/// or borrows a bare `&'a CudaStream`. A lap that is leaked, or cut short by a panic, never counts.
///
/// ```
/// let mut timer = gpu_timed::Timer::new("step");
/// for step in 0..3 {
///     let lap = timer.start();
///     println!("{step}: {timer}");
///     if step == 0 {
///         lap.discard();
///     }
/// }
/// ```
///
/// ```compile_fail,E0505
/// # fn outlive(timer: &mut gpu_timed::Timer, stream: std::sync::Arc<cudarc::driver::CudaStream>) {
/// let _lap = timer.start_on(&*stream);
/// drop(stream); // The lap has only borrowed it.
/// # }
/// ```
#[must_use = "the lap ends when this guard drops; write `let _lap = …;`"]
pub struct Lap<'a> {
    laps: Arc<Mutex<Laps>>,
    start: Option<Result<Start<'a>, Error>>,
    counts: bool,
    began_in_panic: bool,
}

enum Start<'a> {
    Host(Instant),
    Device(OnDevice<'a>),
}

struct OnDevice<'a> {
    events: Lease,
    target: Target<'a>,
    /// The thread, if the stream's handle means another stream on each.
    thread: Option<u64>,
}

impl<'a> Lap<'a> {
    pub(super) fn begin(laps: Arc<Mutex<Laps>>, target: Option<Target<'a>>) -> Self {
        let start = match target {
            Some(target) => OnDevice::begin(&laps, target).map(Start::Device),
            None => Ok(Start::Host(Instant::now())),
        };
        Self { laps, start: Some(start), counts: true, began_in_panic: thread::panicking() }
    }

    /// Ends the lap and drops its time.
    pub fn discard(mut self) {
        self.counts = false;
    }
}

impl Drop for Lap<'_> {
    fn drop(&mut self) {
        let counts = self.counts && (self.began_in_panic || !thread::panicking());
        let ended = match self.start.take() {
            Some(Ok(Start::Device(lap))) => lap.end(&self.laps, counts),
            Some(Ok(Start::Host(start))) if counts => {
                let time = start.elapsed();
                return lock(&self.laps).add(time);
            }
            Some(Err(error)) => Err(error),
            _ => Ok(()),
        };
        if let (Err(error), true) = (ended, counts) {
            lock(&self.laps).lose(error);
        }
    }
}

impl fmt::Debug for Lap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lap").finish_non_exhaustive()
    }
}

// A record blocks while the stream's queue is full, so none is made under the lock.
impl<'a> OnDevice<'a> {
    fn begin(laps: &Mutex<Laps>, target: Target<'a>) -> Result<Self, Error> {
        let events = lock(laps).events_for(&target)?;
        let thread = target.id().is_per_thread().then(this_thread);
        target.record(&events.start)?;
        Ok(Self { events, target, thread })
    }

    fn end(self, laps: &Mutex<Laps>, counts: bool) -> Result<(), Error> {
        cuda::check()?;
        if counts {
            self.record_end()?;
            lock(laps).add_pending(self.target.id(), self.events);
        }
        Ok(())
    }

    fn record_end(&self) -> Result<(), Error> {
        if self.thread.is_some_and(|began_on| began_on != this_thread()) {
            let text = "a lap on the per-thread stream ended on another thread";
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        self.target.record(&self.events.end)
    }
}

/// A number for this thread. In a library, `thread::current` would leave a destructor on the host's
/// thread, which crashes if the library is unloaded first.
fn this_thread() -> u64 {
    static NUMBERED: AtomicU64 = AtomicU64::new(0);
    thread_local!(static NUMBER: u64 = NUMBERED.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}
