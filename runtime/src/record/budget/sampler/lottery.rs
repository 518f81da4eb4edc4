//! The chance of each call of one path, on one thread.
//!
//! The calls come in blocks, whose size is fixed before they begin. One call of each block is drawn,
//! and each is as likely as any other. That is far steadier than a coin for each call, since the
//! weights of a block add up to its size. A call that follows a pause has a second, separate chance,
//! which grows with the pause.

use std::mem::take;

use super::{Allowance, Prices, Random};

/// A block ends after this long, so that its size follows the allowance.
const LONGEST_BLOCK_NS: u64 = 1_000_000_000;
/// A path's rate of calls is averaged over this many periods, and this much time besides.
const MEMORY_PERIODS: f64 = 8.0;
const MEMORY_NS: f64 = 100e6;
/// A gap that is this many times the mean is a pause.
const PAUSE: f64 = 3.0;
/// A caller that takes turns with its callees is timed on at most one call in this many.
const TURNS: u32 = 4;

#[derive(Default)]
pub(crate) struct Lottery {
    /// The calls that are left in the block. A call is drawn if `drawn_at` are left as it begins.
    left: u32,
    drawn_at: u32,
    /// The calls since the block began, including those that a timed caller kept from being timed.
    offered: u64,
    /// One over the block's size, and what that would be if the path did not take turns with its callees.
    chance: f32,
    paid_chance: f64,
    takes_turns: bool,
    began_ns: u64,
    last_call_ns: u64,
    pause_ns: u64,
    period_ns: f64,
    /// The sum of the block's second chances.
    second_chances: f64,
    /// The number of recent calls and the time that they span. Older blocks count for less in both.
    calls: f64,
    span_ns: f64,
    /// Positive if timing its callees is expected to add too much to its own time. See `learn`.
    crowding_ns: f64,
}

#[derive(Clone, Copy)]
pub(super) struct Ticket {
    pub is_drawn: bool,
    pub chance: f32,
    pub takes_turns: bool,
}

impl Lottery {
    #[inline]
    pub(super) fn is_new(&self) -> bool {
        self.chance == 0.0
    }

    #[inline]
    pub(super) fn has_ended(&self, now_ns: u64) -> bool {
        self.left == 0 || now_ns > self.began_ns + LONGEST_BLOCK_NS
    }

    /// Whether a call is sure not to be drawn, and leaves the block as it is.
    #[inline(always)]
    pub(super) fn is_blank(&self, now_ns: u64) -> bool {
        !self.has_ended(now_ns)
            && self.left != self.drawn_at
            && now_ns <= self.last_call_ns + self.pause_ns
    }

    /// Counts a call that is not drawn. It takes a place in the block unless a caller has kept it out.
    #[inline(always)]
    pub(super) fn pass(&mut self, is_kept_out: bool, now_ns: u64) -> Ticket {
        (self.offered, self.last_call_ns) = (self.offered + 1, now_ns);
        self.left -= u32::from(!is_kept_out);
        Ticket {
            is_drawn: false,
            chance: self.chance,
            takes_turns: self.takes_turns && !is_kept_out,
        }
    }

    pub(super) fn draw(&mut self, random: &mut Random, now_ns: u64) -> Ticket {
        let (gap_ns, mut is_drawn) =
            (now_ns.saturating_sub(self.last_call_ns), self.left == self.drawn_at);
        let Ticket { mut chance, takes_turns, .. } = self.pass(false, now_ns);
        if gap_ns > self.pause_ns && chance < 1.0 {
            // One that takes turns must leave its callees an even chance.
            let most = if self.takes_turns { 1.0 / 3.0 } else { 1.0 };
            let second = ((gap_ns - self.pause_ns) as f64 / self.period_ns).min(most);
            self.second_chances += second;
            is_drawn |= random.fraction() < second;
            chance = (1.0 - (1.0 - f64::from(chance)) * (1.0 - second)) as f32;
        }
        Ticket { is_drawn, chance, takes_turns }
    }

    /// Pays for the block that has ended, and begins another.
    ///
    /// It pays for the calls' chances, as they would be without turns. So the debt does not depend on
    /// what was drawn, and there is one exactly when timing every call would not fit.
    #[cold]
    pub(super) fn begin_block(
        &mut self,
        site: usize,
        allowance: &mut Allowance,
        prices: Prices,
        random: &mut Random,
        now_ns: u64,
    ) {
        let (calls, second_chances) =
            (take(&mut self.offered) as f64, take(&mut self.second_chances));
        let timed = calls * self.paid_chance + second_chances * (1.0 - self.paid_chance);
        let period_ns = allowance.pay(timed, calls, prices, now_ns);
        self.period_ns = allowance.share_out(site, timed, period_ns, now_ns);

        let elapsed_ns = if self.is_new() { 0 } else { now_ns.saturating_sub(self.began_ns) };
        let kept = (-(elapsed_ns as f64) / (MEMORY_PERIODS * self.period_ns + MEMORY_NS)).exp();
        self.calls = self.calls * kept + calls;
        self.span_ns = self.span_ns * kept + elapsed_ns as f64;
        // A block is never larger than the calls before it, so a path's first two are timed.
        let size = self.calls * self.period_ns / self.span_ns.max(self.period_ns).max(1.0);
        self.paid_chance = 1.0 / size.round().max(1.0);
        self.pause_ns = (PAUSE * self.span_ns / self.calls.max(1.0)) as u64;
        self.takes_turns = self.crowding_ns > 0.0 && allowance.in_debt_ns >= Some(self.began_ns);
        self.left = (size.round() as u32).max(if self.takes_turns { TURNS } else { 1 });
        self.drawn_at = 1 + random.below(self.left);
        (self.chance, self.began_ns) = (1.0 / self.left as f32, now_ns);
    }

    /// Learns from a timed call whether the path has to take turns with its callees. Their events may
    /// add twice the budget's share to its time, which a long call never reaches.
    pub fn learn(&mut self, host_ns: u64, chances_inside: f64, prices: Prices) {
        let cost_ns = chances_inside * prices.timing_ns;
        self.crowding_ns = 0.875 * self.crowding_ns + cost_ns - 2.0 * prices.share * host_ns as f64;
    }
}
