//! The functions by which a program steers the recording. Compiled out, they do nothing.

#![cfg_attr(not(recording), allow(unused_variables))]

use crate::{MemorySource, Report, StreamSource};
#[cfg(recording)]
use crate::{
    output,
    record::{self, Patience, switch},
    span,
};

/// Runs the block, unless spans are compiled out or the runtime is out of this thread's reach.
macro_rules! if_recording {
    ($($body:tt)*) => {
        #[cfg(recording)]
        if record::is_in_reach() {
            $($body)*
        }
    };
}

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
    if_recording! { output::report(); }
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
    if_recording! { return output::snapshot(Patience::WaitForDevice, false).0; }
    Report::default()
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
    if_recording! { record::reset(); }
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
    if_recording! {
        let set = if enabled { switch::turn_on } else { switch::turn_off };
        set(switch::Reason::Program);
    }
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
    if_recording! { span::default_stream::set(source.gpu_stream()); }
}

/// Takes memory figures from the application's own allocator instead of the driver's pool. See
/// [`MemorySource`] for an example. Calls that are open now get no memory figures.
#[inline]
pub fn set_memory_source(source: impl MemorySource) {
    if_recording! { record::watermark::set_source(std::sync::Arc::new(source)); }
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
    if_recording! {
        switch::turn_off(switch::Reason::Program);
        output::report();
        span::default_stream::clear_on_every_thread();
        record::release();
        span::guess::forget_on_every_thread();
    }
}
