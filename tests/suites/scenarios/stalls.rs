//! A thread that stalls or races inside the runtime harms no other.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use cudarc::driver::{CudaStream, result};
use gpu_timed::{MemoryReading, MemorySource, span};
use gpu_timed_tests::{Gpu, Lasting, Rows, Scenario, Setting, apply, case, simulator};

use crate::{
    allocator::INTERRUPTION,
    support::{Figures, empty},
};

static HAS_STALLED: AtomicBool = AtomicBool::new(false);
static GATE: Mutex<()> = Mutex::new(());

/// Holds up each reading for as long as the gate is locked.
struct Stalling;

impl MemorySource for Stalling {
    fn read(&self, _: u32) -> Option<MemoryReading> {
        HAS_STALLED.store(true, SeqCst);
        drop(GATE.lock());
        None
    }
}

#[apply(case)]
fn a_shutdown_leaves_a_stalled_thread_its_stream() {
    let outcome = Scenario::new(|| {
        gpu_timed::set_memory_source(Stalling);
        let (gpu, gate) = (Gpu::new(), GATE.lock());
        // The span holds the stream's only share.
        let worker = thread::spawn(move || {
            gpu_timed::set_default_stream(&gpu.on_new_stream().stream);
            drop(span!("stalled"));
        });
        while !HAS_STALLED.load(SeqCst) {
            thread::yield_now();
        }
        gpu_timed::shutdown();
        drop(gate);
        worker.join().unwrap();
        assert_eq!(["live_streams", "live_events"].map(|of| simulator::counters()[of]), [0, 0]);
    })
    .set(Setting::ReuseHandles(false))
    .run();
    assert_eq!(outcome.row("stalled").counts(), (0, vec![("unfinished", 1)]));
}

#[apply(case)]
fn whichever_thread_drops_a_stream_last_a_span_leaves_the_context_alone() {
    static SHARE: Mutex<Option<Arc<CudaStream>>> = Mutex::new(None);
    Scenario::new(|| {
        let (other, own) = (Gpu::on_device(1), Gpu::new());
        *SHARE.lock().unwrap() = Some(other.on_new_stream().stream);
        own.context().bind_to_thread().unwrap();
        // Without events or memory, the exit seems to have no need of the driver.
        simulator::set(Setting::fail("cuEventRecord", 1, 999, Lasting::Always));
        let span = span!("shared", stream = *SHARE.lock().unwrap(), memory = false);
        drop(SHARE.lock().unwrap().take());
        drop(span);
        assert_eq!(result::ctx::get_current().unwrap(), Some(own.context().cu_ctx()));
    })
    .env("GPU_TIMED_OUTPUT", "timeline.trace.json")
    .set(Setting::Devices(2))
    .run();
}

#[apply(case)]
fn a_thread_that_is_stuck_inside_an_entry_stalls_no_snapshot_and_no_span() {
    fn descend(depth: u32) {
        let _span = span!("deep", skip_first = 1);
        // By now the path is known, so the next allocation is the stack of open calls.
        INTERRUPTION.set((depth > 2).then_some(|| thread::sleep(Duration::MAX)));
        if depth < 1_000 {
            descend(depth + 1);
        }
    }
    Scenario::new(|| {
        let gpu = Gpu::new();
        empty(&gpu);
        thread::spawn(|| descend(0));
        thread::sleep(Duration::from_millis(300));
        let snapshot = thread::spawn(gpu_timed::snapshot);
        let mut longest = Duration::ZERO;
        while !snapshot.is_finished() {
            let start = Instant::now();
            empty(&gpu);
            longest = longest.max(start.elapsed());
            thread::sleep(Duration::from_millis(1));
        }
        assert!(longest < Duration::from_secs(3), "a span took {longest:?}");
        let report = snapshot.join().unwrap();
        assert!(report.row("deep").untimed["unfinished"] > 2, "{report}");
        assert!(report.row("empty").counts().0 > 0);
    })
    .env("GPU_TIMED_OUTPUT", "none")
    .simulated()
    .run();
}

#[apply(case)]
fn a_replaced_memory_source_may_use_the_runtime_as_it_drops() {
    static DROPS: AtomicU32 = AtomicU32::new(0);
    struct Asking;
    impl MemorySource for Asking {
        fn read(&self, _: u32) -> Option<MemoryReading> {
            Some(MemoryReading::new(1, 1))
        }
    }
    impl Drop for Asking {
        fn drop(&mut self) {
            gpu_timed::memory::stats(0).unwrap();
            DROPS.fetch_add(1, SeqCst);
        }
    }
    Scenario::new(|| {
        gpu_timed::set_memory_source(Asking);
        empty(&Gpu::new());
        gpu_timed::set_memory_source(Asking);
        assert_eq!(DROPS.load(SeqCst), 1);
    })
    .limit(Duration::from_secs(30))
    .run();
}

#[apply(case)]
fn a_span_that_waits_to_read_all_devices_keeps_no_report_waiting() {
    Scenario::new(|| {
        gpu_timed::set_memory_source(Stalling);
        let (gpu, gate) = (Gpu::new(), GATE.lock());
        let settle = || thread::sleep(Duration::from_millis(300));
        thread::scope(|scope| {
            scope.spawn(|| empty(&gpu));
            while !HAS_STALLED.load(SeqCst) {
                thread::yield_now();
            }
            // This one holds the list of devices while it waits for the first to finish its reading.
            scope.spawn(|| gpu_timed::set_memory_source(Stalling));
            settle();
            scope.spawn(|| drop(span!("without a context")));
            settle();
            let report = gpu_timed::peek();
            drop(gate);
            assert!(!report.notes_of("unfinished").concat().contains("stuck"), "{report}");
        });
    })
    .env("GPU_TIMED_KERNELS", "1")
    .simulated()
    .run();
}
