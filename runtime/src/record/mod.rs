//! Follows each call from entry to exit, and hands what was measured to the store.
//!
//! Start at `lifecycle.rs`, which has the entry and the exit side by side.
//!
//! Nothing that can block, such as a driver call or the program's own code, runs under the lock of a
//! recorder's open calls. CONTRIBUTING.md has the order of all locks.

pub(crate) mod adapter;
mod at_hand;
pub(crate) mod budget;
mod choice;
pub(crate) mod collect;
mod frames;
mod guess;
mod inheritance;
mod lifecycle;
mod open;
mod parent;
mod pending;
mod recorder;
mod sampling;
pub(crate) mod shortcut;
mod sources;
pub(crate) mod switch;
mod tally;
mod target;
pub(crate) mod thread;
mod thread_exit;

pub(crate) use lifecycle::{Ending, enter, exit};
pub(crate) use open::Kind;
pub(crate) use parent::Origin;
pub(crate) use recorder::CallHandle;
pub(crate) use thread::Inside;
