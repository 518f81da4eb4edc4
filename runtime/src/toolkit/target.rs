//! The stream that a timer or a benchmark is given.

use super::{Error, cuda};
use crate::call::{Held, Named, NamedBy, probe::Lends};
use crate::driver::{Context, Event, StreamRef};
use crate::stream::StreamSource;

/// What a [`Timer`](crate::Timer) or a [`Bench`](crate::Bench) can time on: any [`StreamSource`],
/// or a bare `&'a CudaStream`. A source without a stream, such as `None` or a CPU tensor, means the
/// host's clock. To add a type, implement `StreamSource`.
///
/// ```
/// use gpu_timed::{AsStream, Stream, Timer};
///
/// fn step<'a>(timer: &mut Timer, stream: impl AsStream<'a>) {
///     timer.time_on(stream, || ());
/// }
///
/// step(&mut Timer::new("step"), &None::<Stream>);
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name a CUDA stream",
    label = "expected a stream, a buffer or another `StreamSource`"
)]
pub trait AsStream<'a> {
    #[doc(hidden)]
    fn __named(&self) -> Named<'a>;
}

impl<'a, T: StreamSource> AsStream<'a> for T {
    fn __named(&self) -> Named<'a> {
        Named::owned(self, NamedBy::Option)
    }
}

#[cfg(feature = "cudarc-019")]
impl<'a, 'stream: 'a> AsStream<'a> for &'stream cudarc::driver::CudaStream {
    fn __named(&self) -> Named<'a> {
        self.lend(NamedBy::Option)
    }
}

#[cfg(feature = "cudarc-019")]
impl<'a, 'stream: 'a> AsStream<'a> for &&'stream cudarc::driver::CudaStream {
    fn __named(&self) -> Named<'a> {
        self.lend(NamedBy::Option)
    }
}

// The toolkit uses a stream only through this value, so leaking a lap or a benchmark is harmless.
impl Held<'_> {
    /// The stream's context, kept alive so that events can outlive the stream.
    pub(super) fn adopt_context(&self) -> Result<Context, Error> {
        cuda::check()?;
        let handles = &self.stream.handles;
        // SAFETY: the stream is alive, and so its context is. Without a share, `Stream::from_raw`
        // was promised that the context outlives the timer.
        Ok(unsafe { Context::adopt(handles.context, handles.share_context()) }?)
    }

    pub(super) fn record(&self, event: &Event) -> Result<(), Error> {
        if self.within(event.context()).record(event)? { Ok(()) } else { Err(Error::captured()) }
    }

    /// `context` is the stream's own.
    pub(super) fn within<'r>(&'r self, context: &'r Context) -> StreamRef<'r> {
        debug_assert_eq!(context.raw(), self.stream.handles.context);
        // SAFETY: `self` holds a share or a loan of the stream.
        unsafe { StreamRef::new(self.stream.handles.stream, context) }
    }
}
