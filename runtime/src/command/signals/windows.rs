//! Keeps `run` alive through Ctrl-C on Windows.

type Handler = extern "system" fn(event: u32) -> i32;

#[link(name = "kernel32")]
unsafe extern "system" {
    safe fn SetConsoleCtrlHandler(handler: Handler, add: i32) -> i32;
}

/// The console signals every process on it, so it is enough to stay alive.
pub struct Relay;

extern "system" fn survive(_event: u32) -> i32 {
    1
}

impl Relay {
    pub fn start() -> Self {
        SetConsoleCtrlHandler(survive, 1);
        Self
    }

    pub fn aim_at(&self, _child: u32) {}
}

impl Drop for Relay {
    fn drop(&mut self) {
        SetConsoleCtrlHandler(survive, 0);
    }
}
