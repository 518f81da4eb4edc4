//! What the toolkit's tests share.

use std::time::Duration;

use cudarc::driver::{CudaGraph, sys};
use gpu_timed_tests::{Gpu, simulator};

/// Compiled out, a span's guard is empty.
pub const SPANS_RECORD: bool = size_of::<gpu_timed::Span>() > 0;

/// Within 1%, plus 10 µs on hardware.
#[track_caller]
pub fn assert_us(measured: impl Into<Option<Duration>>, true_us: u64) {
    let (measured, truth) = (measured.into().expect("a time"), Duration::from_micros(true_us));
    let slack = Duration::from_micros(if simulator::is_present() { 0 } else { 10 });
    assert!(measured.abs_diff(truth) <= truth / 100 + slack, "{measured:?} for {truth:?}");
}

/// Runs `work` in a capture, which must survive it.
#[track_caller]
pub fn captured(gpu: &Gpu, work: impl FnOnce()) -> CudaGraph {
    gpu.stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
    gpu.spin_us(1);
    work();
    gpu.stream.end_capture(sys::CUgraphInstantiate_flags(0)).unwrap().unwrap()
}
