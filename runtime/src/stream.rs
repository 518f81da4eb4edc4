//! A CUDA stream as spans see it, and the trait of the values that know theirs.

use std::cell::{Ref, RefMut};
use std::sync::{Arc, MutexGuard, RwLockReadGuard, RwLockWriteGuard};
use std::{any::Any, borrow::Cow, ffi::c_void, fmt, mem::ManuallyDrop};
use std::{pin::Pin, rc::Rc};

#[cfg(any(recording, feature = "toolkit"))]
use crate::driver::drop_in_context;

/// Without spans and the toolkit, the program holds every share itself, so no drop needs this care.
#[cfg(not(any(recording, feature = "toolkit")))]
unsafe fn drop_in_context<T>(_: usize, _: T) {}

/// A share in something, held only to keep it alive.
pub(crate) type Share = Arc<dyn Any + Send + Sync>;

/// Takes a share in the context of a binding's stream object, whose type is erased.
type ContextOf = unsafe fn(*const ()) -> Share;

/// The driver's handles of a stream, and the way to keep its context alive. It owns nothing: it is
/// valid for as long as the [`Stream`] or the borrow that it came from.
#[derive(Clone, Copy)]
pub struct Handles {
    pub stream: usize,
    pub context: usize,
    /// The binding's own stream object, and how to take a share in that object's context.
    binding: Option<(usize, ContextOf)>,
}

impl Handles {
    pub(crate) fn of<S>(
        object: &S,
        stream: *mut c_void,
        context: *mut c_void,
        context_of: fn(&S) -> Share,
    ) -> Self {
        // SAFETY: `&S` and `*const ()` are ABI-compatible, and `share_context` passes `object`.
        let erased = unsafe { std::mem::transmute::<fn(&S) -> Share, ContextOf>(context_of) };
        let binding = Some((std::ptr::from_ref(object) as usize, erased));
        Self { stream: stream as usize, context: context as usize, binding }
    }

    #[cfg(any(recording, feature = "toolkit"))]
    #[inline]
    pub(crate) fn id(&self) -> crate::driver::StreamId {
        crate::driver::StreamId::new(self.stream, self.context)
    }

    #[inline]
    pub fn are_of_one_stream(a: &Self, b: &Self) -> bool {
        // 0 and 1 both mean the legacy stream.
        (a.stream.max(1), a.context) == (b.stream.max(1), b.context)
    }

    /// The address of the binding's object, which tells a stream from a later one that reuses its
    /// handle.
    pub fn object(&self) -> Option<usize> {
        self.binding.map(|(object, _)| object)
    }

    /// # Safety
    /// The stream that these handles came from is still alive.
    pub unsafe fn share_context(&self) -> Option<Share> {
        // SAFETY: the caller vouches for the object, and `of` paired the function with its type.
        self.binding.map(|(object, context_of)| unsafe { context_of(object as *const ()) })
    }
}

/// A CUDA stream to time on. It owns a share of the stream, so a span never uses a dead one.
///
/// Get one from any [`StreamSource`], or from another binding's handles with [`Stream::from_raw`].
#[derive(Clone)]
pub struct Stream {
    pub(crate) handles: Handles,
    pub(crate) owner: Option<StreamOwner>,
}

impl Stream {
    /// Wraps a `CUstream` and its `CUcontext`, from any binding or from C. The handles 0 and 1 are
    /// the context's legacy stream, and 2 is the calling thread's own.
    ///
    /// ```
    /// # use std::ffi::c_void;
    /// use gpu_timed::{Stream, StreamSource};
    ///
    /// struct Queue { stream: *mut c_void, context: *mut c_void }
    ///
    /// impl StreamSource for Queue {
    ///     fn gpu_stream(&self) -> Option<Stream> {
    ///         // SAFETY: a `Queue` never destroys its stream or its context.
    ///         Some(unsafe { Stream::from_raw(self.stream, self.context) })
    ///     }
    /// }
    /// ```
    ///
    /// # Safety
    /// - `stream` belongs to `context`, and stays alive for as long as this value, its clones, or any
    ///   span or timer that was given or inherited one.
    /// - A context that is not a device's primary context stays alive until
    ///   [`shutdown`](crate::shutdown) or the end of the process, exit handlers included, and for as
    ///   long as any such timer.
    /// - Before the device is reset, as by `cuDevicePrimaryCtxReset` or `cudaDeviceReset`, call
    ///   `shutdown` and drop those timers. A reset destroys their events whoever holds the context.
    pub unsafe fn from_raw(stream: *mut c_void, context: *mut c_void) -> Self {
        let handles = Handles { stream: stream as usize, context: context as usize, binding: None };
        Self { handles, owner: None }
    }

