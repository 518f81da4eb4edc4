//! Guards that are dropped out of order, on another thread, or never.

use std::{cell::RefCell, sync::Barrier, thread};

use cudarc::driver::CudaStream;
use gpu_timed::{gpu_timed, span};
use gpu_timed_tests::{Driver, Gpu, Rows, Scenario, Setting, apply, case};
use tracing::{Span, trace_span};

use crate::{gpu_ns, install_layer, paths, untimed};

fn drop_on_another_thread(guard: impl Send) {
    thread::scope(|scope| {
        scope.spawn(move || drop(guard));
    });
}

#[apply(case)]
fn spans_that_exit_out_of_order_keep_their_own_times() {
    let outcome = Scenario::new(|| {
        install_layer();
        let gpu = Gpu::new();
        let _hold = gpu.hold();
        let _root = span!("root", stream = gpu.stream);
        let first = trace_span!("first").entered();
        gpu.spin_us(100);
        let second = trace_span!("second").entered();
        gpu.spin_us(200);
        drop(first);
        gpu.spin_us(400);
        drop(second);
        let _after = trace_span!("after").entered();
    })
    .run();
    let report = outcome.report();
    outcome.assert_time("first", gpu_ns(report.row("first")), 300, 2);
    outcome.assert_time("second", gpu_ns(report.row("second")), 600, 2);
    assert!(paths(&report).contains(&"root/after x1".to_owned()), "{:?}", paths(&report));
}

#[apply(case)]
fn an_exit_on_another_thread_leaves_the_first_thread_its_parent() {
    let outcome = Scenario::new(|| {
        install_layer();
        let (gpu, sent) = (Gpu::new(), trace_span!("sent"));
        let _hold = gpu.hold();
        let _root = span!("root", stream = gpu.stream);
        for _ in 0..2 {
            let guard = sent.enter();
            gpu.spin_us(300);
            drop_on_another_thread(guard);
            let _after = span!("after");
            gpu.spin_us(500);
        }
    })
    .run();
    let report = outcome.report();
    assert_eq!(paths(&report), ["root x1", "root/after x2", "root/sent x2"]);
    outcome.assert_time("sent", gpu_ns(report.row("sent")), 600, 2);
    outcome.assert_time("after", gpu_ns(report.row("after")), 1_000, 2);
}

