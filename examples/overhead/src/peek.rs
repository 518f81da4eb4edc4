//! How long does a `peek()` on another thread hold up a span?

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::rounds::median;

const PEEKS: usize = 201;

/// The median, over many peeks, of the longest that `span` took during one.
pub fn longest_span_ns(span: impl Fn()) -> f64 {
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
    median((0..PEEKS).map(during_one_peek).collect())
}
