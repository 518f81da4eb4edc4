//! Random programs run on the simulator and on a plain model of the rules, and the two agree.

mod accounts;
mod compare;
mod kernels;
mod reference;

use std::{
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::Duration,
};

use cudarc::driver::{CudaSlice, result};
use gpu_timed::{Parent, Span, span};
use gpu_timed_tests::{Gpu, Graph, Lasting, Mapped, Scenario, Setting, apply, case, simulator};
use proptest::prelude::*;
use serde::{Deserialize, Serialize};

use self::{
    accounts::Accounts,
    compare::{compare, compare_counts},
    kernels::{Captured, Work},
    reference::{Call, Model},
};
use crate::support::check_property;

const THREADS: usize = 3;
/// Stream `n` is on device `n % DEVICES`, and is thread `n`'s default.
const STREAMS: usize = 4;
const DEVICES: usize = 2;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Step {
    Enter {
        thread: usize,
        stream: Option<usize>,
        label: u8,
        memory: bool,
        record_fails: bool,
    },
    /// It leaves the thread's scope, if that has no open span.
    Exit {
        thread: usize,
        record_fails: bool,
    },
    TakeParent {
        thread: usize,
    },
    /// The parent may have returned long ago.
    EnterScope {
        thread: usize,
        which: usize,
    },
    Discard {
        thread: usize,
    },
    Kernel {
        thread: usize,
        stream: usize,
        us: u64,
        is_dependent: bool,
    },
    Allocate {
        thread: usize,
        stream: usize,
        mib: u64,
    },
    Free {
        which: usize,
    },
    ToggleCapture {
        stream: usize,
    },
    Replay {
        thread: usize,
        which: usize,
    },
    DestroyGraph {
        which: usize,
    },
    /// Only in the kernels mode, as the next is. The GPU first gets this much further.
    Peek {
        us: u64,
    },
    Snapshot,
    Sleep {
        thread: usize,
        us: u64,
    },
    /// Memory that is in no pool: a context's own, or mapped.
    AllocateOther {
        thread: usize,
        device: usize,
        mib: u64,
        is_mapped: bool,
    },
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let (thread, stream, rarely) = (0..THREADS, 0..STREAMS, prop::bool::weighted(0.04));
    let named = prop::option::weighted(0.6, stream.clone());
    let entry = (thread.clone(), named, 0..24u8, prop::bool::weighted(0.8), rarely);
    let step = prop_oneof![
        20 => entry.prop_map(|(thread, stream, label, memory, record_fails)| {
            Step::Enter { thread, stream, label, memory, record_fails }
        }),
        4 => thread.clone().prop_map(|thread| Step::TakeParent { thread }),
        4 => (thread.clone(), 0..3usize)
            .prop_map(|(thread, which)| Step::EnterScope { thread, which }),
        24 => (thread.clone(), rarely)
            .prop_map(|(thread, record_fails)| Step::Exit { thread, record_fails }),
        1 => thread.clone().prop_map(|thread| Step::Discard { thread }),
        30 => (thread.clone(), stream.clone(), 1..2_000u64, any::<bool>()).prop_map(
            |(thread, stream, us, is_dependent)| Step::Kernel { thread, stream, us, is_dependent }
        ),
        10 => (thread.clone(), stream.clone(), 1..100u64)
            .prop_map(|(thread, stream, mib)| Step::Allocate { thread, stream, mib }),
        10 => (0..8usize).prop_map(|which| Step::Free { which }),
        3 => stream.prop_map(|stream| Step::ToggleCapture { stream }),
        6 => (thread.clone(), 0..3usize).prop_map(|(thread, which)| Step::Replay { thread, which }),
        1 => (0..3usize).prop_map(|which| Step::DestroyGraph { which }),
        2 => (0..5_000u64).prop_map(|us| Step::Peek { us }),
        1 => Just(Step::Snapshot),
        2 => (thread.clone(), 0..500u64).prop_map(|(thread, us)| Step::Sleep { thread, us }),
        1 => (thread, 0..DEVICES, 1..50u64, any::<bool>()).prop_map(
            |(thread, device, mib, is_mapped)| Step::AllocateOther { thread, device, mib, is_mapped }
        ),
    ];
    prop::collection::vec(step, 1..400)
}

type Spans = Vec<Span<'static>>;

enum Job {
    Run(Box<dyn FnOnce(&mut Spans) + Send>),
    EnterScope(Box<Parent>),
    LeaveScope,
}

fn serve(inbox: &Receiver<Job>, done: &Sender<()>) {
    let mut spans = Vec::new();
    for job in inbox {
        match job {
            Job::Run(work) => work(&mut spans),
            Job::EnterScope(parent) => parent.scope(|| {
                done.send(()).unwrap();
                serve(inbox, done);
            }),
            Job::LeaveScope => return,
        }
        done.send(()).unwrap();
    }
}

