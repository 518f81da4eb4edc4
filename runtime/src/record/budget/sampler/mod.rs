//! Chooses the calls to time, and says what each weighs. It is pure: it is given the time and a seed.
//!
//! A call's chance is settled before it begins, is never 0, and its weight is one over that chance.
//! So a weighted sum of the timed calls is unbiased, whatever the program does.

mod allowance;
mod lottery;
mod nest;
mod random;

use std::ops::DerefMut;

pub(crate) use allowance::{Allowance, Prices};
pub(crate) use lottery::Lottery;
use lottery::Ticket;
pub(crate) use nest::Nest;
pub(crate) use random::Random;

use crate::stats::{Weight, grown_to};

/// One thread's part of the sampler.
#[derive(Default)]
pub(crate) struct Sampler {
    random: Random,
    /// The sum of the chances of all calls so far, as they would be had no caller kept them out.
    pub chances: f64,
    /// For each row, the group of its last timed call, and how many of its calls were timed in that.
    groups: Vec<(u64, f32)>,
}

impl Sampler {
    pub fn new(seed: u64) -> Self {
        Self { random: Random(seed), ..Self::default() }
    }

    /// Gives the weight of a call that is to be timed. `nest` is its caller's, and becomes its own.
    /// `terms` is asked once in a block.
    pub fn offer<A: DerefMut<Target = Allowance>>(
        &mut self,
        (site, row): (usize, u32),
        lottery: &mut Lottery,
        nest: &mut Nest,
        now_ns: u64,
        terms: impl FnOnce() -> (A, Prices),
    ) -> Option<Weight> {
        if self.pass_over(lottery, nest, now_ns) {
            return None;
        }
        let shared = nest.every * if lottery.is_new() { 1.0 } else { nest.turns };
        if lottery.has_ended(now_ns) {
            let (mut allowance, prices) = terms();
            lottery.begin_block(site, &mut allowance, prices, &mut self.random, now_ns);
        }
        let ticket = lottery.draw(&mut self.random, now_ns);
        let weight = ticket.is_drawn.then(|| self.weigh(row, 1.0 / ticket.chance, shared, nest));
        self.enter(ticket, nest, now_ns);
        weight
    }

    /// Counts a call only if it is sure to be left out, and says whether it did.
    #[inline(always)]
    pub fn pass_over(&mut self, lottery: &mut Lottery, nest: &mut Nest, now_ns: u64) -> bool {
        // A function that runs once must get its time, whatever its caller is doing.
        let is_kept_out = nest.keeps_out_at(now_ns) && !lottery.is_new();
        let is_sure = is_kept_out || lottery.is_blank(now_ns);
        if is_sure {
            self.enter(lottery.pass(is_kept_out, now_ns), nest, now_ns);
        }
        is_sure
    }

    #[inline(always)]
    fn enter(&mut self, ticket: Ticket, nest: &mut Nest, now_ns: u64) {
        self.chances += f64::from(ticket.chance);
        nest.enter(ticket, now_ns);
    }

    /// The weight of a call that is timed whatever the budget. `own` is that of its site's `every`.
    pub fn weigh_picked(&mut self, row: u32, own: f32, nest: &mut Nest, now_ns: u64) -> Weight {
        let weight = self.weigh(row, own, nest.every, nest);
        if nest.every == 1.0 {
            nest.picked_ns = now_ns as u32;
        }
        nest.every *= own;
        weight
    }

    /// `own` is the weight for the call's own chance, and `shared` for the one that its group has.
    fn weigh(&mut self, row: u32, own: f32, shared: f32, around: &Nest) -> Weight {
        let (group, timed) = grown_to(&mut self.groups, row as usize);
        if std::mem::replace(group, around.group()) != around.group() {
            *timed = 0.0;
        }
        // Each earlier call of the group adds a covariance, in which it is taken to be as long as this.
        let (calls, with_earlier) = (own * shared, 2.0 * *timed * (1.0 - 1.0 / shared));
        *timed += 1.0;
        Weight { calls, variance: calls * calls * (1.0 - 1.0 / calls + with_earlier) }
    }
}
