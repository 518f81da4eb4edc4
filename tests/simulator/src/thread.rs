//! What the driver keeps for each thread. It has no destructor, so exit handlers still have it.

use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use crate::{call::Call, capture::Mode, process::violation, table::Handle};

const STACK_LIMIT: usize = 64;

pub struct Thread {
    id: Cell<u64>,
    contexts: [Cell<Handle>; STACK_LIMIT],
    depth: Cell<usize>,
    pub capture_mode: Cell<Mode>,
    /// Whether injected failures pass this thread's calls by.
    pub shielded: Cell<bool>,
    /// The call in progress, for a violation's message.
    pub call: Cell<Call>,
}

thread_local! {
    pub static THREAD: Thread = const {
        Thread {
            id: Cell::new(0),
            contexts: [const { Cell::new(0) }; STACK_LIMIT],
            depth: Cell::new(0),
            capture_mode: Cell::new(Mode::Global),
            shielded: Cell::new(false),
            call: Cell::new(Call::cuInit),
        }
    };
}

impl Thread {
    pub fn id(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        if self.id.get() == 0 {
            self.id.set(NEXT.fetch_add(1, Relaxed));
        }
        self.id.get()
    }

    pub fn context(&self) -> Option<Handle> {
        Some(self.contexts[self.depth.get().checked_sub(1)?].get())
    }

    pub fn context_depth(&self) -> usize {
        self.depth.get()
    }

    pub fn push(&self, context: Handle) {
        let Some(top) = self.contexts.get(self.depth.get()) else {
            violation(format_args!("{STACK_LIMIT} contexts were pushed and never popped"))
        };
        top.set(context);
        self.depth.set(self.depth.get() + 1);
    }

    pub fn pop(&self) -> Option<Handle> {
        self.context().inspect(|_| self.depth.set(self.depth.get() - 1))
    }
}
