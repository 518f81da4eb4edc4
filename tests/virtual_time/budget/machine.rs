//! Runs a program against the sampler and the reader, on a clock that only the program and the spans move.

use std::collections::HashMap;

pub use crate::script::{MS, US};
use crate::{
    report::Untimed,
    sampler::{Allowance, Lottery, Nest, Prices, Sampler},
    stats::{
        self, CallId, CallPath, Reader, Record, SpanCosts, StreamTime, Timing, Tree, Weighing,
        Weight,
    },
};

const PRICES: Prices = Prices { share: 0.01, timing_ns: 6_000.0, counting_ns: 40.0 };
/// A record's time on the stream, and a launch's on the host.
const RECORD_NS: u64 = 2 * US;
const LAUNCH_NS: u64 = 4 * US;
/// The host can be this many launches ahead of its stream.
const QUEUE: usize = 1_024;
/// A call is slow if it takes this many times its site's mean.
const SLOW: f64 = 3.0;

#[derive(Clone, Copy)]
pub enum Step {
    /// With the index of its path. The site's `every`, if any, is in the path.
    Enter(usize),
    Exit,
    /// An exit whose time is dropped, as a discarded or a captured call's is.
    Discard,
    Launch(u64),
    Wait,
    Sleep(u64),
    Reset,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Path {
    parent: Option<usize>,
    site: usize,
    row: usize,
    every: u32,
}

#[derive(Default)]
pub struct Program {
    /// A path's node is one more than its index.
    tree: Tree,
    threads: Vec<Vec<Step>>,
    paths: Vec<Path>,
    path_numbers: HashMap<Path, usize>,
    sites: Vec<&'static str>,
    /// The site and the label.
    rows: Vec<(usize, u32)>,
    open: Vec<usize>,
}

fn index_in<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|it| *it == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

impl Program {
    pub fn of(write: impl FnOnce(&mut Self)) -> Self {
        let mut program = Self::default();
        program.new_thread();
        write(&mut program);
        program
    }

    /// The steps from here on are those of another thread, which has a stream of its own.
    pub fn new_thread(&mut self) {
        self.threads.push(Vec::new());
    }

    pub fn step(&mut self, step: Step) {
        self.threads.last_mut().unwrap().push(step);
    }

    pub fn enter(&mut self, name: &'static str, label: u32, every: u32) {
        let site = index_in(&mut self.sites, name);
        let row = index_in(&mut self.rows, (site, label));
        let path = Path { parent: self.open.last().copied(), site, row, every };
        let index = *self.path_numbers.entry(path).or_insert_with(|| {
            self.tree.descend(
                path.parent.map_or(0, |parent| parent as u32 + 1),
                (row as u32, Some(0)),
                false,
            );
            self.paths.push(path);
            self.paths.len() - 1
        });
        self.open.push(index);
        self.step(Step::Enter(index));
    }

    pub fn exit(&mut self, how: Step) {
        self.open.pop();
        self.step(how);
    }

    pub fn call(&mut self, name: &'static str, label: u32, body: impl FnOnce(&mut Self)) {
        self.enter(name, label, 1);
        body(self);
        self.exit(Step::Exit);
    }

    /// A call around one kernel.
    pub fn kernel(&mut self, name: &'static str, ns: u64) {
        self.call(name, 0, |it| it.step(Step::Launch(ns)));
    }

    pub fn wait_and_sleep(&mut self, ns: u64) {
        self.step(Step::Wait);
        self.step(Step::Sleep(ns));
    }

    pub fn sites(&self) -> &[&'static str] {
        &self.sites
    }

