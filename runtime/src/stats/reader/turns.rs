//! What each thread was doing at each moment, kept until the devices' records of that time have come.
//! All times here are on CUPTI's clock.

use std::collections::VecDeque;

use crate::stats::grown_to;

/// A thread's processor clock and the wall clock differ by this much without any sleep.
const SHORTEST_SLEEP_NS: u64 = 5_000;

/// A thread's state from some time on.
#[derive(Clone, Copy, Default, PartialEq)]
struct State {
    /// One more than the row of its innermost span, or 0 outside spans. It indexes the shares.
    cause: u32,
    is_asleep: bool,
}

#[derive(Default)]
struct Thread {
    turns: VecDeque<(u64, State)>,
    /// The time of its latest record.
    seen_ns: u64,
    /// The latest reading of its processor clock, and when that was made.
    ran_ns: Option<(u64, u64)>,
}

#[derive(Default)]
pub(super) struct Turns {
    threads: Vec<Thread>,
    pub count: usize,
    /// How many were left when old ones were last forgotten.
    kept: usize,
    /// The turns before this were dropped to make room.
    pub lost_until_ns: u64,
    /// The starts and ends of other threads' states. It is empty between uses.
    edges: Vec<(u64, bool, State)>,
}

impl Thread {
    /// The parts of a stretch, each with the thread's state in it.
    fn parts(&self, from_ns: u64, to_ns: u64) -> impl Iterator<Item = (u64, u64, State)> {
        let first = self.turns.partition_point(|turn| turn.0 <= from_ns);
        let state = first.checked_sub(1).map_or(State::default(), |index| self.turns[index].1);
        let turns = self.turns.range(first..).copied().take_while(move |turn| turn.0 < to_ns);
        turns.chain([(to_ns, state)]).scan((from_ns, state), |now, next| {
            let (start_ns, state) = std::mem::replace(now, next);
            Some((start_ns, next.0, state))
        })
    }

    fn state(&self) -> State {
        self.turns.back().map_or(State::default(), |turn| turn.1)
    }
}

impl Turns {
    /// Notes a record of the thread, after which this row is its innermost.
    #[inline]
    pub fn turn(&mut self, journal: usize, row: Option<u32>, at_ns: u64) {
        self.set(journal, State { cause: row.map_or(0, |row| row + 1), is_asleep: false }, at_ns);
    }

    #[inline]
    fn set(&mut self, journal: usize, state: State, at_ns: u64) {
        let thread = grown_to(&mut self.threads, journal);
        thread.seen_ns = thread.seen_ns.max(at_ns);
        if thread.state() != state {
            thread.turns.push_back((thread.seen_ns, state));
            self.count += 1;
        }
    }

    /// Notes a driver call, in which the thread may have waited.
    pub fn call(&mut self, journal: usize, from_ns: u64, to_ns: u64, has_waited: bool) {
        let awake = grown_to(&mut self.threads, journal).state();
        if has_waited && awake.cause != 0 {
            self.set(journal, State { is_asleep: true, ..awake }, from_ns);
        }
        self.set(journal, awake, to_ns);
    }

    /// Takes a reading of the thread's processor clock. It slept in the stretch since its latest record,
    /// and nothing says when, so the sleep is put in the middle.
    pub fn ran(&mut self, journal: usize, ran_ns: u64, at_ns: u64) {
        let thread = grown_to(&mut self.threads, journal);
        let (since_ns, before) = (thread.seen_ns, thread.ran_ns.replace((ran_ns, at_ns)));
        let stretch_ns = at_ns.saturating_sub(since_ns);
        let slept_ns = before.map_or(0, |(ran_before_ns, before_ns)| {
            let awake_ns = ran_ns.saturating_sub(ran_before_ns);
            at_ns.saturating_sub(before_ns).saturating_sub(awake_ns).min(stretch_ns)
        });
        let slept_ns =
            if slept_ns + SHORTEST_SLEEP_NS > stretch_ns { stretch_ns } else { slept_ns };
        let from_ns = since_ns + (stretch_ns - slept_ns) / 2;
        self.call(journal, from_ns, from_ns + slept_ns, slept_ns >= SHORTEST_SLEEP_NS);
        self.call(journal, at_ns, at_ns, false);
    }

