//! Where a call's work goes: the outcome of the choice of stream.

use std::num::NonZeroU64;

use crate::{
    driver::StreamId,
    report::{StreamChoice, Untimed},
    source::contexts::TrackedContext,
    stream::StreamOwner,
};

/// Names a call in one recorder, and no later call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CallKey(pub(super) NonZeroU64);

pub(super) struct Target {
    pub choice: Option<StreamChoice>,
    pub context: Option<&'static TrackedContext>,
    /// The stream to time on, or why there is none.
    pub stream: Result<StreamId, Untimed>,
    /// With neither an owner nor a loan, the stream is kept alive by its context, or by the promise
    /// made to `Stream::from_raw`.
    pub owner: Option<StreamOwner>,
    pub loan: Loan,
    /// The call's values are not on a GPU, so the calls inside it make no guess either.
    pub stays_on_host: bool,
}

/// Whose borrow keeps a target's stream alive.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Loan {
    None,
    /// That of this call's guard.
    Own,
    /// That of an enclosing call's guard.
    From(CallKey),
}

impl Target {
    pub const NO_DEVICE: Self = Self {
        choice: None,
        context: None,
        stream: Err(Untimed::NoDevice),
        owner: None,
        loan: Loan::None,
        stays_on_host: false,
    };

    /// Whether the program chose the stream, for this call or for one around it.
    #[inline]
    pub fn is_named(&self) -> bool {
        self.choice.is_some_and(|choice| choice != StreamChoice::Guessed)
    }

    /// A stream that was only guessed is guessed again inside, so that those rows are marked too. A
    /// call that was open at a shutdown has lost its stream.
    #[inline]
    pub fn can_be_inherited(&self) -> bool {
        self.is_named() && self.stream != Err(Untimed::NoDevice)
    }

    /// A copy that holds no stream and no context.
    #[inline]
    pub fn without_stream(&self) -> Self {
        Self { choice: self.choice, ..Self::NO_DEVICE }
    }

    #[inline]
    pub fn device(&self) -> Option<u32> {
        self.context.map(|context| context.device)
    }
}
