//! The calls between two reports of one process: the later one's sums less the earlier one's.

use std::collections::{HashMap, VecDeque};

use super::{Op, Sum};
use crate::report::{Function, Note, Report, Untimed};

/// All of `now` if the counts began again after `earlier`.
pub(crate) fn since(now: &Report, earlier: &Report) -> Report {
    let (now, earlier) = (finished(now), finished(earlier));
    let places = places_among(&now, &earlier);
    let began_again = has_begun_again(&now, &earlier, &places);
    let mut report = if began_again { now } else { difference(&now, &earlier, &places) };

    report.make_one_process();
    report.notes.retain(|note| note.kind != Untimed::Unfinished.key());
    let text = match began_again {
        true => "The counts began again after the earlier report: these are the calls since then.",
        false => {
            "These are the calls that finished between two reports. Memory peaks, growth and the \
             other notes cover the whole run."
        }
    };
    report.notes.push(Note { kind: "since".to_owned(), text: text.to_owned() });
    report
}

/// A call belongs to the interval in which it finishes, so that intervals add up.
fn finished(report: &Report) -> Report {
    let mut report = Report { timeline: None, ..report.clone() };
    for row in &mut report.functions {
        row.calls = row.calls.minus(&row.untimed.remove(Untimed::Unfinished.key()).unwrap_or(0));
    }
    for node in &mut report.tree {
        node.calls = node.calls.minus(&node.unfinished.take().unwrap_or(0));
    }
    report
}

fn difference(now: &Report, earlier: &Report, places: &[Option<usize>]) -> Report {
    let unmoved = Vec::from_iter((0..now.functions.len()).map(Some));
    let mut report =
        now.clone().with_sums(&[(Op::Plus, now, &unmoved), (Op::Minus, earlier, places)]);
    report.set_accounts(now.accounts().since(&earlier.accounts().renumbered(places)));
    for (before, &place) in earlier.functions.iter().zip(places) {
        if let Some(row) = place.map(|place| &mut report.functions[place]) {
            // The earlier report has no such field if all of its time was traced.
            let traced = row.traced.minus(&before.traced());
            *row = Function { traced, ..std::mem::take(row).minus(before) };
            row.derive();
        }
    }
    report.process.began_ns = Some(earlier.process.wall_ns).plus(&earlier.process.began_ns);
    report.process.wall_ns = now.process.wall_ns.minus(&earlier.process.wall_ns);
    report.process.traced_ns = now.process.traced_ns.minus(&Some(earlier.traced_ns()));
    report.process.streams_ns = now.process.streams_ns.minus(&earlier.process.streams_ns);
    // Only a row can tell whether its start-up was in these calls.
    for node in &mut report.tree {
        let row = &report.functions[node.function];
        for (own, times) in
            [(&mut node.gpu_left_out, &row.gpu), (&mut node.host_left_out, &row.host)]
        {
            own.startup_ns = own.startup_ns.min(times.as_ref().map_or(0, |it| it.startup_ns));
            own.self_startup_ns = own.self_startup_ns.min(own.startup_ns);
        }
    }
    if report.process.traced_ns == Some(0) && report.all_launched().is_empty() {
        drop_kernel_figures(&mut report);
    }
    report
}

/// For an interval in which nothing was traced, where zeros would say that nothing ran.
fn drop_kernel_figures(report: &mut Report) {
    (report.kernels, report.outside_spans, report.unrecorded) = (None, None, None);
    report.gpus.clear();
    for row in &mut report.functions {
        (row.launched, row.self_launched, row.busy_ns, row.traced) = (None, None, None, None);
        (row.launched_flops, row.launched_bytes, row.replays) = (None, None, None);
        row.derive();
    }
    report.tree.iter_mut().for_each(|node| (node.kernel_ns, node.self_kernel_ns) = (None, None));
}

/// For each of `earlier`'s rows, its index in `now`.
fn places_among<'a>(now: &'a Report, earlier: &'a Report) -> Vec<Option<usize>> {
    let key = |row: &'a Function| (row.site(), &row.label, row.device);
    // A macro can put several sites of one name on one line.
    let mut indices: HashMap<_, VecDeque<usize>> = HashMap::new();
    for (index, row) in now.functions.iter().enumerate() {
        indices.entry(key(row)).or_default().push_back(index);
    }
    earlier.functions.iter().map(|row| indices.get_mut(&key(row))?.pop_front()).collect()
}

/// Whether there was a `reset` between the reports, or they are not of one process.
fn has_begun_again(now: &Report, earlier: &Report, places: &[Option<usize>]) -> bool {
    let has_fallen = |(before, place): (&Function, &Option<usize>)| {
        place.map_or(0, |place| now.functions[place].calls) < before.calls
    };
    let start = |report: &Report| (report.process.pid, report.process.began_ns);
    earlier.functions.iter().any(Function::ran) && start(now) != start(earlier)
        || earlier.functions.iter().zip(places).any(has_fallen)
}
