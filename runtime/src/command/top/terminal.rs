//! The whole terminal, for as long as `top` runs.

use std::io::{self, Write};
use std::time::Duration;

use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::terminal::{self, Clear, ClearType, DisableLineWrap, EnableLineWrap};
use crossterm::terminal::{EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, queue, style::Print};

/// Puts the terminal back as it drops.
pub(super) struct Terminal;

impl Terminal {
    pub fn open() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let this = Self;
        execute!(io::stdout(), EnterAlternateScreen, DisableLineWrap, cursor::Hide)?;
        Ok(this)
    }

    /// Waits for a key. In raw mode, Ctrl-C is one too.
    pub fn is_asked_to_quit(&self, limit: Duration) -> io::Result<bool> {
        let event = event::poll(limit)?.then(event::read).transpose()?;
        let Some(Event::Key(key)) = event else { return Ok(false) };
        let is_interrupt =
            key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL);
        Ok(is_interrupt || matches!(key.code, KeyCode::Char('q') | KeyCode::Esc))
    }

    pub fn draw(&self, text: &str) -> io::Result<()> {
        let (mut out, mut lines) = (io::BufWriter::new(io::stdout().lock()), text.lines());
        let (columns, rows) = terminal::size()?;
        for row in 0..rows {
            let line =
                String::from_iter(lines.next().unwrap_or_default().chars().take(columns.into()));
            queue!(out, cursor::MoveTo(0, row), Clear(ClearType::CurrentLine), Print(line))?;
        }
        out.flush()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), cursor::Show, EnableLineWrap, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
