//! Each context's one supply of events, which spans and the toolkit's timers draw on.
//!
//! Creating or destroying an event waits for as long as any other thread is stuck on a full queue, or
//! in a copy to pageable memory. So neither is done under the pool's lock.

use std::{ops::Deref, ptr, sync::Arc};

use super::{Context, DriverError, EventPair, api::Handle, context::Keeper};
use crate::sync::{Mutex, lock};

/// It only grows, and a pool is used again for a later context with the same handle.
static POOLS: Mutex<Vec<&'static EventPool>> = Mutex::new(Vec::new());

pub(crate) struct EventPool {
    raw: Handle,
    device: u32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    holders: usize,
    /// Without holders it is absent, or else resting, and then has the id that it had.
    context: Option<Arc<Context>>,
    resting_id: Option<u64>,
    #[expect(clippy::vec_box, reason = "the boxes move to the leases and back")]
    spare: Vec<Box<Pooled>>,
    /// The pairs that exist, spare or not.
    made: usize,
}

struct Pooled {
    events: EventPair,
    pool: &'static EventPool,
}

/// Keeps a pool and its context alive. The last one to go destroys the spare events.
pub(crate) struct Hold {
    pool: &'static EventPool,
    /// A binding's share of the context, where the pool has only a reference to it.
    #[cfg_attr(not(recording), expect(dead_code, reason = "it is only kept"))]
    binding: Option<Context>,
}

/// A pair of events, which goes back to its pool when this is dropped.
pub(crate) struct Lease(Option<Box<Pooled>>);

impl Hold {
    pub fn of(adopted: Context) -> Self {
        let (raw, device) = (adopted.raw(), adopted.device());
        let mut pools = lock(&POOLS);
        let known = pools.iter().copied().find(|pool| (pool.raw, pool.device) == (raw, device));
        let new = || &*Box::leak(Box::new(EventPool { raw, device, state: Mutex::default() }));
        let pool = known.unwrap_or_else(new);
        pools.extend(known.is_none().then_some(pool));
        drop(pools);

        let mut state = lock(&pool.state);
        let resting = state.resting_id.take().zip(state.context.as_ref());
        if resting.is_some_and(|(id, context)| context.wake(id)) || state.holders > 0 {
            state.holders += 1;
            let is_binding = |context: &Context| matches!(context.keeper, Keeper::Binding(_));
            let is_needed =
                is_binding(&adopted) && !state.context.as_deref().is_some_and(is_binding);
            drop(state);
            return Self { pool, binding: is_needed.then_some(adopted) };
        }
        // Any events that are left went with their context.
        *state = State { holders: 1, context: Some(Arc::new(adopted)), ..State::default() };
        Self { pool, binding: None }
    }

    pub fn pool(&self) -> &'static EventPool {
        self.pool
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut state = lock(&self.pool.state);
        state.holders -= 1;
        let is_last = state.holders == 0 && state.resting_id.is_none();
        let _destroyed_outside_the_lock = is_last.then(|| std::mem::take(&mut *state));
        drop(state);
    }
}

impl EventPool {
    /// Takes a spare pair, and gives the number that are left.
    #[inline]
    pub fn take(&self) -> Option<(Lease, usize)> {
        let mut state = lock(&self.state);
        (state.holders > 0).then_some(())?;
        Some((Lease(Some(state.spare.pop()?)), state.spare.len()))
    }

    /// Creates a pair, unless nothing holds the pool.
    pub fn create(&'static self) -> Result<Option<Lease>, DriverError> {
        let Some(context) = self.context() else { return Ok(None) };
        let events = EventPair::new(&context)?;
        lock(&self.state).made += 1;
        Ok(Some(Lease(Some(Box::new(Pooled { events, pool: self })))))
    }

    pub fn context(&self) -> Option<Arc<Context>> {
        let state = lock(&self.state);
        state.context.clone().filter(|_| state.holders > 0)
    }
}

impl Lease {
    pub fn pool(&self) -> &'static EventPool {
        self.0.as_ref().expect("it is taken only as it is dropped").pool
    }

    /// Gives pairs back, with one lock for each run of the same pool.
    pub fn give_back(leases: &mut [Self]) {
        for run in leases.chunk_by_mut(|one, next| ptr::eq(one.pool(), next.pool())) {
            let State { context, spare, .. } = &mut *lock(&run[0].pool().state);
            let is_of_pool = |it: &mut Box<Pooled>| {
                context.as_ref().is_some_and(|own| Arc::ptr_eq(own, it.events.start.context()))
            };
            spare.extend(run.iter_mut().filter_map(|lease| lease.0.take_if(is_of_pool)));
        }
    }
}

impl Deref for Lease {
    type Target = EventPair;

    #[inline]
    fn deref(&self) -> &EventPair {
        &self.0.as_ref().expect("it is taken only as it is dropped").events
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        if self.0.is_some() {
            Self::give_back(std::slice::from_mut(self));
        }
    }
}

impl Context {
    /// Retains a resting context again, unless it has been destroyed since it had this id.
    fn wake(&self, id: u64) -> bool {
        let is_retained = super::context::retain_if_primary(self.raw, self.device) == Ok(true);
        let retained = is_retained.then(|| Self::kept(self.raw, self.device, Keeper::Retained));
        let is_same = retained.as_ref().is_some_and(|context| context.id() == Some(id));
        if is_same {
            self.is_resting.store(false, std::sync::atomic::Ordering::SeqCst);
            std::mem::forget(retained);
        }
        is_same
    }

    /// No two contexts of a process have the same. It is new in CUDA 12.0.
    fn id(&self) -> Option<u64> {
        // SAFETY: the context is alive, and `out` gives a valid pointer.
        super::api::out(|id| unsafe { super::api::cuCtxGetId(self.raw, id) }).ok()
    }
}

#[cfg(recording)]
impl EventPool {
    /// The pairs that are spare, and all that exist.
    pub fn counts(&self) -> (usize, usize) {
        let state = lock(&self.state);
        (state.spare.len(), state.made)
    }

    pub fn is_resting(&self) -> bool {
        lock(&self.state).resting_id.is_some()
    }

    /// Destroys the spare pairs beyond this many.
    pub fn trim(&self, kept: usize) {
        let mut state = lock(&self.state);
        let kept = kept.min(state.spare.len());
        let destroyed_outside_the_lock = state.spare.split_off(kept);
        state.made -= destroyed_outside_the_lock.len();
        drop(state);
    }
}

#[cfg(recording)]
impl Hold {
    /// Whether the program has dropped its binding's context, or `None` if it is known only by its handle.
    pub fn is_dropped(&self) -> Option<bool> {
        let of_pool = self.pool.context();
        let Keeper::Binding(share) = &self.binding.as_ref().or(of_pool.as_deref())?.keeper else {
            return None;
        };
        Some(Arc::strong_count(share) == 1)
    }

    /// Lets go of a retained context, and keeps its events for the next hold in case the program still
    /// has it. Nothing tells whether it does, short of letting go.
    pub fn rest(self) {
        let mut state = lock(&self.pool.state);
        let is_idle = state.holders == 1 && state.spare.len() == state.made;
        let context =
            state.context.clone().filter(|it| is_idle && matches!(it.keeper, Keeper::Retained));
        state.resting_id = context.as_ref().and_then(|context| context.id());
        let _released_outside_the_lock =
            context.filter(|_| state.resting_id.is_some()).map(|context| {
                context.is_resting.store(true, std::sync::atomic::Ordering::SeqCst);
                Context::kept(context.raw, context.device, Keeper::Retained)
            });
        drop(state);
        drop(self);
    }
}
