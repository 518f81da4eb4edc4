//! Pools of event pairs: a few at each recorder's hand, the rest shared, and a limit on them all.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::contexts::{self, Tracked};
use crate::{
    driver::{self, Context, DriverError, Event},
    sync::lock,
};

/// A pending call holds one pair, so this bounds those calls with no count to keep on each.
pub(super) const MAX_PAIRS: usize = 32_768;
const MAX_AT_HAND: usize = 192;
const MAX_SPARE: usize = 2_048;
const REFILL: usize = 32;

static LIVE_PAIRS: AtomicUsize = AtomicUsize::new(0);

/// Boxed, since a call moves it four times.
pub(super) type BoxedPair = Box<Pair>;

pub(super) struct Pair {
    pub start: Event,
    pub end: Event,
    _permit: Permit,
}

struct Permit;

impl Permit {
    fn take() -> Option<Self> {
        let next = |live: usize| (live < MAX_PAIRS).then(|| live + 1);
        LIVE_PAIRS.fetch_update(Relaxed, Relaxed, next).ok().map(|_| Self)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        LIVE_PAIRS.fetch_sub(1, Relaxed);
    }
}

pub(super) fn live_pairs() -> usize {
    LIVE_PAIRS.load(Relaxed)
}

/// Names one of a recorder's pools.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PoolId(u32);

/// One recorder's pools, one for each context that it has met.
#[derive(Default)]
pub(crate) struct Pools(Vec<Pool>);

pub(super) struct Pool {
    at_hand: Vec<BoxedPair>,
    /// Copies of the context's handle and device, which every call looks at.
    raw: usize,
    device: u32,
    pub shared: Arc<Tracked>,
}

impl Pools {
    /// The pool of the context with this handle. If the context is new to the process, `adopt` is
    /// asked to keep it alive, and may decline.
    #[inline]
    pub fn find_or_track(
        &mut self,
        raw: usize,
        adopt: impl FnOnce() -> Result<Option<Context>, DriverError>,
    ) -> Result<Option<PoolId>, DriverError> {
        if let Some(index) = self.0.iter().position(|pool| pool.raw == raw) {
            return Ok(Some(PoolId(index as u32)));
        }
        self.track(raw, adopt)
    }

    #[cold]
    fn track(
        &mut self,
        raw: usize,
        adopt: impl FnOnce() -> Result<Option<Context>, DriverError>,
    ) -> Result<Option<PoolId>, DriverError> {
        Ok(contexts::find_or_track(raw, adopt)?.map(|shared| {
            self.0.push(Pool {
                at_hand: Vec::with_capacity(MAX_AT_HAND),
                raw,
                device: shared.context.device(),
                shared,
            });
            PoolId(self.0.len() as u32 - 1)
        }))
    }

    #[inline]
    pub fn context(&self, id: PoolId) -> &Context {
        &self.0[id.0 as usize].shared.context
    }

    #[inline]
    pub(super) fn device(&self, id: PoolId) -> u32 {
        self.0[id.0 as usize].device
    }

    #[inline]
    pub(super) fn get(&mut self, id: PoolId) -> &mut Pool {
        &mut self.0[id.0 as usize]
    }

    pub(super) fn share_all(&mut self) {
        self.0.iter_mut().for_each(|pool| pool.share_down_to(0));
    }
}

impl Pool {
    #[inline]
    pub fn take(&mut self) -> Option<BoxedPair> {
        if self.at_hand.is_empty() {
            self.refill();
        }
        self.at_hand.pop()
    }

    #[cold]
    fn refill(&mut self) {
        let mut spare = lock(&self.shared.spare);
        let keep = spare.len().saturating_sub(REFILL);
        self.at_hand.extend(spare.drain(keep..));
    }

    /// `None` at the limit.
    #[cold]
    pub fn create(&self) -> Result<Option<BoxedPair>, DriverError> {
        let Some(permit) = Permit::take() else { return Ok(None) };
        let (context, relaxed) = (&self.shared.context, driver::Relaxed::new()?);
        let (start, end) = (Event::new(context, &relaxed)?, Event::new(context, &relaxed)?);
        Ok(Some(Box::new(Pair { start, end, _permit: permit })))
    }

    #[inline]
    pub fn give_back(&mut self, pair: BoxedPair) {
        if self.at_hand.len() == MAX_AT_HAND {
            self.share_down_to(MAX_AT_HAND - REFILL);
        }
        self.at_hand.push(pair);
    }

    #[cold]
    fn share_down_to(&mut self, keep: usize) {
        let mut spare = lock(&self.shared.spare);
        spare.extend(self.at_hand.drain(keep..));
        spare.truncate(MAX_SPARE);
    }
}
