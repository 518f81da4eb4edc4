//! The marks that warn a reader about a row's figures.

use super::waits::Waiter;
use crate::report::{Function, StreamChoice, Untimed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    Guessed,
    Sampled,
    Overlapped,
    FollowsHost,
    HostWaited,
}

impl Mark {
    pub const ALL: [Self; 5] =
        [Self::Guessed, Self::Sampled, Self::Overlapped, Self::FollowsHost, Self::HostWaited];

    pub(super) fn of(function: &Function, waiter: Option<Waiter>) -> Vec<Self> {
        // The kernels mode measures how busy the GPU was, which these marks can only infer.
        let waiter = waiter.filter(|_| function.busy_ns.is_none());
        Self::ALL.into_iter().filter(|mark| mark.applies_to(function, waiter)).collect()
    }

    fn applies_to(self, function: &Function, waiter: Option<Waiter>) -> bool {
        match self {
            Self::Guessed => function.stream == Some(StreamChoice::Guessed),
            Self::Sampled => {
                function.untimed.get(Untimed::SampledOut.key()).is_some_and(|&calls| calls > 0)
            }
            Self::Overlapped => function.memory.as_ref().is_some_and(|memory| memory.overlapped),
            Self::FollowsHost => waiter == Some(Waiter::Stream),
            Self::HostWaited => waiter == Some(Waiter::Host),
        }
    }

    pub fn symbol(self) -> char {
        match self {
            Self::Guessed => '?',
            Self::Sampled => '~',
            Self::Overlapped => '&',
            Self::FollowsHost => '^',
            Self::HostWaited => '<',
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Guessed => "guessed",
            Self::Sampled => "sampled",
            Self::Overlapped => "overlapped",
            Self::FollowsHost => "follows host",
            Self::HostWaited => "host waited",
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Guessed => {
                "nothing named the stream, so work on another is missed. Name it with the stream option."
            }
            Self::Sampled => "only some calls were timed. The total is scaled up to all of them.",
            Self::Overlapped => {
                "another thread or task was in a span meanwhile, so the memory may be partly theirs."
            }
            Self::FollowsHost => {
                "the stream had caught up with the host, so much of this GPU time may be idle time. Launch fewer, \
                 larger kernels, or a graph. A call that waits for its own work looks the same: GPU_TIMED_KERNELS=1 tells."
            }
            Self::HostWaited => {
                "its host time went by while the GPU ran earlier work, as in a synchronisation or a copy to the \
                 host. Speed up that work, not this function, or queue more before waiting."
            }
        }
    }
}
