//! The calls that are to get a GPU time, from their entry until the device has finished them.
//!
//! It works out how they nest on their streams, whichever source gives the times.

use rustc_hash::FxHashMap;

use crate::{
    report::Untimed,
    stats::{
        NodeId, Queue, StreamTime, Timing, TracedStream, Weighing,
        ledger::Place,
        union::{Covered, Stretch},
    },
};

/// Past this many, a queue is forgotten once no call is on it.
const MAX_QUEUES: usize = 1_024;

/// Names a call until it has been given its time.
#[derive(Clone, Copy)]
pub(crate) struct Ticket(pub(super) u32);

#[derive(Clone, Copy, Default)]
pub(super) struct StreamCall {
    pub place: Place,
    pub queue: Queue,
    pub timing: Option<Timing>,
    pub traced: [TracedStream; 2],
    pub is_guessed: bool,
    pub has_moved: bool,
    pub entered_ns: u64,
    pub exited_ns: u64,
    pub weighing: Option<Weighing>,
    pub amounts: Option<[f64; 2]>,
    /// The nearest call around it on its stream.
    pub outer: Option<Ticket>,
    /// Why it has no time, if its exit has counted it under that reason already.
    pub untimed: Option<Untimed>,
    pub time: Option<Result<StreamTime, Untimed>>,
    /// The time that its callees on the stream cover, and how many still lack theirs.
    pub inner_ns: u64,
    pub waiting_callees: u32,
    /// The calls inside it on its stream: all of them, those with events, and its own callees with events.
    pub inside: u64,
    pub spans_inside: [u64; 2],
    /// The furthest that the stream was behind the host as it reached one of them.
    pub most_behind_ns: u64,
    /// The entries and exits on its queue that are not an unrelated call's. At its exit, the others.
    pub boundaries: u64,
}

/// What a call's time means for the others on its stream.
#[derive(Clone, Copy, Default)]
pub(super) struct Sharing {
    /// The part of it that an earlier call had covered, of those with the same call around them.
    pub shared_ns: u64,
    /// That call's node, if there is one.
    pub outer: Option<NodeId>,
    /// By how much it lengthens the time from the stream's first call to its last.
    pub added_ns: u64,
}

#[derive(Default)]
struct OnQueue {
    /// The entries and exits so far, and the calls that still lack their time.
    boundaries: u64,
    calls: u32,
    outermost: Covered,
    last_end_ns: Option<u64>,
}

#[derive(Default)]
pub(super) struct Streams {
    calls: Vec<(StreamCall, Covered)>,
    free: Vec<Ticket>,
    queues: FxHashMap<Queue, OnQueue>,
}

impl StreamCall {
    /// A guess goes to the thread's own default stream, which also waits for the legacy one.
    pub fn sees(&self, other: Queue) -> bool {
        let is_default = self.is_guessed && self.queue.thread != 0;
        let legacy = Queue { stream: Queue::LEGACY, thread: 0, ..self.queue };
        other == self.queue || is_default && other == legacy
    }
}

impl Streams {
    #[inline]
    pub fn get(&self, ticket: Ticket) -> &StreamCall {
        &self.calls[ticket.0 as usize].0
    }

    #[inline]
    pub fn get_mut(&mut self, ticket: Ticket) -> &mut StreamCall {
        &mut self.calls[ticket.0 as usize].0
    }

    /// The calls that have exited, and have not been given their time.
    pub fn waiting(&self) -> impl Iterator<Item = &StreamCall> {
        self.calls.iter().map(|it| &it.0).filter(|call| call.exited_ns > 0 && call.time.is_none())
    }

    /// Whether any call is open on a stream, or has left work on one that is not known to have ended.
    pub fn has_calls(&self) -> bool {
        self.calls.len() > self.free.len()
    }

