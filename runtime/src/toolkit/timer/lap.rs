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
use crate::toolkit::{Error, ErrorKind, cuda};
use crate::{call::Held, driver::Lease, sync::lock};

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
    /// Absent once it is discarded.
    start: Option<Result<Start<'a>, Error>>,
    began_in_panic: bool,
}

enum Start<'a> {
    Host(Instant),
    Device { held: Held<'a>, events: Lease, thread: u64 },
}

// A record blocks while the stream's queue is full, so none is made under the lock.
impl<'a> Lap<'a> {
    pub(super) fn begin(laps: Arc<Mutex<Laps>>, held: Option<Held<'a>>) -> Self {
        let on_device = |held: Held<'a>| {
            let events = lock(&laps).events_for(&held)?;
            held.record(&events.start)?;
            Ok(Start::Device { held, events, thread: this_thread() })
        };
        let start = held.map_or_else(|| Ok(Start::Host(Instant::now())), on_device);
        Self { laps, start: Some(start), began_in_panic: thread::panicking() }
    }

    fn end(&self, start: Start<'_>) -> Result<(), Error> {
        match start {
            Start::Host(start) => {
                let time = start.elapsed();
                lock(&self.laps).add(time);
            }
            Start::Device { held, events, thread } => {
                cuda::check()?;
                let stream = held.stream.handles.id();
                if stream.is_per_thread() && thread != this_thread() {
                    let text = "a lap on the per-thread stream ended on another thread";
                    return Err(Error::new(ErrorKind::Unsupported, text));
                }
                held.record(&events.end)?;
                lock(&self.laps).add_pending(stream, events);
            }
        }
        Ok(())
    }

    /// Ends the lap and drops its time.
    pub fn discard(mut self) {
        self.start = None;
    }
}

impl Drop for Lap<'_> {
    fn drop(&mut self) {
        if let Some(start) = self.start.take()
            && (self.began_in_panic || !thread::panicking())
            && let Err(error) = start.and_then(|start| self.end(start))
        {
            lock(&self.laps).lose(error);
        }
    }
}

impl fmt::Debug for Lap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lap").finish_non_exhaustive()
    }
}

/// A number for this thread. In a library, `thread::current` would leave a destructor on the host's
/// thread, which crashes if the library is unloaded first.
fn this_thread() -> u64 {
    static NUMBERED: AtomicU64 = AtomicU64::new(0);
    thread_local!(static NUMBER: u64 = NUMBERED.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}
