//! `gpu-timed top`.

mod terminal;
mod watch;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use super::trace::{Trace, USUAL_LENGTH};
use super::{Failure, print_if_read, show::Look};
use crate::report::{Report, render::escape::printable};
use terminal::Terminal;
use watch::Watch;

/// How often the files are looked at.
const PERIOD: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A JSON report that GPU_TIMED_INTERVAL rewrites, or the folder of a `gpu-timed run`
    path: PathBuf,
    #[command(flatten)]
    look: Look,
}

pub(super) fn top(Arguments { path, look }: Arguments) -> Result<ExitCode, Failure> {
    let mut watch = Watch::start(path.clone())?;
    if io::stdout().is_terminal() {
        redraw_until_quit(&mut watch, &path, &look)
            .map_err(|error| Failure(format!("the terminal: {error}")))?;
        return Ok(ExitCode::SUCCESS);
    }

    let (mut is_new, mut told): (bool, Vec<String>) = (true, Vec::new());
    loop {
        let (is_over, status) = (watch.is_over(), watch.status());
        for line in status.iter().filter(|line| !told.contains(line)) {
            print_if_read(&format!("{line}\n"))?;
        }
        told = status;
        let interval = is_new.then(|| watch.interval()).flatten();
        let is_read = interval
            .map_or(Ok(true), |it| print_if_read(&(look.render_for_screen(&it, None) + "\n")))?;
        if is_over || !is_read {
            return Ok(ExitCode::SUCCESS);
        }
        thread::sleep(PERIOD);
        is_new = watch.refresh();
    }
}

fn redraw_until_quit(watch: &mut Watch, path: &Path, look: &Look) -> io::Result<()> {
    let terminal = Terminal::open()?;
    let mut drawn: Option<(Vec<String>, (u16, u16))> = None;
    let mut trace: Option<Trace> = None;
    // A finished trace's report and problems, until the next key.
    let mut traced: Option<(Option<Report>, Vec<String>)> = None;
    while let Some(key) = terminal.next_key(PERIOD) {
        traced.take_if(|_| key.is_some());
        if matches!(key, Some(b't' | b'T')) && trace.is_none() {
            let asked = Trace::ask(path, USUAL_LENGTH);
            trace = asked.map_err(|Failure(line)| traced = Some((None, vec![line]))).ok();
        }
        traced = traced.or(trace.take_if(Trace::poll).map(Trace::finish));
        let (is_new, size) = (watch.refresh(), crossterm::terminal::size()?);
        let (title, status) = match (&traced, &trace) {
            (Some((_, problems)), _) => {
                ("The trace. Press space to go back, t for another", problems.clone())
            }
            (_, Some(_)) => ("Tracing the kernels for 2 s. Wait", watch.status()),
            _ => ("The latest interval. Press t to trace the kernels", watch.status()),
        };
        let mut lines = vec![format!("{title}, or q to quit.")];
        lines.extend(status.iter().map(|line| printable(line)));
        if is_new || drawn.as_ref() != Some(&(lines.clone(), size)) {
            drawn = Some((lines.clone(), size));
            let room = usize::from(size.1).saturating_sub(lines.len());
            let shown = traced.as_ref().map_or_else(|| watch.interval(), |it| it.0.clone());
            lines.extend(shown.map(|it| look.render_for_screen(&it, Some(room))));
            terminal.draw(&lines.join("\n"))?;
        }
    }
    Ok(())
}
