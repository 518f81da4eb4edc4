//! Merges reports by site and label, in time linear in their size and the same in any order.

pub(super) mod copies;
mod notes;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::sites::{self, SiteKey};
use crate::report::model::{Member, Part};
use crate::report::ranks::{Late, Uncertain};
use crate::report::sums::{Op, Term, sum_by_key, total};
use crate::report::{Basis, Function, Machine, Process, Report, derived::Site};

/// A process, and its part of each merged row.
type Contribution = (Member, BTreeMap<usize, Part>);

/// For each report, the index of each of its rows in the merged one.
type Places = Vec<Vec<Option<usize>>>;

pub(super) fn merge(reports: &[&Report]) -> Report {
    merge_with_places(reports).0
}

pub(super) fn merge_with_places(reports: &[&Report]) -> (Report, Places) {
    let keys = sites::keys(reports);
    let mut groups: FxHashMap<(SiteKey, Option<&str>), Vec<&Function>> = FxHashMap::default();
    // All rows of a site get one place in the source, though its line may differ between builds.
    let mut sources: FxHashMap<SiteKey, Site> = FxHashMap::default();
    for (row, &key) in reports.iter().flat_map(|it| &it.functions).zip(keys.iter().flatten()) {
        groups.entry((key, row.label.as_deref())).or_default().push(row);
        sources.entry(key).and_modify(|site| *site = row.site().min(*site)).or_insert(row.site());
    }
    let mut rows = Vec::from_iter(groups.into_iter().map(|(key, rows)| {
        let Site { file, line, in_impl, .. } = sources[&key.0];
        let (file, in_impl) = (file.to_owned(), in_impl.map(str::to_owned));
        (key, Function { file, line, in_impl, ..Function::sum(&rows) })
    }));
    rows.sort_by(|(a_key, a), (b_key, b)| (order_of(a), a_key).cmp(&(order_of(b), b_key)));
    let numbers: FxHashMap<_, usize> = rows.iter().map(|(key, _)| *key).zip(0..).collect();
    let place =
        |(row, key): (&Function, SiteKey)| numbers.get(&(key, row.label.as_deref())).copied();
    let places = reports
        .iter()
        .zip(keys)
        .map(|(it, keys)| it.functions.iter().zip(keys).map(place).collect());
    let places: Places = places.collect();

    let terms =
        Vec::from_iter(reports.iter().zip(&places).map(|(&it, to)| (Op::Plus, it, &to[..])));
    let mut merged = Report::default().with_sums(&terms);
    merged.functions = rows.into_iter().map(|(_, row)| row).collect();
    (merged.machine, merged.notes) = (shared_machine(reports), notes::merge(reports));
    add_processes(&mut merged, terms.iter().flat_map(contributions).collect());
    let streams: Option<Vec<u64>> = reports.iter().map(|it| it.process.streams_ns).collect();
    merged.process.streams_ns = streams.map(total);
    merged.process.next_in_ns = reports.iter().filter_map(|it| it.process.next_in_ns).max();
    (merged.with_sorted_tree(), places)
}

/// Of namesakes, those that ran come first, for a script that looks a row up by its name.
fn order_of(row: &Function) -> impl Ord + '_ {
    (row.name_and_label(), !row.ran(), row.site())
}

fn contributions(&(_, report, places): &Term) -> Vec<Contribution> {
    let members = report.members();
    let mut parts: Vec<Vec<(usize, Part)>> = vec![Vec::new(); members.len()];
    for (row, &place) in report.functions.iter().zip(places.iter().flatten()) {
        let own = if report.processes.is_empty() { &[part_of(row)][..] } else { &row.by_process };
        for part in own.iter().filter(|part| part.calls > 0 && part.process < members.len()) {
            parts[part.process].push((place, Part { process: 0, ..*part }));
        }
    }
    let moved = |it: Member| Member { accounts: it.accounts.renumbered(places), ..it };
    // One process has several rows of a name if it used several devices.
    members.into_iter().map(moved).zip(parts.into_iter().map(sum_by_key)).collect()
}

fn part_of(row: &Function) -> Part {
    let [kernel, gpu, host] = Basis::ALL.map(|basis| basis.estimate(row));
    Part {
        process: 0,
        calls: row.calls,
        gpu_ns: gpu.map(|it| it.total_ns),
        host_ns: host.map(|it| it.total_ns),
        peak_bytes: row.memory.as_ref().map(|memory| memory.peak_bytes),
        gpu_self_ns: gpu.and_then(|it| it.self_ns),
        host_self_ns: host.and_then(|it| it.self_ns),
        kernel_ns: kernel.map(|it| it.total_ns),
        gpu_error_ns: gpu.map_or(0, |it| Uncertain::of(it).error_ns),
        host_error_ns: host.map_or(0, |it| Uncertain::of(it).error_ns),
    }
}

fn add_processes(merged: &mut Report, mut contributions: Vec<Contribution>) {
    contributions.sort_unstable();
    for (process, (member, parts)) in contributions.into_iter().enumerate() {
        merged.processes.push(member);
        for (row, part) in parts {
            merged.functions[row].by_process.push(Part { process, ..part });
        }
    }
    merged.find_slowest();
    let members = &merged.processes;
    merged.late_process = Late::process(members).map(|late| late.index);
    let programs: BTreeSet<&str> = members.iter().map(|member| &*member.program).collect();
    merged.process = Process {
        pid: members.first().map_or(0, |member| member.pid),
        rank: shared(members, |member| &member.rank),
        program: Vec::from_iter(programs).join(", "),
        wall_ns: members.iter().map(|member| member.wall_ns).max().unwrap_or(0),
        traced_ns: members.iter().filter_map(|member| member.traced_ns).max(),
        ..Process::default()
    };
}

/// What all the machines have in common, and every distinct device.
fn shared_machine(reports: &[&Report]) -> Machine {
    let mut devices = Vec::from_iter(reports.iter().flat_map(|report| &report.machine.devices));
    devices.sort_by_key(|it| {
        (it.index, &it.name, it.compute_capability, it.total_bytes, it.peak_bytes_per_s)
    });
    devices.dedup();
    Machine {
        host: shared(reports, |report| &report.machine.host),
        os: shared(reports, |report| &report.machine.os),
        cpu: shared(reports, |report| &report.machine.cpu),
        rustc: shared(reports, |report| &report.machine.rustc),
        gpu_timed: shared(reports, |report| &report.machine.gpu_timed),
        driver: shared(reports, |report| &report.machine.driver),
        devices: devices.into_iter().cloned().collect(),
        cuda_visible_devices: shared(reports, |report| &report.machine.cuda_visible_devices),
    }
}

/// The value that all items agree on, or else the empty one.
fn shared<I, T: Clone + Default + PartialEq>(items: &[I], field: fn(&I) -> &T) -> T {
    let Some(first) = items.first().map(field) else { return T::default() };
    if items.iter().all(|item| field(item) == first) { first.clone() } else { T::default() }
}
