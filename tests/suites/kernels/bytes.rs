//! Each kind of memory in a device's account, leaks, and refusals.

use std::{sync::Barrier, thread, time::Duration};

use cudarc::driver::result;
use gpu_timed::span;
use gpu_timed_tests::{
    Gpu, Graph, MIB, Mapped, Outcome, Pool, Pooled, Rows, Scenario, Setting, apply, case, simulator,
};
use serde_json::Value;

use crate::support::{Direct, start, traced};

const GIB: u64 = 1 << 30;

fn bytes<const N: usize>(of: &Value, keys: [&str; N]) -> [u64; N] {
    keys.map(|key| of[format!("{key}_bytes")].as_u64().unwrap_or(0))
}

fn memory(outcome: &Outcome, device: u64) -> Value {
    let all = outcome.json("report.json")["memory"].take();
    all.as_array()
        .into_iter()
        .flatten()
        .find(|it| it["device"] == device)
        .cloned()
        .unwrap_or_default()
}

fn is_refused(gpu: &Gpu, bytes: u64) -> bool {
    // SAFETY: nothing reads the memory.
    unsafe { gpu.stream.alloc::<u8>(bytes as usize) }.is_err()
}

#[apply(case)]
fn a_cache_that_is_mapped_has_a_holder_and_is_in_the_peak_and_in_both_modes_accounts() {
    let program = || {
        let gpu = start();
        let _span = span!("make_cache", stream = gpu.stream);
        std::mem::forget((gpu.alloc_mib(100), Mapped::mib(0, 39 << 10)));
        drop(Mapped::try_mib(None, 64).unwrap());
    };
    let run = |scenario: Scenario| scenario.set(Setting::DeviceBytes(80 * GIB)).run();
    let outcome = run(traced(program));
    let all = 39 * GIB + 100 * MIB;
    assert_eq!(bytes(&memory(&outcome, 0), ["mapped", "in_use", "peak"]), [39 * GIB, all, all]);
    assert_eq!(outcome.row("make_cache").held_bytes, Some(all));
    assert!(outcome.stderr.contains("39.0 GiB mapped"), "{}", outcome.stderr);
    let outcome = run(Scenario::new(program));
    assert!(bytes(&memory(&outcome, 0), ["device"])[0] > all);
    assert!(outcome.stderr.contains("GiB other"), "{}", outcome.stderr);
}

#[apply(case)]
fn a_device_whose_pool_was_never_used_has_an_account() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let _span = span!("load", stream = gpu.stream);
        std::mem::forget(Direct::mib(6_000));
    })
    .simulated()
    .run();
    assert!(bytes(&memory(&outcome, 0), ["device"])[0] > 6_000 * MIB);
}

#[apply(case)]
fn a_refusal_has_what_graphs_had_reserved() {
    let outcome = traced(|| {
        let gpu = start();
        let _span = span!("serve", stream = gpu.stream);
        let _weights = gpu.alloc_mib(4 << 10);
        let graph = Graph::capture(&gpu, || drop(Pooled::mib(&gpu, 18 << 10)));
        graph.launch(&gpu);
        assert!(is_refused(&gpu, 4 * GIB));
        println!("{}", simulator::device_memory(0).total());
    })
    .set(Setting::DeviceBytes(24 * GIB))
    .run();
    let failed = &outcome.json("report.json")["failed_allocations"][0];
    let truth = outcome.stdout.trim().parse().unwrap();
    assert_eq!(bytes(failed, ["in_use", "graph", "device"]), [4 * GIB, 18 * GIB, truth]);
    assert!(outcome.stderr.contains("18.0 GiB in graphs"), "{}", outcome.stderr);
}

#[apply(case)]
fn an_allocation_is_on_its_own_device_whatever_context_is_current() {
    let outcome = traced(|| {
        let (first, second) = (start(), Gpu::on_device(1));
        let host_pool = Pool::new(None);
        thread::scope(|scope| {
            scope.spawn(|| {
                assert_eq!(result::ctx::get_current().unwrap(), None);
                std::mem::forget(Pooled::mib(&second, 512));
                first.context().bind_to_thread().unwrap();
                std::mem::forget((Pooled::mib(&second, 256), host_pool.alloc_mib(&first, 64)));
            });
        });
    })
    .set(Setting::Devices(2))
    .run();
    assert_eq!(
        [0, 1].map(|device| bytes(&memory(&outcome, device), ["in_use"])[0]),
        [0, 768 * MIB]
    );
}

