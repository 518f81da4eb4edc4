//! Memory and events stay bounded however many calls and threads there are.

use std::thread;

use gpu_timed::span;
use gpu_timed_tests::{
    Driver, Gpu, Rows, Scenario, Setting, apply, case, figure, resident_kib, simulator,
};

use crate::support::{Figures, empty, kernel};

#[apply(case)]
fn resident_memory_does_not_grow_with_calls() {
    // A GPU takes microseconds for each record.
    let first: u64 = if Driver::best().is_simulator() { 500_000 } else { 100_000 };
    let outcome = Scenario::with(first, |first: u64| {
        let gpu = Gpu::new();
        let _buffer = gpu.alloc_mib(1);
        let call = |times: u64| {
            for round in 0..times / 10 {
                let _step = span!("step", stream = gpu.stream, label = round % 3);
                (0..9).for_each(|_| drop(span!("layer", memory = false)));
            }
        };
        // The tables keep the size of the longest backlog, so the warm-up has a longer one than load causes.
        let open = (0..8_000).map(|_| span!("open", stream = gpu.stream, memory = false));
        Vec::from_iter(open).into_iter().rev().for_each(drop);
        call(first);
        let before = resident_kib();
        call(9 * first);
        let growth = resident_kib() - before;
        figure(format_args!(
            "resident memory from {first} to {} calls: {growth:+} KiB",
            10 * first
        ));
        assert!(growth < 2_048);
    })
    .limit(std::time::Duration::from_secs(600))
    .run();
    assert_eq!(outcome.row("layer").counts(), (9 * first, vec![]));
}

#[apply(case)]
fn short_lived_threads_are_all_timed_and_leave_few_events() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let mut resident = Vec::new();
        for _ in 0..4 {
            for _ in 0..500 {
                let gpu = gpu.clone();
                thread::spawn(move || (0..3).for_each(|_| kernel(&gpu, 5))).join().unwrap();
            }
            resident.push(resident_kib());
        }
        let growth = resident[3] - resident[0];
        assert!(growth < 2_048, "{growth} KiB more after 1,500 more threads");
    })
    .simulated()
    .run();
    assert_eq!(outcome.row("kernel").counts(), (6_000, vec![]));
    let events = outcome.counters()["peak_events"];
    outcome.figure(format_args!("2,000 threads: at most {events} events alive"));
    assert!(events <= 8_192);
}

#[apply(case)]
fn behind_a_stalled_device_calls_overflow_and_never_wait() {
    for threads in [1, 3] {
        let outcome = Scenario::with(threads, |threads: u64| {
            let gpu = Gpu::new();
            let gpus: Vec<Gpu> = (0..threads).map(|_| gpu.on_new_stream()).collect();
            let hold = gpu.hold();
            let made = simulator::count(|| {
                thread::scope(|scope| {
                    for gpu in &gpus {
                        scope.spawn(move || (0..300_000 / threads).for_each(|_| empty(gpu)));
                    }
                });
            });
            assert_eq!(made["synchronisations"], 0);
            drop(hold);
            // Room comes back once the device moves again.
            gpu.context().synchronize().unwrap();
            (0..2_000).for_each(|_| kernel(&gpu, 1));
        })
        .set(Setting::Queue(None))
        .run();
        let (report, events) = (outcome.report(), outcome.counters()["peak_events"]);
        let (timed, untimed) = report.row("empty").counts();
        outcome
            .figure(format_args!("stalled, {threads} thread(s): {timed} timed, {events} events"));
        assert!(events <= 70_000 && (30_000..=32_768).contains(&timed));
        assert_eq!(untimed, [("overflow", 300_000 - timed)]);
        assert_eq!(
            (report.row("empty").host_count(), report.notes_of("overflow").len()),
            (300_000, 1)
        );
        assert!(report.row("kernel").counts().0 >= 1_000, "{:?}", report.row("kernel").counts());
    }
}

#[apply(case)]
fn past_32_768_open_calls_a_call_is_counted_as_overflow_until_there_is_room() {
    let outcome = Scenario::new(|| {
        let late = || drop(span!("late"));
        let mut open = Vec::from_iter((0..32_770).map(|_| span!("open")));
        late();
        open.truncate(32_767);
        late();
        while open.pop().is_some() {}
    })
    .driver(Driver::Absent)
    .run();
    assert_eq!(outcome.row("open").counts(), (0, vec![("no_device", 32_768), ("overflow", 2)]));
    assert_eq!(outcome.row("late").counts(), (0, vec![("no_device", 1), ("overflow", 1)]));
}

#[apply(case)]
fn one_stuck_stream_does_not_hold_up_the_others() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let stuck = gpu.on_new_stream();
        kernel(&stuck, 3_600_000_000);
        (0..50_000).for_each(|_| empty(&gpu));
        simulator::set(Setting::Jump(std::time::Duration::from_secs(3_600)));
    })
    .simulated()
    .run();
    assert_eq!(outcome.row("empty").counts(), (50_000, vec![]));
    outcome.assert_time("kernel", outcome.row("kernel").gpu_total(), 3_600_000_000, 1);
}

#[apply(case)]
fn endless_call_paths_give_a_bounded_tree_and_lose_no_call() {
    fn branch(gpu: &Gpu, depth: u32) {
        for side in (0..2).filter(|_| depth > 0) {
            let _span =
                span!("branch", stream = gpu.stream, label = format_args!("{depth}.{side}"));
            branch(gpu, depth - 1);
        }
    }
    let report = Scenario::new(|| branch(&Gpu::new(), 15)).run().report();
    assert_eq!(report.rows("branch").iter().map(|row| row.counts().0).sum::<u64>(), 65_534);
    assert!(report.tree.len() < 30_000, "{} paths", report.tree.len());
    assert_eq!(report.notes_of("tree_cut").len(), 1);
}

#[apply(case)]
fn threads_whose_first_span_is_in_a_key_destructor_leave_nothing_behind() {
    extern "C" fn destructor(_: *mut libc::c_void) {
        drop(span!("late"));
    }
    let outcome = Scenario::new(|| {
        let mut key = 0;
        // SAFETY: the pointer is to a key, and the destructor ignores its value.
        unsafe { libc::pthread_key_create(&mut key, Some(destructor)) };
        let run_threads = |count| {
            for _ in 0..count {
                // SAFETY: the key exists.
                let set = move || unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
                thread::spawn(set).join().unwrap();
            }
            resident_kib()
        };
        let before = run_threads(100);
        let growth = run_threads(1_000) - before;
        assert!(growth < 1_024, "{growth} KiB more after 1,000 more threads");
    })
    .driver(gpu_timed_tests::Driver::Absent)
    .run();
    assert_eq!(outcome.row("late").host_count(), 1_100);
}
