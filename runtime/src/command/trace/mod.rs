//! `gpu-timed trace`.

mod answers;
mod posts;

use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use super::{Failure, print, show::Look, signals::Deferral, tell};
pub(super) use answers::Trace;

pub(super) const USUAL_LENGTH: Duration = Duration::from_secs(2);
const PERIOD: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A file in the program's GPU_TIMED_OUTPUT, its folder, or the folder of a `gpu-timed run`
    path: PathBuf,
    /// How long to trace for, such as 500ms or 10s [default: 2s]
    #[arg(long = "for", value_name = "T", value_parser = parse_length)]
    length: Option<Duration>,
    #[command(flatten)]
    look: Look,
}

fn parse_length(text: &str) -> Result<Duration, &'static str> {
    let length = humantime::parse_duration(&text.to_lowercase()).ok();
    length.filter(|it| !it.is_zero()).ok_or("expected a time above 0, such as 500ms or 10s")
}

pub(super) fn trace(Arguments { path, length, look }: Arguments) -> Result<ExitCode, Failure> {
    // A signal ends this process only once the request has been taken back.
    let signals = Deferral::start();
    let mut trace = Trace::ask(&path, length.unwrap_or(USUAL_LENGTH))?;
    while !trace.poll() {
        if signals.has_one() {
            return Ok(ExitCode::FAILURE);
        }
        thread::sleep(PERIOD);
    }
    let (report, problems) = trace.finish();
    drop(signals);
    let report = report.ok_or_else(|| Failure::at(&path, problems.join("; ")))?;
    problems.iter().for_each(|problem| tell(format!("warning: {problem}")));
    print(&look.render_for_screen(&report, None)).map(|()| ExitCode::SUCCESS)
}
