//! Times several contenders in interleaved rounds, so that a slow moment hits them all alike.

use std::time::Instant;

use gpu_timed_tests::simulator;

pub struct Contender<'a> {
    name: &'static str,
    /// Makes the given number of calls.
    run: Box<dyn FnMut(u32) + 'a>,
}

impl<'a> Contender<'a> {
    pub fn each(name: &'static str, mut call: impl FnMut() + 'a) -> Self {
        Self::whole(name, move |calls| (0..calls).for_each(|_| call()))
    }

    pub fn whole(name: &'static str, run: impl FnMut(u32) + 'a) -> Self {
        Self { name, run: Box::new(run) }
    }
}

pub struct Timing {
    pub name: &'static str,
    /// The nanoseconds for a call, in each round.
    pub rounds: Vec<f64>,
    /// Known on the simulator only.
    pub driver_calls: Option<f64>,
}

impl Timing {
    pub fn ns(&self) -> f64 {
        median(self.rounds.clone())
    }

    /// The median of the rounds' own ratios.
    pub fn over(&self, other: &Self) -> f64 {
        median(self.rounds.iter().zip(&other.rounds).map(|(own, other)| own / other).collect())
    }

    /// What is left when the cost of `body` is taken away.
    pub fn less(&self, body: &Self) -> Self {
        Self {
            name: self.name,
            rounds: self.rounds.iter().zip(&body.rounds).map(|(own, body)| own - body).collect(),
            driver_calls: self.driver_calls.zip(body.driver_calls).map(|(own, body)| own - body),
        }
    }
}

/// `settle` runs before each turn, untimed.
pub fn race<const N: usize>(
    rounds: usize,
    calls: u32,
    mut settle: impl FnMut(),
    mut contenders: [Contender<'_>; N],
) -> [Timing; N] {
    let mut timings = contenders.each_mut().map(|contender| {
        (contender.run)(calls);
        settle();
        let driver_calls = simulator::is_present().then(|| {
            simulator::count(|| (contender.run)(calls))["calls"] as f64 / f64::from(calls)
        });
        Timing { name: contender.name, rounds: Vec::with_capacity(rounds), driver_calls }
    });
    for round in 0..rounds {
        for turn in (0..N).map(|turn| (turn + round) % N) {
            settle();
            let start = Instant::now();
            (contenders[turn].run)(calls);
            timings[turn].rounds.push(start.elapsed().as_nanos() as f64 / f64::from(calls));
        }
    }
    timings
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn heading(title: &str, ratio: &str) {
    println!("\n{title:<58} {:>11} {ratio:>11} {:>7} {:>13}", "ns", "target", "driver calls");
}

pub fn row(timing: &Timing, base: &Timing, target: Option<f64>) {
    row_of_ratio(timing, timing.over(base), target);
}

pub fn row_of_ratio(timing: &Timing, ratio: f64, target: Option<f64>) {
    let calls = timing.driver_calls.map_or(String::new(), |calls| format!("{calls:.2}"));
    let verdict = if target.is_some_and(|target| ratio > target) { "  MISSED" } else { "" };
    let target = target.map_or(String::new(), |target| format!("{target:.2}"));
    let line = format!(
        "  {:<56} {:>11.1} {ratio:>11.3} {target:>7} {calls:>13}",
        timing.name,
        timing.ns()
    );
    println!("{}{verdict}", line.trim_end());
}