/// A thread with a stack of spans, which does one job at a time while its caller waits.
struct Worker(Sender<Job>, Receiver<()>);

impl Worker {
    fn start(default: Gpu) -> Self {
        let ((jobs, inbox), (done, outbox)) = (mpsc::channel::<Job>(), mpsc::channel());
        thread::spawn(move || {
            gpu_timed::set_default_stream(&default.stream);
            serve(&inbox, &done);
        });
        Self(jobs, outbox)
    }

    fn send(&self, job: Job) {
        self.0.send(job).unwrap();
        self.1.recv().unwrap();
    }

    fn run(&self, record_fails: bool, job: impl FnOnce(&mut Spans) + Send + 'static) {
        if record_fails {
            simulator::set(Setting::fail("cuEventRecord", 1, 999, Lasting::Always));
        }
        self.send(Job::Run(Box::new(job)));
        simulator::set(Setting::NoFailures);
    }
}

struct Run {
    model: Model,
    gpus: Vec<Gpu>,
    workers: Vec<Worker>,
    buffers: Vec<(usize, u64, CudaSlice<u8>)>,
    work: Work,
    accounts: Accounts,
    /// Each with the stream that it was captured on.
    graphs: Vec<(usize, Captured, Arc<Graph>)>,
    /// The latest first, each with the calls that were open where it was taken.
    parents: Vec<(Parent, Vec<Call>)>,
    is_of_kernels: bool,
    peeks: bool,
}

impl Run {
    fn take(&mut self, step: Step) {
        let Self {
            model,
            gpus,
            workers,
            buffers,
            work,
            accounts,
            graphs,
            parents,
            is_of_kernels,
            peeks,
        } = self;
        match step {
            Step::Enter { thread, stream, label, memory, record_fails } => {
                model.enter(thread, stream, label, memory, record_fails);
                let stream = stream.map(|stream| gpus[stream].stream.clone());
                workers[thread].run(record_fails, move |spans| {
                    spans.push(match (stream, memory) {
                        (Some(stream), true) => span!("0::call", label = label, stream = stream),
                        (Some(it), false) => {
                            span!("1::call", label = label, stream = it, memory = false)
                        }
                        (None, true) => span!("2::call", label = label),
                        (None, false) => span!("3::call", label = label, memory = false),
                    });
                });
            }
            Step::TakeParent { thread } => {
                let (sender, taken) = mpsc::channel();
                workers[thread].run(false, move |_| sender.send(Parent::current()).unwrap());
                parents.insert(0, (taken.recv().unwrap(), model.callers(thread)));
            }
            Step::EnterScope { thread, which } => {
                let (parent, callers) = parents.get(which).cloned().unwrap_or_default();
                model.enter_scope(thread, callers);
                workers[thread].send(Job::EnterScope(Box::new(parent)));
            }
            Step::Exit { thread, .. } | Step::Discard { thread } if model.is_at_scope(thread) => {
                model.scopes[thread].pop();
                workers[thread].send(Job::LeaveScope);
            }
            Step::Exit { thread, record_fails } => {
                model.exit(thread, record_fails, false);
                workers[thread].run(record_fails, |spans| drop(spans.pop()));
            }
            Step::Discard { thread } => {
                model.exit(thread, false, true);
                workers[thread].run(false, |spans| spans.pop().map_or((), |span| span.discard()));
            }
            Step::Kernel { thread, stream, us, is_dependent } => {
                model.run_kernel(stream, us);
                accounts.stream_us[stream] += if model.capturing[stream] { 0 } else { us };
                work.launch(&model.callers(thread), model.capturing[stream].then_some(stream), us);
                let gpu = gpus[stream].clone();
                // If a peek takes a kernel before the one that it waited for, that wait counts twice.
                let launch =
                    if is_dependent && !*peeks { Gpu::spin_dependent_us } else { Gpu::spin_us };
                workers[thread].run(false, move |_| launch(&gpu, us));
            }
            Step::Replay { thread, which } => {
                if let Some((stream, captured, graph)) = graphs.get(which)
                    && !model.capturing[*stream]
                {
                    model.run_kernel(*stream, captured.us());
                    accounts.stream_us[*stream] += captured.us();
                    work.replay(&model.callers(thread), captured);
                    let (gpu, graph) = (gpus[*stream].clone(), graph.clone());
                    workers[thread].run(false, move |_| graph.launch(&gpu));
                }
            }
            Step::DestroyGraph { which } if which < graphs.len() => drop(graphs.remove(which)),
            Step::Peek { us } if *is_of_kernels && *peeks => {
                thread::sleep(Duration::from_micros(us));
                let report = gpu_timed::peek();
                work.compare_so_far(&report);
                accounts.compare_times(&report);
            }
            Step::Snapshot if *is_of_kernels => {
                let report = gpu_timed::snapshot();
                work.compare(&report);
                accounts.compare(&report);
            }
            Step::Sleep { thread, us } => {
                workers[thread].run(false, move |_| thread::sleep(Duration::from_micros(us)))
            }
            Step::AllocateOther { thread, device, mib, is_mapped }
                if *is_of_kernels && !model.capturing.contains(&true) =>
            {
                accounts.allocate_for_good(&model.callers(thread), device, 2 * mib, is_mapped);
                let gpu = gpus[device].clone();
                workers[thread].run(false, move |_| {
                    gpu.context().bind_to_thread().unwrap();
                    match is_mapped {
                        true => std::mem::forget(Mapped::mib(device, 2 * mib)),
                        false => {
                            // SAFETY: nothing reads the memory.
                            _ = unsafe { result::malloc_sync((mib << 21) as usize) }.unwrap()
                        }
                    }
                });
            }
            Step::DestroyGraph { .. }
            | Step::Peek { .. }
            | Step::Snapshot
            | Step::AllocateOther { .. } => (),
            Step::Allocate { thread, stream, mib } if !model.capturing[stream] => {
                model.allocate(stream % DEVICES, mib);
                accounts.allocate(&model.callers(thread), stream % DEVICES, mib);
                let (gpu, (sender, buffer)) = (gpus[stream].clone(), mpsc::channel());
                workers[thread].run(false, move |_| sender.send(gpu.alloc_mib(mib)).unwrap());
                buffers.push((stream, mib, buffer.recv().unwrap()));
            }
            Step::Free { which } if buffers.get(which).is_some_and(|it| !model.capturing[it.0]) => {
                let (stream, mib, _buffer) = buffers.remove(which);
                accounts.live.remove(which);
                model.used_mib[stream % DEVICES] -= mib;
            }
            Step::Allocate { .. } | Step::Free { .. } => (),
            Step::ToggleCapture { stream } => {
                model.capturing[stream] ^= true;
                if model.capturing[stream] {
                    Graph::begin_capture(&gpus[stream]);
                } else {
                    let graph = Arc::new(Graph::end_capture(&gpus[stream]));
                    graphs.insert(0, (stream, work.end_capture(stream), graph));
                }
            }
        }
    }
}

