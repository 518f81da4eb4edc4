//! How often `gpu-timed diff` fails generated programs, which are unchanged or have one slower row.

use gpu_timed_tests::{apply, case};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use serde_json::{Value, json};

use crate::desk::Desk;
use crate::made_up::{Edit, MIB, estimated_row, gpu_row, launching, memory, report, traced};

/// The standard deviation of each figure from run to run.
const NOISE: f64 = 0.03;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// The noise is shared by all rows of a run, or is each row's own, or anything between.
    Plain,
    /// It follows Student's t with five degrees of freedom.
    HeavyTails,
    /// A quarter of the calls are timed, by chance.
    Budget,
    /// Each row has kernel time too, with noise of its own.
    Kernels,
    /// Each row has a peak too, which depends on how four threads' buffers happen to overlap.
    Threads,
}

const KINDS: [Kind; 5] =
    [Kind::Plain, Kind::HeavyTails, Kind::Budget, Kind::Kernels, Kind::Threads];

struct Generator {
    random: Xoshiro256PlusPlus,
    kind: Kind,
}

impl Generator {
    fn new(kind: Kind, seed: u64) -> Self {
        Self { random: Xoshiro256PlusPlus::seed_from_u64(seed * 10 + kind as u64), kind }
    }

    fn normal(&mut self) -> f64 {
        let [radius, angle] = [(); 2].map(|()| 1.0 - self.random.random::<f64>());
        (-2.0 * radius.ln()).sqrt() * (angle * std::f64::consts::TAU).cos()
    }

    /// With a standard deviation of 1.
    fn noise(&mut self) -> f64 {
        let squares: f64 = (0..5).map(|_| self.normal().powi(2)).sum();
        self.normal() * if self.kind == Kind::HeavyTails { (3.0 / squares).sqrt() } else { 1.0 }
    }

    /// Its calls are of two sizes. `factor` gives each of its figures its noise.
    fn row(&mut self, name: &str, ns: f64, factor: &dyn Fn(&mut Self) -> f64) -> Value {
        let time = ns * factor(self);
        let sizes = if self.kind == Kind::Budget { [0.8, 1.2] } else { [0.99, 1.01] };
        let calls = |count: usize| (0..count).map(|at| (time * sizes[at % 2]) as u64);
        let row = gpu_row(name, &Vec::from_iter(calls(10)));
        match self.kind {
            Kind::Plain | Kind::HeavyTails | Kind::Threads => row,
            Kind::Budget => {
                let timed = calls(400).filter(|_| self.random.random_ratio(1, 4));
                let timed = Vec::from_iter(timed.map(|ns| (ns, 4)));
                let [sum, squares] = [1, 2]
                    .map(|power| timed.iter().map(|it| (it.0 as f64).powi(power)).sum::<f64>());
                estimated_row(name, &timed, 1.96 * (12.0 * squares).sqrt() / (4.0 * sum))
            }
            Kind::Kernels => launching(row, 10, (9.0 * ns * factor(self)) as u64),
        }
    }

    /// Whether a gate fails, where the first row of the new side takes `slowdown` times as long.
    fn fails(&mut self, rows: usize, runs: usize, slowdown: f64) -> bool {
        let desk = Desk::new();
        let lengths =
            Vec::from_iter((0..rows).map(|_| 10_f64.powf(self.random.random_range(4.5..7.0))));
        let shared: f64 = [0.0, 0.25, 0.5, 0.75, 1.0][self.random.random_range(0..5)];
        for (side, slowdown) in [("base", 1.0), ("new", slowdown)] {
            for run in 0..runs {
                let shift = self.noise() * shared.sqrt();
                let factor =
                    |it: &mut Self| (NOISE * (shift + it.noise() * (1.0 - shared).sqrt())).exp();
                let rows = Vec::from_iter(lengths.iter().enumerate().map(|(at, ns)| {
                    let ns = if at == 0 { ns * slowdown } else { *ns };
                    let row = self.row(&format!("f{at}"), ns, &factor);
                    if self.kind == Kind::Threads { row.with(self.shared_peak()) } else { row }
                }));
                let report = if self.kind == Kind::Kernels { traced(&rows) } else { report(&rows) };
                desk.save(&format!("{side}/{run}.json"), &report);
            }
        }
        let printed = desk.call(&["diff", "base", "new"]);
        assert!(matches!(printed.code, Some(0 | 1)), "{printed:?}");
        printed.code == Some(1)
    }

