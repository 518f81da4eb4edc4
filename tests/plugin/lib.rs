//! An annotated library for tests to load, unload and load twice. It has a runtime of its own.

use std::{ffi::c_void, ptr, sync::Arc};

use cudarc::driver::{CudaContext, CudaStream};
use gpu_timed::{Stream, Timer, gpu_timed};

type Callback = Option<extern "C" fn()>;

/// A span that never meets CUDA.
#[unsafe(no_mangle)]
#[gpu_timed]
pub extern "C" fn on_host() {}

/// A span on device 0 that allocates and frees, and then calls `inside`.
#[unsafe(no_mangle)]
pub extern "C" fn on_device(mib: usize, inside: Callback) {
    allocate(&default_stream(), mib, inside);
}

#[gpu_timed]
fn allocate(stream: &Arc<CudaStream>, mib: usize, inside: Callback) {
    // SAFETY: nothing reads the buffer.
    drop(unsafe { stream.alloc::<u8>(mib << 20) }.expect("the allocation"));
    inside.inspect(|inside| inside());
}

fn default_stream() -> Arc<CudaStream> {
    let context = CudaContext::new(0).expect("a context");
    // SAFETY: no buffer is shared between streams. Every live event is then gpu-timed's.
    unsafe { context.disable_event_tracking() };
    context.default_stream()
}

#[unsafe(no_mangle)]
pub extern "C" fn report() {
    gpu_timed::report();
}

/// A lap that has to know its thread.
#[unsafe(no_mangle)]
pub extern "C" fn lap_on_per_thread_stream() {
    Timer::new("lap").time_on(default_stream().context().per_thread_stream(), || ());
}

/// Gives this thread a default stream, whose owner calls `on_drop` as the thread ends.
#[unsafe(no_mangle)]
pub extern "C" fn set_default_stream(on_drop: extern "C" fn()) {
    struct Owner(Arc<CudaContext>, extern "C" fn());
    impl Drop for Owner {
        fn drop(&mut self) {
            self.1();
        }
    }
    // cudarc looks a function up at its first use, which takes the lock that `dlclose` holds.
    drop(default_stream());
    let owner = Arc::new(Owner(default_stream().context().clone(), on_drop));
    let context: *mut c_void = owner.0.cu_ctx().cast();
    // SAFETY: the owner keeps the context alive, and with it the legacy stream.
    let stream = unsafe { Stream::__shared(owner, ptr::null_mut(), context, |it| it.0.clone()) };
    gpu_timed::set_default_stream(&stream);
}
