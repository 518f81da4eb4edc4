//! One recorder's open calls, and how they nest.
//!
//! The calls of a thread form a stack, and so do those of each task. Every stack starts at the root,
//! a call that is always open and never counted, so every call has a parent.

use std::num::NonZeroU64;

use rustc_hash::FxHashMap;

use super::{budget::sampler::Nest, target::Target};
use crate::{
    report::Untimed,
    source::{events::EventTimer, kernels::Stack, memory::MemoryWatch},
    stats::{CallKey, CallPath, Queue, ThreadId, Weights},
    stream::StreamOwner,
};

/// Leaked guards must not grow a recorder for ever.
const MAX_OPEN: usize = 32_768;
/// The most enclosing calls that a search looks at, so that depth does not add to a call's cost.
const MAX_SEARCH: usize = 300;
/// The low bits of a key are the index of its slot. The rest count the slot's uses.
pub(super) const INDEX_BITS: u32 = 20;

/// How far a guard can be trusted to end where it began.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The attribute's guard, which the body cannot name, leak or reorder.
    Function,
    /// A guard in the program's hands.
    Free,
    /// A future's guard. It starts a stack of its own, which is the thread's during a poll.
    Task,
}

/// A scope's parent and then its callers, padded with the root. The first that is still open is the
/// parent of the calls in the scope.
pub(super) type Callers = [CallKey; 4];

/// How a call stands to the scope of a [`Parent`](crate::Parent).
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Handed {
    No,
    /// It is a scope's own call, or lies in one with no measured call between.
    PassesOn,
    /// It is the outermost measured call in a scope, and has paused its callers' self time.
    Pauses,
}

/// A call between its entry and its exit. Its box is used again and filled in where it lies, which
/// saves allocating and copying.
pub(super) struct OpenCall {
    pub key: CallKey,
    /// The call that it began inside. That may have ended since, if this one is a task's or leaked.
    pub parent: CallKey,
    above: Above,
    pub kind: Kind,
    pub thread: ThreadId,
    /// For a call that is filtered out, its parent's.
    pub path: CallPath,
    /// In the kernels mode, the spans that its launches belong to.
    pub stack: Stack,
    /// Whether the innermost of those is its own.
    pub is_in_stack: bool,
    pub target: Target,
    /// Dropping the last share of a stream calls the driver, so take it out of the lock first.
    pub owner: Option<StreamOwner>,
    pub state: State,
    /// Warm-up or sampling, its own or an enclosing call's. It holds for the calls inside too.
    pub skip: Option<Untimed>,
    pub own_skip: Option<Untimed>,
    pub nest: Nest,
    /// When the budget was asked about it, or 0. It is the only start of a call that was left out.
    pub offered_ns: u64,
    /// `weights` is set only if it is measured, and the two fields after it only if it is weighed.
    pub weights: Weights,
    pub known_path: usize,
    pub chances_before: f64,
    pub inner_host_ns: u64,
    /// The calls in scopes for which its self time now stands still.
    pub pauses: u32,
    /// When its self time stopped, less the `inner_host_ns` of that moment.
    pub paused_at_ns: u64,
    pub handed: Handed,
    /// Set only if it is handed.
    pub callers: Callers,
    /// Whether the store counts it as open.
    pub was_seen_open: bool,
    pub began_in_panic: bool,
}

#[repr(u8)]
pub(super) enum State {
    /// Not counted. It only passes its path and its stream on to the calls inside.
    Filtered,
    /// Counted, and not measured.
    Skipped(Untimed),
    Measured(Running),
}

/// The sources that are measuring a call.
pub(super) struct Running {
    pub started_ns: u64,
    /// The timer whose start event is in the stream, or why the call has only the host's clock.
    pub timer: Result<Box<EventTimer>, Untimed>,
    pub memory: Option<MemoryWatch>,
}

