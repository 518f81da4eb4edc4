//! A recorder's idle timers, by context, which it can take without a shared lock.

use std::ptr;

use crate::source::events::{EventTimer, TimerPool, Timers};

const MAX_AT_HAND: usize = 192;

#[derive(Default)]
pub(super) struct TimersAtHand(Vec<(&'static TimerPool, Timers)>);

impl TimersAtHand {
    #[inline]
    pub fn take(&mut self, pool: &'static TimerPool) -> Option<Box<EventTimer>> {
        self.of(pool).pop()
    }

    pub fn into_timers(self) -> impl Iterator<Item = Box<EventTimer>> {
        self.0.into_iter().flat_map(|(_, timers)| timers)
    }

    /// Takes as many of `timers` as there is room for.
    pub fn refill(&mut self, timers: &mut Timers) {
        while let Some(pool) = timers.last().map(|timer| timer.pool) {
            let at_hand = self.of(pool);
            let room = MAX_AT_HAND - at_hand.len();
            let count =
                timers.iter().rev().take(room).take_while(|it| ptr::eq(it.pool, pool)).count();
            if count == 0 {
                return;
            }
            at_hand.extend(timers.drain(timers.len() - count..));
        }
    }

    #[inline]
    fn of(&mut self, pool: &'static TimerPool) -> &mut Timers {
        let known = self.0.iter().position(|&(known, _)| ptr::eq(known, pool));
        let index = known.unwrap_or_else(|| self.add(pool));
        &mut self.0[index].1
    }

    #[cold]
    fn add(&mut self, pool: &'static TimerPool) -> usize {
        self.0.push((pool, Vec::with_capacity(MAX_AT_HAND)));
        self.0.len() - 1
    }
}
