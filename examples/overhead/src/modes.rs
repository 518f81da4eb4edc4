//! What each mode costs: four shapes of the decode step, each as a multiple of its bare time.
//!
//! Variables are read once and CUPTI cannot be undone, so each mode has processes of its own. They
//! take turns, and a figure is the median of the turns' own ratios.

use std::time::{Duration, Instant};

use gpu_timed::span;
use gpu_timed_tests::{Driver, Gpu, Graph, Scenario, cupti::Subscriber};

use crate::{
    decode::{self, KERNELS, assert_timed_or_sampled_out},
    parts::{output_of, source},
    rounds::median,
};

const TURNS: usize = 3;
/// A process gives the median of this many stretches, in each of which it takes the mean.
const STRETCHES: usize = 5;
const STRETCH: Duration = Duration::from_millis(50);
/// Long enough for a budget to spend what it may at the start.
const WARM_UP: Duration = Duration::from_millis(100);
/// `2s/1m`, 50 times as fast. Any one period has the traced part at its true weight of 1 in 30.
const PERIODIC: &str = "40ms/1200ms";
const PERIOD: Duration = Duration::from_millis(1_200);

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Busy,
    Empty,
    Allocating,
    Graph,
}

const STEPS: [(Step, &str); 4] = [
    (Step::Busy, "10 µs kernels"),
    (Step::Empty, "empty kernels"),
    (Step::Allocating, "each allocating"),
    (Step::Graph, "a graph"),
];

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Bare,
    Events,
    Budget,
    Ignoring,
    Kernels,
    Standby,
    TurnedOff,
    Periodic,
}

const MODES: [(Mode, &str); 8] = [
    (Mode::Bare, "bare, µs"),
    (Mode::Events, "events"),
    (Mode::Budget, "a budget of 1%"),
    (Mode::Ignoring, "a subscriber that ignores everything"),
    (Mode::Kernels, "the kernels mode"),
    (Mode::Standby, "standby, with that budget"),
    (Mode::TurnedOff, "a subscriber that has turned its records off"),
    (Mode::Periodic, "2s/1m, with that budget"),
];

/// The most that a step may take in the first mode, as a multiple of its time in the second.
const TARGETS: [(Step, Mode, Mode, f64); 7] = [
    (Step::Busy, Mode::Budget, Mode::Bare, 1.01),
    (Step::Empty, Mode::Budget, Mode::Bare, 1.05),
    (Step::Busy, Mode::Kernels, Mode::Bare, 1.02),
    (Step::Empty, Mode::Kernels, Mode::Ignoring, 1.08),
    (Step::Empty, Mode::Standby, Mode::Bare, 1.10),
    (Step::Empty, Mode::Periodic, Mode::TurnedOff, 1.08),
    (Step::Graph, Mode::Periodic, Mode::TurnedOff, 1.08),
];

/// The calls that the kernels mode listens to, of those that these steps make.
const LISTENED_TO: [&str; 5] =
    ["cuLaunchKernel", "cuGraphLaunch", "cuMemAlloc", "cuMemFree", "cuStreamSynchronize"];

impl Mode {
    /// The values of `GPU_TIMED_KERNELS` and `GPU_TIMED_BUDGET`, or `None` if it makes no spans.
    fn settings(self) -> Option<(Option<&'static str>, Option<&'static str>)> {
        match self {
            Self::Bare | Self::Ignoring | Self::TurnedOff => None,
            Self::Events => Some((None, None)),
            Self::Budget => Some((None, Some("1%"))),
            Self::Kernels => Some((Some("1"), None)),
            Self::Standby => Some((Some("standby"), Some("1%"))),
            Self::Periodic => Some((Some(PERIODIC), Some("1%"))),
        }
    }

    /// Starts what the mode needs, and says whether that worked.
    fn start(self, gpu: &Gpu) -> bool {
        if let Some((kernels, _)) = self.settings() {
            drop(span!("start", stream = gpu.stream));
            // CUPTI serves one subscriber, so a second is refused if the runtime has it.
            return kernels.is_none() || Subscriber::is_taken();
        }
        if self == Self::Bare {
            return true;
        }
        let Some(subscriber) = Subscriber::try_new() else { return false };
        subscriber.set_records(true);
        if self == Self::Ignoring {
            subscriber.listen(&LISTENED_TO, |_| ());
        } else {
            gpu.spin_us(0);
            gpu.synchronize();
            subscriber.set_records(false);
        }
        true
    }
}

/// What one process found for one step.
#[derive(Clone, Copy)]
struct Figure {
    us: f64,
    /// The share of its kernels that the runtime has records of.
    traced: f64,
}

/// By turn, mode and step. A mode that could not start has no steps.
struct Figures(Vec<[Vec<Figure>; MODES.len()]>);

impl Figures {
    fn median(&self, figure: impl Fn(&[Vec<Figure>]) -> Option<f64>) -> Option<f64> {
        self.0.iter().map(|turn| figure(turn)).collect::<Option<Vec<f64>>>().map(median)
    }

    fn of(&self, step: Step, mode: Mode, part: fn(&Figure) -> f64) -> Option<f64> {
        self.median(|turn| turn[mode as usize].get(step as usize).map(part))
    }

    fn ratio(&self, step: Step, mode: Mode, base: Mode) -> Option<f64> {
        self.median(|turn| {
            let us = |mode: Mode| turn[mode as usize].get(step as usize).map(|figure| figure.us);
            Some(us(mode)? / us(base)?)
        })
    }
}

