//! Memory peaks: from the pool's mark, from sampling the device, and from a program's own source.

use std::{
    sync::{
        Barrier,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
};

use cudarc::driver::{CudaSlice, result, sys};
use gpu_timed::{MemoryReading, MemorySource, gpu_timed, span};
use gpu_timed_tests::{Gpu, MIB, Rows, Scenario, Setting, apply, case};

use crate::support::{Figures, empty, kernel};

#[gpu_timed(stream = gpu.stream)]
fn scratch(gpu: &Gpu, mib: u64) {
    drop(gpu.alloc_mib(mib));
}

#[gpu_timed(stream = gpu.stream)]
fn produce(gpu: &Gpu, mib: u64) -> CudaSlice<u8> {
    let _temporary = gpu.alloc_mib(5);
    gpu.alloc_mib(mib)
}

#[apply(case)]
fn peaks_are_exact_under_nesting() {
    let report = Scenario::new(|| {
        let gpu = Gpu::new();
        drop(gpu.alloc_mib(900));
        let _weights = gpu.alloc_mib(64);
        let outer = span!("outer", stream = gpu.stream);
        // The outer peak comes before the inner spans reset the mark.
        drop(gpu.alloc_mib(300));
        scratch(&gpu, 100);
        scratch(&gpu, 40);
        let [first, _second] = [16, 8].map(|mib| produce(&gpu, mib));
        let release = span!("release");
        drop(first);
        drop(release);
        drop(outer);
        // This one is set inside a child, and a later child resets the mark.
        let wrapper = span!("wrapper", stream = gpu.stream);
        let child = span!("child");
        drop((gpu.alloc_mib(400), child));
        empty(&gpu);
        drop(wrapper);
        // And this one comes after the inner spans.
        let _late = span!("late", stream = gpu.stream);
        empty(&gpu);
        drop(gpu.alloc_mib(200));
    })
    .run()
    .report();
    assert_eq!(report.row("outer").mib(), (364, 300, 8));
    assert_eq!(report.row("scratch").mib(), (164, 100, 0));
    assert_eq!(report.row("produce").mib(), (93, 21, 24));
    assert_eq!(report.row("release").mib(), (88, 0, -16));
    assert_eq!(report.row("empty").mib(), (72, 0, 0));
    assert_eq!(report.row("wrapper").mib(), (472, 400, 0));
    assert_eq!(report.row("late").mib(), (272, 200, 0));
    let memory = report.row("scratch").memory.as_ref().unwrap();
    assert_eq!((memory.source.as_str(), memory.count, memory.overlapped), ("pool", 2, false));
}

#[apply(case)]
fn a_peak_inside_a_span_without_memory_still_reaches_its_parent() {
    let report = Scenario::new(|| {
        let gpu = Gpu::new();
        let _outer = span!("outer", stream = gpu.stream);
        let _inner = span!("inner", memory = false);
        drop(gpu.alloc_mib(48));
    })
    .run()
    .report();
    assert_eq!((report.row("outer").mib(), &report.row("inner").memory), ((48, 48, 0), &None));
}

#[apply(case)]
fn another_threads_span_cannot_hide_a_peak_and_both_are_marked() {
    let report = Scenario::new(|| {
        let gpu = Gpu::new();
        let other = gpu.on_new_stream();
        let turn = Barrier::new(2);
        thread::scope(|scope| {
            scope.spawn(|| {
                let _span = span!("long", stream = other.stream);
                drop(other.alloc_mib(500));
                turn.wait();
                turn.wait();
            });
            turn.wait();
            scratch(&gpu, 20);
            turn.wait();
        });
        empty(&gpu);
    })
    .run()
    .report();
    assert_eq!(
        (report.row("long").mib(), report.row("scratch").mib()),
        ((500, 500, 0), (20, 20, 0))
    );
    let overlapped = |name| report.row(name).memory.as_ref().unwrap().overlapped;
    assert_eq!(["long", "scratch", "empty"].map(overlapped), [true, true, false]);
}

#[apply(case)]
fn a_device_without_pools_still_has_times() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        scratch(&gpu, 10);
        let _hold = gpu.hold();
        kernel(&gpu, 800);
    })
    .set(Setting::Pools(false))
    .run();
    let report = outcome.report();
    outcome.assert_time("kernel", report.row("kernel").gpu_total(), 800, 1);
    assert_eq!(report.row("scratch").memory, None);
    assert!(
        matches!(report.notes_of("no_pool")[..], [text] if text.contains("GPU_TIMED_MEMORY=device"))
    );
    assert!(report.notes_of("driver_error").is_empty());
}

