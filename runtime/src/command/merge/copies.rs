//! Joins the reports of several copies of the runtime in one process into that process's report.

use std::collections::HashMap;

use super::merge;
use crate::report::{Note, Process, Report, accounts::Accounts};

/// Keeps the order. A joined report keeps the `T` of its first copy's report.
pub(crate) fn join_copies<T>(reports: Vec<(T, Report)>) -> Vec<(T, Report)> {
    let mut processes: Vec<(T, Vec<Report>)> = Vec::new();
    let mut places: HashMap<String, usize> = HashMap::new();
    for (tag, report) in reports {
        let place = report.process.copy.as_ref().and_then(|copy| {
            let place = *places.entry(copy.process_id.clone()).or_insert(processes.len());
            let (_, parts) = processes.get(place)?;
            // A second report of the same copy stays apart.
            parts.iter().all(|part| part.process.copy.as_ref() != Some(copy)).then_some(place)
        });
        match place {
            Some(place) => processes[place].1.push(report),
            None => processes.push((tag, vec![report])),
        }
    }
    processes.into_iter().map(|(tag, parts)| (tag, join(parts))).collect()
}

fn join(parts: Vec<Report>) -> Report {
    let parts = match <[Report; 1]>::try_from(parts) {
        Ok([only]) => return only,
        Err(parts) => parts,
    };
    let mut whole = merge(&Vec::from_iter(&parts));
    // Only one copy can have CUPTI, and each has its own open calls.
    for Accounts { gpus, memory, failed_allocations, open_calls } in
        whole.processes.drain(..).map(|it| it.accounts)
    {
        if whole.memory.is_empty() || !gpus.is_empty() {
            whole.memory = memory;
        }
        whole.gpus.extend(gpus);
        whole.failed_allocations.extend(failed_allocations);
        whole.open_calls.extend(open_calls);
    }
    let Process { wall_ns, traced_ns, streams_ns, .. } = whole.process;
    whole.process = Process { wall_ns, traced_ns, streams_ns, ..parts[0].process.clone() };
    whole.make_one_process();
    whole.notes.clear();
    for note in parts.iter().flat_map(|part| &part.notes) {
        if note.kind != "copies" && !whole.notes.contains(note) {
            whole.notes.push(note.clone());
        }
    }
    let text = format!(
        "These are the calls of {} copies of gpu-timed in one process. A call that ran inside another \
         copy's call is not shown under it, so the sum of all times counts it twice. Nor are their \
         peaks marked as overlapping.",
        parts.len()
    );
    whole.notes.push(Note { kind: "copies".to_owned(), text });
    whole
}
