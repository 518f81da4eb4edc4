//! What the report concludes, in a sentence each: above the tables if it casts doubt on them, and
//! else beneath. All that these return is printable.

use super::escape::printable;
use super::sheet::Name;
use super::units;
use crate::report::paths::Paths;
use crate::report::view::guesses::{self, Fix};
use crate::report::view::holders::holders;
use crate::report::view::{Value, View};
use crate::report::{Function, Report};

const MOST_HOLDERS: usize = 4;
const MOST_PANICS: usize = 2;
/// A holder of less than one part in this many of the peak is not named.
const SMALLEST_PART: u64 = 100;

/// That guessed streams carry the table, and what to do.
pub(super) fn warning(view: &View) -> Option<String> {
    let (fix, row) = guesses::fix(view)?;
    let function = &row.name;
    let last = |path: &str| path.rsplit("::").next().unwrap_or_default().to_owned();
    let advice = match fix {
        Fix::StreamSource(path) => format!(
            "{function} takes a `{path}`. If that holds the stream, write \
             `impl gpu_timed::StreamSource for {}`, with a `gpu_stream` that returns it.",
            last(path)
        ),
        Fix::StreamOf(path) => format!(
            "{function} takes a `{}` from a version of {} that gpu-timed was not built with. Write \
             `#[gpu_timed(stream = gpu_timed::stream_of!(x))]`, where `x` is that argument.",
            last(path),
            if path.starts_with("cudarc") { "cudarc" } else { "candle" },
        ),
        Fix::Graph => format!(
            "{function} takes a `CudaGraph`, which does not tell its stream. Write \
             `#[gpu_timed(stream = …)]` with the stream that the graph was captured on."
        ),
        Fix::KernelsMode => {
            "No argument can name the stream. Run with GPU_TIMED_KERNELS=1, which finds \
                             each function's work on any stream."
                .to_owned()
        }
    };
    Some(printable(&format!(
        "Most of this GPU time was measured on a guessed stream. If the work went to another, the table is \
         backwards: a function that launches looks free, and one that waits gets the time. {advice}"
    )))
}

/// The highest memory peak.
pub(super) struct Peak {
    pub size: String,
    /// Its part of the device, such as `87% of the device's 80.0 GiB`.
    pub fullness: Option<String>,
    /// The calls that led to it.
    pub path: String,
}

pub(super) fn peak(view: &View) -> Option<Peak> {
    let paths = Paths::new(view.original);
    let index = paths.peak()?;
    let function = paths.0[index].function;
    let bytes = paths.0[index].node.peak_bytes?;
    let is_lower_bound = function.memory.as_ref().is_some_and(|memory| memory.is_lower_bound());
    let mut size =
        units::value(if is_lower_bound { Value::AtLeastBytes } else { Value::Bytes }(bytes));
    let is_elsewhere = |row: &Function| row.device.is_some() && row.device != function.device;
    if let Some(device) =
        function.device.filter(|_| view.original.functions.iter().any(is_elsewhere))
    {
        size += &format!(" on device {device}");
    }
    let fullness = device_size(view.original, function).map(|total| {
        format!(
            "{} of the device's {}",
            units::percent(bytes as f64 / total as f64),
            units::bytes(total)
        )
    });
    Some(Peak { size, fullness, path: spell(&paths, index) })
}

/// A merged row may have no device, or one whose number several machines use.
fn device_size(report: &Report, function: &Function) -> Option<u64> {
    let devices = report.machine.devices.iter();
    let devices =
        devices.filter(|device| function.device.is_none_or(|index| index == device.index));
    let mut sizes = devices.map(|device| device.total_bytes);
    sizes.next().filter(|&first| first > 0 && sizes.all(|size| size == first))
}

/// A line beneath the tables.
pub(super) struct Finding {
    pub subject: &'static str,
    pub text: String,
}

/// Where memory peaked, what holds it, and where the program panicked.
pub(super) fn beneath(view: &View) -> Vec<Finding> {
    let paths = Paths::new(view.original);
    let peak = peak(view).map(|Peak { size, fullness, path }| {
        let fullness = fullness.map(|text| format!(" ({text})")).unwrap_or_default();
        format!("{size}{fullness}, set in {path}")
    });
    let findings = [("Memory peak", peak), ("Left allocated", left_allocated(view, &paths))];
    let panics = paths.panics().into_iter().take(MOST_PANICS).map(|(index, calls)| {
        let times =
            if calls > 1 { format!(" ({} times)", units::count(calls)) } else { String::new() };
        ("A panic unwound", Some(spell(&paths, index) + &times))
    });
    let findings = findings.into_iter().chain(panics);
    findings.filter_map(|(subject, text)| Some(Finding { subject, text: text? })).collect()
}

fn left_allocated(view: &View, paths: &Paths) -> Option<String> {
    let peak = paths.peak()?;
    let smallest = paths.0[peak].node.peak_bytes? / SMALLEST_PART;
    let holders = holders(view.original, paths, peak);
    let named = holders.iter().filter(|holder| holder.bytes >= smallest).take(MOST_HOLDERS);
    let mut parts = Vec::from_iter(named.map(|holder| {
        let about = if holder.is_estimate { "~" } else { "" };
        format!(
            "{about}{} by {}",
            units::bytes(holder.bytes),
            Name::among(holder.function, &view.namesakes).name
        )
    }));
    parts.first()?;
    let rest =
        holders[parts.len()..].iter().map(|holder| holder.bytes).fold(0, u64::saturating_add);
    parts.extend((rest >= smallest.max(1)).then(|| format!("{} by others", units::bytes(rest))));
    parts.extend(
        (view.original.processes.len() > 1).then(|| "summed over the processes".to_owned()),
    );
    Some(parts.join(", "))
}

/// A call path, outermost first, without the middle of a long one.
fn spell(paths: &Paths, index: usize) -> String {
    const ENDS: usize = 4;
    let mut calls = Vec::from_iter(paths.outward(index).map(|index| paths.0[index].function));
    calls.reverse();
    let mut names: Vec<String> = Vec::new();
    for (depth, function) in calls.iter().enumerate() {
        if depth < ENDS || depth + ENDS >= calls.len() {
            names.push(Name::of(function).whole());
        } else if depth == ENDS {
            names.push(format!("({} more)", calls.len() - 2 * ENDS));
        }
    }
    names.join(" > ")
}
