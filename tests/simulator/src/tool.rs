//! Tells an attached tool, the CUPTI stand-in, of each call and of what it did.

use std::sync::OnceLock;

use crate::{
    call::Call,
    clock::{AFTER_STALL, NEVER},
    process,
    state::{self, Phase, State},
    table::Handle,
    thread::THREAD,
    tool_interface::{ApiCall, Driver, Moment, Notice, Operation, Queued, Tool},
};

static TOOL: OnceLock<&Tool> = OnceLock::new();

#[inline]
pub fn is_attached() -> bool {
    TOOL.get().is_some()
}

/// Makes the tool's callback before a driver call, and gives the context that it was told of.
#[cold]
pub fn enter(call: Call, parameters: *const u8) -> Handle {
    THREAD.with(|thread| {
        thread.call.set(call);
        process::refuse_forked_child();
        if thread.in_callback.get() {
            process::violation(format_args!("a CUPTI callback may not call CUDA"));
        }
        let context = thread.context().unwrap_or(0);
        TOOL.get()
            .inspect(|tool| (tool.entered)(&ApiCall { index: call as usize, parameters, context }));
        context
    })
}

/// Tells the tool what the call did, and makes the callback after it.
#[cold]
pub fn exit(call: Call, parameters: *const u8, context: Handle, result: i32) {
    let Some(tool) = TOOL.get() else { return };
    THREAD.with(|thread| thread.notices.take()).iter().for_each(tool.notice);
    (tool.exited)(&ApiCall { index: call as usize, parameters, context }, result);
}

/// Keeps a notice until the call's lock is released.
pub fn notify(notice: Notice) {
    if is_attached() {
        THREAD.with(|thread| thread.notices.push(notice));
    }
}

impl State {
    pub fn notify_queued(
        &mut self,
        stream: Handle,
        operation: Operation,
        ran: [u64; 2],
        node: u64,
    ) {
        let stream = self.streams.get(stream);
        let context = self.contexts.get(stream.context);
        let (device, context, stream) = (context.device as u32, context.id as u32, stream.number);
        let [start, end] = ran.map(|ns| Moment { ns, stalls: self.releases.len() });
        notify(Notice::Queued(Queued { operation, start, end, device, context, stream, node }));
    }
}

fn resolve(Moment { ns, stalls }: Moment) -> Option<u64> {
    match ns {
        NEVER => None,
        AFTER_STALL.. => Some(ns - AFTER_STALL + state::lock().releases.get(stalls)?),
        _ => Some(ns),
    }
}

static DRIVER: Driver = Driver {
    attach: |tool| {
        state::lock().phase == Phase::Running && std::ptr::eq(*TOOL.get_or_init(|| tool), tool)
    },
    call_names: || Call::NAMES,
    device_of: |context| Some(state::lock().contexts.find(context)?.device as u32),
    now_ns: || {
        let mut state = state::lock();
        (state.phase != Phase::ShutDown).then(|| state.clock.now())
    },
    resolve,
    set_in_callback: |on| THREAD.with(|thread| thread.in_callback.replace(on)),
    violation: |what| process::fail(&format!("undefined behaviour in CUPTI: {what}")),
};

#[unsafe(no_mangle)]
extern "C" fn cuSimTools() -> *const std::ffi::c_void {
    (&raw const DRIVER).cast()
}
