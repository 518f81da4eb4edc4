//! candle 0.11's tensors and devices name a stream.
//!
//! candle queues every operation on the stream of its operands' device, so a tensor ranks as a
//! stream and not as a buffer.

use candle_core::{
    CudaDevice, CudaStorage, Device, Tensor, Var, backend::BackendStorage, quantized::QTensor,
};

use crate::stream::{Stream, StreamSource};

/// Only the application knows whether candle has its `cuda` feature. With it, `CudaDevice` has an
/// inherent `cuda_stream`, which method lookup prefers to this one.
#[allow(dead_code, reason = "unused when candle has `cuda`")]
trait WithoutCuda {
    fn cuda_stream(&self) -> Option<Stream> {
        None
    }
}

impl WithoutCuda for CudaDevice {}

impl StreamSource for CudaDevice {
    #[inline]
    fn gpu_stream(&self) -> Option<Stream> {
        self.cuda_stream().gpu_stream()
    }
}

impl StreamSource for Device {
    #[inline]
    fn gpu_stream(&self) -> Option<Stream> {
        match self {
            Self::Cuda(device) => device.gpu_stream(),
            Self::Cpu | Self::Metal(_) => None,
        }
    }
}

impl StreamSource for Tensor {
    #[inline]
    fn gpu_stream(&self) -> Option<Stream> {
        self.device().gpu_stream()
    }
}

impl StreamSource for Var {
    #[inline]
    fn gpu_stream(&self) -> Option<Stream> {
        self.as_tensor().gpu_stream()
    }
}

impl StreamSource for QTensor {
    fn gpu_stream(&self) -> Option<Stream> {
        self.device().gpu_stream()
    }
}

/// What a custom operation's `cuda_fwd` is given.
impl StreamSource for CudaStorage {
    #[inline]
    fn gpu_stream(&self) -> Option<Stream> {
        // Without `cuda`, the type is a placeholder whose `device` panics.
        candle_core::utils::cuda_is_available().then(|| self.device().gpu_stream())?
    }
}
