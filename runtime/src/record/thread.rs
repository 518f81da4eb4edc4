//! All that the runtime keeps for a thread.

use std::{
    cell::{Cell, RefCell, RefMut},
    mem::{self, ManuallyDrop},
    num::NonZeroU64,
    ptr::NonNull,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use super::{
    frames::Local,
    guess::NamedStreams,
    recorder::{CallHandle, Calls, Recorder},
    switch,
    target::Loan,
    thread_exit,
};
use crate::{
    config::config,
    driver::{Context, DriverError, process},
    source::{
        clock,
        contexts::{self, TrackedContext},
        incidents,
        kernels::{self, Place},
    },
    stats::{CallKey, ThreadId, timeline},
    stream::Stream,
    sync::lock,
};

thread_local! {
    // It has no destructor, so spans work in other thread-locals' destructors. `leave` cleans up.
    static THREAD: ManuallyDrop<ThreadState> = const {
        ManuallyDrop::new(ThreadState {
            is_inside: Cell::new(false),
            top: Cell::new(None),
            id: Cell::new(None),
            recorder: Cell::new(None),
            local: RefCell::new(None),
            has_frames: Cell::new(false),
            has_default_stream: Cell::new(false),
            recent_contexts: [const { Cell::new(None) }; 8],
            last_named: Cell::new(None),
            named_streams: NamedStreams::new(),
        })
    };
}

pub(super) struct ThreadState {
    is_inside: Cell<bool>,
    /// The top of the stack of open calls: the thread's own, or that of the task being polled.
    pub top: Cell<Option<CallHandle>>,
    id: Cell<Option<ThreadId>>,
    recorder: Cell<Option<&'static Recorder>>,
    /// It comes and goes with the recorder.
    local: RefCell<Option<Box<Local>>>,
    /// Whether the shortcut's frames are in use.
    pub has_frames: Cell<bool>,
    has_default_stream: Cell<bool>,
    /// Saves a shared lock on each call. It is indexed by device.
    recent_contexts: [Cell<Option<&'static TrackedContext>>; 8],
    /// Most calls name the stream that the call before them did, which teaches nothing new.
    last_named: Cell<Option<(StreamIdentity, &'static TrackedContext)>>,
    pub named_streams: NamedStreams,
}

/// The handles of a stream and its context, its binding's object or 0, and whether that is shared.
type StreamIdentity = (usize, usize, usize, bool);

#[inline]
fn identity(Stream { handles, owner }: &Stream) -> StreamIdentity {
    (handles.stream, handles.context, handles.object().unwrap_or(0), owner.is_some())
}

#[inline]
pub(super) fn with<T>(work: impl FnOnce(&ThreadState) -> T) -> T {
    THREAD.with(|thread| work(thread))
}

impl ThreadState {
    #[inline]
    pub fn id(&self) -> ThreadId {
        self.id.get().unwrap_or_else(|| self.assign_id())
    }

    #[cold]
    fn assign_id(&self) -> ThreadId {
        static ASSIGNED: AtomicU64 = AtomicU64::new(0);
        let id = ThreadId(NonZeroU64::MIN.saturating_add(ASSIGNED.fetch_add(1, Relaxed)));
        self.id.set(Some(id));
        if config().keeps_timeline {
            timeline::name_this_thread(id);
        }
        id
    }

    #[inline]
    pub fn top(&self) -> CallHandle {
        let root = CallHandle { recorder: self.recorder(), key: CallKey::ROOT };
        self.top.get().unwrap_or(root)
    }

    /// Gives `None` if the thread has no [`recorder`](Self::recorder).
    #[inline]
    pub fn local(&self) -> Option<RefMut<'_, Local>> {
        RefMut::filter_map(self.local.borrow_mut(), |local| local.as_deref_mut()).ok()
    }

    /// Makes the shortcut's frames open calls of the recorder. Do not hold a recorder's lock.
    #[inline]
    pub fn open_frames(&self) {
        if self.has_frames.get() {
            self.open_each_frame();
        }
    }

    #[cold]
    fn open_each_frame(&self) {
        self.has_frames.set(false);
        let Some(mut local) = self.local() else { return };
        let frames = &mut local.frames;
        for frame in &frames.all[1..=mem::take(&mut frames.top)] {
            let (CallHandle { recorder, key: top }, id) = (self.top(), self.id());
            let Calls { open, tallies, opened_late, samples, .. } = &mut *recorder.lock();
            let key = frame.open(open, top, id);
            tallies.let_go(&frame.path, samples);
            opened_late.push((frame.key, key));
            self.top.set(Some(CallHandle { recorder, key }));
        }
    }

    #[inline]
    pub fn recorder(&self) -> &'static Recorder {
        self.recorder.get().unwrap_or_else(|| self.join())
    }

    #[cold]
    fn join(&self) -> &'static Recorder {
        // Its first reading calibrates it, which must not fall inside a call.
        clock::now();
        let recorder = Recorder::acquire();
        self.recorder.set(Some(recorder));
        let left = recorder.lock().local.take();
        self.local.replace(Some(left.unwrap_or_default()));
        thread_exit::arm(|| with(Self::leave));
        recorder
    }

    /// Gives the recorder back as the thread ends. A later span takes another.
    fn leave(&self) {
        let Some(_inside) = Inside::unless_halted() else { return };
        self.open_frames();
        if let Some(CallHandle { recorder, key }) = self.top.take() {
            recorder.lock().open.abandon(key);
        }
        note_turn();
        self.named_streams.release();
        self.set_default_stream(None);
        if let Some(recorder) = self.recorder.take() {
            recorder.lock().local = self.local.take();
            recorder.release();
        }
    }

    pub fn default_stream(&self) -> Option<Stream> {
        self.has_default_stream.get().then(|| lock(&self.recorder().default_stream).clone())?
    }

    fn set_default_stream(&self, stream: Option<Stream>) {
        self.has_default_stream.set(stream.is_some());
        let _dropped_outside_the_lock =
            mem::replace(&mut *lock(&self.recorder().default_stream), stream);
    }

    /// Notes that a span on this thread has named `stream`, and finds its context.
    #[inline]
    pub fn name_stream(&self, stream: &Stream) -> Option<&'static TrackedContext> {
        match self.last_named.get() {
            Some((last, context)) if last == identity(stream) && !context.is_released() => {
                Some(context)
            }
            _ => self.name_another_stream(stream),
        }
    }

    #[inline(never)]
    fn name_another_stream(&self, stream: &Stream) -> Option<&'static TrackedContext> {
        let handles = &stream.handles;
        self.named_streams.learn(handles, stream.owner.as_ref());
        // SAFETY: the stream is alive. One without a binding comes from `from_raw`, whose caller
        // vouches for its context.
        let adopt =
            || unsafe { Context::adopt(handles.context, handles.share_context()) }.map(Some);
        let context = incidents::noted(self.context(handles.context, adopt)).flatten();
        self.last_named.set(context.map(|context| (identity(stream), context)));
        context
    }

    /// Finds the context with this handle. If it is new, `adopt` is asked to keep it alive.
    pub fn context(
        &self,
        raw: usize,
        adopt: impl FnOnce() -> Result<Option<Context>, DriverError>,
    ) -> Result<Option<&'static TrackedContext>, DriverError> {
        let mut recent = self.recent_contexts.iter().filter_map(Cell::get);
        if let Some(known) = recent.find(|known| known.raw == raw && !known.is_released()) {
            return Ok(Some(known));
        }
        // Checked under the contexts' lock, so that none is adopted behind a shutdown.
        let found =
            contexts::find_or_track(raw, || if switch::is_on() { adopt() } else { Ok(None) })?;
        if let Some(found) = found {
            self.recent_contexts[found.device as usize % self.recent_contexts.len()]
                .set(Some(found));
        }
        Ok(found)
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
        with(|thread| Self { was_inside: thread.is_inside.replace(true), thread: thread.into() })
    }

    #[inline]
    pub(super) fn thread(&self) -> &ThreadState {
        // SAFETY: the state has no destructor, so it lasts as long as the thread that `self` is on.
        unsafe { self.thread.as_ref() }
    }

    /// Gives `None` in a forked child and after the exit handler, too.
    #[inline]
    pub fn unless_halted() -> Option<Self> {
        if switch::is_halted() { None } else { Self::enter() }
    }
}

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        self.thread().is_inside.set(self.was_inside);
    }
}

