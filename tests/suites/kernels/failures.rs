//! Whatever CUPTI does, the program and its event times are unchanged, and one note says why.

use std::{ffi::c_void, fs, ptr, thread, time::Duration};

use gpu_timed::span;
use gpu_timed_tests::{
    Driver, Gpu, Lasting, MIB, Outcome, Rows, Scenario, Setting, Unrecorded, apply, case,
    in_forked_child, peak_resident_bytes, simulator,
};

use crate::support::{Work, assert_kernels, kernel, start, traced};

fn twelve_kernels() {
    let gpu = Gpu::new();
    let _in_use = gpu.alloc_mib(1);
    let _hold = gpu.hold();
    (0..12).for_each(|_| kernel(&gpu, 1_000));
    println!("the result");
}

#[track_caller]
fn assert_unharmed_with_one_note(outcome: &Outcome, kind: &str, text: &str) {
    assert_eq!(outcome.stdout, "the result\n");
    let report = outcome.report();
    let row = report.row("kernel");
    let (timed, ns) = row.gpu.as_ref().map_or((0, 0), |gpu| (gpu.count, gpu.total_ns));
    assert_eq!(timed + row.untimed.get("unrecorded").unwrap_or(&0), 12);
    assert!(timed == 12 || kind == "kernels_missing");
    outcome.assert_time("kernel", ns, timed * 1_000, 12);
    let notes = Vec::from_iter(report.notes.iter().filter(|note| note.kind.starts_with("kernels")));
    assert!(
        matches!(notes[..], [note] if note.kind == kind && note.text.contains(text)),
        "{notes:?}"
    );
    if kind == "kernels_unavailable" {
        assert!(report.kernels.is_none() && report.row("kernel").launched.is_none());
        assert_eq!(report.row("kernel").memory.as_ref().unwrap().source, "pool");
    }
    assert!(outcome.elapsed < Duration::from_secs(9), "a lost record is not waited for");
}

#[apply(case)]
fn a_cupti_that_cannot_start_leaves_the_events_mode() {
    for (variable, value, text) in [
        ("GPU_TIMED_CUPTI", "/no/such/libcupti.so", "/no/such/libcupti.so: cannot open"),
        ("GPU_TIMED_CUPTI", "libm.so.6", "libm.so.6 is not CUPTI"),
        ("CUDA_INJECTION64_PATH", "tool.so", "CUDA_INJECTION64_PATH is set"),
        ("NV_COMPUTE_PROFILER_PERFWORKS_DIR", "/ncu", "NV_COMPUTE_PROFILER_PERFWORKS_DIR is set"),
        ("CUPTI_STAND_IN", "refuse_callback=307", "cuptiEnableCallback gave code 1"),
        ("CUPTI_STAND_IN", "refuse=15", "cuptiSubscribe gave code 15"),
        ("CUPTI_STAND_IN", "refuse_records=35", "may not profile"),
        ("CUPTI_STAND_IN", "version=140000", "version number 140000"),
    ] {
        let outcome = traced(twelve_kernels).simulated().env(variable, value).run();
        assert_unharmed_with_one_note(&outcome, "kernels_unavailable", text);
    }
}

