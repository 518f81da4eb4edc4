//! All that the runtime keeps for a thread.

use std::{
    cell::{Cell, RefCell, RefMut},
    collections::BTreeMap,
    mem::{self, ManuallyDrop},
    ptr::NonNull,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use rustc_hash::FxHashMap;

use super::{
    choice::Chooser, sampling::Planner, slots::FreeSlots, stack::Stack, switch, thread_exit,
    writer::Writer,
};
use crate::{
    config::config,
    driver::{StreamId, process},
    os::library,
    source::{clock, contexts},
    stats::{CallId, Owner, ROOT, TracedStream},
    stream::Stream,
    sync::{LOCK_LIMIT, Mutex, lock, lock_within},
};

const MAX_NAMES: usize = 4_096;

/// What threads that have ended have left for later ones.
static LEFT_OVER: Mutex<Vec<Box<Local>>> = Mutex::new(Vec::new());
/// For the timeline.
static NAMES: Mutex<BTreeMap<u32, String>> = Mutex::new(BTreeMap::new());

thread_local! {
    // It has no destructor, so spans work in other thread-locals' destructors. `leave` cleans up.
    static THREAD: ManuallyDrop<ThreadState> = const {
        ManuallyDrop::new(ThreadState { is_inside: Cell::new(false), number: Cell::new(0), local: RefCell::new(None) })
    };
}

struct ThreadState {
    is_inside: Cell<bool>,
    number: Cell<u32>,
    local: RefCell<Option<Box<Local>>>,
}

/// What only its own thread touches.
#[derive(Default)]
pub(super) struct Local {
    pub writer: Writer,
    /// The thread's own, or that of the task being polled.
    pub stack: Box<Stack>,
    #[expect(clippy::vec_box, reason = "the boxes move to the tasks and back")]
    pub spare_stacks: Vec<Box<Stack>>,
    pub slots: FreeSlots,
    pub planner: Planner,
    pub chooser: Chooser,
    pub timed_calls: u64,
    pub traced: Traced,
}

/// What a thread keeps for the kernels mode.
#[derive(Default)]
pub(super) struct Traced {
    /// CUPTI's numbers for its streams, and the count of changes to streams that they are as of.
    pub streams: FxHashMap<StreamId, [TracedStream; 2]>,
    pub last_stream: Option<(StreamId, [TracedStream; 2])>,
    pub streams_as_of: u32,
    /// The driver calls that it is in, and those of them that the fence counts. If one makes another, the
    /// outer one alone is timed.
    pub depth: u32,
    pub fenced_depth: u32,
    /// When the outer one began.
    pub began_ns: u64,
    /// A call that makes a graph node is being captured, and does nothing now.
    pub has_made_node: bool,
    pub is_using_graph: bool,
    /// When it began the capture that it has not yet ended.
    pub capturing_since_ns: Option<u64>,
}

impl ThreadState {
    fn number(&self) -> u32 {
        static ASSIGNED: AtomicU32 = AtomicU32::new(0);
        while self.number.get() == 0 {
            self.number.set(ASSIGNED.fetch_add(1, Relaxed).wrapping_add(1));
        }
        self.number.get()
    }

    #[cold]
    fn join(&self) -> Box<Local> {
        let number = self.number();
        // Its first reading calibrates it, which must not fall inside a call.
        clock::now();
        let left_over = lock(&LEFT_OVER).pop();
        let mut local = left_over.unwrap_or_default();
        local.writer.begin_thread(number);
        if let Some(name) = config().keeps_timeline.then(library::thread_name).flatten() {
            let mut names = lock(&NAMES);
            if names.len() == MAX_NAMES {
                names.pop_last();
            }
            names.insert(number, name);
        }
        thread_exit::arm(leave);
        local
    }
}

/// Leaves all that can be used again to a later thread. A later span on this one takes another.
fn leave() {
    let Some(inside) = Inside::unless_halted() else { return };
    let Some(mut local) = inside.thread().local.take() else { return };
    let _dropped_outside_the_lock = lock(&local.writer.journal.default_stream).take();
    (*local.stack, local.chooser, local.traced) = Default::default();
    local.writer.turn(ROOT);
    lock(&LEFT_OVER).push(local);
}

pub(crate) fn name_of(thread: u32) -> String {
    match lock_within(&NAMES, LOCK_LIMIT).and_then(|names| names.get(&thread).cloned()) {
        Some(name) => format!("thread {thread} ({name})"),
        None => format!("thread {thread}"),
    }
}

/// Proof that this thread may take the runtime's locks. While it lives, the thread's annotated calls
/// are not recorded, so an annotated allocator or `MemorySource` cannot re-enter the runtime.
pub(crate) struct Inside {
    was_inside: bool,
    /// Saves looking the thread-local up again, and keeps this value on its thread.
    thread: NonNull<ThreadState>,
}

impl Inside {
    /// Gives `None` if the thread is inside the runtime already.
    #[inline]
    pub fn enter() -> Option<Self> {
        Some(Self::regardless()).filter(|inside| !inside.was_inside)
    }

    /// For work that cannot be left undone, and that gives up on a lock rather than wait for ever.
    #[inline]
    pub fn regardless() -> Self {
        THREAD.with(|thread| Self {
            was_inside: thread.is_inside.replace(true),
            thread: NonNull::from(&**thread),
        })
    }

    /// Gives `None` in a forked child and after the exit handler, too.
    #[inline]
    pub fn unless_halted() -> Option<Self> {
        if switch::is_halted() { None } else { Self::enter() }
    }

    #[inline]
    fn thread(&self) -> &ThreadState {
        // SAFETY: the state has no destructor, so it lasts as long as the thread that `self` is on.
        unsafe { self.thread.as_ref() }
    }

    /// A number that no other thread has. The first is 1.
    pub fn number(&self) -> u32 {
        self.thread().number()
    }

    /// Gives `None` if the thread is in the middle of using it.
    #[inline(always)]
    pub(super) fn local(&self) -> Option<RefMut<'_, Local>> {
        let local = self.thread().local.try_borrow_mut().ok()?;
        Some(RefMut::map(local, |local| &mut **local.get_or_insert_with(|| self.thread().join())))
    }

    #[inline(always)]
    pub(super) fn local_if_any(&self) -> Option<RefMut<'_, Local>> {
        RefMut::filter_map(self.thread().local.try_borrow_mut().ok()?, Option::as_deref_mut).ok()
    }

    /// The spans that a launch on this thread or task belongs to, or `None` if it is not counted.
    #[inline]
    pub fn owner(&self) -> Option<Owner> {
        self.local()?.owner()
    }

    pub fn set_default_stream(&self, stream: Option<Stream>) {
        let Some(mut local) = self.local() else { return };
        local.chooser.has_default_stream = stream.is_some();
        let _dropped_outside_the_lock =
            mem::replace(&mut *lock(&local.writer.journal.default_stream), stream);
    }
}

impl Local {
    #[inline]
    pub fn owner(&mut self) -> Option<Owner> {
        let frame = self.stack.innermost();
        (frame.call.id != CallId::NONE || switch::is_on()).then(|| frame.owner())
    }
}

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        self.thread().is_inside.set(self.was_inside);
    }
}

/// Stops all recording for good, as the process exits or the library is unloaded.
pub(crate) fn halt() {
    switch::turn_off(switch::Reason::Halted);
    if contexts::ever_tracked() > 0 {
        process::abandon();
    }
}
