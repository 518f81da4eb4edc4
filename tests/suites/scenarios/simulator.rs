//! The simulator's own rules, with no span involved. Every other scenario relies on them.
//! Those that a GPU can show are also run on one, if there is one.

use std::{ptr::null_mut, thread, time::Duration};

use cudarc::driver::{
    CudaContext, CudaEvent, DriverError, result,
    sys::{self, CUevent_flags, CUmemPool_attribute as Attribute, CUstreamCaptureMode as Mode},
};
use gpu_timed_tests::{Driver, Gpu, Lasting, MIB, Scenario, Setting, apply, case, simulator};

fn code<T>(result: Result<T, DriverError>) -> u32 {
    result.err().map_or(0, |error| error.0 as u32)
}

fn mark(gpu: &Gpu) -> CudaEvent {
    gpu.stream.record_event(Some(CUevent_flags::CU_EVENT_DEFAULT)).unwrap()
}

fn query(event: &CudaEvent) -> u32 {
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
fn a_full_queue_blocks_the_next_launch() {
    let program = || {
        let gpu = Gpu::new();
        let hold = gpu.hold();
        (0..1022).for_each(|_| gpu.spin_us(1));
        assert_eq!(simulator::counters()["full_queue_waits"], 0);
        let launcher = thread::spawn(move || gpu.spin_us(1));
        while simulator::counters()["full_queue_waits"] == 0 {
            thread::sleep(Duration::from_millis(2));
        }
        assert!(!launcher.is_finished());
        drop(hold);
        launcher.join().unwrap();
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
        assert_eq!(query(&captured), 1);

        let hold = gpu.hold();
        let start = mark(&gpu);
        (0..2).for_each(|_| graph.launch().unwrap());
        let end = mark(&gpu);
        drop(hold);
        assert_eq!(whole_ms(&start, &end), 8.0);

        gpu.stream.begin_capture(Mode::CU_STREAM_CAPTURE_MODE_RELAXED).unwrap();
        assert_eq!((code(legacy.try_spin_us(1)), end_capture(&gpu)), (906, 901));
    };
    Scenario::new(program).run();
    assert_eq!(Scenario::new(program).simulated().run().counters()["captured_timing_events"], 1);
}

#[apply(case)]
fn a_pool_keeps_marks_and_whole_chunks() {
    // SAFETY: the default pool is always alive, and its attributes are `u64`s.
    let program = || unsafe {
        let gpu = Gpu::new();
        let mut pool = null_mut();
        sys::cuDeviceGetMemPool(&mut pool, 0).result().unwrap();
        let mib = |attribute| {
            let mut bytes = 0u64;
            sys::cuMemPoolGetAttribute(pool, attribute, (&raw mut bytes).cast()).result().unwrap();
            bytes / MIB
        };
        let (high, reserved) = (
            Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH,
            Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
        );
        let set_high = |mut to: u64| sys::cuMemPoolSetAttribute(pool, high, (&raw mut to).cast());

        let _kept = gpu.alloc_mib(10);
        drop(gpu.alloc_mib(100));
        sys::cuMemPoolTrimTo(pool, 0).result().unwrap();
        assert_eq!((mib(high), mib(reserved)), (110, 128));
        assert_eq!((set_high(5) as u32, set_high(0) as u32), (1, 0));
        gpu.synchronize();
        assert_eq!((mib(high), mib(reserved)), (10, 32));
    };
    Scenario::new(program).run();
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

/// Only a lower bound, which no load on the machine can break.
#[apply(case)]
fn a_charged_record_takes_its_published_time() {
    let program = || {
        let gpu = Gpu::new();
        let (event, start) = (mark(&gpu), std::time::Instant::now());
        (0..1_000).for_each(|_| event.record(&gpu.stream).unwrap());
        assert!(start.elapsed() > Duration::from_micros(880));
    };
    Scenario::new(program).set(Setting::Costs(true)).run();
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

#[apply(case)]
fn only_the_measured_costs_take_time_on_the_device() {
    let program = || {
        let gpu = Gpu::new();
        let hold = gpu.hold();
        let start = mark(&gpu);
        (0..500).for_each(|_| (gpu.spin_us(10), mark(&gpu)).0);
        let end = mark(&gpu);
        drop(hold);
        print!("{:.1}", start.elapsed_ms(&end).unwrap());
    };
    for (costs, ms) in [(Setting::Costs(true), "6.9"), (Setting::Costs(false), "5.0")] {
        assert_eq!(Scenario::new(program).set(costs).run().stdout, ms);
    }
}

#[apply(case)]
fn a_call_that_is_not_simulated_fails_and_says_so() {
    // SAFETY: the call takes nothing.
    let program = || assert_eq!(unsafe { sys::cuProfilerStart() } as u32, 801);
    let outcome = Scenario::new(program).simulated().run();
    assert_eq!(outcome.stderr, "CUDA simulator: cuProfilerStart is not simulated\n");
}
