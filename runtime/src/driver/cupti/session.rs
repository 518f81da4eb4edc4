//! Starts, flushes and stops tracing, in the order that CUPTI survives.

use std::{
    env,
    path::{Path, PathBuf},
    ptr,
    sync::Once,
};

use super::{
    api::{API, Api, CuptiError, FAILURE, VERSION, out},
    buffers, callbacks,
    layout::{self, DOMAIN_STATE, FATAL_ERROR},
    library,
    listener::Listener,
    records,
};
use crate::{
    driver::{self, Relaxed, StreamId, api::Handle},
    stats::TracedStream,
};

/// Those of CUDA 11.8 to 13. From 13.0 the version is `major * 10_000 + minor * 100 + patch`.
const VERSIONS: std::ops::Range<u32> = 18..140_000;
/// Before 12.8, a flush is not safe beside threads that have buffers of their own.
const FIRST_WITH_SAFE_THREAD_BUFFERS: u32 = 26;
/// Before 12.9, turning records off can crash.
const FIRST_THAT_STOPS: u32 = 27;
/// 13.0 without its update can hang in that, and crash in a flush and in long runs with graphs.
const FAULTY: u32 = 130_000;
/// What `nsys` and `ncu` set in the program that they start.
const OTHER_TOOLS: [&str; 2] = ["CUDA_INJECTION64_PATH", "NV_COMPUTE_PROFILER_PERFWORKS_DIR"];

/// The process's one subscription to CUPTI. Its methods call the listener, so the caller holds none
/// of the listener's locks. In a forked child they would hang.
pub(crate) struct Session {
    api: &'static Api,
    subscriber: Handle,
    pub file: PathBuf,
    pub version: u32,
    /// Whether each thread fills buffers of its own.
    pub has_thread_buffers: bool,
}

impl Session {
    /// Subscribes, and takes no records yet. It starts CUDA, but makes no context. Call it once: after a
    /// failure CUPTI can crash in any call. The error is in words for the report.
    pub fn start<L: Listener>(file: Option<&Path>) -> Result<Self, String> {
        let is_set = |name: &&str| env::var_os(name).is_some_and(|path| !path.is_empty());
        if let Some(name) = OTHER_TOOLS.into_iter().find(is_set) {
            return Err(format!("{name} is set, so another profiler such as Nsight has the GPU"));
        }
        // Without a working driver, some versions crash as soon as they are asked anything.
        driver::present().map_err(|missing| missing.to_string())?;
        let started = driver::process::start_cuda().and_then(|()| driver::device::driver_version());
        let (driver_major, _) = started.map_err(|error| format!("CUDA did not start: {error}"))?;

        let (library, file) = library::open(file, driver_major)?;
        let name = file.display().to_string();
        let lacks = |function| format!("{name} is not CUPTI 11.8 or newer: it has no {function}");
        let refused = |error| format!("CUPTI ({name}) did not start: {error}");
        // SAFETY: the library has CUPTI's name, or the user says that it is CUPTI.
        let api = unsafe { Api::of(library) }.map(|api| API.get_or_init(|| api)).map_err(lacks)?;
        // CUPTI calls the driver as it starts, perhaps during a capture.
        let _relaxed = Relaxed::new();
        // SAFETY: `out` gives a valid pointer, and the callback has CUPTI's signature.
        let subscribed = out(|subscriber| unsafe {
            api.cuptiSubscribe(subscriber, callbacks::dispatch::<L>, ptr::null_mut())
        });
        let mut session = Self {
            api,
            subscriber: subscribed.map_err(refused)?,
            file,
            version: 0,
            has_thread_buffers: false,
        };
        // CUPTI has no way to give back the buffer callbacks, and calls them from its own thread.
        crate::os::library::pin();
        // SAFETY: `out` gives a valid pointer.
        let version = out(|version| unsafe { api.cuptiGetVersion(version) }).map_err(refused);
        let enabled = version.and_then(|version| {
            session.version = *VERSION.get_or_init(|| version);
            if !VERSIONS.contains(&version) {
                return Err(format!(
                    "{name} has the version number {version}, not that of CUDA 11.8 to 13"
                ));
            }
            session.stand_by::<L>().map_err(refused)
        });
        // SAFETY: the subscriber is ours. After a failure, CUPTI is left to other profilers.
        enabled.inspect_err(|_| _ = unsafe { api.cuptiUnsubscribe(session.subscriber) })?;
        Ok(session)
    }

