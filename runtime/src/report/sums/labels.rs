//! Rolls the rows of a site's labels up into one.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Op, Sum};
use crate::report::derived::Site;
use crate::report::model::Part;
use crate::report::paths::Paths;
use crate::report::ranks::{Outlier, Uncertain, differ, typical};
use crate::report::{Basis, Function, Report};

/// Rolls up the sites with the most labels, until at most `rows` rows are left or none has two.
/// Sites with equally many are treated alike, since they are usually the parts of one layer.
pub(crate) fn roll_up_to_fit(report: &Report, rows: usize) -> Report {
    let sites = rows_by_site(report);
    let mut savings: BTreeMap<usize, usize> = BTreeMap::new();
    for rows in &sites {
        *savings.entry(count_labels(rows)).or_default() += rows.len() - 1;
    }
    let mut left: usize = sites.iter().map(Vec::len).sum();
    let mut fewest = usize::MAX;
    for (labels, saved) in savings.into_iter().rev().filter(|&(labels, _)| labels > 1) {
        if left > rows {
            left -= saved;
            fewest = labels;
        }
    }
    roll_up(report, fewest)
}

/// Gives one row to each site that has at least `fewest` labels.
pub(crate) fn roll_up(report: &Report, fewest: usize) -> Report {
    let sites = rows_by_site(report);
    let rolled = sites.iter().filter(|rows| rows.len() > 1 && count_labels(rows) >= fewest);
    let mut rolled: HashMap<Site, (&[&Function], Option<usize>)> =
        rolled.map(|rows| (rows[0].site(), (&rows[..], None))).collect();
    let mut functions: Vec<Function> = Vec::new();
    let mut add = |row: Function| {
        functions.push(row);
        functions.len() - 1
    };
    let places =
        Vec::from_iter(report.functions.iter().map(|row| match rolled.get_mut(&row.site()) {
            Some((rows, place)) => *place.get_or_insert_with(|| add(sum_of(report, rows))),
            None => add(row.clone()),
        }));
    count_nested_calls_once(&mut functions, &Paths::new(report), &places);

    report.with_rows(functions, &Vec::from_iter(places.into_iter().map(Some))).with_sorted_tree()
}

/// The rows that ran.
fn rows_by_site(report: &Report) -> Vec<Vec<&Function>> {
    let mut sites: HashMap<Site, Vec<&Function>> = HashMap::new();
    for row in report.functions.iter().filter(|row| row.ran()) {
        sites.entry(row.site()).or_default().push(row);
    }
    sites.into_values().collect()
}

fn count_labels(rows: &[&Function]) -> usize {
    BTreeSet::from_iter(rows.iter().map(|row| &row.label)).len()
}

fn sum_of(report: &Report, rows: &[&Function]) -> Function {
    let by_process = Part::sum(rows.iter().flat_map(|row| row.by_process.iter().copied()));
    let mut row = Function { by_process, ..Function::sum(rows) };
    row.slowest = Outlier::slowest(report, &row).map(Outlier::straggler);
    if let labels @ 2.. = count_labels(rows) {
        row.label = None;
        row.merged_labels = Some(labels);
        row.slowest_label = slowest_label(rows);
    }
    row
}

/// Two labels are more often two kinds of call, such as prefill and decode, than one kind and a fault.
fn slowest_label(rows: &[&Function]) -> Option<(String, f64)> {
    const STANDS_OUT: f64 = 1.5;
    let basis =
        Basis::ALL.into_iter().find(|it| rows.iter().any(|row| it.estimate(row).is_some()))?;
    let mut totals: BTreeMap<&str, Uncertain> = BTreeMap::new();
    for row in rows {
        if let Some((label, estimate)) = row.label.as_deref().zip(basis.estimate(row)) {
            let (ns, error_ns) = totals.entry(label).or_default();
            *ns = ns.plus(&estimate.total_ns);
            *error_ns = Op::Plus.errors(*error_ns, &estimate.error_ns());
        }
    }
    let (label, &highest) = totals.iter().max_by_key(|&(_, it)| it).filter(|_| totals.len() > 2)?;
    let typical = typical(totals.values().copied());
    let stands_out = typical.0 > 0 && differ(highest, typical, STANDS_OUT);
    stands_out.then(|| ((*label).to_owned(), highest.0 as f64 / typical.0 as f64))
}

/// A site that calls itself under another label becomes a recursion.
fn count_nested_calls_once(functions: &mut [Function], paths: &Paths, places: &[usize]) {
    for path in paths.counted_twice(places, |_| true) {
        let row = &mut functions[places[path.node.function]];
        // The tree does not hold the figures that these two would have to lose.
        row.launched = None;
        row.busy_ns = None;
        if let (Some(memory), Some(twice)) = (&mut row.memory, path.node.retained_bytes) {
            memory.retained_bytes = memory.retained_bytes.minus(&twice);
        }
    }
    for clock in Basis::CLOCKS {
        for path in paths.counted_twice(places, |path| path.estimate(clock).is_some()) {
            let row = &mut functions[places[path.node.function]];
            let times = if clock == Basis::Stream { &mut row.gpu } else { &mut row.host };
            if let (Some(times), Some(twice)) = (times, clock.readings(path.node)) {
                let least_ns = times.self_ns.max(times.max_ns);
                times.total_ns = times.total_ns.minus(&twice.total_ns).max(least_ns);
                times.startup_ns = times.startup_ns.minus(&twice.left_out.startup_ns);
                times.overhead_ns = times.overhead_ns.minus(&twice.left_out.overhead_ns);
                if let Some(it) = &mut times.estimated {
                    it.total_ns = it.total_ns.minus(&twice.sums().total_ns).max(it.self_ns);
                }
            }
        }
    }
}
