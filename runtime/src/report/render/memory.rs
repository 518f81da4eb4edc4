//! Where memory peaked, who holds it, and where it ran out.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::units;
use super::words::{self, Finding};
use crate::report::Function;
use crate::report::accounts::{DeviceMemory, Holder};
use crate::report::derived::Site;
use crate::report::model::Member;
use crate::report::paths::Paths;
use crate::report::ranks::process_name;
use crate::report::sums::total;
use crate::report::view::leavers::{Leaver, leavers};
use crate::report::view::{Value, View};

const MOST_NAMED: usize = 4;

/// The highest memory peak.
pub(super) struct Peak {
    bytes: u64,
    pub size: String,
    /// Its part of the device, such as `87% of the device's 80.0 GiB`.
    pub fullness: Option<String>,
    /// The calls that led to it.
    pub path: String,
}

pub(super) fn peak(view: &View) -> Option<Peak> {
    let paths = Paths::new(view.original);
    let index = paths.peak()?;
    let (function, bytes) = (paths.0[index].function, paths.0[index].node.peak_bytes?);
    let is_lower_bound = function.memory.as_ref().is_some_and(|memory| memory.is_lower_bound());
    let mut size =
        units::value(if is_lower_bound { Value::AtLeastBytes } else { Value::Bytes }(bytes));
    let is_elsewhere = |row: &Function| row.device.is_some() && row.device != function.device;
    if let Some(device) =
        function.device.filter(|_| view.original.functions.iter().any(is_elsewhere))
    {
        size += &format!(" on device {device}");
    }
    let fullness =
        view.of_device(function.device, |device| Some(device.total_bytes)).map(|total| {
            format!(
                "{} of the device's {}",
                units::percent(bytes as f64 / total as f64),
                units::bytes(total)
            )
        });
    Some(Peak { bytes, size, fullness, path: words::path(paths.leading_to(index)) })
}

pub(super) fn findings(view: &View) -> Vec<Finding> {
    let peak = peak(view);
    let mut lines = Vec::from_iter(peak.as_ref().map(|Peak { size, fullness, path, .. }| {
        let fullness = fullness.as_ref().map(|text| format!(" ({text})")).unwrap_or_default();
        Finding::new("Memory peak", format!("{size}{fullness}, set in {path}"))
    }));
    let members = view.original.members();
    let devices =
        members.iter().flat_map(|it| it.accounts.memory.iter().map(move |memory| (it, memory)));
    let devices = Vec::from_iter(devices.filter(|(_, memory)| memory.peak_bytes > Some(0)));
    let place = |&(member, memory): &(&Member, &DeviceMemory)| match devices.len() {
        1 => String::new(),
        _ => format!(" on {}", device_name(member, memory.device, &members)),
    };
    // With several devices, each line is about the one that has most.
    if let Some(it @ (_, memory)) = devices.iter().max_by_key(|(_, memory)| memory.peak_bytes)
        && memory.holders.iter().any(|holder| holder.held_at_peak_bytes > 0)
    {
        let list = held(view, memory, memory.peak_bytes.unwrap_or(0), |it| it.held_at_peak_bytes);
        lines.push(Finding::new(format!("Held at the peak{}", place(it)), list));
    }
    match devices.iter().max_by_key(|(_, memory)| memory.in_use_bytes) {
        Some((_, DeviceMemory { in_use_bytes: 0, .. })) => {}
        Some(it @ (_, memory)) => {
            let list = held(view, memory, memory.in_use_bytes, |it| it.held_bytes);
            lines.push(Finding::new(format!("Left allocated{}", place(it)), list));
        }
        None => lines.extend(peak.and_then(|peak| left_allocated(view, peak.bytes, members.len()))),
    }
    lines
}

fn device_name(member: &Member, device: u32, members: &[Member]) -> String {
    let whose = if members.len() > 1 { process_name(member) + ", " } else { String::new() };
    format!("{whose}GPU {device}")
}

