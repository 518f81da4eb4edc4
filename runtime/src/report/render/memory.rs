//! Where memory peaked, what each device had in use, who holds it, and where it ran out.

use std::cmp::Reverse;

use super::sheet::{Column, Name, Sheet};
use super::units;
use super::words::{self, Finding, OUTSIDE};
use crate::report::accounts::{DeviceMemory, Holder, MemoryLevel};
use crate::report::model::Member;
use crate::report::paths::Paths;
use crate::report::sums::{Sum, total};
use crate::report::view::{Value, View};
use crate::report::{FailedAllocation, Function};

const MOST_NAMED: usize = 4;
/// A context and the usual libraries' code take up to this much, so it is no news.
const USUAL_OTHER_BYTES: u64 = 1 << 30;
/// The least that no row holds for which the text has an account. It must also be 5% of the use.
const MATERIAL_BYTES: u64 = 128 << 20;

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
    let (function, bytes) = (paths.0[index].function, paths.0[index].node.peak_bytes?);
    let unit = if is_lower_bound(function) { Value::AtLeastBytes } else { Value::Bytes };
    let mut size = units::value(unit(bytes));
    // A call that began before its thread had a context has the sum over its process's devices.
    let has_several = view.members.iter().any(|it| it.accounts.memory.len() > 1);
    let is_sum = function.device.is_none()
        && (has_several || view.has_several_devices && view.members.len() == 1);
    match function.device {
        _ if is_sum => size += " over all devices",
        Some(device) if view.has_several_devices => size += &format!(" on device {device}"),
        _ => {}
    }
    let whole = view.of_device(function.device, |device| Some(device.total_bytes));
    let fullness = whole.filter(|&whole| bytes <= whole && !is_sum).map(|whole| {
        let share = units::percent(bytes as f64 / whole as f64);
        format!("{share} of the device's {}", units::bytes(whole))
    });
    Some(Peak { size, fullness, path: words::path(paths.leading_to(index)) })
}

fn is_lower_bound(row: &Function) -> bool {
    row.memory.as_ref().is_some_and(|memory| memory.is_lower_bound())
}

pub(super) fn devices(members: &[Member]) -> Vec<(&Member, &DeviceMemory)> {
    members.iter().flat_map(|it| it.accounts.memory.iter().map(move |of| (it, of))).collect()
}

pub(super) fn findings(view: &View, with_every_account: bool) -> Vec<Finding> {
    let mut lines = Vec::from_iter(peak(view).map(|Peak { size, fullness, path }| {
        let fullness = fullness.map(|text| format!(" ({text})")).unwrap_or_default();
        Finding::new("Memory peak", format!("{size}{fullness}, set in {path}"))
    }));
    let members = view.original.members();
    let devices = devices(&members);
    let accounts = devices.iter().filter_map(|&(member, memory)| {
        // Once the program has freed everything, what the pool keeps is no news.
        let (now, is_all_freed) = (memory.now, memory.now.in_use_bytes == 0);
        let is_higher = |it: &MemoryLevel| {
            it.device_bytes > now.device_bytes || is_all_freed && it.in_use_bytes > 0
        };
        let peak = memory.at_peak.filter(|it| it.device_bytes.is_some() && is_higher(it));
        let parts = peak.unwrap_or(now).parts()?;
        let [whole, list] = in_words(&parts);
        let name = words::device(view, member, memory.device);
        let subject = format!(
            "{name} had {whole} in use{}",
            peak.map_or(" when last read", |_| " at the peak")
        );
        let line = Finding { parts: parts.to_vec(), ..Finding::new(subject, list) };
        (with_every_account || is_material(parts)).then_some(line)
    });
    lines.extend(accounts.take(view.detail_limit));

    // With several devices, each of these lines is about the one that has most.
    if let Some(&(member, memory)) = devices.iter().max_by_key(|(_, memory)| memory.peak_bytes)
        && memory.holders.iter().any(|holder| holder.held_at_peak_bytes > 0)
    {
        let place = words::on_device(view, member, memory.device);
        let list = held(view, memory, memory.peak_bytes.unwrap_or(0), |it| it.held_at_peak_bytes);
        lines.push(Finding::new(format!("Held at the peak{place}"), list));
    }
    if let Some(&(member, memory)) =
        devices.iter().max_by_key(|(_, memory)| memory.now.in_use_bytes)
        && memory.now.in_use_bytes > 0
        && !view.original.functions.iter().any(is_lower_bound)
    {
        let place = words::on_device(view, member, memory.device);
        let list = match memory.peak_bytes {
            Some(_) => held(view, memory, memory.now.in_use_bytes, |it| it.held_bytes),
            None => units::bytes(memory.now.in_use_bytes),
        };
        lines.push(Finding::new(format!("Left allocated{place}"), list));
    }
    lines
}

