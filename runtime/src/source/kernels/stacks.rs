//! Numbers each stack of spans, so that a launch is tied to all its callers by one integer.
//!
//! The call tree cannot do this job. It has no room for the deepest calls, it holds warm-up calls,
//! which get no work, and a replayed graph node has the callers of two of its paths.

use rustc_hash::FxHashMap;

use crate::stats::{CallPath, store::MeasurementId};

/// Beyond this many, a new stack keeps its innermost span and loses the callers.
pub(super) const MOST_STACKS: usize = 1 << 17;

/// The spans that some work belongs to. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Stack(u32);

impl Stack {
    pub(super) const EMPTY: Self = Self(0);

    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where a driver call was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    pub stack: Stack,
    /// The innermost [`measure`](crate::measure) around it.
    pub measurement: Option<MeasurementId>,
}

/// The innermost span of a stack.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub row: u32,
    pub node: Option<u16>,
    /// Whether no caller has the same row. Work counts once in each row, and once in each node.
    pub is_first_of_row: bool,
    pub is_first_of_node: bool,
    callers: Stack,
}

/// The frame of every stack but the empty one, each after its callers'.
#[derive(Clone, Default)]
pub(super) struct Frames(Vec<Frame>);

impl Frames {
    pub fn innermost(&self, stack: Stack) -> Option<&Frame> {
        self.0.get(stack.index().checked_sub(1)?)
    }

    /// From the innermost span outwards.
    pub fn walk(&self, stack: Stack) -> impl Iterator<Item = &Frame> {
        std::iter::successors(self.innermost(stack), |frame| self.innermost(frame.callers))
    }

    pub fn row(&self, stack: Stack) -> Option<u32> {
        self.innermost(stack).map(|frame| frame.row)
    }

    /// The spans that enclose both.
    pub fn common(&self, mut one: Stack, mut other: Stack) -> Stack {
        while one != other {
            let later = if one.0 > other.0 { &mut one } else { &mut other };
            *later = self.0[later.index() - 1].callers;
        }
        one
    }

    /// Every stack, in order of [`Stack::index`].
    pub fn stacks(&self) -> impl Iterator<Item = Stack> {
        (0..=self.0.len() as u32).map(Stack)
    }

    /// Brings a copy up to date.
    pub fn catch_up_with(&mut self, newer: &Self) {
        self.0.extend_from_slice(&newer.0[self.0.len()..]);
    }
}

#[derive(Default)]
pub(super) struct Stacks {
    pub frames: Frames,
    pub has_lost_callers: bool,
    pushed: FxHashMap<(Stack, u32, Option<u16>), Stack>,
}

impl Stacks {
    pub fn push(&mut self, callers: Stack, path: CallPath) -> Stack {
        let node = (path.node != CallPath::OFF_TREE).then_some(path.node);
        self.push_frame(callers, path.row, node)
    }

    fn push_frame(&mut self, mut callers: Stack, row: u32, node: Option<u16>) -> Stack {
        // A frame that only repeats its callers adds nothing, so a recursion needs few stacks.
        if let Some(top) = self.frames.innermost(callers)
            && !(top.is_first_of_row || top.is_first_of_node)
        {
            callers = top.callers;
        }
        if let Some(&known) = self.pushed.get(&(callers, row, node)) {
            return known;
        }
        if self.frames.0.len() >= MOST_STACKS && callers != Stack::EMPTY {
            self.has_lost_callers = true;
            return self.push_frame(Stack::EMPTY, row, node);
        }
        let outer = || self.frames.walk(callers);
        let is_first_of_row = outer().all(|frame| frame.row != row);
        let is_first_of_node = node.is_some() && outer().all(|frame| frame.node != node);
        self.frames.0.push(Frame { row, node, is_first_of_row, is_first_of_node, callers });
        let stack = Stack(self.frames.0.len() as u32);
        self.pushed.insert((callers, row, node), stack);
        stack
    }

    /// The spans of `outer`, and inside them those of `inner` that `except` does not have.
    pub fn join(&mut self, outer: Stack, inner: Stack, except: Stack) -> Stack {
        let is_left_out = |frame: &Frame| {
            self.frames.walk(except).any(|it| (it.row, it.node) == (frame.row, frame.node))
        };
        let inner: Vec<Frame> =
            self.frames.walk(inner).filter(|frame| !is_left_out(frame)).copied().collect();
        inner.iter().rev().fold(outer, |stack, frame| self.push_frame(stack, frame.row, frame.node))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stack_of(stacks: &mut Stacks, rows: impl IntoIterator<Item = u32>) -> Stack {
        rows.into_iter().fold(Stack::EMPTY, |stack, row| stacks.push_frame(stack, row, None))
    }

    /// The innermost row, and each row that the work counts in.
    fn rows(stacks: &Stacks, stack: Stack) -> (u32, Vec<u32>) {
        let counted = stacks.frames.walk(stack).filter(|frame| frame.is_first_of_row);
        (stacks.frames.innermost(stack).unwrap().row, counted.map(|frame| frame.row).collect())
    }

    #[test]
    fn a_deep_mutual_recursion_takes_few_stacks_and_counts_each_row_once() {
        let mut stacks = Stacks::default();
        let stack = stack_of(&mut stacks, (0..30_001).map(|depth| depth % 3));
        assert_eq!(rows(&stacks, stack), (0, vec![2, 1, 0]));
        assert!(stacks.frames.0.len() <= 6);
    }

    #[test]
    fn past_the_limit_a_stack_keeps_its_own_row_and_says_so() {
        let mut stacks = Stacks::default();
        (0..MOST_STACKS as u32).for_each(|at| _ = stack_of(&mut stacks, [at / 512, at % 512]));
        let stack = stack_of(&mut stacks, [1, 2, 999]);
        assert_eq!((rows(&stacks, stack), stacks.has_lost_callers), ((999, vec![999]), true));
    }
}
