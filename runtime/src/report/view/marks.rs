//! The marks that warn a reader about a row's figures.

use super::Clock;
use crate::report::{Function, StreamChoice, Untimed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    Guessed,
    Sampled,
    Overlapped,
    FollowsHost,
}

impl Mark {
    pub const ALL: [Self; 4] = [Self::Guessed, Self::Sampled, Self::Overlapped, Self::FollowsHost];

    pub fn of(function: &Function) -> Vec<Self> {
        Self::ALL.into_iter().filter(|mark| mark.applies_to(function)).collect()
    }

    fn applies_to(self, function: &Function) -> bool {
        match self {
            Self::Guessed => function.stream == Some(StreamChoice::Guessed),
            Self::Sampled => {
                function.untimed.get(Untimed::SampledOut.key()).is_some_and(|&calls| calls > 0)
            }
            Self::Overlapped => function.memory.as_ref().is_some_and(|memory| memory.overlapped),
            Self::FollowsHost => match Clock::BOTH.map(|clock| clock.times(function)) {
                [Some(gpu), Some(host)] => gpu.mean_ns.abs_diff(host.mean_ns) < gpu.mean_ns / 10,
                _ => false,
            },
        }
    }

    pub fn symbol(self) -> char {
        match self {
            Self::Guessed => '?',
            Self::Sampled => '~',
            Self::Overlapped => '&',
            Self::FollowsHost => '^',
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Guessed => "guessed",
            Self::Sampled => "sampled",
            Self::Overlapped => "overlapped",
            Self::FollowsHost => "follows host",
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
                "GPU time is within 10% of host time. The GPU is waiting on the host, or the host on the GPU."
            }
        }
    }
}