    /// # Safety
    /// The handles are valid for as long as `owner` lives, and the context for as long as what
    /// `context_of` returns.
    #[doc(hidden)]
    pub unsafe fn __shared<S: Send + Sync + 'static>(
        owner: Arc<S>,
        stream: *mut c_void,
        context: *mut c_void,
        context_of: fn(&S) -> Arc<dyn Any + Send + Sync>,
    ) -> Self {
        let handles = Handles::of(&*owner, stream, context, context_of);
        Self { handles, owner: Some(StreamOwner::new(owner, handles.context)) }
    }
}

/// A share in a binding's stream object. If it is the last, dropping it destroys the stream and
/// leaves the thread's current context as it is.
#[derive(Clone)]
pub(crate) struct StreamOwner {
    pub object: ManuallyDrop<Arc<dyn StreamObject>>,
    context: usize,
}

impl StreamOwner {
    /// `context` is the handle of the context that the object keeps alive.
    #[inline]
    pub fn new(object: Arc<dyn StreamObject>, context: usize) -> Self {
        Self { object: ManuallyDrop::new(object), context }
    }
}

/// A binding's stream object, whose type is erased.
pub(crate) trait StreamObject: Send + Sync {
    /// # Safety
    /// The object keeps `context` alive.
    unsafe fn release(self: Arc<Self>, context: usize);
}

impl<S: Send + Sync> StreamObject for S {
    unsafe fn release(self: Arc<Self>, context: usize) {
        // Unlike a look at the count, this is not fooled by another thread's drop.
        if let Some(last) = Arc::into_inner(self) {
            // SAFETY: `last` keeps the context alive.
            unsafe { drop_in_context(context, last) };
        }
    }
}

impl Drop for StreamOwner {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the object is not used again, and `Stream::__shared` was promised that it keeps this
        // context alive.
        unsafe { ManuallyDrop::take(&mut self.object).release(self.context) };
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("stream", &format_args!("{:#x}", self.handles.stream))
            .field("context", &format_args!("{:#x}", self.handles.context))
            .finish()
    }
}

/// A value that knows which stream its work goes to. An annotated function is timed on the stream
/// of its first argument, `self` included, that is or refers to one.
///
/// ```
/// use gpu_timed::{Stream, StreamSource, gpu_timed};
///
/// struct Model { stream: Option<Stream> }
///
/// impl StreamSource for Model {
///     fn gpu_stream(&self) -> Option<Stream> {
///         self.stream.clone()
///     }
/// }
///
/// #[gpu_timed]
/// impl Model {
///     fn on_gpu(&self) -> bool { self.stream.is_some() }
/// }
///
/// assert!(!Model { stream: None }.on_gpu());
/// ```
pub trait StreamSource {
    /// The stream, or `None` for a value that is not on a GPU. The choice then passes to the other
    /// arguments, the enclosing span and the default stream, but is never guessed.
    fn gpu_stream(&self) -> Option<Stream>;

    /// A buffer knows only where it was allocated, so it ranks below a stream.
    #[doc(hidden)]
    fn __is_buffer(&self) -> bool {
        false
    }
}

impl StreamSource for Stream {
    fn gpu_stream(&self) -> Option<Stream> {
        Some(self.clone())
    }
}

impl<T: StreamSource> StreamSource for Option<T> {
    fn gpu_stream(&self) -> Option<Stream> {
        self.as_ref()?.gpu_stream()
    }

    fn __is_buffer(&self) -> bool {
        self.as_ref().is_some_and(T::__is_buffer)
    }
}

// Not every `Deref`: one of the user's may panic, or start CUDA as a `LazyLock` can.
macro_rules! through_pointer {
    ($($pointer:ty $(where T: $bound:ident)?),*) => {$(
        impl<T: StreamSource + ?Sized $(+ $bound)?> StreamSource for $pointer {
            fn gpu_stream(&self) -> Option<Stream> {
                T::gpu_stream(self)
            }

            fn __is_buffer(&self) -> bool {
                T::__is_buffer(self)
            }
        }
    )*};
}

through_pointer!(&T, &mut T, Box<T>, Rc<T>, Arc<T>, Pin<&T>, Pin<&mut T>, Pin<Box<T>>);
through_pointer!(MutexGuard<'_, T>, RwLockReadGuard<'_, T>, RwLockWriteGuard<'_, T>);
through_pointer!(Ref<'_, T>, RefMut<'_, T>, Pin<Rc<T>>, Pin<Arc<T>>, Cow<'_, T> where T: ToOwned);
