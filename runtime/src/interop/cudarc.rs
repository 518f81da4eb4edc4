//! cudarc 0.19's streams, slices and views name a stream.

use std::sync::Arc;

use cudarc::driver::{
    CudaSlice, CudaStream, CudaView, CudaViewMut, DeviceSlice, UnifiedSlice, UnifiedView,
    UnifiedViewMut,
};

use crate::{
    call::{Named, NamedBy, probe::Lends},
    stream::{Handles, Share, Stream, StreamSource},
};

fn context_of(stream: &CudaStream) -> Share {
    stream.context().clone()
}

impl StreamSource for Arc<CudaStream> {
    #[inline]
    fn gpu_stream(&self) -> Option<Stream> {
        let (stream, context) = (self.cu_stream().cast(), self.context().cu_ctx().cast());
        // SAFETY: cudarc destroys a stream or a context only when its last `Arc` goes.
        Some(unsafe { Stream::__shared(self.clone(), stream, context, context_of) })
    }
}

impl<'a, 'stream: 'a> Lends<'a> for &'stream CudaStream {
    #[inline]
    fn lend(&self, named_by: NamedBy) -> Named<'a> {
        let (stream, context) = (self.cu_stream().cast(), self.context().cu_ctx().cast());
        // SAFETY: as above; the borrow keeps the last `Arc` from going.
        unsafe { Named::lent(Handles::of(*self, stream, context, context_of), named_by) }
    }
}

macro_rules! buffers {
    ($($buffer:ty),*) => {$(
        impl<T> StreamSource for $buffer {
            fn gpu_stream(&self) -> Option<Stream> {
                DeviceSlice::stream(self).gpu_stream()
            }

            fn __is_buffer(&self) -> bool {
                true
            }
        }
    )*};
}

buffers!(CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>);
buffers!(UnifiedSlice<T>, UnifiedView<'_, T>, UnifiedViewMut<'_, T>);
