//! The memory that kept rising, which is all that the report calls a leak.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::units;
use super::words::{self, Finding};
use crate::report::Function;
use crate::report::accounts::{DeviceMemory, Growth};
use crate::report::paths::Paths;
use crate::report::sums::total;
use crate::report::view::View;

/// A line for each device and kind of step, the largest rise first.
pub(super) fn findings(view: &View, paths: &Paths) -> Vec<Finding> {
    let (members, mut lines) = (view.original.members(), Vec::<(u64, Finding)>::new());
    for (member, memory) in super::memory::devices(&members) {
        let mut all = memory.growing.clone();
        let kind = |it: &Growth| (it.step, it.calls, it.function.is_some());
        all.sort_by_key(kind);
        for group in all.chunk_by(|a, b| kind(a) == kind(b)) {
            let Growth { function, step, calls, .. } = group[0];
            let Some(step) = view.original.functions.get(step) else { continue };
            let over =
                format!("over {} of {}", units::counted(calls, "call"), words::brief(view, step));
            let each = total(group.iter().map(|it| it.bytes));
            let rise = each.saturating_mul(calls);
            let text = if function.is_some() {
                let sites = words::by_site(view, group.iter().map(|it| (it.function, it.bytes)));
                let entry =
                    |(bytes, name): &_| format!("{name} by {} a step", units::bytes(*bytes));
                let list = words::first_few(&sites, entry);
                format!(
                    "{list}, {over}. The names are the allocators': another function may be what keeps it."
                )
            } else {
                let [risen, each] = [rise, each].map(units::bytes);
                let still = if is_still_up(memory, step, rise) { ", and is still up" } else { "" };
                let origin =
                    memory.peak_bytes.map_or_else(|| origin(view, paths), |_| String::new());
                format!("the device's use rose by {risen}{still}: {each} a step, {over}.{origin}")
            };
            let place = words::on_device(view, member, memory.device);
            lines.push((rise, Finding::new(format!("Growing{place}"), text)));
        }
    }
    lines.sort_by_key(|&(rise, _)| Reverse(rise));
    lines.into_iter().take(view.detail_limit).map(|(_, line)| line).collect()
}

/// Whether the use now holds at least half of the rise, over the level at which the steps began.
fn is_still_up(memory: &DeviceMemory, step: &Function, rise: u64) -> bool {
    let at_last_entry =
        step.memory.as_ref().map(|it| it.peak_bytes.saturating_sub(it.growth_bytes));
    memory.now.in_use_bytes >= at_last_entry.unwrap_or(0).max(rise) - rise / 2
}

/// With events alone, a function that leaks reads like one that returns a temporary. So this names
/// all the repeated ones whose own code allocated more than it freed, if they are few.
fn origin(view: &View, paths: &Paths) -> String {
    let mut own: BTreeMap<usize, i64> = BTreeMap::new();
    for (index, path) in paths.0.iter().enumerate() {
        let Some(bytes) = path.node.retained_bytes else { continue };
        let measured = paths.outward(index).filter(|&at| paths.0[at].node.retained_bytes.is_some());
        // The bytes are added to its own row, and taken from its caller's.
        for (sign, at) in [1, -1].into_iter().zip(measured) {
            let sum = own.entry(paths.0[at].node.function).or_default();
            *sum = sum.saturating_add(bytes.saturating_mul(sign));
        }
    }
    own.retain(|&row, bytes| *bytes > 0 && view.original.functions[row].calls > 1);
    let sites = words::by_site(view, own.into_iter().map(|(row, bytes)| (Some(row), bytes as u64)));
    match &Vec::from_iter(sites.into_iter().map(|(_, name)| name))[..] {
        names @ [_, ..] if names.len() <= words::FEW => {
            format!(" It may come from {}.", names.join(" or "))
        }
        _ => " GPU_TIMED_KERNELS=1 tells who allocated it.".to_owned(),
    }
}
