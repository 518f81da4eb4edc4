//! Reads the events of closed calls, in batches and without waiting.

use std::collections::VecDeque;

use super::{
    calls::Calls,
    events::{Pair, PoolId},
    incidents::driver_failed,
    slot::{LaneId, Phase, SlotKey},
    tally::{Fact, Spent},
    timeline,
};
use crate::{
    driver::{DriverError, Relaxed},
    report::Untimed,
};

/// The exits between two readings.
const BATCH: u64 = 32;
/// The most calls that one step reads from a lane, which bounds what an exit can cost.
const STEP: usize = 64;

/// A queue for each stream, so that a slow stream holds up no other. A call is queued after the
/// calls inside it, and so is read after them.
#[derive(Default)]
pub(super) struct Lanes {
    lanes: Vec<Lane>,
    /// The calls ever queued.
    pub queued: u64,
}

struct Lane {
    id: LaneId,
    pool: PoolId,
    /// Each with the value that `queued` had before it.
    queue: VecDeque<(SlotKey, u64)>,
}

impl Lanes {
    #[inline(always)]
    fn push(&mut self, id: LaneId, pool: PoolId, key: SlotKey) {
        let known = self.lanes.iter().position(|lane| lane.id == id && lane.pool == pool);
        let index = known.unwrap_or_else(|| self.assign(id, pool));
        self.lanes[index].queue.push_back((key, self.queued));
        self.queued += 1;
    }

    /// Streams come and go, so an empty lane serves the next one.
    #[cold]
    fn assign(&mut self, id: LaneId, pool: PoolId) -> usize {
        let index = self.lanes.iter().position(|lane| lane.queue.is_empty()).unwrap_or_else(|| {
            self.lanes.push(Lane { id, pool, queue: VecDeque::with_capacity(STEP) });
            self.lanes.len() - 1
        });
        (self.lanes[index].id, self.lanes[index].pool) = (id, pool);
        index
    }

    /// Whether any of the first `count` calls that were queued is still unread.
    pub fn holds_any_of_first(&self, count: u64) -> bool {
        self.lanes.iter().any(|lane| lane.queue.front().is_some_and(|&(_, order)| order < count))
    }
}

impl Calls {
    #[inline(always)]
    pub(super) fn enqueue(&mut self, key: SlotKey) {
        let slot = &self.slots[key];
        let (lane, Some(pool)) = (slot.lane(), slot.place.pool) else { return };
        let outer = self
            .slots
            .chain(slot.parent)
            .find(|(_, outer)| outer.is_in_stream && outer.lane() == lane);
        let outer = outer.map(|(outer, _)| outer);
        let slot = &mut self.slots[key];
        (slot.phase, slot.outer) = (Phase::Queued, outer);
        self.lanes.push(lane, pool, key);
        if self.lanes.queued.is_multiple_of(BATCH) {
            self.harvest_step();
        }
    }

    /// Reads all that is done.
    pub(super) fn harvest(&mut self) {
        while self.harvest_step() {}
    }

    /// Whether there may be more to read.
    #[inline(never)]
    fn harvest_step(&mut self) -> bool {
        if !self.lanes.holds_any_of_first(u64::MAX) {
            return false;
        }
        let relaxed = Relaxed::new();
        let mut more = false;
        for lane in 0..self.lanes.lanes.len() {
            let mut times: [i64; STEP] = [0; STEP];
            let read = relaxed.as_ref().map_err(|&error| error);
            match read.and_then(|relaxed| self.read_lane(lane, &mut times, relaxed)) {
                Ok(count) => {
                    for &ns in &times[..count] {
                        self.settle_front(lane, Ok(ns.max(0) as u64), relaxed.as_ref().ok());
                    }
                    more |= count == STEP;
                }
                // What was read beside a fault may be the time of work that never finished.
                Err(error) => {
                    driver_failed(error);
                    self.give_up_lane(lane, Untimed::Error);
                }
            }
        }
        more
    }

    /// Fills `times` for the calls at the front that are done, and gives their number.
    fn read_lane(
        &self,
        lane: usize,
        times: &mut [i64],
        relaxed: &Relaxed,
    ) -> Result<usize, DriverError> {
        let lane = &self.lanes.lanes[lane];
        if lane.queue.is_empty() {
            return Ok(0);
        }
        let _current = self.pools.context(lane.pool).enter()?;
        let (mut count, mut last): (usize, Option<&Pair>) = (0, None);
        for (&(key, _), time) in lane.queue.iter().zip(times) {
            let slot = &self.slots[key];
            // The end of an untimed call was never recorded, and holds an old time.
            if let Some(pair) = slot.pair.as_deref().filter(|_| slot.untimed.is_none()) {
                last = Some(pair);
                let Some(ns) = pair.end.since(&pair.start, relaxed)? else { break };
                *time = ns;
            }
            count += 1;
        }
        if let Some(pair) = last {
            pair.end.is_done(relaxed)?;
        }
        Ok(count)
    }

    pub(super) fn give_up_all(&mut self, reason: Untimed) {
        (0..self.lanes.lanes.len()).for_each(|lane| self.give_up_lane(lane, reason));
    }

    fn give_up_lane(&mut self, lane: usize, reason: Untimed) {
        while !self.lanes.lanes[lane].queue.is_empty() {
            self.settle_front(lane, Err(reason), None);
        }
    }

    #[inline(always)]
    fn settle_front(&mut self, lane: usize, time: Result<u64, Untimed>, relaxed: Option<&Relaxed>) {
        let lane = &mut self.lanes.lanes[lane];
        let Some((key, _)) = lane.queue.pop_front() else { return };
        let (slot, pool) = (&mut self.slots[key], self.pools.get(lane.pool));

        // A call without a time of its own hands on the time of the calls inside it.
        let mut covered_ns = slot.inner_gpu_ns;
        match time {
            _ if !slot.counted || slot.untimed.is_some() => {}
            Err(reason) => self.tallies.push(slot.path, Fact::Lost(reason)),
            Ok(ns) => {
                covered_ns = ns;
                self.tallies.push(slot.path, Fact::Timed(Spent::new(ns, slot.inner_gpu_ns)));
                if slot.work.flops.is_some() || slot.work.bytes.is_some() {
                    self.tallies.push(slot.path, Fact::Did(slot.work, ns));
                }
                if self.keeps_timeline
                    && let Some(relaxed) = relaxed
                {
                    timeline::add_gpu_work(slot, ns, &pool.shared, relaxed);
                }
            }
        }
        if let Some(pair) = slot.pair.take() {
            pool.give_back(pair);
        }
        slot.anchor = None;
        let outer = slot.outer;
        self.slots.release(key);
        if let Some(outer) = outer.and_then(|outer| self.slots.held_mut(outer)) {
            outer.inner_gpu_ns = outer.inner_gpu_ns.saturating_add(covered_ns);
        }
    }
}
