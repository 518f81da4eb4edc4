//! Traces of real programs, replayed: each range must hold exactly the work that was launched in it.

use gpu_timed::report;
use gpu_timed_tests::{
    Rows, apply, case,
    replay::{self, Launched, Work},
};

#[track_caller]
fn assert_same(what: &str, found: Option<report::Launched>, expected: &[&Work]) {
    let found = serde_json::to_value(found.expect(what)).unwrap();
    // The host's times and its kind of memory are the replay's own.
    let of_host = ["blocked_ns", "launch_ns", "allocate_ns", "load_ns", "pageable_bytes"];
    for (field, figure) in
        found.as_object().unwrap().iter().filter(|(it, _)| !of_host.contains(&it.as_str()))
    {
        assert_eq!(
            *figure,
            expected.iter().map(|work| work[field]).sum::<u64>(),
            "{field} of {what}"
        );
    }
}

#[apply(case)]
#[ignore = "needs REPLAY_TRACES, a folder of real traces"]
fn real_traces_give_each_range_its_kernels_copies_and_waits() {
    for path in replay::real_traces() {
        let expected = Launched::expected_for(&path);
        let outcome = replay::scenario(&path, 1).env("GPU_TIMED_KERNELS", "1").run();
        let report = outcome.report();
        for (name, range) in &expected.ranges {
            let row = report.functions.iter().find(|row| row.name == *name).expect(name);
            assert_same(name, row.launched, &[&range.inclusive]);
            assert_same(name, row.self_launched, &[&range.own]);
        }
        let outside = [&expected.outside_ranges, &expected.launched_earlier];
        assert_same("the work outside spans", report.outside_spans, &outside);
        assert_eq!(report.notes_of("kernels_missing"), [""; 0]);
        let name = path.file_stem().unwrap().display();
        outcome.figure(format_args!("{name}: all {} ranges are exact", expected.ranges.len()));
    }
}