fn allocate_outside_the_pool(mib: u64) -> u64 {
    // SAFETY: nothing reads the memory.
    unsafe { result::malloc_sync((mib * MIB) as usize) }.unwrap()
}

#[apply(case)]
fn a_pool_that_was_never_used_gives_no_figure() {
    let report = Scenario::new(|| {
        let gpu = Gpu::new();
        let _span = span!("plain", stream = gpu.stream);
        allocate_outside_the_pool(100);
    })
    .run()
    .report();
    assert_eq!((&report.row("plain").memory, report.notes.len()), (&None, 0));
}

#[apply(case)]
fn what_a_device_holds_outside_the_pool_is_in_its_account() {
    let [little, much] = [2, 8_000].map(|outside_mib| {
        let outcome = Scenario::with(outside_mib, |outside_mib| {
            let gpu = Gpu::new();
            allocate_outside_the_pool(outside_mib);
            scratch(&gpu, 10);
        });
        let memory = &outcome.simulated().run().json("report.json")["memory"][0];
        memory["device_bytes"].as_u64().unwrap() - memory["reserved_bytes"].as_u64().unwrap()
    });
    assert_eq!(much - little, 7_998 << 20);
}

#[apply(case)]
fn device_mode_samples_at_entries_and_exits() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let _outer = span!("outer", stream = gpu.stream);
        let temporary = allocate_outside_the_pool(200);
        empty(&gpu);
        // SAFETY: nothing else frees it.
        unsafe { result::free_sync(temporary) }.unwrap();
        allocate_outside_the_pool(50);
    })
    .env("GPU_TIMED_MEMORY", " Device ")
    .simulated()
    .run();
    let outer = outcome.row("outer");
    assert_eq!(outer.mib(), (outcome.row("empty").mib().0, 200, 50));
    assert_eq!(outer.memory.unwrap().source, "device");
}

#[apply(case)]
fn memory_off_asks_the_driver_nothing_about_memory() {
    let outcome =
        Scenario::new(|| scratch(&Gpu::new(), 10)).env("GPU_TIMED_MEMORY", "off").simulated().run();
    assert_eq!(
        (outcome.row("scratch").counts(), outcome.row("scratch").memory),
        ((1, vec![]), None)
    );
    let calls = ["cuMemPoolGetAttribute", "cuMemPoolSetAttribute", "cuMemGetInfo_v2"];
    assert_eq!(calls.map(|call| outcome.counters()[call]), [0; 3]);
}

#[apply(case)]
fn a_program_with_its_own_allocator_supplies_the_figures() {
    static USED: AtomicU64 = AtomicU64::new(0);
    static PEAK: AtomicU64 = AtomicU64::new(0);
    struct Arena;
    impl MemorySource for Arena {
        fn read(&self, device: u32) -> Option<MemoryReading> {
            let used = USED.load(Relaxed);
            (device == 0).then(|| MemoryReading::new(used, PEAK.swap(used, Relaxed)))
        }
    }
    fn use_mib(mib: u64) {
        USED.store(mib * MIB, Relaxed);
        PEAK.fetch_max(mib * MIB, Relaxed);
    }
    let report = Scenario::new(|| {
        gpu_timed::set_memory_source(Arena);
        let gpu = Gpu::new();
        [900, 10].into_iter().for_each(use_mib);
        let _outer = span!("outer", stream = gpu.stream);
        [70, 20].into_iter().for_each(use_mib);
        let _inner = span!("inner");
        [50, 25].into_iter().for_each(use_mib);
    })
    .run()
    .report();
    assert_eq!((report.row("outer").mib(), report.row("inner").mib()), ((70, 60, 15), (50, 30, 5)));
    assert_eq!(report.row("inner").memory.as_ref().unwrap().source, "custom");
}