impl OpenCall {
    fn blank(key: CallKey) -> Box<Self> {
        Box::new(Self {
            key,
            parent: CallKey::ROOT,
            above: Above::Top,
            kind: Kind::Function,
            thread: ThreadId(NonZeroU64::MAX),
            path: CallPath::ROOT,
            stack: Stack::default(),
            is_in_stack: false,
            target: Target::NO_DEVICE,
            owner: None,
            state: State::Filtered,
            skip: None,
            own_skip: None,
            nest: Nest::NONE,
            offered_ns: 0,
            weights: Weights::NONE,
            known_path: 0,
            chances_before: 0.0,
            inner_host_ns: 0,
            pauses: 0,
            paused_at_ns: 0,
            handed: Handed::No,
            callers: [CallKey::ROOT; 4],
            was_seen_open: false,
            began_in_panic: false,
        })
    }

    /// Takes over what a call passes on to those inside it.
    #[inline]
    pub fn begin_inside(&mut self, parent: &Self) {
        self.parent = parent.key;
        self.path = parent.path;
        self.skip = parent.skip;
        self.own_skip = None;
        self.nest = parent.nest;
        (self.offered_ns, self.inner_host_ns) = (0, 0);
        (self.pauses, self.handed) = (0, Handed::No);
        if parent.handed == Handed::PassesOn {
            (self.handed, self.callers) = (Handed::PassesOn, parent.callers);
        }
        self.began_in_panic = std::thread::panicking();
    }

    /// The time so far that is not its self time.
    #[inline]
    pub fn inner_host_ns_at(&self, now_ns: u64) -> u64 {
        match self.pauses {
            0 => self.inner_host_ns,
            _ => self.inner_host_ns.max(now_ns.saturating_sub(self.paused_at_ns)),
        }
    }

    /// Leaves it and the calls inside it unmeasured, and gives the reason that they are counted under.
    #[inline]
    pub fn skip_for(&mut self, reason: Untimed) -> Untimed {
        self.own_skip = Some(reason);
        *self.skip.get_or_insert(reason)
    }

    #[inline]
    pub fn running(&mut self) -> Option<&mut Running> {
        if let State::Measured(running) = &mut self.state { Some(running) } else { None }
    }

    #[inline]
    pub fn timer(&mut self) -> Option<&mut EventTimer> {
        self.running()?.timer.as_deref_mut().ok()
    }

    #[inline]
    pub fn queue(&self) -> Result<Queue, Untimed> {
        self.target.stream.map(|stream| Queue::new(stream, self.thread))
    }
}

/// What lies on a call in its stack.
#[derive(Clone, Copy, PartialEq)]
enum Above {
    /// Nothing, and its thread or task points to it.
    Top,
    /// Nothing, and nothing points to it: its guard outlived the function that made it.
    Abandoned,
    Call(CallKey),
}

pub(super) struct OpenCalls {
    slots: Vec<Option<Box<OpenCall>>>,
    /// Each is `Filtered`, has no owner, and has the key that its next use will have.
    #[expect(clippy::vec_box, reason = "the boxes move to the slots and back")]
    spare: Vec<Box<OpenCall>>,
    /// Maps a call that has ended elsewhere, and is still a thread's or a task's top, to its parent.
    ended_tops: FxHashMap<CallKey, CallKey>,
}

impl Default for OpenCalls {
    fn default() -> Self {
        let slots = vec![Some(OpenCall::blank(CallKey::ROOT))];
        Self { slots, spare: Vec::new(), ended_tops: FxHashMap::default() }
    }
}

impl OpenCalls {
    /// Whether the call that is being entered is one too many. The root does not count.
    #[inline]
    pub fn are_too_many(&self) -> bool {
        self.slots.len() - self.spare.len() - 1 > MAX_OPEN
    }

    #[inline]
    pub fn get(&self, key: CallKey) -> Option<&OpenCall> {
        self.slots[index_of(key)].as_deref().filter(|call| call.key == key)
    }

