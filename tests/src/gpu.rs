//! A cudarc context and stream with kernels of known effect, for a scenario's program.

use std::sync::Arc;

use cudarc::{
    driver::{
        CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtr, DriverError, LaunchConfig,
        PushKernelArg, result, sys,
    },
    nvrtc::Ptx,
};

use crate::{
    driver::may_fault_the_gpu,
    simulator::{self, Setting},
};

pub const MIB: u64 = 1 << 20;
/// Has the kernels `spin(ns: u64)` and `fault()`.
pub const SPIN_PTX: &str = include_str!("../kernels/spin.ptx");

const ONE_THREAD: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
const HARDWARE_HOLD_US: u64 = 300_000;
const LONGEST_HARMLESS_US: u64 = 30_000_000;

/// Not a `StreamSource`, so passing one to an annotated function names no stream.
#[derive(Clone)]
pub struct Gpu {
    pub stream: Arc<CudaStream>,
    spin: CudaFunction,
    fault: CudaFunction,
}

impl Gpu {
    /// A non-blocking stream in device 0's primary context.
    #[allow(clippy::new_without_default, reason = "it starts CUDA")]
    pub fn new() -> Self {
        Self::on_device(0)
    }

    pub fn on_device(ordinal: usize) -> Self {
        Self::in_context(&CudaContext::new(ordinal).expect("a context"))
    }

    /// In a new context on device 0 that is not the primary one, and is destroyed with its owners.
    pub fn in_created_context() -> Self {
        result::init().expect("CUDA starts");
        // SAFETY: the signature is the driver's, and cudarc becomes the context's only owner. Its
        // own constructor exists for some CUDA versions only.
        let context = unsafe {
            type Create = unsafe extern "C" fn(*mut sys::CUcontext, u32, i32) -> sys::CUresult;
            let create = sys::culib().get::<Create>(b"cuCtxCreate_v2").expect("the symbol");
            let mut handle = std::ptr::null_mut();
            create(&mut handle, 0, 0).result().expect("a context");
            CudaContext::from_raw_context(0, 0, handle).expect("a context")
        };
        Self::in_context(&context)
    }

    pub fn in_context(context: &Arc<CudaContext>) -> Self {
        // SAFETY: no scenario shares a buffer between streams. Without cudarc's own events, every
        // event that the simulator counts is a span's.
        unsafe { context.disable_event_tracking() };
        let module = context.load_module(Ptx::from_src(SPIN_PTX)).expect("the PTX loads");
        let [spin, fault] = ["spin", "fault"].map(|name| module.load_function(name).expect(name));
        Self { stream: context.new_stream().expect("a stream"), spin, fault }
    }

    pub fn context(&self) -> &Arc<CudaContext> {
        self.stream.context()
    }

    /// The same kernels on another stream of the context.
    pub fn on(&self, stream: Arc<CudaStream>) -> Self {
        Self { stream, ..self.clone() }
    }

    /// The same stream, with a `spin` whose name has this in front.
    pub fn with_prefix(&self, prefix: &str) -> Self {
        let name = format!("{prefix}spin");
        let module = self.context().load_module(Ptx::from_src(SPIN_PTX.replace("spin", &name)));
        Self { spin: module.and_then(|it| it.load_function(&name)).expect(&name), ..self.clone() }
    }

    pub fn on_new_stream(&self) -> Self {
        self.on(self.context().new_stream().expect("a stream"))
    }

    /// On a created stream that is ordered with the legacy one. It is never destroyed.
    pub fn on_new_blocking_stream(&self) -> Self {
        self.context().bind_to_thread().expect("the context");
        let stream = result::stream::create(result::stream::StreamKind::Default).expect("a stream");
        // SAFETY: the stream is of this context, and lasts as long.
        self.on(unsafe { self.context().wrap_borrowed_stream(stream) })
    }

    pub fn on_legacy_stream(&self) -> Self {
        self.on(self.context().default_stream())
    }

    pub fn on_per_thread_stream(&self) -> Self {
        self.on(self.context().per_thread_stream())
    }

    /// Queues a kernel that runs this long. `u64::MAX` never ends.
    pub fn try_spin_us(&self, us: u64) -> Result<(), DriverError> {
        self.launch_spin(us, ONE_THREAD)
    }

    /// As [`Gpu::spin_us`], with this many blocks and threads in each.
    pub fn spin_shaped_us(&self, us: u64, grid: [u32; 3], block: [u32; 3]) {
        let shape = LaunchConfig { grid_dim: grid.into(), block_dim: block.into(), ..ONE_THREAD };
        self.launch_spin(us, shape).expect("the launch");
    }

