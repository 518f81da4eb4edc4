//! How long does a `peek()` on another thread hold up a span?

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::rounds::Timing;

const PEEKS: usize = 201;

/// Each round is the longest that `span` took during one peek.
pub fn longest_span(span: impl Fn()) -> Timing {
    let during_one_peek = |_| {
        thread::scope(|scope| {
            let peek = scope.spawn(gpu_timed::peek);
            let mut longest = Duration::ZERO;
            while !peek.is_finished() {
                let start = Instant::now();
                span();
                longest = longest.max(start.elapsed());
            }
            longest.as_nanos() as f64
        })
    };
    Timing {
        name: "the longest span during another thread's peek()",
        rounds: (0..PEEKS).map(during_one_peek).collect(),
        driver_calls: None,
    }
}
