//! How much longer a language model's decode step takes under events, by the length of its kernels.
//!
//! A step is 32 layers of 6 kernels, with a span on the step, on each layer and on each kernel: 192
//! kernels under 225 spans. It ends with a wait, as one does that picks a token.

use std::time::{Duration, Instant};

use gpu_timed::gpu_timed;
use gpu_timed_tests::{Driver, Gpu, Scenario};

use crate::{
    events::{Floor, by_hand},
    parts::{output_of, source},
    rounds::median,
};

const LAYERS: u64 = 32;
const KERNELS_IN_A_LAYER: u64 = 6;
pub const KERNELS: u64 = LAYERS * KERNELS_IN_A_LAYER;
const KERNEL_LENGTHS_US: [u64; 3] = [10, 50, 1_000];
const WARM_UP_STEPS: u64 = 32;
/// About how long the bare steps of one figure take in all.
const TIME_FOR_A_FIGURE: Duration = Duration::from_millis(400);

/// A row of the table. Each has a process of its own, since variables are read once.
struct Variant {
    name: &'static str,
    timing: Timing,
    variables: &'static [(&'static str, &'static str)],
    /// The steps in a round: enough for the cost of one round to be that of any other.
    steps: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Timing {
    Spans,
    BareEvents,
    ByHand,
}

const SPANS: Variant =
    Variant { name: "225 spans", timing: Timing::Spans, variables: &[], steps: 1 };

const VARIANTS: &[Variant] = &[
    SPANS,
    Variant {
        name: "225 spans, GPU_TIMED_MEMORY=off",
        variables: &[("GPU_TIMED_MEMORY", "off")],
        ..SPANS
    },
    Variant {
        name: "33 spans: the step and its layers",
        variables: &[("GPU_TIMED_FILTER", "-*::kernel")],
        ..SPANS
    },
    Variant {
        name: "225 spans, GPU_TIMED_EVERY=8",
        variables: &[("GPU_TIMED_EVERY", "8")],
        steps: 8,
        ..SPANS
    },
    Variant { name: "the floor: 225 pairs of bare events", timing: Timing::BareEvents, ..SPANS },
    Variant {
        name: "by hand: 225 pairs of events, each waited for",
        timing: Timing::ByHand,
        ..SPANS
    },
];

#[gpu_timed(stream = gpu.stream)]
pub fn step(gpu: &Gpu, launch: impl Fn()) {
    (0..LAYERS).for_each(|_| layer(&launch));
}

#[gpu_timed]
fn layer(launch: &impl Fn()) {
    (0..KERNELS_IN_A_LAYER).for_each(|_| kernel(launch));
}

#[gpu_timed]
fn kernel(launch: &impl Fn()) {
    launch();
}

/// The same step, with `timed` in the place of each span.
fn step_under(timed: impl Fn(&dyn Fn()), gpu: &Gpu, us: u64) {
    let layer = || (0..KERNELS_IN_A_LAYER).for_each(|_| timed(&|| gpu.spin_us(us)));
    timed(&|| (0..LAYERS).for_each(|_| timed(&layer)));
}

pub fn run(driver: &Driver) {
    println!("\nA decode step of {KERNELS} kernels, on {}", source(driver));
    let lengths = KERNEL_LENGTHS_US.map(|us| format!("{:>24}", format!("{us} µs kernels")));
    println!("{:<48}{}", "× bare kernels (µs a step, bare µs)", lengths.concat());
    for (index, variant) in VARIANTS.iter().enumerate() {
        let mut program = Scenario::with(index, |index: usize| print_cells(&VARIANTS[index]));
        for (name, value) in variant.variables {
            program = program.env(name, value);
        }
        println!("  {:<46}{}", variant.name, output_of(program, driver));
    }
}

fn print_cells(variant: &Variant) {
    let gpu = Gpu::new();
    let _weights = gpu.alloc_mib(64);
    let floor = Floor::new(&gpu);
    let bare = |us: u64| (0..KERNELS).for_each(|_| gpu.spin_us(us));
    let timed = |us: u64| match variant.timing {
        Timing::Spans => step(&gpu, || gpu.spin_us(us)),
        Timing::BareEvents => step_under(|body| floor.around(body), &gpu, us),
        Timing::ByHand => step_under(|body| by_hand(&gpu.stream, body), &gpu, us),
    };
    let mean_us = |step: &dyn Fn(u64), steps: u64, us: u64| {
        let start = Instant::now();
        for _ in 0..steps {
            step(us);
            gpu.synchronize();
        }
        start.elapsed().as_secs_f64() * 1e6 / steps as f64
    };

    mean_us(&timed, WARM_UP_STEPS, KERNEL_LENGTHS_US[0]);
    for us in KERNEL_LENGTHS_US {
        let rounds = (TIME_FOR_A_FIGURE.as_micros() as u64).div_ceil(variant.steps * KERNELS * us);
        let round = |_| (mean_us(&bare, variant.steps, us), mean_us(&timed, variant.steps, us));
        let (bare_us, timed_us): (Vec<f64>, Vec<f64>) = (0..rounds).map(round).unzip();
        let ratio = median(timed_us.iter().zip(&bare_us).map(|(own, bare)| own / bare).collect());
        print!("{:>24}", format!("{ratio:.3} ({:.0}, {:.0})", median(timed_us), median(bare_us)));
    }
    if variant.timing == Timing::Spans {
        assert_timed_or_sampled_out();
    }
}

/// A cheap span proves nothing if it was cheap by going untimed.
pub fn assert_timed_or_sampled_out() {
    let report = gpu_timed::snapshot();
    let rows = Vec::from_iter(report.functions.iter().filter(|row| row.calls > 0));
    assert!(!rows.is_empty(), "no span was recorded");
    for row in rows {
        // The calls that are open as a trace ends have no time: one of each row, for each trace.
        let is_fair = |(reason, &calls): (&String, &u64)| {
            reason == "sampled_out" || reason == "switched" && calls < 20
        };
        let only_sampled = row.untimed.iter().all(is_fair);
        assert!(row.gpu.is_some() && only_sampled, "{}: {:?}", row.name, row.untimed);
    }
}
