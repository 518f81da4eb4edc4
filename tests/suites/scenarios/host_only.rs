//! Random call trees in a process with no driver, where plain functions take a path of their own.

use std::{
    collections::BTreeMap,
    pin::pin,
    task::{Context, Waker},
};

use gpu_timed::{Report, gpu_timed, span};
use gpu_timed_tests::{Driver, Rows, Scenario, apply, case, tables};
use proptest::prelude::*;
use serde::{Deserialize, Serialize};

use crate::support::{Figures, check_property, on_host};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Kind {
    Plain,
    Other,
    Labelled(u8),
    Block,
    Task,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Node {
    Call(Kind, Vec<Node>),
    /// That many calls, each inside the one before.
    Deep(u8),
    Reset,
    Check,
}

fn programs() -> impl Strategy<Value = Vec<Node>> {
    let fixed = prop::sample::select(&[Kind::Plain, Kind::Other, Kind::Block, Kind::Task][..]);
    let kind = prop_oneof![4 => fixed, 1 => (0..3u8).prop_map(Kind::Labelled)].boxed();
    let leaf = prop_oneof![
        80 => kind.clone().prop_map(|kind| Node::Call(kind, Vec::new())),
        4 => (0..100u8).prop_map(Node::Deep),
        1 => Just(Node::Reset),
        4 => Just(Node::Check),
    ];
    let node = leaf.prop_recursive(6, 60, 4, move |inner| {
        let children = prop::collection::vec(inner, 0..5);
        (kind.clone(), children).prop_map(|(kind, children)| Node::Call(kind, children))
    });
    prop::collection::vec(node, 1..20)
}

type Body<'a> = &'a mut dyn FnMut();

#[gpu_timed(name = "Plain")]
fn plain(body: Body<'_>) {
    body();
}

#[gpu_timed(name = "Other")]
fn other(body: Body<'_>) {
    body();
}

#[gpu_timed(name = "Labelled", label = format_args!("({label})"))]
fn labelled(label: u8, body: Body<'_>) {
    body();
}

#[gpu_timed(name = "Task")]
async fn task(body: Body<'_>) {
    body();
}

fn call(kind: Kind, body: Body<'_>) {
    match kind {
        Kind::Plain => plain(body),
        Kind::Other => other(body),
        Kind::Labelled(label) => labelled(label, body),
        Kind::Block => {
            let _span = span!("Block");
            body();
        }
        Kind::Task => {
            assert!(pin!(task(body)).poll(&mut Context::from_waker(Waker::noop())).is_ready());
        }
    }
}

#[derive(Default)]
struct Model {
    path: Vec<String>,
    /// The calls by their path, open ones too. Direct recursion stays on one node.
    calls: BTreeMap<Vec<String>, u64>,
    open: u64,
    resets: u64,
    /// Whether a reset has cut a call short, so that the times below it have no root.
    has_orphans: bool,
}

impl Model {
    fn run(&mut self, node: &Node) {
        match node {
            Node::Call(kind, children) => {
                self.call(*kind, |model| children.iter().for_each(|child| model.run(child)));
            }
            Node::Deep(0) => (),
            Node::Deep(depth) => {
                let kind = [Kind::Plain, Kind::Other][usize::from(depth % 2)];
                self.call(kind, |model| model.run(&Node::Deep(depth - 1)));
            }
            Node::Reset => {
                gpu_timed::reset();
                self.calls.clear();
                (self.open, self.has_orphans) = (0, !self.path.is_empty());
                self.resets += 1;
            }
            Node::Check => self.check(&gpu_timed::snapshot()),
        }
    }

    fn call(&mut self, kind: Kind, mut body: impl FnMut(&mut Self)) {
        let (depth, resets) = (self.path.len(), self.resets);
        self.path.push(format!("{kind:?}"));
        self.path.dedup();
        *self.calls.entry(self.path.clone()).or_default() += 1;
        self.open += 1;
        call(kind, &mut || body(self));
        self.open -= u64::from(self.resets == resets);
        self.path.truncate(depth);
    }

    fn check(&self, report: &Report) {
        report.assert_balanced();
        let mut paths: Vec<Vec<String>> = Vec::new();
        for node in &report.tree {
            let row = &report.functions[node.function];
            let mut path = node.parent.map_or(Vec::new(), |parent| paths[parent].clone());
            path.push(format!("{}{}", row.name, row.label.as_deref().unwrap_or("")));
            paths.push(path);
        }
        let found = paths.into_iter().zip(report.tree.iter().map(|node| node.calls));
        assert_eq!(BTreeMap::from_iter(found.filter(|&(_, calls)| calls > 0)), self.calls);

        let (calls, rows) = (self.calls.values().sum::<u64>(), || report.functions.iter());
        let unfinished: u64 = rows().filter_map(|row| row.untimed.get("unfinished")).sum();
        let measured: u64 = rows().map(|row| row.host_count()).sum();
        assert_eq!((unfinished, measured), (self.open, calls - self.open));

        if self.path.is_empty() && !self.has_orphans {
            let roots = report.tree.iter().filter(|node| node.parent.is_none());
            let whole_ns: u64 = roots.filter_map(|node| node.host_total_ns).sum();
            let parts_ns: u64 = rows().flat_map(|row| &row.host).map(|host| host.self_ns).sum();
            // Each call rounds its ticks to nanoseconds.
            assert!(whole_ns.abs_diff(parts_ns) <= 4 * calls, "{whole_ns} in all, {parts_ns} self");
        }
    }
}

#[apply(case)]
fn random_call_trees_are_counted_by_path_and_their_self_times_add_up() {
    for driver in [Driver::Absent, Driver::Simulator] {
        check_property(60, programs(), |nodes| {
            let program = |nodes: Vec<Node>| {
                let mut model = Model::default();
                nodes.iter().chain([&Node::Check]).for_each(|node| model.run(node));
            };
            Scenario::with(nodes, program).driver(driver.clone())
        });
    }
}

#[apply(case)]
fn calls_on_ended_parked_and_exiting_threads_are_all_reported() {
    let outcome = Scenario::new(|| {
        (0..50).for_each(|_| std::thread::spawn(on_host).join().unwrap());
        let (done, wait) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            other(&mut || {
                on_host();
                done.send(()).unwrap();
                loop {
                    std::thread::park();
                }
            });
        });
        wait.recv().unwrap();
        plain(&mut || std::process::exit(7));
    })
    .driver(Driver::Absent)
    .run_to_status(7);
    assert_eq!((outcome.row("on_host").host_count(), tables(&outcome.stderr)), (51, 1));
    for name in ["Plain", "Other"] {
        assert_eq!(outcome.row(name).counts(), (0, vec![("unfinished", 1)]), "{name}");
    }
}

