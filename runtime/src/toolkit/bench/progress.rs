//! A line on the terminal that says how far a long benchmark is.

use std::{
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

use crate::report::render::escape::printable;

/// A benchmark that is over sooner shows nothing.
const PATIENCE: Duration = Duration::from_millis(500);
const REFRESH: Duration = Duration::from_millis(100);
/// A line that wraps cannot be overwritten.
const LONGEST_NAME: usize = 20;

pub(super) struct Progress {
    name: String,
    start: Instant,
    /// `None` if stderr is not a terminal.
    next: Option<Instant>,
    shown_width: usize,
}

impl Progress {
    pub fn new(name: &str) -> Self {
        let (name, start) = (printable(name).chars().take(LONGEST_NAME).collect(), Instant::now());
        let next = io::stderr().is_terminal().then(|| start + PATIENCE);
        Self { name, start, next, shown_width: 0 }
    }

    /// Call it between samples only.
    pub fn show(&mut self, state: impl FnOnce() -> String) {
        let now = Instant::now();
        if self.next.is_some_and(|next| now >= next) {
            self.next = Some(now + REFRESH);
            let seconds = (now - self.start).as_secs_f64();
            self.replace(&format!("{}: {} ({seconds:.1} s)", self.name, state()));
        }
    }

    /// Spaces erase on every terminal, where an escape code does not.
    fn replace(&mut self, line: &str) {
        let erase = " ".repeat(self.shown_width);
        let _ = io::stderr().write_all(format!("\r{erase}\r{line}").as_bytes());
        self.shown_width = tabled::grid::util::string::get_string_width(line);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown_width > 0 {
            self.replace("");
        }
    }
}
