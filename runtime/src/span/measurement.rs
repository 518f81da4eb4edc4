//! The guard of `measure`: an open call that is not counted, and marks the calls inside it.

use std::sync::LazyLock;

use super::entry;
use crate::{
    call::{Call, Named},
    os::errno::KeptErrno,
    output,
    record::{CallHandle, Ending, Inside, Kind, adapter, collect, switch, thread},
    registry::Site,
    report::Report,
    source::kernels,
    stats::store::{self, MeasurementId},
};

pub(super) struct Measurement {
    /// Absent once it is closed.
    call: Option<CallHandle>,
    id: MeasurementId,
}

impl Measurement {
    /// Gives `None` if recording is off.
    pub fn begin() -> Option<Self> {
        static SITE: LazyLock<Site> = LazyLock::new(Site::uncounted);
        switch::is_on().then_some(())?;
        let _errno = KeptErrno::new();
        // SAFETY: the call lends no stream.
        let call = unsafe { entry::open(&SITE, Call::on(Named::Nothing), Kind::Function) }?;
        let inside = Inside::regardless();
        let around = thread::innermost_stack().unwrap_or_default();
        let id = collect::begin_measurement(call, &inside);
        kernels::begin_measurement(id, around);
        adapter::spans_changed();
        Some(Self { call: Some(call), id })
    }

    pub fn finish(mut self) -> Option<Report> {
        let _errno = KeptErrno::new();
        let call = self.call.take()?;
        entry::close(call, Ending::Returned);
        Some(output::measurement(self.id, call, &Inside::unless_halted()?))
    }
}

impl Drop for Measurement {
    fn drop(&mut self) {
        let _errno = KeptErrno::new();
        if let Some(call) = self.call {
            entry::close(call, Ending::Returned);
        }
        if let Some(_inside) = Inside::unless_halted() {
            store::end_measurement(self.id);
            kernels::end_measurement(self.id);
        }
    }
}