#[apply(case)]
fn a_source_that_makes_annotated_calls_and_then_panics_costs_only_its_figures() {
    struct Unruly;
    impl MemorySource for Unruly {
        fn read(&self, _: u32) -> Option<MemoryReading> {
            drop(span!("inside the source"));
            panic!("the source's own");
        }
    }
    let report = Scenario::new(|| {
        gpu_timed::set_memory_source(Unruly);
        let gpu = Gpu::new();
        (0..3).for_each(|_| empty(&gpu));
    })
    .run()
    .report();
    assert_eq!((report.row("empty").counts(), &report.row("empty").memory), ((3, vec![]), &None));
    assert_eq!(report.notes_of("memory_source").len(), 1);
}

/// Makes a new pool the one that device 0 allocates from.
pub fn switch_to_new_pool() -> sys::CUmemoryPool {
    // SAFETY: the properties start with the allocation type, no handle types, and the location,
    // and zero is valid for the rest.
    unsafe {
        let mut properties = std::mem::MaybeUninit::<sys::CUmemPoolProps>::zeroed();
        properties.as_mut_ptr().cast::<[i32; 4]>().write([1, 0, 1, 0]);
        let mut pool = std::ptr::null_mut();
        sys::cuMemPoolCreate(&mut pool, properties.as_ptr()).result().unwrap();
        sys::cuDeviceSetMemPool(0, pool).result().unwrap();
        pool
    }
}

#[apply(case)]
fn peaks_come_from_the_current_pool() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let _in_the_default_pool = gpu.alloc_mib(300);
        switch_to_new_pool();
        scratch(&gpu, 24);
    })
    .run();
    assert_eq!(outcome.row("scratch").mib(), (24, 24, 0));
}

#[apply(case)]
fn a_change_of_pool_is_noticed_within_a_batch() {
    let report = Scenario::new(|| {
        let gpu = Gpu::new();
        scratch(&gpu, 1);
        switch_to_new_pool();
        (0..2_000).for_each(|_| empty(&gpu));
        let _span = span!("after", stream = gpu.stream);
        drop(gpu.alloc_mib(24));
    })
    .run()
    .report();
    assert_eq!(
        (report.row("after").mib(), report.notes_of("pool_changed").len()),
        ((24, 24, 0), 1)
    );
}

#[apply(case)]
fn a_pool_may_be_destroyed_between_spans_or_during_one() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let pool = switch_to_new_pool();
        // SAFETY: nothing is left in it.
        let destroy = |pool| unsafe { sys::cuMemPoolDestroy(pool) }.result().unwrap();
        scratch(&gpu, 24);
        destroy(pool);
        drop(produce(&gpu, 8));
        let pool = switch_to_new_pool();
        (0..100).for_each(|_| empty(&gpu));
        let _span = span!("destroys its pool", stream = gpu.stream);
        destroy(pool);
    })
    .simulated()
    .run();
    assert_eq!(
        ["scratch", "produce"].map(|name| outcome.row(name).mib()),
        [(24, 24, 0), (13, 13, 8)]
    );
    let row = outcome.row("destroys its pool");
    assert_eq!((row.counts(), &row.memory), ((1, vec![]), &None));
}

#[apply(case)]
fn a_change_of_pool_just_before_the_end_still_gets_its_note() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        scratch(&gpu, 8);
        let _span = span!("changes the pool", stream = gpu.stream);
        switch_to_new_pool();
    })
    .run();
    assert_eq!(outcome.report().notes_of("pool_changed").len(), 1);
}

#[apply(case)]
fn a_source_may_ask_the_toolkit_and_the_runtime() {
    struct PoolAndArena;
    impl MemorySource for PoolAndArena {
        fn read(&self, device: u32) -> Option<MemoryReading> {
            gpu_timed::reset();
            let used = gpu_timed::memory::stats(device as usize).ok()?.allocated + 100 * MIB;
            Some(MemoryReading::new(used, used))
        }
    }
    let outcome = Scenario::new(|| {
        gpu_timed::set_memory_source(PoolAndArena);
        let gpu = Gpu::new();
        let span = span!("allocates", stream = gpu.stream);
        let _buffer = gpu.alloc_mib(8);
        drop(span);
    })
    .limit(std::time::Duration::from_secs(30))
    .run();
    assert_eq!(outcome.row("allocates").mib(), (108, 8, 8));
}
