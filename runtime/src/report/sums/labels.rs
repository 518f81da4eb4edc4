//! Rolls the rows of a site's labels up into one.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Op, Sum, sum_by_key, sum_by_rules};
use crate::report::paths::Paths;
use crate::report::ranks::Uncertain;
use crate::report::{Basis, Function, Report, derived::Site};

sum_by_rules!(Uncertain { sum: ns; errors: error_ns; });

/// Rolls up the sites with the most labels, until at most `rows` rows are left or none has two.
/// Sites with equally many are treated alike, since they are usually the parts of one layer.
pub(crate) fn roll_up_to_fit(report: &Report, rows: usize) -> Report {
    let sites = rows_by_site(report);
    let savings =
        sum_by_key(sites.values().map(|rows| (count_labels(rows), rows.len() as u64 - 1)));
    let mut left: usize = sites.values().map(Vec::len).sum();
    let mut fewest = usize::MAX;
    for (labels, saved) in savings.into_iter().rev().filter(|&(labels, _)| labels > 1) {
        if left > rows {
            left -= saved as usize;
            fewest = labels;
        }
    }
    roll_up(report, fewest)
}

/// Gives one row to each site that has at least `fewest` labels.
pub(crate) fn roll_up(report: &Report, fewest: usize) -> Report {
    let mut sites = rows_by_site(report);
    sites.retain(|_, rows| rows.len() > 1 && count_labels(rows) >= fewest);
    let mut functions: Vec<Function> = Vec::new();
    let mut places_of_sites: HashMap<Site, usize> = HashMap::new();
    let places = Vec::from_iter(report.functions.iter().map(|row| {
        let (next, rows) = (functions.len(), sites.get(&row.site()));
        let place = rows.map_or(next, |_| *places_of_sites.entry(row.site()).or_insert(next));
        functions
            .extend((place == next).then(|| rows.map_or_else(|| row.clone(), |it| sum_of(it))));
        place
    }));
    count_nested_calls_once(&mut functions, &Paths::new(report), &places);
    let mut rolled = report.with_rows(functions, &Vec::from_iter(places.into_iter().map(Some)));
    rolled.find_slowest();
    rolled.with_sorted_tree()
}

/// The rows that ran.
fn rows_by_site(report: &Report) -> HashMap<Site<'_>, Vec<&Function>> {
    let mut sites: HashMap<Site, Vec<&Function>> = HashMap::new();
    for row in report.functions.iter().filter(|row| row.ran()) {
        sites.entry(row.site()).or_default().push(row);
    }
    sites
}

fn count_labels(rows: &[&Function]) -> usize {
    BTreeSet::from_iter(rows.iter().map(|row| &row.label)).len()
}

fn sum_of(rows: &[&Function]) -> Function {
    let parts = rows.iter().flat_map(|row| &row.by_process).map(|&part| (part.process, part));
    let by_process = sum_by_key(parts).into_values().collect();
    let mut row = Function { by_process, ..Function::sum(rows) };
    if let labels @ 2.. = count_labels(rows) {
        row.label = None;
        row.merged_labels = Some(labels);
        row.slowest_label = slowest_label(rows);
    }
    row
}

/// It takes three labels: two are more often two kinds of call, such as prefill and decode.
fn slowest_label(rows: &[&Function]) -> Option<(String, f64)> {
    const STANDS_OUT: f64 = 1.5;
    let basis =
        Basis::ALL.into_iter().find(|it| rows.iter().any(|row| it.estimate(row).is_some()))?;
    let totals = rows
        .iter()
        .filter_map(|row| Some((row.label.as_ref()?, Uncertain::of(basis.estimate(row)?))));
    let totals: BTreeMap<&String, Uncertain> = sum_by_key(totals);
    let (&label, &highest) = totals.iter().max_by_key(|it| it.1).filter(|_| totals.len() > 2)?;
    let median = Uncertain::median(totals.values().copied());
    let stands_out = median.ns > 0 && highest.differs_from(median, STANDS_OUT);
    stands_out.then(|| (label.clone(), highest.ns as f64 / median.ns as f64))
}

/// A site that calls itself under another label becomes a recursion.
fn count_nested_calls_once(functions: &mut [Function], paths: &Paths, places: &[usize]) {
    for path in paths.counted_twice(places, |_| true) {
        let row = &mut functions[places[path.node.function]];
        // These two would count the inner calls twice, and the tree has no figures to correct them by.
        row.launched = None;
        row.busy_ns = None;
        if let (Some(memory), Some(twice)) = (&mut row.memory, path.node.retained_bytes) {
            memory.retained_bytes = memory.retained_bytes.minus(&twice);
        }
    }
    for clock in Basis::CLOCKS {
        for path in paths.counted_twice(places, |path| path.estimate(clock).is_some()) {
            let row = &mut functions[places[path.node.function]];
            if let (Some(times), Some(twice)) = (clock.times_mut(row), clock.readings(path.node)) {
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
