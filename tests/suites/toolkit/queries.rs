//! `memory`, `device` and `machine_info`.

use std::ptr::null_mut;

use cudarc::driver::{result, sys};
use gpu_timed::{ErrorKind, device, machine_info, memory, report::Machine, span};
use gpu_timed_tests::{
    Driver, Gpu, MIB, Rows, Scenario, Setting, apply, case, figure, in_forked_child, simulator,
};

use crate::support::{SPANS_RECORD, captured};

const CHUNK: u64 = 32 * MIB;

/// A context on device 0 that is not the primary one. cudarc's call for that varies by CUDA version.
fn create_context() -> sys::CUcontext {
    type Create = unsafe extern "C" fn(*mut sys::CUcontext, u32, i32) -> i32;
    let mut context = null_mut();
    // SAFETY: the driver is loaded already, and the signature is that of cuda.h.
    unsafe {
        let driver = libloading::Library::new("libcuda.so.1").unwrap();
        assert_eq!(driver.get::<Create>("cuCtxCreate_v2").unwrap()(&raw mut context, 0, 0), 0);
    }
    context
}

/// The error that every query of that device gives.
#[track_caller]
fn refusal(index: usize) -> (ErrorKind, String) {
    let error = device::info(index).unwrap_err();
    let others =
        [device::memory(index).err(), memory::stats(index).err(), memory::reset(index).err()];
    assert!(others.iter().all(|other| other.as_ref() == Some(&error)), "{error}: {others:?}");
    (error.kind(), error.to_string())
}

#[apply(case)]
fn the_peak_outlasts_a_span_and_a_reset_restarts_it() {
    let program = || {
        let gpu = Gpu::new();
        let _kept = gpu.alloc_mib(64);
        drop(gpu.alloc_mib(960));
        drop(span!("after", stream = gpu.stream));
        let before = memory::stats(0).unwrap();
        assert_eq!(before.peak_allocated, 1_024 * MIB);
        assert!(before.peak_reserved >= 1_024 * MIB);

        memory::reset(0).unwrap();
        let after = memory::stats(0).unwrap();
        assert_eq!([after.allocated, after.peak_allocated], [64 * MIB; 2]);
        assert!(after.reserved <= 64 * MIB + CHUNK && after.peak_reserved == after.reserved);
        assert!(after.to_string().starts_with("allocated 0.062 GiB (peak 0.062 GiB), reserved 0."));
        figure(format!("before the reset: {before}; after: {after}"));
    };
    Scenario::new(program).run();
    Scenario::new(program).set(Setting::LateFree(true)).run();
    Scenario::new(program).env("GPU_TIMED_MEMORY", "device").run();
}

#[apply(case)]
fn a_reset_trims_a_pool_that_keeps_its_memory() {
    let program = || {
        let gpu = Gpu::new();
        let (mut pool, mut keep_all) = (null_mut(), u64::MAX);
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the pointers are to a handle and to a `u64`.
        unsafe {
            sys::cuDeviceGetMemPool(&mut pool, 0).result().unwrap();
            sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut keep_all).cast())
                .result()
                .unwrap();
        }
        drop(gpu.alloc_mib(512));
        // From a thread that has no context.
        std::thread::spawn(|| memory::reset(0).unwrap()).join().unwrap();
        assert_eq!(memory::stats(0).unwrap().reserved, 0);
    };
    Scenario::new(program).run();
}

#[apply(case)]
fn a_reset_does_not_spoil_open_spans() {
    let program = || {
        let gpu = Gpu::new();
        let _outer = span!("outer", stream = gpu.stream);
        drop(gpu.alloc_mib(500));
        let _inner = span!("inner");
        drop(gpu.alloc_mib(300));
        memory::reset(0).unwrap();
        drop(gpu.alloc_mib(100));
        assert_eq!(memory::stats(0).unwrap().peak_allocated, 100 * MIB);
    };
    let outcome = Scenario::new(program).run();
    if SPANS_RECORD {
        let report = outcome.report();
        let peak = |name| report.row(name).memory.as_ref().unwrap().peak_bytes / MIB;
        assert_eq!([peak("outer"), peak("inner")], [500, 300]);
    }
}

