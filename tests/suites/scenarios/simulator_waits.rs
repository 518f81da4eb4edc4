//! The simulator's rules for which calls block, and which of them wait for another thread.

use std::{thread, time::Duration};

use cudarc::driver::sys;
use gpu_timed_tests::{Gpu, Scenario, apply, case, simulator};

use crate::simulator::{mark, query};

#[apply(case)]
fn a_queue_holds_1022_launches_and_timing_records_and_any_number_of_others() {
    let program = || {
        let gpu = Gpu::new();
        let hold = gpu.hold();
        (0..511).for_each(|_| _ = (gpu.spin_us(1), mark(&gpu), gpu.stream.record_event(None)));
        assert_eq!(simulator::counters()["full_queue_waits"], 0);
        let launcher = thread::spawn(move || gpu.spin_us(1));
        simulator::wait_for("full_queue_waits", 1);
        assert!(!launcher.is_finished());
        drop(hold);
        launcher.join().unwrap();
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn a_copy_to_pageable_memory_returns_when_it_is_done_and_one_to_pinned_memory_at_once() {
    let program = || {
        let gpu = Gpu::new();
        let source = gpu.alloc_mib(1);
        // SAFETY: nothing reads it.
        let mut pinned = unsafe { gpu.context().alloc_pinned::<u8>(source.len()) }.unwrap();
        let hold = gpu.hold();
        gpu.stream.memcpy_dtoh(&source, &mut pinned).unwrap();
        let other = gpu.on_new_stream();
        let reader = thread::spawn(move || {
            other.read_back(1 << 20);
            // SAFETY: the stream is alive.
            unsafe { sys::cuStreamQuery(other.stream.cu_stream()) as u32 }
        });
        simulator::wait_for("stuck_threads", 1);
        drop(hold);
        assert_eq!(reader.join().unwrap(), 0);
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn creations_wait_for_a_stuck_thread_and_nothing_else_does() {
    let program = || {
        let (gpu, other) = (Gpu::new(), Gpu::new());
        let event = mark(&other);
        let launches = || (0..1_023).for_each(|_| gpu.spin_us(0));
        let records = || (0..1_023).for_each(|_| event.record(&gpu.stream).unwrap());
        let ways: [&(dyn Fn() + Sync); 3] = [&launches, &records, &|| gpu.read_back(4_096)];
        for (round, get_stuck) in (1..).zip(ways) {
            let (doomed, hold) = (mark(&other), gpu.hold());
            thread::scope(|scope| {
                scope.spawn(get_stuck);
                simulator::wait_for("stuck_threads", 1);
                // What they make is dropped by this thread, once nothing is stuck.
                let new_event = scope.spawn(|| gpu.context().new_event(None));
                let new_stream = scope.spawn(|| gpu.on_new_stream());
                let destruction = scope.spawn(|| drop(doomed));
                simulator::wait_for("waits_for_stuck_threads", 3 * round);

                other.spin_us(1);
                event.record(&other.stream).unwrap();
                event.record(&other.on_per_thread_stream().stream).unwrap();
                assert_eq!(query(&event), 600);
                drop((other.alloc_mib(1), other.context().mem_get_info().unwrap()));
                thread::sleep(Duration::from_millis(5));
                let ended =
                    [new_event.is_finished(), new_stream.is_finished(), destruction.is_finished()];
                drop(hold);
                assert_eq!(ended, [false; 3]);
                drop((new_event.join().unwrap(), new_stream.join().unwrap()));
            });
            gpu.synchronize();
        }
    };
    Scenario::new(program).simulated().limit(Duration::from_secs(20)).run();
}

#[apply(case)]
fn a_thread_that_only_waits_for_its_stream_holds_up_no_creation() {
    let program = || {
        let gpu = Gpu::new();
        let hold = gpu.hold();
        gpu.spin_us(1);
        thread::scope(|scope| {
            let waits = simulator::counters()["cuStreamSynchronize"];
            scope.spawn(|| gpu.synchronize());
            simulator::wait_for("cuStreamSynchronize", waits + 1);
            drop((gpu.context().new_event(None).unwrap(), hold));
        });
    };
    let outcome = Scenario::new(program).simulated().limit(Duration::from_secs(20)).run();
    assert_eq!(outcome.counters()["waits_for_stuck_threads"], 0);
}