    fn launch_spin(&self, us: u64, shape: LaunchConfig) -> Result<(), DriverError> {
        if us > LONGEST_HARMLESS_US {
            require_leave_to_harm();
        }
        let ns = us.saturating_mul(1_000);
        // SAFETY: `spin` takes one `u64` and touches no memory.
        unsafe { self.stream.launch_builder(&self.spin).arg(&ns).launch(shape) }.map(drop)
    }

    pub fn spin_us(&self, us: u64) {
        self.try_spin_us(us).expect("the launch");
    }

    /// As [`Gpu::spin_us`], by programmatic dependent launch. On the simulator the kernel starts
    /// halfway through the one before it, waits for its end, and then runs this long.
    pub fn spin_dependent_us(&self, us: u64) {
        let mut ns = us * 1_000;
        self.context().bind_to_thread().expect("the context");
        // SAFETY: zeros are a valid attribute, and `spin` takes one `u64` and touches no memory.
        unsafe {
            let mut attribute: sys::CUlaunchAttribute = std::mem::zeroed();
            attribute.id =
                sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
            attribute.value.programmaticStreamSerializationAllowed = 1;
            let config = sys::CUlaunchConfig {
                gridDimX: 1,
                gridDimY: 1,
                gridDimZ: 1,
                blockDimX: 1,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: 0,
                hStream: self.stream.cu_stream(),
                attrs: &raw mut attribute,
                numAttrs: 1,
            };
            let mut arguments = [(&raw mut ns).cast()];
            let function = self.spin.cu_function();
            sys::cuLaunchKernelEx(&config, function, arguments.as_mut_ptr(), std::ptr::null_mut())
        }
        .result()
        .expect("the launch");
    }

    /// Queues a kernel that leaves the context with the sticky error 700.
    pub fn fault(&self) {
        require_leave_to_harm();
        // SAFETY: `fault` takes nothing, and its one write is refused.
        unsafe { self.stream.launch_builder(&self.fault).launch(ONE_THREAD) }.expect("the launch");
    }

    /// Allocates from the pool, and queues no work.
    pub fn alloc_mib(&self, mib: u64) -> CudaSlice<u8> {
        // SAFETY: nothing reads the buffer.
        unsafe { self.stream.alloc((mib * MIB) as usize) }.expect("the allocation")
    }

    /// Copies this much to pageable memory, and so blocks until the stream has done it.
    pub fn read_back(&self, bytes: usize) {
        // SAFETY: any bytes will do.
        let source = unsafe { self.stream.alloc::<u8>(bytes) }.expect("the allocation");
        self.stream.clone_dtoh(&source).expect("the copy");
    }

    /// Copies this much to pinned memory, and waits for the stream.
    pub fn read_back_pinned(&self, bytes: usize) {
        // SAFETY: both buffers have that size, and outlive the copy.
        unsafe {
            let source = self.stream.alloc::<u8>(bytes).expect("the allocation");
            let target = result::malloc_host(bytes, 0).expect("pinned memory");
            let (from, stream) = (source.device_ptr(&self.stream).0, self.stream.cu_stream());
            sys::cuMemcpyDtoHAsync_v2(target, from, bytes, stream).result().expect("the copy");
            self.synchronize();
            result::free_host(target).expect("the free");
        }
    }

    pub fn synchronize(&self) {
        self.stream.synchronize().expect("the stream finishes");
    }

    /// Keeps the stream from starting new work, so that what is queued meanwhile runs with no gaps
    /// however slow the host is. A queue holds about 1,000 launches and records. The simulator
    /// stalls every stream until the guard drops; a real GPU gets a kernel of 300 ms.
    pub fn hold(&self) -> Hold {
        if simulator::is_present() {
            simulator::set(Setting::Stall(true));
        } else {
            self.spin_us(HARDWARE_HOLD_US);
        }
        Hold(())
    }
}

/// A GPU may be shared, and a fault or an endless kernel can disturb its other users.
fn require_leave_to_harm() {
    assert!(
        simulator::is_present() || may_fault_the_gpu(),
        "this scenario would fault or block a real GPU: call `faults_the_gpu()` on it"
    );
}

/// See [`Gpu::hold`].
#[must_use]
pub struct Hold(());

impl Drop for Hold {
    fn drop(&mut self) {
        if simulator::is_present() {
            simulator::set(Setting::Stall(false));
        }
    }
}
