//! Each context's one supply of events, which spans and the toolkit's timers draw on.
//!
//! Creating or destroying an event waits for as long as any other thread is stuck on a full queue, or
//! in a copy to pageable memory. So neither is done under the pool's lock.

use std::{ops::Deref, ptr, sync::Arc};

use super::{Context, DriverError, EventPair, api::Handle};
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
    /// Without holders it is absent, unless it is resting.
    context: Option<Arc<Context>>,
    /// While the context rests, the id by which it is known again.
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
    /// The context by its binding's handle, if the pool knows it only by its raw one.
    binding: Option<Context>,
}

/// A pair of events, which goes back to its pool when this is dropped.
pub(crate) struct Lease(Option<Box<Pooled>>);

impl Hold {
    pub fn of(adopted: Context) -> Self {
        let pool = EventPool::of(&adopted);
        let mut state = lock(&pool.state);
        let resting = state.resting_id.take().zip(state.context.as_ref());
        if resting.is_some_and(|(id, context)| context.wake(id)) || state.holders > 0 {
            state.holders += 1;
            let lacks_binding = state.context.as_deref().and_then(Context::binding).is_none();
            drop(state);
            let binding = Some(adopted).filter(|it| lacks_binding && it.binding().is_some());
            return Self { pool, binding };
        }
        // Any events that are left went with their context.
        *state = State { holders: 1, context: Some(Arc::new(adopted)), ..State::default() };
        Self { pool, binding: None }
    }

    pub fn pool(&self) -> &'static EventPool {
        self.pool
    }

    /// Whether the program has dropped its binding's context, or `None` if it is known only by its handle.
    pub fn is_dropped(&self) -> Option<bool> {
        let of_pool = self.pool.context();
        let share = self.binding.as_ref().or(of_pool.as_deref())?.binding()?;
        Some(Arc::strong_count(share) == 1)
    }

    /// Lets go of a retained context, and keeps its events for the next hold in case the program still
    /// has it. Nothing tells whether it does, short of letting go.
    pub fn rest(self) {
        let mut state = lock(&self.pool.state);
        let is_idle = state.holders == 1 && state.spare.len() == state.made;
        let idle = state.context.as_deref().filter(|_| is_idle);
        let (id, _released_outside_the_lock) = idle.and_then(Context::rest).unzip();
        state.resting_id = id;
        drop(state);
        drop(self);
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
    fn of(context: &Context) -> &'static Self {
        let (raw, device, mut pools) = (context.raw(), context.device(), lock(&POOLS));
        if let Some(known) = pools.iter().find(|pool| (pool.raw, pool.device) == (raw, device)) {
            return known;
        }
        let new: &Self = Box::leak(Box::new(Self { raw, device, state: Mutex::default() }));
        pools.push(new);
        new
    }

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
