//! The decode step under `GPU_TIMED_BUDGET=1%`: what it costs, and whether its figures stay true.

use std::time::Instant;

use gpu_timed_tests::{Driver, Gpu, Scenario};

use crate::{
    decode::{KERNELS, LAYERS, step},
    parts::Charging,
    rounds::median,
};

/// A budget is a share of the wall time, bare steps included. So the rounds are long, and the
/// annotated steps cannot spend much that the bare ones have earned.
const STEPS_IN_A_ROUND: u32 = 100;
const ROUNDS: u32 = 20;

pub fn run(driver: &Driver) {
    let tokens = ROUNDS * STEPS_IN_A_ROUND;
    println!(
        "\n{tokens} decode steps with GPU_TIMED_BUDGET=1%, on {}",
        Charging::All.source(driver)
    );
    for (title, us, target) in [("10 µs kernels", 10, 1.01), ("bound by launching", 0, 1.03)] {
        let program = Scenario::with(us, print_figures).env("GPU_TIMED_BUDGET", "1%");
        print!("  {title}, target {target}: {}", Charging::All.output_of(program, driver));
    }
}

fn print_figures(us: u64) {
    let gpu = Gpu::new();
    let _weights = gpu.alloc_mib(64);
    let mean_us = |step: &dyn Fn()| {
        let start = Instant::now();
        for _ in 0..STEPS_IN_A_ROUND {
            step();
            gpu.synchronize();
        }
        start.elapsed().as_secs_f64() * 1e6 / f64::from(STEPS_IN_A_ROUND)
    };
    let bare = || (0..KERNELS).for_each(|_| gpu.spin_us(us));
    mean_us(&bare);
    let round = |_| (mean_us(&bare), mean_us(&|| step(&gpu, us)));
    let (bare_us, timed_us): (Vec<f64>, Vec<f64>) = (0..ROUNDS).map(round).unzip();
    let ratio = median(timed_us.iter().zip(&bare_us).map(|(own, bare)| own / bare).collect());
    let step_us = median(bare_us);
    println!("{ratio:.4} × bare kernels");

    let report = gpu_timed::snapshot();
    for (name, calls_in_a_step) in [("step", 1), ("layer", LAYERS), ("kernel", KERNELS)] {
        let times = report.function(name).and_then(|row| row.gpu.as_ref()).expect("timed calls");
        let (median_us, bare_us) = (times.p50_ns as f64 / 1e3, step_us / calls_in_a_step as f64);
        println!(
            "    {name:<8}{:>6} timed, median {median_us:>8.1} µs, bare {bare_us:>8.1} µs",
            times.count
        );
    }
}
