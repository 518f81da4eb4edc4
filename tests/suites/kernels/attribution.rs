//! Work belongs to the spans that were open on the launching thread or task.

use std::thread;

use cudarc::driver::{DevicePtr, sys};
use gpu_timed::{gpu_timed, span};
use gpu_timed_tests::{Driver, Gpu, MIB, Rows, Scenario, apply, case};

use crate::support::{MS, Work, advance, assert_kernels, kernel, pause, start, traced};

#[gpu_timed]
fn unnamed(gpu: &Gpu, us: u64) {
    gpu.spin_us(us);
}

#[apply(case)]
fn one_span_from_before_cuda_starts_sees_work_on_any_stream() {
    #[gpu_timed]
    fn whole() {
        let gpu = Gpu::new();
        unnamed(&gpu, 8_200);
        unnamed(&gpu.on_new_stream(), 20_000);
        gpu.spin_us(1_800);
    }
    // Nothing waits for the work, and no event follows it on its streams.
    for driver in [Driver::best(), Driver::Simulator11_8] {
        let outcome = traced(whole).driver(driver).run();
        let report = outcome.report();
        assert_kernels(&outcome, report.row("whole").all(), 3, 30_000);
        assert_kernels(&outcome, report.row("whole").own(), 1, 1_800);
        assert_kernels(&outcome, report.row("unnamed").all(), 2, 28_200);
        let kernels = report.kernels.iter().flatten();
        let named =
            kernels.map(|it| (&*it.name, report.functions[it.function.unwrap()].calls, it.count));
        assert_eq!(Vec::from_iter(named), [("spin", 2, 2), ("spin", 1, 1)]);
        assert_eq!(report.tree[0].kernel_ns, Some(report.row("whole").all().kernel_ns));
        assert_eq!(report.tree[0].self_kernel_ns, Some(report.row("whole").own().kernel_ns));
        assert!(report.notes.iter().all(|note| note.kind == "guessed_stream"), "{report}");
        assert_eq!(report.row("whole").memory, None);
    }
}

#[apply(case)]
fn copies_fills_and_waits_are_counted_where_they_are_made() {
    let outcome = traced(|| {
        let gpu = start();
        let _step = span!("step", stream = gpu.stream);
        let mut buffer = gpu.alloc_mib(2);
        let mut other = gpu.alloc_mib(2);
        {
            let _span = span!("move");
            gpu.stream.memcpy_htod(&vec![1; MIB as usize], &mut buffer).unwrap();
            gpu.stream.memcpy_dtod(&buffer, &mut other).unwrap();
            gpu.stream.memset_zeros(&mut buffer).unwrap();
        }
        gpu.spin_us(60_000);
        {
            let _span = span!("hidden copy");
            gpu.stream.clone_dtoh(&other.slice(..8)).unwrap();
        }
        gpu.spin_us(60_000);
        let _span = span!("wait");
        gpu.synchronize();
        gpu.context().synchronize().unwrap();
    })
    .run();
    let [moved, copy, wait, step] =
        ["move", "hidden copy", "wait", "step"].map(|it| outcome.row(it).all());
    assert_eq!(
        (moved.h2d_count, moved.d2d_count, moved.memset_count, moved.d2h_count),
        (1, 1, 1, 0)
    );
    assert_eq!((moved.h2d_bytes, moved.d2d_bytes, moved.memset_bytes), (MIB, 2 * MIB, 2 * MIB));
    assert!(moved.h2d_ns > 0 && moved.d2d_ns > 0 && moved.memset_ns > 0);
    assert_eq!((copy.d2h_count, copy.d2h_bytes, wait.syncs), (1, 8, 2));
    for (name, work) in [("hidden copy", copy), ("wait", wait)] {
        let host_ns = outcome.row(name).host.unwrap().total_ns;
        assert!((10 * MS..=host_ns).contains(&work.blocked_ns), "{name}: {work:?}");
    }
    assert_eq!(step.blocked_ns, moved.blocked_ns + copy.blocked_ns + wait.blocked_ns);
    assert_eq!(outcome.row("step").own().blocked_ns, 0);
    assert!(outcome.stderr.contains("Waits and copies") && outcome.stderr.contains("8 B in 1"));
}

