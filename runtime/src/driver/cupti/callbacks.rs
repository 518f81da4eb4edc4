//! Asks to be told of driver calls and of resources, and passes each on to the listener.

use std::{
    ffi::{CStr, c_char, c_void},
    ptr,
    sync::OnceLock,
};

use super::{
    api::{API, Api, CuptiError, FAILURE, field, out},
    calls::{CallKind, DriverCall},
    layout,
    listener::{Listener, call_back},
};
use crate::driver::api::Handle;

const RESOURCES: [u32; 3] = [layout::CONTEXT_DESTROYED, layout::NODE_CREATED, layout::NODE_CLONED];

/// By callback id.
static KINDS: OnceLock<Vec<Option<CallKind>>> = OnceLock::new();

pub(super) fn enable(api: &Api, subscriber: Handle) -> Result<(), CuptiError> {
    let kinds =
        KINDS.get_or_init(|| (0..layout::MOST_DRIVER_CALLS).map(|id| kind_of(api, id)).collect());
    // SAFETY: the subscriber is ours.
    let enable = |domain, id| unsafe { api.cuptiEnableCallback(1, subscriber, domain, id) };
    // An older driver may refuse a callback, but only for something that it cannot do.
    for id in RESOURCES {
        let _ = enable(layout::DOMAIN_RESOURCE, id);
    }
    for (id, _) in (0..).zip(kinds).filter(|(_, kind)| kind.is_some()) {
        let _ = enable(layout::DOMAIN_DRIVER, id);
    }
    // Every driver has this call.
    enable(layout::DOMAIN_DRIVER, layout::LAUNCH_KERNEL)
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
    call_back::<L>(|is_programs| match (domain, id) {
        _ if data.is_null() => {}
        (layout::DOMAIN_DRIVER, _) if is_programs => {
            let Some(kind) = KINDS.get().and_then(|kinds| *kinds.get(id as usize)?) else { return };
            // SAFETY: in this domain the data is a `CUpti_CallbackData`.
            match unsafe { field(data, layout::CALL_SITE) } {
                layout::SITE_ENTRY => L::call_entered(&DriverCall { kind, data }),
                _ => L::call_exited(&DriverCall { kind, data }),
            }
        }
        // The runtime itself may let go of a context's last share.
        (layout::DOMAIN_RESOURCE, layout::CONTEXT_DESTROYED) => {
            // SAFETY: in this domain the data is a `CUpti_ResourceData`.
            L::context_destroyed(unsafe { field(data, layout::RESOURCE_CONTEXT) });
        }
        (layout::DOMAIN_RESOURCE, _) if is_programs => {
            // SAFETY: as above, and only nodes are left of what was enabled.
            let node_at = |offset| unsafe { node_at(data, offset) };
            match (id, node_at(layout::GRAPH_NODE)) {
                (layout::NODE_CREATED, Some(node)) => L::node_created(node),
                (layout::NODE_CLONED, Some(node)) => {
                    node_at(layout::GRAPH_ORIGINAL_NODE).inspect(|&it| L::node_cloned(node, it));
                }
                _ => {}
            }
        }
        (layout::DOMAIN_STATE, layout::FATAL_ERROR) => {
            // SAFETY: in this domain the data is a `CUpti_StateData`.
            FAILURE.get_or_init(|| unsafe { describe_failure(data) });
        }
        _ => {}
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
