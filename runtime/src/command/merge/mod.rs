//! Merges reports by site and label, in time linear in their size and the same in any order.

pub(super) mod copies;
mod members;
mod notes;

use std::collections::{BTreeSet, HashMap};

use super::sites::{self, SiteKey};
use crate::report::derived::Site;
use crate::report::model::{Member, Part};
use crate::report::sum::{row::RowSum, tree::TreeSum};
use crate::report::view::{Clock, Slowest};
use crate::report::{Function, Kernel, Launched, Machine, Process, Report};
use members::members;

/// A process, and its part of each row by that row's number.
type Contribution = (Member, Vec<(usize, Part)>);

pub(super) fn merge(reports: &[&Report]) -> Report {
    // Rows are numbered as they come, and put in order of name at the end.
    let mut numbers: HashMap<(SiteKey, Option<&str>), usize> = HashMap::new();
    let mut sums: Vec<(SiteKey, RowSum)> = Vec::new();
    let mut tree = TreeSum::default();
    let mut contributions: Vec<Contribution> = Vec::new();
    let mut kernels: Vec<Kernel> = Vec::new();
    for (report, keys) in reports.iter().zip(sites::keys(reports)) {
        let mut rows: Vec<usize> = Vec::with_capacity(report.functions.len());
        for (function, key) in report.functions.iter().zip(keys) {
            let number = *numbers.entry((key, function.label.as_deref())).or_insert(sums.len());
            if number == sums.len() {
                sums.push((key, RowSum::new(function)));
            }
            sums[number].1.add(function);
            rows.push(number);
        }
        tree.add(report, &rows);
        kernels.extend(report.kernels_moved(|row| rows.get(row).copied()).unwrap_or_default());
        contributions.extend(contributions_of(report, &rows));
    }

    let mut rows: Vec<(usize, Function)> = finish_rows(sums).into_iter().enumerate().collect();
    rows.sort_by(|(_, a), (_, b)| order_of(a).cmp(&order_of(b)));
    let mut places: Vec<usize> = vec![0; rows.len()];
    rows.iter().enumerate().for_each(|(place, (number, _))| places[*number] = place);

    let mut merged = Report {
        machine: shared_machine(reports),
        functions: rows.into_iter().map(|(_, function)| function).collect(),
        tree: tree.finish(&places),
        notes: notes::merge(reports),
        outside_spans: reports.iter().map(|it| it.outside_spans).fold(None, Launched::sum_known),
        kernels: reports.iter().any(|report| report.kernels.is_some()).then_some(kernels),
        ..Report::default()
    };
    merged.kernels = merged.kernels_moved(|row| Some(places[row]));
    add_processes(&mut merged, contributions, &places);
    merged
}

/// Of namesakes, those that ran come first, for a script that looks a row up by its name.
fn order_of(row: &Function) -> impl Ord + '_ {
    (&row.name, &row.label, !row.ran(), row.site())
}

/// Gives all rows of a site one place in the source, though its line may differ between builds.
fn finish_rows(sums: Vec<(SiteKey, RowSum)>) -> Vec<Function> {
    let mut places: HashMap<SiteKey, Site> = HashMap::new();
    for (key, sum) in &sums {
        let site = sum.site.site();
        places.entry(*key).and_modify(|place| *place = site.min(*place)).or_insert(site);
    }
    let finish = |(key, sum): (SiteKey, RowSum)| {
        let Site { file, line, in_impl, .. } = places[&key];
        Function {
            file: file.to_owned(),
            line,
            in_impl: in_impl.map(str::to_owned),
            ..sum.finish()
        }
    };
    sums.into_iter().map(finish).collect()
}

fn contributions_of(report: &Report, rows: &[usize]) -> Vec<Contribution> {
    let mut all: Vec<Contribution> = members(report).into_iter().map(|it| (it, vec![])).collect();
    for (function, &row) in report.functions.iter().zip(rows) {
        let [gpu_ns, host_ns] = Clock::BOTH.map(|clock| Some(clock.estimate(function)?.total_ns));
        let peak_bytes = function.memory.as_ref().map(|memory| memory.peak_bytes);
        let own = [Part { process: 0, calls: function.calls, gpu_ns, host_ns, peak_bytes }];
        let parts = if report.processes.is_empty() { &own[..] } else { &function.by_process };
        for part in parts.iter().filter(|part| part.calls > 0) {
            if let Some((_, parts)) = all.get_mut(part.process) {
                parts.push((row, Part { process: 0, ..*part }));
            }
        }
    }
    all
}

fn add_processes(merged: &mut Report, mut contributions: Vec<Contribution>, places: &[usize]) {
    for (_, parts) in &mut contributions {
        parts.iter_mut().for_each(|(row, _)| *row = places[*row]);
        parts.sort_unstable();
        // One process has several rows of a name if it used several devices.
        parts.dedup_by(|(row, part), (kept_row, kept)| {
            if row == kept_row {
                kept.add(part);
            }
            row == kept_row
        });
    }
    contributions.sort_unstable();
    for (process, (member, parts)) in contributions.into_iter().enumerate() {
        merged.processes.push(member);
        for (row, part) in parts {
            merged.functions[row].by_process.push(Part { process, ..part });
        }
    }

    for row in 0..merged.functions.len() {
        merged.functions[row].slowest =
            Slowest::of(merged, &merged.functions[row]).map(Slowest::straggler);
    }
    let members = &merged.processes;
    let programs: BTreeSet<&str> = members.iter().map(|member| &*member.program).collect();
    merged.process = Process {
        pid: members.first().map_or(0, |member| member.pid),
        rank: shared(members, |member| &member.rank),
        program: Vec::from_iter(programs).join(", "),
        wall_ns: members.iter().map(|member| member.wall_ns).max().unwrap_or(0),
        copy: None,
    };
}

/// What all the machines have in common, and every distinct device.
fn shared_machine(reports: &[&Report]) -> Machine {
    let mut devices = Vec::from_iter(reports.iter().flat_map(|report| &report.machine.devices));
    devices.sort_by_key(|it| (it.index, &it.name, it.compute_capability, it.total_bytes));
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
    let first = items.first().map(field);
    first
        .filter(|&first| items.iter().all(|item| field(item) == first))
        .cloned()
        .unwrap_or_default()
}
