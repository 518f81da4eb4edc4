//! `Timer`.

use std::{panic::AssertUnwindSafe, sync::Arc, thread, time::Duration};

use cudarc::driver::{CudaStream, result};
use gpu_timed::{ErrorKind, Lap, Stream, Timer};
use gpu_timed_tests::{
    Driver, Gpu, Lasting, Scenario, Setting, apply, case, figure, in_forked_child, simulator,
};

use crate::support::{assert_us, captured};

const _: () = {
    const fn can_cross_threads<T: Send + Sync>() {}
    can_cross_threads::<(Timer, Lap, gpu_timed::Bench, gpu_timed::Run, gpu_timed::Error)>();
};

/// One lap with no gap in it, finished.
fn lap(timer: &mut Timer, gpu: &Gpu, us: u64) {
    let hold = gpu.hold();
    timer.time_on(&gpu.stream, || gpu.spin_us(us));
    drop(hold);
    timer.wait();
}

fn lost(timer: &Timer) -> (u64, Option<ErrorKind>) {
    (timer.untimed(), timer.error().map(|error| error.kind()))
}

#[apply(case)]
fn the_mean_is_over_the_laps_that_it_has_and_only_wait_waits() {
    let program = || {
        let (gpu, mut timer) = (Gpu::new(), Timer::new("step").window(4));
        assert_eq!((timer.last(), timer.mean()), (None, None));
        // While the simulator is stalled, any wait would last for ever.
        let hold = gpu.hold();
        for ms in [1, 2, 3] {
            timer.time_on(&gpu.stream, || gpu.spin_us(ms * 1_000));
            assert_eq!((timer.last(), timer.mean()), (None, None));
        }
        assert_eq!(timer.to_string(), "step: - (no laps, window 4)");
        if simulator::is_present() {
            assert_eq!(simulator::counters()["synchronisations"], 0);
        }
        drop(hold);
        timer.wait();
        assert_us(timer.mean(), 2_000);
        assert_us(timer.last(), 3_000);
        assert_eq!(format!("{timer:.1}"), "step: 2.0 ms (mean of 3 laps, window 4)");
        figure(format!("laps of 1, 2 and 3 ms: mean {:?}", timer.mean().unwrap()));
    };
    Scenario::new(program).run();
}

