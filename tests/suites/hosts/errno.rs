//! A span leaves `errno` as it found it. Here each allocation and memory reading spoils it, as a
//! system call of the runtime's would.

use std::{
    fmt,
    future::poll_fn,
    pin::pin,
    ptr,
    sync::Arc,
    task::{Context, Poll, Waker},
    thread,
};

use cudarc::driver::CudaContext;
use gpu_timed::{MemoryReading, MemorySource, Stream, gpu_timed, span};
use gpu_timed_tests::{Gpu, Scenario, apply, case};
use tracing_subscriber::prelude::*;

use crate::support::ON_ALLOCATION;

const BEFORE: i32 = libc::EBADF;
const INSIDE: i32 = libc::EDOM;

fn set_errno(code: i32) {
    // SAFETY: the pointer is to this thread's `errno`.
    unsafe { *libc::__errno_location() = code };
}

fn errno() -> i32 {
    std::io::Error::last_os_error().raw_os_error().unwrap()
}

fn spoil() {
    set_errno(libc::ENOTTY);
}

fn spoil_whenever_possible() {
    struct Spoiling;
    impl MemorySource for Spoiling {
        fn read(&self, _: u32) -> Option<MemoryReading> {
            spoil();
            Some(MemoryReading::new(0, 0))
        }
    }
    gpu_timed::set_memory_source(Spoiling);
    ON_ALLOCATION.set(Some(spoil));
}

/// What a C function does: it sees its caller's `errno`, and leaves its own.
fn body() {
    assert_eq!(errno(), BEFORE, "after the entry");
    set_errno(INSIDE);
}

#[track_caller]
fn check(call_of_body: impl FnOnce()) {
    set_errno(BEFORE);
    call_of_body();
    assert_eq!(errno(), INSIDE, "after the exit");
}

#[gpu_timed(stream = gpu.stream)]
fn on_stream(gpu: &Gpu) {
    body();
}

#[apply(case)]
fn the_first_call_keeps_it_with_or_without_a_driver() {
    #[gpu_timed]
    fn first() {
        body();
    }
    let program = || check(first);
    Scenario::new(program).run();
    Scenario::new(program).driver(gpu_timed_tests::Driver::Absent).run();
}

#[apply(case)]
fn entries_exits_and_labels_keep_it() {
    struct Label;
    impl fmt::Display for Label {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            spoil();
            f.write_str("label")
        }
    }
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        spoil_whenever_possible();
        for _ in 0..100 {
            check(|| on_stream(&gpu));
        }
        check(|| {
            let span = span!("discarded", stream = gpu.stream, label = Label);
            body();
            span.discard();
        });
        check(|| drop(gpu_timed::measure(body)));
        check(|| {
            body();
            drop(gpu_timed::snapshot());
            gpu_timed::report();
        });
    })
    .run();
    assert_eq!(outcome.row("on_stream").calls, 100);
}

#[apply(case)]
fn threads_that_contend_for_locks_keep_it() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        thread::scope(|scope| {
            for own in (0..8).map(|_| gpu.on_new_stream()) {
                scope.spawn(move || (0..10_000).for_each(|_| check(|| on_stream(&own))));
            }
        });
    })
    .run();
    assert_eq!(outcome.row("on_stream").calls, 80_000);
}

#[apply(case)]
fn each_poll_keeps_it_on_any_thread_and_so_does_a_cancellation() {
    #[gpu_timed(stream = gpu.stream)]
    async fn task(gpu: &Gpu, mut polls: u32) {
        poll_fn(|_| {
            body();
            polls -= 1;
            if polls == 0 { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
    let program = || {
        let gpu = Gpu::new();
        let mut finished = pin!(task(&gpu, 3));
        let mut poll = || {
            spoil_whenever_possible();
            check(|| _ = finished.as_mut().poll(&mut Context::from_waker(Waker::noop())));
        };
        poll();
        // A named thread's first poll allocates, for the timeline.
        thread::scope(|scope| {
            drop(thread::Builder::new().name("other".into()).spawn_scoped(scope, &mut poll));
        });
        poll();
        check(|| _ = pin!(task(&gpu, 2)).poll(&mut Context::from_waker(Waker::noop())));
    };
    let outcome = Scenario::new(program).env("GPU_TIMED_OUTPUT", "report.json,a.trace.json").run();
    assert_eq!(outcome.row("task").untimed.get("cancelled"), Some(&1));
}

#[apply(case)]
fn the_tracing_layer_keeps_it() {
    let outcome = Scenario::new(|| {
        tracing_subscriber::registry().with(gpu_timed::layer()).init();
        let gpu = Gpu::new();
        gpu_timed::set_default_stream(&gpu.stream);
        let span = tracing::info_span!("traced");
        // tracing's own registry allocates at a thread's first entry.
        tracing::info_span!("first").in_scope(|| ());
        spoil_whenever_possible();
        (0..100).for_each(|_| check(|| span.in_scope(body)));
    })
    .run();
    assert_eq!(outcome.row("traced").calls, 100);
}

#[apply(case)]
fn dropping_the_last_share_of_a_stream_keeps_it_even_if_nothing_is_recorded() {
    struct Owner(Arc<CudaContext>);
    impl Drop for Owner {
        fn drop(&mut self) {
            spoil();
        }
    }
    let program = || {
        let context = Gpu::new().context().clone();
        let (raw, owner) = (context.cu_ctx().cast(), Arc::new(Owner(context)));
        // SAFETY: the owner keeps the context alive, and with it the legacy stream.
        let stream = unsafe { Stream::__shared(owner, ptr::null_mut(), raw, |it| it.0.clone()) };
        let mut only = Handed(std::cell::Cell::new(Some(stream)));
        check(|| {
            let _span = span!("last", stream = only);
            body();
        });
        assert!(only.0.get_mut().is_none());
    };
    /// Gives its stream away, so that the span has the only share.
    struct Handed(std::cell::Cell<Option<Stream>>);
    impl gpu_timed::StreamSource for Handed {
        fn gpu_stream(&self) -> Option<Stream> {
            self.0.take()
        }
    }
    Scenario::new(program).run();
    Scenario::new(program).env("GPU_TIMED", "0").run();
}
