//! A rolling timer for a progress line.

mod lap;
mod laps;

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

pub use lap::Lap;
use laps::Laps;

use super::{AsStream, Error, figures};
use crate::{
    report::render::units::counted,
    sync::{lock, poll},
};

const DEFAULT_WINDOW: usize = 10;

/// The mean of the latest laps, on a stream or on the host's clock.
///
/// Only [`wait`](Self::wait) waits for the device. Everything else answers from the laps that the
/// device has finished, so printing a timer does not slow the loop that it times.
///
/// ```
/// # let stream: Option<gpu_timed::Stream> = None;
/// # fn train() {}
/// let mut timer = gpu_timed::Timer::new("step").window(20);
/// for step in 0..100 {
///     timer.time_on(&stream, || train());
///     if step % 20 == 0 {
///         println!("{timer}"); // step: 2.00 ms (mean of 20 laps, window 20)
///     }
/// }
/// timer.wait();
/// assert!(timer.last().is_some() && timer.mean().is_some());
/// if let Some(error) = timer.error() {
///     eprintln!("{} laps were lost: {error}", timer.untimed());
/// }
/// ```
pub struct Timer {
    name: String,
    laps: Arc<Mutex<Laps>>,
}

impl Timer {
    /// A timer with a window of 10 laps. It does not touch CUDA until it is given a stream.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), laps: Arc::default() }.window(DEFAULT_WINDOW)
    }

    /// Sets how many of the latest laps the mean covers. The least is 1.
    #[must_use]
    pub fn window(self, laps: usize) -> Self {
        lock(&self.laps).resize(laps.max(1));
        self
    }

    /// Times `work` on the host's clock, which does not see GPU work that is only queued.
    pub fn time<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let _lap = self.start();
        work()
    }

    /// Times what `work` queues on `stream`. It runs even if the lap cannot be timed: see
    /// [`untimed`](Self::untimed).
    pub fn time_on<'a, T>(&mut self, stream: impl AsStream<'a>, work: impl FnOnce() -> T) -> T {
        let _lap = self.start_on(stream);
        work()
    }

    /// Starts a lap on the host's clock.
    pub fn start(&mut self) -> Lap<'static> {
        Lap::begin(self.laps.clone(), None)
    }

    /// Starts a lap on `stream`.
    pub fn start_on<'a>(&mut self, stream: impl AsStream<'a>) -> Lap<'a> {
        Lap::begin(self.laps.clone(), stream.__named().held())
    }

    /// Adds a lap that was measured elsewhere.
    ///
    /// ```
    /// let mut timer = gpu_timed::Timer::new("step");
    /// timer.record(std::time::Duration::from_millis(3));
    /// assert_eq!(format!("{timer:.1}"), "step: 3.0 ms (mean of 1 lap, window 10)");
    /// ```
    pub fn record(&mut self, time: Duration) {
        lock(&self.laps).add(time);
    }

    /// Waits, for as long as it takes, until the device has finished the laps that have ended. It
    /// does not wait for work that was queued after them.
    pub fn wait(&mut self) {
        let ended = lock(&self.laps).ended;
        poll(Duration::MAX, || (!self.up_to_date().awaits_any_until(ended)).then_some(()));
    }

    /// The time of the latest finished lap.
    #[must_use]
    pub fn last(&self) -> Option<Duration> {
        self.up_to_date().finished.back().map(|&(_, time)| time)
    }

    /// The mean of the finished laps in the window, however few they are.
    #[must_use]
    pub fn mean(&self) -> Option<Duration> {
        self.up_to_date().mean()
    }

    /// How many laps could not be timed, as during a graph capture or after a driver error. They are
    /// in no figure, and the timer's text counts them. Discarded laps are not among them.
    #[must_use]
    pub fn untimed(&self) -> u64 {
        self.up_to_date().untimed
    }

    /// Why the latest [`untimed`](Self::untimed) lap could not be timed.
    #[must_use]
    pub fn error(&self) -> Option<Error> {
        self.up_to_date().error.clone()
    }

    fn up_to_date(&self) -> MutexGuard<'_, Laps> {
        let mut laps = lock(&self.laps);
        laps.harvest();
        laps
    }
}

/// The name, the mean and the window. A precision, as in `{:.1}`, sets the decimal places.
impl fmt::Display for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let laps = self.up_to_date();
        let (mean, count) = (laps.mean(), laps.finished.len());
        let Laps { window, untimed, .. } = *laps;
        drop(laps);
        match mean.map(|mean| figures::time(mean.as_nanos() as f64, f.precision())) {
            Some(mean) => write!(f, "{}: {mean} (mean of {}", self.name, counted(count, "lap"))?,
            None => write!(f, "{}: - (no laps", self.name)?,
        }
        match untimed {
            0 => write!(f, ", window {window})"),
            _ => write!(f, ", window {window}, {untimed} untimed)"),
        }
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Timer").field(&format_args!("{self}")).finish()
    }
}
