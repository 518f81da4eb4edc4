//! Random programs run on the simulator and on a plain model of the rules, and the two agree.

mod compare;
mod reference;

use std::{
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::Duration,
};

use cudarc::driver::{CudaSlice, sys};
use gpu_timed::{Span, span};
use gpu_timed_tests::{Gpu, Lasting, Scenario, Setting, apply, case, simulator};
use proptest::prelude::*;
use serde::{Deserialize, Serialize};

use self::{compare::compare, reference::Model};
use crate::support::check_property;

const THREADS: usize = 3;
/// Stream `n` is on device `n % DEVICES`, and is thread `n`'s default.
const STREAMS: usize = 4;
const DEVICES: usize = 2;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Step {
    Enter { thread: usize, stream: Option<usize>, label: u8, memory: bool, record_fails: bool },
    Exit { thread: usize, record_fails: bool },
    Discard { thread: usize },
    Kernel { stream: usize, us: u64 },
    Allocate { stream: usize, mib: u64 },
    Free { which: usize },
    ToggleCapture { stream: usize },
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let (thread, stream, rarely) = (0..THREADS, 0..STREAMS, prop::bool::weighted(0.04));
    let named = prop::option::weighted(0.6, stream.clone());
    let entry = (thread.clone(), named, 0..24u8, prop::bool::weighted(0.8), rarely);
    let step = prop_oneof![
        20 => entry.prop_map(|(thread, stream, label, memory, record_fails)| {
            Step::Enter { thread, stream, label, memory, record_fails }
        }),
        20 => (thread.clone(), rarely)
            .prop_map(|(thread, record_fails)| Step::Exit { thread, record_fails }),
        1 => thread.prop_map(|thread| Step::Discard { thread }),
        30 => (stream.clone(), 1..2_000u64).prop_map(|(stream, us)| Step::Kernel { stream, us }),
        10 => (stream.clone(), 1..100u64).prop_map(|(stream, mib)| Step::Allocate { stream, mib }),
        10 => (0..8usize).prop_map(|which| Step::Free { which }),
        1 => stream.prop_map(|stream| Step::ToggleCapture { stream }),
    ];
    prop::collection::vec(step, 1..400)
}

type Job = Box<dyn FnOnce(&mut Vec<Span<'static>>) + Send>;

/// A thread with a stack of spans, which does one job at a time while its caller waits.
struct Worker(Sender<Job>, Receiver<()>);

impl Worker {
    fn start(default: Gpu) -> Self {
        let ((jobs, inbox), (done, outbox)) = (mpsc::channel::<Job>(), mpsc::channel());
        thread::spawn(move || {
            gpu_timed::set_default_stream(&default.stream);
            let mut spans = Vec::new();
            for job in inbox {
                job(&mut spans);
                done.send(()).unwrap();
            }
        });
        Self(jobs, outbox)
    }

    fn run(&self, record_fails: bool, job: impl FnOnce(&mut Vec<Span<'static>>) + Send + 'static) {
        if record_fails {
            simulator::set(Setting::fail("cuEventRecord", 1, 999, Lasting::Always));
        }
        self.0.send(Box::new(job)).unwrap();
        self.1.recv().unwrap();
        simulator::set(Setting::NoFailures);
    }
}

struct Run {
    model: Model,
    gpus: Vec<Gpu>,
    workers: Vec<Worker>,
    buffers: Vec<(usize, u64, CudaSlice<u8>)>,
}

impl Run {
    fn take(&mut self, step: Step) {
        let Self { model, gpus, workers, buffers } = self;
        match step {
            Step::Enter { thread, stream, label, memory, record_fails } => {
                model.enter(thread, stream, label, memory, record_fails);
                let stream = stream.map(|stream| gpus[stream].stream.clone());
                workers[thread].run(record_fails, move |spans| {
                    spans.push(match (stream, memory) {
                        (Some(stream), true) => span!("call", label = label, stream = stream),
                        (Some(it), false) => {
                            span!("call", label = label, stream = it, memory = false)
                        }
                        (None, true) => span!("call", label = label),
                        (None, false) => span!("call", label = label, memory = false),
                    });
                });
            }
            Step::Exit { thread, record_fails } => {
                model.exit(thread, record_fails, false);
                workers[thread].run(record_fails, |spans| drop(spans.pop()));
            }
            Step::Discard { thread } => {
                model.exit(thread, false, true);
                workers[thread].run(false, |spans| spans.pop().map_or((), |span| span.discard()));
            }
            Step::Kernel { stream, us } => {
                model.run_kernel(stream, us);
                gpus[stream].spin_us(us);
            }
            Step::Allocate { stream, mib } if !model.capturing[stream] => {
                model.allocate(stream % DEVICES, mib);
                buffers.push((stream, mib, gpus[stream].alloc_mib(mib)));
            }
            Step::Free { which } if buffers.get(which).is_some_and(|it| !model.capturing[it.0]) => {
                let (stream, mib, _buffer) = buffers.remove(which);
                model.used_mib[stream % DEVICES] -= mib;
            }
            Step::Allocate { .. } | Step::Free { .. } => (),
            Step::ToggleCapture { stream } => {
                model.capturing[stream] ^= true;
                let (begin, stream) = (model.capturing[stream], &gpus[stream].stream);
                if begin {
                    stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)
                } else {
                    stream.end_capture(sys::CUgraphInstantiate_flags(0)).map(drop)
                }
                .expect("the capture survives");
            }
        }
    }
}

fn program(steps: Vec<Step>) {
    let gpus: Vec<Gpu> = (0..STREAMS).map(|stream| Gpu::on_device(stream % DEVICES)).collect();
    // A pool that was never used has no figures.
    gpus.iter().for_each(|gpu| drop(gpu.alloc_mib(1)));
    let workers = gpus[..THREADS].iter().cloned().map(Worker::start).collect();
    let hold = gpus[0].hold();
    let mut run = Run { model: Model::default(), gpus, workers, buffers: Vec::new() };
    steps.into_iter().for_each(|step| run.take(step));
    for stream in 0..STREAMS {
        if run.model.capturing[stream] {
            run.take(Step::ToggleCapture { stream });
        }
    }
    while let Some(thread) = run.model.open.iter().position(|open| !open.is_empty()) {
        run.take(Step::Exit { thread, record_fails: false });
    }
    drop(hold);
    simulator::set(Setting::Jump(Duration::from_secs(1)));
    compare(&gpu_timed::snapshot(), &run.model.done);
}

#[apply(case)]
fn random_programs_agree_with_the_model() {
    check_property(100, steps(), |steps| {
        Scenario::with(steps, program).set(Setting::Devices(DEVICES))
    });
}