fn program((steps, is_of_kernels): (Vec<Step>, bool)) {
    let gpus: Vec<Gpu> = (0..STREAMS).map(|stream| Gpu::on_device(stream % DEVICES)).collect();
    // A pool that was never used has no figures.
    gpus.iter().for_each(|gpu| drop(gpu.alloc_mib(1)));
    let workers = gpus[..THREADS].iter().cloned().map(Worker::start).collect();
    // Held, each stream's work runs with no gaps, so a call's time is that of its kernels. The kernels
    // mode needs no such help, and its reports are taken while the work runs.
    let hold = (!is_of_kernels).then(|| gpus[0].hold());
    let (model, work, accounts, buffers, graphs, parents) = Default::default();
    let peeks = steps.len().is_multiple_of(2);
    let mut run = Run {
        model,
        gpus,
        workers,
        buffers,
        work,
        accounts,
        graphs,
        parents,
        is_of_kernels,
        peeks,
    };
    run.model.has_records = is_of_kernels;
    if is_of_kernels {
        // The mode sees nothing before the first span.
        drop(span!("start", stream = run.gpus[0].stream));
    }
    steps.into_iter().for_each(|step| run.take(step));
    for stream in 0..STREAMS {
        if run.model.capturing[stream] {
            run.take(Step::ToggleCapture { stream });
        }
    }
    for thread in 0..THREADS {
        for _ in 0..run.model.open[thread].len() + run.model.scopes[thread].len() {
            run.take(Step::Exit { thread, record_fails: false });
        }
    }
    drop(hold);
    // The account would leave a leap of the clock out.
    simulator::set(Setting::Jump(Duration::from_secs(if is_of_kernels { 0 } else { 10 })));
    let report = gpu_timed::snapshot();
    if is_of_kernels {
        compare_counts(&report, &run.model.done);
        run.work.compare(&report);
        run.accounts.compare(&report);
    } else {
        compare(&report, &run.model.done);
    }
}

#[apply(case)]
fn random_programs_agree_with_the_model() {
    check_property(100, steps(), |steps| {
        Scenario::with((steps, false), program).set(Setting::Devices(DEVICES))
    });
}

#[apply(case)]
fn random_programs_agree_with_the_model_in_the_kernels_mode() {
    // Small buffers fill, and so come back late and in reverse. Version 19 has one for all threads.
    let cupti = (prop::sample::select(&[19, 28, 130_200]), 1..40u32);
    check_property(100, (steps(), cupti), |(steps, (version, records))| {
        let scenario = Scenario::with((steps, true), program).set(Setting::Devices(DEVICES));
        let settings = format!("version={version},buffer_records={records}");
        scenario.env("GPU_TIMED_KERNELS", "1").env("CUPTI_STAND_IN", settings)
    });
}
