//! Programs made by chance, with nesting, bursts, periods, phases, heavy tails, labels and threads.

use super::machine::{MS, Program, Step, US, judge};
use crate::sampler::Random;

const PROGRAMS: u64 = 24;
/// About how many calls each makes.
const CALLS: u32 = 40_000;
const NAMES: [&str; 4] = ["request", "block", "layer", "kernel"];

#[derive(Debug)]
struct Shape {
    threads: u32,
    /// At each depth, the most calls in a row, and the number of labels.
    levels: Vec<(u32, u32)>,
    /// Whether the number of calls in a row varies.
    is_ragged: bool,
    kernel_ns: u64,
    /// Each kernel in so many is twenty times as long.
    period: Option<u32>,
    has_heavy_tail: bool,
    /// The second half of the run has kernels this many times as long.
    phase: u64,
    /// There is a pause after this many requests.
    burst: u32,
    pause_ns: u64,
}

impl Shape {
    fn new(random: &mut Random) -> Self {
        let mut pick = |from: &[u32]| from[random.below(from.len() as u32) as usize];
        Self {
            threads: pick(&[1, 1, 2, 6]),
            levels: (0..pick(&[1, 2, 3, 4]))
                .map(|_| (pick(&[1, 3, 8]), pick(&[1, 1, 8])))
                .collect(),
            is_ragged: pick(&[0, 1]) == 1,
            kernel_ns: u64::from(pick(&[20, 50, 200])) * US,
            period: Some(pick(&[0, 0, 2, 7, 16])).filter(|&period| period > 0),
            has_heavy_tail: pick(&[0, 1]) == 1,
            phase: pick(&[1, 1, 10]).into(),
            burst: pick(&[1, 10, 300]),
            pause_ns: u64::from(pick(&[0, 1, 20])) * MS / 4,
        }
    }
}

struct Writer<'a> {
    shape: &'a Shape,
    random: Random,
    calls: u32,
    kernels: u32,
}

impl Writer<'_> {
    fn thread(&mut self, program: &mut Program) {
        (self.calls, self.kernels) = (0, 0);
        while self.calls < CALLS / self.shape.threads {
            for _ in 0..self.shape.burst {
                self.level(program, 0);
                program.step(Step::Wait);
                if self.calls >= CALLS / self.shape.threads {
                    break;
                }
            }
            // Arrivals are a Poisson process.
            let pause = -(1.0 - self.random.fraction()).ln() * self.shape.pause_ns as f64;
            program.step(Step::Sleep(pause as u64));
        }
    }

    fn level(&mut self, program: &mut Program, depth: usize) {
        let Some(&(most, labels)) = self.shape.levels.get(depth) else {
            return program.step(Step::Launch(self.kernel_ns()));
        };
        let calls = if self.shape.is_ragged { 1 + self.random.below(2 * most) } else { most };
        for call in 0..calls {
            self.calls += 1;
            program.call(NAMES[depth], call % labels, |it| self.level(it, depth + 1));
        }
    }

    fn kernel_ns(&mut self) -> u64 {
        let Shape { kernel_ns: mut ns, period, has_heavy_tail, phase, threads, .. } = *self.shape;
        self.kernels += 1;
        if period.is_some_and(|period| self.kernels.is_multiple_of(period)) {
            ns *= 20;
        }
        if self.calls > CALLS / threads / 2 {
            ns *= phase;
        }
        // Pareto's distribution with an index of 1.5, which has no variance.
        let tail = (1.0 - self.random.fraction()).powf(-1.0 / 1.5).min(300.0);
        if has_heavy_tail { (ns as f64 * tail) as u64 } else { ns }
    }
}

#[test]
fn generated_programs_get_true_totals_and_honest_errors() {
    for number in 0..PROGRAMS {
        let mut random = Random(number << 32);
        let shape = Shape::new(&mut random);
        let mut writer = Writer { shape: &shape, random, calls: 0, kernels: 0 };
        let program = Program::of(|it| {
            for _ in 0..shape.threads {
                writer.thread(it);
                it.new_thread();
            }
        });
        for site in judge(&format!("{shape:?}"), &program).sites {
            let are_too_rare = site.slow.is_some_and(|timed| timed < 10.0);
            assert!((site.total - 1.0).abs() < 0.05, "{site:?}");
            assert!(site.covered >= 0.9 || are_too_rare, "{site:?}");
        }
    }
}