    fn stand_by<L: Listener>(&mut self) -> Result<(), CuptiError> {
        let Self { api, subscriber, .. } = *self;
        // SAFETY: the subscriber is ours. Before 12.2 it refuses, and tells of no error.
        let _ = unsafe { api.cuptiEnableCallback(1, subscriber, DOMAIN_STATE, FATAL_ERROR) };
        // In a shared buffer, one thread's unfinished kernel holds back the records of all.
        // SAFETY: the attribute is one byte.
        let ask =
            || unsafe { api.cuptiActivitySetAttribute(layout::PER_THREAD_BUFFERS, &mut 1, &mut 1) };
        self.has_thread_buffers = self.version >= FIRST_WITH_SAFE_THREAD_BUFFERS && ask().is_ok();
        // SAFETY: both functions have CUPTI's signatures.
        unsafe {
            api.cuptiActivityRegisterCallbacks(buffers::requested::<L>, buffers::completed::<L>)
        }?;
        callbacks::stand_by(api, subscriber)
    }

    /// Turns records on or off. The first time adds the callbacks that only tracing needs. CUPTI can hang
    /// or lose records unless every thread is outside the calls that [are fenced](super::CallKind::is_fenced).
    pub fn switch(&self, is_on: bool) -> Result<(), CuptiError> {
        let (Self { api, subscriber, .. }, _relaxed) = (self, Relaxed::new());
        for kind in records::KINDS {
            // SAFETY: both take any number.
            unsafe {
                if is_on { api.cuptiActivityEnable(kind) } else { api.cuptiActivityDisable(kind) }
            }?;
        }
        static FIRST: Once = Once::new();
        FIRST.call_once(|| callbacks::listen(api, *subscriber, |kind| !kind.is_fenced()));
        Ok(())
    }

    /// Whether records can be turned off again.
    pub fn can_stop(&self) -> bool {
        self.version >= FIRST_THAT_STOPS && !self.is_faulty()
    }

    pub fn is_faulty(&self) -> bool {
        self.version == FAULTY
    }

    /// The numbers that the records of a stream's work carry.
    ///
    /// # Safety
    /// The stream is alive.
    pub unsafe fn number_of(
        &self,
        StreamId { stream, context }: StreamId,
    ) -> Result<TracedStream, CuptiError> {
        // SAFETY: the caller vouches for the handles, and `out` gives valid pointers.
        unsafe {
            let number = out(|id| self.api.cuptiGetStreamIdEx(context, stream, 0, id))?;
            Ok(TracedStream { context: out(|id| self.api.cuptiGetContextId(context, id))?, number })
        }
    }

    /// Delivers each buffer whose work has all ended, and does not wait for the GPU. If it `is_forced`,
    /// it delivers the others too, and the times of their unfinished work are lost for good.
    pub fn flush(&self, is_forced: bool) {
        let flags = if is_forced { layout::FLUSH_FORCED } else { 0 };
        let _relaxed = Relaxed::new();
        // SAFETY: it takes no pointer.
        let flushed = unsafe { self.api.cuptiActivityFlushAll(flags) };
        // Before 12.2, nothing else shows that CUPTI has shut itself down. Any other error leaves
        // launches without records, and those are counted.
        if flushed.is_err_and(|error| error.code == layout::NOT_INITIALIZED) {
            FAILURE.get_or_init(|| "cuptiActivityFlushAll gave code 15".to_owned());
        }
    }

    /// The records dropped since the listener was last told.
    pub fn take_dropped(&self) -> u64 {
        buffers::take_dropped(self.api, 0, 0)
    }

    /// The time now, on the records' clock.
    pub fn now_ns(&self) -> Option<u64> {
        self.api.timestamp()
    }
}
