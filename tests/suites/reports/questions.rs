//! Programs like those of a new user, whose table at exit must answer the question.

use std::{sync::Arc, thread::sleep, time::Duration};

use cudarc::driver::{CudaGraph, CudaSlice, DriverError, sys};
use gpu_timed::{Stream, StreamSource, gpu_timed, span};
use gpu_timed_tests::{Gpu, Outcome, Scenario, Setting, apply, case};

use crate::desk::{Desk, assert_says, lines_of, unwrapped};

const GIB: u64 = 1 << 30;

/// It owns its memory, and so frees all of it as an error or a panic passes through.
#[gpu_timed(name = "generate", stream = gpu.stream)]
fn generate(gpu: &Gpu, panics: bool) -> Result<(), DriverError> {
    let _weights = {
        let _span = span!("load_weights");
        gpu.alloc_mib(40 << 10)
    };
    let mut cache: Vec<CudaSlice<u8>> = Vec::new();
    for token in 1.. {
        let _step = span!("step");
        for layer in 0..4 {
            // What it returns adds up to far more than the cache, and is freed at once.
            let _activations = {
                let _span = span!("attention", label = layer);
                cache.push({
                    let _span = span!("append", label = layer);
                    gpu.alloc_mib(256)
                });
                gpu.alloc_mib(1 << 10)
            };
        }
        let _span = span!("logits");
        let size = if token < 29 { 1 << 20 } else { 12 << 30 };
        // SAFETY: nothing reads the buffer.
        let logits = unsafe { gpu.stream.alloc::<u8>(size) };
        if panics { drop(logits.expect("logits")) } else { drop(logits?) }
    }
    Ok(())
}

fn run_out_of_memory(panics: bool) -> String {
    let program = |panics: bool| {
        if generate(&Gpu::new(), panics).is_err() {
            std::process::exit(1);
        }
    };
    let scenario = Scenario::with(panics, program).set(Setting::DeviceBytes(80 * GIB));
    scenario.run_to_status(if panics { 101 } else { 1 }).stderr.clone()
}

#[apply(case)]
fn running_out_of_memory_names_what_holds_it_and_where_it_failed() {
    for panics in [true, false] {
        let text = run_out_of_memory(panics);
        let peak = "Memory peak: 70.0 GiB (87.5% of the device's 80.0 GiB), set in generate > step > attention [3]\n";
        assert!(text.contains(peak), "{text}");
        assert_says(&text, &["1.00 GiB a step, over 29 calls of step. It may come from"]);
        assert_eq!(text.contains("A panic unwound: generate > step > logits\n"), panics, "{text}");
    }
}

#[apply(case)]
fn a_span_that_runs_during_an_unwind_did_not_panic() {
    struct Cleanup;
    impl Drop for Cleanup {
        fn drop(&mut self) {
            drop(span!("cleanup"));
        }
    }
    let program = || {
        for _ in 0..3 {
            let _serve = span!("serve");
            let _ = std::panic::catch_unwind(|| {
                let _request = span!("request");
                let _cleanup = Cleanup;
                panic!("a bad request");
            });
        }
    };
    let outcome = Scenario::new(program).simulated().run();
    assert_eq!(
        lines_of(&outcome.stderr, "A panic"),
        [["A panic unwound: serve > request (3 times)"]]
    );
}

struct Engine<const NAMES_STREAM: bool>(Gpu);

impl StreamSource for Engine<true> {
    fn gpu_stream(&self) -> Option<Stream> {
        self.0.stream.gpu_stream()
    }
}

macro_rules! engine {
    ($names_stream:literal) => {
        #[gpu_timed]
        impl Engine<$names_stream> {
            fn launch(&self, us: u64) {
                self.0.spin_us(us);
            }

            fn wait(&self) {
                self.0.synchronize();
            }
        }
    };
}
engine!(false);
engine!(true);

fn above_the_table(outcome: &Outcome) -> String {
    unwrapped(outcome.stderr.split_once("GPU time: ").expect("a table").0)
}

#[apply(case)]
fn a_backwards_table_says_so_and_the_fix_that_it_gives_works() {
    let guessed = Scenario::new(|| {
        let engine = Engine::<false>(Gpu::new());
        (0..3).for_each(|_| (engine.launch(100_000), engine.wait()).1);
    });
    let warning = above_the_table(&guessed.simulated().run());
    assert!(warning.contains("`impl gpu_timed::StreamSource for Engine`"), "{warning}");

    let fixed = Scenario::new(|| {
        let engine = Engine::<true>(Gpu::new());
        (0..3).for_each(|_| (engine.launch(100_000), engine.wait()).1);
    });
    let outcome = fixed.simulated().run();
    assert!(!outcome.stderr.contains("Warning"));
    assert!(outcome.stderr.find("::launch") < outcome.stderr.find("::wait"));
}