    /// Without a seed, it times every call with events that cost nothing, which gives the truth.
    fn run(&self, seed: Option<u64>, slow_ns: Vec<f64>) -> Run {
        let sites = vec![Sums::default(); self.sites.len()];
        let mut run = Run { sites, slow_ns, ..Run::default() };
        run.reader.tree.catch_up_with(&self.tree);
        run.reader.costs = SpanCosts { to_itself_ns: RECORD_NS, ..SpanCosts::default() };
        let mut allowance = Allowance::new();
        let mut threads = Vec::from_iter(self.threads.iter().zip(0..).map(|(steps, index)| {
            let seed = seed.map(|seed| (seed << 8 | index).wrapping_mul(0xD134_2543_DE82_EF95));
            Thread::new(index as usize, steps, self.paths.len(), seed)
        }));
        while let Some(thread) =
            threads.iter_mut().filter(|it| !it.steps.is_empty()).min_by_key(|it| it.host_ns)
        {
            let until_ns = thread.host_ns + 100 * US;
            while thread.host_ns <= until_ns && !thread.steps.is_empty() {
                thread.advance(&self.paths, &mut allowance, &mut run);
            }
        }
        run.wall_ns = threads.iter().map(|it| it.host_ns.max(it.stream_ns)).max().unwrap();
        if seed.is_some() {
            self.take_estimates(&mut run);
        }
        run.reader = Reader::default();
        run
    }

    fn take_estimates(&self, Run { reader, sites, wall_ns, .. }: &mut Run) {
        let figures = reader.figures(0, &[], *wall_ns, &|_| unreachable!()).unwrap();
        for (place, &(site, _)) in figures.row_places.iter().zip(&self.rows) {
            let Some(times) = place.and_then(|place| figures.report.functions[place].gpu.as_ref())
            else {
                continue;
            };
            let (estimated, sums) = (times.estimated.as_ref().unwrap(), &mut sites[site]);
            // The calls that were timed each hold a record, which would blur the comparison with the truth.
            sums.total_ns += estimated.total_ns.saturating_sub(times.count * RECORD_NS) as f64;
            sums.count += estimated.count as f64;
            sums.variance += (estimated.error_ns as f64 / 1.96).powi(2);
        }
    }
}

#[derive(Default)]
pub struct Run {
    reader: Reader,
    resets: u16,
    pub sites: Vec<Sums>,
    pub wall_ns: u64,
    /// By site, the time from which a call is slow.
    slow_ns: Vec<f64>,
    /// The host's time for the timed calls.
    pub cost_ns: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub timed: u64,
    pub count: f64,
    pub total_ns: f64,
    pub variance: f64,
    /// The timed calls that were slow, and were not sure to be timed.
    pub slow_by_chance: u64,
    longest_ns: f64,
}

struct Thread<'a> {
    index: usize,
    calls: u64,
    steps: &'a [Step],
    host_ns: u64,
    /// When its stream will have run all that is queued, and each of the last launches.
    stream_ns: u64,
    queue: Vec<u64>,
    launches: usize,
    sampler: Option<Sampler>,
    lotteries: Vec<Lottery>,
    /// By path, the calls that were offered to `every`.
    offered: Vec<u32>,
    open: Vec<Open>,
}

struct Open {
    call: CallId,
    path: usize,
    nest: Nest,
    /// Whether `every` left it out, or a call around it.
    is_skipped: bool,
    weight: Option<Weight>,
    started: (u64, u64),
    chances_before: f64,
}

impl<'a> Thread<'a> {
    fn new(index: usize, steps: &'a [Step], paths: usize, seed: Option<u64>) -> Self {
        Self {
            index,
            calls: 0,
            steps,
            host_ns: 0,
            stream_ns: 0,
            queue: vec![0; QUEUE],
            launches: 0,
            sampler: seed.map(Sampler::new),
            lotteries: (0..paths).map(|_| Lottery::default()).collect(),
            offered: vec![seed.unwrap_or(0) as u32 >> 8; paths],
            open: Vec::new(),
        }
    }

    fn advance(&mut self, paths: &[Path], allowance: &mut Allowance, run: &mut Run) {
        let step = self.steps[0];
        self.steps = &self.steps[1..];
        match step {
            Step::Enter(path) => self.enter(path, paths[path], allowance, run),
            Step::Exit | Step::Discard => self.exit(matches!(step, Step::Exit), paths, run),
            Step::Launch(ns) => {
                self.launches += 1;
                let slot = &mut self.queue[self.launches % QUEUE];
                self.host_ns = self.host_ns.max(*slot) + LAUNCH_NS;
                self.stream_ns = self.stream_ns.max(self.host_ns) + ns;
                *slot = self.stream_ns;
            }
            Step::Wait => self.host_ns = self.host_ns.max(self.stream_ns),
            Step::Sleep(ns) => self.host_ns += ns,
            Step::Reset => {
                self.lotteries.fill_with(Lottery::default);
                run.sites.fill(Sums::default());
                run.resets = run.reader.reset(self.host_ns);
            }
        }
    }