#[apply(case)]
fn the_library_is_found_in_a_toolkit_or_a_python_environment_or_said_to_be_missing() {
    // The harness puts none on the library path under this version's name.
    let on_cuda_12 = || traced(twelve_kernels).set(Setting::Version(12_080));
    for (variable, folder) in [
        ("CUDA_HOME", "extras/CUPTI/lib64"),
        ("CUDA_PATH_V12_8", "extras/CUPTI/lib/x64"),
        ("VIRTUAL_ENV", "lib/python3.12/site-packages/nvidia/cuda_cupti/lib"),
    ] {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join(folder)).unwrap();
        let stand_in = gpu_timed_tests::cupti_stand_in().unwrap();
        std::os::unix::fs::symlink(stand_in, root.path().join(folder).join("libcupti.so.12"))
            .unwrap();
        let outcome = on_cuda_12().env(variable, root.path()).run();
        assert_kernels(&outcome, outcome.row("kernel").all(), 12, 12_000);
    }
    for packages in ["site-packages", "dist-packages"] {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join(format!("lib/python3.12/{packages}/nvidia/cuda_cupti/lib"));
        let [bin, links] = ["bin", "home/links"].map(|name| root.path().join(name));
        [&folder, &bin, &links].into_iter().for_each(|it| fs::create_dir_all(it).unwrap());
        let stand_in = gpu_timed_tests::cupti_stand_in().unwrap();
        std::os::unix::fs::symlink(stand_in, folder.join("libcupti.so.12")).unwrap();
        fs::write(bin.join("python3"), "").unwrap();
        std::os::unix::fs::symlink(bin.join("python3"), links.join("python")).unwrap();
        for path in [bin, links] {
            // A newer minor version than the driver's will do.
            let scenario = on_cuda_12().env("CUPTI_STAND_IN", "version=28");
            let outcome = scenario.env("PATH", format!("/no/such:{}", path.display())).run();
            assert_kernels(&outcome, outcome.row("kernel").all(), 12, 12_000);
        }
    }
    // No machine has a CUPTI for so old a driver.
    let program = || {
        simulator::set(Setting::Version(10_020));
        drop(span!("starts the mode"));
        simulator::set(Setting::Version(13_000));
        twelve_kernels();
    };
    let outcome = traced(program).simulated().run();
    assert_unharmed_with_one_note(&outcome, "kernels_unavailable", "GPU_TIMED_CUPTI can name");
}

#[apply(case)]
fn a_gpu_from_before_turing_gets_cupti_12_though_13_is_there() {
    let program = || {
        twelve_kernels();
        let loaded = |name: &str| {
            let flags = libc::RTLD_NOW | libc::RTLD_NOLOAD;
            // SAFETY: it loads nothing.
            unsafe { libloading::os::unix::Library::open(Some(name), flags) }.is_ok()
        };
        println!("{}", loaded("libcupti.so.13"));
    };
    // A copy, so that the loader tells it from the 13 that the harness puts on the library path.
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("lib64")).unwrap();
    let stand_in = gpu_timed_tests::cupti_stand_in().unwrap();
    fs::copy(stand_in, root.path().join("lib64/libcupti.so.12")).unwrap();
    for (capability, has_13) in [(61, false), (70, false), (75, true)] {
        let scenario = traced(program).set(Setting::Capability(capability));
        let outcome = scenario.env("CUDA_HOME", root.path()).run();
        assert_eq!(outcome.stdout, format!("the result\n{has_13}\n"), "{capability}");
        assert_kernels(&outcome, outcome.row("kernel").all(), 12, 12_000);
    }
}

#[apply(case)]
fn without_a_driver_or_a_device_cupti_is_not_even_loaded() {
    let program = || {
        drop(span!("host"));
        assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("libcupti"));
    };
    for (scenario, text) in [
        (traced(program).driver(Driver::Absent), "no driver found"),
        (traced(program).set(Setting::Devices(0)), "cuInit failed with code 100"),
    ] {
        let report = scenario.run().report();
        assert_eq!(report.row("host").calls, 1);
        assert!(report.notes_of("kernels_unavailable")[0].contains(text));
    }
}

/// Subscribes as another profiler would, and gives CUPTI's answer.
fn subscribe() -> i32 {
    extern "C" fn ignore(_: *mut c_void, _: u32, _: u32, _: *const c_void) {}
    type Subscribe = unsafe extern "C" fn(*mut usize, *const c_void, *mut c_void) -> i32;
    let file = std::env::var_os("GPU_TIMED_CUPTI").unwrap_or("libcupti.so.13".into());
    // SAFETY: the signature is CUPTI's, and the library is never unloaded.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(file).unwrap()));
        library.get::<Subscribe>("cuptiSubscribe").unwrap()(&mut 0, ignore as _, ptr::null_mut())
    }
}

