//! Chooses the benchmark's parts and their driver, and gives each part a process of its own.

use gpu_timed_tests::{Driver, Scenario, Setting, installed_gpu};

use crate::{budget, calls, compile, costs, decode, extremes, host, launches, tasks};

const USAGE: &str = "usage: overhead [--simulator | --simulator-11.8] [PART...]
parts: decode, budget, calls and host (the default), kernels, extremes, costs, compile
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
            "decode" => parts.push(decode::run),
            "budget" => parts.push(budget::run),
            "calls" => parts.push(single_calls),
            "host" => parts.push(without_a_driver),
            "kernels" => parts.push(launches::run),
            "extremes" => parts.push(at_the_extremes),
            "costs" => parts.push(costs::run),
            "compile" => parts.push(|_| compile::run()),
            other => return Err(format!("{other:?} is no part of the benchmark\n{USAGE}")),
        }
    }
    if parts.is_empty() {
        parts = vec![decode::run, budget::run, single_calls, without_a_driver];
    }
    if cfg!(debug_assertions) {
        println!("This is a debug build: add --release for figures that mean something.");
    }
    let driver = driver.unwrap_or_else(Driver::best);
    parts.iter().for_each(|part| part(&driver));
    Ok(())
}

/// What the simulator charges, if it is the driver.
#[derive(Clone, Copy)]
pub enum Charging {
    All,
    /// The targets of single calls were set with these.
    Rtx4090Host,
}

impl Charging {
    /// Where the figures come from.
    pub fn source(self, driver: &Driver) -> &'static str {
        match self {
            _ if !driver.is_simulator() => installed_gpu().expect("the driver has a GPU"),
            Self::All => "the simulator, with costs=on",
            Self::Rtx4090Host => "the simulator, with costs=on",
        }
    }

    /// Runs the program on `driver`, and gives what it printed.
    pub fn output_of(self, program: Scenario, driver: &Driver) -> String {
        let program = program.driver(driver.clone()).env("GPU_TIMED_OUTPUT", "none");
        let program = match self {
            _ if !driver.is_simulator() => program,
            Self::All => program.set(Setting::Costs(true)),
            Self::Rtx4090Host => program.set(Setting::Costs(true)),
        };
        program.run().stdout.clone()
    }
}

fn single_calls(driver: &Driver) {
    let charging = Charging::Rtx4090Host;
    println!("\nSingle calls, on {}", charging.source(driver));
    for program in [calls::run, tasks::run] {
        print!("{}", charging.output_of(Scenario::new(program), driver));
    }
}

fn at_the_extremes(driver: &Driver) {
    print!("{}", Charging::Rtx4090Host.output_of(Scenario::new(extremes::run), driver));
}

fn without_a_driver(_: &Driver) {
    let program = Scenario::new(host::run).driver(Driver::Absent).env("GPU_TIMED_OUTPUT", "none");
    print!("{}", program.env("HOTPATH_METRICS_SERVER_OFF", "true").run().stdout);
}
