//! However a program ends, it gets one table and keeps its own status.

use std::{sync::mpsc, thread, time::Duration};

use gpu_timed::span;
use gpu_timed_tests::{Gpu, Rows, Scenario, apply, case, simulator, tables};

use crate::support::{Figures, assert_one_whole_table, empty, kernel, on_host, start_work};

#[apply(case)]
fn the_table_follows_a_return_from_main_with_the_context_dropped() {
    assert_one_whole_table(|| drop(start_work()), 0);
}

#[apply(case)]
fn the_table_follows_process_exit() {
    let program = || {
        let _gpu = start_work();
        std::process::exit(7);
    };
    assert_one_whole_table(program, 7);
}

#[apply(case)]
fn the_table_follows_an_exit_from_another_thread() {
    let program = || {
        let _gpu = start_work();
        thread::spawn(|| std::process::exit(3)).join().unwrap();
    };
    assert_one_whole_table(program, 3);
}

#[apply(case)]
fn the_table_follows_a_panic() {
    let program = || {
        let gpu = start_work();
        let _span = span!("unwound", stream = gpu.stream);
        panic!("the program's own");
    };
    assert_one_whole_table(program, 101);
}

#[apply(case)]
fn an_explicit_report_is_not_repeated_at_exit() {
    let program = || {
        let _gpu = start_work();
        gpu_timed::report();
        assert!(std::fs::exists("report.json").unwrap());
    };
    assert_one_whole_table(program, 0);
}

#[apply(case)]
fn a_first_span_from_before_cuda_started_does_not_lose_the_pending_work() {
    let program = || {
        on_host();
        start_work();
    };
    assert_one_whole_table(program, 0);
}

#[apply(case)]
fn calls_after_a_report_get_another_at_exit() {
    let outcome = Scenario::new(|| {
        let gpu = start_work();
        gpu_timed::report();
        kernel(&gpu, 100);
    })
    .run();
    assert_eq!((tables(&outcome.stderr), outcome.row("kernel").calls), (2, 4));
}

#[apply(case)]
fn a_program_that_makes_no_annotated_call_prints_nothing() {
    assert_eq!(Scenario::new(|| Gpu::new().spin_us(10)).run().stderr, "");
}

#[apply(case)]
fn a_span_still_open_at_exit_is_unfinished() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let _open = span!("open", stream = gpu.stream);
        kernel(&gpu, 100);
        std::process::exit(0);
    })
    .run();
    assert_eq!(outcome.row("open").counts(), (0, vec![("unfinished", 1)]));
    assert_eq!(outcome.row("kernel").counts(), (1, vec![]));
}

#[apply(case)]
fn a_kernel_that_never_ends_delays_the_exit_by_ten_seconds() {
    let outcome = Scenario::new(|| {
        on_host();
        let gpu = Gpu::new();
        let other = gpu.on_new_stream();
        let stuck = span!("stuck", stream = gpu.stream);
        gpu.spin_us(u64::MAX);
        drop(stuck);
        kernel(&other, 100);
        // This thread fills the queue, and then blocks for ever inside a span's record.
        thread::spawn(move || {
            loop {
                empty(&gpu);
            }
        });
        while simulator::counters()["full_queue_waits"] == 0 {
            thread::sleep(Duration::from_millis(5));
        }
    })
    .simulated()
    .run();
    let (report, seconds) = (outcome.report(), outcome.elapsed.as_secs_f64());
    assert_eq!(report.row("stuck").counts(), (0, vec![("unfinished", 1)]));
    assert_eq!(report.row("kernel").counts(), (1, vec![]));
    assert_eq!(report.row("empty").counts(), (0, vec![("unfinished", 511)]));
    assert_eq!((report.notes_of("unfinished").len(), tables(&outcome.stderr)), (1, 1));
    // Under 20 s shows that the two exit handlers share one limit.
    assert!((10.0..19.0).contains(&seconds), "{seconds} s");
    outcome.figure(format_args!("exit behind a kernel that never ends: {seconds:.2} s"));
}

#[apply(case)]
fn threads_that_are_parked_or_still_running_have_their_calls_reported() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let (parked, running) = (gpu.on_new_stream(), gpu.on_new_stream());
        let (done, wait) = mpsc::channel();
        let also_done = done.clone();
        thread::spawn(move || {
            (0..5).for_each(|_| kernel(&parked, 100));
            done.send(()).unwrap();
            loop {
                thread::park();
            }
        });
        thread::spawn(move || {
            (0..7).for_each(|_| empty(&running));
            also_done.send(()).unwrap();
            loop {
                empty(&running);
            }
        });
        wait.iter().take(2).for_each(drop);
    })
    .run();
    assert_eq!(outcome.row("kernel").counts(), (5, vec![]));
    assert!(outcome.row("empty").counts().0 >= 7);
    assert_eq!(tables(&outcome.stderr), 1);
    assert!(outcome.elapsed < Duration::from_secs(10), "exit waited for calls made after it began");
}

#[apply(case)]
fn a_span_in_a_thread_locals_destructor_is_harmless() {
    struct Late(Gpu);
    impl Drop for Late {
        fn drop(&mut self) {
            empty(&self.0);
        }
    }
    thread_local!(static LATE: std::cell::OnceCell<Late> = const { std::cell::OnceCell::new() });
    let report = Scenario::new(|| {
        let gpu = Gpu::new();
        let work = move || {
            LATE.with(|late| drop(late.set(Late(gpu.clone()))));
            empty(&gpu);
        };
        thread::spawn(work.clone()).join().unwrap();
        work();
    })
    .run()
    .report();
    assert_eq!(report.rows("empty").iter().map(|row| row.calls).sum::<u64>(), 4);
}

#[apply(case)]
fn a_closed_or_broken_stderr_is_harmless() {
    for broken_pipe in [false, true] {
        let outcome = Scenario::with(broken_pipe, |broken_pipe| {
            start_work();
            // SAFETY: these only rearrange this process's descriptors and signals.
            unsafe {
                libc::close(2);
                if broken_pipe {
                    let (reader, writer) = std::io::pipe().unwrap();
                    let writer = std::os::fd::IntoRawFd::into_raw_fd(writer);
                    drop(reader);
                    libc::dup2(writer, 2);
                    libc::signal(libc::SIGPIPE, libc::SIG_DFL);
                }
            }
        })
        .run();
        assert_eq!(outcome.row("kernel").counts(), (3, vec![]));
    }
}
