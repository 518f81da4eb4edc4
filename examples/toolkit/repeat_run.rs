//! That run found a good model: can it be repeated, and where is the checkpoint?
//!
//! It fits a line by random search, on the CPU. Run it again with the `GPU_TIMED_SEED` that it
//! prints, and `best.ckpt` is the same, byte for byte.

use std::io::{self, Write};

use gpu_timed::{Run, gpu_timed};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus as Generator};

const STEPS: usize = 20;
const STRIDE: f64 = 1.0;

pub fn main() -> io::Result<()> {
    let run = Run::start("runs")?;
    run.param("steps", STEPS);
    run.param("stride", STRIDE);

    // A generator for each purpose: more data does not change the search. `StdRng` would do too,
    // but its algorithm may change with rand's version.
    let mut data = Generator::seed_from_u64(run.seed_for("data"));
    let mut search = Generator::seed_from_u64(run.seed_for("search"));
    let points: Vec<(f64, f64)> =
        (0..100).map(f64::from).map(|x| (x, 3.0 * x + data.random_range(-1.0..1.0))).collect();

    let (mut best_slope, mut best_loss) = (0.0, f64::INFINITY);
    for step in 0..STEPS {
        let slope = best_slope + search.random_range(-STRIDE..STRIDE);
        let loss = loss(slope, &points);
        run.log(format!("step {step}: loss {loss:.4}"));
        run.save("last.ckpt", |file| writeln!(file, "slope {slope}"))?;
        if loss < best_loss {
            (best_slope, best_loss) = (slope, loss);
            run.copy("last.ckpt", "best.ckpt")?;
        }
    }
    println!("Best slope: {best_slope}");
    println!("It is in {}", run.dir().join("best.ckpt").display());
    println!("Repeat it with GPU_TIMED_SEED={}", run.seed());
    Ok(())
}

#[gpu_timed]
fn loss(slope: f64, points: &[(f64, f64)]) -> f64 {
    points.iter().map(|(x, y)| (slope * x - y).powi(2)).sum::<f64>() / points.len() as f64
}
