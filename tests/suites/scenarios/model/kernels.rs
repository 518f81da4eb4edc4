//! The rules of the kernels mode in their plainest form, and the check of a report against them.

use std::collections::{BTreeMap, BTreeSet};

use gpu_timed::{Report, report::Function};
use gpu_timed_tests::Rows;

use super::{DEVICES, STREAMS, reference::Call};

/// A site, a label and a device. `None` stands for the work outside spans.
pub type Row = Option<(u8, u8, usize)>;
/// For each row that has any, the number of kernels and their nanoseconds.
type Sums = BTreeMap<Row, (u64, u64)>;

/// Each node of a graph: the spans that it was captured in, outermost first, and its length.
#[derive(Default)]
pub struct Captured(Vec<(Vec<Row>, u64)>);

impl Captured {
    pub fn us(&self) -> u64 {
        self.0.iter().map(|(_, us)| us).sum()
    }
}

#[derive(Default)]
pub struct Work {
    capturing: [Captured; STREAMS],
    with_callees: Sums,
    own: Sums,
}

pub fn rows_of(open: &[Call]) -> Vec<Row> {
    open.iter().map(|call| Some((call.site, call.label, call.stream % DEVICES))).collect()
}

fn add(sums: &mut Sums, row: Row, kernels: u64, ns: u64) {
    if kernels > 0 {
        let sum = sums.entry(row).or_default();
        *sum = (sum.0 + kernels, sum.1 + ns);
    }
}

impl Work {
    pub fn launch(&mut self, open: &[Call], captured_on: Option<usize>, us: u64) {
        match captured_on {
            Some(stream) => self.capturing[stream].0.push((rows_of(open), us)),
            None => self.run(&rows_of(open), us),
        }
    }

    pub fn end_capture(&mut self, stream: usize) -> Captured {
        std::mem::take(&mut self.capturing[stream])
    }

    pub fn replay(&mut self, open: &[Call], graph: &Captured) {
        for (captured_in, us) in &graph.0 {
            self.run(&[rows_of(open), captured_in.clone()].concat(), *us);
        }
    }

    fn run(&mut self, spans: &[Row], us: u64) {
        add(&mut self.own, spans.last().copied().flatten(), 1, us * 1_000);
        for &row in BTreeSet::from_iter(spans) {
            add(&mut self.with_callees, row, 1, us * 1_000);
        }
    }

    /// For a report that has waited for all the work.
    pub fn compare(&self, report: &Report) {
        let [with_callees, own, listed] = sums_in(report);
        assert_eq!(with_callees, self.with_callees);
        assert_eq!(own, self.own);
        assert_eq!(listed, self.own);
        assert_eq!(report.unrecorded(), None);
        let in_tree: u64 = report.tree.iter().filter_map(|node| node.self_kernel_ns).sum();
        let in_rows: u64 = own.iter().filter(|(row, _)| row.is_some()).map(|(_, sum)| sum.1).sum();
        assert_eq!(in_tree, in_rows);
    }

    /// For a report that has not waited. It is exact unless it says that it lags.
    pub fn compare_so_far(&self, report: &Report) {
        let Some(unrecorded) = report.unrecorded() else { return self.compare(report) };
        assert!(unrecorded.late > 0 && unrecorded.missing == 0, "{unrecorded:?}");
        assert_eq!(report.notes_of("kernels_late").len(), 1);
        for (row, (kernels, _)) in &sums_in(report)[0] {
            assert!(*kernels <= self.with_callees[row].0);
        }
    }
}

pub fn row_of(row: &Function) -> Row {
    let (site, label) = (row.name[..1].parse().ok()?, row.label.as_ref()?.parse().ok()?);
    Some((site, label, row.device? as usize))
}

/// By the rows with their callees, by the rows alone, and by the list of kernels.
fn sums_in(report: &Report) -> [Sums; 3] {
    let row_at = |index: usize| row_of(&report.functions[index]);
    let [mut with_callees, mut own, mut listed] = Default::default();
    for (index, row) in report.functions.iter().enumerate() {
        for (sums, work) in [(&mut with_callees, row.launched), (&mut own, row.self_launched)] {
            let work = work.unwrap_or_default();
            add(sums, row_at(index), work.kernels, work.kernel_ns);
        }
    }
    let outside = report.outside_spans.expect("the kernels mode was on");
    add(&mut own, None, outside.kernels, outside.kernel_ns);
    for kernel in report.kernels.iter().flatten() {
        add(&mut listed, kernel.function.and_then(row_at), kernel.count, kernel.total_ns);
    }
    [with_callees, own, listed]
}
