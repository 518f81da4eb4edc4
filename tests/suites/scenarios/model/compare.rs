//! Checks a report against the calls that the model saw.

use std::collections::BTreeMap;

use gpu_timed::{Report, report::Function};
use gpu_timed_tests::Rows;

use super::{DEVICES, reference::Call};
use crate::support::Figures;

const RESOLUTION_NS: u64 = 512;

type Group<'a> = (Vec<&'a Function>, Vec<&'a Call>);

pub fn compare(report: &Report, calls: &[Call]) {
    compare_counts(report, calls);
    for (rows, calls) in groups(report, calls).values() {
        let what = format!("{rows:#?} against {calls:#?}");
        compare_times(rows, calls, &what);
        if calls.iter().all(|call| call.untimed.is_none()) {
            compare_memory(rows, calls, &what);
        }
    }
}

pub fn compare_counts(report: &Report, calls: &[Call]) {
    for (rows, calls) in groups(report, calls).values() {
        compare_reasons(rows, calls, &format!("{rows:#?} against {calls:#?}"));
    }
}

fn groups<'a>(report: &'a Report, calls: &'a [Call]) -> BTreeMap<(String, usize), Group<'a>> {
    report.assert_balanced();
    let rows = report.rows("call");
    assert_eq!(rows.iter().map(|row| row.calls).sum::<u64>(), calls.len() as u64);
    // Each of the four sites has its own rows, so those of one label and device are added up.
    let mut groups: BTreeMap<(String, usize), Group> = BTreeMap::new();
    for row in rows {
        let key = (row.label.clone().unwrap(), row.device.unwrap() as usize);
        groups.entry(key).or_default().0.push(row);
    }
    for call in calls {
        groups.entry((call.label.to_string(), call.stream % DEVICES)).or_default().1.push(call);
    }
    groups
}

fn compare_reasons(rows: &[&Function], calls: &[&Call], what: &str) {
    let each_call = |(reason, count)| std::iter::repeat_n(reason, count as usize);
    let mut found: Vec<&str> =
        rows.iter().flat_map(|row| row.counts().1).flat_map(each_call).collect();
    let mut expected: Vec<&str> = calls.iter().filter_map(|call| call.untimed).collect();
    found.sort();
    expected.sort();
    assert_eq!(found, expected, "{what}");
}

fn compare_times(rows: &[&Function], calls: &[&Call], what: &str) {
    let times = || rows.iter().filter_map(|row| row.gpu.as_ref());
    let timed = || calls.iter().filter(|call| call.untimed.is_none());
    let agree = |name: &str, found_ns: Option<u64>, true_us: Option<u64>, readings: u64| {
        let (found_ns, true_ns) = (found_ns.unwrap_or(0), true_us.unwrap_or(0) * 1_000);
        let slack_ns = readings * (RESOLUTION_NS + 32);
        assert!(
            found_ns.abs_diff(true_ns) <= slack_ns,
            "{name}: {found_ns}, not {true_ns}: {what}"
        );
    };
    let (count, sum_us) = (timed().count() as u64, timed().map(|call| call.us).sum());
    assert_eq!(times().map(|gpu| gpu.count).sum::<u64>(), count, "{what}");
    agree("min", times().map(|gpu| gpu.min_ns).min(), timed().map(|call| call.us).min(), 1);
    agree("max", times().map(|gpu| gpu.max_ns).max(), timed().map(|call| call.us).max(), 1);
    agree("mean", Some(times().map(|gpu| gpu.mean_ns * gpu.count).sum()), Some(sum_us), count);
    if !timed().any(|call| call.recursive) {
        agree("total", Some(times().map(|gpu| gpu.total_ns).sum()), Some(sum_us), count);
    }
    let self_us: Option<u64> = timed().map(|call| Some(call.us - call.children_us?)).sum();
    if self_us.is_some() {
        agree("self", Some(times().map(|gpu| gpu.self_ns).sum()), self_us, count * 16);
    }
}

fn compare_memory(rows: &[&Function], calls: &[&Call], what: &str) {
    let add = |a: (u64, u64, i64), b: (u64, u64, i64)| (a.0.max(b.0), a.1.max(b.1), a.2 + b.2);
    let found = rows.iter().filter(|row| row.memory.is_some()).map(|row| row.mib());
    let expected = calls.iter().filter(|call| call.memory).map(|call| {
        let retained = call.exit_mib as i64 - call.entry_mib as i64;
        (call.peak_mib, call.peak_mib - call.entry_mib, retained)
    });
    assert_eq!(found.reduce(add), expected.reduce(add), "{what}");
}
