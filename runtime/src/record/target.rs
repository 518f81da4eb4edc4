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

#[derive(Clone)]
pub(super) struct Target {
    pub choice: Option<StreamChoice>,
    pub context: Option<&'static TrackedContext>,
    /// The stream to time on, or why there is none.
    pub stream: Result<StreamId, Untimed>,
    pub ownership: StreamOwnership,
    /// The call's values are not on a GPU, so the calls inside it make no guess either.
    pub stays_on_host: bool,
}

/// What keeps a target's stream alive.
#[derive(Clone)]
pub(super) enum StreamOwnership {
    /// The context, or the promise made to `Stream::from_raw`.
    Elsewhere,
    Shared {
        _owner: StreamOwner,
    },
    /// The borrow that this call's guard holds.
    Lent,
    /// The borrow that an enclosing call's guard holds.
    LentBy(CallKey),
}

impl From<Option<StreamOwner>> for StreamOwnership {
    #[inline]
    fn from(owner: Option<StreamOwner>) -> Self {
        owner.map_or(Self::Elsewhere, |owner| Self::Shared { _owner: owner })
    }
}

impl Target {
    pub const NO_DEVICE: Self = Self {
        choice: None,
        context: None,
        stream: Err(Untimed::NoDevice),
        ownership: StreamOwnership::Elsewhere,
        stays_on_host: false,
    };

    /// Whether the program chose the stream, for this call or for one around it.
    #[inline]
    pub fn is_named(&self) -> bool {
        self.choice.is_some_and(|choice| choice != StreamChoice::Guessed)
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
