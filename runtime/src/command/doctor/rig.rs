//! What the probes work with: a device, and spans around work on it.

use std::{ffi::c_void, fs, path::Path};

use crate::{
    Report, Stream,
    call::{Call, probe::explicit},
    driver::{self, DriverError, EventPair, Pool, StreamRef, device, experiments::Lab},
    registry::{Site, SiteName},
    report::{Function, render::units::counted},
    span::private::Guard,
};

/// What a probe found, as the text of its line.
pub(super) type Answer = Result<String, Unanswered>;

#[derive(Clone)]
pub(super) enum Unanswered {
    Failed(String),
    Skipped(String),
}

impl From<DriverError> for Unanswered {
    fn from(error: DriverError) -> Self {
        Self::Failed(error.to_string())
    }
}

pub(super) const MIB: u64 = 1 << 20;
pub(super) const MS: u64 = 1_000_000;

/// These are not in the registry, so they are in no report of a program that has this feature on.
pub(super) static OUTER: Site = Site::new(SiteName::Given("outer"), file!(), line!());
pub(super) static INNER: Site = Site::new(SiteName::Given("inner"), file!(), line!());

/// Starts CUDA.
pub(super) fn find_device(device: u32) -> Result<(), Unanswered> {
    driver::process::start_cuda()?;
    let count = device::count()?;
    let seen = counted(count as usize, "device");
    require(device < count, || format!("no device {device}: this process sees {seen}"))
}

pub(super) struct Rig<'a> {
    pub lab: &'a Lab,
    pub device: u32,
    /// A new one for each probe.
    pub stream: StreamRef<'a>,
}

impl Rig<'_> {
    pub fn run(lab: &Lab, probe: impl FnOnce(&Rig) -> Answer) -> Answer {
        let (_current, stream) = (lab.context.enter()?, lab.new_stream()?);
        crate::reset();
        probe(&Rig { lab, device: lab.context.device(), stream: stream.as_ref() })
    }

    pub fn pool(&self) -> Result<Pool, Unanswered> {
        if !Pool::exists_on(self.device)? {
            let why = "the device has no memory pools: use GPU_TIMED_MEMORY=device";
            return Err(Unanswered::Skipped(why.to_owned()));
        }
        Ok(Pool::current(self.device, &driver::Relaxed::new()?)?)
    }

    /// Gives the time between two events around `work` on the rig's stream, once that has run.
    pub fn between_events(
        &self,
        work: impl FnOnce() -> Result<(), DriverError>,
    ) -> Result<u64, Unanswered> {
        let pair = EventPair::new(&self.lab.context)?;
        self.stream.record_bare(&pair.start).and_then(|()| work())?;
        self.stream.record_bare(&pair.end).and_then(|()| self.stream.synchronize())?;
        let ns = pair.elapsed(&driver::Relaxed::new()?)?.and_then(Result::ok);
        ns.ok_or_else(|| Unanswered::Failed("two events gave no time after a wait".to_owned()))
    }

    /// Runs `body` as an annotated function would.
    #[inline]
    pub fn timed<T>(
        &self,
        site: &'static Site,
        stream: StreamRef<'_>,
        memory: bool,
        body: impl FnOnce() -> T,
    ) -> T {
        let [stream, context] =
            [stream.raw(), self.lab.context.raw()].map(|raw| raw as *mut c_void);
        // SAFETY: the stream is borrowed for as long as the span is open, and its context is primary.
        let stream = unsafe { Stream::from_raw(stream, context) };
        let _guard = Guard::__enter(site, Call::on(explicit(&stream)).__gpu_timed_memory(memory));
        body()
    }
}

/// The report that a probe's process wrote at exit.
pub(super) fn written_report(path: &Path) -> Result<Report, Unanswered> {
    let report = fs::read(path).and_then(|json| Ok(serde_json::from_slice(&json)?));
    report.map_err(|error| Unanswered::Failed(format!("no report was written at exit: {error}")))
}

/// The site's row, unless the runtime met an error.
pub(super) fn row<'a>(report: &'a Report, site: &Site) -> Result<&'a Function, Unanswered> {
    if let Some(note) = report.notes.iter().find(|note| note.kind == "driver_error") {
        return Err(Unanswered::Failed(note.text.clone()));
    }
    let row = report.functions.iter().find(|row| row.name == site.name());
    row.ok_or_else(|| Unanswered::Failed("a span left no row in the report".to_owned()))
}

pub(super) fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), Unanswered> {
    if holds { Ok(()) } else { Err(Unanswered::Failed(otherwise())) }
}
