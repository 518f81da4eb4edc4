//! Single spans on a GPU or on the simulator, against the least that any event timer must do.

use std::{hint::black_box, sync::Arc, thread};

use cudarc::driver::CudaStream;
use gpu_timed::{Parent, gpu_timed};
use gpu_timed_tests::Gpu;

use crate::{
    events::{Floor, by_hand},
    rounds::{Contender, heading, race, row},
};

const ROUNDS: usize = 301;
/// Few enough that a stream's queue does not fill, and a whole number of a recorder's batches.
const CALLS: u32 = 384;

// These allow a span about 250, 500 and 75 ns of its own, against an H100's floor of 1.93 µs.
const TIME_TARGET: f64 = 1.13;
const PEAKS_TARGET: f64 = 1.26;
const SAMPLED_OUT_TARGET: f64 = 0.04;

#[gpu_timed(memory = false)]
#[inline(never)]
fn time_only(stream: &Arc<CudaStream>) {
    black_box(stream);
}

#[gpu_timed(memory = false, label = layer)]
#[inline(never)]
fn labelled(stream: &Arc<CudaStream>, layer: u32) {
    black_box(stream);
}

#[gpu_timed(memory = false)]
#[inline(never)]
fn guessed() {
    black_box(());
}

#[gpu_timed]
#[inline(never)]
fn with_peaks(stream: &Arc<CudaStream>, body: impl FnOnce()) {
    black_box(stream);
    body();
}

#[gpu_timed(every = 1 << 40)]
#[inline(never)]
fn sampled_out(stream: &Arc<CudaStream>) {
    black_box(stream);
}

#[gpu_timed(skip_first = u64::MAX)]
#[inline(never)]
fn warming_up(stream: &Arc<CudaStream>) {
    black_box(stream);
}

pub fn run() {
    let gpu = Gpu::new();
    let _weights = gpu.alloc_mib(64);
    single_calls(&gpu);
    two_threads(&gpu);
    handing_over(&gpu);
    per_thread_stream(&gpu.on_per_thread_stream());
    assert_all_timed();
}

/// A cheap span proves nothing if it was cheap by going untimed.
pub fn assert_all_timed() {
    for row in gpu_timed::snapshot().functions.iter().filter(|row| row.calls > 0) {
        let timed = row.gpu.as_ref().map_or(0, |gpu| gpu.count);
        let expected = match row.name.rsplit("::").next() {
            Some("sampled_out") => 1,
            Some("warming_up") => 0,
            _ => row.calls,
        };
        assert_eq!(timed, expected, "{}: {:?}", row.name, row.untimed);
    }
}

fn single_calls(gpu: &Gpu) {
    let (stream, bare) = (&gpu.stream, Floor::new(gpu));
    let temporary = || drop(gpu.alloc_mib(1));
    let mut layer: u32 = 0;
    let [floor, time, label, guess, peaks, body, new_peaks, sampled, off, hand] = race(
        ROUNDS,
        CALLS,
        || gpu.synchronize(),
        [
            Contender::each("the floor: two records and one reading", || bare.call()),
            Contender::each("a span, memory = false", || time_only(stream)),
            Contender::each("a span, memory = false, with one of 32 labels", || {
                layer = (layer + 1) % 32;
                labelled(stream, layer);
            }),
            Contender::each("a span, memory = false, stream guessed", guessed),
            Contender::each("a span with memory peaks", || with_peaks(stream, || ())),
            Contender::each("a temporary buffer", temporary),
            Contender::each("a span with memory peaks, each setting a new mark", || {
                with_peaks(stream, temporary)
            }),
            Contender::each("a sampled-out call", || sampled_out(stream)),
            Contender::whole("turned off at run time", |calls| {
                gpu_timed::set_enabled(false);
                (0..calls).for_each(|_| time_only(stream));
                gpu_timed::set_enabled(true);
            }),
            Contender::each("by hand: two new cudarc events and elapsed_ms", || {
                by_hand(stream, || ())
            }),
        ],
    );
    heading("One call, on a created stream", "× floor");
    row(&floor, &floor, None);
    row(&time, &floor, Some(TIME_TARGET));
    row(&label, &floor, None);
    row(&guess, &floor, None);
    row(&peaks, &floor, Some(PEAKS_TARGET));
    row(&new_peaks.less(&body), &floor, Some(PEAKS_TARGET));
    row(&sampled, &floor, Some(SAMPLED_OUT_TARGET));
    row(&off, &floor, None);
    row(&hand, &floor, None);
}

fn handing_over(gpu: &Gpu) {
    let stream = &gpu.stream;
    let _span = gpu_timed::span!("parent", stream = stream);
    let [counted, sampled, handed] = race(
        ROUNDS,
        CALLS,
        || (),
        [
            Contender::each("two calls that are only counted, as warm-up", || {
                warming_up(stream);
                warming_up(stream);
            }),
            Contender::each("two sampled-out calls", || {
                sampled_out(stream);
                sampled_out(stream);
            }),
            Contender::each("Parent::current and scope", || {
                black_box(Parent::current()).scope(|| black_box(()));
            }),
        ],
    );
    heading("Handing work over", "× counted");
    row(&counted, &counted, None);
    row(&sampled, &counted, None);
    row(&handed, &counted, Some(1.0));
}

fn per_thread_stream(gpu: &Gpu) {
    let bare = Floor::new(gpu);
    let [floor, time, peaks] = race(
        ROUNDS,
        CALLS,
        || gpu.synchronize(),
        [
            Contender::each("the floor", || bare.call()),
            Contender::each("a span, memory = false", || time_only(&gpu.stream)),
            Contender::each("a span with memory peaks", || with_peaks(&gpu.stream, || ())),
        ],
    );
    heading("One call, on the per-thread stream that candle uses", "× floor");
    row(&time, &floor, Some(TIME_TARGET));
    row(&peaks, &floor, Some(PEAKS_TARGET));
}

fn two_threads(gpu: &Gpu) {
    let gpus = [gpu.on_new_stream(), gpu.on_new_stream()];
    let on_both = |name: &'static str, work: fn(&Gpu, u32)| {
        let gpus = &gpus;
        Contender::whole(name, move |calls| {
            thread::scope(|scope| {
                for gpu in gpus {
                    scope.spawn(move || work(gpu, calls / 2));
                }
            });
        })
    };
    let floors = |gpu: &Gpu, calls: u32| {
        let bare = Floor::new(gpu);
        (0..calls).for_each(|_| bare.call());
    };
    let spans = |gpu: &Gpu, calls: u32| (0..calls).for_each(|_| time_only(&gpu.stream));
    let [floor, time] = race(
        21,
        16_384,
        || gpus.iter().for_each(Gpu::synchronize),
        [on_both("the floor", floors), on_both("a span, memory = false", spans)],
    );
    heading("Two threads at once, each on its own stream", "× floor");
    row(&floor, &floor, None);
    row(&time, &floor, None);
}