/// Three nested spans end in every order, each on either thread, with a probe after each exit or
/// only after the last.
#[apply(case)]
fn after_any_exits_the_next_call_is_under_the_innermost_open_span() {
    const ORDERS: [[usize; 3]; 6] =
        [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

    fn parent_of_probe(label: String) -> String {
        drop(span!("probe", label = label));
        let report = gpu_timed::snapshot();
        let row = |node: usize| &report.functions[report.tree[node].function];
        let probe = (0..report.tree.len()).find(|&node| row(node).label.as_ref() == Some(&label));
        let parent = report.tree[probe.expect("the probe")].parent;
        parent.map_or(String::new(), |parent| row(parent).name.clone())
    }

    Scenario::new(|| {
        install_layer();
        let spans = [
            trace_span!(target: "", "0"),
            trace_span!(target: "", "1"),
            trace_span!(target: "", "2"),
        ];
        let _root = span!("root");
        for (order, bits) in ORDERS.into_iter().flat_map(|order| (0..16).map(move |n| (order, n))) {
            let mut guards = spans.each_ref().map(|span| Some(span.enter()));
            for index in order {
                let guard = guards[index].take();
                if bits >> index & 1 == 1 {
                    drop_on_another_thread(guard)
                } else {
                    drop(guard)
                }
                let innermost = guards.iter().rposition(Option::is_some);
                if bits >= 8 || innermost.is_none() {
                    let expected = innermost.map_or("root".to_owned(), |index| index.to_string());
                    let case = format!("{index} of {order:?}, bits {bits:04b}");
                    assert_eq!(parent_of_probe(case.clone()), expected, "{case}");
                }
            }
        }
    })
    .driver(Driver::Absent)
    .run();
}

#[apply(case)]
fn an_exit_on_another_thread_is_not_timed_on_that_threads_own_stream() {
    let outcome = Scenario::new(|| {
        install_layer();
        let (gpu, sent) = (Gpu::new().on_per_thread_stream(), trace_span!("sent"));
        gpu_timed::set_default_stream(&gpu.stream);
        drop_on_another_thread(sent.enter());
    })
    .run();
    assert_eq!(untimed(&outcome.row("sent")), [("migrated", 1)]);
}

#[apply(case)]
fn a_guard_may_outlive_its_thread() {
    let outcome = Scenario::new(|| {
        install_layer();
        let (gpu, sent) = (Gpu::new(), trace_span!("sent"));
        let _hold = gpu.hold();
        let enter = || {
            gpu_timed::set_default_stream(&gpu.stream);
            sent.enter()
        };
        let _guard = thread::scope(|scope| scope.spawn(enter).join().expect("no panic"));
        gpu.spin_us(400);
    })
    .run();
    outcome.assert_time("sent", gpu_ns(&outcome.row("sent")), 400, 1);
}

#[apply(case)]
fn an_exit_that_could_be_either_threads_gives_no_time() {
    let outcome = Scenario::new(|| {
        install_layer();
        let (gpu, shared, turn) = (Gpu::new(), trace_span!("shared"), Barrier::new(2));
        gpu_timed::set_default_stream(&gpu.stream);
        thread::scope(|scope| {
            scope.spawn(|| {
                gpu_timed::set_default_stream(&gpu.stream);
                let _entered = shared.enter();
                turn.wait();
                turn.wait();
            });
            turn.wait();
            drop_on_another_thread(shared.enter());
            turn.wait();
        });
        shared.in_scope(|| ());
    })
    .run();
    let row = outcome.row("shared");
    assert_eq!((row.calls, untimed(&row)), (3, vec![("discarded", 2)]));
}

#[apply(case)]
fn a_guard_that_outlives_a_lent_stream_does_not_touch_it() {
    #[gpu_timed(stream = stream)]
    fn enter<'span>(stream: &CudaStream, span: &'span Span) -> tracing::span::Entered<'span> {
        stream.synchronize().expect("the stream finishes");
        span.enter()
    }

    let outcome = Scenario::new(|| {
        install_layer();
        let (gpu, span) = (Gpu::new(), trace_span!("escaped"));
        let stream = gpu.context().new_stream().expect("a stream");
        let _guard = enter(&stream, &span);
        drop(stream);
    })
    .set(Setting::ReuseHandles(false))
    .run();
    assert_eq!(untimed(&outcome.row("escaped")), [("no_stream", 1)]);
}

#[apply(case)]
fn a_leaked_guard_counts_as_unfinished() {
    let outcome = Scenario::new(|| {
        install_layer();
        let gpu = Gpu::new();
        gpu_timed::set_default_stream(&gpu.stream);
        std::mem::forget(trace_span!("leaked").entered());
    })
    .run();
    assert_eq!(untimed(&outcome.row("leaked")), [("unfinished", 1)]);
}

#[apply(case)]
fn spans_are_entered_and_closed_in_thread_locals_destructors() {
    struct Farewell(Span);

    impl Drop for Farewell {
        fn drop(&mut self) {
            self.0.in_scope(|| ());
        }
    }
    thread_local! {
        static CLOSED_LAST: RefCell<Option<Span>> = const { RefCell::new(None) };
        static ENTERED_LATE: RefCell<Option<Farewell>> = const { RefCell::new(None) };
    }

    let outcome = Scenario::new(|| {
        install_layer();
        let kept = trace_span!("kept");
        // Destructors run in reverse order of first use. The registry's must come after the entry,
        // and the layer's before it.
        let work = move || {
            CLOSED_LAST.set(Some(kept));
            let span = trace_span!("farewell");
            gpu_timed::set_enabled(false);
            span.in_scope(|| ());
            gpu_timed::set_enabled(true);
            ENTERED_LATE.set(Some(Farewell(span.clone())));
            span.in_scope(|| ());
        };
        thread::spawn(work).join().expect("no panic");
    })
    .driver(Driver::Absent)
    .run();
    assert_eq!(paths(&outcome.report()), ["farewell x2"]);
}
