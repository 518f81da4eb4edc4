//! Drivers that differ from the usual: Confidential Computing, little address space, and WSL.

use gpu_timed::{Bench, ErrorKind, Timer, span};
use gpu_timed_tests::{Flaw, Gpu, Lasting, Rows, Scenario, Setting, apply, case, simulator};

use crate::support::{Figures, empty, kernel};

#[apply(case)]
fn a_negative_time_is_untimed_and_a_note_names_the_device() {
    let report = Scenario::new(|| {
        let gpu = Gpu::on_device(1);
        kernel(&gpu, 100);
        drop(gpu_timed::snapshot());
        simulator::set(Setting::Flaw(Flaw::BackwardsClock));
        (0..2).for_each(|_| kernel(&gpu, 100));
    })
    .set(Setting::Devices(2))
    .run()
    .report();
    assert_eq!(report.row("kernel").counts(), (1, vec![("negative_time", 2)]));
    assert!(report.row("kernel").gpu_total() >= 99_000);
    let [note] = report.notes_of("negative_time")[..] else { panic!("{:?}", report.notes) };
    assert!(note.contains("2 calls") && note.contains("device 1 are suspect"), "{note}");
}

#[apply(case)]
fn a_negative_time_is_an_error_for_a_timer_and_a_bench() {
    Scenario::new(|| {
        let (gpu, mut timer) = (Gpu::new(), Timer::new("step"));
        timer.time_on(&gpu.stream, || gpu.spin_us(100));
        timer.wait();
        assert_eq!((timer.last(), timer.untimed()), (None, 1));
        let of_timer = timer.error().expect("an error");
        let of_bench = Bench::new("step").on(&gpu.stream).run(|| gpu.spin_us(100)).unwrap_err();
        assert_eq!([of_timer.kind(), of_bench.kind()], [ErrorKind::Driver; 2]);
        for text in [of_timer.to_string(), of_bench.to_string()] {
            assert!(text.contains("negative time"), "{text}");
        }
    })
    .set(Setting::Flaw(Flaw::BackwardsClock))
    .run();
}

#[apply(case)]
fn a_default_pool_that_cannot_be_had_is_asked_for_once_and_the_current_one_gets_figures() {
    const OUT_OF_MEMORY: i32 = 2;
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        for _ in 0..100 {
            let _span = span!("allocates", stream = gpu.stream);
            drop(gpu.alloc_mib(8));
        }
    })
    .set(Setting::fail("cuDeviceGetDefaultMemPool", 1, OUT_OF_MEMORY, Lasting::Always))
    .run();
    assert_eq!(outcome.counters()["cuDeviceGetDefaultMemPool"], 1);
    assert_eq!(outcome.row("allocates").mib(), (8, 8, 0));
    assert_eq!(outcome.row("allocates").counts(), (100, vec![]));
    assert_eq!(outcome.report().notes_of("driver_error"), [""; 0]);
}

/// WSL holds a record back until something asks about it, and an anchor's stream gets no other work.
#[apply(case)]
fn a_timeline_anchor_is_queried_as_soon_as_it_is_recorded() {
    let program = || {
        let gpu = Gpu::new();
        let made = simulator::count(|| empty(&gpu));
        assert!(made["cuEventRecord"] > 2 && made["cuEventQuery"] > 0, "{:?}", made.calls());
    };
    Scenario::new(program).env("GPU_TIMED_OUTPUT", "timeline.trace.json").simulated().run();
}