#[apply(case)]
fn each_copy_of_a_batch_is_counted_however_the_driver_joins_them() {
    let program = || {
        let gpu = start();
        let buffer = gpu.alloc_mib(1);
        let address = buffer.device_ptr(&gpu.stream).0;
        let (to, from, bytes) = ([address; 10], [address + 512; 10], [100_usize; 10]);
        let _span = span!("batch", stream = gpu.stream);
        type Batch = unsafe extern "C" fn(
            &[u64; 10],
            &[u64; 10],
            &[usize; 10],
            usize,
            usize,
            usize,
            usize,
            sys::CUstream,
        ) -> i32;
        // SAFETY: the signature is the driver's, and each range is in the buffer.
        let status = unsafe {
            let copy = sys::culib().get::<Batch>(b"cuMemcpyBatchAsync_v2").unwrap();
            copy(&to, &from, &bytes, 10, 0, 0, 0, gpu.stream.cu_stream())
        };
        assert_eq!(status, 0);
    };
    // Before 12.8 a record has no count, and there is no such call.
    for (version, copies) in [("version=130200", 10), ("version=26", 10), ("version=24", 3)] {
        let outcome = traced(program).simulated().env("CUPTI_STAND_IN", version).run();
        let work = outcome.row("batch").all();
        assert_eq!((work.d2d_count, work.d2d_bytes), (copies, 1_000));
    }
}

#[apply(case)]
fn interleaved_tasks_keep_their_own_kernels() {
    #[gpu_timed(stream = gpu.stream, label = us)]
    async fn request(gpu: &Gpu, us: u64) {
        for _ in 0..3 {
            gpu.spin_us(us);
            pause().await;
        }
    }
    let outcome = traced(|| {
        let gpu = start();
        let mut long = Box::pin(request(&gpu, 3_000));
        let mut short = Box::pin(request(&gpu, 1_000));
        for _ in 0..2 {
            advance(long.as_mut());
            gpu.spin_us(100);
            advance(short.as_mut());
        }
        while !advance(long.as_mut()) {}
        thread::scope(|scope| _ = scope.spawn(|| while !advance(short.as_mut()) {}));
    })
    .run();
    let report = outcome.report();
    assert_eq!(report.rows("request").len(), 2);
    for row in report.rows("request") {
        assert_kernels(
            &outcome,
            row.all(),
            3,
            3 * row.label.as_ref().unwrap().parse::<u64>().unwrap(),
        );
    }
    assert_kernels(&outcome, report.outside_spans.unwrap(), 2, 200);
}

#[apply(case)]
fn a_thread_with_no_span_gets_a_row_of_its_own() {
    let outcome = traced(|| {
        let gpu = start();
        let _span = span!("caller", stream = gpu.stream);
        thread::scope(|scope| _ = scope.spawn(|| gpu.spin_us(100_000)));
        gpu.synchronize();
    })
    .run();
    let report = outcome.report();
    assert_eq!(report.row("caller").all().kernels, 0);
    assert_kernels(&outcome, report.outside_spans.unwrap(), 1, 100_000);
    assert_eq!(report.kernels.unwrap()[0].function, None);
    assert!(outcome.stderr.lines().any(|line| line.starts_with("(outside spans)")));
    let ns = report.outside_spans.unwrap().kernel_ns;
    assert_eq!(report.gpus[0].compute_ns, ns, "its work is the device's all the same");
}

#[apply(case)]
fn sampling_does_not_apply_and_warm_up_and_filters_leave_work_to_the_other_rows() {
    #[gpu_timed(skip_first = 1)]
    fn warmed(gpu: &Gpu) {
        gpu.spin_us(1_000);
    }
    #[gpu_timed(every = 4)]
    fn sampled(gpu: &Gpu) {
        kernel(gpu, 100);
    }
    let program = || {
        let gpu = start();
        let _all = span!("all", stream = gpu.stream);
        (0..3).for_each(|_| warmed(&gpu));
        (0..20).for_each(|_| sampled(&gpu));
        let _hidden = span!("hidden");
        gpu.spin_us(500);
    };
    let outcome = traced(program).env("GPU_TIMED_FILTER", "-hidden").run();
    assert_kernels(&outcome, outcome.row("warmed").all(), 2, 2_000);
    assert!(outcome.row("sampled").untimed["sampled_out"] > 0);
    assert_kernels(&outcome, outcome.row("sampled").all(), 20, 2_000);
    assert_kernels(&outcome, outcome.row("kernel").own(), 20, 2_000);
    assert_kernels(&outcome, outcome.row("all").own(), 2, 1_500);
    assert_kernels(&outcome, outcome.row("all").all(), 24, 5_500);
}

