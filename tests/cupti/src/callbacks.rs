//! The one subscriber, and its callbacks for driver calls and for resources.

use std::{
    cell::Cell,
    ffi::{c_char, c_void},
    ptr,
    sync::{
        LazyLock, Once, RwLock,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
};

use crate::{
    activity,
    ids::DRIVER_CALLS,
    process::{self, DRIVER, INVALID_PARAMETER, MULTIPLE_SUBSCRIBERS, Phase, SUCCESS, Status},
    record::FILLER,
    settings::SETTINGS,
    switching,
    tool_interface::{ApiCall, Callback as Site, Notice, Tool},
};

const DOMAIN_DRIVER: u32 = 1;
const DOMAIN_RESOURCE: u32 = 3;
const DOMAIN_STATE: u32 = 6;
const FATAL_ERROR: u32 = 1;
/// CUDA 12.2's, the first with that domain.
const VERSION_WITH_STATE: u32 = 20;
const CONTEXT_DESTROY_STARTING: u32 = 2;
const GRAPHNODE_CREATED: u32 = 13;
const GRAPHNODE_DESTROY_STARTING: u32 = 14;
const GRAPHNODE_CLONED: u32 = 20;
const DRIVER_IDS: usize = 877;
const RESOURCE_IDS: usize = 26;
const SUBSCRIBER_HANDLE: usize = 0x5ab0;
/// A node's handle is not its id.
const NODE_HANDLE_MASK: u64 = 0x7a << 56;

type Callback = unsafe extern "C" fn(usize, u32, u32, *const c_void);

static SUBSCRIBER: RwLock<Option<(Callback, usize)>> = RwLock::new(None);
static ENABLED_CALLS: [AtomicBool; DRIVER_IDS] = [const { AtomicBool::new(false) }; DRIVER_IDS];
static ENABLED_RESOURCES: [AtomicBool; RESOURCE_IDS] =
    [const { AtomicBool::new(false) }; RESOURCE_IDS];
static ENABLED_FATAL_ERROR: AtomicBool = AtomicBool::new(false);
static TOOL: Tool = Tool { entered, exited, notice };

thread_local! {
    /// The id of a call whose callback was turned off before its exit. On an H200 the thread's later
    /// calls then counted as parts of it.
    static UNENDED: Cell<Option<u32>> = const { Cell::new(None) };
}

/// The id and the name of each of the simulator's calls.
static IDS: LazyLock<Vec<(u32, &std::ffi::CStr)>> = LazyLock::new(|| {
    let find = |name: &&str| DRIVER_CALLS.iter().copied().find(|(_, it)| it.to_str() == Ok(name));
    (DRIVER.call_names)().iter().map(|name| find(name).expect(name)).collect()
});

/// `CUpti_CallbackData`
#[repr(C)]
struct CallbackData {
    site: u32,
    function_name: *const c_char,
    function_params: *const u8,
    function_return_value: *const i32,
    symbol_name: *const c_char,
    context: u64,
    context_uid: u32,
    correlation_data: *mut u64,
    correlation_id: u32,
}

/// `CUpti_ResourceData`
#[repr(C)]
struct ResourceData {
    context: u64,
    stream: u64,
    descriptor: *const GraphData,
}

/// `CUpti_GraphData`
#[derive(Default)]
#[repr(C)]
struct GraphData {
    graph: u64,
    original_graph: u64,
    node: u64,
    original_node: u64,
    node_type: u32,
    dependency: u64,
    executable: u64,
}

/// `CUpti_StateData`
#[repr(C)]
struct StateData {
    result: Status,
    message: *const c_char,
}

fn switch(domain: u32, id: u32) -> Option<&'static AtomicBool> {
    match domain {
        DOMAIN_DRIVER => ENABLED_CALLS.get(id as usize),
        DOMAIN_RESOURCE => ENABLED_RESOURCES.get(id as usize),
        DOMAIN_STATE if id == FATAL_ERROR && SETTINGS.version >= VERSION_WITH_STATE => {
            Some(&ENABLED_FATAL_ERROR)
        }
        _ => None,
    }
}

/// Tells the subscriber, if it has asked, and then makes no more callbacks.
pub fn announce_fatal_error() {
    let message = c"failed to allocate a device buffer".as_ptr();
    invoke(DOMAIN_STATE, FATAL_ERROR, &StateData { result: process::OUT_OF_MEMORY, message });
    if ENABLED_FATAL_ERROR.load(Relaxed) {
        process::enter(Phase::Failed);
    }
    disable_all();
}

fn disable_all() {
    for switch in ENABLED_CALLS.iter().chain(&ENABLED_RESOURCES).chain([&ENABLED_FATAL_ERROR]) {
        switch.store(false, Relaxed);
    }
}

fn invoke<T>(domain: u32, id: u32, data: &T) {
    if switch(domain, id).is_some_and(|switch| switch.load(Relaxed)) {
        call_subscriber(Site::Other, domain, id, data);
    }
}

fn call_subscriber<T>(site: Site, domain: u32, id: u32, data: &T) {
    let Some((callback, user_data)) = SUBSCRIBER.read().ok().and_then(|it| *it) else { return };
    // SAFETY: the data is what the headers give this domain and id.
    process::call_back(site, || unsafe {
        callback(user_data, domain, id, ptr::from_ref(data).cast())
    });
}

