//! Prometheus's text format.
//!
//! A counter that falls reads as a restart. Under a budget they hold weighted sums, which only rise.
//! Self time is then a difference of such sums, which can fall, and so is left out.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::{Display, Write};

use super::{columns, escape::prometheus as escape, words::OUTSIDE};
use crate::report::derived::Site;
use crate::report::sums::total;
use crate::report::view::{Line, Row, View};
use crate::report::{Basis, Function, Histogram, Launched, Times, Untimed};

/// The histograms' upper bounds, in microseconds.
const BOUNDS_US: [u64; 19] = [
    10, 20, 50, 100, 200, 500, 1_000, 2_000, 5_000, 10_000, 20_000, 50_000, 100_000, 200_000,
    500_000, 1_000_000, 2_000_000, 5_000_000, 10_000_000,
];

/// Those of [`Gpu::parts`](crate::report::Gpu::parts). Idle holds the unused time, which alone can fall.
const PARTS: [&str; 4] = ["computing", "communicating", "copying", "idle"];

/// A line of a metric: what follows its name, the labels that follow the row's, and the value.
type Sample = (&'static str, String, String);

/// `output` tells the series of one file from those of the others in its folder.
pub(super) fn render(view: &View, output: Option<&str>) -> String {
    let output = output.map(|name| label("output", name)).unwrap_or_default();
    let shared = String::from_iter(view.report.process.rank.map(|it| label("rank", it))) + &output;
    let mut page = Page { rows: rows_by_labels(view, &shared), text: String::new() };
    page.calls();
    Basis::CLOCKS.into_iter().for_each(|clock| page.times(clock));
    for (name, figure, help) in columns::OF_GAUGES {
        page.metric(name, help, |row| {
            let source = row.memory.iter().map(|it| label("source", &it.source)).collect();
            Some([("", source, figure.value(view, Line::Row(&Row::alone(row)))?.exact())])
        });
    }
    page.metric("flops_total", "The flops option's work.", |it| one(it.flops?.amount));
    page.metric("bytes_total", "The bytes option's work.", |it| one(it.bytes?.amount));
    let help = "The calls that the kernel figures cover, if not all were traced.";
    page.metric("traced_calls_total", help, |row| one(row.traced?.calls));
    let outside = Function { self_launched: view.report.outside_spans, ..Function::default() };
    page.rows.push((format!("function=\"{OUTSIDE}\"{shared}"), outside));
    page.launched(view.report.all_launched().launch_ns > 0);
    page.text + &devices(view, &output)
}

/// The metrics of each device, and its idle time by function.
fn devices(view: &View, output: &str) -> String {
    let (mut times, mut memory) = (Vec::new(), Vec::new());
    for (at, member) in view.members.iter().enumerate() {
        let mut whose = String::from_iter(member.rank.map(|rank| label("rank", rank)));
        whose.extend((view.members.len() > 1).then(|| label("process", at)));
        let labels = |device: u32| format!("device=\"{device}\"{whose}{output}");
        times.extend(member.accounts.gpus.iter().map(|gpu| (labels(gpu.device), gpu)));
        for it in &member.accounts.memory {
            let failed = member.accounts.failed_allocations.iter();
            let refused = total(failed.filter(|of| of.device == it.device).map(|of| of.count));
            memory.push((labels(it.device), (it, refused)));
        }
    }

    let mut page = Page { rows: times, text: String::new() };
    let timed = |(labels, ns): (String, u64)| ("", labels, seconds(ns).to_string());
    let help = "The device's time, in parts that add up to all of it.";
    page.metric("device_seconds_total", help, |gpu| {
        Some(PARTS.map(|part| label("part", part)).into_iter().zip(gpu.parts()).map(timed))
    });
    let help = "The time in collectives, with that beside computing.";
    page.metric("device_communication_seconds_total", help, |it| one(seconds(it.communication_ns)));
    let help = "The idle time in which the next work had been launched.";
    page.metric("device_queued_seconds_total", help, |gpu| one(seconds(gpu.queued_ns?)));
    page.metric(
        "device_queued_gaps_total",
        "The number of such gaps.",
        |gpu| one(gpu.queued_gaps?),
    );
    let help = "How far the account is behind, as records have not come.";
    page.metric("device_behind_seconds", help, |gpu| {
        gpu.queued_ns.and(one(seconds(gpu.behind_ns)))
    });
    let help = "The rest of the idle time, by the function that the host was in.";
    page.metric("device_idle_seconds_total", help, |gpu| {
        let mut by_labels = BTreeMap::from([(label("function", OUTSIDE), gpu.idle_outside_ns)]);
        for it in &gpu.idle_during {
            let row = view.report.functions.get(it.function)?;
            let sum = by_labels.entry(format!(",{}", name_and_label(row))).or_default();
            *sum = sum.saturating_add(it.ns);
        }
        Some(by_labels.into_iter().map(timed))
    });
    let mut page = Page { rows: memory, text: page.text };
    let help = "The device memory in use now.";
    page.metric("memory_in_use_bytes", help, |(memory, _)| one(memory.now.in_use_bytes));
    let help = "What the allocator holds now.";
    page.metric("memory_reserved_bytes", help, |(memory, _)| one(memory.now.reserved_bytes?));
    let help = "All that is in use on the device, in parts that add up to it.";
    page.metric("device_memory_bytes", help, |(memory, _)| {
        Some(memory.now.parts()?.map(|(part, it)| ("", label("part", part), it.to_string())))
    });
    // Only a trace sees a refusal, so a count of 0 is known only with the peak, which needs all of the run.
    let help = "Allocations that were refused.";
    page.metric("failed_allocations_total", help, |&(it, refused)| {
        one(refused).filter(|_| refused > 0 || it.peak_bytes.is_some())
    });
    page.text
}

fn name_and_label(row: &Function) -> String {
    let own = row.label.iter().filter(|it| !it.is_empty()).map(|it| label("label", it));
    format!("function=\"{}\"{}", escape(&row.name), String::from_iter(own))
}

/// Rows that Prometheus could not tell apart are added up, since it refuses a series given twice.
fn rows_by_labels(view: &View, shared: &str) -> Vec<(String, Function)> {
    // Sites that have not run count too, so that a series keeps its labels when they do.
    let mut sites: HashMap<&str, BTreeSet<Site>> = HashMap::new();
    for row in &view.report.functions {
        sites.entry(&row.name).or_default().insert(row.site());
    }
    let labels = |row: &Function, device: Option<u32>| {
        let mut text =
            name_and_label(row) + &String::from_iter(device.map(|it| label("device", it))) + shared;
        if sites[&*row.name].len() > 1 {
            text += &label("site", format_args!("{}:{}", row.file, row.line));
            text.extend(row.in_impl.iter().map(|header| label("impl", header)));
        }
        text
    };
    let mut groups: BTreeMap<String, Vec<&Function>> = BTreeMap::new();
    for row in view.rows.iter().map(|row| row.function) {
        groups.entry(labels(row, row.device)).or_default().push(row);
    }
    let mut rows =
        Vec::from_iter(groups.into_iter().map(|(labels, rows)| (labels, Function::sum(&rows))));

    // A counter that first appears at 1 hides that call from `rate()`. So a site that has not run gets
    // zeros, on the host and on each device that it is likely to run on.
    let mut devices =
        BTreeSet::from_iter(view.report.functions.iter().filter_map(|row| row.device));
    if devices.is_empty() {
        devices.extend(view.report.machine.devices.iter().map(|device| device.index));
    }
    let mut known = BTreeSet::from_iter(rows.iter().map(|(labels, _)| labels.clone()));
    let idle = view
        .report
        .functions
        .iter()
        .zip(&view.passed_filter)
        .filter(|&(row, &passed)| passed && !row.ran());
    for (row, _) in idle {
        for device in devices.iter().copied().map(Some).chain([None]) {
            let zeros = Function { device, ..Function::default() };
            rows.extend(Some((labels(row, device), zeros)).filter(|it| known.insert(it.0.clone())));
        }
    }
    rows
}

/// A label that follows others.
fn label(name: &str, value: impl Display) -> String {
    format!(",{name}=\"{}\"", escape(&value.to_string()))
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

fn one(value: impl ToString) -> Option<[Sample; 1]> {
    Some([("", String::new(), value.to_string())])
}

struct Page<T> {
    /// Each row or device, after its labels.
    rows: Vec<(String, T)>,
    text: String,
}

impl<T> Page<T> {
    /// Writes a metric, unless no row has a sample of it. As is the custom, its name gives its type.
    fn metric<S: IntoIterator<Item = Sample>>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl Fn(&T) -> Option<S>,
    ) {
        let types = [("_total", "counter"), ("_call_seconds", "histogram")];
        let kind = types.iter().find(|(end, _)| name.ends_with(end)).map_or("gauge", |it| it.1);
        let name = format!("gpu_timed_{name}");
        let mut heading = Some(format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"));
        for (row_labels, row) in &self.rows {
            for (suffix, labels, value) in samples(row).into_iter().flatten() {
                self.text.extend(heading.take());
                // Writing to a string cannot fail.
                let _ = writeln!(self.text, "{name}{suffix}{{{row_labels}{labels}}} {value}");
            }
        }
    }
}

impl Page<Function> {
    fn calls(&mut self) {
        let help = "Calls that have finished, timed or not.";
        self.metric("calls_total", help, |row| one(row.finished_calls()));
        self.metric("untimed_calls_total", "Finished calls that have no GPU time.", |row| {
            let finished = row.untimed.iter().filter(|(why, _)| *why != Untimed::Unfinished.key());
            Some(Vec::from_iter(
                finished.map(|(why, it)| ("", label("reason", why), it.to_string())),
            ))
        });
        let help = "Calls that are open, or waiting for the GPU.";
        self.metric("unfinished_calls", help, |row| {
            one(row.untimed_for(Untimed::Unfinished)).filter(|_| row.ran())
        });
    }

    fn times(&mut self, clock: Basis) {
        let (title, name) = (clock.name(), clock.name().to_lowercase());
        let rising = |row: &Function| clock.times(row).map(Times::exported);
        let help = format!("The {title} time of the calls. A recursion counts once.");
        self.metric(&format!("{name}_seconds_total"), &help, |row| {
            let is_expected =
                row.finished_calls() == 0 && (clock == Basis::Host || row.device.is_some());
            one(seconds(rising(row).map(|it| it.total_ns).or(is_expected.then_some(0))?))
        });
        let help =
            format!("The {title} time of the timed calls, less the timed calls inside them.");
        self.metric(&format!("{name}_self_seconds_total"), &help, |row| {
            one(seconds(clock.times(row).filter(|it| it.exported_estimate().is_none())?.self_ns))
        });
        let help = format!("What the table leaves out of the {title} time.");
        self.metric(&format!("{name}_left_out_seconds"), &help, |row| {
            let times = clock.times(row)?;
            let parts =
                [("startup", times.startup_ns), ("overhead", times.overhead_ns)].into_iter();
            let parts = parts.filter(|&(_, ns)| ns > 0);
            Some(parts.map(|(part, ns)| ("", label("part", part), seconds(ns).to_string())))
        });
        let help = format!("The {title} time of each call.");
        self.metric(&format!("{name}_call_seconds"), &help, |row| rising(row).map(histogram));
    }

    /// Each of these has the work whose innermost span is the row's, so that they add up.
    fn launched(&mut self, has_host_split: bool) {
        let mut plain = |name: &str, help: &str, unit: f64, figure: fn(Launched) -> u64| {
            self.metric(name, help, |row| one(figure(row.self_launched?) as f64 / unit));
        };
        plain("kernels_total", "Kernels that ran.", 1.0, |it| it.kernels);
        plain("kernel_seconds_total", "The kernels' time.", 1e9, |it| it.kernel_ns);
        plain("syncs_total", "Calls that synchronise.", 1.0, |it| it.syncs);
        plain("blocked_seconds_total", "Host time in syncs and copies.", 1e9, |it| it.blocked_ns);
        if has_host_split {
            plain("launch_seconds_total", "Host time in launches.", 1e9, |it| it.launch_ns);
            plain("allocate_seconds_total", "Host time in allocating.", 1e9, |it| it.allocate_ns);
            plain("load_seconds_total", "Host time in loading modules.", 1e9, |it| it.load_ns);
            plain("pageable_bytes_total", "Copied to or from pageable memory.", 1.0, |it| {
                it.pageable_bytes
            });
        }
        let mut by_kind = |name: &str, help: &str, unit: f64, figures: fn(Launched) -> [u64; 4]| {
            self.metric(name, help, |row| {
                let kinds =
                    ["h2d", "d2h", "d2d", "memset"].into_iter().zip(figures(row.self_launched?));
                Some(
                    kinds.map(|(kind, it)| {
                        ("", label("kind", kind), (it as f64 / unit).to_string())
                    }),
                )
            });
        };
        by_kind("transfers_total", "Copies and fills.", 1.0, |it| {
            [it.h2d_count, it.d2h_count, it.d2d_count, it.memset_count]
        });
        by_kind("transfer_bytes_total", "The size of copies and fills.", 1.0, |it| {
            [it.h2d_bytes, it.d2h_bytes, it.d2d_bytes, it.memset_bytes]
        });
        by_kind("transfer_seconds_total", "The device time of copies and fills.", 1e9, |it| {
            [it.h2d_ns, it.d2h_ns, it.d2d_ns, it.memset_ns]
        });
    }
}

fn histogram(times: Times) -> Vec<Sample> {
    let bucket =
        |bound: &dyn Display, calls: u64| ("_bucket", label("le", bound), calls.to_string());
    let mut samples = Vec::from_iter(BOUNDS_US.map(|us| {
        let is_within = |it: &&(u16, u64)| usize::from(it.0) <= Histogram::bucket_of(us * 1_000);
        bucket(
            &seconds(us * 1_000),
            total(times.histogram.0.iter().filter(is_within).map(|it| it.1)),
        )
    }));
    // Each weighted bucket is rounded by itself.
    let count = times.histogram.calls().max(times.count);
    samples.push(bucket(&"+Inf", count));
    samples.push(("_sum", String::new(), seconds(times.sum_ns).to_string()));
    samples.push(("_count", String::new(), count.to_string()));
    samples
}
