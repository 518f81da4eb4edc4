//! The guard of `measure`: an open call that is not counted, and marks the calls inside it.

use std::sync::LazyLock;

use super::entry;
use crate::{
    call::{Call, Named},
    os::errno::KeptErrno,
    output,
    record::{CallHandle, Ending, Inside, Kind, adapter, collect, switch},
    registry::Site,
    report::Report,
};

pub(super) struct Measurement {
    /// Absent once it is closed.
    call: Option<CallHandle>,
    id: u32,
}

impl Measurement {
    /// Gives `None` if recording is off.
    pub fn begin() -> Option<Self> {
        static SITE: LazyLock<Site> = LazyLock::new(Site::uncounted);
        switch::is_on().then_some(())?;
        let _errno = KeptErrno::new();
        // SAFETY: the call lends no stream.
        let call = unsafe { entry::open(&SITE, Call::on(Named::Nothing), Kind::Function) }?;
        let id = collect::begin_measurement(&Inside::regardless());
        let measurement = Self { call: Some(call), id: id.unwrap_or(u32::MAX) };
        adapter::spans_changed();
        Some(measurement)
    }

    pub fn finish(mut self) -> Option<Report> {
        let _errno = KeptErrno::new();
        let call = self.call.take()?;
        entry::close(call, Ending::Returned);
        Some(output::measurement(self.id, &Inside::unless_halted()?))
    }
}

impl Drop for Measurement {
    fn drop(&mut self) {
        let _errno = KeptErrno::new();
        if let Some(call) = self.call {
            entry::close(call, Ending::Returned);
        }
        if let Some(inside) = Inside::unless_halted() {
            collect::end_measurement(self.id, &inside);
        }
    }
}
