//! Traces that were recorded on real GPUs, in the folder that `REPLAY_TRACES` names.

use gpu_timed_tests::{
    apply, case,
    replay::{self, Comparison, Launched, STEADY_SLOWDOWN, Trace},
};

#[apply(case)]
#[ignore = "needs REPLAY_TRACES, a folder of real traces"]
fn real_traces_hold_the_work_of_their_expected_files() {
    for path in replay::real_traces() {
        let launched = Trace::read(&path).unwrap().launched();
        assert_eq!(launched, Launched::expected_for(&path), "{path:?}");
    }
}

#[apply(case)]
#[ignore = "needs REPLAY_TRACES, a folder of real traces"]
fn real_traces_replay_with_every_call_timed() {
    for path in replay::real_traces() {
        let expected = Launched::expected_for(&path);
        let outcome = replay::scenario(&path, STEADY_SLOWDOWN).run();
        let report = outcome.report();
        for (name, range) in &expected.ranges {
            let row = report.functions.iter().find(|row| row.name == *name).expect(name);
            assert_eq!(row.gpu.as_ref().map(|gpu| gpu.count), Some(range.calls), "{name}");
        }
        for (call, count) in [
            ("cuLaunchKernel", "kernels"),
            ("cuMemcpyHtoDAsync_v2", "h2d_count"),
            ("cuMemcpyDtoHAsync_v2", "d2h_count"),
            ("cuMemcpyDtoDAsync_v2", "d2d_count"),
            ("cuMemsetD8Async", "memset_count"),
        ] {
            let in_trace = expected.total[count] + expected.launched_earlier[count];
            assert_eq!(outcome.counters()[call] as u64, in_trace, "{call} in {path:?}");
        }
        let comparison = Comparison::new(&expected, &report, STEADY_SLOWDOWN);
        outcome.figure(format_args!("{}: {comparison}", path.file_stem().unwrap().display()));
    }
}