    /// Gives the time at which the stream reaches an event that is recorded now.
    fn record(&mut self) -> u64 {
        if self.sampler.is_some() {
            self.host_ns += PRICES.timing_ns as u64 / 2;
            self.stream_ns = (self.stream_ns + RECORD_NS).max(self.host_ns);
        }
        self.stream_ns.max(self.host_ns)
    }

    fn enter(
        &mut self,
        path: usize,
        Path { site, row, every, .. }: Path,
        all: &mut Allowance,
        run: &mut Run,
    ) {
        let outer = self.open.last();
        let mut nest = outer.map(|it| it.nest).unwrap_or_default();
        let mut is_skipped = outer.is_some_and(|it| it.is_skipped);
        let (lottery, row, now_ns) = (&mut self.lotteries[path], row as u32, self.host_ns);
        let weight = match &mut self.sampler {
            None => Some(Weight { calls: 1.0, variance: 0.0 }),
            Some(_) if is_skipped => None,
            Some(sampler) if every > 1 => {
                self.offered[path] += 1;
                is_skipped = !self.offered[path].is_multiple_of(every);
                (!is_skipped).then(|| {
                    all.pay(1.0, 0.0, PRICES, now_ns);
                    sampler.weigh_picked(row, every as f32, &mut nest, now_ns)
                })
            }
            Some(sampler) => {
                sampler.offer((site, row), lottery, &mut nest, now_ns, || (all, PRICES))
            }
        };
        let on_stream_ns = if weight.is_some() { self.record() } else { 0 };
        let chances_before = self.sampler.as_ref().map_or(0.0, |it| it.chances);
        let started = (self.host_ns, on_stream_ns);
        self.calls += 1;
        let call =
            CallId(self.calls * CallId::SLOTS + (1 + 16 * self.index + self.open.len()) as u64);
        if let Some(weight) = weight.filter(|_| self.sampler.is_some()) {
            let caller =
                self.open.iter().rfind(|it| it.weight.is_some()).map_or(CallId::NONE, |it| it.call);
            let queue = stats::Queue { stream: 16 + self.index, ..Default::default() };
            let (path, timing) = (run.path(path), Ok(Timing::Events));
            for record in [
                Record::OnStream(stats::Stream { queue, ..Default::default() }),
                Record::Entered(stats::Entry {
                    call,
                    caller,
                    path,
                    choice: None,
                    timing,
                    follows_memory: false,
                }),
                Record::Weighed(
                    call,
                    Weighing { weight, is_under_budget: true, outer_on_stream: None },
                ),
            ] {
                run.reader.read(self.index, self.host_ns, &record);
            }
        }
        self.open.push(Open { call, path, nest, is_skipped, weight, started, chances_before });
    }

    fn exit(&mut self, is_kept: bool, paths: &[Path], run: &mut Run) {
        let Open { call, path, weight, started, chances_before, .. } = self.open.pop().unwrap();
        let Some(weight) = weight else {
            let stage = stats::Stage::Ended(Untimed::SampledOut, false);
            let left_out = stats::Tallied { path: run.path(path), choice: None, stage };
            // Each record starts the tally again, and the second finds this call in it.
            for mark in [0, stats::TallyMark(0).restarted().0 + 1].map(stats::TallyMark) {
                run.reader.read(self.index, 0, &Record::Tallied(0, mark, left_out));
            }
            return;
        };
        run.cost_ns += PRICES.timing_ns as u64;
        let host_ns = self.host_ns - started.0;
        let mut each_ns = self.record() - started.1;
        let sums = &mut run.sites[paths[path].site];
        if let Some(sampler) = &self.sampler {
            self.lotteries[path].learn(host_ns, sampler.chances - chances_before, PRICES);
            let untimed = (!is_kept).then_some(Untimed::Discarded);
            let exit =
                stats::Exit { untimed, is_dropped: !is_kept, ..crate::script::exit(call, 0) };
            if let Some(ticket) = run.reader.read(self.index, self.host_ns, &Record::Exited(exit)) {
                let time =
                    StreamTime { start_ns: Some(started.1), is_start_sure: true, ns: each_ns };
                run.reader.timed(ticket, Ok(time));
            }
            each_ns = each_ns.saturating_sub(RECORD_NS);
        } else if is_kept {
            sums.count += 1.0;
            sums.total_ns += each_ns as f64;
            sums.longest_ns = sums.longest_ns.max(each_ns as f64);
        }
        let is_slow = run.slow_ns.get(paths[path].site).is_some_and(|&ns| each_ns as f64 > ns);
        sums.slow_by_chance += u64::from(is_kept && is_slow && weight.calls > 1.0);
        sums.timed += u64::from(is_kept);
    }
}

