//! What the program's threads do. A thread chooses a call's stream, draws the sample, records events,
//! reads memory, and writes plain records to its own journal. The reader in `stats` does the rest.
//!
//! Start at `lifecycle.rs`, which has a call's entry and exit side by side.

pub(crate) mod adapter;
pub(crate) mod budget;
mod choice;
pub(crate) mod collect;
mod guess;
pub(crate) mod housekeeping;
mod journal;
mod lifecycle;
mod listener;
pub(crate) mod paths;
mod reading;
mod sampling;
pub(crate) mod shortcut;
mod slots;
mod stack;
pub(crate) mod switch;
mod task;
pub(crate) mod thread;
mod thread_exit;
mod timing;
pub(crate) mod tracing;
mod writer;

pub(crate) use lifecycle::{Ending, enter, exit};
pub(crate) use slots::{CallHandle, Kind};
pub(crate) use task::{Origin, TaskStack};
pub(crate) use thread::Inside;
