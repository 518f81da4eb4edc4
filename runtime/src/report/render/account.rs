//! Where each device's time went in the kernels mode, which a report starts with.

use std::cmp::Reverse;

use super::words::{self, Finding, OUTSIDE};
use super::{kernels, units};
use crate::report::Gpu;
use crate::report::ranks::{Late, process_name};
use crate::report::sums::{Sum, total};
use crate::report::view::View;

/// The devices that get a line, where the screen is to be fitted.
const MOST_ON_SCREEN: usize = 8;
/// A smaller part of the time than one in this many gets no detail.
const WORTH_DETAIL: u64 = 20;
/// About what tracing adds to a launch, or to a graph's launch for each of its nodes.
const TRACING_NS: u64 = 1_000;
const QUEUED: &str = "between queued work";

impl Gpu {
    /// The parts of the traced time that are not 0. An older report has no causes for its idle time.
    fn named_parts(&self) -> Vec<(&'static str, u64)> {
        let parts = [
            ("computing", self.compute_ns),
            ("communicating", self.exposed_communication_ns),
            ("copying", self.exposed_copy_ns),
            self.waiting_ns().map_or(("idle", self.idle_ns), |ns| ("waiting for the host", ns)),
            (QUEUED, self.queued_ns.unwrap_or(0)),
            ("unused", self.unused_ns.unwrap_or(0)),
        ];
        parts.into_iter().filter(|&(_, ns)| ns > 0).collect()
    }

    fn waiting_ns(&self) -> Option<u64> {
        Some(self.idle_ns.minus(&self.queued_ns?))
    }

    /// The time in which the host had given it nothing to do.
    fn starved_ns(&self) -> u64 {
        self.parts()[3].minus(&self.queued_ns.unwrap_or(0))
    }
}

/// It is empty unless the kernels mode gave accounts that can be trusted.
pub(super) fn findings(view: &View) -> Vec<Finding> {
    let members = &view.members;
    let late_process = Late::process(members);
    let mut lines = Vec::from_iter(
        late_process.iter().map(|late| lateness(&process_name(&members[late.index]), late)),
    );
    // Each device's name and account, and whether it is late.
    let mut all: Vec<(String, &Gpu, bool)> = Vec::new();
    for (at, member) in members.iter().enumerate().filter(|(_, it)| !it.lacks_records) {
        let late_device = Late::device(&member.accounts.gpus).filter(|_| lines.is_empty());
        for (index, gpu) in member.accounts.gpus.iter().enumerate() {
            let name = words::device(view, member, gpu.device);
            let late = late_device.as_ref().filter(|late| late.index == index);
            lines.extend(late.map(|late| lateness(&name, late)));
            let is_late = late.is_some() || late_process.as_ref().is_some_and(|it| it.index == at);
            all.push((name, gpu, is_late));
        }
    }
    // Of many devices, only the late or the most starved one gets the detail, and it comes first.
    let detailed = if all.len() > 2 { 1 } else { 2 };
    let leading = (0..all.len()).max_by_key(|&at| (all[at].2, all[at].1.starved_ns(), Reverse(at)));
    if let Some(at) = leading.filter(|_| detailed == 1) {
        all[..=at].rotate_right(1);
    }
    let limit = if view.to_see_all.is_some() { MOST_ON_SCREEN } else { usize::MAX };
    for (at, (name, gpu, _)) in all.iter().enumerate().take(limit) {
        lines.extend(account(view, name, gpu));
        lines.extend((at < detailed).then(|| on_the_host(view, gpu)).into_iter().flatten());
    }
    lines.extend((all.len() > limit).then(|| Finding::new("…", format!("{} in all", all.len()))));

    let sum = |figure: fn(&Gpu) -> u64| total(all.iter().map(|(_, gpu, _)| figure(gpu)));
    if sum(|gpu| gpu.compute_ns) > sum(Gpu::starved_ns) {
        lines.extend(kernels::longest(view));
    }
    let waiting_ns = sum(|gpu| gpu.waiting_ns().unwrap_or(0));
    lines.extend(our_own_part(view, waiting_ns, sum(|gpu| total(gpu.parts()))));
    lines
}

fn lateness(name: &str, late: &Late) -> Finding {
    let (waited, share) = (units::time(late.waited_ns), units::percent(late.share));
    let text = format!(
        "{name}. The others waited {waited} longer in their collectives (the median), or {share} of their time."
    );
    Finding::new("Late", text)
}

fn account(view: &View, name: &str, gpu: &Gpu) -> Vec<Finding> {
    let (parts, whole_ns) = (gpu.named_parts(), total(gpu.parts()));
    let mut texts: Vec<String> = Vec::new();
    for (&(part, ns), percent) in parts.iter().zip(units::percentages(&parts)) {
        let gaps = gpu.queued_gaps.filter(|_| part == QUEUED && ns >= whole_ns / WORTH_DETAIL);
        let gaps = gaps.and_then(|gaps| units::of_mean_length(gaps, "gap", ns));
        texts.push(format!(
            "{part} {percent}{}",
            gaps.map_or(String::new(), |it| format!(" ({it})"))
        ));
    }
    let subject = format!("{name}, over {}", units::time(whole_ns));
    let line = (whole_ns > 0).then(|| Finding { parts, ..Finding::new(subject, texts.join(", ")) });
    // Records are fetched once an interval, so an account is always up to that far behind.
    let process = &view.report.process;
    let behind = (gpu.behind_ns > process.next_in_ns.unwrap_or(process.wall_ns / 10)).then(|| {
        let behind = units::time(gpu.behind_ns);
        Finding::new(
            name,
            format!("the account is {behind} behind, as later records have not come"),
        )
    });
    line.into_iter().chain(behind).collect()
}

/// The rows that the host was in while the device had no work, and what the first that launches did.
fn on_the_host(view: &View, gpu: &Gpu) -> Vec<Finding> {
    let rows = gpu.idle_during.iter().map(|it| (it.ns, view.report.functions.get(it.function)));
    let mut rows = Vec::from_iter(rows.chain([(gpu.idle_outside_ns, None)]).filter(|it| it.0 > 0));
    if rows.is_empty() || gpu.starved_ns() < total(gpu.parts()) / WORTH_DETAIL {
        return Vec::new();
    }
    rows.sort_by_key(|&(ns, _)| Reverse(ns));
    let list = words::first_few(&rows, |&(ns, row)| {
        let name = row.map_or(OUTSIDE.to_owned(), |row| words::brief(view, row));
        format!("{name} {}", units::time(ns))
    });
    // In an older report, a thread that slept was charged too.
    let subject = gpu.queued_ns.map_or("  idle while any thread was in", |_| "  the host was in");
    let large = rows.iter().take(words::FEW).filter(|it| it.0 >= gpu.starved_ns() / 5);
    let detail = large.filter_map(|&(_, row)| row).find_map(|row| {
        Some(Finding::new(format!("  {}", words::brief(view, row)), kernels::host_work(row)?))
    });
    [Finding::new(subject, list)].into_iter().chain(detail).collect()
}

fn our_own_part(view: &View, waiting_ns: u64, whole_ns: u64) -> Option<Finding> {
    let launches = view.report.all_launched().operations();
    let ours_ns = launches.saturating_mul(TRACING_NS);
    (ours_ns >= whole_ns / WORTH_DETAIL && waiting_ns > whole_ns / 100).then(|| {
        let text = format!(
            "up to {} of the waiting may come from tracing, at about {} for each of {} kernels and copies",
            units::time(ours_ns.min(waiting_ns)),
            units::time(TRACING_NS),
            units::count(launches),
        );
        Finding::new("Our own part", text)
    })
}
