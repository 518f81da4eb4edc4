//! What the calls around a call mean for its chance.
//!
//! A short call and the calls inside it "take turns": they are never timed together, since their
//! events would lengthen it. While it is timed, they are "kept out".

use super::lottery::Ticket;

/// A caller keeps its callees from being timed for this long at most, in case it never returns.
const LONGEST_TURN_NS: u64 = 1_000_000_000;
/// Beyond this weight, further callers take no turns, so that a deep callee keeps a fair chance.
const MOST_FOR_TURNS: f32 = 4.0;

#[derive(Clone, Copy)]
pub(crate) struct Nest {
    /// One over the chance that `every` picked all the calls around.
    pub every: f32,
    /// One over the chance that none was drawn of those that take turns with their callees.
    pub(super) turns: f32,
    /// Whether one of those was drawn, so that this call may not be timed.
    pub(super) is_kept_out: bool,
    /// The low bits of the time at which the outermost call that `every` picked began.
    pub(super) picked_ns: u32,
    pub(super) turns_end_ns: u64,
}

impl Default for Nest {
    fn default() -> Self {
        Self { every: 1.0, turns: 1.0, is_kept_out: false, picked_ns: 0, turns_end_ns: 0 }
    }
}

impl Nest {
    #[inline]
    pub(super) fn enter(&mut self, ticket: Ticket, now_ns: u64) {
        if ticket.takes_turns && self.turns < MOST_FOR_TURNS {
            if self.turns == 1.0 {
                self.turns_end_ns = now_ns + LONGEST_TURN_NS;
            }
            self.turns /= 1.0 - ticket.chance;
            self.is_kept_out |= ticket.is_drawn;
        }
    }

    /// Whether a caller's turn keeps out a call that begins now. It ends the turns if they are over.
    #[inline]
    pub(super) fn keeps_out_at(&mut self, now_ns: u64) -> bool {
        if now_ns > self.turns_end_ns {
            (self.turns, self.is_kept_out) = (1.0, false);
        }
        self.is_kept_out
    }

    /// The same for all calls whose chances depend on one enclosing call, and so on each other.
    pub(super) fn group(&self) -> u64 {
        if self.every > 1.0 { self.picked_ns.into() } else { self.turns_end_ns }
    }
}
