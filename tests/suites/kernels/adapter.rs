//! `gpu_timed::adapter`, with a framework that launches nothing until it is flushed.

use std::{
    cell::Cell,
    pin::pin,
    sync::Mutex,
    task::{Context, Waker},
    thread,
};

use gpu_timed::{
    Parent,
    adapter::{self, Adapter, Spans},
    gpu_timed, measure, span,
};
use gpu_timed_tests::{Gpu, Rows, Scenario, apply, case};

static QUEUE: Mutex<Vec<Spans>> = Mutex::new(Vec::new());

thread_local! {
    static OWN: Cell<Spans> = Cell::default();
    static OF_LAUNCH: Cell<Option<Spans>> = const { Cell::new(None) };
}

struct Lazy;

impl Adapter for Lazy {
    fn spans_changed(spans: Spans) {
        OWN.set(spans);
    }

    fn spans_of_driver_call() -> Option<Spans> {
        OF_LAUNCH.get()
    }

    fn flush() {
        let launch_all = || {
            let gpu = Gpu::new();
            for spans in QUEUE.lock().unwrap().drain(..) {
                OF_LAUNCH.set(Some(spans));
                gpu.spin_us(100);
            }
        };
        thread::spawn(launch_all).join().unwrap();
    }
}

fn queue(spans: Spans) {
    QUEUE.lock().unwrap().push(spans);
}

fn spans_in(label: &str) -> Spans {
    let _span = span!("part", label = label);
    OWN.get()
}

#[apply(case)]
fn launches_belong_to_the_spans_that_the_adapter_names() {
    #[gpu_timed]
    async fn task() {
        queue(OWN.get());
    }
    Scenario::new(|| {
        let _keeps_the_context = Gpu::new();
        assert!(adapter::install::<Lazy>() && !adapter::install::<Lazy>());
        queue(spans_in("before the reset"));
        gpu_timed::reset();

        let step = span!("step");
        queue(spans_in("a"));
        queue(spans_in("a").common(spans_in("b")));
        assert!(pin!(task()).poll(&mut Context::from_waker(Waker::noop())).is_ready());
        let parent = Parent::current();
        drop(step);
        parent.scope(|| queue(OWN.get()));
        queue(OWN.get());
        let ((), measured) = measure(|| queue(OWN.get()));
        assert_eq!(measured.outside_spans.unwrap().kernels, 1);
        queue(spans_in("a"));

        let report = gpu_timed::snapshot();
        let step = report.row("step");
        assert_eq!([step.launched, step.self_launched].map(|it| it.unwrap().kernels), [4, 2]);
        let parts = report.rows("part").into_iter().map(|row| row.launched.unwrap().kernels);
        assert_eq!(Vec::from_iter(parts), [2, 0]);
        assert_eq!(report.row("task").launched.unwrap().kernels, 1);
        assert_eq!(report.outside_spans.unwrap().kernels, 2);
    })
    .env("GPU_TIMED_KERNELS", "1")
    .run();
}

#[apply(case)]
fn without_the_kernels_mode_no_adapter_is_installed() {
    Scenario::new(|| {
        assert!(!adapter::install::<Lazy>());
        assert_eq!(spans_in("a"), Spans::default());
    })
    .run();
}
