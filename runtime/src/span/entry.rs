//! The way into the runtime and out again, for every kind of guard.

use std::fmt::Display;

use crate::{
    call::{Call, Named},
    os::errno::KeptErrno,
    output,
    record::{self, CallHandle, Ending, Inside, Kind, adapter, housekeeping, shortcut, switch},
    registry::{LabelId, LabelText, Site},
    source::ranges,
};

/// Opens a span. The process's first one also reads the environment and arranges the report.
///
/// # Safety
/// If `call` lends a stream, the span is closed while that borrow lasts, or never. With
/// [`Kind::Function`] it is sure to be closed.
#[inline(never)]
pub(crate) unsafe fn open(
    site: &'static Site,
    mut call: Call<'_, '_>,
    kind: Kind,
) -> Option<CallHandle> {
    // SAFETY: the caller makes the same promise about a lent stream.
    let handle =
        unsafe { shortcut::enter(site, &call, kind).or_else(|| enter(site, &mut call, kind)) };
    if handle.is_some() {
        adapter::spans_changed();
    }
    if let Named::Stream(held) = call.stream {
        // The last share of a stream calls the driver as it goes.
        let _errno = KeptErrno::new();
        drop(held);
    }
    handle
}

/// # Safety
/// As for [`open`].
#[inline(never)]
unsafe fn enter(site: &'static Site, call: &mut Call<'_, '_>, kind: Kind) -> Option<CallHandle> {
    let _errno = KeptErrno::new();
    if !output::has_started() {
        output::start(&Inside::enter()?);
        switch::is_on().then_some(())?;
    }
    let label = match call.label {
        Some(label) => label_id(site, label)?,
        None => LabelId::NONE,
    };
    let inside = Inside::enter()?;
    let clues = &call.options.clues;
    if clues.other_types[0].is_some() && matches!(call.stream, Named::Nothing) {
        site.argument_types
            .get_or_init(|| clues.other_types.iter().flatten().map(|name| name()).collect());
    }
    // SAFETY: the caller makes the same promise about a lent stream.
    let handle =
        unsafe { record::enter(site, label, &mut call.stream, &call.options, kind, &inside) };
    housekeeping::attend(&inside);
    if ranges::are_on()
        && let Some(handle) = handle.filter(|_| site.is_admitted())
    {
        ranges::begin(handle.id(), site, label, kind == Kind::Function);
    }
    handle
}

#[inline(never)]
fn label_id(site: &'static Site, label: &dyn Display) -> Option<LabelId> {
    // The label's `Display` is the program's code, and may itself make annotated calls.
    LabelText::with(label, |text| Inside::enter().map(|_inside| site.labels.id(text)))
}

/// Closes a span, on any thread.
#[inline(never)]
pub(crate) fn close(handle: CallHandle, ending: Ending) {
    shortcut::exit(handle).unwrap_or_else(|| exit(handle, ending));
    adapter::spans_changed();
}

#[inline(never)]
fn exit(handle: CallHandle, ending: Ending) {
    if !switch::is_halted() {
        let inside = Inside::regardless();
        let _errno = KeptErrno::new();
        if ranges::are_on() {
            ranges::end(handle.id());
        }
        record::exit(handle, ending, &inside);
    }
}
