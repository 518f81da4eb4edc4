//! `stream_of!` on types that gpu-timed cannot name: those of cudarc 0.16 and 0.17.

use std::sync::Arc;

use cudarc_017::{
    driver::{self as old, DeviceSlice as _, PushKernelArg as _},
    nvrtc::Ptx,
};
use gpu_timed::{Stream, StreamSource, gpu_timed, stream_of};
use gpu_timed_tests::{Gpu, Rows, SPIN_PTX, Scenario, apply, case};

use crate::arguments::{assert_all_timed, on};

/// The parts of candle that `stream_of!` goes through, on the older cudarc.
mod like_candle {
    use super::{Arc, old};

    pub struct CudaDevice(pub Arc<old::CudaStream>);
    pub struct Device(pub Option<CudaDevice>);
    pub struct Tensor(pub Device);

    impl CudaDevice {
        pub fn cuda_stream(&self) -> Arc<old::CudaStream> {
            self.0.clone()
        }
    }

    impl Device {
        pub fn is_cuda(&self) -> bool {
            self.0.is_some()
        }

        pub fn as_cuda_device(&self) -> Result<&CudaDevice, String> {
            Ok(self.0.as_ref().expect("`is_cuda` is asked first"))
        }
    }

    impl Tensor {
        pub fn device(&self) -> &Device {
            &self.0
        }
    }
}

/// Queues a kernel of 1 ms through the older cudarc.
fn spinner(stream: &Arc<old::CudaStream>) -> impl Fn() {
    let module = stream.context().load_module(Ptx::from_src(SPIN_PTX)).unwrap();
    let spin = module.load_function("spin").unwrap();
    let one_thread =
        old::LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
    move || {
        // SAFETY: `spin` takes one `u64` and touches no memory.
        unsafe { stream.launch_builder(&spin).arg(&1_000_000_u64).launch(one_thread) }.unwrap();
    }
}

#[apply(case)]
fn an_older_cudarc_is_timed_through_stream_of() {
    use like_candle::{CudaDevice, Device, Tensor};

    let outcome = Scenario::new(|| {
        let current = Gpu::new();
        let context = old::CudaContext::new(0).unwrap();
        let stream = context.new_stream().unwrap();
        let spin = spinner(&stream);
        let mut buffer = stream.alloc_zeros::<u8>(64).unwrap();
        let tensor = Tensor(Device(Some(CudaDevice(stream.clone()))));
        let _hold = current.hold();
        on!(stream_of!(stream), spin());
        on!(stream_of!(&&stream), spin());
        on!(stream_of!(stream.clone()), spin());
        on!(stream_of!(&mut buffer), spin());
        on!(stream_of!(buffer.slice(1..)), spin());
        on!(stream_of!(&tensor), spin());
        on!(stream_of!(tensor.device()), spin());
        on!(stream_of!(CudaDevice(stream.clone())), spin());
        assert!(stream_of!(Tensor(Device(None))).is_none());
    })
    .simulated()
    .run();
    assert_all_timed(&outcome, 8, "explicit");
}

#[apply(case)]
fn stream_of_keeps_an_older_stream_and_its_context_alive() {
    struct Model(Arc<old::CudaStream>);

    #[forbid(unsafe_code)]
    impl StreamSource for Model {
        fn gpu_stream(&self) -> Option<Stream> {
            stream_of!(self.0)
        }
    }

    #[gpu_timed]
    fn consume(model: Model) {
        drop(model.0.alloc_zeros::<u8>(3 << 20).unwrap());
        drop(model);
    }

    let outcome = Scenario::new(|| {
        let model = Model(old::CudaContext::new(0).unwrap().new_stream().unwrap());
        consume(model);
    })
    .simulated()
    .run();
    let row = outcome.row("consume");
    assert_eq!((row.gpu.unwrap().count, row.memory.unwrap().growth_bytes), (1, 3 << 20));
}

/// It looks up every function of the driver as it starts.
#[apply(case)]
fn cudarc_0_16_loads_on_the_simulator_and_is_timed() {
    let outcome = Scenario::new(|| {
        let stream = cudarc_016::driver::CudaContext::new(0).unwrap().new_stream().unwrap();
        let _span = gpu_timed::span!("old", stream = stream_of!(stream));
        drop(stream.alloc_zeros::<u8>(3 << 20).unwrap());
    })
    .simulated()
    .run();
    let row = outcome.row("old");
    assert_eq!((row.gpu.unwrap().count, row.memory.unwrap().growth_bytes), (1, 3 << 20));
}

#[apply(case)]
fn stream_of_does_not_trust_a_lookalike_and_a_note_names_it() {
    struct CudaStream;

    impl CudaStream {
        fn cu_stream(&self) -> *mut u8 {
            std::ptr::dangling_mut()
        }

        fn cu_ctx(&self) -> *mut u8 {
            std::ptr::dangling_mut()
        }

        fn context(&self) -> Arc<Self> {
            Arc::new(Self)
        }
    }
    let outcome = Scenario::new(|| {
        let stream = stream_of!(Arc::new(CudaStream));
        assert!(stream.is_none());
        gpu_timed::reset();
        drop(gpu_timed::span!("work", stream = stream));
    })
    .run();
    let report = outcome.report();
    let [note] = report.notes_of("unknown_stream")[..] else { panic!("{:?}", report.notes) };
    assert!(note.contains("names_it::CudaStream`"), "{note}");
}