#[apply(case)]
fn a_recursion_deeper_than_the_tree_counts_each_kernel_once_in_each_row() {
    #[gpu_timed]
    fn ping(gpu: &Gpu, depth: u32) {
        gpu.spin_us(10);
        pong(gpu, depth);
    }
    #[gpu_timed]
    fn pong(gpu: &Gpu, depth: u32) {
        if depth > 1 { ping(gpu, depth - 1) } else { kernel(gpu, 1_000) }
    }
    let outcome = traced(|| {
        let gpu = start();
        let _all = span!("all", stream = gpu.stream);
        ping(&gpu, 100);
    })
    .run();
    assert_kernels(&outcome, outcome.row("all").all(), 101, 2_000);
    assert_kernels(&outcome, outcome.row("ping").all(), 101, 2_000);
    assert_kernels(&outcome, outcome.row("ping").own(), 100, 1_000);
    assert_kernels(&outcome, outcome.row("pong").all(), 100, 1_990);
    assert_kernels(&outcome, outcome.row("pong").own(), 0, 0);
}

#[apply(case)]
fn busy_time_counts_kernels_that_overlap_once() {
    let outcome = traced(|| {
        let gpu = start();
        let other = gpu.on_new_stream();
        let _hold = gpu.hold();
        let _span = span!("both", stream = gpu.stream);
        gpu.spin_us(5_000);
        unnamed(&other, 3_000);
    })
    .simulated()
    .run();
    assert_kernels(&outcome, outcome.row("both").all(), 2, 8_000);
    assert_eq!(["both", "unnamed"].map(|it| outcome.row(it).busy_ns), [Some(5 * MS), Some(3 * MS)]);
}

#[apply(case)]
fn work_from_before_a_reset_or_while_disabled_is_left_out_and_since_subtracts() {
    let outcome = traced(|| {
        let gpu = start();
        kernel(&gpu, 50_000);
        gpu_timed::reset();
        gpu_timed::set_enabled(false);
        kernel(&gpu, 700);
        gpu.synchronize();
        gpu_timed::set_enabled(true);
        kernel(&gpu, 1_000);
        let earlier = gpu_timed::snapshot();
        (0..2).for_each(|_| kernel(&gpu, 1_000));
        let between = gpu_timed::snapshot().since(&earlier);
        assert_eq!(
            (earlier.row("kernel").all().kernels, between.row("kernel").all().kernels),
            (1, 2)
        );
        assert_eq!(between.kernels.unwrap()[0].count, 2);
    })
    .run();
    assert_kernels(&outcome, outcome.row("kernel").all(), 3, 3_000);
    assert_eq!(outcome.report().outside_spans, Some(Default::default()));
}

#[apply(case)]
fn a_guard_that_replaces_another_does_not_count_in_it() {
    let outcome = traced(|| {
        let gpu = start();
        let mut phase = span!("first", stream = gpu.stream);
        gpu.spin_us(1_000);
        drop(std::mem::replace(&mut phase, span!("second", stream = gpu.stream)));
        gpu.spin_us(2_000);
    })
    .run();
    assert_kernels(&outcome, outcome.row("first").all(), 1, 1_000);
    assert_kernels(&outcome, outcome.row("second").all(), 1, 2_000);
}

#[apply(case)]
fn a_peek_neither_waits_for_a_kernel_nor_loses_it() {
    let outcome = traced(|| {
        let gpu = start();
        let hold = gpu.hold();
        kernel(&gpu, 1_000);
        let early = gpu_timed::peek();
        assert_eq!(
            (early.row("kernel").all().kernels, early.notes_of("kernels_missing").len()),
            (0, 0)
        );
        assert!(early.notes_of("kernels_late")[0].contains("1 launch"));
        drop(hold);
    })
    .simulated()
    .run();
    assert_kernels(&outcome, outcome.row("kernel").all(), 1, 1_000);
}

#[apply(case)]
fn with_the_mode_off_cupti_is_never_loaded_and_the_fields_are_absent() {
    let outcome = Scenario::new(|| {
        kernel(&Gpu::new(), 100);
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("libcupti"));
    })
    .run();
    // With the colon, since the program may be called `kernels`.
    for field in ["launched", "outside_spans", "\"kernels\":", "kernel_ns", "busy_ns"] {
        assert!(!outcome.file("report.json").contains(field), "{field}");
    }
}
