//! The contexts that spans use. Each is kept alive for its events, and let go when the program has.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::SeqCst};

use super::{clock, events, memory::DeviceMemory};
use crate::{
    driver::{Context, DriverError, EventPool, Hold},
    sync::{LOCK_LIMIT, Mutex, lock, lock_within},
};

/// Nothing says when the program lets go of a context that is known only by its handle. So such a one
/// is doubted this often, and rests if no span has used it by the next time.
const DOUBT_AFTER_NS: u64 = 750_000_000;
/// A doubt lasts at least this long, since a span that has just found the context has no events yet.
const SHORTEST_DOUBT_NS: u64 = 20_000_000;

const HELD: u8 = 0;
const DOUBTED: u8 = 1;
const RESTING: u8 = 2;
const RELEASED: u8 = 3;

/// Held while a context is adopted, which creates events. `TRACKED` is held only for a moment.
static ADOPTING: Mutex<()> = Mutex::new(());
static TRACKED: Mutex<Vec<Tracked>> = Mutex::new(Vec::new());
static EVER_TRACKED: AtomicU64 = AtomicU64::new(0);

/// This record is never freed, so that a call can point to it with no count to keep.
pub(crate) struct TrackedContext {
    pub raw: usize,
    pub device: u32,
    /// Whether it would outlive its owner's attempt to destroy it.
    pub is_held: bool,
    pub memory: &'static DeviceMemory,
    pub events: &'static EventPool,
    /// Whether a span has waited in vain for more events, and none has been made since.
    pub is_starved: AtomicBool,
    /// Whether we have a share of a binding's object, whose count tells when the program has none.
    has_binding: AtomicBool,
    state: AtomicU8,
}

struct Tracked {
    context: &'static TrackedContext,
    /// Absent while it rests.
    hold: Option<Hold>,
    doubted_ns: u64,
}

impl TrackedContext {
    #[inline]
    pub fn is_released(&self) -> bool {
        self.state.load(SeqCst) == RELEASED
    }

    /// Notes that a span is using it. Gives `false` if it has been let go and cannot be had again.
    #[inline]
    pub fn confirm(&'static self) -> bool {
        self.is_confirmed() || self.confirm_slowly()
    }

    #[inline]
    pub fn is_confirmed(&self) -> bool {
        self.state.load(SeqCst) == HELD
    }

    #[cold]
    fn confirm_slowly(&'static self) -> bool {
        if self.state.compare_exchange(DOUBTED, HELD, SeqCst, SeqCst).is_err_and(|it| it != HELD) {
            let _adopting = lock(&ADOPTING);
            if self.state.load(SeqCst) == RESTING {
                match Context::retain_active(self.device)
                    .ok()
                    .flatten()
                    .filter(|it| it.raw() == self.raw)
                {
                    Some(context) => self.hold(context),
                    None => release(self),
                }
            }
        }
        !self.is_released()
    }

    fn hold(&'static self, adopted: Context) {
        let hold = Hold::of(adopted);
        events::prepare(hold.pool());
        self.keep(hold);
    }

    fn keep(&'static self, hold: Hold) {
        self.has_binding.store(hold.is_dropped().is_some(), SeqCst);
        let _dropped_outside_the_lock = untrack(self);
        lock(&TRACKED).push(Tracked { context: self, hold: Some(hold), doubted_ns: clock::now() });
        self.state.store(HELD, SeqCst);
    }
}

fn untrack(context: &TrackedContext) -> Option<Hold> {
    lock_within(&TRACKED, LOCK_LIMIT)?
        .extract_if(.., |it| std::ptr::eq(it.context, context))
        .next()?
        .hold
}

fn release(context: &'static TrackedContext) {
    context.state.store(RELEASED, SeqCst);
    let hold = untrack(context);
    context.memory.forget_pools();
    events::drop_anchors(context.events);
    context.events.trim(0);
    drop(hold);
}

pub(crate) fn all() -> Vec<&'static TrackedContext> {
    let all = lock_within(&TRACKED, LOCK_LIMIT);
    all.iter().flat_map(|all| all.iter().map(|it| it.context)).collect()
}

