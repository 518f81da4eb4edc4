//! Another thread may destroy the current pool while a span or a report is reading the device.

use std::{thread, time::Duration};

use cudarc::driver::sys;
use gpu_timed_tests::{Gpu, Scenario, Setting, apply, case, simulator};

use crate::{memory::switch_to_new_pool, support::empty};

/// Destroys a new current pool during the next `cuMemGetInfo` that `reads` makes.
fn destroy_pool_during(reads: impl FnOnce() + Send) {
    let pool = switch_to_new_pool();
    let slow_calls = || simulator::counters()["cuMemGetInfo_v2"];
    let before = slow_calls();
    simulator::set(Setting::Delay("cuMemGetInfo_v2".to_owned(), Duration::from_millis(500)));
    thread::scope(|scope| {
        scope.spawn(reads);
        while slow_calls() == before {
            thread::sleep(Duration::from_millis(1));
        }
        // SAFETY: nothing was allocated from it.
        unsafe { sys::cuMemPoolDestroy(pool) }.result().unwrap();
    });
}

#[apply(case)]
fn a_pool_that_is_destroyed_during_a_slow_reading_is_not_used_again() {
    // The simulator ends a program that uses a destroyed pool.
    Scenario::new(|| {
        let gpu = Gpu::new();
        destroy_pool_during(|| empty(&gpu));
        destroy_pool_during(|| drop(gpu_timed::snapshot()));
    })
    .simulated()
    .run();
}
