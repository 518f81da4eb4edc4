//! What [`stream_of!`](crate::stream_of) needs to read a stream out of types that this crate cannot
//! name.
//!
//! The macro calls, in turn, each method that leads toward a stream. Where a type has no such
//! method, lookup goes on to a trait from here, which passes the value through.

use std::{
    any::{Any, type_name},
    ffi::c_void,
    ops::Deref,
    ptr,
    sync::Arc,
};

use crate::{span::control, stream::Stream};

/// Takes one reference or `Box` off a value, if it has one.
pub struct Peel<'r, T: ?Sized>(pub &'r T);

pub trait Pointer: Deref {}
impl<T: ?Sized> Pointer for &T {}
impl<T: ?Sized> Pointer for &mut T {}
impl<T: ?Sized> Pointer for Box<T> {}

impl<'r, T: Pointer> Peel<'r, T> {
    pub fn __gpu_timed_peel(self) -> &'r T::Target {
        self.0
    }
}

pub trait Peeled<'r, T: ?Sized> {
    fn __gpu_timed_peel(self) -> &'r T;
}

impl<'r, T: ?Sized> Peeled<'r, T> for Peel<'r, T> {
    fn __gpu_timed_peel(self) -> &'r T {
        self.0
    }
}

/// The steps that a value does not need. They take `&&T`, so any real method is found first.
pub trait PassThrough: Copy {
    fn cuda_stream(&self) -> Self {
        *self
    }

    fn stream(&self) -> Self {
        *self
    }

    fn device(&self) -> Self {
        *self
    }

    fn is_cuda(&self) -> bool {
        true
    }

    fn as_cuda_device(&self) -> Result<NotCandle<Self>, std::convert::Infallible> {
        Ok(NotCandle(*self))
    }
}

impl<T: ?Sized> PassThrough for &T {}

pub struct NotCandle<T>(T);

impl<T> NotCandle<T> {
    pub fn cuda_stream(self) -> T {
        self.0
    }
}

/// Lets a candle that was built without `cuda`, whose `CudaDevice` has no stream, type-check.
pub trait WithoutCuda {
    fn cuda_stream(&self) -> Arc<NoStream> {
        Arc::new(NoStream)
    }
}

impl<T: ?Sized> WithoutCuda for &T {}

pub struct NoStream;

impl NoStream {
    pub fn cu_stream(&self) -> *mut c_void {
        ptr::null_mut()
    }

    pub fn cu_ctx(&self) -> *mut c_void {
        ptr::null_mut()
    }

    pub fn context(&self) -> Arc<Self> {
        Arc::new(Self)
    }
}

#[diagnostic::on_unimplemented(
    message = "`stream_of!` finds no stream in this value",
    label = "expected cudarc's `Arc<CudaStream>` or `CudaSlice`, or candle's `Tensor` or `Device`",
    note = "a bare `&CudaStream` will not do, and a view needs cudarc's `DeviceSlice` in scope",
    note = "of cuda-core and cutile it takes an `Arc<Stream>`. For any other binding, use `gpu_timed::Stream::from_raw`"
)]
pub trait SharedStream<S> {
    fn share(&self) -> Arc<S>;
}

#[diagnostic::do_not_recommend]
impl<S> SharedStream<S> for Arc<S> {
    fn share(&self) -> Arc<S> {
        self.clone()
    }
}

#[diagnostic::do_not_recommend]
impl<S, T: SharedStream<S>> SharedStream<S> for &T {
    fn share(&self) -> Arc<S> {
        T::share(self)
    }
}

pub fn share<S>(stream: &impl SharedStream<S>) -> Arc<S> {
    stream.share()
}

/// `None`, and a note, unless `owner` holds the stream of some cudarc or of cuda-core.
///
/// # Safety
/// `handles` gives the results of the object's `cu_stream()` and `context().cu_ctx()`, and
/// `context_of` a clone of its `context()`.
pub unsafe fn of_binding<S: Send + Sync + 'static>(
    owner: Arc<S>,
    handles: fn(&S) -> (*mut c_void, *mut c_void),
    context_of: fn(&S) -> Arc<dyn Any + Send + Sync>,
) -> Option<Stream> {
    // Safe code can give any type those methods, and have them return anything.
    if !is_trusted(type_name::<S>()) {
        control::note_unknown_stream(type_name::<S>());
        return None;
    }
    let (stream, context) = handles(&owner);
    // SAFETY: these bindings give up a stream or a context only when its last `Arc` goes.
    Some(unsafe { Stream::__shared(owner, stream, context, context_of) })
}

/// Leaves out cudarc's name, which a fork may change.
#[inline]
fn is_trusted(path: &str) -> bool {
    path.ends_with("::driver::safe::core::CudaStream") || path == "cuda_core::runtime::Stream"
}

pub fn erase<C: Send + Sync + 'static>(context: &Arc<C>) -> Arc<dyn Any + Send + Sync> {
    context.clone()
}