#[apply(case)]
fn another_profiler_that_came_first_keeps_cupti() {
    let outcome = traced(|| {
        cudarc::driver::result::init().unwrap();
        assert_eq!(subscribe(), 0);
        twelve_kernels();
    })
    .run();
    assert_unharmed_with_one_note(&outcome, "kernels_unavailable", "another profiler is using it");
}

#[apply(case)]
fn the_mode_outlasts_a_shutdown_and_the_end_of_the_context() {
    let outcome = traced(|| {
        let gpu = start();
        kernel(&gpu, 5_000);
        gpu_timed::shutdown();
        gpu.spin_us(1_000);
        drop(gpu);
        gpu_timed::set_enabled(true);
        kernel(&Gpu::new(), 2_000);
    })
    .run();
    assert_kernels(&outcome, outcome.row("kernel").all(), 2, 7_000);
    assert_kernels(&outcome, outcome.report().outside_spans.unwrap(), 0, 0);
}

#[apply(case)]
fn dropped_records_and_silence_are_counted() {
    for (setting, kernels, text) in [
        ("drop_every=4", 9, "3 launches got no record: 3 were dropped by CUPTI"),
        (
            "untimed_every=3",
            8,
            "4 launches got no record: 4 came without times, as when the device",
        ),
        ("silent=on", 0, "12 launches got no record"),
    ] {
        let outcome = traced(twelve_kernels).simulated().env("CUPTI_STAND_IN", setting).run();
        assert_unharmed_with_one_note(&outcome, "kernels_missing", text);
        assert_kernels(&outcome, outcome.row("kernel").all(), kernels, kernels * 1_000);
        let missing = Unrecorded { missing: 12 - kernels, ..Default::default() };
        assert_eq!(outcome.report().unrecorded(), Some(missing));
    }
}

#[apply(case)]
fn records_without_times_have_their_own_cause_and_give_no_account() {
    let program = || {
        let gpu = Gpu::new();
        let _span = span!("all", stream = gpu.stream);
        (0..500).for_each(|_| gpu.spin_us(100));
    };
    let outcome = traced(program).simulated().env("CUPTI_STAND_IN", "untimed_every=2").run();
    let report = outcome.report();
    assert!(report.notes_of("kernels_missing")[0].contains("250 came without times"));
    assert!(!report.gpus.is_empty() && !outcome.stderr.contains("GPU 0, over"));
}

#[apply(case)]
fn a_callback_that_an_older_driver_refuses_does_not_stop_the_mode() {
    let refusals = "version=19,refuse_callback=652,refuse_callback=796";
    let outcome = traced(twelve_kernels).simulated().env("CUPTI_STAND_IN", refusals).run();
    assert_kernels(&outcome, outcome.row("kernel").all(), 12, 12_000);
}

#[apply(case)]
fn a_fatal_error_is_noted_and_cupti_is_left_alone() {
    let program = || {
        let gpu = Gpu::new();
        let all = span!("all", stream = gpu.stream);
        let weights = gpu.alloc_mib(64);
        (0..5_000).for_each(|_| gpu.spin_us(20));
        drop((all, weights));
        gpu.synchronize();
        let after = span!("after", stream = gpu.stream);
        drop((gpu.alloc_mib(8), after));
        for report in [gpu_timed::peek(), gpu_timed::snapshot(), gpu_timed::measure(|| ()).1] {
            assert!(report.unrecorded().unwrap().has_failed);
        }
    };
    // The stand-in ends a program that calls it once it has told of the error. Before 12.2 it cannot.
    for (setting, text) in [
        ("fatal_after=1000", "failed to allocate a device buffer (code 8)"),
        ("fatal_after=1000,version=19", "cuptiActivityFlushAll gave code 15"),
    ] {
        let scenario = traced(program).simulated().env("CUPTI_STAND_IN", setting);
        let outcome = scenario.env("GPU_TIMED_OUTPUT", "stderr,report.json,all.trace.json").run();
        assert!(!outcome.stderr.contains("GPU 0, over"));
        let report = outcome.report();
        assert!(report.notes_of("kernels_failed")[0].contains(text), "{:?}", report.notes);
        let Unrecorded { missing, late, has_failed } = report.unrecorded().unwrap();
        assert_eq!((report.row("all").all().kernels + missing, late, has_failed), (1_000, 0, true));
        let peak_bytes = report.row("after").memory.as_ref().unwrap().peak_bytes;
        assert!(peak_bytes == 8 * MIB || setting.contains("version"), "{peak_bytes}");
        // The first has neither events nor all its records, and the second has events.
        assert_eq!(report.row("all").untimed.values().sum::<u64>(), 1);
        assert_eq!(report.row("after").gpu.as_ref().unwrap().count, 1);
        assert!(outcome.elapsed < Duration::from_secs(9));
    }
}

