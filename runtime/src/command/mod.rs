//! The `gpu-timed` command: its arguments, and a file for each subcommand. Not a public interface.

mod clean;
mod diff;
#[cfg(recording)]
mod doctor;
mod filter;
mod inputs;
mod marker;
mod merge;
mod read;
mod run;
mod runs;
mod show;
mod signals;
mod sites;
mod top;
mod trace;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use clap::error::ErrorKind;

use crate::Report;
use crate::report::render::escape::printable;

const DEFAULT_RUNS: &str = "runs";
const BAD_INPUT: u8 = 2;

/// Reads, merges and compares the reports of programs that use #[gpu_timed]
#[derive(Parser)]
#[command(name = "gpu-timed", bin_name = "gpu-timed", version)]
enum Command {
    /// Run a program or a job, and show the merged reports of all its processes
    Run(run::Arguments),
    /// Show reports, merged
    Show(show::Arguments),
    /// Show what a running program is doing now
    Top(top::Arguments),
    /// Have a running program trace its kernels for a moment, and show that stretch
    Trace(trace::Arguments),
    /// Compare two runs, and exit with 1 on a regression in time or memory
    Diff(diff::Arguments),
    /// Remove your own finished run folders
    Clean(clean::Arguments),
    /// Check on this machine's GPU that spans are true, harmless and cheap
    #[cfg(recording)]
    Doctor(doctor::Arguments),
}

/// A usage or input error, as the one line that is printed for it.
#[derive(Debug)]
struct Failure(String);

impl Failure {
    fn at(path: &Path, cause: impl Display) -> Self {
        Self(format!("{}: {cause}", path.display()))
    }
}

/// Runs the command with this process's arguments.
pub fn main() -> ExitCode {
    let outcome = match Command::try_parse() {
        Ok(Command::Run(arguments)) => run::run(arguments),
        Ok(Command::Show(arguments)) => show::show(arguments),
        Ok(Command::Top(arguments)) => top::top(arguments),
        Ok(Command::Trace(arguments)) => trace::trace(arguments),
        Ok(Command::Diff(arguments)) => diff::diff(arguments),
        Ok(Command::Clean(arguments)) => clean::clean(arguments),
        #[cfg(recording)]
        Ok(Command::Doctor(arguments)) => doctor::doctor(arguments),
        Err(error) => Err(usage_failure(error)),
    };
    outcome.unwrap_or_else(|Failure(line)| {
        tell(line);
        ExitCode::from(BAD_INPUT)
    })
}

/// Merges reports as `show` does, for the benchmark.
pub fn merge(reports: &[Report]) -> Report {
    merge::merge(&Vec::from_iter(reports))
}

fn usage_failure(error: clap::Error) -> Failure {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.to_string();
    let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    Failure(format!("{} (see --help)", Vec::from_iter(cause.lines().map(str::trim)).join(" ")))
}

/// Prints one line to stderr.
fn tell(line: impl Display) {
    // With stderr gone there is nobody left to tell.
    let _ = writeln!(io::stderr(), "gpu-timed: {}", printable(&line.to_string()));
}

/// Prints a result. A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> Result<(), Failure> {
    print_if_read(text).map(drop)
}

/// The same, and gives whether the reader is still there.
fn print_if_read(text: &str) -> Result<bool, Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure(format!("stdout: {error}")))
        }
        written => Ok(written.is_ok()),
    }
}
