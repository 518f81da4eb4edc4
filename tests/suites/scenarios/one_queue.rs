//! With one hardware queue, an anchor waits behind the work of other streams.

use std::{thread, time::Duration};

use gpu_timed::span;
use gpu_timed_tests::{Gpu, Scenario, Setting, apply, case};

use crate::support::kernel;

fn is_marked(scenario: Scenario, name: &str) -> bool {
    let scenario = scenario.env("CUDA_DEVICE_MAX_CONNECTIONS", "1");
    let csv = scenario.env("GPU_TIMED_OUTPUT", "rows.csv").run().file("rows.csv");
    csv.lines().find(|line| line.contains(name)).unwrap().contains("follows host")
}

#[apply(case)]
fn a_saturated_gpu_is_not_marked_idle_though_the_first_anchor_waits_behind_a_backlog() {
    let program = || {
        let gpu = Gpu::new();
        (0..60).for_each(|_| gpu.spin_us(5_000));
        (0..200).for_each(|_| kernel(&gpu, 5_000));
    };
    // The queue is full from the start, so the host's time in a call is the GPU's.
    assert!(!is_marked(Scenario::new(program).set(Setting::Queue(Some(60))), "kernel"));
}

#[apply(case)]
fn an_idle_gpu_is_still_marked() {
    let program = || {
        let gpu = Gpu::new();
        for _ in 0..10 {
            let _span = span!("sleeps", stream = gpu.stream);
            gpu.spin_us(100);
            thread::sleep(Duration::from_millis(10));
        }
    };
    assert!(is_marked(Scenario::new(program), "sleeps"));
}
