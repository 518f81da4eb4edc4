//! Tests of the report's formats and of the `gpu-timed` command.

mod accounts;
mod agreement;
mod browser;
mod bytes;
mod causes;
mod clean;
mod crowded;
mod desk;
mod diff;
mod doctor;
mod endings;
mod estimates;
mod findings;
mod gate;
mod generated;
mod guides;
mod hostile;
mod jobs;
mod kernel_gaps;
mod live;
mod made_up;
mod merging;
mod noise;
mod on_demand;
mod prometheus;
mod questions;
mod ranks;
mod reading;
mod regressions;
mod run;
mod show;
mod shown;
mod signals;
mod since;
mod table;
mod terminal;
mod top;
mod traces;

fn main() -> std::process::ExitCode {
    gpu_timed_tests::main()
}