#[apply(case)]
fn laps_of_every_kind_roll_through_the_window_in_the_order_they_ended() {
    let program = || {
        let (gpu, mut timer) = (Gpu::new(), Timer::new("step").window(2));
        let other = gpu.on_new_stream();
        let hold = gpu.hold();
        timer.time_on(&gpu.stream, || gpu.spin_us(9_000));
        timer.time_on(&other.stream, || other.spin_us(1_000));
        timer.record(Duration::from_millis(3));
        timer.start_on(&gpu.stream).discard();
        timer.start().discard();
        assert_us(timer.mean(), 3_000);
        drop(hold);
        timer.wait();
        assert_us(timer.last(), 3_000);
        assert_us(timer.mean(), 2_000);
        assert_eq!(lost(&timer), (0, None));
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn the_host_clock_needs_no_driver() {
    let program = || {
        let mut timer = Timer::new("load").window(0);
        timer.time_on(None::<Stream>, || thread::sleep(Duration::from_millis(5)));
        timer.wait();
        assert!(timer.mean() >= Some(Duration::from_millis(5)));
        timer.record(Duration::from_micros(7));
        let cut_short = AssertUnwindSafe(|| timer.time(|| panic!("on purpose")));
        assert!(std::panic::catch_unwind(cut_short).is_err());
        assert_eq!(timer.to_string(), "load: 7.00 µs (mean of 1 lap, window 1)");
    };
    Scenario::new(program).driver(Driver::Absent).run();
}

#[apply(case)]
fn a_timer_that_is_never_waited_for_stays_bounded_and_frees_its_events() {
    let program = || {
        let (gpu, mut timer) = (Gpu::new(), Timer::new("step"));
        for _ in 0..1_000 {
            timer.time_on(&gpu.stream, || ());
        }
        assert_eq!(simulator::counters()["peak_events"], 2);
        let hold = gpu.hold();
        for lap in 0..3_000 {
            timer.time_on(&gpu.stream, || gpu.spin_us(if lap < 2_990 { 1 } else { 500 }));
        }
        assert!(simulator::counters()["peak_events"] < 2_100);
        drop(hold);
        timer.wait();
        assert_us(timer.mean(), 500);
        drop(timer);
        assert_eq!(simulator::counters()["live_events"], 0);
    };
    Scenario::new(program).set(Setting::Queue(None)).run();
}

#[apply(case)]
fn a_capture_survives_and_its_laps_are_counted_as_untimed() {
    let program = |blocking: bool| {
        let gpu = if blocking { Gpu::new().on_per_thread_stream() } else { Gpu::new() };
        let mut timer = Timer::new("step");
        let hold = gpu.hold();
        timer.time_on(&gpu.stream, || gpu.spin_us(1_000));
        let straddling = timer.start_on(&gpu.stream);
        drop(hold);
        captured(&gpu, || {
            drop(straddling);
            assert_eq!(timer.time_on(&gpu.stream, || 7), 7);
            timer.wait();
        });
        assert_eq!(lost(&timer), (2, Some(ErrorKind::Captured)));
        assert_eq!(timer.to_string(), "step: 1.00 ms (mean of 1 lap, window 10, 2 untimed)");
    };
    for blocking in [false, true] {
        let outcome = Scenario::with(blocking, program).simulated().run();
        assert_eq!(outcome.counters()["captured_timing_events"], 0);
    }
}

#[apply(case)]
fn a_lap_on_the_per_thread_stream_must_end_on_its_thread() {
    let program = || {
        let (gpu, mut timer) = (Gpu::new(), Timer::new("step"));
        let own = gpu.on_per_thread_stream();
        lap(&mut timer, &own, 1_000);
        let laps = [timer.start_on(&own.stream), timer.start_on(&gpu.stream)];
        let elsewhere = move || {
            drop(laps);
            timer.wait();
            assert_eq!(result::ctx::get_current().unwrap(), None);
            timer
        };
        let timer = thread::spawn(elsewhere).join().unwrap();
        assert_eq!(lost(&timer), (1, Some(ErrorKind::Unsupported)));
        assert!(timer.to_string().contains("mean of 2 laps"));
    };
    Scenario::new(program).run();
}

#[apply(case)]
fn a_failed_call_loses_one_lap_and_never_gives_a_stale_time() {
    let program = |(call, nth): (String, u64)| {
        let (gpu, mut timer) = (Gpu::new(), Timer::new("step"));
        lap(&mut timer, &gpu, 1_000);
        simulator::set(Setting::fail(&call, nth, 999, Lasting::Once));
        lap(&mut timer, &gpu, 5_000);
        lap(&mut timer, &gpu, 3_000);
        assert_us(timer.mean(), 2_000);
        assert_eq!(lost(&timer), (1, Some(ErrorKind::Driver)));
        assert!(
            timer.error().unwrap().to_string().contains(&format!("{call} failed with code 999"))
        );
    };
    for (call, nth) in [
        ("cuEventRecord", 1),
        ("cuEventRecord", 2),
        ("cuStreamIsCapturing", 2),
        ("cuEventQuery", 1),
        ("cuEventElapsedTime_v2", 1),
        ("cuThreadExchangeStreamCaptureMode", 1),
    ] {
        Scenario::with((call.to_owned(), nth), program).simulated().run();
    }
}

#[apply(case)]
fn a_kernel_fault_ends_the_wait() {
    let program = || {
        let (gpu, mut timer) = (Gpu::new(), Timer::new("step"));
        timer.time_on(&gpu.stream, || gpu.fault());
        timer.wait();
        timer.time_on(&gpu.stream, || ());
        assert_eq!((timer.mean(), lost(&timer)), (None, (2, Some(ErrorKind::Driver))));
        std::mem::forget(gpu);
    };
    Scenario::new(program).faults_the_gpu().run();
}

#[apply(case)]
fn a_lap_may_outlive_its_stream_or_be_leaked() {
    let program = || {
        let (gpu, mut timer) = (Gpu::new(), Timer::new("step"));
        let doomed = gpu.on_new_stream();
        let bare: &CudaStream = &doomed.stream;
        std::mem::forget(Timer::new("leaked").start_on(bare));
        let hold = gpu.hold();
        timer.time_on(bare, || doomed.spin_us(1_000));
        let lap = timer.start_on(&doomed.stream);
        doomed.spin_us(3_000);
        let stream = Arc::downgrade(&doomed.stream);
        drop((doomed, gpu));
        assert!(stream.upgrade().is_some());
        drop((lap, hold));
        assert!(stream.upgrade().is_none());
        timer.wait();
        assert_us(timer.mean(), 2_000);
    };
    Scenario::new(program).set(Setting::ReuseHandles(false)).run();
}

#[apply(case)]
fn one_timer_serves_two_devices_and_keeps_neither_context_current_or_alive() {
    let program = || {
        let (first, second) = (Gpu::on_device(0).on_legacy_stream(), Gpu::on_device(1));
        let (mut timer, current) = (Timer::new("step"), result::ctx::get_current().unwrap());
        timer.time_on(&first.stream, || ());
        timer.wait();
        assert_eq!(result::ctx::get_current().unwrap(), current);
        for (gpu, us) in [(&second, 1_000), (&first, 2_000), (&second, 3_000)] {
            lap(&mut timer, gpu, us);
            assert_us(timer.last(), us);
        }
        drop((first, second));
        assert_eq!(simulator::counters()["live_contexts"], 1);
        drop(timer);
        assert_eq!(simulator::counters()["live_contexts"], 0);
    };
    Scenario::new(program).set(Setting::Devices(2)).run();
}

#[apply(case)]
fn a_forked_child_makes_no_driver_call() {
    let program = || {
        let (gpu, mut timer) = (Gpu::new(), Timer::new("step"));
        let hold = gpu.hold();
        timer.time_on(&gpu.stream, || gpu.spin_us(1_000));
        let (open, mut idle) = (timer.start_on(&gpu.on_new_stream().stream), Timer::new("idle"));
        idle.time_on(&gpu.stream, || ());
        let mut inherited = Some((timer, open, idle));
        in_forked_child(|| {
            let (mut timer, open, _idle) = inherited.take().unwrap();
            drop(open);
            timer.time_on(&gpu.stream, || ());
            timer.wait();
            assert_eq!(lost(&timer), (3, Some(ErrorKind::Forked)));
            timer.time(|| ());
            assert!(timer.last().is_some());
        });
        drop(hold);
        let (mut timer, open, _idle) = inherited.unwrap();
        open.discard();
        timer.wait();
        assert_us(timer.last(), 1_000);
    };
    Scenario::new(program).simulated().run();
}