#[apply(case)]
fn a_silent_cupti_gets_an_exact_count_though_the_tables_are_bounded() {
    let program = || {
        let gpu = start();
        (0..250_000).for_each(|_| gpu.spin_us(0));
        kernel(&gpu, 1);
    };
    let report = traced(program).simulated().env("CUPTI_STAND_IN", "silent=on").run().report();
    assert!(report.notes_of("kernels_missing")[0].starts_with("250,001 launches"));
}

#[apply(case)]
fn a_budget_holds_for_the_events_that_take_over_from_a_silent_cupti() {
    let program = || {
        let gpu = start();
        drop(gpu_timed::snapshot());
        (0..5_000).for_each(|_| drop(span!("empty", stream = gpu.stream)));
    };
    let scenario = traced(program).simulated().env("CUPTI_STAND_IN", "silent=on");
    let row = scenario.env("GPU_TIMED_BUDGET", "0.0001%").run().row("empty");
    let (timed, left_out) = (row.gpu.unwrap().count, row.untimed["sampled_out"]);
    assert!(timed + left_out == 5_000 && left_out > 2_500, "{timed} and {left_out}");
}

#[apply(case)]
fn a_launch_that_fails_is_not_missing() {
    let outcome = traced(|| {
        let gpu = start();
        let _span = span!("tries", stream = gpu.stream);
        simulator::set(Setting::fail("cuLaunchKernel", 1, 701, Lasting::Once));
        assert!(gpu.try_spin_us(100).is_err());
        gpu.spin_us(200);
    })
    .simulated()
    .run();
    assert_kernels(&outcome, outcome.row("tries").all(), 1, 200);
    assert_eq!(outcome.report().notes_of("kernels_missing"), [""; 0]);
}

#[apply(case)]
fn a_kernel_that_never_ends_costs_one_wait_and_only_its_own_record() {
    let outcome = traced(|| {
        let gpu = Gpu::new();
        kernel(&gpu, 1_000);
        kernel(&gpu, u64::MAX);
        std::process::exit(0);
    })
    .simulated()
    .run();
    assert_kernels(&outcome, outcome.row("kernel").all(), 1, 1_000);
    assert!(outcome.report().notes_of("kernels_missing")[0].starts_with("1 launch got no record"));
    assert!(outcome.elapsed < Duration::from_secs(19));
}

#[apply(case)]
fn an_exit_inside_a_span_while_threads_launch_keeps_its_status_and_its_report() {
    let outcome = traced(|| {
        let _main = span!("main");
        let gpu = Gpu::new();
        for gpu in [gpu.on_new_stream(), gpu.on_new_stream()] {
            thread::spawn(move || {
                while gpu.try_spin_us(1).is_ok() {}
                std::mem::forget(gpu);
            });
        }
        gpu.spin_us(30_000);
        thread::sleep(Duration::from_millis(10));
        std::process::exit(7);
    })
    .run_to_status(7);
    // Before CUPTI 12.3, the threads would share the buffer that the exit waits for.
    if outcome.driver.is_simulator() {
        assert_kernels(&outcome, outcome.row("main").all(), 1, 30_000);
        assert_eq!(outcome.report().notes_of("kernels_missing"), [""; 0]);
        assert!(outcome.report().gpus[0].compute_ns >= 30_000_000, "`main` has not ended");
    }
}

