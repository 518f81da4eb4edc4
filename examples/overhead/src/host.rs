//! Spans in a process that has no CUDA driver, against other profilers.

use std::{hint::black_box, thread};

use gpu_timed::gpu_timed;

use crate::rounds::{Contender, heading, race, row};

const ROUNDS: usize = 201;
const CALLS: u32 = 4_096;

#[gpu_timed]
#[inline(never)]
fn annotated() {
    black_box(());
}

pub fn run() {
    against_peers();

    let spans = |calls: u32| (0..calls).for_each(|_| annotated());
    let on_two_threads = |calls: u32| {
        thread::scope(|scope| {
            scope.spawn(|| spans(calls));
            spans(calls);
        });
    };
    let [one, two] = race(
        21,
        1 << 18,
        || (),
        [
            Contender::whole("one thread", spans),
            Contender::whole("each of two threads", on_two_threads),
        ],
    );
    heading("No driver: nothing but spans", "× one");
    row(&one, &one, None);
    row(&two, &one, None);
}

#[cfg(feature = "peers")]
fn against_peers() {
    use crate::peers;

    peers::start();
    let [ours, hotpath, tracing] = race(
        ROUNDS,
        CALLS,
        // Lets hotpath's own thread catch up, outside anyone's time.
        || thread::sleep(std::time::Duration::from_millis(1)),
        [
            Contender::each("#[gpu_timed]", annotated),
            Contender::each("#[hotpath::measure]", peers::measured),
            Contender::each("#[tracing::instrument] with a timing layer", peers::instrumented),
        ],
    );
    for (peer, ratio) in [(hotpath, "× hotpath"), (tracing, "× tracing")] {
        heading("No driver: one call", ratio);
        row(&peer, &peer, None);
        row(&ours, &peer, None);
    }
}

#[cfg(not(feature = "peers"))]
fn against_peers() {
    let [ours] = race(ROUNDS, CALLS, || (), [Contender::each("#[gpu_timed]", annotated)]);
    println!("\nNo driver: {:.1} ns a call. Add `--features peers` to compare it.", ours.ns());
}
