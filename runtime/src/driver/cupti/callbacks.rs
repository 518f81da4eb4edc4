//! Asks to be told of driver calls and of resources, and passes each on to the listener.

use std::{
    ffi::{CStr, c_char, c_void},
    ptr,
    sync::OnceLock,
};

use super::{
    api::{API, Api, CuptiError, FAILURE, field, out},
    calls::{CallKind, DriverCall, context_number},
    layout,
    listener::{Listener, call_back},
};
use crate::driver::api::Handle;

const RESOURCES: [u32; 3] = [layout::CONTEXT_DESTROYED, layout::NODE_CREATED, layout::NODE_CLONED];

/// By callback id.
static KINDS: OnceLock<Vec<Option<CallKind>>> = OnceLock::new();

/// Turns on the callbacks that stay on: those of resources, and of the calls that the fence counts.
pub(super) fn stand_by(api: &Api, subscriber: Handle) -> Result<(), CuptiError> {
    KINDS.get_or_init(|| (0..layout::MOST_DRIVER_CALLS).map(|id| kind_of(api, id)).collect());
    // SAFETY: the subscriber is ours.
    let enable = |domain, id| unsafe { api.cuptiEnableCallback(1, subscriber, domain, id) };
    for id in RESOURCES {
        let _ = enable(layout::DOMAIN_RESOURCE, id);
    }
    listen(api, subscriber, CallKind::is_fenced);
    // Every driver has this call.
    enable(layout::DOMAIN_DRIVER, layout::LAUNCH_KERNEL)
}

/// An older driver may refuse a callback, but only for something that it cannot do.
///
/// None is ever turned off. CUPTI would miss the exit of a call that is under way, and give that call's
/// id to all the later ones on its thread.
pub(super) fn listen(api: &Api, subscriber: Handle, which: fn(CallKind) -> bool) {
    for (id, _) in (0..).zip(KINDS.get().into_iter().flatten()).filter(|it| it.1.is_some_and(which))
    {
        // SAFETY: the subscriber is ours.
        let _ = unsafe { api.cuptiEnableCallback(1, subscriber, layout::DOMAIN_DRIVER, id) };
    }
}

fn kind_of(api: &Api, id: u32) -> Option<CallKind> {
    let mut name = ptr::null();
    // SAFETY: the pointer is to a pointer. An id that is not in use gives an error.
    unsafe { api.cuptiGetCallbackName(layout::DOMAIN_DRIVER, id, &raw mut name) }.ok()?;
    // SAFETY: CUPTI gave one of its static strings.
    CallKind::of((!name.is_null()).then(|| unsafe { CStr::from_ptr(name) })?.to_str().ok()?)
}

/// # Safety
/// `data` is what CUPTI documents for this domain and id.
pub(super) unsafe extern "system" fn dispatch<L: Listener>(
    _: *mut c_void,
    domain: u32,
    id: u32,
    data: *const u8,
) {
    if data.is_null() {
        return;
    }
    // SAFETY: each domain has its own type of data, and only nodes are left of the resources.
    call_back(|| unsafe {
        match (domain, id) {
            (layout::DOMAIN_DRIVER, _) => {
                let Some(kind) = KINDS.get().and_then(|kinds| *kinds.get(id as usize)?) else {
                    return;
                };
                match field(data, layout::CALL_SITE) {
                    layout::SITE_ENTRY => L::call_entered(&DriverCall { kind, data }),
                    _ => L::call_exited(&DriverCall { kind, data }),
                }
            }
            (layout::DOMAIN_RESOURCE, layout::CONTEXT_DESTROYED) => {
                L::context_destroyed(context_number(field(data, layout::RESOURCE_CONTEXT)))
            }
            (layout::DOMAIN_RESOURCE, layout::NODE_CREATED) => {
                node_at(data, layout::GRAPH_NODE).into_iter().for_each(L::node_created)
            }
            (layout::DOMAIN_RESOURCE, layout::NODE_CLONED) => {
                let nodes = node_at(data, layout::GRAPH_NODE)
                    .zip(node_at(data, layout::GRAPH_ORIGINAL_NODE));
                nodes.into_iter().for_each(|(node, original)| L::node_cloned(node, original));
            }
            (layout::DOMAIN_STATE, layout::FATAL_ERROR) => {
                _ = FAILURE.get_or_init(|| describe_failure(data))
            }
            _ => {}
        }
    });
}

/// # Safety
/// `data` is a `CUpti_StateData`.
unsafe fn describe_failure(data: *const u8) -> String {
    // SAFETY: it has these fields, and its message is null or a C string.
    unsafe {
        let message: *const c_char = field(data, layout::STATE_MESSAGE);
        let message = if message.is_null() { c"no message" } else { CStr::from_ptr(message) };
        let code: i32 = field(data, layout::STATE_RESULT);
        format!("{} (code {code})", message.to_string_lossy().trim())
    }
}

/// # Safety
/// `data` is the `CUpti_ResourceData` of a node's callback, and `offset` that of a node.
unsafe fn node_at(data: *const u8, offset: usize) -> Option<u64> {
    let api = API.get()?;
    // SAFETY: a node's callback has a `CUpti_GraphData`, whose nodes are alive during it.
    unsafe {
        let graph: *const u8 = field(data, layout::RESOURCE_DESCRIPTOR);
        let node = (!graph.is_null()).then(|| field(graph, offset)).filter(|&node| node != 0)?;
        out(|id| api.cuptiGetGraphNodeId(node, id)).ok()
    }
}
