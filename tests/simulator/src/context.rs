//! Contexts: primary and created ones, each thread's stack of them, and their sticky errors.

use std::collections::BTreeMap;

use crate::{
    call::entry_points,
    ffi::Out,
    state::State,
    status::{
        CONTEXT_IS_DESTROYED, INVALID_CONTEXT, STREAM_CAPTURE_UNSUPPORTED, Status, Stop, require,
    },
    stream::Ordering,
    table::Handle,
    thread::Thread,
    tool,
    tool_interface::Notice,
};

#[derive(Default)]
pub struct Context {
    pub device: usize,
    /// A primary context keeps its handle while it is inactive.
    pub active: bool,
    pub id: u64,
    pub legacy_stream: Handle,
    pub per_thread_streams: BTreeMap<u64, Handle>,
    /// When the work on its blocking streams ends, and when all of its work does.
    pub blocking_tail: u64,
    pub tail: u64,
    /// When the work that was queued last starts. In one hardware queue, nothing can overtake it.
    pub last_start: u64,
    streams_numbered: u32,
    /// The numbers of the hidden streams that a graph's later branches run on.
    branch_numbers: Vec<u32>,
    /// From this time on, every call gives this error.
    fault: Option<(u64, Stop)>,
}

impl Context {
    pub fn inactive(device: usize) -> Self {
        Self { device, ..Self::default() }
    }

    pub fn new_stream_number(&mut self) -> u32 {
        self.streams_numbered += 1;
        self.streams_numbered
    }

    pub fn branch_number(&mut self, branch: usize) -> u32 {
        while self.branch_numbers.len() < branch {
            let number = self.new_stream_number();
            self.branch_numbers.push(number);
        }
        self.branch_numbers[branch - 1]
    }

    pub fn fault_at(&mut self, time: u64, error: Stop) {
        if self.fault.is_none_or(|(earlier, _)| time < earlier) {
            self.fault = Some((time, error));
        }
    }

    pub fn times(&mut self) -> impl Iterator<Item = &mut u64> {
        let fault = self.fault.as_mut().map(|(time, _)| time);
        [&mut self.blocking_tail, &mut self.tail, &mut self.last_start].into_iter().chain(fault)
    }
}

impl State {
    /// The calling thread's context, if it can take work.
    #[inline]
    pub fn current(&mut self, thread: &Thread) -> Status<Handle> {
        let context = self.current_even_if_faulted(thread)?;
        self.check_fault(context).map(|()| context)
    }

    #[inline]
    fn current_even_if_faulted(&mut self, thread: &Thread) -> Status<Handle> {
        let handle = thread.context().ok_or(INVALID_CONTEXT)?;
        let active = self.contexts.find(handle).is_some_and(|context| context.active);
        require(active, CONTEXT_IS_DESTROYED).map(|()| handle)
    }

    #[inline]
    pub fn check_fault(&mut self, context: Handle) -> Status {
        match self.contexts.find(context).and_then(|context| context.fault) {
            Some((time, error)) if self.clock.has_passed(time) => Err(error),
            _ => Ok(()),
        }
    }

    pub fn wait_for_context(&mut self, context: Handle) -> Status {
        let tail = self.contexts.get(context).tail;
        require(self.clock.has_passed(tail), Stop::Wait(tail))?;
        self.check_fault(context)?;
        self.settle_frees(|free| free.context == context);
        Ok(())
    }

    fn activate(&mut self, handle: Handle) {
        self.counters.contexts_created += 1;
        let legacy_stream = self.add_stream(handle, Ordering::Legacy, false);
        let context = self.contexts.get(handle);
        (context.active, context.id) = (true, self.counters.contexts_created);
        context.legacy_stream = legacy_stream;
    }

    /// Destroys all that the context owns. Memory from a pool is the device's, and stays.
    fn deactivate(&mut self, handle: Handle) {
        tool::notify(Notice::ContextDestroyed(handle));
        let context = self.contexts.get(handle);
        *context = Context::inactive(context.device);
        self.streams.remove_where(self.settings.reuse_handles, |each| each.context == handle);
        self.events.remove_where(false, |each| each.context == handle);
        self.modules.remove_where(false, |each| each.context == handle);
        self.functions.remove_where(false, |each| each.context == handle);
        self.captures.remove_where(false, |each| each.context == handle);
        self.free_context(handle);
        self.settle_frees(|free| free.context == handle);
    }

