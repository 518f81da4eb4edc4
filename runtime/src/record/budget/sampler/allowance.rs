//! The process's allowance of timed calls, and each site's part of it.
//!
//! While there is credit, every call is timed. In debt, the period between a path's timed calls
//! grows with the debt until they are paid for. So nothing has to count the sites that are running,
//! and what a rare one leaves goes to the others.

use std::collections::BTreeMap;

/// The part of the budget that is spent. The rest allows for what the learnt costs leave out.
const SPENT: f64 = 0.75;
/// The credit at the start, in timed calls: as many as a stream's queue holds.
const FIRST_CREDIT: f64 = 512.0;
/// The most that a quiet time saves up for a burst.
const MOST_CREDIT: f64 = 2_048.0;
/// This many more calls of debt make a period e times as long.
const DEBT_SCALE: f64 = 128.0;
/// Calls that the budget has no say in may exceed it for ever, and the debt must still be payable.
const MOST_DEBT: f64 = 12.0 * DEBT_SCALE;

#[derive(Clone, Copy)]
pub(crate) struct Prices {
    /// The budget's share of the wall time.
    pub share: f64,
    /// What a timed call costs, and one that is only counted.
    pub timing_ns: f64,
    pub counting_ns: f64,
}

pub(crate) struct Allowance {
    all: Account,
    /// A site earns one call in each of the process's periods. If it has several paths or threads,
    /// its own debt stretches their periods until they share that call.
    by_site: BTreeMap<usize, Account>,
    /// What counting has cost and is still to be paid, in timed calls.
    for_counting: f64,
    /// When the process was last in debt.
    pub in_debt_ns: Option<u64>,
}

#[derive(Default)]
struct Account {
    /// In timed calls. Credit is negative.
    debt: f64,
    at_ns: u64,
}

impl Account {
    /// Earns a call for each `price_ns` that has passed, and pays for `calls`.
    fn settle(&mut self, calls: f64, price_ns: f64, most_credit: f64, now_ns: u64) -> f64 {
        let earned = now_ns.saturating_sub(self.at_ns) as f64 / price_ns.max(1.0);
        self.at_ns = self.at_ns.max(now_ns);
        self.debt = ((self.debt - earned).max(-most_credit) + calls).min(MOST_DEBT);
        self.debt / DEBT_SCALE
    }
}

impl Allowance {
    pub const fn new() -> Self {
        let all = Account { debt: -FIRST_CREDIT, at_ns: 0 };
        Self { all, by_site: BTreeMap::new(), for_counting: 0.0, in_debt_ns: None }
    }

    /// Pays for calls, and gives the time to leave between any one site's timed calls.
    pub fn pay(&mut self, timed: f64, counted: f64, prices: Prices, now_ns: u64) -> f64 {
        let owed = self.for_counting + counted * prices.counting_ns / prices.timing_ns;
        // Timing keeps a third of the budget, however much counting takes.
        let paid = owed.min(2.0 * timed);
        self.for_counting = (owed - paid).min(DEBT_SCALE);
        let price_ns = prices.timing_ns / prices.share / SPENT;
        let debt = self.all.settle(timed + paid, price_ns, MOST_CREDIT, now_ns);
        if debt > 0.0 {
            self.in_debt_ns = Some(now_ns);
        }
        price_ns * debt.max(0.0).exp_m1()
    }

    /// Gives the time to leave between the timed calls of one path, given that of its site.
    pub fn share_out(&mut self, site: usize, timed: f64, period_ns: f64, now_ns: u64) -> f64 {
        period_ns
            * self.by_site.entry(site).or_default().settle(timed, period_ns, 0.0, now_ns).exp()
    }
}