    /// Forgets the processor clock of a journal's last thread.
    pub fn begin_thread(&mut self, journal: usize) {
        grown_to(&mut self.threads, journal).ran_ns = None;
    }

    /// Whether a thread is in a span, and has had no record since this time.
    pub fn is_quiet(&self, journal: usize, since_ns: u64) -> bool {
        self.threads.get(journal).is_some_and(|it| it.state().cause != 0 && it.seen_ns < since_ns)
    }

    /// Adds each moment of a stretch to the innermost span of the first of these that exists: the
    /// launcher if it is awake, the other threads that are awake, the launcher, the other threads.
    pub fn share(
        &mut self,
        from_ns: u64,
        to_ns: u64,
        launcher: Option<usize>,
        shares: &mut Vec<f64>,
    ) {
        let (Self { threads, edges, .. }, nobody) = (self, Thread::default());
        let own = launcher.and_then(|journal| threads.get(journal)).unwrap_or(&nobody);
        for (from_ns, to_ns, state) in own.parts(from_ns, to_ns) {
            if state.cause != 0 && !state.is_asleep {
                *grown_to(shares, state.cause as usize) += (to_ns - from_ns) as f64;
                continue;
            }
            for other in threads.iter().filter(|it| !it.turns.is_empty() && !std::ptr::eq(*it, own))
            {
                let parts = other.parts(from_ns, to_ns).filter(|it| it.2.cause != 0 && it.0 < it.1);
                edges.extend(parts.flat_map(|(from, to, it)| [(from, true, it), (to, false, it)]));
            }
            edges.sort_by_key(|edge| edge.0);
            // For the threads that are awake and for those asleep: their number, and one's share so far.
            let (mut counts, mut each_ns, mut now_ns) = ([0_u32; 2], [0.0_f64; 2], from_ns);
            for (at_ns, begins, other) in edges.drain(..).chain([(to_ns, true, State::default())]) {
                let ns = (at_ns - std::mem::replace(&mut now_ns, at_ns)) as f64;
                match counts {
                    [awake @ (1..), _] => each_ns[0] += ns / f64::from(awake),
                    [_, asleep @ (1..)] if state.cause == 0 => each_ns[1] += ns / f64::from(asleep),
                    _ => *grown_to(shares, state.cause as usize) += ns,
                }
                let kind = usize::from(other.is_asleep);
                if other.cause != 0 {
                    counts[kind] = if begins { counts[kind] + 1 } else { counts[kind] - 1 };
                    let share = grown_to(shares, other.cause as usize);
                    *share += if begins { -each_ns[kind] } else { each_ns[kind] };
                }
            }
        }
    }

    /// Forgets what happened before a time.
    pub fn forget_before(&mut self, ns: u64) {
        for Thread { turns, .. } in &mut self.threads {
            turns.drain(..turns.partition_point(|turn| turn.0 <= ns).saturating_sub(1));
            turns.shrink_to(2 * turns.len() + 4_096);
        }
        self.count = self.threads.iter().map(|thread| thread.turns.len()).sum();
        self.kept = self.count;
    }

    /// The turns since old ones were last forgotten.
    pub fn added(&self) -> usize {
        self.count - self.kept
    }

    /// Drops half of the turns of the thread that has most, and the others' of that time.
    pub fn make_room(&mut self) {
        let longest = self.threads.iter().map(|thread| &thread.turns).max_by_key(|it| it.len());
        if let Some(&(ns, _)) = longest.and_then(|turns| turns.get(turns.len() / 2)) {
            self.lost_until_ns = self.lost_until_ns.max(ns);
            self.forget_before(ns);
        }
    }
}
