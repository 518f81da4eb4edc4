//! The whole terminal, for as long as `top` runs.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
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
    /// Their sender goes at a key that quits, or when the terminal does.
    keys: Receiver<u8>,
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
        let (sender, keys) = mpsc::channel();
        thread::spawn(move || read_until_quit(keyboard, &sender));
        let this = Self { keys, signals };
        execute!(io::stdout(), EnterAlternateScreen, DisableLineWrap, cursor::Hide)?;
        Ok(this)
    }

    /// Waits for a key, and gives it if one came. `None` if a key, a signal or the terminal's end says to quit.
    pub fn next_key(&self, wait: Duration) -> Option<Option<u8>> {
        let key = self.keys.recv_timeout(wait);
        let is_over = key == Err(RecvTimeoutError::Disconnected) || self.signals.has_one();
        (!is_over && io::stdout().is_terminal()).then_some(key.ok())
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
fn read_until_quit(mut keyboard: impl Read, pressed: &Sender<u8>) {
    let mut buffer: [u8; 64] = [0; 64];
    while let Ok(length @ 1..) = keyboard.read(&mut buffer) {
        // An escape that other bytes follow at once begins another key, such as an arrow.
        let keys = &buffer[..length];
        if keys == [ESCAPE] || keys.iter().any(|key| QUIT_KEYS.contains(key)) {
            return;
        }
        let _ = pressed.send(keys[0]);
    }
}