#[apply(case)]
fn another_cudarcs_stream_a_graph_and_no_argument_each_get_their_own_fix() {
    #[gpu_timed]
    fn with_old_stream(_size: usize, stream: &Arc<cudarc_017::driver::CudaStream>) {
        stream.synchronize().unwrap();
    }
    #[gpu_timed]
    fn replay(graph: &CudaGraph) {
        graph.launch().unwrap();
    }
    let old_stream = || {
        with_old_stream(1, &cudarc_017::driver::CudaContext::new(0).unwrap().new_stream().unwrap());
    };
    let graph = || {
        let gpu = Gpu::new();
        gpu.stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        gpu.spin_us(100);
        let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        replay(&gpu.stream.end_capture(flags).unwrap().unwrap());
    };
    let block = || {
        let gpu = Gpu::new();
        let _span = span!("block");
        gpu.spin_us(100);
    };
    let cases: [(fn(), &str); 3] =
        [(old_stream, "stream_of!"), (graph, "`CudaGraph`"), (block, "GPU_TIMED_KERNELS=1")];
    for (program, advice) in cases {
        let warning = above_the_table(&Scenario::new(program).simulated().run());
        assert!(warning.contains(advice), "{warning}");
    }
}

#[apply(case)]
fn an_attribute_on_main_alone_is_told_what_to_do() {
    #[gpu_timed]
    fn main() {
        Gpu::new().spin_us(100);
    }
    let text = unwrapped(&Scenario::new(main).simulated().run().stderr);
    assert!(
        text.contains("annotate the functions that it calls") && !text.contains("did not start"),
        "{text}"
    );
}

/// The `marks` of the rows with these names, as CSV spells them.
fn marks<const N: usize>(outcome: &Outcome, names: [&str; N]) -> [String; N] {
    let csv =
        Desk::new().write("a.json", outcome.file("report.json")).stdout("show a.json --format csv");
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let rows =
        Vec::from_iter(reader.deserialize::<std::collections::HashMap<String, String>>().flatten());
    names.map(|name| rows.iter().find(|row| row["name"] == name).expect(name)["marks"].clone())
}

#[apply(case)]
fn a_slow_host_is_marked_though_the_means_differ() {
    let program = || {
        let gpu = Gpu::new();
        for _ in 0..20 {
            let span = span!("step", stream = gpu.stream);
            sleep(Duration::from_millis(6));
            gpu.spin_us(2_000);
            drop(span);
            gpu.synchronize();
        }
    };
    assert_eq!(marks(&Scenario::new(program).simulated().run(), ["step"]), ["follows host"]);
}

#[apply(case)]
fn a_full_queue_on_a_busy_gpu_is_not_marked() {
    let program = || {
        let gpu = Gpu::new();
        let _run = span!("run", stream = gpu.stream);
        for _ in 0..100 {
            let _step = span!("step");
            for _ in 0..4 {
                let _layer = span!("layer");
                gpu.spin_us(5_000);
            }
        }
    };
    let outcome = Scenario::new(program).set(Setting::Queue(Some(96))).run();
    let step = outcome.row("step");
    let [gpu_ns, host_ns] = [step.gpu, step.host].map(|times| times.unwrap().mean_ns);
    assert!(host_ns > gpu_ns / 2, "the queue must hold the host up");
    assert_eq!(marks(&outcome, ["run", "step", "layer"]), [""; 3]);
}

#[apply(case)]
fn a_function_that_waits_for_earlier_work_has_a_mark_of_its_own() {
    let program = || {
        let gpu = Gpu::new();
        for _ in 0..5 {
            let _step = span!("step", stream = gpu.stream);
            {
                let _span = span!("forward");
                gpu.spin_us(100_000);
            }
            let _span = span!("sample");
            gpu.synchronize();
        }
    };
    let outcome = Scenario::new(program).simulated().run();
    assert_eq!(marks(&outcome, ["step", "forward", "sample"]), ["", "", "host waited"]);
    assert!(
        outcome.stderr.contains("\n< host waited: ") && !outcome.stderr.contains("Launch fewer")
    );
}

#[apply(case)]
fn methods_of_one_name_are_shown_with_their_impls() {
    let outcome = Scenario::new(|| {
        Engine::<false>(Gpu::new()).launch(10);
        Engine::<true>(Gpu::new()).launch(10);
    })
    .simulated()
    .run();
    for name in ["Engine<false>::launch", "Engine<true>::launch"] {
        assert!(outcome.stderr.contains(name), "{name}");
    }
}