#[apply(case)]
fn sampling_warm_up_and_the_filter_work_without_a_driver() {
    #[gpu_timed(skip_first = 2, every = 4)]
    fn step() {
        other(&mut || plain(&mut || ()));
    }
    let outcome = Scenario::new(|| (0..42).for_each(|_| step()))
        .driver(Driver::Absent)
        .env("GPU_TIMED_FILTER", "-Other")
        .run();
    let untimed = vec![("no_device", 10), ("sampled_out", 30), ("warmup", 2)];
    for name in ["step", "Plain"] {
        let row = outcome.row(name);
        assert_eq!((row.counts(), row.host_count()), ((0, untimed.clone()), 10), "{name}");
    }
    assert!(outcome.report().rows("Other").is_empty());
}

#[apply(case)]
fn snapshots_lose_no_call_of_threads_that_are_busy() {
    let outcome = Scenario::new(|| {
        let work = || (0..50_000).for_each(|_| plain(&mut || other(&mut || ())));
        let workers = [(); 2].map(|()| std::thread::spawn(work));
        while !workers.iter().all(|worker| worker.is_finished()) {
            gpu_timed::snapshot().assert_balanced();
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    })
    .driver(Driver::Absent)
    .run();
    assert_eq!(["Plain", "Other"].map(|name| outcome.row(name).host_count()), [100_000; 2]);
}
