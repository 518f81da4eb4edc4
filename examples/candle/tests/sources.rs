//! Which of candle's types name a stream, and which stream.

use candle_core::{
    DType, Device, Result, Tensor, Var,
    quantized::{GgmlDType, QTensor},
};
use gpu_timed::{StreamSource, stream_of};

/// The handles of the stream that a value names.
fn stream(source: &impl StreamSource) -> Option<String> {
    source.gpu_stream().map(|stream| format!("{stream:?}"))
}

#[test]
fn values_on_the_cpu_name_no_stream() -> Result<()> {
    let tensor = Tensor::zeros(32, DType::F32, &Device::Cpu)?;
    assert_eq!(stream(&Device::Cpu), None);
    assert_eq!(stream(&tensor), None);
    assert_eq!(stream(&Var::from_tensor(&tensor)?), None);
    assert_eq!(stream(&QTensor::quantize(&tensor, GgmlDType::Q8_0)?), None);
    assert_eq!(stream(&stream_of!(tensor)), None);
    assert_eq!(stream(&stream_of!(Device::Cpu)), None);
    Ok(())
}

#[cfg(not(feature = "cuda"))]
#[test]
fn the_placeholders_of_a_build_without_cuda_name_no_stream() {
    assert_eq!(stream(&candle_core::CudaDevice), None);
    assert_eq!(stream(&candle_core::CudaStorage), None);
}

#[cfg(feature = "cuda")]
mod cuda {
    use candle_core::Storage;
    use gpu_timed::{gpu_timed, report::Function};

    use super::*;

    fn row(name: &str) -> Function {
        gpu_timed::snapshot().functions.into_iter().find(|row| row.name == name).expect(name)
    }

    #[test]
    fn values_on_a_gpu_name_their_devices_stream() -> Result<()> {
        for device in [Device::new_cuda(0)?, Device::new_cuda_with_stream(0)?] {
            let cuda = device.as_cuda_device()?;
            let expected = stream(&cuda.cuda_stream());
            assert!(expected.is_some());
            let on_cpu = Tensor::zeros(32, DType::F32, &Device::Cpu)?;
            let tensor = on_cpu.to_device(&device)?;
            assert_eq!(stream(&device), expected);
            assert_eq!(stream(cuda), expected);
            assert_eq!(stream(&tensor), expected);
            assert_eq!(stream(&Var::from_tensor(&tensor)?), expected);
            assert_eq!(
                stream(&QTensor::quantize_onto(&on_cpu, GgmlDType::Q8_0, &device)?),
                expected
            );
            let Storage::Cuda(storage) = &*tensor.storage_and_layout().0 else { unreachable!() };
            assert_eq!(stream(storage), expected);
            for found in
                [stream_of!(tensor), stream_of!(&tensor), stream_of!(device), stream_of!(cuda)]
            {
                assert_eq!(stream(&found), expected);
            }
        }
        Ok(())
    }

    #[test]
    fn a_cpu_tensor_leaves_the_choice_to_the_next_argument() -> Result<()> {
        #[gpu_timed(name = "upload")]
        fn upload(x: &Tensor, device: &Device) -> Result<Tensor> {
            x.to_device(device)
        }

        #[gpu_timed(name = "sample")]
        fn sample(x: &Tensor) -> Result<Tensor> {
            x.argmax(0)
        }

        let x = Tensor::zeros(32, DType::F32, &Device::Cpu)?;
        let _on_gpu = upload(&x, &Device::new_cuda(0)?)?;
        sample(&x)?;
        assert_eq!(row("upload").gpu.map(|gpu| gpu.count), Some(1));
        assert_eq!(row("sample").untimed.get("no_device"), Some(&1));
        Ok(())
    }

    /// No GPU multiplies these in under a millisecond, and a span on any other stream sees only the
    /// launch.
    #[test]
    fn a_product_on_a_stream_of_its_own_is_timed_to_its_end() -> Result<()> {
        #[gpu_timed(name = "product", skip_first = 1)]
        fn product(x: &Tensor) -> Result<Tensor> {
            x.matmul(x)
        }

        let device = Device::new_cuda_with_stream(0)?;
        let x = Tensor::zeros((8192, 8192), DType::F32, &device)?;
        for _ in 0..2 {
            product(&x)?;
        }
        let total_ns = row("product").gpu.expect("a GPU time").total_ns;
        assert!(total_ns > 1_000_000, "{total_ns} ns");
        Ok(())
    }
}
