//! Each option reaches the runtime, and an `impl` block hands its own down.

use std::cell::Cell;

use gpu_timed::{gpu_timed, gpu_timed as renamed, span};

use crate::{
    calls, rows,
    shapes::{block_on, pause},
};

fn labels(name: &str) -> Vec<(String, u64)> {
    let label = |row: gpu_timed::report::Function| (row.label.unwrap_or_default(), row.calls);
    let mut labels: Vec<_> = rows(name).into_iter().map(label).collect();
    labels.sort();
    labels
}

#[test]
fn a_label_splits_the_row() {
    #[gpu_timed(name = "labelled", label = *phase)]
    fn step(phase: &str) {}

    #[gpu_timed(name = "labelled later", label = format_args!("{rows}x{columns}"))]
    async fn later((rows, mut columns): (u8, u8)) -> u8 {
        columns += 1;
        columns
    }

    ["decode", "prefill", "decode"].into_iter().for_each(step);
    assert_eq!(labels("labelled"), [("decode".into(), 2), ("prefill".into(), 1)]);
    assert_eq!(block_on(later((2, 3))), 4);
    assert_eq!(labels("labelled later"), [("2x3".into(), 1)]);
}

#[test]
fn an_option_that_uses_a_pattern_may_return_early() {
    #[gpu_timed(name = "returns early", label = layer?)]
    async fn step((layer, _): (Option<u8>, u8)) -> Option<u8> {
        Some(7)
    }

    assert_eq!([None, Some(1)].map(|layer| block_on(step((layer, 0)))), [None, Some(7)]);
    assert_eq!(labels("returns early"), [("1".into(), 1)]);
}

#[test]
fn an_option_that_uses_a_pattern_may_await() {
    async fn later(rows: u8) -> u8 {
        pause().await;
        rows
    }

    #[gpu_timed(name = "awaits", flops = later(rows).await)]
    async fn step((rows, _): (u8, u8)) -> u8 {
        rows
    }

    assert_eq!(block_on(step((3, 0))), 3);
    assert_eq!(rows("awaits")[0].host.as_ref().map(|host| host.count), Some(1));
}

#[test]
fn counts_are_integers_of_any_type() {
    const EVERY: usize = 4;
    for _ in 0..10 {
        drop(span!("sampled", every = EVERY, skip_first = 2_i8));
    }
    let row = &rows("sampled")[0];
    assert_eq!((row.calls, row.untimed["warmup"], row.untimed["sampled_out"]), (10, 2, 6));
}

#[test]
fn each_expression_is_evaluated_once_as_the_call_starts() {
    fn count(evaluations: &Cell<u8>) -> u8 {
        evaluations.replace(evaluations.get() + 1)
    }

    #[gpu_timed(label = count(n), flops = count(n), bytes = count(n), memory = count(n) > 0)]
    async fn work(n: &Cell<u8>) -> u8 {
        n.get()
    }
    let evaluations = Cell::new(0);
    let future = work(&evaluations);
    assert_eq!(evaluations.get(), 0);
    assert_eq!((block_on(future), evaluations.get()), (4, 4));
}

#[test]
fn plain_integers_are_not_squeezed_into_i32() {
    drop(span!("large", flops = 2 * 4096 * 4096 * 4096, bytes = 1 << 40, every = 5_000_000_000));
    assert_eq!(calls("large"), 1);
}

struct Block(&'static str);

#[gpu_timed(label = self.0, skip_first = 1)]
impl Block {
    fn new() -> Self {
        Self("block")
    }

    fn plain(&self) {}

    #[renamed(label = "own")]
    fn relabelled(&self) {}

    #[gpu_timed(skip)]
    fn skipped(&self) {}

    #[cfg_attr(test, renamed(skip))]
    fn skipped_in_tests(&self) {}
}

#[test]
fn methods_inherit_what_they_do_not_set() {
    let block = Block::new();
    block.plain();
    block.relabelled();
    block.skipped();
    block.skipped_in_tests();

    let mut seen = gpu_timed::snapshot().functions;
    seen.retain(|row| row.name.starts_with("attribute::options::Block::"));
    seen.sort_by_key(|row| row.line);
    let labels: Vec<_> = seen.iter().map(|row| row.label.as_deref()).collect();
    assert_eq!(labels, [None, Some("block"), Some("own")]);
    assert!(seen.iter().all(|row| row.calls == 1 && row.untimed["warmup"] == 1));
}