/// The holders by site, the largest first. The list adds up to `whole`.
fn held(view: &View, memory: &DeviceMemory, whole: u64, figure: fn(&Holder) -> u64) -> String {
    let mut sites: BTreeMap<Option<Site>, (u64, Option<&Function>)> = BTreeMap::new();
    for holder in &memory.holders {
        let row = holder.function.and_then(|row| view.original.functions.get(row));
        let (bytes, _) = sites.entry(row.map(Function::site)).or_insert((0, row));
        *bytes = bytes.saturating_add(figure(holder));
    }
    let whose = |row: Option<&Function>| {
        row.map_or("outside spans".to_owned(), |row| format!("by {}", site_name(view, row)))
    };
    let mut parts = Vec::from_iter(sites.into_values().map(|(bytes, row)| (bytes, whose(row))));
    let earlier = whole.saturating_sub(total(parts.iter().map(|part| part.0)));
    parts.push((earlier, "from before the first annotated call".to_owned()));
    parts.retain(|part| part.0 > 0);
    parts.sort_by_key(|part| Reverse(part.0));
    if parts.len() > MOST_NAMED + 1 {
        let rest = parts.split_off(MOST_NAMED);
        parts.push((total(rest.iter().map(|part| part.0)), format!("by {} others", rest.len())));
    }
    Vec::from_iter(parts.iter().map(|(bytes, whose)| format!("{} {whose}", units::bytes(*bytes))))
        .join(", ")
}

/// Without a label or a device.
fn site_name(view: &View, row: &Function) -> String {
    let Function { name, file, line, in_impl, .. } = row.clone();
    words::brief(view, &Function { name, file, line, in_impl, ..Function::default() })
}

fn left_allocated(view: &View, peak_bytes: u64, processes: usize) -> Option<Finding> {
    let found = leavers(&Paths::new(view.original), peak_bytes, processes as u64);
    let sentence = |Leaver { function, bytes, calls, suspects }: &Leaver| {
        let amount = match calls {
            Some(calls) => format!("{} a call", units::bytes(bytes / calls)),
            None => units::bytes(*bytes) + if processes > 1 { " over all processes" } else { "" },
        };
        let names = Vec::from_iter(suspects.iter().map(|row| site_name(view, row)));
        let from = match &names[..] {
            [] => String::new(),
            [_] if suspects[0].site() == function.site() => String::new(),
            [only] => format!(", from {only}"),
            [others @ .., last] => format!(", from {} or {last}", others.join(", ")),
        };
        format!("{} leaves +{amount}{from}", words::brief(view, function))
    };
    let mut text = Vec::from_iter(found.iter().take(MOST_NAMED).map(sentence)).join("; ");
    if found.iter().take(MOST_NAMED).any(|it| it.suspects.len() > 1) {
        text += ". GPU_TIMED_KERNELS=1 tells which";
    }
    (!found.is_empty()).then(|| Finding::new("Left allocated", text))
}

/// The places at which a device refused memory, the most often first.
pub(super) fn refusals(view: &View) -> Vec<Finding> {
    let members = view.original.members();
    let all = members
        .iter()
        .flat_map(|it| it.accounts.failed_allocations.iter().map(move |failed| (it, failed)));
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|(_, failed)| Reverse(failed.count));
    let lines = all.iter().take(view.detail_limit.min(MOST_NAMED)).map(|&(member, failed)| {
        let path =
            words::path(failed.path.iter().filter_map(|&at| view.original.functions.get(at)));
        let place = if path.is_empty() { "outside spans".to_owned() } else { format!("in {path}") };
        let [asked, used] = [failed.bytes, failed.in_use_bytes].map(units::bytes);
        let times = units::times(failed.count);
        let mut text = format!("{asked} was refused {place}{times}, with {used} in use");
        text.extend(
            failed.reserved_bytes.map(|bytes| format!(" and {} reserved", units::bytes(bytes))),
        );
        let size = view.of_device(Some(failed.device), |device| Some(device.total_bytes));
        text.extend(size.map(|bytes| format!(" of {}", units::bytes(bytes))));
        let device = device_name(member, failed.device, &members);
        Finding::new(format!("Out of memory on {device}"), text)
    });
    lines.collect()
}
