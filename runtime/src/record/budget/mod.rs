//! Keeps what spans cost under a share of the wall time, by choosing the calls to time.
//!
//! `allowance.rs` says how often each call path may be timed. Here each path counts its calls until
//! its turn comes. A count, unlike a timer, does not favour the calls that follow a long pause.

mod allowance;

pub(crate) use allowance::{set, share};

use super::{
    open::{OpenCall, OpenCalls},
    random::Random,
};
use crate::{
    registry::Site,
    source::clock,
    stats::{CallKey, CallPath, StandsFor, grown_to},
};

/// A path looks at the clock once in this many calls, in case they have become rarer.
const CHECK_EVERY: u32 = 64;

/// One recorder's schedule for each call path.
#[derive(Default)]
pub(super) struct Schedules {
    by_node: Vec<Schedule>,
    off_tree_by_row: Vec<Schedule>,
    random: Random,
}

#[derive(Clone, Copy, Default)]
struct Schedule {
    /// The calls since the last one that was timed.
    calls: u32,
    /// The next turn comes with this many calls, or once they are overdue.
    stride: u32,
    overdue_ns: u64,
    last_turn_ns: Option<u64>,
    census: allowance::Census,
}

impl Schedules {
    /// Counts a call. If it is to be timed, gives the calls that it stands for.
    #[inline]
    pub fn offer(
        &mut self,
        call: &OpenCall,
        open: &mut OpenCalls,
        site: &'static Site,
    ) -> Option<StandsFor> {
        let path = &call.path;
        // Its outermost call stands for a function that calls itself.
        if path.repeats_node {
            return None;
        }
        let schedule = self.of(path);
        schedule.calls = schedule.calls.saturating_add(1);
        if schedule.calls < schedule.stride && !schedule.calls.is_multiple_of(CHECK_EVERY) {
            return None;
        }
        self.take_turn(call, open, site)
    }

    #[cold]
    fn take_turn(
        &mut self,
        call: &OpenCall,
        open: &mut OpenCalls,
        site: &'static Site,
    ) -> Option<StandsFor> {
        let OpenCall { path, parent, .. } = *call;
        let (now_ns, mut schedule) = (clock::now(), *self.of(&path));
        if schedule.calls < schedule.stride && now_ns < schedule.overdue_ns {
            return None;
        }
        // A function that runs once, such as one that loads a model, must get its time.
        let is_first_call = schedule.last_turn_ns.is_none() && schedule.calls == 1;
        if !is_first_call && self.is_kept_out(open, parent, now_ns) {
            return None;
        }
        let period_ns = allowance::ask(site, &mut schedule.census, now_ns);
        let calls = schedule.plan_next_turn(period_ns, now_ns, &mut self.random);
        *self.of(&path) = schedule;

        let (calls, queue) = (calls?, call.queue());
        open.search(parent, |outer| outer.timer().map(|timer| timer.call.timed_inside += 1));
        let on_stream = open.search(parent, |it| (it.queue() == queue).then_some(it.path.node));
        Some(StandsFor { calls, outer_node: on_stream.unwrap_or(CallPath::ROOT.node) })
    }

    /// Events inside a timed call add to its time. So a short one keeps them out, and in return sits
    /// out enough of its next calls for each level below it to be timed.
    fn is_kept_out(&mut self, open: &mut OpenCalls, parent: CallKey, now_ns: u64) -> bool {
        let mut levels: u32 = 0;
        let nearest_timed = open.search(parent, |outer| {
            levels += 1;
            let timed_inside = outer.timer()?.call.timed_inside;
            let age_ns = now_ns.saturating_sub(outer.running()?.started_ns);
            Some((outer.path, allowance::fits_in(age_ns, timed_inside + 1)))
        });
        let Some((path, false)) = nearest_timed else { return false };
        let pause = 2 + self.random.below(2 * levels);
        let outer = self.of(&path);
        outer.stride = outer.stride.max(pause);
        true
    }

    #[inline]
    fn of(&mut self, path: &CallPath) -> &mut Schedule {
        let (schedules, index) = match path.node {
            CallPath::OFF_TREE => (&mut self.off_tree_by_row, path.row as usize),
            node => (&mut self.by_node, usize::from(node)),
        };
        grown_to(schedules, index)
    }
}

impl Schedule {
    /// `period_ns` is the allowance's answer. If it granted this turn, gives the calls since the last.
    fn plan_next_turn(
        &mut self,
        period_ns: Option<u64>,
        now_ns: u64,
        random: &mut Random,
    ) -> Option<u32> {
        let Some(period_ns) = period_ns else {
            self.stride = self.calls.saturating_add(1 + random.below(self.calls / 4 + 2));
            self.overdue_ns = now_ns + now_ns.saturating_sub(self.last_turn_ns.unwrap_or(0)) / 4;
            return None;
        };
        let elapsed_ns = now_ns.saturating_sub(self.last_turn_ns.unwrap_or(now_ns));
        let calls = f64::from(self.calls);
        let stride = (calls * period_ns as f64 / elapsed_ns.max(1) as f64).min(4.0 * calls);
        self.stride = (stride / 2.0) as u32 + 1 + random.below(stride as u32);
        self.overdue_ns = now_ns.saturating_add(period_ns.saturating_mul(2));
        self.last_turn_ns = Some(now_ns);
        Some(std::mem::take(&mut self.calls))
    }
}

/// Counts a call that the budget has no say in against it.
pub(super) fn charge() {
    allowance::charge(clock::now());
}
