//! The reader's parts that need no device: percentiles, peaks, the tree's limits and start-up.

use crate::{
    sampler::Random,
    script::{MS, Script, US, row, stream},
    stats::{MAX_NODES, Peaks, ROOT, ReadFrom, SpanCosts, Tree, Watch},
};

/// A call that keeps its thread and its stream for `ns`, besides what `body` takes.
fn call(
    script: &mut Script,
    now_ns: &mut u64,
    name: &str,
    ns: u64,
    body: impl FnOnce(&mut Script, &mut u64),
) {
    let entered_ns = *now_ns;
    script.enter(0, entered_ns, name, stream(0, 0));
    body(script, now_ns);
    *now_ns += ns;
    script.exit_timed(0, *now_ns, (entered_ns, *now_ns));
}

#[test]
fn percentiles_are_within_one_percent_from_nanoseconds_to_hours() {
    for step in [1, 37, 1_000, 123_457, 36_000_000_000] {
        let mut script = Script::default();
        for calls in 1..=1_000 {
            script.enter(0, calls * US, "call", stream(0, 0));
            script.exit_timed(0, calls * US + 1, (0, calls * step));
        }
        let times = row(&script.report(), "call").gpu.clone().unwrap();
        assert_eq!(
            [times.min_ns, times.max_ns, times.total_ns],
            [1, 1_000, 500_500].map(|steps| steps * step)
        );
        for (found, rank) in [(times.p50_ns, 500), (times.p95_ns, 950), (times.p99_ns, 990)] {
            assert!(
                found.abs_diff(rank * step) * 100 <= rank * step,
                "{found} for {rank} steps of {step}"
            );
        }
    }
}

#[test]
fn calls_that_end_in_any_order_get_the_highest_reading_since_their_entry() {
    let mut random = Random(1);
    for _ in 0..300 {
        let (mut peaks, mut open) = (Peaks::default(), Vec::<(Watch, u64)>::new());
        for _ in 0..400 {
            let reading = u64::from(random.below(50));
            peaks.raise(reading);
            open.iter_mut().for_each(|(_, peak)| *peak = reading.max(*peak));
            if random.below(2) == 0 || open.is_empty() {
                open.push((peaks.enter(reading / 2, 0), reading / 2));
            } else {
                let (watch, peak) = open.remove(random.below(open.len() as u32) as usize);
                assert_eq!(peaks.exit(watch, 0, ReadFrom::Pool).peak, peak);
            }
        }
    }
}

#[test]
fn a_deep_mutual_recursion_takes_few_nodes_and_keeps_each_row() {
    let mut tree = Tree::default();
    let node = (0..30_001).fold(ROOT, |node, depth| tree.descend(node, (depth % 3, None), false).0);
    assert_eq!(tree.row(node), Some(0));
    assert!((0..3).all(|row| tree.outward(node).any(|it| tree[it].row == row)));
    assert!(tree.all().count() < 140 && !tree.has_lost_callers);
}

#[test]
fn past_the_limit_a_path_keeps_its_own_row_and_says_so() {
    let mut tree = Tree::default();
    let mut path = |rows: &[u32]| {
        rows.iter().fold(ROOT, |node, &row| tree.descend(node, (row, None), false).0)
    };
    (0..MAX_NODES as u32).for_each(|at| _ = path(&[at / 512, 1_000 + at % 512]));
    let node = path(&[1, 1_002, 999]);
    assert_eq!(Vec::from_iter(tree.outward(node).map(|it| tree[it].row)), [999]);
    assert!(tree.has_lost_callers);
}

/// Steps of 5 µs of their own, each around a `draw` of 13 µs whose first call takes `first_ns`.
fn steps(count: u64, first_ns: u64) -> Script {
    let (mut script, mut now_ns) = (Script::default(), MS);
    call(&mut script, &mut now_ns, "main", US, |script, now_ns| {
        for step in 0..count {
            call(script, now_ns, "step", 5 * US, |script, now_ns| {
                call(script, now_ns, "draw", if step == 0 { first_ns } else { 13 * US }, |_, _| ());
                call(script, now_ns, "filter", 90 * US, |_, _| ());
            });
        }
    });
    script
}

#[test]
fn a_first_call_of_ten_medians_more_is_start_up_in_its_row_and_in_each_caller() {
    // A median is known to within 1%.
    for (count, first_ns, startup_ns) in
        [(8, 7_013 * US, 7 * MS), (7, 7_013 * US, 0), (50, 140 * US, 0), (50, 150 * US, 137 * US)]
    {
        let report = steps(count, first_ns).report();
        for (name, expected_ns) in
            [("main", startup_ns), ("step", startup_ns), ("draw", startup_ns), ("filter", 0)]
        {
            let row = row(&report, name);
            for times in [&row.gpu, &row.host].into_iter().flatten() {
                assert!(
                    times.startup_ns.abs_diff(expected_ns) <= 2 * US,
                    "{name}, {count} steps: {times:?}"
                );
            }
        }
        assert_eq!(
            row(&report, "draw").gpu.as_ref().unwrap().total_ns,
            first_ns + (count - 1) * 13 * US
        );
    }
}

#[test]
fn overhead_is_the_number_of_spans_inside_times_the_cost_of_one() {
    let mut script = steps(10, 13 * US);
    script.costs = SpanCosts { to_caller_ns: 2 * US, ..SpanCosts::default() };
    let report = script.report();
    let overhead_us = |name: &str| row(&report, name).gpu.as_ref().unwrap().overhead_ns / US;
    assert_eq!(["main", "step", "draw"].map(overhead_us), [60, 40, 0]);
}

#[test]
fn the_streams_greater_cost_counts_as_far_as_the_stream_fell_behind_the_host() {
    // The host makes a call every 10 µs. Each span costs it 2 µs, and the stream 3 µs.
    for (length_ns, overhead_ns) in [(10 * US, 202 * US), (10_500, 242 * US), (20 * US, 303 * US)] {
        let mut script = Script::default();
        script.costs = SpanCosts { to_caller_ns: 2 * US, more_if_behind_ns: US, to_itself_ns: 0 };
        script.enter(0, MS, "step", stream(0, 0));
        for call in 0..=100 {
            script.enter(0, MS + call * 10 * US, "op", stream(0, 0));
            let start_ns = MS + call * length_ns;
            script.exit_timed(0, MS + call * 10 * US + US, (start_ns, start_ns + length_ns));
        }
        script.exit_timed(0, 3 * MS, (MS, MS + 101 * length_ns));
        assert_eq!(row(&script.report(), "step").gpu.as_ref().unwrap().overhead_ns, overhead_ns);
    }
}
