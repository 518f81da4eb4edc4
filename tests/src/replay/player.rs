//! Issues a trace's spans and calls, on a thread for each of its threads and at its times.

use std::{
    collections::BTreeMap,
    sync::{Arc, Barrier, OnceLock},
    thread,
    time::Duration,
};

use cudarc::driver::{CudaGraph, CudaStream};
// `span!` takes only constant names, so the sites are made as its expansion makes them.
use gpu_timed::{
    __private::{Call, Site, SiteName, explicit},
    Span,
};

use super::{
    device::Device,
    trace::{Action, Operation, Step, Trace},
};
use crate::simulator;

/// A sleep can overrun by about this much, so the rest of a wait is a spin.
const SPIN: Duration = Duration::from_micros(200);

/// Plays `trace` with every time multiplied by `slowdown`, and does not wait for the GPU at its end.
///
/// It calls [`gpu_timed::reset`] before it starts. The process must run on the simulator.
pub fn play(trace: &Trace, slowdown: u64) {
    assert!(simulator::is_present(), "a replay needs the simulator: run it with `cargo simulate`");
    let stage = Stage {
        device: Device::for_trace(trace, slowdown),
        sites: sites_of(trace),
        start_ns: OnceLock::new(),
        slowdown,
    };
    let ready = Barrier::new(trace.threads.len());
    let play_thread = |steps: &[Step]| {
        let mut player = Player::warmed_up(&stage, steps);
        if ready.wait().is_leader() {
            stage.begin(trace);
        }
        player.play(steps, player.latest_stream);
    };
    // The first thread's steps are the main thread's.
    thread::scope(|scope| {
        for steps in &trace.threads[1..] {
            scope.spawn(|| play_thread(steps));
        }
        play_thread(&trace.threads[0]);
    });
}

fn sites_of(trace: &Trace) -> BTreeMap<&str, &'static Site> {
    let mut sites: BTreeMap<&str, &'static Site> = BTreeMap::new();
    for step in trace.steps() {
        if let Action::Range { name, .. } = &step.action {
            let line = sites.len() as u32 + 1;
            sites.entry(name).or_insert_with(|| {
                Box::leak(Box::new(Site::new(SiteName::Given(name.clone().leak()), "trace", line)))
            });
        }
    }
    sites
}

/// The stream that gets most of the GPU time that `steps` launch, as their author would name it.
fn busiest_stream(steps: &[Step]) -> Option<u64> {
    let mut busy_ns: BTreeMap<u64, u64> = BTreeMap::new();
    for operation in steps.iter().flat_map(Step::with_descendants).flat_map(Step::operations) {
        *busy_ns.entry(operation.stream).or_default() += operation.length_ns;
    }
    busy_ns.into_iter().max_by_key(|&(_, ns)| ns).map(|(stream, _)| stream)
}

/// What the threads share.
struct Stage<'a> {
    device: Device<'a>,
    sites: BTreeMap<&'a str, &'static Site>,
    start_ns: OnceLock<u64>,
    slowdown: u64,
}

impl Stage<'_> {
    /// Forgets the warm-up, queues the work that was launched earlier, and starts the clock.
    fn begin(&self, trace: &Trace) {
        gpu_timed::reset();
        self.queue(&trace.backlog);
        self.start_ns.get_or_init(simulator::now_ns);
    }

    fn due_ns(&self, trace_ns: u64) -> u64 {
        self.start_ns.wait() + trace_ns * self.slowdown
    }

    /// Returns at once if the time has passed, so a thread that fell behind catches up.
    fn wait_until(&self, trace_ns: u64) {
        let due_ns = self.due_ns(trace_ns);
        let remaining = Duration::from_nanos(due_ns.saturating_sub(simulator::now_ns()));
        thread::sleep(remaining.saturating_sub(SPIN));
        while simulator::now_ns() < due_ns {
            std::hint::spin_loop();
        }
    }

    fn queue(&self, operations: &[Operation]) {
        for operation in operations {
            self.device.queue(operation, &self.device.streams[&operation.stream]);
        }
    }

    fn span(&self, name: &str, stream: &Arc<CudaStream>) -> Span<'static> {
        Span::__enter(self.sites[name], Call::on(explicit(stream)))
    }
}

/// One thread of the replay.
struct Player<'a> {
    stage: &'a Stage<'a>,
    /// A graph for each graph launch, in order.
    graphs: Vec<Option<CudaGraph>>,
    graphs_launched: usize,
    /// Where the thread last queued work. A trace does not say which stream a wait is for.
    latest_stream: u64,
}

impl<'a> Player<'a> {
    /// Does all that is slow the first time: capturing the graphs, and each row's first span.
    fn warmed_up(stage: &'a Stage<'a>, steps: &[Step]) -> Self {
        let device = &stage.device;
        device.context.bind_to_thread().expect("the context");
        let first_stream = *device.streams.keys().next().expect("one stream");
        let latest_stream = busiest_stream(steps).unwrap_or(first_stream);
        let mut graphs = Vec::new();
        for step in steps.iter().flat_map(Step::with_descendants) {
            if let Action::LaunchGraph(nodes) = &step.action {
                graphs.push(device.capture(nodes));
            }
        }
        for name in stage.sites.keys() {
            device.streams.values().for_each(|stream| drop(stage.span(name, stream)));
        }
        Self { stage, graphs, graphs_launched: 0, latest_stream }
    }

    fn play(&mut self, steps: &[Step], enclosing_stream: u64) {
        let stage = self.stage;
        let streams = &stage.device.streams;
        for step in steps {
            // Work reaches the GPU as its call returns, and a wait lasts for the whole call.
            match &step.action {
                Action::Range { name, steps } => {
                    let stream = busiest_stream(steps).unwrap_or(enclosing_stream);
                    stage.wait_until(step.begin_ns);
                    let _span = stage.span(name, &streams[&stream]);
                    self.play(steps, stream);
                    stage.wait_until(step.end_ns);
                }
                Action::Queue(operations) => {
                    stage.wait_until(step.end_ns);
                    stage.queue(operations);
                }
                Action::LaunchGraph(_) => {
                    stage.wait_until(step.end_ns);
                    if let Some(graph) = &self.graphs[self.graphs_launched] {
                        graph.launch().expect("the graph is launched");
                    }
                    self.graphs_launched += 1;
                }
                Action::WaitForStream => {
                    stage.wait_until(step.begin_ns);
                    streams[&self.latest_stream].synchronize().expect("the stream finishes");
                }
                Action::WaitForDevice => {
                    stage.wait_until(step.begin_ns);
                    stage.device.context.synchronize().expect("the device finishes");
                }
            }
            if let Some(operation) = step.operations().first() {
                self.latest_stream = operation.stream;
            }
        }
    }
}
