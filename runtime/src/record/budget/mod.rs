//! Keeps what spans cost under a share of the wall time, by choosing the calls to time.
//!
//! `allowance.rs` says how often each call path may be timed. Here each path counts its calls until
//! its turn comes. A count, unlike a timer, does not favour the calls that follow a long pause.

mod allowance;

pub(crate) use allowance::{set, share};

use super::{
    open::{OpenCalls, State},
    target::CallKey,
};
use crate::{
    registry::Site,
    source::clock,
    stats::{CallPath, grown_to},
};

/// A path looks at the clock once in this many calls, in case they have become rarer.
const CHECK_EVERY: u32 = 64;

/// One recorder's schedule for each call path.
#[derive(Default)]
pub(super) struct Schedules {
    by_node: Vec<Schedule>,
    off_tree_by_row: Vec<Schedule>,
    random: u64,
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
    /// Counts a call. If it is to be timed, gives the number of calls that it stands for.
    #[inline]
    pub fn offer(
        &mut self,
        open: &mut OpenCalls,
        parent: Option<CallKey>,
        site: &'static Site,
        path: CallPath,
    ) -> Option<u32> {
        // Its outermost call stands for a function that calls itself.
        if path.repeats_node {
            return None;
        }
        let schedule = self.of(path);
        schedule.calls = schedule.calls.saturating_add(1);
        if schedule.calls < schedule.stride && !schedule.calls.is_multiple_of(CHECK_EVERY) {
            return None;
        }
        self.take_turn(open, parent, site, path)
    }

    #[cold]
    fn take_turn(
        &mut self,
        open: &mut OpenCalls,
        parent: Option<CallKey>,
        site: &'static Site,
        path: CallPath,
    ) -> Option<u32> {
        let (now_ns, mut schedule) = (clock::now(), *self.of(path));
        if schedule.calls < schedule.stride && now_ns < schedule.overdue_ns {
            return None;
        }
        // A function that runs once, such as one that loads a model, must get its time.
        let is_first_call = schedule.last_turn_ns.is_none() && schedule.calls == 1;
        let outer =
            open.outwards(parent).zip(1..).find_map(|((key, call), levels)| match &call.state {
                State::OnStream { started_ns, timer, .. } => {
                    let age_ns = now_ns.saturating_sub(*started_ns);
                    let has_room = allowance::fits_in(age_ns, timer.call.timed_inside + 1);
                    Some((key, call.path, levels, has_room))
                }
                _ => None,
            });
        // Events inside a timed call add to its time. So it keeps them out, and in return sits out
        // enough of its next calls for each level below it to be timed.
        if let Some((_, outer_path, levels, false)) = outer.filter(|_| !is_first_call) {
            let pause = 2 + self.random_below(2 * levels);
            let outer = self.of(outer_path);
            outer.stride = outer.stride.max(pause);
            return None;
        }

        let period_ns = allowance::ask(site, &mut schedule.census, now_ns);
        let stands_for = period_ns.map(|period_ns| {
            let elapsed_ns = now_ns - schedule.last_turn_ns.unwrap_or(now_ns).min(now_ns);
            let calls = f64::from(schedule.calls);
            let stride = (calls * period_ns as f64 / elapsed_ns.max(1) as f64).min(4.0 * calls);
            // A fixed stride could keep step with a periodic program.
            schedule.stride = (stride / 2.0) as u32 + 1 + self.random_below(stride as u32);
            schedule.overdue_ns = now_ns.saturating_add(period_ns.saturating_mul(2));
            schedule.last_turn_ns = Some(now_ns);
            std::mem::take(&mut schedule.calls)
        });
        if stands_for.is_none() {
            schedule.stride =
                schedule.calls.saturating_add(1 + self.random_below(schedule.calls / 4 + 2));
            schedule.overdue_ns =
                now_ns + (now_ns - schedule.last_turn_ns.unwrap_or(0).min(now_ns)) / 4;
        } else if let Some(State::OnStream { timer, .. }) =
            open.get_mut(outer.map(|outer| outer.0)).map(|call| &mut call.state)
        {
            timer.call.timed_inside += 1;
        }
        *self.of(path) = schedule;
        stands_for
    }

    #[inline]
    fn of(&mut self, path: CallPath) -> &mut Schedule {
        let (schedules, index) = match path.node {
            CallPath::OFF_TREE => (&mut self.off_tree_by_row, path.row as usize),
            node => (&mut self.by_node, usize::from(node)),
        };
        grown_to(schedules, index)
    }

    /// A linear congruential generator's high bits, which is random enough to space samples.
    fn random_below(&mut self, limit: u32) -> u32 {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (((self.random >> 32) * u64::from(limit)) >> 32) as u32
    }
}

/// Counts a call that the budget has no say in against it.
pub(super) fn charge() {
    allowance::charge(clock::now());
}
