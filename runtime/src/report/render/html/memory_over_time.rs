//! Each device's memory use along the timeline, if one was kept.

use std::collections::BTreeMap;

use super::super::units;
use super::markup::{caption, percent_of};
use crate::report::Report;
use crate::report::timeline::MemorySample;

const COLUMNS: usize = 600;

pub(super) fn render(report: &Report) -> String {
    let Some(timeline) = &report.timeline else { return String::new() };
    let mut devices: BTreeMap<u32, Vec<MemorySample>> = BTreeMap::new();
    timeline.memory.iter().for_each(|&it| devices.entry(it.device).or_default().push(it));
    devices.retain(|_, samples| samples.iter().any(|it| it.used_bytes > 0));
    if devices.is_empty() {
        return String::new();
    }
    let mut about = "The use as spans began and ended, since the first annotated call. A peak between two readings is not drawn.".to_owned();
    if timeline.dropped_samples > 0 {
        about +=
            &format!(" Not kept: the first {} readings.", units::count(timeline.dropped_samples));
    }
    let charts = devices.into_iter().map(|(device, samples)| chart(report, device, samples));
    caption(&about) + &String::from_iter(charts)
}

fn chart(report: &Report, device: u32, mut samples: Vec<MemorySample>) -> String {
    samples.sort_by_key(|sample| sample.at_ns);
    let [first_ns, last_ns] = [0, samples.len() - 1].map(|at| samples[at].at_ns);
    let column_of = |sample: &MemorySample| {
        (percent_of(sample.at_ns - first_ns, last_ns - first_ns) / 100.0 * (COLUMNS - 1) as f64)
            as usize
    };
    // A reading holds until the next, and a column shows its highest, so that no spike is lost.
    let mut heights = [0_u64; COLUMNS];
    for (at, sample) in samples.iter().enumerate() {
        let until = samples.get(at + 1).map_or(COLUMNS - 1, column_of);
        for height in &mut heights[column_of(sample)..=until] {
            *height = sample.used_bytes.max(*height);
        }
    }
    let peak = heights.into_iter().max().unwrap_or(0);
    let step = |bytes: u64| format!("V{:.1}h1", 100.0 - percent_of(bytes, peak));
    let size = report.machine.devices.iter().find(|it| it.index == device && it.total_bytes > 0);
    format!(
        "<figure class=\"over-time\"><figcaption>Device {device}<small>up to {}{}</small></figcaption>\
         <svg viewBox=\"0 0 {COLUMNS} 100\" preserveAspectRatio=\"none\" aria-hidden=\"true\">\
         <path d=\"M0 100{}V100z\"/></svg><div class=\"axis\"><span>{}</span><span>{}</span></div></figure>\n",
        units::bytes(peak),
        size.map(|it| format!(" of {}", units::bytes(it.total_bytes))).unwrap_or_default(),
        heights.map(step).concat(),
        units::time(first_ns),
        units::time(last_ns),
    )
}
