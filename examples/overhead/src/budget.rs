//! The decode step under `GPU_TIMED_BUDGET=1%`: what it costs, and whether its figures stay true.

use std::{
    hint::black_box,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use cudarc::driver::CudaStream;
use gpu_timed::{gpu_timed, span};
use gpu_timed_tests::{Driver, Gpu, Scenario};

use crate::{
    decode::{KERNELS, LAYERS, step},
    parts::Charging,
    rounds::{Contender, heading, median, race, row},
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
    let program = Scenario::new(print_calls).env("GPU_TIMED_BUDGET", "1%");
    let program = program.env("HOTPATH_METRICS_SERVER_OFF", "true");
    print!("{}", Charging::All.output_of(program, driver));
}

#[gpu_timed]
#[inline(never)]
fn inheriting() {
    black_box(());
}

#[gpu_timed]
#[inline(never)]
fn naming(stream: &Arc<CudaStream>) {
    black_box(stream);
}

/// Nearly all of these calls are left out. The few that are timed count against them.
fn print_calls() {
    let gpu = Gpu::new();
    let inherits = Contender::whole("left out, inside a span", |calls| {
        let _outer = span!("outer", stream = gpu.stream);
        (0..calls).for_each(|_| inheriting());
    });
    let names = Contender::each("left out, naming its stream", || naming(&gpu.stream));
    // Lets hotpath's own thread catch up, outside anyone's time.
    let settle = || thread::sleep(Duration::from_millis(1));
    #[cfg(feature = "peers")]
    let (timings, ratio, target) = {
        crate::peers::start();
        let hotpath = Contender::each("#[hotpath::measure]", crate::peers::measured);
        (race(301, 4_096, settle, [hotpath, inherits, names]), "× hotpath", Some(1.0))
    };
    #[cfg(not(feature = "peers"))]
    let (timings, ratio, target) = (race(301, 4_096, settle, [inherits, names]), "× first", None);
    heading("One call under that budget", ratio);
    for (index, timing) in timings.iter().enumerate() {
        row(timing, &timings[0], target.filter(|_| index > 0));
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
        let estimated = times.estimated.as_ref().expect("estimates");
        let (median_us, bare_us) =
            (estimated.p50_ns as f64 / 1e3, step_us / calls_in_a_step as f64);
        println!(
            "    {name:<8}{:>6} timed, median {median_us:>8.1} µs, bare {bare_us:>8.1} µs",
            times.count
        );
    }
}
