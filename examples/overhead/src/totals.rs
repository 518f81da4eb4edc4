//! How near a shown total is to the same program's time without the spans inside it.

use std::time::{Duration, Instant};

use gpu_timed::span;
use gpu_timed_tests::{Gpu, Rows};

use crate::rounds::median;

const ROUNDS: usize = 15;
const KERNELS: u32 = 96;

#[derive(Clone, Copy)]
struct Shape {
    kernel_us: u64,
    /// The host's own work before each launch.
    host_us: u64,
    /// The kernels in each innermost span.
    together: u32,
    /// Whether those spans are inside others, eight in each.
    has_layers: bool,
}

impl Shape {
    fn step(self, gpu: &Gpu, has_spans: bool) {
        let _step = span!("step", stream = gpu.stream);
        for _ in 0..KERNELS / self.together / 8 {
            let _layer = (has_spans && self.has_layers).then(|| span!("layer"));
            for _ in 0..8 {
                let _op = has_spans.then(|| span!("op"));
                for _ in 0..self.together {
                    let began = Instant::now();
                    while began.elapsed() < Duration::from_micros(self.host_us) {}
                    gpu.spin_us(self.kernel_us);
                }
            }
        }
    }

    fn shown_ns(self, gpu: &Gpu, has_spans: bool) -> f64 {
        gpu.synchronize();
        let report = gpu_timed::measure(|| self.step(gpu, has_spans)).1;
        let times = report.row("step").gpu.as_ref().expect("the step was timed");
        (times.total_ns - times.overhead_ns) as f64
    }
}

pub fn run() {
    let gpu = Gpu::new();
    let _weights = gpu.alloc_mib(64);
    println!(
        "\nA shown total, over the same step's without the spans inside. The target is 0.95 to 1.10"
    );
    println!("  {:<34}{:>16}{:>16}{:>16}", "", "1 in a span", "and in layers", "4 in a span");
    for (kernel_us, host_us) in
        [(0, 0), (1, 0), (2, 0), (5, 0), (20, 0), (2, 2), (2, 10), (5, 3), (5, 6), (20, 30)]
    {
        let cells = [(1, false), (1, true), (4, false)].map(|(together, has_layers)| {
            let shape = Shape { kernel_us, host_us, together, has_layers };
            let round = |_| shape.shown_ns(&gpu, true) / shape.shown_ns(&gpu, false);
            let ratio = median((0..ROUNDS).map(round).collect());
            let mark = if (0.95..=1.10).contains(&ratio) { "" } else { "MISSED " };
            format!("{:>16}", format!("{mark}{ratio:.3}"))
        });
        println!(
            "  {:<34}{}",
            format!("{kernel_us} µs kernels, {host_us} µs on the host"),
            cells.concat()
        );
    }
}