/// Each of a call's two callbacks is made if it is enabled by then, so one can come without the other.
fn invoke_for_call(call: &mut ApiCall, result: Option<&i32>) {
    let (id, name) = IDS[call.index];
    if !ENABLED_CALLS[id as usize].load(Relaxed) {
        return;
    }
    call.kept.has_callbacks = true;
    let data = CallbackData {
        site: result.is_some().into(),
        function_name: name.as_ptr(),
        function_params: call.parameters,
        function_return_value: result.map_or(ptr::null(), ptr::from_ref),
        symbol_name: ptr::null(),
        context: call.context,
        context_uid: (DRIVER.device_and_id)(call.context).map_or(0, |(_, id)| id),
        correlation_data: &raw mut call.kept.correlation_data,
        correlation_id: call.kept.correlation,
    };
    let site = if result.is_some() { Site::Exit } else { Site::Other };
    call_subscriber(site, DOMAIN_DRIVER, id, &data);
}

fn entered(call: &mut ApiCall) {
    // Every call takes an id, asked for or not. They start near the end, so that they wrap around.
    static NEXT: AtomicU32 = AtomicU32::new(u32::MAX - 1_000);
    call.kept.correlation = UNENDED.get().unwrap_or_else(|| NEXT.fetch_add(1, Relaxed));
    // CUPTI's headers do not say what it holds before the subscriber writes to it.
    call.kept.correlation_data = u64::from_ne_bytes([FILLER; 8]);
    invoke_for_call(call, None);
    call.kept.kinds = activity::enabled_kinds();
}

fn exited(call: &mut ApiCall, result: i32) {
    match (call.kept.has_callbacks, ENABLED_CALLS[IDS[call.index].0 as usize].load(Relaxed)) {
        (true, false) => UNENDED.set(Some(call.kept.correlation)),
        (false, true) => UNENDED.set(None),
        _ => {}
    }
    invoke_for_call(call, Some(&result));
}

fn notice(call: &ApiCall, notice: &Notice) {
    let (id, node, original) = match *notice {
        Notice::Queued(work) => {
            activity::add(work, &call.kept);
            if work.node == 0 || !SETTINGS.announce_replays {
                return;
            }
            (GRAPHNODE_CREATED, work.node, None)
        }
        Notice::ContextDestroyed(context) => {
            let data = ResourceData { context, stream: 0, descriptor: ptr::null() };
            return invoke(DOMAIN_RESOURCE, CONTEXT_DESTROY_STARTING, &data);
        }
        Notice::NodeCreated(node) => (GRAPHNODE_CREATED, node, None),
        Notice::NodeDestroyed(node) => (GRAPHNODE_DESTROY_STARTING, node, None),
        Notice::NodeCloned { node, original } => (GRAPHNODE_CLONED, node, Some(original)),
    };
    let graph = GraphData {
        node: node ^ NODE_HANDLE_MASK,
        original_node: original.map_or(0, |original| original ^ NODE_HANDLE_MASK),
        ..GraphData::default()
    };
    invoke(DOMAIN_RESOURCE, id, &ResourceData { context: 0, stream: 0, descriptor: &graph });
}

#[unsafe(no_mangle)]
extern "C" fn cuptiSubscribe(
    handle: Option<&mut usize>,
    callback: Callback,
    data: usize,
) -> Status {
    let Ok(mut subscriber) = SUBSCRIBER.write() else { return INVALID_PARAMETER };
    if subscriber.is_some() {
        return MULTIPLE_SUBSCRIBERS;
    }
    if let Some(code) = SETTINGS.refuse {
        process::enter(Phase::Refused);
        return code;
    }
    if !(DRIVER.attach)(&TOOL) {
        process::violation("cuptiSubscribe before cuInit has succeeded");
    }
    static FIRST: Once = Once::new();
    FIRST.call_once(switching::subscribe);
    process::enter(Phase::Started);
    *subscriber = Some((callback, data));
    process::answer(handle, Some(SUBSCRIBER_HANDLE), SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn cuptiUnsubscribe(handle: usize) -> Status {
    process::require_started("cuptiUnsubscribe");
    let subscriber = SUBSCRIBER.write().ok().and_then(|mut it| it.take());
    if subscriber.is_none() || handle != SUBSCRIBER_HANDLE {
        process::violation("cuptiUnsubscribe of a handle that is not subscribed");
    }
    disable_all();
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuptiEnableCallback(enable: u32, handle: usize, domain: u32, id: u32) -> Status {
    process::require_started("cuptiEnableCallback");
    let is_refused = domain == DOMAIN_DRIVER && SETTINGS.refuse_callbacks.contains(&id);
    let Some(switch) = switch(domain, id).filter(|_| handle == SUBSCRIBER_HANDLE && !is_refused)
    else {
        return INVALID_PARAMETER;
    };
    switch.store(enable != 0, Relaxed);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetCallbackName(
    domain: u32,
    id: u32,
    name: Option<&mut *const c_char>,
) -> Status {
    let known = DRIVER_CALLS.iter().find(|call| domain == DOMAIN_DRIVER && call.0 == id);
    process::answer(name, known.map(|(_, name)| name.as_ptr()), INVALID_PARAMETER)
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetGraphNodeId(node: u64, id: Option<&mut u64>) -> Status {
    process::require_started("cuptiGetGraphNodeId");
    process::answer(id, (node != 0).then_some(node ^ NODE_HANDLE_MASK), INVALID_PARAMETER)
}
