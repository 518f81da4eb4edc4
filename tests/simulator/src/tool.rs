//! Tells an attached tool, the CUPTI stand-in, of each call and of what it did.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use crate::{
    call::Call,
    clock::AFTER_STALL,
    process,
    state::{self, Phase, State},
    stream::PER_THREAD,
    table::Handle,
    thread::{THREAD, Thread},
    tool_interface::{
        ApiCall, Callback, Driver, Kept, Moment, Notice, Operation, Queued, Tool, Tracing,
    },
};

static TOOL: OnceLock<&Tool> = OnceLock::new();

#[inline]
pub fn is_attached() -> bool {
    TOOL.get().is_some()
}

/// A driver call that the tool has been told of.
pub struct Traced {
    tool: &'static Tool,
    pub call: ApiCall,
}

impl Traced {
    /// Makes the tool's callback before a driver call, if there is a tool.
    #[inline(always)]
    pub fn enter(thread: &Thread, call: Call, parameters: *const u8) -> Option<Self> {
        let tool = *TOOL.get()?;
        match thread.callback.get() {
            Some(Callback::Exit) if call.is_query() => {}
            Some(_) => refuse_call_in_callback(),
            None => {}
        }
        let (index, context) = (call as usize, thread.context().unwrap_or(0));
        let mut call = ApiCall { index, parameters, context, kept: Kept::default() };
        (tool.entered)(&mut call);
        Some(Self { tool, call })
    }

    /// Tells the tool what the call did.
    pub fn pass_notices(&self, thread: &Thread) {
        thread.notices.take().iter().for_each(|notice| (self.tool.notice)(&self.call, notice));
    }

    pub fn exit(&mut self, result: i32) {
        (self.tool.exited)(&mut self.call, result);
    }
}

#[cold]
fn refuse_call_in_callback() -> ! {
    process::violation(format_args!(
        "a CUPTI callback may not call CUDA, but for queries at a call's exit"
    ))
}

/// Keeps a notice until the call's lock is released.
pub fn notify(notice: Notice) {
    if is_attached() {
        THREAD.with(|thread| thread.notices.push(notice));
    }
}

static HAS_RECORDED: AtomicBool = AtomicBool::new(false);
static FRAGILE_CALLS_BEGUN: AtomicU64 = AtomicU64::new(0);
static FRAGILE_CALLS_ENDED: AtomicU64 = AtomicU64::new(0);
static LAST_FRAGILE_CALL: AtomicUsize = AtomicUsize::new(0);

/// A call in progress, beside which CUPTI cannot start or switch its records.
pub struct FragileCall(());

impl FragileCall {
    /// On an H100, plain launches did no harm while CUPTI started and first enabled its records.
    #[inline(always)]
    pub fn begin_if_it_is_one(call: Call) -> Option<Self> {
        let is_launch = matches!(call, Call::cuLaunchKernel | Call::cuLaunchKernelEx);
        (call.is_for_graphs() || is_launch && HAS_RECORDED.load(SeqCst)).then(|| Self::begin(call))
    }

    pub fn begin(call: Call) -> Self {
        LAST_FRAGILE_CALL.store(call as usize, std::sync::atomic::Ordering::Relaxed);
        FRAGILE_CALLS_BEGUN.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for FragileCall {
    fn drop(&mut self) {
        FRAGILE_CALLS_ENDED.fetch_add(1, SeqCst);
    }
}

fn overlapping_call(time: Duration) -> Option<&'static str> {
    let ended = FRAGILE_CALLS_ENDED.load(SeqCst);
    std::thread::sleep(time);
    (FRAGILE_CALLS_BEGUN.load(SeqCst) > ended).then(|| Call::NAMES[LAST_FRAGILE_CALL.load(SeqCst)])
}

/// Where in a graph some work is. Outside a graph both are 0.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub node: u64,
    pub branch: usize,
}

impl State {
    pub fn notify_queued(
        &mut self,
        stream: Handle,
        operation: Operation,
        ran: [u64; 2],
        Place { node, branch }: Place,
    ) {
        let [start, end] = ran.map(|ns| self.moment(ns));
        let stream = self.streams.get(stream);
        let context = self.contexts.get(stream.context);
        let stream = if branch == 0 { stream.number } else { context.branch_number(branch) };
        let (device, context) = (context.device as u32, context.id as u32);
        let early_ns = std::mem::take(&mut self.settings.early_ns);
        let queued = Queued { operation, start, end, early_ns, device, context, stream, node };
        notify(Notice::Queued(queued));
    }

    fn stream_id(&mut self, thread: &Thread, context: Handle, stream: Handle) -> Option<u32> {
        let stream = match stream {
            ..=PER_THREAD => {
                let context = if context == 0 { thread.context()? } else { context };
                self.contexts.find(context).filter(|context| context.active)?;
                self.default_stream(thread, context, stream)
            }
            _ => stream,
        };
        let stream = self.streams.find(stream)?;
        (context == 0 || context == stream.context).then_some(stream.number)
    }
}

static DRIVER: Driver = Driver {
    attach: |tool| {
        state::lock().phase == Phase::Running && std::ptr::eq(*TOOL.get_or_init(|| tool), tool)
    },
    set_tracing: |tracing| {
        state::lock().tracing = tracing;
        HAS_RECORDED.fetch_or(tracing == Tracing::Recording, SeqCst);
    },
    overlapping_call,
    call_names: || Call::NAMES,
    device_and_id: |context| {
        state::lock().contexts.find(context).map(|it| (it.device as u32, it.id as u32))
    },
    stream_id: |context, stream| {
        THREAD.with(|thread| state::lock().stream_id(thread, context, stream))
    },
    now_ns: || {
        let mut state = state::lock();
        (state.phase != Phase::ShutDown).then(|| state.clock.now())
    },
    resolve: |moment: Moment| {
        let ns = if moment.ns < AFTER_STALL { moment.ns } else { state::lock().time_of(moment) };
        (ns < AFTER_STALL).then_some(ns)
    },
    set_callback: |callback| THREAD.with(|thread| thread.callback.replace(callback)),
    violation: |what| process::fail(&format!("undefined behaviour in CUPTI: {what}")),
};

#[unsafe(no_mangle)]
extern "C" fn cuSimTools() -> *const std::ffi::c_void {
    (&raw const DRIVER).cast()
}
