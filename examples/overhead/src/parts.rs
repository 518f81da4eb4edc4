//! Chooses the benchmark's parts and their driver, and gives each part a process of its own.

use gpu_timed_tests::{Driver, Scenario, Setting, installed_gpu};

use crate::{calls, compile, costs, decode, extremes, host, left_out, modes, tasks, totals};

const USAGE: &str = "usage: overhead [--simulator | --simulator-11.8] [PART...]
parts: modes, decode, calls and host (the default), totals, extremes, costs, compile
       overhead --name-the-gpu";

type Part = fn(&Driver);

pub fn run(arguments: impl Iterator<Item = String>) -> Result<(), String> {
    let mut driver: Option<Driver> = None;
    let mut parts: Vec<Part> = Vec::new();
    for argument in arguments {
        match argument.as_str() {
            "--simulator" => driver = Some(Driver::Simulator),
            "--simulator-11.8" => driver = Some(Driver::Simulator11_8),
            "--name-the-gpu" => {
                return installed_gpu().map(|name| println!("{name}")).map_err(str::to_owned);
            }
            "modes" => parts.push(modes::run),
            "decode" => parts.push(decode::run),
            "calls" => parts.push(single_calls),
            "host" => parts.push(without_a_driver),
            "totals" => {
                parts.push(|driver| print!("{}", output_of(Scenario::new(totals::run), driver)))
            }
            "extremes" => parts.push(at_the_extremes),
            "costs" => parts.push(costs::run),
            "compile" => parts.push(|_| compile::run()),
            other => return Err(format!("{other:?} is no part of the benchmark\n{USAGE}")),
        }
    }
    if parts.is_empty() {
        parts = vec![modes::run, decode::run, single_calls, without_a_driver];
    }
    if cfg!(debug_assertions) {
        println!("This is a debug build: add --release for figures that mean something.");
    }
    let driver = driver.unwrap_or_else(Driver::best);
    parts.iter().for_each(|part| part(&driver));
    Ok(())
}

/// Where the figures come from.
pub fn source(driver: &Driver) -> &'static str {
    if driver.is_simulator() {
        "the simulator, with an H100's costs"
    } else {
        installed_gpu().expect("the driver has a GPU")
    }
}

/// Runs the program on `driver`, and gives what it printed.
pub fn output_of(program: Scenario, driver: &Driver) -> String {
    let program = program.driver(driver.clone()).env("GPU_TIMED_OUTPUT", "none");
    let program = if driver.is_simulator() { program.set(Setting::Costs(true)) } else { program };
    program.env("HOTPATH_METRICS_SERVER_OFF", "true").run().stdout.clone()
}

fn single_calls(driver: &Driver) {
    println!("\nSingle calls, on {}", source(driver));
    let left_out = Scenario::new(left_out::run).env("GPU_TIMED_BUDGET", "1%");
    for program in [Scenario::new(calls::run), left_out, Scenario::new(tasks::run)] {
        print!("{}", output_of(program, driver));
    }
}

fn at_the_extremes(driver: &Driver) {
    print!("{}", output_of(Scenario::new(extremes::run), driver));
}

fn without_a_driver(_: &Driver) {
    print!("{}", output_of(Scenario::new(host::run), &Driver::Absent));
}
