//! The functions by which a program steers the recording. Compiled out, they do nothing.

use crate::{memory_source::MemorySource, report::Report, span::control, stream::StreamSource};

/// Writes the outputs that `GPU_TIMED_OUTPUT` names, now. Exit writes them again only if there were
/// calls since.
///
/// It waits up to 10 s for the GPU to finish the calls that have returned. Call it before the
/// process ends in a way that skips exit handlers, such as `process::exit` on Windows.
///
/// ```
/// drop(gpu_timed::span!("work"));
/// gpu_timed::report();
/// ```
#[inline]
pub fn report() {
    control::report();
}

/// Everything measured so far. It waits up to 10 s for the GPU to finish the calls that have
/// returned; calls that are still open count as `unfinished`.
///
/// ```
/// drop(gpu_timed::span!("work"));
/// for row in gpu_timed::snapshot().functions.iter().filter(|row| row.calls > 0) {
///     assert_eq!((row.name.as_str(), row.calls), ("work", 1));
/// }
/// ```
#[must_use]
pub fn snapshot() -> Report {
    control::snapshot()
}

/// Everything that has finished so far. It never waits for the GPU and holds up a span only
/// briefly, so a server can call it at any time. Calls that are open or on the GPU count as
/// `unfinished`.
///
/// ```
/// let earlier = gpu_timed::peek();
/// drop(gpu_timed::span!("request"));
/// println!("{}", gpu_timed::peek().since(&earlier));
/// ```
#[must_use]
pub fn peek() -> Report {
    control::peek()
}

/// Runs `work`, and returns its value with a report of only the calls made inside it, on this thread
/// or under a [`Parent`](crate::Parent). It waits up to 10 s for their GPU work.
/// The report at exit has those calls too.
///
/// ```
/// let (sum, report) = gpu_timed::measure(|| {
///     let _span = gpu_timed::span!("add");
///     1 + 2
/// });
/// assert_eq!(sum, 3);
/// assert!(report.function("add").is_none_or(|row| row.calls == 1));
/// ```
#[inline]
pub fn measure<T>(work: impl FnOnce() -> T) -> (T, Report) {
    control::measure(work)
}

/// Keeps what spans cost under this share of the wall time, by timing only some calls. The others
/// count as `sampled_out`, and totals become estimates. A share of 1 ends the budget, and one that is
/// not above 0 is refused with a warning. `GPU_TIMED_BUDGET` wins over it.
///
/// ```
/// gpu_timed::set_budget(0.01);
/// ```
#[inline]
pub fn set_budget(share: f64) {
    control::set_budget(share);
}

/// Forgets every call so far, those that are open or still on the GPU too. It does not wait.
///
/// ```
/// drop(gpu_timed::span!("warm-up"));
/// gpu_timed::reset();
/// assert!(gpu_timed::snapshot().functions.iter().all(|row| row.calls == 0));
/// ```
#[inline]
pub fn reset() {
    control::reset();
}

/// Turns recording off or on for every thread. Calls that begin while it is off are not counted, and
/// cost one load and one branch. `GPU_TIMED=0` keeps it off whatever this says.
///
/// ```
/// gpu_timed::set_enabled(false);
/// drop(gpu_timed::span!("unseen"));
/// gpu_timed::set_enabled(true);
/// assert!(gpu_timed::snapshot().functions.iter().all(|row| row.calls == 0));
/// ```
#[inline]
pub fn set_enabled(enabled: bool) {
    control::set_enabled(enabled);
}

/// Starts or stops tracing kernels, and says whether it is now as asked. It can start only in a program
/// that was run with `GPU_TIMED_KERNELS` set, as to `standby`. It cannot stop before CUPTI 12.9, or with
/// 13.0 without its update.
///
/// Other threads' launches wait for a few milliseconds at most. If one stays inside a launch for 2 s, it
/// gives `false`, and the switch follows when it can.
///
/// ```
/// let earlier = gpu_timed::peek();
/// if gpu_timed::set_kernels(true) {
///     drop(gpu_timed::span!("request"));
///     gpu_timed::set_kernels(false);
///     println!("{}", gpu_timed::snapshot().since(&earlier));
/// }
/// ```
#[inline]
pub fn set_kernels(is_on: bool) -> bool {
    control::set_kernels(is_on)
}

/// Sets the stream for this thread's spans that neither name nor inherit one. The thread holds a
/// share of it until it ends, or until [`shutdown`]. A source without a stream clears the default.
///
/// ```
/// let stream: Option<gpu_timed::Stream> = None; // or an `Arc<CudaStream>`
/// gpu_timed::set_default_stream(&stream);
/// ```
#[inline]
pub fn set_default_stream(source: &(impl StreamSource + ?Sized)) {
    control::set_default_stream(source);
}

/// Takes memory figures from the application's own allocator instead of the driver's pool. See
/// [`MemorySource`] for an example. Calls that are open now get no memory figures.
#[inline]
pub fn set_memory_source(source: impl MemorySource) {
    control::set_memory_source(source);
}

/// Reports, then releases every event, stream and context that spans hold, so that the device can
/// be reset. Recording stays off until [`set_enabled(true)`](set_enabled).
///
/// ```
/// gpu_timed::shutdown();
/// // The device may be reset here.
/// gpu_timed::set_enabled(true);
/// ```
#[inline]
pub fn shutdown() {
    control::shutdown();
}