impl Run {
    fn path(&self, index: usize) -> CallPath {
        CallPath::new(index as u32 + 1, false, self.resets, 0)
    }
}

/// How the estimates of one site fared, over many seeds.
#[derive(Debug)]
pub struct Verdict {
    /// The mean estimate of the total and of the mean call, and the median total, each over the truth.
    pub total: f64,
    pub mean_call: f64,
    pub median: f64,
    /// The standard deviation of the estimates, and the mean stated error, each over the truth.
    pub spread: f64,
    pub stated: f64,
    /// The share of the runs whose miss is under the stated error plus 5%.
    pub covered: f64,
    pub timed: f64,
    /// If it has slow calls, how many of them were timed by chance in a run.
    pub slow: Option<f64>,
}

pub struct Verdicts {
    pub sites: Vec<Verdict>,
    /// The timed calls' cost as a share of the wall time, on average.
    pub cost: f64,
}

/// Runs the program with each seed, and prints how it went.
pub fn judge(title: &str, program: &Program) -> Verdicts {
    let seeds: u64 = std::env::var("SAMPLER_SEEDS").map_or(200, |text| text.parse().unwrap());
    let truth = program.run(None, Vec::new());
    let slow_ns = Vec::from_iter(truth.sites.iter().map(|it| SLOW * it.total_ns / it.count));
    let runs = Vec::from_iter((0..seeds).map(|seed| program.run(Some(seed), slow_ns.clone())));
    let cost = runs.iter().map(|run| run.cost_ns as f64 / run.wall_ns as f64).sum::<f64>();
    let cost = cost / seeds as f64;
    println!("{title}: {:.2} s, cost {:.2}%", truth.wall_ns as f64 / 1e9, 100.0 * cost);
    let verdict = |(site, truth): (usize, &Sums)| {
        let mean = |of: &dyn Fn(Sums) -> f64| {
            runs.iter().map(|run| of(run.sites[site])).sum::<f64>() / seeds as f64
        };
        let ratio = |it: Sums| it.total_ns / truth.total_ns;
        let error = |it: Sums| 1.96 * it.variance.sqrt() / truth.total_ns;
        let total = mean(&ratio);
        let mut ratios = Vec::from_iter(runs.iter().map(|run| ratio(run.sites[site])));
        ratios.sort_by(f64::total_cmp);
        let verdict = Verdict {
            total,
            median: ratios[ratios.len() / 2],
            mean_call: mean(&|it| ratio(it) * truth.count / it.count),
            spread: mean(&|it| (ratio(it) - total).powi(2)).sqrt(),
            stated: mean(&error),
            covered: mean(&|it| f64::from((ratio(it) - 1.0).abs() < error(it) + 0.05)),
            timed: mean(&|it| it.timed as f64),
            slow: (truth.longest_ns > slow_ns[site]).then(|| mean(&|it| it.slow_by_chance as f64)),
        };
        println!("  {:<8} {:>8.3} s, {verdict:.3?}", program.sites()[site], truth.total_ns / 1e9);
        verdict
    };
    Verdicts { sites: truth.sites.iter().enumerate().map(verdict).collect(), cost }
}

impl Verdicts {
    #[track_caller]
    pub fn assert_true(&self) -> &Self {
        for site in &self.sites {
            assert!((site.total - 1.0).abs() < 0.05 && site.covered >= 0.9, "{site:?}");
        }
        self
    }
}
