//! Prometheus's text format.
//!
//! A counter that falls reads as a restart. So counters hold only what was measured, and no
//! estimate for the calls that were sampled out: an estimate falls when a short call is timed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::{Display, Write};

use super::escape::prometheus as escape;
use crate::report::derived::Site;
use crate::report::sum::row::RowSum;
use crate::report::view::{Clock, View};
use crate::report::{Function, Histogram, Launched, Memory, Times, Untimed};

/// The histograms' upper bounds, in microseconds.
const BOUNDS_US: [u64; 19] = [
    10, 20, 50, 100, 200, 500, 1_000, 2_000, 5_000, 10_000, 20_000, 50_000, 100_000, 200_000,
    500_000, 1_000_000, 2_000_000, 5_000_000, 10_000_000,
];

pub(super) fn render(view: &View) -> String {
    let rows = rows_by_labels(view);
    let mut page = Page { rows: &rows, text: String::new() };
    page.calls();
    Clock::BOTH.into_iter().for_each(|clock| page.times(clock));
    page.memory();
    page.simple("flops_total", COUNTER, "The flops option's work in timed calls.", |row| {
        Some(row.flops?.amount)
    });
    page.simple("bytes_total", COUNTER, "The bytes option's work in timed calls.", |row| {
        Some(row.bytes?.amount)
    });
    page.launched(view);
    page.text
}

/// Rows that Prometheus could not tell apart are added up, since it refuses a series given twice.
fn rows_by_labels(view: &View) -> Vec<(String, Function)> {
    // Sites that have not run count too, so that a series keeps its labels when they do.
    let mut sites: HashMap<&str, BTreeSet<Site>> = HashMap::new();
    for row in &view.report.functions {
        sites.entry(&row.name).or_default().insert(row.site());
    }
    let mut sums: BTreeMap<String, RowSum> = BTreeMap::new();
    for row in view.rows.iter().map(|row| row.function) {
        let has_namesake = sites[&*row.name].len() > 1;
        let labels = [
            ("label", row.label.clone().filter(|label| !label.is_empty())),
            ("device", row.device.map(|device| device.to_string())),
            ("rank", view.report.process.rank.map(|rank| rank.to_string())),
            ("site", has_namesake.then(|| format!("{}:{}", row.file, row.line))),
            ("impl", row.in_impl.clone().filter(|_| has_namesake)),
        ];
        let mut text = format!("function=\"{}\"", escape(&row.name));
        text.extend(labels.iter().filter_map(|(name, value)| Some(label(name, value.as_ref()?))));
        sums.entry(text).or_insert_with(|| RowSum::new(row)).add(row);
    }
    sums.into_iter().map(|(labels, sum)| (labels, sum.finish())).collect()
}

/// A label that follows others.
fn label(name: &str, value: &str) -> String {
    format!(",{name}=\"{}\"", escape(value))
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

const OUTSIDE_SPANS: &str = "(outside spans)";
const COUNTER: &str = "counter";
const GAUGE: &str = "gauge";

/// One line of a metric, for one row.
struct Sample {
    /// Follows the metric's name.
    suffix: &'static str,
    /// Follow the row's labels.
    labels: String,
    value: String,
}

impl Sample {
    fn new(suffix: &'static str, labels: String, value: impl Display) -> Self {
        Self { suffix, labels, value: value.to_string() }
    }
}

struct Page<'a> {
    /// Each row, after its labels.
    rows: &'a [(String, Function)],
    text: String,
}