pub fn run(driver: &Driver) {
    let turn = |_| std::array::from_fn(|mode| in_a_process(mode, driver));
    let figures = Figures((0..TURNS).map(turn).collect());

    println!("\nThe modes, on {}", source(driver));
    println!("{:<48}{}", "× bare", STEPS.map(|(_, name)| format!("{name:>17}")).concat());
    let print_row = |name: &str, cell: &dyn Fn(Step) -> Option<String>| {
        let cells = STEPS.iter().map(|&(step, _)| cell(step).map(|cell| format!("{cell:>17}")));
        let missing = "not measured: CUPTI did not start. GPU_TIMED_CUPTI can name its library";
        println!("  {name:<46}{}", cells.collect::<Option<String>>().as_deref().unwrap_or(missing));
    };
    for (mode, name) in MODES {
        print_row(name, &|step| match mode {
            Mode::Bare => figures.of(step, mode, |it| it.us).map(|us| format!("{us:.0}")),
            _ => figures.ratio(step, mode, Mode::Bare).map(|ratio| format!("{ratio:.3}")),
        });
    }
    print_row("… the share of its kernels that it traced", &|step| {
        figures.of(step, Mode::Periodic, |it| it.traced).map(|it| format!("{:.1}%", it * 100.0))
    });

    println!("\n{:<96}{:>8}{:>8}", "Targets", "ratio", "target");
    for (step, mode, base, target) in TARGETS {
        let Some(ratio) = figures.ratio(step, mode, base) else { continue };
        let base = if base == Mode::Bare { "bare" } else { MODES[base as usize].1 };
        let name = format!("{}: {}, over {base}", STEPS[step as usize].1, MODES[mode as usize].1);
        let verdict = if ratio > target { "  MISSED" } else { "" };
        println!("  {name:<94}{ratio:>8.3}{target:>8.2}{verdict}");
    }
}

fn in_a_process(mode: usize, driver: &Driver) -> Vec<Figure> {
    let mut program = Scenario::with(mode, |mode: usize| print_figures(MODES[mode].0));
    let (kernels, budget) = MODES[mode].0.settings().unwrap_or_default();
    for (name, value) in [("GPU_TIMED_KERNELS", kernels), ("GPU_TIMED_BUDGET", budget)] {
        if let Some(value) = value {
            program = program.env(name, value);
        }
    }
    let figure = |line: &str| {
        let (us, traced) = line.split_once(' ')?;
        Some(Figure { us: us.parse().ok()?, traced: traced.parse().ok()? })
    };
    output_of(program, driver).lines().map(|line| figure(line).expect("two numbers")).collect()
}

/// Prints a line for each step, or nothing if the mode cannot start.
fn print_figures(mode: Mode) {
    let gpu = Gpu::new();
    let _weights = gpu.alloc_mib(64);
    if !mode.start(&gpu) {
        return;
    }
    let has_spans = mode.settings().is_some();
    let kernels = |us: u64, allocates: bool| {
        let launch = || {
            let _result = allocates.then(|| gpu.alloc_mib(1));
            gpu.spin_us(us);
        };
        if has_spans { decode::step(&gpu, launch) } else { (0..KERNELS).for_each(|_| launch()) }
    };
    let traced_kernels = || {
        let report = has_spans.then(gpu_timed::snapshot);
        let launched = report.and_then(|report| report.function("kernel")?.launched);
        launched.map_or(0, |launched| launched.kernels)
    };
    if mode == Mode::Periodic {
        // Once records have been on, part of their cost stays.
        mean_us(&gpu, PERIOD, &|| kernels(10, false));
    }
    for (step, _) in STEPS {
        let graph = (step == Step::Graph).then(|| Graph::capture(&gpu, || kernels(10, false)));
        let run = || match &graph {
            Some(graph) => {
                let _span = has_spans.then(|| span!("replay", stream = gpu.stream));
                graph.launch(&gpu);
            }
            None => kernels(if step == Step::Busy { 10 } else { 0 }, step == Step::Allocating),
        };
        mean_us(&gpu, WARM_UP, &run);
        let before = traced_kernels();
        let (count, length) =
            if mode == Mode::Periodic { (1, PERIOD) } else { (STRETCHES, STRETCH) };
        let (us, steps): (Vec<f64>, Vec<u64>) =
            (0..count).map(|_| mean_us(&gpu, length, &run)).unzip();
        let launched = steps.iter().sum::<u64>() * KERNELS;
        let traced = traced_kernels() - before;
        // A cheap launch proves nothing if its kernel was lost.
        assert!(mode != Mode::Kernels || traced == launched, "{traced} of {launched} kernels");
        if has_spans && graph.is_none() {
            assert_timed_or_sampled_out();
        }
        println!("{} {}", median(us), traced as f64 / launched as f64);
    }
}

/// Repeats a step and its wait for this long, and gives their mean time and their number.
fn mean_us(gpu: &Gpu, length: Duration, step: &dyn Fn()) -> (f64, u64) {
    let (start, mut steps) = (Instant::now(), 0_u64);
    while start.elapsed() < length {
        step();
        gpu.synchronize();
        steps += 1;
    }
    (start.elapsed().as_secs_f64() * 1e6 / steps as f64, steps)
}
