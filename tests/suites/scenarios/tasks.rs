//! Async functions: interleaved, moved between threads, cancelled and never polled.

use std::{
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Waker},
    thread,
};

use cudarc::driver::CudaStream;
use gpu_timed::{Report, gpu_timed, report::StreamChoice};
use gpu_timed_tests::{Gpu, Rows, Scenario, apply, case};
use tokio::task::yield_now;

use crate::support::{Figures, kernel, unnamed};

#[gpu_timed(label = us)]
async fn request(stream: Arc<CudaStream>, gpu: Gpu, us: u64) {
    let gpu = gpu.on(stream);
    for _ in 0..3 {
        step(&gpu, us).await;
    }
}

#[gpu_timed(label = us)]
async fn step(gpu: &Gpu, us: u64) {
    gpu.spin_us(us);
    yield_now().await;
    gpu.spin_us(us);
}

fn start(gpu: &Gpu, us: u64) -> impl Future<Output = ()> + Send + use<> {
    request(gpu.stream.clone(), gpu.clone(), us)
}

fn poll(future: Pin<&mut impl Future>) -> bool {
    future.poll(&mut Context::from_waker(Waker::noop())).is_ready()
}

/// Each call path, as its rows' short names and labels from the root down.
fn paths(report: &Report) -> Vec<String> {
    let mut paths: Vec<String> = Vec::new();
    for node in &report.tree {
        let row = &report.functions[node.function];
        let above = node.parent.map_or(String::new(), |parent| format!("{} > ", paths[parent]));
        let name = row.name.rsplit("::").next().unwrap();
        paths.push(format!("{above}{name}{}", row.label.as_deref().unwrap_or("")));
    }
    paths.sort();
    paths
}

#[apply(case)]
fn tasks_on_a_multi_threaded_runtime_keep_their_own_streams_and_parents() {
    let outcome = Scenario::new(|| {
        let first = Gpu::new();
        let gpus: Vec<Gpu> = (0..16).map(|_| first.on_new_stream()).collect();
        let _holds: Vec<_> = gpus.iter().map(Gpu::hold).collect();
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(4).build().unwrap();
        let lengths = [200, 300].into_iter().cycle();
        let tasks = gpus.iter().zip(lengths).map(|(gpu, us)| runtime.spawn(start(gpu, us)));
        for task in tasks.collect::<Vec<_>>() {
            runtime.block_on(task).unwrap();
        }
    })
    // A real GPU has fewer queues than this has streams, so they would wait for each other.
    .simulated()
    .run();
    let report = outcome.report();
    assert_eq!(
        paths(&report),
        ["request200", "request200 > step200", "request300", "request300 > step300"]
    );
    for (name, calls, kernels) in [("request", 8, 6), ("step", 24, 2)] {
        for row in report.rows(name) {
            let us: u64 = row.label.as_ref().unwrap().parse().unwrap();
            let gpu = row.gpu.as_ref().unwrap();
            assert_eq!(row.counts(), (calls, vec![]));
            outcome.assert_time(name, gpu.min_ns, us * kernels, kernels);
            outcome.assert_time(name, gpu.max_ns, us * kernels, kernels);
        }
    }
    assert!(report.rows("step").iter().all(|row| row.stream == Some(StreamChoice::Inherited)));
}

#[apply(case)]
fn a_suspended_task_is_nobodys_parent_and_overlaps_the_others() {
    let report = Scenario::new(|| {
        let gpu = Gpu::new();
        let _buffer = gpu.alloc_mib(1);
        let (mut one, mut two) = (pin!(start(&gpu, 1)), pin!(start(&gpu.on_new_stream(), 2)));
        while !(poll(one.as_mut()) & poll(two.as_mut())) {
            kernel(&gpu, 10);
        }
    })
    .run()
    .report();
    assert_eq!(
        paths(&report),
        ["kernel", "request1", "request1 > step1", "request2", "request2 > step2"]
    );
    assert!(report.rows("request").iter().all(|row| row.memory.as_ref().unwrap().overlapped));
}

