//! Starts, flushes and stops tracing, in the order that CUPTI survives.

use std::{
    env,
    ops::Range,
    path::{Path, PathBuf},
    ptr,
};

use super::{
    api::{API, Api, out},
    buffers, callbacks, layout, library,
    listener::Listener,
    records,
    unavailable::{NEWEST_MAJOR, Unavailable},
};
use crate::driver::{self, Relaxed, api::Handle};

/// CUDA 11.8's. From 13.0 the version is `major * 10_000 + minor * 100 + patch`.
const OLDEST_VERSION: u32 = 18;

/// The process's one subscription to CUPTI. Its methods call the listener, so the caller holds none
/// of the listener's locks. In a forked child they would hang.
pub(crate) struct Session {
    api: &'static Api,
    subscriber: Handle,
    pub file: PathBuf,
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only `doctor` shows it"))]
    pub version: u32,
}

impl Session {
    /// Starts CUDA, but makes no context. Call it once: after a failure CUPTI can crash in any call.
    pub fn start<L: Listener>(file: Option<&Path>) -> Result<Self, Unavailable> {
        if env::var_os("CUDA_INJECTION64_PATH").is_some_and(|path| !path.is_empty()) {
            return Err(Unavailable::OtherTool);
        }
        // Without a working driver, some versions crash as soon as they are asked anything.
        driver::present().map_err(Unavailable::NoDriver)?;
        driver::process::start_cuda().map_err(Unavailable::Driver)?;
        let (driver_major, _) = driver::device::driver_version().map_err(Unavailable::Driver)?;

        let (library, file) = library::open(file, driver_major)?;
        // SAFETY: the library has CUPTI's name, or the user says that it is CUPTI.
        let api = match unsafe { Api::of(library) } {
            Ok(api) => API.get_or_init(|| api),
            Err(function) => return Err(Unavailable::Lacks { file, function }),
        };
        // CUPTI calls the driver as it starts, perhaps during a capture.
        let _relaxed = Relaxed::new();
        // SAFETY: `out` gives a valid pointer, and the callback has CUPTI's signature.
        let subscribed = out(|subscriber| unsafe {
            api.cuptiSubscribe(subscriber, callbacks::dispatch::<L>, ptr::null_mut())
        });
        let mut session = match subscribed {
            Ok(subscriber) => Self { api, subscriber, file, version: 0 },
            Err(error) => return Err(Unavailable::Refused { file, error }),
        };
        // CUPTI has no way to give back the buffer callbacks, and calls them from its own thread.
        crate::os::library::pin();
        session.enable::<L>().inspect_err(|_| session.stop())?;
        Ok(session)
    }

    fn enable<L: Listener>(&mut self) -> Result<(), Unavailable> {
        let api = self.api;
        let refused = |error| Unavailable::Refused { file: self.file.clone(), error };
        // SAFETY: `out` gives a valid pointer.
        let version = out(|version| unsafe { api.cuptiGetVersion(version) }).map_err(refused)?;
        if version < OLDEST_VERSION || version / 10_000 > NEWEST_MAJOR {
            return Err(Unavailable::Version { file: self.file.clone(), version });
        }
        self.version = version;
        // SAFETY: both functions have CUPTI's signatures.
        unsafe {
            api.cuptiActivityRegisterCallbacks(buffers::requested::<L>, buffers::completed::<L>)
        }
        .map_err(refused)?;
        // Records first: a launch that we saw and that had no record would count as missing.
        for kind in records::KINDS {
            // SAFETY: it takes any number.
            unsafe { api.cuptiActivityEnable(kind) }.map_err(refused)?;
        }
        callbacks::enable(api, self.subscriber).map_err(refused)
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
    pub fn subscribe_again(&self) -> Result<(), super::api::CuptiError> {
        extern "system" fn ignore(_: *mut std::ffi::c_void, _: u32, _: u32, _: *const u8) {}
        // SAFETY: the pointer is to a handle, and the callback has CUPTI's signature.
        unsafe { self.api.cuptiSubscribe(&mut 0, ignore, ptr::null_mut()) }
    }

    /// Delivers each buffer whose work has all ended, and does not wait for the GPU.
    pub fn flush(&self) {
        self.flush_with(0);
    }

    /// Delivers every buffer. The times of work that has not ended are lost for good.
    pub fn flush_unfinished(&self) {
        self.flush_with(layout::FLUSH_FORCED);
    }

    fn flush_with(&self, flags: u32) {
        let _relaxed = Relaxed::new();
        // A failure leaves launches without records, and those are counted.
        // SAFETY: it takes no pointer.
        let _ = unsafe { self.api.cuptiActivityFlushAll(flags) };
    }

    /// The records dropped since the listener was last told.
    pub fn take_dropped(&self) -> u64 {
        buffers::take_dropped(self.api, 0, 0)
    }

    /// The serial number of the next buffer. All work launched so far is in those before it.
    pub fn next_buffer(&self) -> u64 {
        buffers::lent()
    }

    pub fn has_delivered(&self, buffers: &Range<u64>) -> bool {
        buffers::are_back(buffers)
    }

    /// The time now, on the records' clock.
    pub fn now_ns(&self) -> Option<u64> {
        self.api.timestamp()
    }
}
