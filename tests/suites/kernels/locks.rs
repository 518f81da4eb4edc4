//! The program's allocator can stop a thread, or call the driver, while the runtime holds a lock.

use std::{thread, time::Duration};

use gpu_timed::span;
use gpu_timed_tests::{apply, case};

use crate::{
    allocator::INTERRUPTION,
    support::{Work, kernel, start, traced},
};

#[apply(case)]
fn a_thread_that_gets_stuck_in_a_callback_during_the_exit_does_not_stop_it() {
    let outcome = traced(|| {
        let gpu = start();
        let other = gpu.on_new_stream();
        kernel(&gpu, 10);
        gpu.spin_us(2_000_000);
        thread::spawn(move || {
            // It keeps this thread's buffer from going back.
            other.spin_dependent_us(5_000_000);
            thread::sleep(Duration::from_millis(500));
            // A launch allocates nothing itself, so the next allocation is in one of our callbacks.
            INTERRUPTION.set(Some(|| thread::sleep(Duration::MAX)));
            loop {
                other.spin_dependent_us(0);
            }
        });
    })
    .simulated()
    .limit(Duration::from_secs(40))
    .run();
    assert_eq!(outcome.row("kernel").gpu.unwrap().count, 1);
    assert_eq!(outcome.row("kernel").all().kernels, 1);
}

#[apply(case)]
fn an_allocator_that_calls_the_driver_inside_a_spans_entry_does_not_deadlock() {
    fn descend(depth: u32) {
        INTERRUPTION.set(Some(|| cudarc::driver::result::ctx::synchronize().unwrap()));
        let _span = span!("deep", label = depth % 50, skip_first = 1);
        INTERRUPTION.set(None);
        if depth < 300 {
            descend(depth + 1);
        }
    }
    let outcome = traced(|| {
        let gpu = start();
        let _span = span!("all", stream = gpu.stream);
        descend(0);
        gpu.spin_us(10);
    })
    .simulated()
    .limit(Duration::from_secs(30))
    .run();
    assert_eq!(outcome.row("all").own().kernels, 1);
}
