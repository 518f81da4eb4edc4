//! The stream that a timer or a benchmark was given, kept alive or borrowed.

use std::marker::PhantomData;

use super::{Error, cuda};
use crate::{
    driver::{Context, Event, StreamId, StreamRef},
    stream::{Handles, Stream, StreamOwner, StreamSource},
};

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
    fn __target(&self) -> Option<Target<'a>>;
}

impl<'a, T: StreamSource> AsStream<'a> for T {
    fn __target(&self) -> Option<Target<'a>> {
        let Stream { handles, owner } = self.gpu_stream()?;
        Some(Target { handles, _owner: owner, loan: PhantomData })
    }
}

#[cfg(feature = "cudarc-019")]
impl<'a, 'stream: 'a> AsStream<'a> for &'stream cudarc::driver::CudaStream {
    fn __target(&self) -> Option<Target<'a>> {
        let handles = crate::stream::LentStream::from(*self).handles;
        Some(Target { handles, _owner: None, loan: PhantomData })
    }
}

#[cfg(feature = "cudarc-019")]
impl<'a, 'stream: 'a> AsStream<'a> for &&'stream cudarc::driver::CudaStream {
    fn __target(&self) -> Option<Target<'a>> {
        (**self).__target()
    }
}

/// A stream that is alive for as long as this value can be used. Nothing else keeps its handle for
/// a later call, so leaking the value is harmless.
#[derive(Clone)]
pub struct Target<'a> {
    handles: Handles,
    _owner: Option<StreamOwner>,
    loan: PhantomData<&'a ()>,
}

impl Target<'_> {
    pub(super) fn id(&self) -> StreamId {
        self.handles.id()
    }

    /// The stream's context, kept alive so that events can outlive the stream.
    pub(super) fn adopt_context(&self) -> Result<Context, Error> {
        cuda::check()?;
        // SAFETY: the stream is alive, and so its context is. Without a share, `Stream::from_raw`
        // was promised that the context outlives the timer.
        Ok(unsafe { Context::adopt(self.handles.context, self.handles.share_context()) }?)
    }

    pub(super) fn record(&self, event: &Event) -> Result<(), Error> {
        if self.stream(event.context()).record(event)? { Ok(()) } else { Err(Error::captured()) }
    }

    /// `context` is the stream's own.
    pub(super) fn stream<'r>(&'r self, context: &'r Context) -> StreamRef<'r> {
        debug_assert_eq!(context.raw(), self.handles.context);
        // SAFETY: `self` holds a share or a loan of the stream.
        unsafe { StreamRef::new(self.handles.stream, context) }
    }
}
