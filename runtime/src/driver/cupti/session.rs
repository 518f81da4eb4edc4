//! Starts, flushes and stops tracing, in the order that CUPTI survives.

use std::{
    env,
    path::{Path, PathBuf},
    ptr,
    sync::atomic::Ordering,
};

use super::{
    api::{API, Api, CuptiError, FAILURE, VERSION, out},
    buffers, callbacks,
    layout::{self, DOMAIN_STATE, FATAL_ERROR},
    library,
    listener::Listener,
    records,
};
use crate::driver::{self, Relaxed, api::Handle};

/// Those of CUDA 11.8 to 13. From 13.0 the version is `major * 10_000 + minor * 100 + patch`.
const VERSIONS: std::ops::Range<u32> = 18..140_000;
/// What `nsys` and `ncu` set in the program that they start.
const OTHER_TOOLS: [&str; 2] = ["CUDA_INJECTION64_PATH", "NV_COMPUTE_PROFILER_PERFWORKS_DIR"];

/// The process's one subscription to CUPTI. Its methods call the listener, so the caller holds none
/// of the listener's locks. In a forked child they would hang.
#[cfg_attr(
    not(feature = "cli"),
    allow(dead_code, reason = "only `doctor` shows the file and version")
)]
pub(crate) struct Session {
    api: &'static Api,
    subscriber: Handle,
    pub file: PathBuf,
    pub version: u32,
}

impl Session {
    /// Starts CUDA, but makes no context. Call it once: after a failure CUPTI can crash in any call.
    /// The error is in words for the report.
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
        let mut session = Self { api, subscriber: subscribed.map_err(refused)?, file, version: 0 };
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
            session.enable::<L>().map_err(refused)
        });
        enabled.inspect_err(|_| session.stop()).map(|()| session)
    }

    fn enable<L: Listener>(&self) -> Result<(), CuptiError> {
        let Self { api, subscriber, .. } = *self;
        // SAFETY: the subscriber is ours. Before 12.2 it refuses, and tells of no error.
        let _ = unsafe { api.cuptiEnableCallback(1, subscriber, DOMAIN_STATE, FATAL_ERROR) };
        // In a shared buffer, one thread's unfinished kernel holds back the records of all.
        let (attribute, size, is_on) = (layout::PER_THREAD_BUFFERS, &mut 1, &mut 1);
        // SAFETY: the attribute is one byte. A CUPTI that does not know it refuses.
        let asked = unsafe { api.cuptiActivitySetAttribute(attribute, size, is_on) };
        buffers::ARE_PER_THREAD.store(asked.is_ok(), Ordering::Relaxed);
        // SAFETY: both functions have CUPTI's signatures.
        unsafe {
            api.cuptiActivityRegisterCallbacks(buffers::requested::<L>, buffers::completed::<L>)
        }?;
        // Records first: a launch that we saw and that had no record would count as missing.
        for kind in records::KINDS {
            // SAFETY: it takes any number.
            unsafe { api.cuptiActivityEnable(kind) }?;
        }
        callbacks::enable(api, subscriber)
    }

    /// Leaves CUPTI to other profilers.
    pub fn stop(&self) {
        // SAFETY: the subscriber is ours, and each kind is a number that CUPTI checks.
        unsafe {
            records::KINDS.into_iter().for_each(|kind| _ = self.api.cuptiActivityDisable(kind));
            let _ = self.api.cuptiUnsubscribe(self.subscriber);
        }
    }

    /// What another profiler would be told now.
    #[cfg(feature = "cli")]
    pub fn subscribe_again(&self) -> Result<(), CuptiError> {
        extern "system" fn ignore(_: *mut std::ffi::c_void, _: u32, _: u32, _: *const u8) {}
        // SAFETY: the pointer is to a handle, and the callback has CUPTI's signature.
        unsafe { self.api.cuptiSubscribe(&mut 0, ignore, ptr::null_mut()) }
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