    pub fn enter(&mut self, mut call: StreamCall) -> Ticket {
        if self.queues.len() == self.queues.capacity().max(MAX_QUEUES) {
            self.queues.retain(|_, queue| queue.calls > 0);
            self.queues.reserve(self.queues.len());
        }
        let queue = self.queues.entry(call.queue).or_default();
        queue.calls += 1;
        queue.boundaries += 1;
        call.boundaries = queue.boundaries;
        let ticket = self.free.pop().unwrap_or_else(|| {
            self.calls.push(Default::default());
            Ticket(self.calls.len() as u32 - 1)
        });
        *self.get_mut(ticket) = call;
        ticket
    }

    /// Ends a call on the host. Its `outer` must be set, and is open.
    pub fn exit(&mut self, ticket: Ticket) {
        let call = &mut self.calls[ticket.0 as usize].0;
        let queue = self.queues.entry(call.queue).or_default();
        call.boundaries = queue.boundaries.saturating_sub(call.boundaries + 2 * call.inside);
        queue.boundaries += 1;
        let StreamCall { inside, spans_inside, timing, outer, .. } = *call;
        if let Some(outer) = outer.map(|outer| self.get_mut(outer)) {
            let has_events = u64::from(timing == Some(Timing::Events));
            outer.waiting_callees += 1;
            outer.inside += inside + 1;
            outer.spans_inside[0] += spans_inside[0] + has_events;
            outer.spans_inside[1] += has_events;
        }
    }

    /// Gives a call that has exited its time. `finish` gets each call that then has all its figures.
    pub fn resolve(
        &mut self,
        ticket: Ticket,
        time: Result<StreamTime, Untimed>,
        mut finish: impl FnMut(&StreamCall, Sharing),
    ) {
        let call = self.get_mut(ticket);
        call.time = Some(call.untimed.map_or(time, Err));
        let mut next = Some(ticket);
        while let Some(ticket) = next
            && let StreamCall { time: Some(_), waiting_callees: 0, outer, .. } = *self.get(ticket)
        {
            let sharing = self.hand_outwards(ticket);
            finish(self.get(ticket), sharing);
            self.calls[ticket.0 as usize].1.clear();
            self.free.push(ticket);
            next = outer;
        }
    }

    fn hand_outwards(&mut self, ticket: Ticket) -> Sharing {
        let StreamCall {
            queue,
            outer,
            time,
            entered_ns,
            exited_ns,
            inner_ns,
            mut most_behind_ns,
            ..
        } = *self.get(ticket);
        let queue = self.queues.entry(queue).or_default();
        queue.calls -= 1;
        let (mut outer, covered) = match outer.map(|outer| &mut self.calls[outer.0 as usize]) {
            Some((outer, covered)) => (Some(outer), covered),
            None => (None, &mut queue.outermost),
        };
        let mut sharing = Sharing::default();
        // A call without a time of its own hands on the time of the calls inside it.
        let mut covered_ns = inner_ns;
        if let Some(Ok(StreamTime { start_ns, ns, .. })) = time {
            let start_ns = start_ns.unwrap_or(entered_ns);
            let end_ns = start_ns.saturating_add(ns);
            most_behind_ns = most_behind_ns.max(start_ns.saturating_sub(entered_ns));
            let stretch = Stretch { entered_ns, exited_ns, start_ns, end_ns, covered_ns: ns };
            sharing.shared_ns = covered.add(stretch);
            covered_ns = ns - sharing.shared_ns;
            let last_end_ns = queue.last_end_ns.unwrap_or(start_ns);
            sharing.added_ns =
                end_ns.saturating_sub(last_end_ns).max(covered_ns.saturating_sub(inner_ns));
            queue.last_end_ns = Some(end_ns.max(last_end_ns));
        }
        if let Some(outer) = &mut outer {
            outer.inner_ns = outer.inner_ns.saturating_add(covered_ns);
            outer.most_behind_ns = outer.most_behind_ns.max(most_behind_ns);
            outer.waiting_callees -= 1;
            sharing.outer = Some(outer.place.path.node());
        }
        sharing
    }
}