#[apply(case)]
fn a_leak_is_named_though_all_is_dropped_before_the_exit() {
    let outcome = traced(|| {
        let (gpu, mut kept, mut cache) = (start(), Vec::new(), Vec::new());
        for step in 0..10 {
            let _step = span!("Trainer::step", stream = gpu.stream);
            let activations = Vec::from_iter(
                (0..8).map(|layer| (span!("layer", label = layer), gpu.alloc_mib(64)).1),
            );
            drop(activations);
            cache.extend((step < 3).then(|| (span!("cache"), gpu.alloc_mib(32)).1));
            let _span = span!("log_metrics");
            kept.push(gpu.alloc_mib(8));
        }
    })
    .run();
    let rows = outcome.json("report.json")["functions"].take();
    let growing = rows.as_array().unwrap().iter().filter(|row| !row["growing_bytes"].is_null());
    assert_eq!(
        Vec::from_iter(
            growing.map(|row| (row["name"].as_str().unwrap(), bytes(row, ["growing"])[0]))
        ),
        [("log_metrics", 8 * MIB)]
    );
    assert!(
        outcome
            .stderr
            .contains("Growing: log_metrics by 8.00 MiB a step, over 10 calls of Trainer::step"),
        "{}",
        outcome.stderr
    );
}

#[apply(case)]
fn every_refusal_is_counted_and_the_latest_has_its_own_size() {
    let outcome = traced(|| {
        let gpu = start();
        for place in 0..32 {
            let _span = span!("handled", label = place, stream = gpu.stream);
            assert!(is_refused(&gpu, 30 * GIB));
        }
        let _span = span!("last", stream = gpu.stream);
        let _full = gpu.alloc_mib(22 << 10);
        assert!([100, 2, 2, 2, 2, 2].into_iter().all(|gib| is_refused(&gpu, gib * GIB)));
    })
    .set(Setting::DeviceBytes(24 * GIB))
    .run();
    let report = outcome.report();
    assert_eq!(report.failed_allocations.iter().map(|it| it.count).sum::<u64>(), 38);
    let last = report.failed_allocations.last().unwrap();
    assert_eq!(
        (&report.functions[last.function.unwrap()], last.bytes, last.count),
        (report.row("last"), 2 * GIB, 6)
    );
    assert!(outcome.stderr.contains("2.00 GiB was refused in last"), "{}", outcome.stderr);
}

#[apply(case)]
fn the_peak_of_two_devices_is_not_set_against_one() {
    let outcome = traced(|| {
        let _main = span!("main");
        let _weights = [0, 1].map(|device| Gpu::on_device(device).alloc_mib(20 << 10));
    })
    .set(Setting::Devices(2))
    .set(Setting::DeviceBytes(24 * GIB))
    .run();
    assert_eq!([0, 1].map(|device| bytes(&memory(&outcome, device), ["peak"])[0]), [20 * GIB; 2]);
    assert!(!outcome.stderr.contains("166"), "{}", outcome.stderr);
}

#[apply(case)]
fn memory_that_another_thread_is_given_before_its_free_returns_counts_once() {
    let outcome = traced(|| {
        let (gpu, turn) = (start(), Barrier::new(2));
        let _span = span!("both", stream = gpu.stream);
        let first = Direct::mib(1_000);
        simulator::set(Setting::Delay("cuMemFree_v2".to_owned(), Duration::from_millis(500)));
        thread::scope(|scope| {
            scope.spawn(|| {
                gpu.context().bind_to_thread().unwrap();
                turn.wait();
                while simulator::device_memory(0).direct > 0 {
                    thread::yield_now();
                }
                drop(Direct::mib(998));
            });
            turn.wait();
            drop(first);
        });
    })
    .simulated()
    .run();
    assert_eq!(bytes(&memory(&outcome, 0), ["peak"]), [1_000 * MIB]);
}
