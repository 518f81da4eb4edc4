//! `stream_of!` on NVIDIA's cuda-core, whose streams are cutile's too. Run it with `cargo simulate`.

use std::sync::Arc;

use cuda_core::{Context, Stream, launch_kernel_on_stream};
use gpu_timed::{gpu_timed, measure, report::StreamChoice, stream_of};

/// It is given the last share of the stream and of the context, and drops them before its span ends.
#[gpu_timed(stream = stream_of!(stream))]
fn consume(stream: Arc<Stream>) {
    let ptx = include_str!("../kernels/spin.ptx");
    let module = stream.context().load_module_from_ptx_src(ptx).unwrap();
    let spin = module.load_function("spin").unwrap();
    let mut ns: u64 = 200_000_000;
    let mut arguments = [(&raw mut ns).cast()];
    // SAFETY: `spin` takes one `u64` and touches no memory.
    unsafe { launch_kernel_on_stream(&spin, (1, 1, 1), (1, 1, 1), 0, &stream, &mut arguments) }
        .unwrap();
    drop(stream);
}

#[test]
fn a_call_is_timed_on_its_stream_which_the_span_keeps_alive() {
    let stream = Context::new(0).unwrap().new_stream().unwrap();
    let ((), report) = measure(|| consume(stream));
    let row = report.function("consume").unwrap();
    assert_eq!(row.stream, Some(StreamChoice::Explicit));
    // The stream is non-blocking, so no other would show the kernel.
    assert!(row.gpu.as_ref().unwrap().total_ns > 199_000_000, "{row:?}");
    assert!(report.notes.iter().all(|note| note.kind == "no_pool"), "{:?}", report.notes);
}
