//! What the driver keeps for each thread. It has no destructor, so exit handlers still have it.

use std::{
    cell::{Cell, RefCell},
    mem::ManuallyDrop,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use crate::{
    call::Call,
    capture::Mode,
    table::Handle,
    tool_interface::{Callback, Moment, Notice},
};

pub struct Thread {
    id: Cell<u64>,
    context: Cell<Option<Handle>>,
    /// The rest of the stack. It is leaked with the thread, if it was ever used.
    below: RefCell<ManuallyDrop<Vec<Handle>>>,
    pub capture_mode: Cell<Mode>,
    /// Whether injected failures pass this thread's calls by.
    pub shielded: Cell<bool>,
    /// The length of this thread's kernels, copies and fills, in place of the modelled one.
    pub work_ns: Cell<Option<u64>>,
    /// The call in progress, for a violation's message.
    pub call: Cell<Call>,
    /// The end of the copy that the call in progress has queued, and waits for.
    pub awaited_copy: Cell<Option<Moment>>,
    pub callback: Cell<Option<Callback>>,
    pub notices: Notices,
}

/// What the call in progress has to tell the tool. Between calls it holds no memory.
pub struct Notices(RefCell<ManuallyDrop<Vec<Notice>>>);

impl Notices {
    pub fn push(&self, notice: Notice) {
        self.0.borrow_mut().push(notice);
    }

    pub fn take(&self) -> Vec<Notice> {
        std::mem::take(&mut self.0.borrow_mut())
    }
}

thread_local! {
    pub static THREAD: Thread = const {
        Thread {
            id: Cell::new(0),
            context: Cell::new(None),
            below: RefCell::new(ManuallyDrop::new(Vec::new())),
            capture_mode: Cell::new(Mode::Global),
            shielded: Cell::new(false),
            work_ns: Cell::new(None),
            call: Cell::new(Call::cuInit),
            awaited_copy: Cell::new(None),
            callback: Cell::new(None),
            notices: Notices(RefCell::new(ManuallyDrop::new(Vec::new()))),
        }
    };
}

pub fn set_work_ns(length_ns: Option<u64>) {
    THREAD.with(|thread| thread.work_ns.set(length_ns));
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
        self.context.get()
    }

    pub fn context_depth(&self) -> usize {
        self.below.borrow().len() + usize::from(self.context().is_some())
    }

    pub fn push(&self, context: Handle) {
        self.below.borrow_mut().extend(self.context.replace(Some(context)));
    }

    pub fn pop(&self) -> Option<Handle> {
        self.context.replace(self.below.borrow_mut().pop())
    }
}
