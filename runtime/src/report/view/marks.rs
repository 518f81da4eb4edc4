//! The marks that warn a reader about a row's figures.

use super::waits::Waiter;
use crate::report::{Function, StreamChoice, Times, Untimed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    Guessed,
    Sampled,
    Overlapped,
    FollowsHost,
    HostWaited,
    TwoStreams,
}

impl Mark {
    pub const ALL: [Self; 6] = [
        Self::Guessed,
        Self::Sampled,
        Self::Overlapped,
        Self::FollowsHost,
        Self::HostWaited,
        Self::TwoStreams,
    ];

    pub(super) fn of(function: &Function, waiter: Option<Waiter>) -> Vec<Self> {
        // The kernels mode measures how busy the GPU was, which these marks can only infer.
        let waiter = waiter.filter(|_| function.busy_ns.is_none());
        Self::ALL.into_iter().filter(|mark| mark.applies_to(function, waiter)).collect()
    }

    fn applies_to(self, function: &Function, waiter: Option<Waiter>) -> bool {
        match self {
            Self::Guessed => function.stream == Some(StreamChoice::Guessed),
            Self::Sampled => {
                let has_estimated_self = |times: &Times| {
                    times
                        .estimated
                        .as_ref()
                        .is_some_and(|it| it.self_ns.abs_diff(times.self_ns) > times.total_ns / 100)
                };
                function.untimed_for(Untimed::SampledOut) > 0
                    || function.gpu.iter().chain(&function.host).any(has_estimated_self)
            }
            Self::Overlapped => function.memory.as_ref().is_some_and(|memory| memory.overlapped),
            Self::FollowsHost => waiter == Some(Waiter::Stream),
            Self::HostWaited => waiter == Some(Waiter::Host),
            Self::TwoStreams => function.other_stream.is_some(),
        }
    }

    pub fn symbol(self) -> char {
        match self {
            Self::Guessed => '?',
            Self::Sampled => '~',
            Self::Overlapped => '&',
            Self::FollowsHost => '^',
            Self::HostWaited => '<',
            Self::TwoStreams => '+',
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Guessed => "guessed",
            Self::Sampled => "sampled",
            Self::Overlapped => "overlapped",
            Self::FollowsHost => "follows host",
            Self::HostWaited => "host waited",
            Self::TwoStreams => "two streams",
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
            Self::TwoStreams => "its arguments name two streams. Only the first was timed.",
        }
    }
}
