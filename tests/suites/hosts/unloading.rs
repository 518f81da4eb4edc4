//! A library that is unloaded reports, really goes, and leaves no code of its own to run.

use std::{
    fs,
    sync::{
        Barrier,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use gpu_timed_tests::{
    Gpu, Rows, Scenario, apply, case, cupti_stand_in, in_forked_child, simulator, tables,
};

use crate::{plugin::Plugin, support::report_in};

fn has_interval_thread() -> bool {
    let mut threads = fs::read_dir("/proc/self/task").unwrap().map(|it| it.unwrap().path());
    threads.any(|it| fs::read_to_string(it.join("comm")).is_ok_and(|name| name == "gpu-timed\n"))
}

/// Has a thread use the plugin, unloads the plugin, and only then lets the thread end.
fn outlive(work: fn(&Plugin)) {
    let (plugin, unloaded) = (Plugin::load("libone.so"), Barrier::new(2));
    let (give_back, used) = std::sync::mpsc::channel();
    thread::scope(|scope| {
        let thread = scope.spawn(|| {
            work(&plugin);
            give_back.send(plugin).unwrap();
            unloaded.wait();
        });
        let has_gone = used.recv().unwrap().unload();
        unloaded.wait();
        thread.join().unwrap();
        assert!(has_gone);
    });
}

#[apply(case)]
fn the_interval_thread_ends_with_its_library_asleep_or_at_work() {
    for interval in ["1ms", "1h"] {
        let outcome = Scenario::new(|| {
            for round in 0..12 {
                let plugin = Plugin::load("libone.so");
                thread::scope(|scope| scope.spawn(|| plugin.call("on_host")).join().unwrap());
                thread::sleep(Duration::from_millis(round));
                assert!(plugin.unload());
            }
            thread::sleep(Duration::from_millis(200));
            assert!(!has_interval_thread());
        })
        .env("GPU_TIMED_INTERVAL", interval)
        .run();
        assert_eq!(tables(&outcome.stderr), 12);
        for file in ["report.json", "report.2.json", "report.12.json"] {
            assert_eq!(report_in(&outcome, file).row("on_host").calls, 1);
        }
    }
}

#[apply(case)]
fn it_reports_as_it_goes_and_gives_back_its_events_and_its_context() {
    let outcome = Scenario::new(|| {
        let plugin = Plugin::load("libone.so");
        (0..3).for_each(|_| plugin.on_device(8, None));
        assert!(plugin.unload() && fs::exists("report.json").unwrap());
        assert_eq!(["live_events", "live_contexts"].map(|of| simulator::counters()[of]), [0, 0]);
        // Its fork handlers have gone too.
        in_forked_child(|| ());
    })
    .simulated()
    .run();
    assert_eq!((outcome.row("allocate").gpu.unwrap().count, tables(&outcome.stderr)), (3, 1));
}

#[apply(case)]
fn a_thread_that_made_a_timeline_may_outlive_it() {
    let program = || outlive(|plugin| plugin.on_device(1, None));
    let outcome = Scenario::new(program).env("GPU_TIMED_OUTPUT", "a.trace.json").run();
    assert!(outcome.file("a.trace.json").contains("allocate"));
}

#[apply(case)]
fn a_thread_that_used_a_timer_may_outlive_it() {
    Scenario::new(|| outlive(|plugin| plugin.call("lap_on_per_thread_stream"))).run();
}

#[apply(case)]
fn a_thread_that_only_set_a_default_stream_may_outlive_it() {
    extern "C" fn nothing() {}
    Scenario::new(|| outlive(|plugin| plugin.set_default_stream(nothing))).run();
}

#[apply(case)]
fn a_thread_that_is_ending_inside_it_holds_the_unloading_up() {
    static IS_ENDING: AtomicBool = AtomicBool::new(false);
    extern "C" fn dawdle() {
        IS_ENDING.store(true, SeqCst);
        thread::sleep(Duration::from_millis(500));
    }
    Scenario::new(|| {
        let (_gpu, plugin) = (Gpu::new(), Plugin::load("libone.so"));
        // A scope waits for its threads' closures, and not for their destructors.
        thread::scope(|scope| drop(scope.spawn(|| plugin.set_default_stream(dawdle))));
        while !IS_ENDING.load(SeqCst) {
            thread::sleep(Duration::from_millis(1));
        }
        assert!(plugin.unload());
        thread::sleep(Duration::from_secs(1));
    })
    .run();
}

#[apply(case)]
fn a_hosts_exit_handler_may_unload_it_after_its_report() {
    static PLUGIN: std::sync::Mutex<Option<Plugin>> = std::sync::Mutex::new(None);
    extern "C" fn unload() {
        let _ = PLUGIN.lock().unwrap().take().unwrap().unload();
        thread::sleep(Duration::from_millis(400));
    }
    let outcome = Scenario::new(|| {
        // SAFETY: the handler is a plain function of the executable.
        unsafe { libc::atexit(unload) };
        PLUGIN.lock().unwrap().insert(Plugin::load("libone.so")).call("on_host");
    })
    .env("GPU_TIMED_INTERVAL", "200ms")
    .run();
    assert_eq!(outcome.row("on_host").calls, 1);
}

#[apply(case)]
fn it_stays_loaded_while_cupti_or_an_nvtx_tool_points_into_it() {
    let program = || {
        let plugin = Plugin::load("libone.so");
        plugin.on_device(1, None);
        assert!(!plugin.unload());
        let gpu = Gpu::new();
        gpu.spin_us(10);
        gpu.synchronize();
    };
    let tool = cupti_stand_in().unwrap().into_os_string();
    for (name, value) in [("GPU_TIMED_KERNELS", "1".into()), ("NVTX_INJECTION64_PATH", tool)] {
        let outcome = Scenario::new(program).env(name, value).simulated().run();
        assert_eq!(outcome.row("allocate").calls, 1);
    }
}
