//! Asks to be told of driver calls and of resources, and passes each on to the listener.

use std::{
    ffi::{CStr, c_void},
    ptr,
    sync::OnceLock,
};

use super::{
    api::{API, Api, CuptiError, field, out},
    calls::{CallKind, DriverCall, Resource},
    layout,
    listener::{Listener, call_back},
};
use crate::driver::api::Handle;

const RESOURCES: [u32; 4] =
    [layout::CONTEXT_DESTROYED, layout::NODE_CREATED, layout::NODE_DESTROYED, layout::NODE_CLONED];

/// By callback id.
static KINDS: OnceLock<Vec<Option<CallKind>>> = OnceLock::new();

pub(super) fn enable(api: &Api, subscriber: Handle) -> Result<(), CuptiError> {
    let kinds =
        KINDS.get_or_init(|| (0..layout::MOST_DRIVER_CALLS).map(|id| kind_of(api, id)).collect());
    let calls = (0..).zip(kinds).filter(|(_, kind)| kind.is_some());
    let calls = calls.map(|(id, _)| (layout::DOMAIN_DRIVER, id));
    let resources = RESOURCES.map(|id| (layout::DOMAIN_RESOURCE, id));
    calls.chain(resources).try_for_each(|(domain, id)| {
        // SAFETY: the subscriber is ours.
        unsafe { api.cuptiEnableCallback(1, subscriber, domain, id) }
    })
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
    call_back::<L>(|| match domain {
        _ if data.is_null() => {}
        layout::DOMAIN_DRIVER => {
            let Some(kind) = KINDS.get().and_then(|kinds| *kinds.get(id as usize)?) else { return };
            // SAFETY: in this domain the data is a `CUpti_CallbackData`.
            match unsafe { field(data, layout::CALL_SITE) } {
                layout::SITE_ENTRY => L::call_entered(&DriverCall { kind, data }),
                _ => L::call_exited(&DriverCall { kind, data }),
            }
        }
        layout::DOMAIN_RESOURCE => {
            // SAFETY: in this domain the data is a `CUpti_ResourceData`.
            unsafe { resource(id, data) }.into_iter().for_each(L::resource_changed);
        }
        _ => {}
    });
}

/// # Safety
/// `data` is the `CUpti_ResourceData` of a callback with this id.
unsafe fn resource(id: u32, data: *const u8) -> Option<Resource> {
    let api = API.get()?;
    // SAFETY: a node's callback has a `CUpti_GraphData`, whose nodes are alive during it.
    let node_at = |offset: usize| unsafe {
        let graph: *const u8 = field(data, layout::RESOURCE_DESCRIPTOR);
        let node = (!graph.is_null()).then(|| field(graph, offset)).filter(|&node| node != 0)?;
        out(|id| api.cuptiGetGraphNodeId(node, id)).ok()
    };
    Some(match id {
        layout::NODE_CREATED => Resource::NodeCreated(node_at(layout::GRAPH_NODE)?),
        layout::NODE_DESTROYED => Resource::NodeDestroyed(node_at(layout::GRAPH_NODE)?),
        layout::NODE_CLONED => Resource::NodeCloned {
            node: node_at(layout::GRAPH_NODE)?,
            original: node_at(layout::GRAPH_ORIGINAL_NODE)?,
        },
        layout::CONTEXT_DESTROYED => {
            // SAFETY: the data is alive, and has this field.
            Resource::ContextDestroyed(unsafe { field(data, layout::RESOURCE_CONTEXT) })
        }
        _ => return None,
    })
}
