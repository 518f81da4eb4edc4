//! A CUPTI for the model's threads, which the stand-in would take for one. It knows one call, a launch,
//! whose kernel ends at once. Any thread can lose its turn inside a launch, a switch or a callback.

use std::{
    cell::{Cell, RefCell},
    ffi::c_char,
    model::may_switch_threads,
    ptr,
    time::now_ns,
};

#[allow(dead_code, reason = "the runtime reads more than this writes")]
#[path = "../../../runtime/src/driver/cupti/layout.rs"]
mod layout;

const RECORD_BYTES: usize = 224;
const RECORDS_IN_BUFFER: usize = 3;
pub const KERNEL_NS: u64 = 10;

type Callback = extern "C" fn(usize, u32, u32, *const u8);
type Requested = extern "C" fn(&mut *mut u8, &mut usize, &mut usize);
type Completed = extern "C" fn(usize, u32, *mut u8, usize, usize);

/// All of the model runs on one real thread.
#[derive(Default)]
struct State {
    callback: Cell<Option<Callback>>,
    buffer_callbacks: Cell<Option<(Requested, Completed)>>,
    is_on: Cell<bool>,
    is_switching: Cell<bool>,
    in_launch: Cell<u32>,
    launches: Cell<u32>,
    /// Each with its thread, and the number of its records.
    buffers: RefCell<Vec<(usize, *mut u8, usize)>>,
}

struct OnOneThread(std::cell::LazyCell<State>);
// SAFETY: only the real thread that runs the model uses it.
unsafe impl Sync for OnOneThread {}
static STATE: OnOneThread = OnOneThread(std::cell::LazyCell::new(State::default));

std::thread_local!(static THREAD: u8 = const { 0 });

pub fn is_on() -> bool {
    STATE.0.is_on.get()
}

/// # Safety
/// There is room for the value at that offset.
unsafe fn put<T>(base: *mut u8, offset: usize, value: T) {
    // SAFETY: the caller vouches for the room.
    unsafe { base.add(offset).cast::<T>().write_unaligned(value) };
}

/// Launches a kernel, runs `meanwhile` inside that call, and says whether it got a record.
pub fn launch(meanwhile: impl FnOnce()) -> bool {
    let state = &*STATE.0;
    let id = state.launches.replace(state.launches.get() + 1);
    let call_back = |site: u32| {
        let mut data = [0_u8; 128];
        // SAFETY: it is longer than a `CUpti_CallbackData`.
        unsafe {
            put(data.as_mut_ptr(), layout::CALL_SITE, site);
            put(data.as_mut_ptr(), layout::CALL_RESULT, &0_i32);
            put(data.as_mut_ptr(), layout::CALL_CORRELATION, id);
        }
        let callback = state.callback.get().expect("a subscriber");
        callback(0, layout::DOMAIN_DRIVER, layout::LAUNCH_KERNEL, data.as_ptr());
    };
    call_back(layout::SITE_ENTRY);
    assert!(!state.is_switching.get(), "a launch began during a switch");
    state.in_launch.set(state.in_launch.get() + 1);
    may_switch_threads();
    meanwhile();
    let is_traced = is_on();
    is_traced.then(|| add_record(id));
    state.in_launch.set(state.in_launch.get() - 1);
    call_back(layout::SITE_ENTRY + 1);
    is_traced
}

fn add_record(id: u32) {
    let (state, thread) = (&*STATE.0, THREAD.with(|it| ptr::from_ref(it).addr()));
    let has_room = |it: &mut (usize, _, usize)| it.0 == thread && it.2 < RECORDS_IN_BUFFER;
    let filling = state.buffers.borrow_mut().extract_if(.., has_room).next();
    let (_, buffer, records) = filling.unwrap_or_else(|| {
        let mut buffer = ptr::null_mut();
        state.buffer_callbacks.get().unwrap().0(&mut buffer, &mut 0, &mut 0);
        (thread, buffer, 0)
    });
    // SAFETY: a buffer has a megabyte.
    unsafe {
        let (record, start_ns) = (buffer.add(records * RECORD_BYTES), now_ns());
        put(record, 0, [0_u8; RECORD_BYTES]);
        put(record, layout::RECORD_KIND, layout::KERNEL.kind);
        put(record, layout::RECORD_START, [start_ns, start_ns + KERNEL_NS]);
        put(record, layout::KERNEL.correlation, id);
    }
    state.buffers.borrow_mut().push((thread, buffer, records + 1));
}

fn switch(kind: u32, is_on: bool) -> i32 {
    let state = &*STATE.0;
    if kind == layout::KERNEL.kind {
        assert_eq!(state.in_launch.get(), 0, "a switch began during a launch");
        assert!(!state.is_switching.replace(true), "two switches at once");
        may_switch_threads();
        assert_ne!(state.is_on.replace(is_on), is_on, "a switch to what there was");
        state.is_switching.set(false);
    }
    0
}

extern "C" fn enable(kind: u32) -> i32 {
    switch(kind, true)
}

extern "C" fn disable(kind: u32) -> i32 {
    switch(kind, false)
}

extern "C" fn flush() -> i32 {
    let state = &*STATE.0;
    for (_, buffer, records) in state.buffers.take() {
        state.buffer_callbacks.get().unwrap().1(0, 0, buffer, 0, records * RECORD_BYTES);
    }
    0
}

extern "C" fn next_record(buffer: *const u8, bytes: usize, record: &mut *const u8) -> i32 {
    *record = if record.is_null() { buffer } else { record.wrapping_add(RECORD_BYTES) };
    i32::from(record.addr() - buffer.addr() >= bytes)
}

extern "C" fn subscribe(_: usize, callback: Callback) -> i32 {
    STATE.0.callback.set(Some(callback));
    0
}

extern "C" fn register(requested: Requested, completed: Completed) -> i32 {
    STATE.0.buffer_callbacks.set(Some((requested, completed)));
    0
}

extern "C" fn version(version: &mut u32) -> i32 {
    *version = 130_200;
    0
}

extern "C" fn timestamp(ns: &mut u64) -> i32 {
    *ns = now_ns();
    0
}

extern "C" fn call_name(_: u32, id: u32, name: &mut *const c_char) -> i32 {
    *name = c"cuLaunchKernel".as_ptr();
    i32::from(id != layout::LAUNCH_KERNEL)
}

/// It leaves its results 0, so every stream has that number.
extern "C" fn succeed() -> i32 {
    0
}

pub fn function(name: &str) -> Option<*const ()> {
    Some(match name.strip_prefix("cupti")? {
        "Subscribe" => subscribe as _,
        "GetVersion" => version as _,
        "GetTimestamp" => timestamp as _,
        "GetCallbackName" => call_name as _,
        "ActivityRegisterCallbacks" => register as _,
        "ActivityEnable" => enable as _,
        "ActivityDisable" => disable as _,
        "ActivityFlushAll" => flush as _,
        "ActivityGetNextRecord" => next_record as _,
        _ => succeed as _,
    })
}
