//! Which stream wins when there are several to choose from, and when none may be guessed.

use std::{sync::Arc, thread};

use cudarc::driver::{CudaSlice, CudaStream};
use gpu_timed::{Stream, StreamSource, gpu_timed, report::StreamChoice, span};
use gpu_timed_tests::{Gpu, Rows, Scenario, apply, case};

use crate::support::{Figures, empty, kernel, unnamed};

#[track_caller]
fn assert_no_guess(program: fn(), reason: &str) {
    let report = Scenario::new(program).run().report();
    let row = report.row("unnamed");
    assert_eq!((row.counts(), &row.gpu), ((0, vec![(reason, 1)]), &None));
    assert_eq!((row.host_count(), report.notes_of(reason).len()), (1, 1));
}

#[apply(case)]
fn a_guess_among_several_streams_gives_no_figure() {
    let program = || {
        let gpu = Gpu::new();
        let other = gpu.on_new_stream();
        empty(&gpu);
        empty(&other);
        unnamed(&gpu, 100);
    };
    assert_no_guess(program, "no_stream");
}

#[apply(case)]
fn a_guess_gives_no_figure_if_the_call_names_another_stream() {
    let program = || {
        let gpu = Gpu::new();
        let _guess = span!("unnamed");
        kernel(&gpu, 100);
    };
    assert_no_guess(program, "no_stream");
}

#[apply(case)]
fn a_guess_never_uses_a_stream_that_is_gone_though_its_handle_is_reused() {
    let program = || {
        let gpu = Gpu::new();
        empty(&gpu.on_new_stream());
        unnamed(&gpu.on_new_stream(), 100);
    };
    assert_no_guess(program, "no_stream");
}

#[apply(case)]
fn a_guess_never_uses_a_stream_that_was_only_lent() {
    #[gpu_timed]
    fn borrow(stream: &CudaStream) {
        stream.capture_status().unwrap();
    }
    let program = || {
        let gpu = Gpu::new();
        borrow(&gpu.stream);
        unnamed(&gpu, 100);
    };
    assert_no_guess(program, "no_stream");
}

#[apply(case)]
fn a_stream_that_was_lent_and_then_shared_can_be_guessed() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        drop(span!("lent", stream = &*gpu.stream));
        empty(&gpu);
        unnamed(&gpu, 100);
    })
    .run();
    assert_eq!(outcome.row("unnamed").counts(), (1, vec![]));
}

#[apply(case)]
fn a_guess_in_a_context_that_cannot_be_kept_alive_is_unsupported() {
    let program = || {
        let gpu = Gpu::in_created_context();
        unnamed(&gpu.on_legacy_stream(), 100);
    };
    assert_no_guess(program, "unsupported");
}

#[apply(case)]
fn a_stream_outranks_a_buffer_and_a_stray_buffer_gets_a_note() {
    #[gpu_timed]
    fn both(buffer: &CudaSlice<u8>, stream: &Arc<CudaStream>, gpu: &Gpu) {
        assert!(!buffer.is_empty());
        gpu.on(stream.clone()).spin_us(700);
    }
    #[gpu_timed]
    fn buffer_only(buffer: &CudaSlice<u8>) {
        assert!(!buffer.is_empty());
    }
    for stray in [false, true] {
        let outcome = Scenario::with(stray, |stray| {
            let gpu = Gpu::new();
            let buffer = gpu.on_new_stream().alloc_mib(1);
            let _hold = gpu.hold();
            let _outer = span!("outer", stream = gpu.stream);
            both(&buffer, &gpu.stream, &gpu);
            if stray {
                buffer_only(&buffer);
            }
        })
        .run();
        outcome.assert_time("both", outcome.row("both").gpu_total(), 700, 1);
        assert_eq!(outcome.report().notes_of("buffer_stream").len(), usize::from(stray));
    }
}

#[apply(case)]
fn the_enclosing_span_outranks_the_default_which_is_one_threads_own() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let other = gpu.on_new_stream();
        gpu_timed::set_default_stream(&other.stream);
        thread::spawn(|| drop(span!("elsewhere"))).join().unwrap();
        let _hold = gpu.hold();
        let _outer = span!("outer", stream = gpu.stream);
        unnamed(&gpu, 600);
    })
    .run();
    outcome.assert_time("inner", outcome.row("unnamed").gpu_total(), 600, 1);
    let elsewhere = outcome.row("elsewhere");
    assert_eq!((elsewhere.counts(), elsewhere.stream), ((0, vec![("no_device", 1)]), None));
}

#[apply(case)]
fn a_value_on_the_cpu_passes_the_choice_on_but_is_never_guessed() {
    struct OnCpu(u64);
    impl StreamSource for OnCpu {
        fn gpu_stream(&self) -> Option<Stream> {
            None
        }
    }
    #[gpu_timed]
    fn add(value: &OnCpu) -> u64 {
        value.0 + 1
    }
    let report = Scenario::new(|| {
        let gpu = Gpu::new();
        empty(&gpu);
        add(&OnCpu(1));
        let _outer = span!("outer", stream = gpu.stream);
        add(&OnCpu(2));
    })
    .run()
    .report();
    let mut rows: Vec<_> =
        report.rows("add").iter().map(|row| (row.device, row.counts())).collect();
    rows.sort();
    assert_eq!(rows, [(None, (0, vec![("no_device", 1)])), (Some(0), (1, vec![]))]);
}

#[apply(case)]
fn a_row_gives_the_weakest_source_that_its_calls_used() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        gpu_timed::set_default_stream(&gpu.stream);
        unnamed(&gpu, 10);
        let _outer = span!("outer", stream = gpu.stream);
        unnamed(&gpu, 10);
    })
    .run();
    assert_eq!(outcome.row("unnamed").stream, Some(StreamChoice::Default));
}
