//! The whole terminal, for as long as `top` runs.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::time::Duration;
use std::{panic, thread};

use crossterm::terminal::{self, Clear, ClearType, DisableLineWrap, EnableLineWrap};
use crossterm::terminal::{EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, queue, style::Print};

use super::super::signals::Deferral;

/// `q`, and Ctrl-C and Ctrl-\, which are keys in raw mode.
const QUIT_KEYS: [u8; 3] = [b'q', 0x03, 0x1c];
const ESCAPE: u8 = 0x1b;

/// Puts the terminal back as it drops. A signal that would end the process waits until then.
pub(super) struct Terminal {
    /// It ends at a key that quits, or when the terminal goes away.
    key_reader: thread::JoinHandle<()>,
    signals: Deferral,
}

impl Terminal {
    pub fn open() -> io::Result<Self> {
        let keyboard: Box<dyn Read + Send> = match io::stdin() {
            stdin if stdin.is_terminal() => Box::new(stdin),
            _ => Box::new(File::open(if cfg!(windows) { "CONIN$" } else { "/dev/tty" })?),
        };
        // A panic's message would vanish with the alternate screen.
        let print_message = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            put_back();
            print_message(panic);
        }));
        let signals = Deferral::start();
        terminal::enable_raw_mode()?;
        let this = Self { key_reader: thread::spawn(|| read_until_quit(keyboard)), signals };
        execute!(io::stdout(), EnterAlternateScreen, DisableLineWrap, cursor::Hide)?;
        Ok(this)
    }

    /// Waits, and gives whether a key, a signal or the terminal's end has come.
    pub fn is_asked_to_quit(&self, wait: Duration) -> bool {
        thread::sleep(wait);
        self.key_reader.is_finished() || self.signals.has_one() || !io::stdout().is_terminal()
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
        put_back();
    }
}

fn put_back() {
    if terminal::is_raw_mode_enabled().unwrap_or(true) {
        let _ = terminal::disable_raw_mode();
        let _ = execute!(io::stdout(), cursor::Show, EnableLineWrap, LeaveAlternateScreen);
    }
}

/// crossterm's reader of keys spins for ever on a terminal that has gone away.
fn read_until_quit(mut keyboard: impl Read) {
    let mut buffer: [u8; 64] = [0; 64];
    while let Ok(length @ 1..) = keyboard.read(&mut buffer) {
        // An escape that other bytes follow at once begins another key, such as an arrow.
        let keys = &buffer[..length];
        if keys == [ESCAPE] || keys.iter().any(|key| QUIT_KEYS.contains(key)) {
            return;
        }
    }
}
