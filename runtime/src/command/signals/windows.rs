//! Keeps `run` and `top` alive through Ctrl-C and Ctrl-Break on Windows.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

static HAS_COME: AtomicBool = AtomicBool::new(false);

type Handler = extern "system" fn(event: u32) -> i32;

#[link(name = "kernel32")]
unsafe extern "system" {
    safe fn SetConsoleCtrlHandler(handler: Handler, add: i32) -> i32;
}

/// The console signals every process on it, so it is enough to stay alive.
pub struct Relay;

pub type Deferral = Relay;

extern "system" fn survive(_event: u32) -> i32 {
    HAS_COME.store(true, SeqCst);
    1
}

impl Relay {
    pub fn start() -> Self {
        SetConsoleCtrlHandler(survive, 1);
        Self
    }

    pub fn aim_at(&self, _child: u32) {}

    pub fn has_one(&self) -> bool {
        HAS_COME.load(SeqCst)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        SetConsoleCtrlHandler(survive, 0);
    }
}