    /// Three or four buffers at the peak, and up to three others at the first and the last entry.
    fn shared_peak(&mut self) -> Value {
        let peak = self.random.random_range(3..=4) * 64 * MIB;
        let [drift, retained] =
            [(); 2].map(|()| self.random.random_range(-3..=3) * 64 * MIB as i64);
        let readings = json!({ "overlapped": true, "count": 10, "drift_bytes": drift, "retained_bytes": retained });
        memory("pool", peak, peak).with(json!({ "memory": readings }))
    }

    /// From 1 to 200, as likely to be below 14 as above.
    fn rows(&mut self) -> usize {
        200_f64.powf(self.random.random()).round() as usize
    }
}

/// The percentage of gates that fail, over all kinds, with one of `runs` a side.
fn percent_failed(gates: usize, runs: &[usize], slowdown: f64) -> f64 {
    let failed = KINDS.map(|kind| {
        let mut generator = Generator::new(kind, runs[0] as u64 + (10.0 * slowdown) as u64);
        let fails = |at: &usize| {
            let rows = generator.rows();
            generator.fails(rows, runs[at % runs.len()], slowdown)
        };
        (0..gates).filter(fails).count()
    });
    println!("    [generated] {runs:?} runs, {slowdown} ×: of {gates} {KINDS:?}, {failed:?} fail");
    100.0 * failed.iter().sum::<usize>() as f64 / (KINDS.len() * gates) as f64
}

#[apply(case)]
fn under_two_percent_of_unchanged_gates_fail() {
    assert!(percent_failed(60, &[1, 2, 3, 4, 5], 1.0) < 2.0);
}

#[apply(case)]
fn three_runs_catch_a_row_that_is_a_fifth_slower() {
    assert!(percent_failed(30, &[3], 1.2) >= 95.0);
}

#[apply(case)]
fn one_run_a_side_or_32_rows_or_kernels_or_threads_raise_no_false_alarms() {
    for (kind, rows, runs, gates) in [
        (Kind::Plain, 1, 1, 200),
        (Kind::Plain, 32, 3, 60),
        (Kind::Kernels, 32, 3, 60),
        (Kind::Threads, 4, 3, 60),
    ] {
        let mut generator = Generator::new(kind, 1);
        let failed = (0..gates).filter(|_| generator.fails(rows, runs, 1.0)).count();
        println!("    [generated] {kind:?}, {rows} rows, {runs} runs: {failed} of {gates} fail");
        assert!(failed * 50 < gates, "{kind:?}, {rows} rows: {failed} of {gates}");
    }
}

/// A row of the manual's table.
fn assert_rates(runs: usize, least_caught: f64) {
    let [unchanged, slower] = [1.0, 1.2].map(|slowdown| percent_failed(200, &[runs], slowdown));
    assert!(unchanged < 2.0 && slower >= least_caught, "{unchanged}% and {slower}%");
}

#[apply(case)]
#[ignore = "slow: 2,000 gates"]
fn the_rates_for_one_run() {
    assert_rates(1, 35.0);
}

#[apply(case)]
#[ignore = "slow: 2,000 gates"]
fn the_rates_for_two_runs() {
    assert_rates(2, 70.0);
}

#[apply(case)]
#[ignore = "slow: 2,000 gates"]
fn the_rates_for_three_runs() {
    assert_rates(3, 95.0);
}

#[apply(case)]
#[ignore = "slow: 2,000 gates"]
fn the_rates_for_five_runs() {
    assert_rates(5, 95.0);
}
