//! Measuring calls, and keeping what was measured.
//!
//! Each thread has a [`Recorder`], whose lock no other thread takes on a normal call. It holds the
//! open calls, and the closed ones whose events are not yet read. What it learns goes to the one
//! ledger in batches.
//!
//! Locks are taken in this order: recorder, contexts, watermark or anchors, ledger, the rest. Nothing
//! that can block, such as recording an event, is done under a recorder's lock.

mod anchors;
mod busy;
mod calls;
mod clock;
mod collect;
mod contexts;
mod distribution;
mod events;
mod gauge;
mod harvest;
mod incidents;
mod ledger;
mod measure;
mod notes;
mod paths;
mod recorder;
mod shortcut;
mod slot;
pub(crate) mod switch;
mod tally;
pub(crate) mod timeline;
mod totals;
pub(crate) mod watermark;

pub(crate) use busy::Busy;
pub(crate) use calls::Calls;
pub(crate) use collect::{Activity, Patience, activity, release, reset, snapshot};
pub(crate) use contexts::ever_tracked as contexts_ever_tracked;
pub(crate) use events::PoolId;
pub(crate) use incidents::{buffer_disagreed, driver_failed};
pub(crate) use recorder::{Open, Recorder};
pub(crate) use slot::{Place, Slot, SlotKey, Slots, Tenure, ThreadId, Work};

/// Whether this thread may take the runtime's locks. It may not in a forked child, after the exit
/// handler, or in a `MemorySource`, which runs under them already.
pub(crate) fn is_in_reach() -> bool {
    !switch::is_halted() && !Busy::is_set()
}
