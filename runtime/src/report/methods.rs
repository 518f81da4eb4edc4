//! What a program can do with a [`Report`].

use std::fmt;

use super::model::Report;
use super::render::{Format, render};

impl Report {
    /// The calls that finished between `earlier` and this report: their counts, totals and
    /// percentiles. Memory peaks stay those of the whole run. After a [`reset`](crate::reset)
    /// between the two, it has the calls since that. [`peek`](crate::peek) has an example.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        super::sums::since::since(self, earlier)
    }

    /// The report in Prometheus's text format, for the program's own `/metrics` route: counters,
    /// histograms and memory gauges whose names start with `gpu_timed_`.
    ///
    /// ```
    /// drop(gpu_timed::span!("work"));
    /// print!("{}", gpu_timed::snapshot().to_prometheus());
    /// ```
    #[must_use]
    pub fn to_prometheus(&self) -> String {
        render(self, Format::Prometheus)
    }
}

/// The text of a `.txt` output: every row, the call tree if spans nest, and the notes.
impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The program may have read it from a file.
        let mut report = self.clone();
        report.add_missing_estimates();
        formatter.write_str(&render(&report, Format::Text))
    }
}
