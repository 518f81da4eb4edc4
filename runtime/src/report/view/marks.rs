//! The marks that warn a reader about a row's figures.

use super::waits::Waiter;
use crate::report::{Function, StreamChoice, Times, Untimed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    pub symbol: char,
    pub name: &'static str,
    pub meaning: &'static str,
}

impl Mark {
    pub const GUESSED: Self = Self {
        symbol: '?',
        name: "guessed",
        meaning: "nothing named the stream, so work on another is missed. Name it with the stream option.",
    };
    pub const SAMPLED: Self = Self {
        symbol: '~',
        name: "sampled",
        meaning: "only some calls were timed, so times are estimates. A total is within 5%, or its ±, 19 times in 20.",
    };
    const OVERLAPPED: Self = Self {
        symbol: '&',
        name: "overlapped",
        meaning: "another thread or task was in a span meanwhile, so the memory may be partly theirs.",
    };
    pub const FOLLOWS_HOST: Self = Self {
        symbol: '^',
        name: "follows host",
        meaning: "the stream had caught up with the host, so much of this GPU time may be idle. GPU_TIMED_KERNELS=1 tells.",
    };
    pub const HOST_WAITED: Self = Self {
        symbol: '<',
        name: "host waited",
        meaning: "its host time went by while the GPU ran earlier work, as in a synchronisation or a copy to the host.",
    };
    pub const SHARED_STREAM: Self = Self {
        symbol: '*',
        name: "shared stream",
        meaning: "other calls used its stream meanwhile, so its time there holds their work too. The whole counts it once.",
    };
    const TWO_STREAMS: Self = Self {
        symbol: '+',
        name: "two streams",
        meaning: "its arguments name two streams. Only the first was timed.",
    };

    /// Every mark, and whether the row has it.
    pub fn all(row: &Function, waiter: Option<Waiter>) -> [(Self, bool); 7] {
        // A trace measures how busy the GPU was, which two of these marks can only infer.
        let waiter = waiter.filter(|_| row.traced().is_none_or(|it| it.calls == 0));
        let has_estimated_self = |times: &Times| {
            let self_ns = times.estimated.as_ref().map_or(times.self_ns, |it| it.self_ns);
            self_ns.abs_diff(times.self_ns) > times.total_ns / 100
        };
        let is_sampled = row.untimed_for(Untimed::SampledOut) > 0
            || row.gpu.iter().chain(&row.host).any(has_estimated_self);
        [
            (Self::GUESSED, row.stream == Some(StreamChoice::Guessed) && row.gpu.is_some()),
            (Self::SAMPLED, is_sampled),
            (Self::OVERLAPPED, row.memory.as_ref().is_some_and(|memory| memory.overlapped)),
            (Self::FOLLOWS_HOST, waiter == Some(Waiter::Stream)),
            (Self::HOST_WAITED, waiter == Some(Waiter::Host)),
            (Self::SHARED_STREAM, row.shared_calls > 0),
            (Self::TWO_STREAMS, row.other_stream.is_some()),
        ]
    }
}
