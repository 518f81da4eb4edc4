//! Who holds a device's memory, and where it was refused.

use std::{mem::forget, thread};

use cudarc::driver::{CudaSlice, DriverError};
use gpu_timed::{gpu_timed, span};
use gpu_timed_tests::{Gpu, MIB, Outcome, Rows, Scenario, Setting, apply, case};

use crate::support::{Direct, start, traced};

#[track_caller]
fn assert_line(outcome: &Outcome, line: &str) {
    let text = Vec::from_iter(outcome.stderr.split_whitespace()).join(" ");
    assert!(text.contains(line), "{line}");
}

#[apply(case)]
fn a_leak_is_told_from_a_temporary_of_the_same_size() {
    #[gpu_timed]
    fn loss(gpu: &Gpu) -> CudaSlice<u8> {
        gpu.alloc_mib(2)
    }
    #[gpu_timed]
    fn log_metrics(gpu: &Gpu) {
        forget(gpu.alloc_mib(2));
    }
    let outcome = traced(|| {
        let gpu = start();
        for _ in 0..50 {
            let _step = span!("step", stream = gpu.stream);
            let _loss = loss(&gpu);
            log_metrics(&gpu);
        }
    })
    .run();
    let held = |name| outcome.row(name).held_bytes.zip(outcome.row(name).held_at_peak_bytes);
    let expected = [(100 * MIB, 100 * MIB), (0, 2 * MIB), (0, 0)];
    assert_eq!(["log_metrics", "loss", "step"].map(held), expected.map(Some));
    assert_line(&outcome, "Left allocated: 100 MiB by log_metrics");
}

#[apply(case)]
fn the_lists_have_what_came_earlier_or_in_no_span_and_outlast_a_reset() {
    let outcome = traced(|| {
        let gpu = Gpu::new();
        forget(gpu.alloc_mib(64));
        let input = gpu.alloc_mib(30);
        let load = span!("load", stream = gpu.stream);
        forget(Direct::mib(16));
        drop((Direct::mib(500), input));
        gpu.synchronize();
        drop(load);
        let json = serde_json::to_value(gpu_timed::snapshot()).unwrap();
        assert_eq!(json["memory"][0]["peak_bytes"], 610 * MIB);
        gpu_timed::reset();
        forget(gpu.alloc_mib(8));
        let _span = span!("scratch", stream = gpu.stream);
        let scratch = gpu.alloc_mib(4);
        thread::spawn(|| drop(scratch)).join().unwrap();
    })
    .run();
    let lasting =
        "64.0 MiB from before the first annotated call, 16.0 MiB by load, 8.00 MiB outside spans";
    assert_line(&outcome, &format!("Held at the peak: {lasting}, 4.00 MiB by scratch"));
    assert_line(&outcome, &format!("Left allocated: {lasting}"));
}

#[apply(case)]
fn a_refusal_that_the_program_handles_is_named_with_its_size_and_its_path() {
    #[gpu_timed(name = "logits")]
    fn logits(gpu: &Gpu, bytes: usize) -> Result<CudaSlice<u8>, DriverError> {
        // SAFETY: nothing reads the memory.
        unsafe { gpu.stream.alloc(bytes) }
    }
    let outcome = traced(|| {
        let gpu = start();
        let _weights = (Direct::mib(1_000), gpu.alloc_mib(24));
        let serve = |request: usize| {
            let _span = span!("serve", stream = gpu.stream);
            assert_eq!(logits(&gpu, [1 << 20, 12 << 30][request % 2]).is_err(), request % 2 == 1);
        };
        serve(1);
        gpu_timed::reset();
        (0..10).for_each(serve);
    })
    .simulated()
    .set(Setting::DeviceBytes(8 << 30))
    .run();
    let report = outcome.report();
    let [failed] = &report.failed_allocations[..] else {
        panic!("{:?}", report.failed_allocations)
    };
    assert_eq!([failed.bytes, failed.in_use_bytes, failed.count], [12 << 30, 1 << 30, 5]);
    assert_eq!(failed.reserved_bytes, Some(1_032 * MIB));
    assert_eq!(&report.functions[failed.function.unwrap()], report.row("logits"));
    assert_line(
        &outcome,
        "Out of memory on GPU 0: 12.0 GiB was refused in serve > logits (the latest of 5 there)",
    );
}

#[apply(case)]
fn prometheus_has_the_memory_in_use_and_reserved_in_both_modes() {
    let program = || {
        let gpu = Gpu::new();
        drop(span!("start", stream = gpu.stream));
        // No span ends after these, so they are read for the report.
        forget((gpu.alloc_mib(40), Direct::mib(100)));
    };
    for (scenario, direct_mib) in [(Scenario::new(program), 0), (traced(program), 100)] {
        let page = scenario.simulated().env("GPU_TIMED_OUTPUT", "all.prom").run().file("all.prom");
        for (gauge, pooled_mib) in [("in_use", 40), ("reserved", 64)] {
            let name = format!("gpu_timed_memory_{gauge}_bytes{{");
            let line = page.lines().find(|line| line.starts_with(&name)).expect(&page);
            assert!(line.ends_with(&format!(" {}", (pooled_mib + direct_mib) * MIB)), "{line}");
        }
    }
}
