//! Devices, contexts and streams: whose they are, and what happens when their owners go.

use std::{sync::Arc, thread};

use cudarc::driver::{CudaStream, result};
use gpu_timed::{Stream, gpu_timed, span};
use gpu_timed_tests::{Gpu, Outcome, Rows, Scenario, Setting, apply, case, simulator};

use crate::support::{Figures, empty, kernel, unnamed};

/// With handles never reused, the simulator catches every use of a dead one.
fn run_strictly(program: fn()) -> Outcome {
    Scenario::new(program).set(Setting::ReuseHandles(false)).run()
}

#[apply(case)]
fn rows_and_peaks_are_per_device() {
    let outcome = Scenario::new(|| {
        let gpus = [0, 1].map(Gpu::on_device);
        let _buffers = [gpus[0].alloc_mib(10), gpus[1].alloc_mib(30)];
        let _hold = gpus[0].hold();
        for _ in 0..4 {
            kernel(&gpus[0], 300);
            kernel(&gpus[1].on_legacy_stream(), 700);
        }
    })
    .set(Setting::Devices(2))
    .run();
    let report = outcome.report();
    assert_eq!((report.rows("kernel").len(), report.machine.devices.len()), (2, 2));
    for (device, us, mib) in [(0, 1_200, 10), (1, 2_800, 30)] {
        let row = *report.rows("kernel").iter().find(|row| row.device == Some(device)).unwrap();
        outcome.assert_time("kernel", row.gpu_total(), us, 4);
        assert_eq!(row.mib(), (mib, 0, 0));
    }
}

#[apply(case)]
fn the_current_context_is_the_same_in_and_after_a_span() {
    fn exercise(gpus: &[Gpu]) {
        let current = || (result::ctx::get_current().unwrap(), simulator::context_depth());
        let before = current();
        for gpu in gpus.iter().cycle().take(1_500) {
            let span = span!("foreign", stream = gpu.stream);
            assert_eq!(current(), before);
            drop(span);
            assert_eq!(current(), before);
        }
        gpu_timed::report();
        assert_eq!(current(), before);
    }
    for memory in ["pool", "device"] {
        let outcome = Scenario::new(|| {
            let other = Gpu::on_device(1);
            let gpus = [other.on_legacy_stream(), other.on_per_thread_stream(), other];
            let own = Gpu::new();
            exercise(&gpus);
            // This thread has no context at all.
            thread::scope(|scope| scope.spawn(|| exercise(&gpus)).join().unwrap());
            gpu_timed::shutdown();
            assert_eq!(result::ctx::get_current().unwrap(), Some(own.context().cu_ctx()));
        })
        .set(Setting::Devices(2))
        .env("GPU_TIMED_MEMORY", memory)
        .env("GPU_TIMED_OUTPUT", "report.json,timeline.trace.json")
        .run();
        assert_eq!(outcome.row("foreign").counts(), (3_000, vec![]));
    }
}

#[apply(case)]
fn a_context_that_the_body_makes_current_stays_current() {
    let outcome = Scenario::new(|| {
        let (other, gpu) = (Gpu::on_device(1), Gpu::new().on_legacy_stream());
        let _hold = gpu.hold();
        let span = span!("switching");
        gpu.spin_us(400);
        other.context().bind_to_thread().unwrap();
        drop(span);
        assert_eq!(result::ctx::get_current().unwrap(), Some(other.context().cu_ctx()));
    })
    .set(Setting::Devices(2))
    .run();
    outcome.assert_time("switching", outcome.row("switching").gpu_total(), 400, 1);
}

#[apply(case)]
fn releasing_the_last_share_of_a_stream_leaves_the_current_context_alone() {
    Scenario::new(|| {
        let (other, own) = (Gpu::on_device(1), Gpu::new());
        let span = span!("last owner", stream = other.stream);
        drop(other);
        own.context().bind_to_thread().unwrap();
        drop(span);
        assert_eq!(result::ctx::get_current().unwrap(), Some(own.context().cu_ctx()));
    })
    .set(Setting::Devices(2))
    .run();
}

#[apply(case)]
fn a_body_may_drop_or_replace_the_last_owner_of_its_stream() {
    #[gpu_timed]
    fn consume(stream: Arc<CudaStream>, gpu: &Gpu) {
        gpu.on(stream).spin_us(300);
        drop(span!("after the drop"));
    }
    #[gpu_timed]
    fn replace(stream: &mut Arc<CudaStream>, gpu: &Gpu) {
        gpu.on(stream.clone()).spin_us(500);
        *stream = gpu.on_new_stream().stream;
    }
    let outcome = run_strictly(|| {
        let gpu = Gpu::new();
        let _hold = gpu.hold();
        consume(gpu.on_new_stream().stream, &gpu);
        replace(&mut gpu.on_new_stream().stream, &gpu);
        // The program's, and the one for anchors.
        assert_eq!(simulator::counters()["live_streams"], 2, "a finished span keeps no stream");
    });
    outcome.assert_time("consume", outcome.row("consume").gpu_total(), 300, 1);
    outcome.assert_time("replace", outcome.row("replace").gpu_total(), 500, 1);
    assert_eq!(outcome.row("after the drop").counts(), (1, vec![]));
}

