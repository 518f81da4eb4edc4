//! What happens around every driver call: counting, injected failures, blocking and the charge.

use crate::{
    clock,
    costs::Charge,
    process,
    state::{self, Phase, State},
    status::{DEINITIALIZED, NOT_INITIALIZED, Status, Stop},
    thread::{THREAD, Thread},
};

macro_rules! calls {
    ($($name:ident)*) => {
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Call { $($name),* }

        impl Call {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub const NAMES: &[&str] = &[$(stringify!($name)),*];

            pub fn name(self) -> &'static str {
                Self::NAMES[self as usize]
            }
        }
    };
}

calls! {
    cuInit cuDriverGetVersion cuGetErrorName cuGetErrorString

    cuDeviceGet cuDeviceGetCount cuDeviceGetName cuDeviceGetAttribute cuDeviceTotalMem_v2
    cuDeviceGetUuid cuDeviceGetUuid_v2

    cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxReset_v2
    cuDevicePrimaryCtxGetState cuCtxCreate_v2 cuCtxCreate_v3 cuCtxCreate_v4 cuCtxDestroy_v2
    cuCtxGetCurrent cuCtxSetCurrent cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuCtxGetDevice cuCtxGetId
    cuCtxSynchronize cuCtxGetStreamPriorityRange

    cuStreamCreate cuStreamCreateWithPriority cuStreamDestroy_v2 cuStreamGetCtx cuStreamGetFlags
    cuStreamGetId cuStreamGetPriority cuStreamQuery cuStreamSynchronize

    cuEventCreate cuEventDestroy_v2 cuEventRecord cuEventQuery cuEventSynchronize
    cuEventElapsedTime cuEventElapsedTime_v2 cuStreamWaitEvent

    cuStreamBeginCapture_v2 cuStreamEndCapture cuStreamIsCapturing
    cuThreadExchangeStreamCaptureMode cuGraphGetNodes cuGraphDestroy cuGraphInstantiateWithFlags
    cuGraphExecDestroy cuGraphUpload cuGraphLaunch cuGraphCreate cuGraphAddChildGraphNode

    cuDeviceGetDefaultMemPool cuDeviceGetMemPool cuDeviceSetMemPool cuMemPoolCreate
    cuMemPoolDestroy cuMemPoolGetAttribute cuMemPoolSetAttribute cuMemPoolTrimTo

    cuMemGetInfo_v2 cuMemAlloc_v2 cuMemFree_v2 cuMemAllocAsync cuMemAllocFromPoolAsync
    cuMemFreeAsync cuMemAllocHost_v2 cuMemHostAlloc cuMemFreeHost

    cuMemsetD8_v2 cuMemsetD8Async cuMemsetD32_v2 cuMemsetD32Async cuMemcpyHtoD_v2
    cuMemcpyHtoDAsync_v2 cuMemcpyDtoH_v2 cuMemcpyDtoHAsync_v2 cuMemcpyDtoD_v2 cuMemcpyDtoDAsync_v2
    cuMemcpyPeerAsync cuMemcpyBatchAsync_v2

    cuModuleLoad cuModuleLoadData cuModuleUnload cuModuleGetFunction cuFuncSetAttribute
    cuLaunchKernel cuLaunchKernelEx
}

impl Call {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|call| call.name() == name)
    }

    /// Whether the host waits for the device in this call.
    pub fn synchronises(self) -> bool {
        use Call::*;
        matches!(self, cuCtxSynchronize | cuStreamSynchronize | cuEventSynchronize)
            || matches!(self, cuMemFree_v2 | cuMemcpyDtoH_v2 | cuMemcpyDtoHAsync_v2)
    }

    const fn needs_init(self) -> bool {
        use Call::*;
        !matches!(self, cuInit | cuDriverGetVersion | cuGetErrorName | cuGetErrorString)
    }
}

#[inline(always)]
pub fn run(call: Call, mut body: impl FnMut(&mut State, &Thread) -> Status) -> i32 {
    let charge = Charge::start(call);
    // SAFETY: it has no destructor, so it lasts as long as this thread. In a closure of `with`, the
    // body is not inlined, and a call that is not charged costs half as much again.
    let thread: &Thread = unsafe { &*THREAD.with(std::ptr::from_ref) };
    thread.call.set(call);
    process::refuse_forked_child();
    let mut state = state::lock();
    state.clock.host_ns = charge.map(|charge| charge.entered_ns);
    state.counters.calls[call as usize] += 1;
    let mut admitted = admit(&mut state, thread, call);
    let code = loop {
        match admitted.and_then(|()| body(&mut state, thread)) {
            Ok(()) => break 0,
            Err(Stop::Error(code)) => break code,
            Err(Stop::Wait(until)) => {
                let remaining_ns = until.saturating_sub(state.clock.now());
                drop(state);
                clock::pause(remaining_ns);
                state = state::lock();
                admitted = check_phase(&state, call);
            }
        }
    };
    let delay = state.settings.delay.take_if(|(wanted, _)| *wanted == call);
    drop(state);
    if let Some((_, delay)) = delay {
        std::thread::sleep(delay);
    }
    if let Some(charge) = charge {
        charge.pay();
    }
    code
}

#[inline(always)]
fn admit(state: &mut State, thread: &Thread, call: Call) -> Status {
    if state.settings.signal_in.take_if(|wanted| *wanted == call).is_some() {
        // SAFETY: raising a signal has no precondition.
        unsafe { libc::raise(libc::SIGALRM) };
    }
    if !state.failures.is_empty() && !thread.shielded.get() {
        state.inject(call)?;
    }
    check_phase(state, call)
}

#[inline(always)]
fn check_phase(state: &State, call: Call) -> Status {
    match state.phase {
        Phase::Loaded if call.needs_init() => Err(NOT_INITIALIZED),
        Phase::ShutDown if call.needs_init() || call == Call::cuInit => Err(DEINITIALIZED),
        _ => Ok(()),
    }
}

/// Exports C functions whose bodies return a [`Status`]. A body that stops with [`Stop::Wait`] runs
/// again, so it changes nothing before that point.
macro_rules! entry_points {
    (
        |$state:ident, $thread:ident|
        $(fn $name:ident($($arg:ident: $ty:ty),* $(,)?) $body:block)*
    ) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $ty),*) -> i32 {
            /// CUPTI shows a call's arguments as such a struct.
            #[repr(C)]
            struct Parameters { $($arg: $ty),* }
            let (call, parameters) = ($crate::call::Call::$name, Parameters { $($arg),* });
            let parameters = (&raw const parameters).cast();
            let context = $crate::tool::is_attached().then(|| $crate::tool::enter(call, parameters));
            let result = $crate::call::run(call, #[inline(always)] move |$state, $thread| {
                let _ = (&$state, &$thread);
                $body
            });
            if let Some(context) = context {
                $crate::tool::exit(call, parameters, context, result);
            }
            result
        }
    )*};
}
pub(crate) use entry_points;
