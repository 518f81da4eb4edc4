//! Bare events, which spans are compared with.

use std::{hint::black_box, sync::LazyLock};

use cudarc::driver::{
    CudaEvent, CudaStream,
    result::event,
    sys::{self, CUevent, CUevent_flags::CU_EVENT_DEFAULT, CUresult},
};
use gpu_timed_tests::Gpu;

type ElapsedTime = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;

/// cudarc insists on the `_v2` function, which a driver older than CUDA 12.8 lacks.
// SAFETY: both functions have this signature in cuda.h, and cudarc never unloads the driver.
static ELAPSED_TIME: LazyLock<ElapsedTime> = LazyLock::new(|| unsafe {
    let find = |name: &[u8]| sys::culib().get::<ElapsedTime>(name);
    *find(b"cuEventElapsedTime_v2").or_else(|_| find(b"cuEventElapsedTime")).expect("the symbol")
});

/// The milliseconds between two finished events.
pub fn elapsed_ms(start: &CudaEvent, end: &CudaEvent) -> f32 {
    let mut ms: f32 = 0.0;
    // SAFETY: both events are alive, and the pointer is to a float.
    unsafe { ELAPSED_TIME(&raw mut ms, start.cu_event(), end.cu_event()) }
        .result()
        .expect("a time");
    ms
}

/// A new timing event, recorded on `stream`.
pub fn mark(stream: &CudaStream) -> CudaEvent {
    stream.record_event(Some(CU_EVENT_DEFAULT)).expect("an event")
}

/// One driver call, where cudarc's own `record` makes two.
pub fn record(event: &CudaEvent, stream: &CudaStream) {
    // SAFETY: the event and the stream are alive.
    unsafe { event::record(event.cu_event(), stream.cu_stream()) }.expect("a record");
}

/// Two records and one reading, on events that exist already: the least that an event timer does.
pub struct Floor<'a> {
    stream: &'a CudaStream,
    recorded: [CudaEvent; 2],
    finished: [CudaEvent; 2],
}

impl<'a> Floor<'a> {
    pub fn new(gpu: &'a Gpu) -> Self {
        let pair = || [mark(&gpu.stream), mark(&gpu.stream)];
        let floor = Self { stream: &gpu.stream, recorded: pair(), finished: pair() };
        gpu.synchronize();
        floor
    }

    pub fn around(&self, body: impl FnOnce()) {
        record(&self.recorded[0], self.stream);
        body();
        record(&self.recorded[1], self.stream);
        black_box(elapsed_ms(&self.finished[0], &self.finished[1]));
    }

    pub fn call(&self) {
        self.around(|| ());
    }
}

/// Times `body` as a program without a profiler does: two new events, and a wait for them.
pub fn by_hand(stream: &CudaStream, body: impl FnOnce()) {
    let start = mark(stream);
    body();
    let end = mark(stream);
    start.synchronize().and_then(|()| end.synchronize()).expect("the events finish");
    black_box(elapsed_ms(&start, &end));
}
