//! What the program's controls do in a build that records. Each does nothing in a forked child,
//! after the exit handler, and inside a `MemorySource`.

use std::sync::Arc;

use super::{measurement::Measurement, task::Task};
use crate::{
    config::config,
    memory_source::MemorySource,
    os::{console, errno::KeptErrno},
    output,
    record::{
        Inside, adapter, budget,
        collect::{self, Wait},
        tracing,
    },
    report::Report,
    source::{incidents, memory, records},
    stream::StreamSource,
};
pub(crate) use crate::{
    record::{Origin, paths::common},
    stats::Owner,
};

/// Runs `work` if this thread may take the runtime's locks.
fn inside<T>(work: impl FnOnce(&Inside) -> T) -> Option<T> {
    let _errno = KeptErrno::new();
    Inside::unless_halted().map(|inside| work(&inside))
}

pub(crate) fn report() {
    inside(output::report);
}

pub(crate) fn snapshot() -> Report {
    inside(|inside| output::snapshot_for_program(Wait::ForGpu, inside)).unwrap_or_default()
}

pub(crate) fn peek() -> Report {
    inside(|inside| output::snapshot_for_program(Wait::No, inside)).unwrap_or_default()
}

pub(crate) fn measure<T>(work: impl FnOnce() -> T) -> (T, Report) {
    let measurement = Measurement::begin();
    let value = work();
    (value, measurement.and_then(Measurement::finish).unwrap_or_default())
}

pub(crate) fn origin() -> Option<Origin> {
    inside(|inside| output::has_started().then(|| Origin::current(inside)))??
}

#[inline]
pub(crate) fn scope<T>(origin: Option<&Origin>, work: impl FnOnce() -> T) -> T {
    Task::under(origin).during(work)
}

#[inline]
pub(crate) fn wrap<F: Future>(
    origin: Option<&Origin>,
    body: F,
) -> impl Future<Output = F::Output> + use<F> {
    Task::under(origin).run(body)
}

pub(crate) fn install_adapter(
    spans_changed: fn(Owner),
    of_driver_call: fn() -> Option<Owner>,
    flush: fn(),
) -> bool {
    let hooks = adapter::Hooks { spans_changed, of_driver_call, flush };
    inside(output::start).is_some()
        && records::session().is_some()
        && adapter::HOOKS.set(hooks).is_ok()
}

pub(crate) fn set_budget(share: f64) {
    if share.is_nan() || share <= 0.0 {
        console::warn(&format!("ignoring set_budget({share}): expected a share such as 0.01"));
    } else {
        inside(|_| budget::set(config().budget.unwrap_or(share)));
    }
}

pub(crate) fn reset() {
    inside(collect::reset);
}

pub(crate) fn set_enabled(enabled: bool) {
    inside(|inside| collect::set_enabled(enabled, inside));
}

pub(crate) fn set_kernels(is_on: bool) -> bool {
    let set = |inside: &Inside| {
        output::start(inside);
        tracing::set(is_on, inside)
    };
    inside(set).unwrap_or(!is_on)
}

pub(crate) fn set_default_stream(source: &(impl StreamSource + ?Sized)) {
    let stream = source.gpu_stream();
    inside(|inside| inside.set_default_stream(stream));
}

pub(crate) fn set_memory_source(source: impl MemorySource) {
    let _replaced = inside(|_| memory::replace_source(Arc::new(source)));
}

pub(crate) fn note_unknown_stream(type_name: &'static str) {
    incidents::UNKNOWN_STREAM_TYPE.get_or_init(|| type_name);
}

pub(crate) fn shutdown() {
    inside(|inside| {
        collect::set_enabled(false, inside);
        output::report(inside);
        collect::release(inside);
    });
}