#[apply(case)]
fn a_forked_child_never_touches_cupti() {
    let outcome = traced(|| {
        let gpu = start();
        kernel(&gpu, 20_000);
        in_forked_child(|| {
            drop(span!("child"));
            drop(gpu_timed::snapshot());
            gpu_timed::reset();
            gpu_timed::shutdown();
        });
    })
    .run();
    assert_kernels(&outcome, outcome.row("kernel").all(), 1, 20_000);
}

#[apply(case)]
fn a_forked_child_knows_that_the_mode_has_started_cuda() {
    traced(|| {
        drop(span!("before any context"));
        in_forked_child(|| {
            let refusal = gpu_timed::memory::stats(0).map(drop).map_err(|error| error.kind());
            assert_eq!(refusal, Err(gpu_timed::ErrorKind::Forked));
        });
    })
    .simulated()
    .run();
}

#[apply(case)]
#[ignore = "takes half a minute in a debug build"]
fn two_million_launches_lose_no_kernel_and_take_no_more_memory() {
    let program = || {
        let gpu = start();
        let steps = |steps: u32| {
            for _ in 0..steps {
                let _span = span!("step", stream = gpu.stream);
                (0..100).for_each(|_| gpu.spin_us(1));
            }
            peak_resident_bytes()
        };
        let early = steps(2_000);
        print!("{}", steps(18_000) - early);
    };
    let growth_in_a_run = || {
        let outcome = traced(program).limit(Duration::from_secs(600)).run();
        let row = outcome.row("step");
        assert_kernels(&outcome, row.all(), 2_000_000, 2_000_000);
        assert!(!outcome.driver.is_simulator() || row.busy_ns == Some(row.all().kernel_ns));
        assert_eq!(outcome.report().notes_of("kernels_missing"), [""; 0]);
        let bytes: u64 = outcome.stdout.parse().unwrap();
        let kib = bytes >> 10;
        outcome.figure(format_args!("from 200,000 launches to 2 million: {kib} KiB more"));
        bytes
    };
    // Buffers pile up when their reader loses its core, which raises the peak of some runs by a few
    // MiB. A leak would show in every run.
    assert!((0..5).any(|_| growth_in_a_run() < 8 * MIB));
}

#[apply(case)]
fn the_stand_in_ends_a_program_that_breaks_cuptis_rules() {
    fn call(name: String) {
        // SAFETY: each of these takes one number or pointer, which it does not get as far as using.
        unsafe {
            let library = libloading::Library::new("libcupti.so.13").unwrap();
            library.get::<unsafe extern "C" fn(usize) -> i32>(&*name).unwrap()(3);
        }
    }
    let started = |name| {
        start();
        call(name);
    };
    let scenario = |name: &str, program| {
        Scenario::with(name.to_owned(), program).simulated().env("GPU_TIMED_KERNELS", "1")
    };
    for (scenario, text) in [
        (scenario("cuptiActivityFlushAll", call), "before cuptiSubscribe"),
        (
            scenario("cuptiActivityFlushAll", started).env("CUPTI_STAND_IN", "refuse=15"),
            "after cuptiSubscribe failed",
        ),
        (
            scenario("cuptiActivityFlushAll", started).env("CUPTI_STAND_IN", "fatal_after=0"),
            "after a fatal error",
        ),
        (scenario("cuptiActivityEnable", started), "one at a time"),
        (scenario("cuptiFinalize", started), "can crash"),
    ] {
        let (_, violations) = scenario.spawn().wait_for_violations();
        assert!(violations.contains(text), "{violations}");
    }
}