/// What a device had in use, by kind.
pub(super) type Parts = [(&'static str, u64); 5];

impl MemoryLevel {
    /// They add up to the device's own figure. `None` if that was not read.
    pub(super) fn parts(self) -> Option<Parts> {
        let [mapped, graphs] = [self.mapped_bytes, self.graph_bytes].map(|it| it.unwrap_or(0));
        let reserved = self.reserved_bytes.unwrap_or(0).max(self.in_use_bytes);
        Some([
            ("allocated", self.in_use_bytes.minus(&mapped)),
            ("spare in the pool", reserved - self.in_use_bytes),
            ("mapped", mapped),
            ("in graphs", graphs),
            ("other", self.device_bytes?.minus(&reserved).minus(&graphs)),
        ])
    }
}

fn is_material(parts: Parts) -> bool {
    let sizes @ [_, spare, mapped, graphs, other] = parts.map(|(_, bytes)| bytes);
    let unusual = total([spare, mapped, graphs, other.minus(&USUAL_OTHER_BYTES)]);
    unusual >= MATERIAL_BYTES.max(total(sizes) / 20)
}

/// Their sum, and those that are not 0.
fn in_words(parts: &Parts) -> [String; 2] {
    let texts = parts.iter().filter(|it| it.1 > 0);
    let texts = texts.map(|&(name, bytes)| format!("{} {name}", units::bytes(bytes)));
    [units::bytes(total(parts.map(|it| it.1))), Vec::from_iter(texts).join(", ")]
}

/// When the bytes that no holder accounts for were allocated.
fn unseen(view: &View) -> &'static str {
    let traced_ns = view.report.process.traced_ns;
    traced_ns.map_or("from before the first annotated call", |_| "from untraced time")
}

/// The holders by site, the largest first. The list adds up to `whole`.
fn held(view: &View, memory: &DeviceMemory, whole: u64, figure: fn(&Holder) -> u64) -> String {
    let mut parts = words::by_site(view, memory.holders.iter().map(|it| (it.function, figure(it))));
    for (_, name) in &mut parts {
        *name = if name == OUTSIDE { "outside spans".to_owned() } else { format!("by {name}") };
    }
    parts.push((whole.minus(&total(parts.iter().map(|it| it.0))), unseen(view).to_owned()));
    parts.retain(|part| part.0 > 0);
    parts.sort_by_key(|part| Reverse(part.0));
    if parts.len() > MOST_NAMED + 1 {
        let rest = parts.split_off(MOST_NAMED);
        parts.push((total(rest.iter().map(|part| part.0)), format!("by {} others", rest.len())));
    }
    Vec::from_iter(parts.iter().map(|(bytes, whose)| format!("{} {whose}", units::bytes(*bytes))))
        .join(", ")
}

/// Every holder on every device. Each device's lines add up to its peak and to its use.
pub(super) fn holders(view: &View) -> Option<Sheet> {
    let members = view.original.members();
    // Each holder's name, its device, and its bytes at the peak and now.
    let mut all: Vec<(Name, String, [u64; 2])> = Vec::new();
    for (member, memory) in devices(&members).into_iter().filter(|it| !it.1.holders.is_empty()) {
        let device = words::device(view, member, memory.device);
        let mut rest = [memory.peak_bytes.unwrap_or(0), memory.now.in_use_bytes];
        for &Holder { function, held_bytes, held_at_peak_bytes } in &memory.holders {
            let row = function.and_then(|row| view.original.functions.get(row));
            all.push((
                Name::or_outside(row, view),
                device.clone(),
                [held_at_peak_bytes, held_bytes],
            ));
            rest = [rest[0].minus(&held_at_peak_bytes), rest[1].minus(&held_bytes)];
        }
        all.push((Name::new(&format!("({})", unseen(view)), None), device, rest));
    }
    all.retain(|(.., sizes)| *sizes != [0; 2]);
    all.sort_by_key(|&(.., sizes)| Reverse(sizes));
    let columns = [
        Column::of("device", &all, |(_, device, _)| Some(device.clone())),
        Column::of("held at the peak", &all, |(.., sizes)| Some(units::bytes(sizes[0]))),
        Column::of("left allocated", &all, |(.., sizes)| Some(units::bytes(sizes[1]))),
    ];
    let title = "Each block counts under the innermost span that allocated it.".to_owned();
    Sheet::new(title, "holder", all.into_iter().map(|(name, ..)| name), columns)
}

/// The places at which a device refused memory, each process's latest first. The counts add up.
pub(super) fn refusals(view: &View) -> Vec<Finding> {
    let members = view.original.members();
    let mut all: Vec<(usize, &Member, &FailedAllocation)> = Vec::new();
    for member in &members {
        let latest_first = member.accounts.failed_allocations.iter().rev().enumerate();
        all.extend(latest_first.map(|(age, failed)| (age, member, failed)));
    }
    all.sort_by_key(|&(age, _, failed)| (failed.is_rest, age));
    let places = all.iter().filter(|(.., failed)| !failed.is_rest).count();
    let (shown, rest) = all.split_at(places.min(view.detail_limit).min(MOST_NAMED));
    let mut lines = Vec::from_iter(shown.iter().map(|&(_, member, failed)| {
        let device = words::device(view, member, failed.device);
        Finding::new(format!("Out of memory on {device}"), refusal(view, failed))
    }));
    if let more @ 1.. = total(rest.iter().map(|(.., failed)| failed.count)) {
        let text = format!("{} at other places", units::counted(more, "more refusal"));
        lines.push(Finding::new("Out of memory", text));
    }
    lines
}

fn refusal(view: &View, failed: &FailedAllocation) -> String {
    let (path, parts) = (words::rows(view, &failed.path), failed.level().parts());
    let place = if path.is_empty() { "outside spans".to_owned() } else { format!("in {path}") };
    let mut text = format!("{} was refused {place}", units::bytes(failed.bytes));
    // An older report, which has no account, has the sizes of the first.
    let which = parts.map_or("one", |_| "the latest");
    text.extend(
        (failed.count > 1).then(|| format!(" ({which} of {} there)", units::count(failed.count))),
    );
    let size = view.of_device(Some(failed.device), |device| Some(device.total_bytes));
    let size = size.map(|bytes| format!(" of {}", units::bytes(bytes))).unwrap_or_default();
    if let Some([whole, list]) = parts.as_ref().map(in_words) {
        return format!("{text}, with {whole}{size} in use: {list}");
    }
    let reserved = failed.reserved_bytes.map(|it| format!(" and {} reserved", units::bytes(it)));
    let used = units::bytes(failed.in_use_bytes);
    format!("{text}, with {used} in use{}{size}", reserved.unwrap_or_default())
}
