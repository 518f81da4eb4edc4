//! The process's allowance of timed calls, which the sites that are running share equally.

use std::sync::{
    LazyLock,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use rustc_hash::FxHashMap;

use crate::{
    registry::Site,
    source::costs,
    stats::store,
    sync::{Mutex, lock},
};

/// The part of the budget that is spent. The rest allows for what the learnt costs leave out.
const SPENT: f64 = 0.75;
/// The part of that which is planned, so that a path's turn is seldom refused.
const PLANNED: f64 = 0.85;
/// The part of the host's budget that timing keeps, however much counting takes.
const LEAST_FOR_TIMING: f64 = 1.0 / 3.0;
/// The timed calls that may come at once, besides one for each path.
const BURST: u64 = 16;
const SHORTEST_ROUND_NS: u64 = 100_000_000;

/// The bits of an `f64`. Zero means that there is no budget.
static SHARE: AtomicU64 = AtomicU64::new(0);
static ALLOWANCE: LazyLock<Mutex<Allowance>> = LazyLock::new(Mutex::default);

/// A share of 1 or more is no budget.
pub(crate) fn set(share: f64) {
    SHARE.store(if share < 1.0 { share.to_bits() } else { 0 }, Relaxed);
}

#[inline]
pub(crate) fn share() -> Option<f64> {
    let bits = SHARE.load(Relaxed);
    (bits != 0).then(|| f64::from_bits(bits))
}

/// Whether that many timed calls cost no more than the budget's share of this time.
pub(super) fn fits_in(ns: u64, calls: u32) -> bool {
    (u64::from(calls) * costs::on_host_ns()) as f64 <= ns as f64 * share().unwrap_or(1.0)
}

/// The last round in which a path was counted as running.
#[derive(Clone, Copy, Default)]
pub(super) struct Census(Option<u32>);

/// Time goes by in rounds, each long enough for every running path to ask for a turn.
#[derive(Default)]
struct Allowance {
    /// When the calls that were timed so far will have been paid for.
    paid_up_ns: u64,
    round: u32,
    round_began_ns: u64,
    calls_before_round: u64,
    longest_period_ns: u64,
    /// The share of the last round that went on counting calls.
    counting_share: f64,
    running: Running,
    ran_last_round: Running,
}

#[derive(Default)]
struct Running {
    paths: u64,
    paths_by_site: FxHashMap<usize, u64>,
}

/// Asks to time one call of a path. If it may be, gives the time to leave until the path's next.
pub(super) fn ask(site: &'static Site, census: &mut Census, now_ns: u64) -> Option<u64> {
    let allowance = &mut *lock(&ALLOWANCE);
    allowance.end_round_if_due(now_ns);
    if census.0.replace(allowance.round) != Some(allowance.round) {
        allowance.running.paths += 1;
        *allowance.running.paths_by_site.entry(site.id()).or_default() += 1;
    }
    let most = |count: &dyn Fn(&Running) -> u64| {
        count(&allowance.running).max(count(&allowance.ran_last_round))
    };
    let (paths, sites) = (most(&|it| it.paths), most(&|it| it.paths_by_site.len() as u64));
    let paths_of_site = most(&|it| it.paths_by_site.get(&site.id()).copied().unwrap_or(0));

    let price_ns = allowance.price_ns();
    let period_ns = (price_ns as f64 * (sites * paths_of_site) as f64 / PLANNED) as u64;
    allowance.longest_period_ns = allowance.longest_period_ns.max(period_ns);
    if allowance.paid_up_ns > now_ns.saturating_add(price_ns.saturating_mul(paths + BURST)) {
        return None;
    }
    allowance.pay(now_ns);
    Some(period_ns)
}

/// Pays for a call that was timed without asking.
pub(super) fn charge(now_ns: u64) {
    let allowance = &mut *lock(&ALLOWANCE);
    allowance.pay(now_ns);
    // Such calls may be over the budget for ever, and must not starve the others for ever after.
    allowance.paid_up_ns = allowance.paid_up_ns.min(now_ns + 10 * SHORTEST_ROUND_NS);
}

impl Allowance {
    /// The wall time that pays for one timed call.
    /// The host's cost includes the device's, so both keep to the share.
    fn price_ns(&self) -> u64 {
        let share = share().unwrap_or(1.0);
        let host_share = (share - self.counting_share).max(share * LEAST_FOR_TIMING);
        (costs::on_host_ns() as f64 / host_share / SPENT) as u64
    }

    fn pay(&mut self, now_ns: u64) {
        self.paid_up_ns = self.paid_up_ns.max(now_ns).saturating_add(self.price_ns());
    }

    fn end_round_if_due(&mut self, now_ns: u64) {
        let length_ns = now_ns.saturating_sub(self.round_began_ns);
        if length_ns < SHORTEST_ROUND_NS.max(self.longest_period_ns.saturating_mul(2)) {
            return;
        }
        let calls = store::calls_ever();
        let counting_ns = (calls - self.calls_before_round) * costs::COUNTING_NS;
        self.counting_share = counting_ns as f64 / length_ns as f64;
        self.calls_before_round = calls;
        self.round = self.round.wrapping_add(1);
        self.round_began_ns = now_ns;
        self.longest_period_ns = 0;
        std::mem::swap(&mut self.running, &mut self.ran_last_round);
        self.running.paths = 0;
        self.running.paths_by_site.clear();
    }
}
