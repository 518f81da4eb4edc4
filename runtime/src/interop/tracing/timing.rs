//! Pairs each exit from a `tracing` span with its entry.
//!
//! One span can be entered many times at once, on one thread or on several, so an entry belongs to
//! its thread and not to the span.

use std::sync::Mutex;

use thread_local::ThreadLocal;
use tracing_core::{Subscriber, span::Id};
use tracing_subscriber::{Layer, layer::Context, registry::LookupSpan};

use super::sites::site_of;
use crate::{
    call::{Call, Named},
    os::errno::KeptErrno,
    record::{CallHandle, Ending, Kind, switch},
    report::Untimed,
    span::entry,
    sync::lock,
};

#[derive(Default)]
pub(super) struct Timing {
    threads: ThreadLocal<Entries>,
}

/// One thread's entries, the innermost last. Another thread takes the lock only for a stray exit.
#[derive(Default)]
#[repr(align(128))]
struct Entries(Mutex<Vec<Entry>>);

struct Entry {
    span: Id,
    /// An entry that is not recorded is still kept, so that its exit ends no other.
    call: Option<CallHandle>,
    ending: Ending,
}

impl Entries {
    fn take(&self, span: &Id) -> Option<Entry> {
        let mut entries = lock(&self.0);
        let innermost = entries.iter().rposition(|entry| entry.span == *span)?;
        Some(entries.remove(innermost))
    }

    fn holds(&self, span: &Id) -> bool {
        lock(&self.0).iter().any(|entry| entry.span == *span)
    }

    fn discard_on_exit(&self, span: &Id) {
        let mut entries = lock(&self.0);
        let of_span = entries.iter_mut().filter(|entry| entry.span == *span);
        of_span.for_each(|entry| entry.ending = Ending::Dropped(Untimed::Discarded));
    }
}

impl Timing {
    /// For a guard that was sent to this thread, as one held across an `await` can be.
    #[cold]
    fn take_from_another_thread(&self, span: &Id) -> Option<Entry> {
        let holders = || self.threads.iter().filter(|entries| entries.holds(span));
        // Nothing tells whose guard it was, so no pairing gives a time that can be trusted.
        if holders().count() > 1 {
            holders().for_each(|entries| entries.discard_on_exit(span));
        }
        holders().find_map(|entries| entries.take(span))
    }
}

impl<S: Subscriber + for<'lookup> LookupSpan<'lookup>> Layer<S> for Timing {
    fn on_enter(&self, span: &Id, context: Context<'_, S>) {
        if switch::is_halted() {
            return;
        }
        let _errno = KeptErrno::new();
        let site = switch::is_on().then(|| site_of(context.metadata(span)?)).flatten();
        // SAFETY: the call lends no stream.
        let open = |site| unsafe { entry::open(site, Call::on(Named::Nothing), Kind::Free) };
        let entry =
            Entry { span: span.clone(), call: site.and_then(open), ending: Ending::Returned };
        lock(&self.threads.get_or_default().0).push(entry);
    }

    fn on_exit(&self, span: &Id, _: Context<'_, S>) {
        if switch::is_halted() {
            return;
        }
        let _errno = KeptErrno::new();
        let own = self.threads.get().and_then(|entries| entries.take(span));
        let entry = own.or_else(|| self.take_from_another_thread(span));
        if let Some(Entry { call: Some(call), ending, .. }) = entry {
            entry::close(call, ending);
        }
    }
}