pub(crate) fn set_default_stream(stream: Option<Stream>, _: &Inside) {
    with(|thread| thread.set_default_stream(stream));
}

/// Stops all recording for good, as the process exits or the library is unloaded.
pub(crate) fn halt() {
    switch::turn_off(switch::Reason::Halted);
    if contexts::ever_tracked() > 0 {
        process::abandon();
    }
}

/// Where a launch on this thread or task belongs, or `None` if it is not recorded. It takes the
/// recorder's lock, so the thread must not have been inside the runtime already.
pub(crate) fn innermost_stack() -> Option<Place> {
    let top = with(|thread| thread.top.get()).filter(|top| top.key != CallKey::ROOT);
    let in_span = top.and_then(|CallHandle { recorder, key }| {
        let calls = recorder.lock();
        let call = calls.open.innermost(key);
        let place = Place { stack: call.stack, measurement: call.path.measurement };
        (call.key != CallKey::ROOT).then_some(place)
    });
    in_span.or_else(|| switch::is_on().then(Place::default))
}

/// Tells the kernels mode of a change of this thread's top that is no call's entry or exit.
#[cold]
fn note_turn() {
    if kernels::is_on() {
        kernels::turn(current_id(), innermost_stack().unwrap_or_default().stack);
    }
}

pub(crate) fn current_id() -> ThreadId {
    with(ThreadState::id)
}