    #[inline]
    pub fn get_mut(&mut self, key: CallKey) -> Option<&mut OpenCall> {
        self.slots[index_of(key)].as_deref_mut().filter(|call| call.key == key)
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut OpenCall> {
        self.slots.iter_mut().flatten().map(Box::as_mut)
    }

    /// One of the runs of 512 slots, or `None` past the last.
    pub fn part(&mut self, index: usize) -> Option<&mut [Option<Box<OpenCall>>]> {
        self.slots.chunks_mut(512).nth(index)
    }

    /// When the call that lies on this one began, if that is measured.
    pub fn callee_started_ns(&mut self, key: CallKey) -> Option<u64> {
        let Above::Call(callee) = self.get(key)?.above else { return None };
        Some(self.get_mut(callee)?.running()?.started_ns)
    }

    /// Visits the open calls from `innermost` outwards, until `visit` gives a value.
    #[inline]
    pub fn search<T>(
        &mut self,
        mut innermost: CallKey,
        mut visit: impl FnMut(&mut OpenCall) -> Option<T>,
    ) -> Option<T> {
        for _ in 0..MAX_SEARCH {
            (innermost != CallKey::ROOT).then_some(())?;
            let call = self.get_mut(innermost)?;
            if let Some(found) = visit(call) {
                return Some(found);
            }
            innermost = call.parent;
        }
        None
    }

    /// Gives the innermost open call of the stack whose top is `top`.
    #[inline]
    pub fn innermost(&self, top: CallKey) -> &OpenCall {
        self.get(top).unwrap_or_else(|| self.below_ended(top))
    }

    #[cold]
    fn below_ended(&self, top: CallKey) -> &OpenCall {
        self.innermost(self.ended_tops.get(&top).copied().unwrap_or(CallKey::ROOT))
    }

    /// Gives a call to fill in and [`push`](Self::push), or to give back.
    #[inline]
    pub fn take_spare(&mut self) -> Box<OpenCall> {
        self.spare.pop().unwrap_or_else(|| self.grow())
    }

    #[cold]
    fn grow(&mut self) -> Box<OpenCall> {
        self.slots.push(None);
        self.spare.reserve(self.slots.capacity());
        OpenCall::blank(CallKey(self.slots.len() as u64 - 1))
    }

    /// Keeps a call that holds nothing for later use, under a new key so that the old finds nothing.
    #[inline(always)]
    pub fn give_back(&mut self, mut call: Box<OpenCall>) {
        call.key.0 = call.key.0.wrapping_add(1 << INDEX_BITS);
        call.state = State::Filtered;
        self.spare.push(call);
    }

    /// Opens a call in the stack whose top is `top`. Unless it is a task's, it is the new top.
    #[inline(always)]
    pub fn push(&mut self, mut call: Box<OpenCall>, top: CallKey) {
        if call.kind != Kind::Task {
            if let Some(parent) = self.get_mut(call.parent) {
                parent.above = Above::Call(call.key);
            }
            if call.parent != top {
                self.forget_ended(top);
            }
        }
        call.above = Above::Top;
        let index = index_of(call.key);
        self.slots[index] = Some(call);
    }

    #[cold]
    fn forget_ended(&mut self, top: CallKey) -> Option<CallKey> {
        self.ended_tops.remove(&top)
    }

    /// Takes a call out of its slot. To close it, [`pop`](Self::pop) or [`unlink`](Self::unlink) it next.
    #[inline]
    pub fn take(&mut self, key: CallKey) -> Option<Box<OpenCall>> {
        self.slots[index_of(key)].take_if(|call| call.key == key)
    }

    /// Takes the top of this thread's stack off it, and adds `covered_ns` to its parent's inner time.
    #[inline]
    pub fn pop(&mut self, call: &OpenCall, covered_ns: u64) {
        if let Some(parent) = self.get_mut(call.parent) {
            parent.inner_host_ns = parent.inner_host_ns.saturating_add(covered_ns);
            parent.above = Above::Top;
        }
    }

    /// The same for any other call: a task's, or one that ends out of order or on another thread.
    /// Gives the call that lay on it, if that now lies on its parent.
    pub fn unlink(&mut self, call: &OpenCall, covered_ns: u64) -> Option<CallKey> {
        if let Some(parent) = self.get_mut(call.parent) {
            parent.inner_host_ns = parent.inner_host_ns.saturating_add(covered_ns);
            match call.kind {
                Kind::Function => parent.above = Above::Top,
                Kind::Free if call.above != Above::Top => parent.above = call.above,
                Kind::Free | Kind::Task => {}
            }
        }
        match (call.kind, call.above) {
            (Kind::Free, Above::Top) => _ = self.ended_tops.insert(call.key, call.parent),
            (Kind::Free, Above::Call(inner)) => match self.get_mut(inner) {
                Some(open) => {
                    open.parent = call.parent;
                    return Some(inner);
                }
                None => _ = self.ended_tops.insert(inner, call.parent),
            },
            (_, Above::Call(inner)) => self.abandon(inner),
            _ => {}
        }
        None
    }

    /// Notes that nothing points to the stack that `key` is in any more.
    #[cold]
    pub fn abandon(&mut self, mut key: CallKey) {
        if key == CallKey::ROOT {
            return;
        }
        while let Some(&mut OpenCall { above: Above::Call(inner), .. }) = self.get_mut(key) {
            key = inner;
        }
        let top = self.forget_ended(key).unwrap_or(key);
        if let Some(call) = self.get_mut(top) {
            call.above = Above::Abandoned;
        }
    }
}

#[inline]
fn index_of(key: CallKey) -> usize {
    key.0 as usize & ((1 << INDEX_BITS) - 1)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// A thread's stack, with the calls that ought to be in it, the innermost last.
    struct Stack {
        top: CallKey,
        expected: Vec<CallKey>,
    }

    impl Stack {
        fn enter(&mut self, open: &mut OpenCalls, kind: Kind) {
            let mut call = open.take_spare();
            call.kind = kind;
            call.begin_inside(open.innermost(self.top));
            let top = std::mem::replace(&mut self.top, call.key);
            self.expected.push(call.key);
            open.push(call, top);
        }

        /// Closes a call. Only a free guard can end `elsewhere`, and a function abandons those inside it.
        fn exit(&mut self, open: &mut OpenCalls, index: usize, elsewhere: bool) -> Vec<CallKey> {
            let call = open.take(self.expected.remove(index)).unwrap();
            let is_function = call.kind == Kind::Function;
            if self.top == call.key && (is_function || !elsewhere) {
                open.pop(&call, 0);
                self.top = call.parent;
            } else {
                open.unlink(&call, 0);
                self.top = if is_function { call.parent } else { self.top };
            }
            open.give_back(call);
            if is_function { self.expected.split_off(index) } else { Vec::new() }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn calls_that_end_in_any_order_leave_their_stack_whole_and_nothing_behind(
            steps in prop::collection::vec((0..5, any::<bool>(), any::<usize>()), 1..200),
        ) {
            let mut open = OpenCalls::default();
            let mut stack = Stack { top: CallKey::ROOT, expected: Vec::new() };
            let mut abandoned = Vec::new();
            for (step, elsewhere, which) in steps {
                match step {
                    0 => stack.enter(&mut open, Kind::Function),
                    1 | 2 => stack.enter(&mut open, Kind::Free),
                    _ if stack.expected.is_empty() => {}
                    _ => {
                        let index = which % stack.expected.len();
                        let is_function = |key: &CallKey| open.get(*key).unwrap().kind == Kind::Function;
                        // A function cannot end before one that it has called.
                        let last_function = stack.expected.iter().rposition(is_function);
                        let index = last_function.filter(|_| is_function(&stack.expected[index])).unwrap_or(index);
                        abandoned.extend(stack.exit(&mut open, index, elsewhere));
                    }
                }
                let mut found = Vec::new();
                open.search(open.innermost(stack.top).key, |call| {
                    found.insert(0, call.key);
                    None::<()>
                });
                prop_assert_eq!(&found, &stack.expected);
                prop_assert!(open.ended_tops.keys().all(|&key| key == stack.top));
            }
            for key in abandoned {
                let call = open.take(key).unwrap();
                open.unlink(&call, 0);
                open.give_back(call);
            }
            open.abandon(stack.top);
            prop_assert!(open.ended_tops.is_empty());
            prop_assert_eq!(open.all().count(), 1 + stack.expected.len());
        }
    }
}