fn poll_each_time_on_a_new_thread(future: impl Future<Output = ()> + Send) {
    let mut future = pin!(future);
    while !thread::scope(|scope| scope.spawn(|| poll(future.as_mut())).join().unwrap()) {}
}

#[apply(case)]
fn a_future_may_move_between_threads() {
    for legacy in [false, true] {
        let outcome = Scenario::with(legacy, |legacy| {
            let gpu = if legacy { Gpu::new().on_legacy_stream() } else { Gpu::new() };
            let _hold = gpu.hold();
            poll_each_time_on_a_new_thread(start(&gpu, 250));
        })
        .run();
        outcome.assert_time("request", outcome.row("request").gpu_total(), 1_500, 6);
        outcome.assert_time("step", outcome.row("step").gpu_total(), 1_500, 6);
        assert!(outcome.row("request").gpu.unwrap().self_ns < 100_000);
    }
}

#[apply(case)]
fn a_future_on_the_per_thread_stream_that_changes_thread_is_migrated() {
    let report = Scenario::new(|| {
        let gpu = Gpu::new().on_per_thread_stream();
        poll_each_time_on_a_new_thread(start(&gpu, 1));
        // This one is away for only one poll, and ends on the thread that it began on.
        let mut returning = pin!(start(&gpu, 2));
        poll(returning.as_mut());
        thread::scope(|scope| scope.spawn(|| poll(returning.as_mut())).join().unwrap());
        while !poll(returning.as_mut()) {}
        let mut settled = pin!(start(&gpu, 3));
        while !poll(settled.as_mut()) {}
    })
    .run()
    .report();
    let mut rows: Vec<_> =
        report.rows("request").iter().map(|row| (row.label.clone(), row.counts())).collect();
    rows.sort();
    let counts: Vec<_> = rows.into_iter().map(|(_, counts)| counts).collect();
    assert_eq!(counts, [(0, vec![("migrated", 1)]), (0, vec![("migrated", 1)]), (1, vec![])]);
    assert_eq!(report.notes_of("migrated").len(), 1);
}

#[apply(case)]
fn a_cancelled_future_is_counted_and_one_never_polled_is_not() {
    let report = Scenario::new(|| {
        let gpu = Gpu::new();
        drop(start(&gpu, 1));
        for elsewhere in [false, true] {
            let mut future = Box::pin(start(&gpu, 2));
            poll(future.as_mut());
            if elsewhere {
                thread::spawn(move || drop(future)).join().unwrap();
            }
        }
        unnamed(&gpu, 10);
    })
    .run()
    .report();
    for name in ["request", "step"] {
        let row = report.row(name);
        assert_eq!((row.counts(), row.host_count()), ((0, vec![("cancelled", 2)]), 0));
    }
    assert_eq!(paths(&report), ["request2", "request2 > step2", "unnamed"]);
}

#[apply(case)]
fn under_async_trait_the_work_is_timed_and_not_the_boxing() {
    #[async_trait::async_trait]
    trait Service {
        async fn serve(&self, stream: &Arc<CudaStream>);
    }
    struct Server(Gpu);
    #[async_trait::async_trait]
    impl Service for Server {
        #[gpu_timed]
        async fn serve(&self, stream: &Arc<CudaStream>) {
            yield_now().await;
            self.0.on(stream.clone()).spin_us(900);
        }
    }
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let server: Box<dyn Service + Sync> = Box::new(Server(gpu.clone()));
        let _hold = gpu.hold();
        drop(server.serve(&gpu.stream));
        poll_each_time_on_a_new_thread(server.serve(&gpu.stream));
    })
    .run();
    assert_eq!(outcome.row("serve").counts(), (1, vec![]));
    outcome.assert_time("serve", outcome.row("serve").gpu_total(), 900, 1);
}
