//! `snapshot`, `reset` and `shutdown`.

use std::{
    sync::{
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use cudarc::driver::sys;
use gpu_timed::span;
use gpu_timed_tests::{Gpu, Rows, Scenario, Setting, apply, case, simulator, tables};

use crate::support::{Figures, empty, kernel, on_host, start_work, unnamed};

#[apply(case)]
fn a_device_reset_is_safe_after_shutdown() {
    let outcome = Scenario::new(|| {
        let gpu = start_work();
        gpu_timed::set_default_stream(&gpu.stream);
        let (ready, wait) = mpsc::channel();
        let other = gpu.on_new_stream();
        thread::spawn(move || {
            empty(&other);
            drop(other);
            ready.send(()).unwrap();
            loop {
                thread::park();
            }
        });
        wait.recv().unwrap();
        gpu_timed::shutdown();
        drop(gpu);
        if simulator::is_present() {
            let left = simulator::counters();
            assert_eq!(["live_events", "live_streams", "live_contexts"].map(|of| left[of]), [0; 3]);
        }
        // SAFETY: the program holds nothing of the context.
        unsafe { sys::cuDevicePrimaryCtxReset_v2(0) }.result().unwrap();
        on_host();
    })
    .env("GPU_TIMED_OUTPUT", "stderr,report.json,timeline.trace.json")
    .run();
    assert_eq!((tables(&outcome.stderr), outcome.row("kernel").counts()), (1, (3, vec![])));
    assert!(outcome.report().rows("on_host").is_empty());
}

#[apply(case)]
fn recording_starts_afresh_after_a_shutdown_and_a_reset() {
    let outcome = Scenario::new(|| {
        let gpu = start_work();
        let open = span!("across the reset", stream = gpu.on_legacy_stream().stream);
        gpu_timed::shutdown();
        drop(gpu);
        // SAFETY: the program holds no stream, module or memory of the context.
        unsafe { sys::cuDevicePrimaryCtxReset_v2(0) }.result().unwrap();
        drop(open);
        gpu_timed::set_enabled(true);
        let gpu = Gpu::new();
        let _hold = gpu.hold();
        let _span = span!("afresh", stream = gpu.stream);
        gpu.spin_us(900);
    })
    .run();
    outcome.assert_time("afresh", outcome.row("afresh").gpu_total(), 900, 1);
}

#[apply(case)]
fn a_snapshot_waits_for_the_work_in_flight_but_not_for_open_spans() {
    Scenario::new(|| {
        let gpu = start_work();
        let _open = span!("open", stream = gpu.stream);
        let started = Instant::now();
        let report = gpu_timed::snapshot();
        assert!(started.elapsed() < Duration::from_secs(9));
        assert_eq!(report.row("kernel").counts(), (3, vec![]));
        assert_eq!(report.row("open").counts(), (0, vec![("unfinished", 1)]));
    })
    .run();
}

#[apply(case)]
fn a_reset_forgets_finished_and_pending_calls() {
    let outcome = Scenario::new(|| {
        let gpu = start_work();
        on_host();
        drop(gpu_timed::snapshot());
        let hold = gpu.hold();
        let other = gpu.clone();
        thread::spawn(move || kernel(&other, 5_000)).join().unwrap();
        kernel(&gpu, 5_000);
        gpu_timed::reset();
        kernel(&gpu, 700);
        drop(hold);
    })
    .run();
    let report = outcome.report();
    assert_eq!((report.row("kernel").counts(), report.rows("on_host").len()), ((1, vec![]), 0));
    outcome.assert_time("kernel", report.row("kernel").gpu_total(), 700, 1);
}

#[apply(case)]
fn shutdowns_and_resets_may_race_with_spans_on_other_threads() {
    let outcome = Scenario::new(|| {
        let stop = AtomicBool::new(false);
        let work = || {
            while !stop.load(Relaxed) {
                let gpu = Gpu::in_created_context();
                for gpu in [gpu.on_legacy_stream(), gpu] {
                    let _outer = span!("outer", stream = gpu.stream);
                    let _buffer = gpu.alloc_mib(1);
                    (0..20).for_each(|_| unnamed(&gpu, 1));
                }
                thread::sleep(Duration::from_micros(200));
            }
        };
        thread::scope(|scope| {
            (0..3).for_each(|_| drop(scope.spawn(work)));
            for round in 0..150 {
                thread::sleep(Duration::from_millis(1));
                gpu_timed::snapshot().assert_balanced();
                if round % 3 == 0 {
                    gpu_timed::reset()
                } else {
                    gpu_timed::shutdown()
                }
                gpu_timed::set_enabled(true);
            }
            stop.store(true, Relaxed);
        });
        gpu_timed::shutdown();
    })
    .set(Setting::ReuseHandles(false))
    .set(Setting::DeviceBytes(1 << 50))
    .env("GPU_TIMED_OUTPUT", "report.json,timeline.trace.json")
    .run();
    assert_eq!(outcome.report().notes_of("driver_error"), [""; 0]);
    let left = ["live_events", "live_streams", "live_contexts"].map(|of| outcome.counters()[of]);
    assert_eq!(left, [0; 3]);
}

#[apply(case)]
fn a_span_that_is_open_at_a_reset_is_forgotten_but_still_names_the_stream() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let _hold = gpu.hold();
        let _outer = span!("outer", stream = gpu.stream);
        unnamed(&gpu, 5_000);
        gpu_timed::reset();
        unnamed(&gpu, 600);
    })
    .run();
    outcome.assert_time("inner", outcome.row("unnamed").gpu_total(), 600, 1);
    assert!(outcome.report().rows("outer").is_empty());
}

#[apply(case)]
fn a_span_that_was_open_at_a_shutdown_does_not_hide_the_next_default_stream() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let _whole = span!("whole", stream = gpu.stream);
        gpu_timed::shutdown();
        gpu_timed::set_enabled(true);
        gpu_timed::set_default_stream(&gpu.stream);
        drop(span!("after"));
    })
    .run();
    assert_eq!(outcome.row("after").counts(), (1, vec![]));
}

#[apply(case)]
fn a_report_that_is_stuck_on_a_full_pipe_does_not_keep_the_process_alive() {
    Scenario::new(|| {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(&writer);
        // SAFETY: the descriptor is open, and stderr is nobody else's.
        let capacity = unsafe {
            libc::dup2(descriptor, libc::STDERR_FILENO);
            libc::fcntl(descriptor, libc::F_GETPIPE_SZ)
        };
        std::io::Write::write_all(&mut writer, &vec![0; capacity as usize]).unwrap();
        std::mem::forget(reader);
        drop(span!("work"));
        std::thread::spawn(gpu_timed::report);
        // The file is written just before the table.
        while !std::path::Path::new("report.json").exists() {
            std::thread::yield_now();
        }
        drop(span!("more work"));
        std::process::exit(7);
    })
    .limit(std::time::Duration::from_secs(40))
    .run_to_status(7);
}