/// Finds the context with this handle. If it is new, or `has_binding` for the first time, `adopt` is
/// asked to keep it alive, and may decline.
pub(crate) fn find_or_track(
    raw: usize,
    has_binding: bool,
    adopt: impl FnOnce() -> Result<Option<Context>, DriverError>,
) -> Result<Option<&'static TrackedContext>, DriverError> {
    let find = || all().into_iter().find(|known| known.raw == raw);
    let will_do = |known: &&TrackedContext| known.has_binding.load(SeqCst) || !has_binding;
    if let Some(known) = find().filter(will_do).filter(|known| known.confirm()) {
        return Ok(Some(known));
    }
    let _adopting = lock(&ADOPTING);
    let known = find();
    if known.filter(will_do).is_some_and(|known| known.state.load(SeqCst) == HELD) {
        return Ok(known);
    }
    let Some(adopted) = adopt()? else { return Ok(None) };
    let (device, is_held) = (adopted.device(), adopted.is_held());
    if let Some(known) = known.filter(|known| known.device == device) {
        known.hold(adopted);
        return Ok(Some(known));
    }
    known.into_iter().for_each(release);
    let (hold, memory) = (Hold::of(adopted), DeviceMemory::of(device));
    let (is_starved, has_binding, state) = Default::default();
    let new = TrackedContext {
        raw,
        device,
        is_held,
        memory,
        events: hold.pool(),
        is_starved,
        has_binding,
        state,
    };
    let new: &TrackedContext = Box::leak(Box::new(new));
    events::prepare(new.events);
    new.keep(hold);
    EVER_TRACKED.fetch_add(1, SeqCst);
    Ok(Some(new))
}

#[inline]
pub(crate) fn ever_tracked() -> u64 {
    EVER_TRACKED.load(SeqCst)
}

/// Lets go of the contexts that the program seems to be done with, after showing each to `last_look`.
///
/// Each is first doubted, which the next span on it takes back. So a span that has just found one does
/// not lose it. One whose events are in use stays.
pub(crate) fn let_go_of_unused(last_look: impl Fn(&TrackedContext)) {
    let (now_ns, mut unused, mut woken) = (clock::now(), Vec::new(), Vec::new());
    for Tracked { context, hold, doubted_ns } in
        lock(&TRACKED).iter_mut().filter(|it| it.context.is_held)
    {
        let Some(is_dropped) = hold.as_ref().map(Hold::is_dropped) else {
            // A toolkit's timer has woken it, and our anchors would keep it from going with that timer.
            woken.extend((!context.events.is_resting()).then_some(context.events));
            continue;
        };
        if is_dropped.unwrap_or(now_ns > *doubted_ns + DOUBT_AFTER_NS) {
            let (spare, made) = context.events.counts();
            if context.state.compare_exchange(HELD, DOUBTED, SeqCst, SeqCst).is_ok() {
                *doubted_ns = now_ns;
            } else if spare == made && now_ns > *doubted_ns + SHORTEST_DOUBT_NS {
                unused.push((*context, if is_dropped.is_some() { RELEASED } else { RESTING }));
            }
        }
    }
    woken.into_iter().for_each(events::drop_anchors);
    for (context, state) in unused {
        last_look(context);
        let Some(_adopting) = lock_within(&ADOPTING, std::time::Duration::ZERO) else { return };
        match context.state.compare_exchange(DOUBTED, state, SeqCst, SeqCst) {
            Ok(_) if state == RELEASED => release(context),
            Ok(_) => {
                let hold = lock(&TRACKED)
                    .iter_mut()
                    .find(|it| std::ptr::eq(it.context, context))
                    .and_then(|it| it.hold.take());
                context.memory.forget_pools();
                hold.into_iter().for_each(Hold::rest);
            }
            Err(_) => {}
        }
    }
}

/// Lets go of every context. One lives on for as long as a stuck thread has an event of it.
pub(crate) fn release_all() {
    // One that rests must be had again, to destroy its events.
    all().into_iter().for_each(|context| _ = context.confirm());
    let _adopting = lock_within(&ADOPTING, LOCK_LIMIT);
    all().into_iter().for_each(release);
}