#[apply(case)]
fn a_leaked_guard_is_unfinished_and_never_lends_a_dead_stream() {
    #[gpu_timed]
    fn leaks(stream: &CudaStream) {
        stream.capture_status().unwrap();
        std::mem::forget(span!("leaked under a loan"));
    }
    #[gpu_timed]
    fn escapes(stream: &CudaStream) -> gpu_timed::Span<'static> {
        stream.capture_status().unwrap();
        span!("escaped")
    }
    let report = run_strictly(|| {
        let gpu = Gpu::new();
        leaks(&gpu.on_new_stream().stream);
        unnamed(&gpu, 10);
        let escaped = escapes(&gpu.on_new_stream().stream);
        unnamed(&gpu, 10);
        drop(escaped);
        std::mem::forget(span!("leaked", stream = gpu.on_new_stream().stream));
        unnamed(&gpu, 10);
        kernel(&gpu, 10);
    })
    .report();
    for name in ["leaked", "leaked under a loan"] {
        assert_eq!(report.row(name).counts(), (0, vec![("unfinished", 1)]), "{name}");
    }
    assert_eq!(["leaks", "escaped", "unnamed"].map(|name| report.row(name).calls), [1, 1, 3]);
    assert_eq!(report.row("kernel").counts(), (1, vec![]));
}

#[apply(case)]
fn guards_may_be_dropped_out_of_order() {
    let outcome = run_strictly(|| {
        let gpu = Gpu::new();
        let _hold = gpu.hold();
        let first = span!("first", stream = gpu.stream);
        gpu.spin_us(200);
        let second = span!("second");
        gpu.spin_us(300);
        drop(first);
        unnamed(&gpu, 400);
        drop(second);
        kernel(&gpu, 500);
    });
    for (name, us) in [("first", 500), ("second", 700), ("unnamed", 400), ("kernel", 500)] {
        let gpu = outcome.row(name).gpu.unwrap();
        outcome.assert_time(name, gpu.total_ns, us, 2);
        assert!(gpu.self_ns <= gpu.total_ns, "{name}");
    }
    let report = outcome.report();
    let last =
        report.tree.iter().find(|node| report.functions[node.function].name.ends_with("kernel"));
    assert_eq!(last.unwrap().parent, None);
}

#[apply(case)]
fn a_non_primary_context_may_be_dropped_with_spans_pending() {
    for reuse in [false, true] {
        let outcome = Scenario::new(|| {
            for _ in 0..3 {
                let gpu = Gpu::in_created_context();
                let _hold = gpu.hold();
                kernel(&gpu, 5_000);
                kernel(&gpu.on_legacy_stream(), 5_000);
            }
            gpu_timed::shutdown();
        })
        .set(Setting::ReuseHandles(reuse))
        .run();
        outcome.assert_time("kernel", outcome.row("kernel").gpu_total(), 30_000, 6);
        assert_eq!(["live_contexts", "live_events"].map(|of| outcome.counters()[of]), [0, 0]);
    }
}

#[apply(case)]
fn a_primary_context_known_only_by_its_handles_outlives_its_owner() {
    for guessed in [false, true] {
        let outcome = Scenario::with(guessed, |guessed| {
            let gpu = Gpu::new().on_legacy_stream();
            // SAFETY: handle 1 is always alive, and the context is a primary one.
            let raw = unsafe { Stream::from_raw(1 as _, gpu.context().cu_ctx().cast()) };
            let _hold = gpu.hold();
            let _span = if guessed { span!("raw") } else { span!("raw", stream = raw) };
            gpu.spin_us(30_000);
        })
        .run();
        outcome.assert_time("raw", outcome.row("raw").gpu_total(), 30_000, 1);
        if outcome.driver.is_simulator() {
            assert_eq!(outcome.counters()["contexts_created"], 1);
        }
    }
}

#[apply(case)]
fn a_span_does_not_consume_the_programs_pending_error() {
    Scenario::new(|| {
        let gpu = Gpu::new();
        let error = cudarc::driver::sys::CUresult::CUDA_ERROR_LAUNCH_TIMEOUT;
        gpu.context().record_err(error.result());
        empty(&gpu);
        drop(gpu_timed::snapshot());
        assert_eq!(gpu.context().check_err(), error.result());
    })
    .run();
}
