//! The simulator's own rules, with no span involved. Every other scenario relies on them.
//! Those that a GPU can show are also run on one, if there is one.

use std::{
    ptr::null_mut,
    thread,
    time::{Duration, Instant},
};

use cudarc::driver::{
    CudaContext, CudaEvent, DriverError, result,
    sys::{self, CUevent_flags, CUstreamCaptureMode as Mode},
};
use gpu_timed_tests::{Driver, Gpu, Lasting, Scenario, Setting, apply, case, simulator};

pub fn code<T>(result: Result<T, DriverError>) -> u32 {
    result.err().map_or(0, |error| error.0 as u32)
}

pub fn mark(gpu: &Gpu) -> CudaEvent {
    gpu.stream.record_event(Some(CUevent_flags::CU_EVENT_DEFAULT)).unwrap()
}

pub fn query(event: &CudaEvent) -> u32 {
    // SAFETY: the event is alive.
    code(unsafe { result::event::query(event.cu_event()) })
}

fn elapsed(start: &CudaEvent, end: &CudaEvent) -> Result<f32, DriverError> {
    // SAFETY: the events are alive.
    unsafe { result::event::elapsed(start.cu_event(), end.cu_event()) }
}

fn whole_ms(start: &CudaEvent, end: &CudaEvent) -> f32 {
    start.elapsed_ms(end).unwrap().round()
}

fn end_capture(gpu: &Gpu) -> u32 {
    code(gpu.stream.end_capture(sys::CUgraphInstantiate_flags(0)))
}

