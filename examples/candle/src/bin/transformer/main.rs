//! What sets a transformer's memory peak: its weights, reading the prompt, or generating?
//!
//! The line under the call tree names it: the prompt's attention scores, which grow with the square
//! of its length. On the CPU there are host times only.

mod model;

use candle_core::Result;
use gpu_timed_candle_examples::{device, generate, random_weights};
use model::Model;

fn main() -> Result<()> {
    let device = device()?;
    let mut model = Model::load(&random_weights(&device))?;
    generate(&device, |tokens, position| model.step(tokens, position))
}
