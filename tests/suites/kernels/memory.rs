//! Memory in this mode is the pool's plus `cuMemAlloc`'s.

use cudarc::driver::result;
use gpu_timed::{gpu_timed, span};
use gpu_timed_tests::{Gpu, MIB, Outcome, Setting, apply, case};

use crate::support::{Direct, start, traced};

/// Peak, growth and retained memory, in MiB.
#[track_caller]
fn mib(outcome: &Outcome, name: &str) -> [f64; 3] {
    let memory = outcome.row(name).memory.expect("a memory figure");
    assert_eq!(memory.source, "allocations");
    [memory.peak_bytes as i64, memory.growth_bytes as i64, memory.retained_bytes]
        .map(|it| it as f64 / MIB as f64)
}

#[apply(case)]
fn nested_peaks_add_the_pool_and_direct_allocations() {
    #[gpu_timed(stream = gpu.stream)]
    fn prove(gpu: &Gpu) {
        let _trace = Direct::mib(300);
        commit(gpu);
    }
    #[gpu_timed]
    fn commit(gpu: &Gpu) {
        let _pooled = gpu.alloc_mib(50);
        let _direct = Direct::mib(200);
    }
    let outcome = traced(|| prove(&Gpu::new())).run();
    assert_eq!(mib(&outcome, "prove"), [550.0, 550.0, 0.0]);
    assert_eq!(mib(&outcome, "commit"), [550.0, 250.0, 0.0]);
    outcome.figure("growths of 550 and 250 MiB, to the byte");
}

#[apply(case)]
fn peaks_of_the_two_kinds_at_different_times_are_not_added() {
    let outcome = traced(|| {
        let gpu = start();
        let _span = span!("in turn", stream = gpu.stream);
        drop(gpu.alloc_mib(100));
        gpu.synchronize();
        drop(Direct::mib(60));
        // SAFETY: it fails, so there is nothing to read or to free.
        assert!(unsafe { result::malloc_sync(1 << 50) }.is_err());
        std::mem::forget(Direct::mib(8));
    })
    .run();
    assert_eq!(mib(&outcome, "in turn"), [100.0, 100.0, 8.0]);
}

#[apply(case)]
fn what_was_allocated_before_the_start_counts_if_the_pool_has_it() {
    let outcome = traced(|| {
        let gpu = Gpu::new();
        let weights = gpu.alloc_mib(64);
        let unseen = Direct::mib(32);
        let _span = span!("late", stream = gpu.stream);
        drop(gpu.alloc_mib(10));
        drop(unseen);
        drop(weights);
        gpu.synchronize();
    })
    .run();
    assert_eq!(mib(&outcome, "late"), [74.0, 10.0, -64.0]);
}

#[apply(case)]
fn a_span_from_before_the_context_and_a_device_without_pools_get_figures() {
    let program = || {
        let _main = span!("main");
        let gpu = Gpu::new();
        let _span = span!("direct", stream = gpu.stream);
        drop(Direct::mib(20));
    };
    for scenario in [traced(program), traced(program).set(Setting::Pools(false))] {
        let outcome = scenario.run();
        assert_eq!(mib(&outcome, "direct"), [20.0, 20.0, 0.0]);
        assert_eq!(mib(&outcome, "main"), [20.0, 20.0, 0.0]);
    }
}

#[apply(case)]
fn the_end_of_a_context_frees_its_allocations() {
    let outcome = traced(|| {
        let gpu = start();
        let _span = span!("all", stream = gpu.stream);
        let other = Gpu::in_created_context();
        std::mem::forget(Direct::mib(40));
        drop(other);
    })
    .run();
    assert_eq!(mib(&outcome, "all"), [40.0, 40.0, 0.0]);
}
