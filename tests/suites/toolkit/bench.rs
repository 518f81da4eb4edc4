//! `Bench`.

use std::{
    cell::RefCell,
    fs::File,
    io::Read,
    os::fd::FromRawFd,
    ptr::{null, null_mut},
    thread::sleep,
    time::{Duration, Instant},
};

use gpu_timed::{
    Bench, ErrorKind,
    bench::{TryRunError, Verdict, Warning},
    memory,
};
use gpu_timed_tests::{
    Driver, Gpu, Lasting, MIB, Scenario, Setting, apply, case, figure, in_forked_child, simulator,
};

use crate::support::{assert_us, captured};

const MS: Duration = Duration::from_millis(1);

fn busy(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

#[apply(case)]
fn a_slow_first_call_does_not_show() {
    let program = |in_kernel: bool| {
        let (gpu, mut calls) = (Gpu::new(), 0);
        let work = || {
            calls += 1;
            match (calls, in_kernel) {
                (1, true) => gpu.spin_us(300_000),
                (1, false) => sleep(300 * MS),
                _ => gpu.spin_us(200),
            }
        };
        let m = Bench::new("spin").on(&gpu.stream).flops(2e9).bytes(1_000_000).run(work).unwrap();
        let error = (m.median().as_secs_f64() / 200e-6 - 1.0).abs();
        assert!(error < 0.03 && m.min() <= m.median() && m.mean() < 5 * MS, "{m}");
        assert!(m.samples() >= 10 && m.calls_per_sample() >= 2 && m.device() == Some(0), "{m}");
        assert!(!m.warnings().contains(&Warning::HostBound), "{m}");
        let rates = [m.flops_per_s().unwrap() / 10e12, m.bytes_per_s().unwrap() / 5e9];
        assert!(rates.iter().all(|share| (share - 1.0).abs() < 0.03), "{m}");
        figure(format!("200 µs kernel: median {:?}, {:.2}% off", m.median(), error * 100.0));
    };
    for in_kernel in [true, false] {
        Scenario::with(in_kernel, program).run();
    }
}

#[apply(case)]
fn every_kind_of_stream_works_and_nothing_is_left_behind() {
    let program = || {
        let gpu = Gpu::new();
        for gpu in [gpu.on_legacy_stream(), gpu.on_per_thread_stream(), gpu] {
            let bench = Bench::new("spin").on(&*gpu.stream).warm_up(MS).time_limit(100 * MS);
            assert_us(bench.run(|| gpu.spin_us(20_000)).unwrap().min(), 20_000);
        }
        let counters = simulator::counters();
        assert_eq!([counters["live_events"], counters["live_contexts"]], [0, 0]);
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn launches_that_take_longer_than_their_kernels_get_a_warning() {
    let program = || {
        let gpu = Gpu::new();
        let bench = Bench::new("tiny").on(&gpu.stream).time_limit(100 * MS);
        let m = bench.run(|| (busy(MS / 20), gpu.spin_us(2))).unwrap();
        assert!(m.warnings().contains(&Warning::HostBound), "{m}");
        assert!(m.to_string().contains("warning: tiny: the GPU time follows the host's"), "{m}");
        assert!(bench.run(|| ()).unwrap().warnings().contains(&Warning::HostBound));
    };
    Scenario::new(program).run();
}

#[apply(case)]
fn a_wide_spread_gets_a_warning_and_the_time_limit_ends_it() {
    let program = || {
        let (gpu, mut lengths) = (Gpu::new(), [3_000, 6_000, 9_000].into_iter().cycle());
        let bench = Bench::new("uneven").on(&gpu.stream).time_limit(200 * MS);
        let m = bench.run(|| gpu.spin_us(lengths.next().unwrap())).unwrap();
        assert!(m.warnings().contains(&Warning::Noisy) && m.iqr() > MS, "{m}");
        assert!((10..=36).contains(&m.samples()), "{m}");
    };
    Scenario::new(program).run();
}

#[apply(case)]
fn the_host_clock_warms_up_by_time_and_sizes_its_blocks() {
    let program = || {
        let bench = Bench::new("host").time_limit(Duration::ZERO);
        let (start, mut calls) = (Instant::now(), 0_u64);
        let m = bench.clone().flops(f64::NAN).run(|| calls += 1).unwrap();
        assert!(start.elapsed() >= 100 * MS && calls > 10 * m.calls_per_sample());
        assert!(m.calls_per_sample() > 1_000 && m.min() < MS / 1_000, "{m}");
        assert_eq!((m.samples(), m.device(), m.flops_per_s()), (10, None, None));
        assert!(bench.run(|| sleep(3 * MS)).unwrap().min() >= 3 * MS);
        assert_eq!(bench.cold_cache().run(|| ()).unwrap_err().kind(), ErrorKind::Unsupported);
    };
    assert_eq!(Scenario::new(program).driver(Driver::Absent).run().stderr, "");
}

#[apply(case)]
fn a_cold_cache_is_overwritten_before_each_call_outside_the_time_and_the_pool() {
    let program = || {
        let gpu = Gpu::new();
        let free = || gpu_timed::device::memory(0).unwrap().free;
        let (before, mut calls) = (free(), 0);
        let work = || {
            gpu.spin_us(100);
            calls += 1;
            if calls == 1 {
                assert_eq!(before - free(), 2 * 72 * MIB);
            }
        };
        let m = Bench::new("gather").on(&gpu.stream).cold_cache().run(work).unwrap();
        // Overwriting takes the simulator 169 µs.
        assert_us(m.min(), 100);
        assert_eq!((m.calls_per_sample(), simulator::counters()["cuMemsetD8Async"]), (1, calls));
        assert_eq!((free(), memory::stats(0).unwrap().peak_reserved), (before, 0));
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn samples_of_no_time_give_a_bound_from_the_clocks_step() {
    let program = || {
        let gpu = Gpu::new();
        let bench = Bench::new("gather").on(&gpu.stream).cold_cache().bytes(1).warm_up(MS);
        // While the cache is overwritten, a call that queues nothing leaves both events at one time.
        let faster = bench.compare(("work", || gpu.spin_us(512)), ("nothing", || ())).unwrap();
        assert!((990.0..1010.0).contains(&faster.speedup()), "{faster}");
        assert!(faster.to_string().contains("nothing is at least "), "{faster}");
        assert!(faster.candidate().warnings().contains(&Warning::BelowClockStep));
        assert_eq!(faster.candidate().bytes_per_s(), None);

        let slower = bench.compare(("nothing", || ()), ("work", || gpu.spin_us(512))).unwrap();
        assert!((990.0..1010.0).contains(&slower.speedup().recip()), "{slower}");
        assert!(slower.to_string().contains("work is at least "), "{slower}");
        let neither = bench.compare(("a", || ()), ("b", || ())).unwrap();
        assert_eq!((neither.verdict(), neither.speedup()), (Verdict::TooClose, 1.0));
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn a_comparison_interleaves_and_gives_each_verdict() {
    let program = || {
        let (gpu, order) = (Gpu::new(), RefCell::new(String::new()));
        let compare = |old_us: u64, new_us: u64| {
            let side = |letter: char, us: u64| (gpu.spin_us(us), order.borrow_mut().push(letter));
            let bench = Bench::new("gemm").on(&gpu.stream).warm_up(MS).time_limit(20_000 * MS);
            bench.compare(("old", || side('o', old_us)), ("new", || side('n', new_us))).unwrap()
        };
        let faster = compare(12_000, 4_000);
        assert!(order.borrow().contains(&"onno".repeat(5)), "{order:?}");
        assert!((faster.speedup() - 3.0).abs() < 0.1, "{faster}");
        assert!(faster.to_string().contains("× faster than old"), "{faster}");
        assert_eq!(serde_json::to_value(&faster).unwrap()["verdict"], "faster");
        let verdicts =
            [faster, compare(4_000, 12_000), compare(4_000, 4_020)].map(|it| it.verdict());
        assert_eq!(verdicts, [Verdict::Faster, Verdict::Slower, Verdict::TooClose]);
    };
    Scenario::new(program).run();
}

#[apply(case)]
fn the_first_error_of_the_closure_or_the_driver_stops_it() {
    let program = || {
        let (gpu, mut calls) = (Gpu::new(), 0);
        let bench = Bench::new("gemm").on(&gpu.stream);
        let third_fails = || {
            calls += 1;
            if calls >= 3 { Err("out of memory") } else { Ok(()) }
        };
        assert_eq!(bench.try_run(third_fails), Err(TryRunError::Work("out of memory")));
        assert_eq!(calls, 3);
        for call in ["cuEventCreate", "cuEventRecord", "cuEventQuery", "cuMemsetD8Async"] {
            simulator::set(Setting::fail(call, 2, 999, Lasting::Once));
            let error = bench.clone().cold_cache().run(|| ()).unwrap_err();
            assert!(error.to_string().starts_with(call), "{error}");
        }
        assert_eq!(simulator::counters()["live_events"], 0);
        let mut fault = Some(|| gpu.fault());
        let error = bench.run(|| fault.take().map(|fault| fault())).unwrap_err();
        assert!(error.to_string().contains("code 700"), "{error}");
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn a_capture_or_a_forked_child_is_refused_before_the_closure_runs() {
    let program = || {
        let gpu = Gpu::new();
        let bench = Bench::new("gemm").on(&gpu.stream).cold_cache();
        let refusal = || bench.run(|| unreachable!()).unwrap_err().kind();
        captured(&gpu, || assert_eq!(refusal(), ErrorKind::Captured));
        in_forked_child(|| assert_eq!(refusal(), ErrorKind::Forked));
        // Another stream's capture is no obstacle.
        captured(&gpu.on_new_stream(), || assert!(bench.run(|| gpu.spin_us(100)).is_ok()));
    };
    assert_eq!(Scenario::new(program).simulated().run().counters()["captured_timing_events"], 0);
}

#[apply(case)]
fn a_long_benchmark_shows_progress_on_a_terminal_only() {
    let program = || {
        let long = || Bench::new("long").time_limit(MS).run(|| sleep(60 * MS)).unwrap();
        long();
        let (mut ours, mut theirs) = (0, 0);
        // SAFETY: the pointers are to integers, and the descriptors are this process's own.
        let mut terminal = unsafe {
            assert_eq!(libc::openpty(&mut ours, &mut theirs, null_mut(), null(), null()), 0);
            let stderr = libc::dup(2);
            libc::dup2(theirs, 2);
            long();
            libc::dup2(stderr, 2);
            libc::write(theirs, c"$".as_ptr().cast(), 1);
            File::from_raw_fd(ours)
        };
        let mut shown = Vec::new();
        while !shown.ends_with(b"$") {
            let mut bytes = [0; 256];
            let count = terminal.read(&mut bytes).unwrap();
            shown.extend(&bytes[..count]);
        }
        let shown = String::from_utf8(shown).unwrap();
        assert!(shown.contains("\rlong: ") && shown.contains(" samples, median "), "{shown:?}");
        assert!(shown.ends_with("   \r$"), "{shown:?}");
    };
    assert_eq!(Scenario::new(program).driver(Driver::Absent).run().stderr, "");
}

#[apply(case)]
fn a_rate_is_shown_as_a_share_of_the_devices_peak() {
    let program = || {
        let gpu = Gpu::new();
        let bench = |gb: f64| {
            let bench = Bench::new("copy").on(&gpu.stream).bytes(gb * 1e9).warm_up(MS);
            bench.run(|| gpu.spin_us(20_000)).unwrap().to_string()
        };
        let [half, over] = [33.5232, 100.0].map(bench);
        let percent = half.split_whitespace().find_map(|word| word.strip_suffix('%')).unwrap();
        assert!((48.0..=50.0).contains(&percent.parse::<f64>().unwrap()), "{half}");
        assert!(half.contains("of peak") && !half.contains("working set"), "{half}");
        assert!(over.contains("small enough for the cache can pass 100%"), "{over}");
        let on_host = Bench::new("host").bytes(8).warm_up(MS).time_limit(MS).run(|| busy(MS));
        assert!(!on_host.unwrap().to_string().contains("of peak"));
    };
    let h100 = Setting::MemoryBus { khz: 2_619_000, bits: 5_120 };
    Scenario::new(program).set(h100).run();
}

#[apply(case)]
fn a_copy_comes_near_the_peak_and_a_driver_that_gives_no_clock_gives_no_share() {
    let program = || {
        let gpu = Gpu::new();
        let (from, mut to) = (gpu.alloc_mib(4_096), gpu.alloc_mib(4_096));
        let bench = Bench::new("copy").on(&gpu.stream).bytes(2 * from.len()).warm_up(MS);
        let m = bench.try_run(|| gpu.stream.memcpy_dtod(&from, &mut to)).unwrap();
        println!("{m}");
    };
    let shown = Scenario::new(program).simulated().run().stdout.clone();
    let percent = shown.split_whitespace().find_map(|word| word.strip_suffix('%')).unwrap();
    assert!((80.0..90.0).contains(&percent.parse::<f64>().unwrap()), "{shown}");
    let outcome = Scenario::new(program).set(Setting::MemoryBus { khz: 0, bits: 384 }).run();
    assert!(outcome.stdout.contains("GB/s") && !outcome.stdout.contains("of peak"));
}
