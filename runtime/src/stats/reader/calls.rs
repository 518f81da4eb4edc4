//! The measured calls that are open, how they nest, and their host times.

use rustc_hash::FxHashMap;

use super::streams::Ticket;
use crate::{
    report::{StreamChoice, Untimed},
    stats::{CallId, CallPath, Entry, MemoryUse, Watch, Weighing, grown_to},
};

/// The most enclosing calls that a search looks at, so that depth does not add to a call's cost.
const MAX_SEARCH: usize = 300;

#[derive(Clone, Copy, Default)]
pub(super) struct Call {
    id: CallId,
    pub caller: CallId,
    pub path: CallPath,
    pub choice: Option<StreamChoice>,
    pub untimed: Option<Untimed>,
    pub thread: u32,
    pub entered_ns: u64,
    /// Its callees that are open, and since when there has been one.
    callees: u32,
    in_callees_since_ns: u64,
    /// The time so far in which some callee was open.
    pub inner_ns: u64,
    /// The calls inside it on its thread that recorded events: all of them, and its own callees.
    pub spans_inside: [u64; 2],
    /// Whether its row counts it as open, to find calls that overlap.
    pub is_open_in_row: bool,
    pub on_stream: Option<Ticket>,
    pub weighing: Option<Weighing>,
    pub watch: Option<Watch>,
    pub memory: Option<MemoryUse>,
}

#[derive(Default)]
pub(super) struct Calls {
    by_slot: Vec<Call>,
    /// Maps a call that has ended before this many of its callees to the caller that has them now.
    outlived: FxHashMap<CallId, (CallId, u32)>,
}

impl Calls {
    #[inline]
    pub fn get(&self, id: CallId) -> Option<&Call> {
        self.by_slot.get(id.slot()).filter(|call| call.id == id && id != CallId::NONE)
    }

    #[inline]
    pub fn get_mut(&mut self, id: CallId) -> Option<&mut Call> {
        self.by_slot.get_mut(id.slot()).filter(|call| call.id == id && id != CallId::NONE)
    }

    /// The open calls from `id` outwards.
    #[inline]
    pub fn outward(&self, id: CallId) -> impl Iterator<Item = &Call> {
        std::iter::successors(self.nearest(id), |call| self.nearest(call.caller)).take(MAX_SEARCH)
    }

    #[inline]
    fn nearest(&self, mut id: CallId) -> Option<&Call> {
        while id != CallId::NONE && self.get(id).is_none() {
            id = self.outlived.get(&id)?.0;
        }
        self.get(id)
    }

    #[inline]
    pub fn enter(&mut self, entry: &Entry, thread: u32, at_ns: u64) -> &mut Call {
        let caller = self.nearest(entry.caller).map_or(CallId::NONE, |caller| caller.id);
        if let Some(caller) = self.get_mut(caller) {
            if caller.callees == 0 {
                caller.in_callees_since_ns = at_ns;
            }
            caller.callees += 1;
        }
        let &Entry { call: id, path, choice, timing, .. } = entry;
        let (call, untimed) = (grown_to(&mut self.by_slot, id.slot()), timing.err());
        *call = Call {
            id,
            caller,
            path,
            choice,
            untimed,
            thread,
            entered_ns: at_ns,
            ..Call::default()
        };
        call
    }

    /// Closes a call, whose `caller` is then an open one. The callees that outlive it become that one's.
    #[inline]
    pub fn exit(
        &mut self,
        id: CallId,
        has_events: bool,
        is_dropped: bool,
        at_ns: u64,
    ) -> Option<()> {
        let mut outer = self.get(id)?.caller;
        while outer != CallId::NONE && self.get(outer).is_none() {
            outer = self.leave_ended(outer);
        }
        let call = &mut self.by_slot[id.slot()];
        (call.id, call.caller) = (CallId::NONE, outer);
        if call.callees > 0 {
            call.inner_ns += at_ns.saturating_sub(call.in_callees_since_ns);
            self.outlived.insert(id, (outer, call.callees));
        }
        let Call { callees, entered_ns, inner_ns, thread, spans_inside: [inside, _], .. } = *call;
        if let Some(caller) = self.get_mut(outer) {
            caller.callees = (caller.callees + callees).saturating_sub(1);
            if caller.callees == 0 {
                caller.inner_ns += at_ns.saturating_sub(caller.in_callees_since_ns);
                // A call without a time of its own leaves its self time to its caller.
                let self_ns = at_ns.saturating_sub(entered_ns).saturating_sub(inner_ns);
                caller.inner_ns =
                    caller.inner_ns.saturating_sub(if is_dropped { self_ns } else { 0 });
            }
            if caller.thread == thread {
                caller.spans_inside[0] += inside + u64::from(has_events);
                caller.spans_inside[1] += u64::from(has_events);
            }
        }
        Some(())
    }

    /// The call that has just been closed.
    #[inline]
    pub fn closed(&self, id: CallId) -> &Call {
        &self.by_slot[id.slot()]
    }

    /// Takes one callee from a call that has ended, and gives that call's caller.
    #[cold]
    fn leave_ended(&mut self, id: CallId) -> CallId {
        let Some((caller, callees)) = self.outlived.remove(&id) else { return CallId::NONE };
        if callees > 1 {
            self.outlived.insert(id, (caller, callees - 1));
        }
        caller
    }
}
