//! What happens around every driver call: counting, injected failures, blocking and the charge.

use crate::{
    clock, costs, process,
    state::{self, Locked, Phase, State},
    status::{DEINITIALIZED, NOT_INITIALIZED, Status, Stop},
    thread::{THREAD, Thread},
    tool::{FragileCall, Traced},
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
    cuMemFreeAsync cuMemAllocHost_v2 cuMemHostAlloc cuMemFreeHost cuPointerGetAttribute

    cuMemGetAllocationGranularity cuMemCreate cuMemRetainAllocationHandle cuMemRelease
    cuMemAddressReserve cuMemAddressFree cuMemMap cuMemSetAccess cuMemUnmap
    cuDeviceGetGraphMemAttribute cuDeviceGraphMemTrim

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

    /// Whether it only asks, and so may be made in CUPTI's callback at another call's exit.
    pub fn is_query(self) -> bool {
        use Call::*;
        matches!(self, cuStreamGetCtx | cuStreamGetId | cuStreamIsCapturing | cuCtxGetCurrent)
            || matches!(self, cuCtxGetDevice | cuCtxGetId | cuThreadExchangeStreamCaptureMode)
            || matches!(self, cuDeviceGet | cuDeviceGetCount | cuDeviceGetAttribute)
            || matches!(self, cuMemGetInfo_v2 | cuDeviceTotalMem_v2 | cuPointerGetAttribute)
            || matches!(self, cuDeviceGetMemPool | cuDeviceGetDefaultMemPool)
            || matches!(self, cuMemPoolGetAttribute | cuDeviceGetGraphMemAttribute)
    }

    #[inline(always)]
    pub fn is_for_graphs(self) -> bool {
        use Call::*;
        matches!(self, cuStreamBeginCapture_v2 | cuStreamEndCapture | cuGraphLaunch | cuGraphUpload)
            || matches!(self, cuGraphCreate | cuGraphAddChildGraphNode | cuGraphGetNodes)
            || matches!(self, cuGraphInstantiateWithFlags | cuGraphDestroy | cuGraphExecDestroy)
    }

    const fn waits_for_stuck_threads(self) -> bool {
        use Call::*;
        matches!(self, cuEventCreate | cuEventDestroy_v2)
            || matches!(self, cuStreamCreate | cuStreamCreateWithPriority)
    }

    const fn needs_init(self) -> bool {
        use Call::*;
        !matches!(self, cuInit | cuDriverGetVersion | cuGetErrorName | cuGetErrorString)
    }
}

#[inline(always)]
pub fn run(
    call: Call,
    parameters: *const u8,
    mut body: impl FnMut(&mut State, &Thread) -> Status,
) -> i32 {
    // SAFETY: it has no destructor, so it lasts as long as this thread. In a closure of `with`, the
    // body is not inlined, and a call that is not charged costs half as much again.
    let thread: &Thread = unsafe { &*THREAD.with(std::ptr::from_ref) };
    thread.call.set(call);
    process::refuse_forked_child();
    let mut traced = Traced::enter(thread, call, parameters);
    let charge = costs::start_charge(call);
    let fragile = FragileCall::begin_if_it_is_one(call);
    let mut state = state::lock();
    state.clock.host_ns = charge.map(|(now, _)| now);
    state.counters.calls[call as usize] += 1;
    if call.waits_for_stuck_threads() && state.stuck.threads > 0 {
        state = wait_for_stuck_threads(state);
    }
    let mut admitted = admit(&mut state, thread, call);
    let mut is_stuck = false;
    let code = loop {
        state.clock.busy_until = charge.map_or(0, |(_, end)| end);
        let until = match admitted.and_then(|()| body(&mut state, thread)) {
            Ok(()) => break 0,
            Err(Stop::Error(code)) => break code,
            Err(Stop::Wait(until)) => until,
            Err(Stop::Stuck(until)) => {
                state.stuck.threads += usize::from(!std::mem::replace(&mut is_stuck, true));
                until
            }
        };
        let remaining_ns = until.saturating_sub(state.clock.now());
        drop(state);
        clock::pause(remaining_ns);
        state = state::lock();
        admitted = check_phase(&state, call);
    };
    if is_stuck {
        state.stuck.threads -= 1;
        state.stuck.times_clear += u64::from(state.stuck.threads == 0);
    }
    if let Some(traced) = &traced {
        let added_ns = state.tracing.added_ns(call, traced.call.kept.has_callbacks);
        state.charge(added_ns);
    }
    let busy_until = state.clock.busy_until;
    let delay = state.settings.delay.take_if(|(wanted, _)| *wanted == call);
    drop(state);
    if let Some((_, delay)) = delay {
        std::thread::sleep(delay);
    }
    // The stand-in's own work is inside the charge, and the subscriber's callbacks are not.
    if let Some(traced) = &traced {
        traced.pass_notices(thread);
    }
    costs::spin_until(busy_until);
    drop(fragile);
    if let Some(traced) = &mut traced {
        traced.exit(code);
    }
    code
}

/// The threads that wait on a full queue, or in a copy to pageable memory.
pub struct Stuck {
    pub threads: usize,
    /// How often the last of them has got free.
    pub times_clear: u64,
}

/// Returns once no thread has been stuck, for however short a time. It holds up no other call.
#[cold]
fn wait_for_stuck_threads(mut state: Locked) -> Locked {
    state.counters.waits_for_stuck_threads += 1;
    let times_clear = state.stuck.times_clear;
    while state.stuck.times_clear == times_clear && state.phase != Phase::ShutDown {
        drop(state);
        std::thread::sleep(std::time::Duration::from_micros(50));
        state = state::lock();
    }
    state
}

#[inline(always)]
fn admit(state: &mut State, thread: &Thread, call: Call) -> Status {
    if state.settings.signal_in.take_if(|wanted| *wanted == call && takes_alarms()).is_some() {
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

/// Exports C functions whose bodies return a [`Status`]. A body that stops to wait runs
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
            let parameters = Parameters { $($arg),* };
            let (call, parameters) = ($crate::call::Call::$name, (&raw const parameters).cast());
            $crate::call::run(call, parameters, #[inline(always)] move |$state, $thread| {
                let _ = (&$state, &$thread);
                $body
            })
        }
    )*};
}
pub(crate) use entry_points;

fn takes_alarms() -> bool {
    // SAFETY: a set of signals is plain data, and with no new mask the call only reads.
    unsafe {
        let mut blocked: libc::sigset_t = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &raw mut blocked);
        libc::sigismember(&raw const blocked, libc::SIGALRM) == 0
    }
}
