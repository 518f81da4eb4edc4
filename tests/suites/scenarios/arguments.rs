//! The forms in which an argument or the `stream` option can hold a real stream.

use std::{
    pin::pin,
    sync::{Arc, Mutex, MutexGuard},
    task::{Context, Waker},
};

use cudarc::driver::{CudaSlice, CudaStream, CudaView};
use gpu_timed::{StreamSource, gpu_timed, stream_of};
use gpu_timed_tests::{Gpu, Outcome, Rows, Scenario, apply, case};

fn finish(future: impl Future<Output = ()>) {
    assert!(pin!(future).poll(&mut Context::from_waker(Waker::noop())).is_ready());
}

/// Asserts that `count` rows each timed their one kernel of 1 ms, on a stream from `source`.
#[track_caller]
pub fn assert_all_timed(outcome: &Outcome, count: usize, source: &str) {
    let report = outcome.json("report.json");
    let rows = report["functions"].as_array().unwrap().iter().filter(|row| row["calls"] != 0);
    assert_eq!(rows.clone().count(), count);
    for row in rows {
        assert_eq!(row["stream"], source, "{row}");
        let name = row["name"].as_str().unwrap();
        outcome.assert_time(name, row["gpu"]["total_ns"].as_u64().unwrap(), 1_000, 1);
    }
}

/// Calls a function and an async function with this parameter. Each queues one kernel.
macro_rules! call_with {
    ($gpu:ident, $pattern:pat => $variable:ident: $ty:ty = $argument:expr) => {{
        #[gpu_timed(name = stringify!($pattern: $ty))]
        fn now(gpu: &Gpu, $pattern: $ty) {
            let _moved = $variable;
            gpu.spin_us(1_000);
        }
        #[gpu_timed(name = stringify!(async $pattern: $ty))]
        async fn later(gpu: &Gpu, $pattern: $ty) {
            let _moved = $variable;
            gpu.spin_us(1_000);
        }
        now(&$gpu, $argument);
        finish(later(&$gpu, $argument));
    }};
}

#[apply(case)]
fn an_argument_names_its_stream_in_any_wrapping() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let (stream, buffer) = (&gpu.stream, gpu.alloc_mib(1));
        let shared = Mutex::new(stream.clone());
        let _hold = gpu.hold();
        call_with!(gpu, x => x: Arc<CudaStream> = stream.clone());
        call_with!(gpu, x => x: &Arc<CudaStream> = stream);
        call_with!(gpu, x => x: &CudaStream = stream);
        call_with!(gpu, x => x: &mut &CudaStream = &mut &**stream);
        call_with!(gpu, x => x: Option<&CudaStream> = Some(stream));
        call_with!(gpu, (x, _) => x: (&CudaStream, u8) = (stream, 0));
        call_with!(gpu, x => x: MutexGuard<'_, Arc<CudaStream>> = shared.lock().unwrap());
        call_with!(gpu, x => x: Option<&CudaSlice<u8>> = Some(&buffer));
        call_with!(gpu, x => x: CudaView<'_, u8> = buffer.slice(1..));
    })
    .run();
    assert_all_timed(&outcome, 18, "argument");
}

#[apply(case)]
fn a_lent_stream_leaves_its_variable_free() {
    #[gpu_timed]
    fn swap<'a>(gpu: &Gpu, slot: &mut &'a CudaStream, mut other: &'a CudaStream) {
        std::mem::swap(slot, &mut other);
        gpu.spin_us(1_000);
    }

    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let idle = gpu.on_new_stream();
        let _hold = gpu.hold();
        swap(&gpu, &mut &*gpu.stream, &idle.stream);
    })
    .run();
    assert_all_timed(&outcome, 1, "argument");
}

/// Runs `$work` under a span on `$stream`.
macro_rules! on {
    ($stream:expr, $work:expr) => {{
        let _span = gpu_timed::span!(stringify!($stream), stream = $stream);
        $work;
    }};
}
pub(crate) use on;

#[apply(case)]
fn the_option_takes_places_references_and_temporaries() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let (lent, buffer) = (&*gpu.stream, gpu.alloc_mib(1));
        let _hold = gpu.hold();
        on!(gpu.stream, gpu.spin_us(1_000));
        on!(&gpu.stream, gpu.spin_us(1_000));
        on!(gpu.stream.clone(), gpu.spin_us(1_000));
        on!(lent, gpu.spin_us(1_000));
        on!(&lent, gpu.spin_us(1_000));
        on!(buffer.slice(1..), gpu.spin_us(1_000));
        on!(stream_of!(buffer), gpu.spin_us(1_000));
    })
    .run();
    assert_all_timed(&outcome, 7, "explicit");
}

#[apply(case)]
fn a_second_stream_among_the_arguments_marks_the_row_and_is_named() {
    struct Model(Arc<CudaStream>);
    impl StreamSource for Model {
        fn gpu_stream(&self) -> Option<gpu_timed::Stream> {
            self.0.gpu_stream()
        }
    }
    #[gpu_timed(label = case)]
    fn hand_off(model: &Model, side: &Arc<CudaStream>, lent: &CudaStream, case: &str) {
        std::hint::black_box((model, side, lent));
    }
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let (model, other) = (Model(gpu.stream.clone()), gpu.on_new_stream().stream);
        hand_off(&model, &gpu.stream, &gpu.stream, "same");
        hand_off(&model, &other, &gpu.stream, "shared");
        hand_off(&model, &gpu.stream, &other, "lent");
    })
    .run();
    let is_marked =
        |label: &str| outcome.stderr.lines().any(|line| line.contains(label) && line.contains('+'));
    assert_eq!(
        ["[same]", "[shared]", "[lent]"].map(is_marked),
        [false, true, true],
        "{}",
        outcome.stderr
    );
    let report = outcome.report();
    let notes = report.notes_of("two_streams");
    assert!(
        matches!(notes[..], [note] if note.contains("hand_off") && note.contains("`side`")),
        "{notes:?}"
    );
}
