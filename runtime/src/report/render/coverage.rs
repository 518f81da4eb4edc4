//! Where the time went, as far as events tell. They cannot see what a device did between spans, or
//! whether two streams ran at once.

use std::collections::BTreeSet;

use super::units;
use super::words::{self, Finding};
use crate::report::view::{Mark, Row, View, guesses};
use crate::report::{Basis, Function, StreamChoice};

/// Below this share of the wall time, events alone leave too much unexplained.
const WELL_COVERED: f64 = 0.75;

pub(super) fn findings(view: &View) -> Vec<Finding> {
    // A guessed stream's time may say nothing of the device, which matters if it carries the table.
    let has_warning = guesses::fix(view).is_some();
    let counts = |row: &Function| !has_warning || row.stream != Some(StreamChoice::Guessed);
    let wall_ns = view.wall_ns();
    let timed = view.report.functions.iter().filter(|row| Basis::clock_of(row) == Basis::Stream);
    // Device numbers vary by rank.
    let device_of = |row: &Function| row.device.filter(|_| view.members.len() == 1);
    let (mut lines, mut is_low) = (Vec::<Finding>::new(), false);
    for device in BTreeSet::from_iter(timed.filter(|row| counts(row) && wall_ns > 0).map(device_of))
    {
        let is_on_device = |row: &Function| device_of(row) == device && counts(row);
        let share = (view.covered_ns(Basis::Stream, is_on_device) as f64 / wall_ns as f64).min(1.0);
        is_low |= share < WELL_COVERED;
        let mut text = format!("spans cover up to {:.0}% of the wall time", (share * 100.0).ceil());
        let longest = view.most_self_time(Basis::Stream, 1, is_on_device);
        text.extend(
            list(view, &longest, Basis::Stream).map(|it| format!(". Most self time: {it}")),
        );
        let subject = device.map_or("Each GPU".to_owned(), |it| format!("GPU {it}"));
        lines.push(Finding::new(subject, text));
    }
    if !lines.is_empty() {
        let on_host = list(view, &view.longest_on_host(), Basis::Host);
        lines.extend(on_host.map(|it| Finding::new("Most self time on the host", it)));
    }
    if is_low && view.basis != Basis::Kernel {
        let how =
            view.report.process.traced_ns.map_or("GPU_TIMED_KERNELS=1", |_| "`gpu-timed trace`");
        let pointer = format!("{how} shows what the GPU did, and during what it was idle.");
        lines.push(Finding::new("For the rest", pointer));
    }
    lines
}

fn list(view: &View, rows: &[(u64, &Row)], clock: Basis) -> Option<String> {
    let entry = |(ns, row): &(u64, &Row)| {
        let text_if = |mark: Mark, text| if row.marks.contains(&mark) { text } else { "" };
        let remark = match clock {
            Basis::Host => text_if(Mark::HOST_WAITED, " (waiting for the GPU)"),
            _ => text_if(Mark::SHARED_STREAM, " (with others' work)"),
        };
        let (name, about) = (words::brief(view, row.function), text_if(Mark::SAMPLED, "~"));
        format!("{name} {about}{}{remark}", units::time(*ns))
    };
    (!rows.is_empty()).then(|| Vec::from_iter(rows.iter().map(entry)).join(", "))
}
