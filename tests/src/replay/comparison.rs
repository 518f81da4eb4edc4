//! How far each row's stream time is from the work that was launched in it.

use std::fmt;

use gpu_timed::Report;

use super::work::Launched;

/// One range that launched work. Both times are at the trace's own speed.
#[derive(Clone, Debug)]
pub struct RowTimes {
    pub name: String,
    /// The total in the replay's report.
    pub stream_ns: u64,
    /// The summed lengths of its kernels, copies and memsets.
    pub work_ns: u64,
}

impl RowTimes {
    /// Stream time over work.
    pub fn ratio(&self) -> f64 {
        self.stream_ns as f64 / self.work_ns as f64
    }
}

/// The ranges that launched work, from the lowest ratio to the highest. It prints as one line.
pub struct Comparison(pub Vec<RowTimes>);

impl Comparison {
    pub fn new(launched: &Launched, report: &Report, slowdown: u64) -> Self {
        let compare = |row: &gpu_timed::report::Function| {
            let work_ns = launched.ranges.get(&row.name)?.inclusive.device_ns();
            let stream_ns = row.gpu.as_ref()?.total_ns / slowdown;
            (work_ns > 0).then(|| RowTimes { name: row.name.clone(), stream_ns, work_ns })
        };
        let mut rows: Vec<RowTimes> = report.functions.iter().filter_map(compare).collect();
        rows.sort_by(|a, b| a.ratio().total_cmp(&b.ratio()));
        Self(rows)
    }

    pub fn count(&self, has_ratio: impl Fn(f64) -> bool) -> usize {
        self.0.iter().filter(|row| has_ratio(row.ratio())).count()
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [Some(lowest), Some(highest)] = [self.0.first(), self.0.last()] else {
            return write!(f, "no range launched work");
        };
        write!(
            f,
            "{} rows launched work: {} read within 10% of it, {} over twice it, {} under half of \
             it; lowest {:.2}×, median {:.2}×, highest {:.2}×",
            self.0.len(),
            self.count(|ratio| (ratio - 1.0).abs() <= 0.1),
            self.count(|ratio| ratio > 2.0),
            self.count(|ratio| ratio < 0.5),
            lowest.ratio(),
            self.0[self.0.len() / 2].ratio(),
            highest.ratio(),
        )
    }
}
