//! The stream's time for records and between kernels, its latency, and the length of its queue.

use std::time::{Duration, Instant};

use cudarc::driver::{CudaEvent, sys};
use gpu_timed_tests::Gpu;

use super::print_figure;
use crate::{
    events::{elapsed_ms, mark, record},
    rounds::median,
};

const ROUNDS: usize = 7;
/// Few enough that they fit a stream's queue with four records each.
const REPEATS: usize = 128;
const KERNEL_US: u64 = 10;
/// Long enough for the host to queue all of a round meanwhile.
const HEAD_START_US: u64 = 10_000;

pub fn measure(gpu: &Gpu) {
    queued_work(gpu);
    pairs(gpu);
    latency(gpu);
    let event = mark(&gpu.stream);
    print_figure("queue length: launches", queue_length(gpu, || gpu.spin_us(0)));
    print_figure("queue length: records", queue_length(gpu, || record(&event, &gpu.stream)));
}

fn elapsed_ns(start: &CudaEvent, end: &CudaEvent) -> f64 {
    f64::from(elapsed_ms(start, end)) * 1e6
}

/// The stream's time for each repeat of `work`, when the host is far ahead.
fn stream_ns(gpu: &Gpu, mut work: impl FnMut()) -> f64 {
    let round = |_| {
        gpu.spin_us(HEAD_START_US);
        let start = mark(&gpu.stream);
        (0..REPEATS).for_each(|_| work());
        let end = mark(&gpu.stream);
        gpu.synchronize();
        elapsed_ns(&start, &end) / REPEATS as f64
    };
    median((0..ROUNDS).map(round).collect())
}

fn queued_work(gpu: &Gpu) {
    let events = Vec::from_iter((0..4 * REPEATS).map(|_| mark(&gpu.stream)));
    let mut in_turn = events.iter().cycle();
    let mut records = |count: usize| {
        in_turn.by_ref().take(count).for_each(|event| record(event, &gpu.stream));
    };
    print_figure("device ns: a record among records", stream_ns(gpu, || records(1)));
    let kernel_ns = stream_ns(gpu, || gpu.spin_us(KERNEL_US));
    print_figure("device ns: the gap between kernels", kernel_ns - KERNEL_US as f64 * 1e3);
    for count in [1, 2, 4] {
        let with_records_ns = stream_ns(gpu, || {
            gpu.spin_us(KERNEL_US);
            records(count);
        });
        let name = format!("device ns: a record, of {count} between kernels");
        print_figure(&name, (with_records_ns - kernel_ns) / count as f64);
    }
    let untimed = gpu.context().new_event(None).expect("an event without timing");
    let with_untimed_ns = stream_ns(gpu, || {
        gpu.spin_us(KERNEL_US);
        record(&untimed, &gpu.stream);
    });
    print_figure(
        "device ns: a record without timing, between kernels",
        with_untimed_ns - kernel_ns,
    );
}

/// What a pair of events reads beyond the length of the kernel between them.
fn pairs(gpu: &Gpu) {
    let readings_ns = |body: &dyn Fn()| -> Vec<f64> {
        gpu.spin_us(HEAD_START_US);
        let pair = |_| (mark(&gpu.stream), body(), mark(&gpu.stream));
        let pairs = Vec::from_iter((0..REPEATS).map(pair));
        gpu.synchronize();
        pairs.iter().map(|(start, (), end)| elapsed_ns(start, end)).collect()
    };
    let empty = readings_ns(&|| ());
    let around_kernel = readings_ns(&|| gpu.spin_us(KERNEL_US));
    let step_ns =
        empty.iter().chain(&around_kernel).map(|ns| ns.round() as u64).fold(0, common_divisor);
    print_figure("device ns: an empty pair reads", median(empty));
    print_figure(
        "device ns: a pair adds to its kernel",
        median(around_kernel) - KERNEL_US as f64 * 1e3,
    );
    print_figure("device ns: the step of an event's clock", step_ns as f64);
}

fn common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

/// From a launch on an idle stream until the host sees the empty kernel done.
fn latency(gpu: &Gpu) {
    let round = |_| {
        gpu.synchronize();
        let start = Instant::now();
        gpu.spin_us(0);
        // SAFETY: the stream is alive.
        while unsafe { sys::cuStreamQuery(gpu.stream.cu_stream()) }
            == sys::CUresult::CUDA_ERROR_NOT_READY
        {}
        start.elapsed().as_nanos() as f64
    };
    print_figure(
        "device ns: the latency of an idle stream",
        median((0..REPEATS).map(round).collect()),
    );
}

/// How many calls return behind a long kernel before one has to wait for it.
fn queue_length(gpu: &Gpu, queue: impl Fn()) -> f64 {
    const BLOCKER: Duration = Duration::from_millis(300);
    gpu.synchronize();
    let start = Instant::now();
    gpu.spin_us(BLOCKER.as_micros() as u64);
    let returned = std::iter::repeat_with(queue).take_while(|()| start.elapsed() < BLOCKER).count();
    gpu.synchronize();
    returned as f64
}
