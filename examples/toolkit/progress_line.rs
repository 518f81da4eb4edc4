//! Does the training loop wait for its data, or for the GPU?
//!
//! Two timers feed a progress line, and neither slows the loop. The loader and the step are
//! stand-ins of known length. Without a GPU the step runs on the host, and is timed there.

use std::{error::Error, thread::sleep, time::Duration};

use gpu_timed::Timer;
use gpu_timed_examples::{Spin, first_gpu};

const LOAD: Duration = Duration::from_millis(6);
const STEP: Duration = Duration::from_millis(2);

pub fn main() -> Result<(), Box<dyn Error>> {
    let gpu = match first_gpu() {
        Ok(context) => {
            println!("Running on: {}", context.name()?);
            Some((context.new_stream()?, Spin::load(&context)?))
        }
        Err(reason) => {
            println!("Running on the CPU: {reason}");
            None
        }
    };
    let stream = gpu.as_ref().map(|(stream, _)| stream);
    let (mut load, mut step) = (Timer::new("load"), Timer::new("step"));

    for number in 1..=40 {
        load.time(|| sleep(LOAD));
        let lap = step.start_on(stream);
        match &gpu {
            Some((stream, kernel)) => kernel.launch(stream, STEP)?,
            None => sleep(STEP),
        }
        // The first step loads the kernel, which says nothing of the others.
        if number == 1 {
            lap.discard()
        } else {
            drop(lap)
        }
        if number % 10 == 0 {
            println!("{number}  {load}  {step}");
        }
    }

    step.wait();
    let slower = if load.mean() > step.mean() { "loading" } else { "the step" };
    println!("The slower part is {slower}.");
    Ok(())
}