#[apply(case)]
fn queries_leave_a_capture_whole() {
    let program = || {
        let gpu = Gpu::new().on_per_thread_stream();
        captured(&gpu, || {
            assert!(memory::stats(0).is_ok() && device::memory(0).is_ok());
            assert_eq!(memory::reset(0).unwrap_err().kind(), ErrorKind::Captured);
        });
    };
    Scenario::new(program).run();
}

#[apply(case)]
fn queries_leave_no_context_behind_and_the_current_one_in_place() {
    let program = || {
        let made = || simulator::counters()["contexts_created"];
        assert_eq!((device::count(), machine_info().devices.len()), (2, 2));
        let info = device::info(1).unwrap();
        assert_eq!(info.to_string(), "CUDA simulator, compute capability 8.9, 24.000 GiB");
        memory::reset(1).unwrap();
        assert_eq!((memory::stats(1).unwrap().peak_reserved, made()), (0, 0));
        assert_eq!(device::memory(1).unwrap().to_string(), "22.486 GiB free of 24.000 GiB");
        assert_eq!(
            [simulator::counters()["live_contexts"], simulator::context_depth() as i64],
            [0, 0]
        );

        let own = create_context();
        let before = made();
        memory::reset(0).unwrap();
        assert!(device::memory(0).is_ok() && made() == before);
        assert!(device::memory(1).is_ok());
        assert_eq!(result::ctx::get_current().unwrap(), Some(own));
        assert_eq!(simulator::counters()["live_contexts"], 1);

        assert_eq!(
            refusal(2),
            (ErrorKind::NoDevice, "no device 2: this process sees 2 devices".into())
        );
        assert_eq!(refusal(1 << 32).0, ErrorKind::NoDevice);
    };
    Scenario::new(program).set(Setting::Devices(2)).set(Setting::ForeignBytes(1 << 30)).run();
}

#[apply(case)]
fn queries_work_after_the_program_has_dropped_its_context() {
    let program = || {
        drop(Gpu::new());
        memory::reset(0).unwrap();
        assert!(device::memory(0).unwrap().free > 0);
    };
    assert_eq!(Scenario::new(program).simulated().run().counters()["live_contexts"], 0);
}

#[apply(case)]
fn what_is_missing_is_named() {
    let no_driver = || {
        let text = "no driver found (looked for libcuda.so.1)".to_owned();
        assert_eq!((device::count(), refusal(0)), (0, (ErrorKind::NoDriver, text)));
        assert!(machine_info().to_string().contains("driver: none\ndevices: none\n"));
    };
    Scenario::new(no_driver).driver(Driver::Absent).run();
    let no_device = || {
        assert_eq!((device::count(), refusal(0).0), (0, ErrorKind::NoDevice));
        assert!(machine_info().driver.is_some());
    };
    Scenario::new(no_device).set(Setting::Devices(0)).run();
    let no_pool = || {
        assert_eq!(memory::stats(0).unwrap_err().kind(), ErrorKind::NoPool);
        assert_eq!(memory::reset(0).unwrap_err().kind(), ErrorKind::NoPool);
        assert!(device::memory(0).is_ok());
    };
    Scenario::new(no_pool).set(Setting::Pools(false)).run();
}

#[apply(case)]
fn a_forked_child_may_start_cuda_only_if_its_parent_has_not() {
    let program = || {
        drop(span!("before CUDA"));
        in_forked_child(|| assert!(device::count() == 1 && memory::stats(0).is_ok()));
        assert_eq!(device::count(), 1);
        in_forked_child(|| {
            assert_eq!((device::count(), refusal(0).0), (0, ErrorKind::Forked));
            assert!(machine_info().os.is_some());
        });
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn the_machine_prints_and_serialises() {
    let program = || {
        let machine = machine_info();
        assert!(
            machine.os.is_some() && machine.rustc.as_ref().is_some_and(|it| it.starts_with("1."))
        );
        let json = serde_json::to_string(&machine).unwrap();
        assert_eq!(serde_json::from_str::<Machine>(&json).unwrap(), machine);
        print!("{machine}");
    };
    let outcome =
        Scenario::new(program).driver(Driver::Simulator11_8).env("CUDA_VISIBLE_DEVICES", "3").run();
    let end = format!(
        "gpu-timed: {}\ndriver: CUDA 11.8\n\
         device 0: CUDA simulator, compute capability 8.9, 24.000 GiB\nCUDA_VISIBLE_DEVICES: \"3\"",
        env!("CARGO_PKG_VERSION")
    );
    assert!(outcome.stdout.ends_with(&end));
}
