//! `gpu-timed top`.

mod terminal;
mod watch;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use super::{Failure, print_if_read, show::Look};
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
    let mut watch = Watch::start(path)?;
    if io::stdout().is_terminal() {
        redraw_until_quit(&mut watch, &look)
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

fn redraw_until_quit(watch: &mut Watch, look: &Look) -> io::Result<()> {
    let terminal = Terminal::open()?;
    let mut drawn: Option<(Vec<String>, (u16, u16))> = None;
    while !terminal.is_asked_to_quit(PERIOD) {
        let is_new = watch.refresh();
        let (status, size) = (watch.status(), crossterm::terminal::size()?);
        if is_new || drawn.as_ref() != Some(&(status.clone(), size)) {
            let mut lines = vec!["The latest interval. Press q to quit.".to_owned()];
            lines.extend(status.iter().cloned());
            let room = usize::from(size.1).saturating_sub(lines.len());
            lines.extend(watch.interval().map(|it| look.render_for_screen(&it, Some(room))));
            terminal.draw(&lines.join("\n"))?;
            drawn = Some((status, size));
        }
    }
    Ok(())
}
