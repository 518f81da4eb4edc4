//! The host's time for each driver call.

use std::{ptr::null_mut, time::Instant};

use cudarc::driver::sys::{self, CUmemPool_attribute as Attribute, CUresult};
use gpu_timed_tests::Gpu;

use super::print_figure;
use crate::{
    events::{elapsed_ms, mark, record},
    rounds::median,
};

const ROUNDS: usize = 31;
/// Few enough that a stream's queue does not fill.
const CALLS: usize = 256;

fn mean_ns(mut call: impl FnMut(usize)) -> f64 {
    let start = Instant::now();
    (0..CALLS).for_each(&mut call);
    start.elapsed().as_nanos() as f64 / CALLS as f64
}

fn time(gpu: &Gpu, name: &str, mut call: impl FnMut()) {
    let round = |_| {
        gpu.synchronize();
        mean_ns(|_| call())
    };
    print_figure(&format!("host ns: {name}"), median((0..ROUNDS).map(round).collect()));
}

#[track_caller]
fn check(code: CUresult) {
    code.result().expect("the driver call");
}

pub fn measure(gpu: &Gpu) {
    creating_events();
    using_events(gpu);
    streams_and_contexts(gpu);
    // SAFETY: the pointer is to two sizes.
    time(gpu, "cuMemGetInfo", || check(unsafe { sys::cuMemGetInfo_v2(&mut 0, &mut 0) }));
    if gpu.context().attribute(sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)
        == Ok(1)
    {
        pools(gpu);
    }
}

fn creating_events() {
    let mut events: [sys::CUevent; CALLS] = [null_mut(); CALLS];
    // SAFETY: a context is current, and each event is destroyed once after it is created.
    let round = |_| unsafe {
        let create_ns = mean_ns(|index| check(sys::cuEventCreate(&raw mut events[index], 0)));
        (create_ns, mean_ns(|index| check(sys::cuEventDestroy_v2(events[index]))))
    };
    let (create_ns, destroy_ns) = (0..ROUNDS).map(round).unzip();
    print_figure("host ns: cuEventCreate", median(create_ns));
    print_figure("host ns: cuEventDestroy", median(destroy_ns));
}

fn using_events(gpu: &Gpu) {
    let events = Vec::from_iter((0..CALLS).map(|_| mark(&gpu.stream)));
    let mut in_turn = events.iter().cycle();
    let mut next = || in_turn.next().expect("a cycle has no end");
    for (name, gpu) in [
        ("cuEventRecord", gpu),
        ("cuEventRecord, legacy stream", &gpu.on_legacy_stream()),
        ("cuEventRecord, per-thread stream", &gpu.on_per_thread_stream()),
    ] {
        time(gpu, name, || record(next(), &gpu.stream));
        gpu.synchronize();
    }
    // SAFETY: the event is alive.
    time(gpu, "cuEventQuery", || check(unsafe { sys::cuEventQuery(next().cu_event()) }));
    time(gpu, "cuEventElapsedTime", || _ = elapsed_ms(next(), next()));

    let busy = gpu.on_new_stream();
    busy.spin_us(100_000);
    let unfinished = mark(&busy.stream);
    // SAFETY: the event is alive.
    let query = || _ = unsafe { sys::cuEventQuery(unfinished.cu_event()) };
    time(gpu, "cuEventQuery, unfinished", query);
    busy.synchronize();
}

fn streams_and_contexts(gpu: &Gpu) {
    let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    let mut context: sys::CUcontext = null_mut();
    time(gpu, "cuLaunchKernel, through cudarc", || gpu.spin_us(0));
    // SAFETY: the stream is alive, and each pointer is to a value of the type that the call writes.
    // The mode is exchanged an even number of times, which restores it.
    unsafe {
        time(gpu, "cuStreamIsCapturing", || {
            check(sys::cuStreamIsCapturing(gpu.stream.cu_stream(), &mut status))
        });
        time(gpu, "cuThreadExchangeStreamCaptureMode", || {
            check(sys::cuThreadExchangeStreamCaptureMode(&mut mode))
        });
        time(gpu, "cuCtxGetCurrent", || check(sys::cuCtxGetCurrent(&mut context)));
    }
}

fn pools(gpu: &Gpu) {
    let _in_use = gpu.alloc_mib(1);
    let mut pool: sys::CUmemoryPool = null_mut();
    let mut bytes: u64 = 0;
    let high_mark = Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH;
    // SAFETY: the pool is the device's own, its marks are `u64`s, and nothing uses the buffer.
    unsafe {
        time(gpu, "cuDeviceGetMemPool", || check(sys::cuDeviceGetMemPool(&mut pool, 0)));
        time(gpu, "cuMemPoolGetAttribute", || {
            check(sys::cuMemPoolGetAttribute(pool, high_mark, (&raw mut bytes).cast()))
        });
        bytes = 0;
        time(gpu, "cuMemPoolSetAttribute", || {
            check(sys::cuMemPoolSetAttribute(pool, high_mark, (&raw mut bytes).cast()))
        });
        time(gpu, "cuMemAllocAsync and cuMemFreeAsync", || {
            let mut address: sys::CUdeviceptr = 0;
            check(sys::cuMemAllocAsync(&mut address, 1 << 20, gpu.stream.cu_stream()));
            check(sys::cuMemFreeAsync(address, gpu.stream.cu_stream()));
        });
    }
}
