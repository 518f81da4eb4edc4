//! Makes each span an NVTX range, when a tool such as Nsight Systems has asked for them.

use std::{
    ffi::CString,
    sync::{LazyLock, OnceLock},
};

use rustc_hash::FxHashMap;

use crate::{
    driver::nvtx::{Domain, RangeName},
    registry::{LabelId, Site},
    stats::CallId,
    sync::{Mutex, lock},
};

static DOMAIN: OnceLock<Domain> = OnceLock::new();
/// Never held during a call into the tool.
static RANGES: LazyLock<Mutex<Ranges>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Ranges {
    /// By site and label, of which the registry allows only so many.
    names: FxHashMap<(usize, u16), RangeName>,
    /// They are kept here so that an open call is no larger in a program without a tool.
    open: FxHashMap<CallId, Range>,
}

enum Range {
    Pushed,
    Started(u64),
}

/// Attaches to the tool, if there is one. Call it once.
pub(crate) fn start() {
    if let Some(domain) = Domain::attach(c"gpu-timed") {
        DOMAIN.get_or_init(|| domain);
    }
}

#[inline]
pub(crate) fn are_on() -> bool {
    DOMAIN.get().is_some()
}

/// `nests` says that the call is sure to end on this thread, after the calls that begin inside it.
/// Tools show such ranges as a stack, and Nsight Compute can choose kernels by them.
#[cold]
pub(crate) fn begin(call: CallId, site: &'static Site, label: LabelId, nests: bool) {
    let Some(domain) = DOMAIN.get() else { return };
    let known = lock(&RANGES).names.get(&(site.id(), label.0)).copied();
    let name = known.unwrap_or_else(|| register(domain, site, label));
    let range = if nests {
        domain.push(name);
        Some(Range::Pushed)
    } else {
        domain.start(name).map(Range::Started)
    };
    lock(&RANGES).open.extend(range.map(|range| (call, range)));
}

#[cold]
pub(crate) fn end(call: CallId) {
    let range = lock(&RANGES).open.remove(&call);
    match DOMAIN.get().zip(range) {
        Some((domain, Range::Pushed)) => domain.pop(),
        Some((domain, Range::Started(id))) => domain.end(id),
        None => {}
    }
}

fn register(domain: &Domain, site: &'static Site, label: LabelId) -> RangeName {
    let text = match site.labels.text(label) {
        Some(label) => format!("{} [{label}]", site.name()),
        None => site.name(),
    };
    let text = CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default();
    let name = domain.register(Box::leak(text.into_boxed_c_str()));
    *lock(&RANGES).names.entry((site.id(), label.0)).or_insert(name)
}