/// The open calls of an `async fn` or a scope, which are the thread's only while it runs.
pub(crate) struct TaskStack {
    /// A scope outside every span has none.
    pub own: Option<CallHandle>,
    top: Option<CallHandle>,
    first_thread: ThreadId,
    /// Whether it has been polled on another thread than its first.
    pub has_moved: bool,
    lends_stream: bool,
}

impl TaskStack {
    pub fn new(own: Option<CallHandle>, lends_stream: bool) -> Self {
        let first_thread = with(ThreadState::id);
        Self { own, top: own, first_thread, has_moved: false, lends_stream }
    }

    /// Makes the task's calls those of this thread, and keeps the thread's in their place.
    pub fn resume(&mut self) {
        let id = Inside::unless_halted().map(|_inside| with(ThreadState::id));
        self.has_moved |= id.is_some_and(|id| id != self.first_thread);
        self.swap_and_lend_to(id);
    }

    /// Undoes [`resume`](Self::resume).
    pub fn suspend(&mut self) {
        self.swap_and_lend_to(None);
    }

    /// A future can be leaked between polls, and its borrow end, so it lends only during one.
    fn swap_and_lend_to(&mut self, thread: Option<ThreadId>) {
        if let Some(inside) = Inside::unless_halted() {
            inside.thread().open_frames();
        }
        self.top = with(|thread| thread.top.replace(self.top));
        if kernels::is_on()
            && let Some(_inside) = Inside::unless_halted()
        {
            note_turn();
        }
        if self.lends_stream
            && !switch::is_halted()
            && let Some(own) = self.own
            && let Some(call) = own.recorder.lock().open.get_mut(own.key)
            && let Loan::Own { lent_to } = &mut call.target.loan
        {
            *lent_to = thread;
        }
    }
}