#[apply(case)]
fn only_blocking_streams_are_ordered_with_the_legacy_stream() {
    let program = || {
        let apart = Gpu::new();
        let (legacy, blocking) = (apart.on_legacy_stream(), apart.on_per_thread_stream());
        let hold = apart.hold();
        let start = mark(&legacy);
        apart.spin_us(20_000);
        blocking.spin_us(3_000);
        legacy.spin_us(2_000);
        let (after_legacy, after_blocking) = (mark(&legacy), mark(&blocking));
        let after_apart = mark(&apart);
        assert_eq!((query(&start), code(elapsed(&start, &after_legacy))), (600, 600));
        drop(hold);
        let ends = [after_legacy, after_blocking, after_apart].map(|end| whole_ms(&start, &end));
        assert_eq!(ends, [5.0, 5.0, 20.0]);
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn events_have_a_resolution_and_lose_precision_over_an_hour() {
    let program = || {
        let gpu = Gpu::new();
        let unrecorded = gpu.context().new_event(Some(CUevent_flags::CU_EVENT_DEFAULT)).unwrap();
        let start = mark(&gpu);
        assert_eq!((query(&unrecorded), code(elapsed(&start, &unrecorded))), (0, 400));
        simulator::set(Setting::Jump(Duration::from_secs(3600)));
        let hold = gpu.hold();
        let late = mark(&gpu);
        gpu.spin_us(10);
        let later = mark(&gpu);
        drop(hold);
        let short_ns = (late.elapsed_ms(&later).unwrap() * 1e6).round();
        assert!([19.0 * 512.0, 20.0 * 512.0].contains(&short_ns), "{short_ns}");
        let step_ms = elapsed(&start, &later).unwrap() - elapsed(&start, &late).unwrap();
        assert!([0.0, 0.25].contains(&step_ms), "{step_ms}");
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn a_query_on_another_thread_breaks_a_global_capture_unless_relaxed() {
    let program = || {
        let gpu = Gpu::new();
        let earlier = mark(&gpu);
        gpu.synchronize();
        let global = Mode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        for (capture_mode, mut thread_mode, codes) in [
            (global, global, (900, 901)),
            (global, Mode::CU_STREAM_CAPTURE_MODE_RELAXED, (0, 0)),
            (Mode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, global, (0, 0)),
        ] {
            gpu.stream.begin_capture(capture_mode).unwrap();
            let ask = || {
                // SAFETY: the pointer is to a mode.
                unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut thread_mode) };
                query(&earlier)
            };
            let answer = thread::scope(|scope| scope.spawn(ask).join().unwrap());
            assert_eq!((answer, end_capture(&gpu)), codes);
        }
    };
    Scenario::new(program).run();
    assert_eq!(Scenario::new(program).simulated().run().counters()["broken_captures"], 1);
}

#[apply(case)]
fn a_capture_takes_work_and_events_and_forbids_the_legacy_stream() {
    let program = || {
        let gpu = Gpu::new().on_per_thread_stream();
        let legacy = gpu.on_legacy_stream();
        gpu.stream.begin_capture(Mode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        gpu.spin_us(4_000);
        let captured = mark(&gpu);
        assert_eq!(code(legacy.stream.capture_status()), 906);
        let graph = gpu.stream.end_capture(sys::CUgraphInstantiate_flags(0)).unwrap().unwrap();
        let readings = [query(&captured), code(elapsed(&captured, &captured))];
        assert_eq!((readings, code(captured.synchronize())), ([1, 1], 1));

        let hold = gpu.hold();
        let start = mark(&gpu);
        (0..2).for_each(|_| graph.launch().unwrap());
        let end = mark(&gpu);
        drop(hold);
        assert_eq!(whole_ms(&start, &end), 8.0);

        gpu.stream.begin_capture(Mode::CU_STREAM_CAPTURE_MODE_RELAXED).unwrap();
        assert_eq!((code(legacy.try_spin_us(1)), end_capture(&gpu)), (906, 901));

        gpu.stream.begin_capture(Mode::CU_STREAM_CAPTURE_MODE_RELAXED).unwrap();
        assert_eq!((query(&mark(&gpu)), end_capture(&gpu)), (907, 901));
    };
    Scenario::new(program).run();
    assert_eq!(Scenario::new(program).simulated().run().counters()["captured_timing_events"], 2);
}

#[apply(case)]
fn a_record_ends_another_threads_capture_on_the_legacy_stream_and_not_on_its_own() {
    let program = || {
        let gpu = Gpu::new().on_per_thread_stream();
        let event = mark(&gpu);
        for (other, codes) in [(gpu.clone(), (0, 0)), (gpu.on_legacy_stream(), (906, 901))] {
            gpu.stream.begin_capture(Mode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
            gpu.spin_us(1);
            let record = || code(event.record(&other.stream));
            let recorded = thread::scope(|scope| scope.spawn(record).join().unwrap());
            assert_eq!((recorded, end_capture(&gpu)), codes);
        }
    };
    Scenario::new(program).run();
    Scenario::new(program).simulated().run();
}

/// Four threads each queue five kernels of 4 ms, with a pair of records around each.
#[apply(case)]
fn records_on_the_legacy_stream_make_threads_take_turns() {
    let program = || {
        let gpu = Gpu::new();
        let (legacy, own) = (gpu.on_legacy_stream(), gpu.on_per_thread_stream());
        let in_all_and_read_ms = |works_on: Option<&Gpu>, records_on: &Gpu, threads: usize| {
            let hold = gpu.hold();
            let start = mark(&legacy);
            let calls = || {
                let works_on = works_on.cloned().unwrap_or_else(|| gpu.on_new_blocking_stream());
                let call = |()| (mark(records_on), works_on.spin_us(4_000), mark(records_on));
                [(); 5].map(call)
            };
            // One after the other, so that the order is known. The stall keeps all of it queued.
            let run = |_| thread::scope(|scope| scope.spawn(calls).join().unwrap());
            let pairs = Vec::from_iter((0..threads).map(run));
            let end = mark(&legacy);
            drop(hold);
            (whole_ms(&start, &end), whole_ms(&pairs[0][2].0, &pairs[0][2].2))
        };
        assert_eq!(in_all_and_read_ms(Some(&legacy), &legacy, 1), (20.0, 4.0));
        assert_eq!(in_all_and_read_ms(Some(&legacy), &own, 1), (20.0, 4.0));
        assert_eq!(in_all_and_read_ms(Some(&own), &legacy, 4).0, 80.0);
        assert_eq!(in_all_and_read_ms(Some(&own), &own, 4), (20.0, 4.0));
        assert_eq!(in_all_and_read_ms(None, &legacy, 4).0, 80.0);
        assert_eq!(in_all_and_read_ms(None, &own, 4), (20.0, 0.0));
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn copies_keep_their_bytes() {
    for pools in [true, false] {
        let program = || {
            let stream = Gpu::new().stream;
            let mut buffer = stream.alloc_zeros::<u16>(5).unwrap();
            stream.memcpy_htod(&[7, 8], &mut buffer.slice_mut(1..3)).unwrap();
            assert_eq!(stream.clone_dtoh(&buffer.clone()).unwrap(), [0, 7, 8, 0, 0]);
        };
        Scenario::new(program).set(Setting::Pools(pools)).run();
    }
}

#[apply(case)]
fn a_kernel_fault_sticks_to_its_context_only() {
    let program = || {
        let (other, gpu) = (Gpu::on_device(1), Gpu::new());
        let earlier = mark(&gpu);
        gpu.fault();
        assert_eq!(code(gpu.stream.synchronize()), 700);
        assert_eq!((query(&earlier), code(gpu.try_spin_us(1))), (700, 700));
        assert_eq!(code(other.try_spin_us(1)), 0);
    };
    Scenario::new(program).set(Setting::Devices(2)).run();
}

#[apply(case)]
fn failures_come_at_the_nth_use_and_spare_shielded_calls() {
    let program = || {
        let gpu = Gpu::new();
        let launch = |_| code(gpu.try_spin_us(1));
        simulator::set(Setting::fail("cuLaunchKernel", 2, 999, Lasting::Once));
        assert_eq!([(); 3].map(launch), [0, 999, 0]);
        simulator::set(Setting::fail("cuLaunchKernel", 2, 2, Lasting::Always));
        assert_eq!([(); 3].map(launch), [0, 2, 2]);
        assert_eq!(simulator::shielded(|| launch(())), 0);
    };
    assert_eq!(Scenario::new(program).simulated().run().counters()["injected_failures"], 3);
}

#[apply(case)]
fn a_new_stream_takes_a_destroyed_ones_handle_unless_told_not_to() {
    for reuse in [true, false] {
        let program = |reuse: bool| {
            let gpu = Gpu::new();
            let [first, second] = [(); 2].map(|()| gpu.on_new_stream().stream.cu_stream());
            assert_eq!(first == second, reuse);
        };
        Scenario::with(reuse, program).set(Setting::ReuseHandles(reuse)).run();
    }
}

/// Only lower bounds, which no load on the machine can break.
#[apply(case)]
fn calls_take_an_h100s_time_on_the_host_or_a_multiple_of_it() {
    let program = |scale: f64| {
        let gpu = Gpu::new();
        let event = mark(&gpu);
        let at_least = |us: f64, calls: u32, call: &dyn Fn()| {
            let start = Instant::now();
            (0..calls).for_each(|_| call());
            assert!(
                start.elapsed().as_secs_f64() * 1e6 > 0.95 * scale * us * f64::from(calls),
                "{us}"
            );
        };
        at_least(0.93, 500, &|| event.record(&gpu.stream).unwrap());
        at_least(2.9, 500, &|| gpu.spin_us(0));
        at_least(7_000.0, 1, &|| drop(gpu.alloc_mib(1)));
        // Each wait gives the memory back, and each allocation takes it again.
        at_least(2_000.0, 5, &|| (drop(gpu.alloc_mib(1024)), gpu.synchronize()).1);
    };
    for scale in [1.0, 3.0] {
        Scenario::with(scale, program)
            .set(Setting::Costs(true))
            .set(Setting::HostScale(scale))
            .run();
    }
}

#[apply(case)]
fn loading_a_module_can_take_time() {
    let program = || {
        let (gpu, start) = (Gpu::new(), Instant::now());
        simulator::set(Setting::LoadTime(Duration::from_millis(200)));
        gpu.with_prefix("other_");
        assert!(start.elapsed() > Duration::from_millis(199));
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn a_device_can_be_integrated() {
    let program = || {
        let integrated = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED;
        print!("{}", Gpu::new().context().attribute(integrated).unwrap());
    };
    for (is_integrated, printed) in [(false, "0"), (true, "1")] {
        let outcome = Scenario::new(program).set(Setting::Integrated(is_integrated)).run();
        assert_eq!(outcome.stdout, printed);
    }
}

#[apply(case)]
fn work_waits_for_another_process_on_its_own_device_only() {
    let program = || {
        let gpus = [0, 1].map(Gpu::on_device);
        let hold = gpus[0].hold();
        let starts = gpus.each_ref().map(|gpu| (mark(gpu), gpu.spin_us(3_000)).0);
        simulator::set(Setting::Occupy(0, Duration::from_millis(20)));
        let ends = gpus.each_ref().map(|gpu| (gpu.spin_us(2_000), mark(gpu)).1);
        drop(hold);
        assert_eq!([0, 1].map(|at| whole_ms(&starts[at], &ends[at])), [25.0, 5.0]);
    };
    Scenario::new(program).set(Setting::Devices(2)).run();
}

#[apply(case)]
fn undefined_behaviour_ends_the_process() {
    fn dead_stream() {
        let stream = Gpu::new().stream.cu_stream();
        // SAFETY: the simulator looks the handle up, and refuses it.
        unsafe { sys::cuStreamQuery(stream) };
    }
    fn event_after_reset() {
        let event = mark(&Gpu::new());
        // SAFETY: as above.
        unsafe { sys::cuDevicePrimaryCtxReset_v2(0) };
        query(&event);
    }
    fn forked_child() {
        let _context = CudaContext::new(0).unwrap();
        // SAFETY: the process has one thread.
        unsafe {
            match libc::fork() {
                0 => drop(result::ctx::get_current()),
                child => drop(libc::waitpid(child, null_mut(), 0)),
            }
        }
    }
    let programs: [(fn(), &str); 3] = [
        (dead_stream, "cuStreamQuery: Stream"),
        (event_after_reset, "cuEventQuery: Event"),
        (forked_child, "cuCtxGetCurrent: a forked child"),
    ];
    for (program, complaint) in programs {
        let (_outcome, found) = Scenario::new(program).simulated().spawn().wait_for_violations();
        assert!(found.contains(complaint), "{found}");
    }
}

#[apply(case)]
fn an_exit_handler_from_before_cu_init_finds_the_driver_shut_down() {
    extern "C" fn ask() {
        println!("{}", code(result::ctx::get_current()));
    }
    // SAFETY: `ask` is a plain function.
    let program = || unsafe {
        ask();
        libc::atexit(ask);
        result::init().unwrap();
        libc::atexit(ask);
    };
    for driver in [Driver::best(), Driver::Simulator] {
        assert_eq!(Scenario::new(program).driver(driver).run().stdout, "3\n0\n4\n");
    }
}

#[apply(case)]
fn an_old_driver_lacks_new_symbols_and_an_absent_one_lacks_all() {
    // SAFETY: the symbols are only looked up.
    let program = || unsafe {
        let library = libloading::Library::new("libcuda.so.1").ok();
        let has = |name: &str| library.as_ref().is_some_and(|it| it.get::<fn()>(name).is_ok());
        print!("{:?}", ["cuEventElapsedTime", "cuEventElapsedTime_v2", "cuCtxGetId"].map(has));
    };
    for (driver, found) in [
        (Driver::Simulator, "[true, true, true]"),
        (Driver::Simulator11_8, "[true, false, false]"),
        (Driver::Absent, "[false, false, false]"),
    ] {
        assert_eq!(Scenario::new(program).driver(driver).run().stdout, found);
    }
}

#[apply(case)]
fn a_copy_between_devices_keeps_its_bytes() {
    let program = || {
        let (first, second) = (Gpu::on_device(0).stream, Gpu::on_device(1).stream);
        let source = first.clone_htod(&[3_u8, 1, 4]).unwrap();
        let copy = second.clone_dtod(&source).unwrap();
        assert_eq!(second.clone_dtoh(&copy).unwrap(), [3, 1, 4]);
    };
    let outcome = Scenario::new(program).set(Setting::Devices(2)).run();
    assert_eq!(outcome.counters()["cuMemcpyPeerAsync"], 1);
}

#[apply(case)]
fn the_simulate_command_passes_the_status_on_and_says_whose_figures_they_are() {
    let program = Scenario::program_command(|| {
        println!("{}", Gpu::new().context().name().unwrap());
        std::process::exit(3);
    });
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_simulate"));
    command.arg(program.get_program());
    command.envs(program.get_envs().map(|(name, value)| (name, value.unwrap())));
    let outcome = Scenario::command(command).driver(Driver::Absent).run_to_status(3);
    assert_eq!(outcome.stdout, "CUDA simulator\n");
    assert!(outcome.stderr.contains("figures are the simulator's"));
}

#[apply(case)]
fn queued_work_takes_the_time_of_its_records_and_gaps() {
    let program = || {
        let gpu = Gpu::new();
        let hold = gpu.hold();
        let start = mark(&gpu);
        for _ in 0..2 {
            gpu.spin_us(100_000);
            gpu.stream.record_event(None).unwrap();
        }
        let end = mark(&gpu);
        drop(hold);
        // Two kernels, two gaps and the last record. An event without timing is free.
        assert_eq!(whole_ms(&start, &end), 221.0);
    };
    let ms = Duration::from_millis;
    Scenario::new(program).set(Setting::RecordTime(ms(1))).set(Setting::KernelGap(ms(10))).run();
}

#[apply(case)]
fn work_on_an_idle_stream_starts_after_the_latency() {
    let program = || {
        let gpu = Gpu::new();
        let events = [mark(&gpu), mark(&gpu)];
        simulator::set(Setting::Jump(Duration::from_secs(3_000)));
        assert_eq!(query(&events[0]), 600);
        // The second was queued while the first was on its way, and adds no latency of its own.
        simulator::set(Setting::Jump(Duration::from_secs(600)));
        assert_eq!(query(&events[1]), 0);
    };
    Scenario::new(program).set(Setting::Latency(Duration::from_secs(3_600))).run();
}

/// The H100 gave 11.71, 13.67, 14.90, 17.64, 11.69, 10.69 and 14.89 µs.
#[apply(case)]
fn a_kernel_and_its_records_take_an_h100s_time_on_the_device() {
    let program = || {
        let gpu = Gpu::new();
        let each_us = |work: &dyn Fn()| {
            let hold = gpu.hold();
            let (start, ()) = (mark(&gpu), (0..200).for_each(|_| work()));
            let end = mark(&gpu);
            drop(hold);
            print!("{:.1} ", start.elapsed_ms(&end).unwrap() * 1e3 / 200.0);
        };
        for records in [0, 1, 2, 4] {
            each_us(&|| (gpu.spin_us(10), (0..records).for_each(|_| _ = mark(&gpu))).1);
        }
        each_us(&|| _ = (gpu.spin_us(10), gpu.stream.record_event(None)));
        each_us(&|| gpu.spin_dependent_us(10));
        each_us(&|| _ = (gpu.spin_dependent_us(10), mark(&gpu), mark(&gpu)));

        let hold = gpu.hold();
        let (start, end) = (mark(&gpu), mark(&gpu));
        drop(hold);
        print!("{:.1}", start.elapsed_ms(&end).unwrap() * 1e3 + 0.04);
    };
    let printed = |is_on| Scenario::new(program).set(Setting::Costs(is_on)).run().stdout.clone();
    assert_eq!(printed(true), "11.7 13.7 15.0 17.5 11.7 10.8 15.0 1.3");
    assert_eq!(printed(false), "10.0 10.0 10.0 10.0 10.0 10.0 10.0 0.0");
}

#[apply(case)]
fn a_call_that_is_not_simulated_fails_and_says_so() {
    // SAFETY: the call takes nothing.
    let program = || assert_eq!(unsafe { sys::cuProfilerStart() } as u32, 801);
    let outcome = Scenario::new(program).simulated().run();
    assert_eq!(outcome.stderr, "CUDA simulator: cuProfilerStart is not simulated\n");
}