    fn create_context(&mut self, thread: &Thread, device: i32, out: Out<Handle>) -> Status {
        self.device(device)?;
        let handle = self.contexts.insert(Context::inactive(device as usize));
        self.activate(handle);
        thread.push(handle);
        out.set(handle)
    }
}

entry_points! {
    |state, thread|

    fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: i32) {
        let device = state.device(device)?;
        device.primary_retains += 1;
        let primary = device.primary;
        if !state.contexts.get(primary).active {
            state.activate(primary);
        }
        context.set(primary)
    }

    fn cuDevicePrimaryCtxRelease_v2(device: i32) {
        let device = state.device(device)?;
        device.primary_retains = device.primary_retains.checked_sub(1).ok_or(INVALID_CONTEXT)?;
        if let (0, primary) = (device.primary_retains, device.primary) {
            state.deactivate(primary);
        }
        Ok(())
    }

    fn cuDevicePrimaryCtxReset_v2(device: i32) {
        let primary = state.device(device)?.primary;
        state.deactivate(primary);
        Ok(())
    }

    fn cuDevicePrimaryCtxGetState(device: i32, flags: Out<u32>, active: Out<i32>) {
        let primary = state.device(device)?.primary;
        flags.set(0)?;
        active.set(state.contexts.get(primary).active.into())
    }

    fn cuCtxCreate_v2(context: Out<Handle>, _flags: u32, device: i32) {
        state.create_context(thread, device, context)
    }

    fn cuCtxCreate_v3(context: Out<Handle>, _affinity: usize, _len: i32, _flags: u32, device: i32) {
        state.create_context(thread, device, context)
    }

    fn cuCtxCreate_v4(context: Out<Handle>, _parameters: usize, _flags: u32, device: i32) {
        state.create_context(thread, device, context)
    }

    fn cuCtxDestroy_v2(context: Handle) {
        let primary = state.devices.iter().any(|device| device.primary == context);
        require(context != 0 && !primary, INVALID_CONTEXT)?;
        state.deactivate(context);
        state.contexts.remove(context, state.settings.reuse_handles);
        if thread.context() == Some(context) {
            thread.pop();
        }
        Ok(())
    }

    fn cuCtxGetCurrent(context: Out<Handle>) {
        context.set(thread.context().unwrap_or(0))
    }

    fn cuCtxSetCurrent(context: Handle) {
        thread.pop();
        if context != 0 {
            state.contexts.get(context);
            thread.push(context);
        }
        Ok(())
    }

    fn cuCtxPushCurrent_v2(context: Handle) {
        require(context != 0, INVALID_CONTEXT)?;
        state.contexts.get(context);
        thread.push(context);
        Ok(())
    }

    fn cuCtxPopCurrent_v2(context: Out<Handle>) {
        let popped = thread.pop().ok_or(INVALID_CONTEXT)?;
        if context.is_null() { Ok(()) } else { context.set(popped) }
    }

    fn cuCtxGetDevice(device: Out<i32>) {
        let context = state.current_even_if_faulted(thread)?;
        device.set(state.contexts.get(context).device as i32)
    }

    fn cuCtxGetId(context: Handle, id: Out<u64>) {
        let context = if context == 0 { state.current(thread)? } else { context };
        let context = state.contexts.get(context);
        require(context.active, CONTEXT_IS_DESTROYED)?;
        id.set(context.id)
    }

    fn cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) {
        state.current(thread)?;
        least.set(0).and(greatest.set(-5))
    }

    fn cuCtxSynchronize() {
        let context = state.current(thread)?;
        state.break_captures(STREAM_CAPTURE_UNSUPPORTED, |capture| capture.context == context)?;
        state.check_capture_mode(thread)?;
        state.wait_for_context(context)
    }
}
