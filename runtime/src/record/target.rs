//! Where a call's work goes: the outcome of the choice of stream.

use crate::{
    driver::StreamId,
    report::{StreamChoice, Untimed},
    source::contexts::TrackedContext,
    stats::{CallKey, ThreadId},
};

#[derive(Clone, Copy)]
pub(super) struct Target {
    pub choice: Option<StreamChoice>,
    pub context: Option<&'static TrackedContext>,
    /// The stream to time on, or why there is none.
    pub stream: Result<StreamId, Untimed>,
    pub loan: Loan,
    /// The call's values are not on a GPU, so the calls inside it make no guess either.
    pub stays_on_host: bool,
}

/// Whose borrow keeps a target's stream alive.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Loan {
    /// Nobody's. The call owns a share of the stream, or else its context keeps it alive, or the
    /// promise made to `Stream::from_raw`.
    None,
    /// That of this call's guard. The calls inside may use the stream on this thread, for now.
    Own { lent_to: Option<ThreadId> },
    /// That of an enclosing call's guard.
    From(CallKey),
    /// Nobody's, but the stream is a raw one in a scope. It is trusted only while this parent is open.
    WhileOpen(CallKey),
}

impl Target {
    pub const NO_DEVICE: Self = Self {
        choice: None,
        context: None,
        stream: Err(Untimed::NoDevice),
        loan: Loan::None,
        stays_on_host: false,
    };

    /// Whether the program chose the stream, for this call or for one around it.
    #[inline]
    pub fn is_named(&self) -> bool {
        self.choice.is_some_and(|choice| choice != StreamChoice::Guessed)
    }

    /// Whether both have a stream, and not the same one.
    #[inline]
    pub fn differs_from(&self, other: &Self) -> bool {
        matches!((self.stream, other.stream), (Ok(own), Ok(others)) if own != others)
    }

    /// A stream that was only guessed is guessed again inside, so that those rows are marked too. A
    /// call that was open at a shutdown has lost its stream.
    #[inline]
    pub fn can_be_inherited(&self) -> bool {
        self.is_named() && !matches!(self.stream, Err(Untimed::NoDevice))
    }
}