impl Page<'_> {
    /// Writes a metric, unless no row has a sample of it.
    fn metric(
        &mut self,
        name: &str,
        kind: &str,
        help: &str,
        samples: impl Fn(&Function) -> Vec<Sample>,
    ) {
        let rows = self.rows.iter().map(|(labels, row)| (labels.as_str(), samples(row)));
        self.write(name, kind, help, rows);
    }

    fn write<'r>(
        &mut self,
        name: &str,
        kind: &str,
        help: &str,
        rows: impl Iterator<Item = (&'r str, Vec<Sample>)>,
    ) {
        let mut heading =
            Some(format!("# HELP gpu_timed_{name} {help}\n# TYPE gpu_timed_{name} {kind}\n"));
        for (row_labels, samples) in rows {
            for Sample { suffix, labels, value } in samples {
                self.text.extend(heading.take());
                // Writing to a string cannot fail.
                let _ =
                    writeln!(self.text, "gpu_timed_{name}{suffix}{{{row_labels}{labels}}} {value}");
            }
        }
    }

    /// A metric with at most one sample for each row.
    fn simple<T: Display>(
        &mut self,
        name: &str,
        kind: &str,
        help: &str,
        value: impl Fn(&Function) -> Option<T>,
    ) {
        self.metric(name, kind, help, |row| {
            Vec::from_iter(value(row).map(|value| Sample::new("", String::new(), value)))
        });
    }

    fn calls(&mut self) {
        self.simple("calls_total", COUNTER, "Calls that have finished, timed or not.", |row| {
            Some(row.finished_calls())
        });
        self.metric(
            "untimed_calls_total",
            COUNTER,
            "Finished calls that have no GPU time.",
            |row| {
                let finished =
                    row.untimed.iter().filter(|(why, _)| *why != Untimed::Unfinished.key());
                finished.map(|(why, calls)| Sample::new("", label("reason", why), calls)).collect()
            },
        );
        self.simple(
            "unfinished_calls",
            GAUGE,
            "Calls that are open, or waiting for the GPU.",
            |row| Some(row.untimed_for(Untimed::Unfinished)),
        );
    }

    fn times(&mut self, clock: Clock) {
        let title = clock.name();
        let name = title.to_lowercase();
        let help = format!("The {title} time of the timed calls. A recursion counts once.");
        self.simple(&format!("{name}_seconds_total"), COUNTER, &help, |row| {
            Some(seconds(clock.times(row)?.total_ns))
        });
        let help =
            format!("The {title} time of the timed calls, less the timed calls inside them.");
        self.simple(&format!("{name}_self_seconds_total"), COUNTER, &help, |row| {
            Some(seconds(clock.times(row)?.self_ns))
        });
        let help = format!("The {title} time of each timed call.");
        self.metric(&format!("{name}_call_seconds"), "histogram", &help, |row| {
            clock.times(row).map(histogram).unwrap_or_default()
        });
    }

    /// The kernels mode's counters. Each has the work whose innermost span is the row's, so that
    /// they add up, and one more series for the work in no span.
    fn launched(&mut self, view: &View) {
        let mut outside = format!("function=\"{OUTSIDE_SPANS}\"");
        outside.extend(view.report.process.rank.map(|rank| label("rank", &rank.to_string())));
        let rows = self.rows.iter().map(|(labels, row)| (labels.as_str(), row.self_launched));
        let rows = rows.chain([(outside.as_str(), view.report.outside_spans)]);
        let rows = Vec::from_iter(rows.filter_map(|(labels, work)| Some((labels, work?))));
        let mut counter = |name: &str, help: &str, samples: &dyn Fn(&Launched) -> Vec<Sample>| {
            self.write(
                name,
                COUNTER,
                help,
                rows.iter().map(|(labels, work)| (*labels, samples(work))),
            );
        };
        let one = |value: f64| vec![Sample::new("", String::new(), value)];
        counter("kernels_total", "Kernels that ran.", &|it| one(it.kernels as f64));
        counter("kernel_seconds_total", "The kernels' time.", &|it| one(seconds(it.kernel_ns)));
        counter("syncs_total", "Calls that synchronise.", &|it| one(it.syncs as f64));
        counter("blocked_seconds_total", "Host time in syncs and copies.", &|it| {
            one(seconds(it.blocked_ns))
        });
        let by_kind = |values: [u64; 4], unit: f64| {
            let kinds = ["h2d", "d2h", "d2d", "memset"].into_iter().zip(values);
            kinds
                .map(|(kind, value)| Sample::new("", label("kind", kind), value as f64 / unit))
                .collect()
        };
        counter("transfers_total", "Copies and fills.", &|it| {
            by_kind([it.h2d_count, it.d2h_count, it.d2d_count, it.memset_count], 1.0)
        });
        counter("transfer_bytes_total", "The size of copies and fills.", &|it| {
            by_kind([it.h2d_bytes, it.d2h_bytes, it.d2d_bytes, it.memset_bytes], 1.0)
        });
        counter("transfer_seconds_total", "The device time of copies and fills.", &|it| {
            by_kind([it.h2d_ns, it.d2h_ns, it.d2d_ns, it.memset_ns], 1e9)
        });
    }

    fn memory(&mut self) {
        let mut gauge = |name: &str, help: &str, bytes: fn(&Memory) -> i128| {
            self.metric(name, GAUGE, help, |row| {
                let sample = |it: &Memory| Sample::new("", label("source", &it.source), bytes(it));
                row.memory.iter().map(sample).collect()
            });
        };
        gauge("memory_peak_bytes", "The highest use during any call.", |it| it.peak_bytes.into());
        gauge("memory_growth_bytes", "The most that one call added.", |it| it.growth_bytes.into());
        gauge("memory_retained_bytes", "What all calls left allocated.", |it| {
            it.retained_bytes.into()
        });
    }
}

fn histogram(times: &Times) -> Vec<Sample> {
    let bucket = |bound: &str, calls: u64| Sample::new("_bucket", label("le", bound), calls);
    let mut samples = Vec::from_iter(BOUNDS_US.map(|us| {
        let is_within = |it: &&(u16, u64)| usize::from(it.0) <= Histogram::bucket_of(us * 1_000);
        let calls = times.histogram.0.iter().filter(is_within).map(|&(_, calls)| calls);
        bucket(&seconds(us * 1_000).to_string(), calls.fold(0, u64::saturating_add))
    }));
    samples.push(bucket("+Inf", times.count));
    samples.push(Sample::new("_sum", String::new(), seconds(times.sum_ns)));
    samples.push(Sample::new("_count", String::new(), times.count));
    samples
}
