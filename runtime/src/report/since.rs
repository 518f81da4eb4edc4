//! The calls between two reports of one process: the later one's sums less the earlier one's.

use std::collections::{BTreeMap, HashMap, VecDeque};

use super::{
    EstimatedSums, Function, Histogram, Kernel, Launched, Memory, Note, Report, Times, TreeNode,
    Untimed, Work,
};

/// All of `now` if the counts began again after `earlier`.
pub(super) fn since(now: &Report, earlier: &Report) -> Report {
    let mut report = Report { timeline: None, ..now.clone() };
    let rows = matching_rows(now, earlier);
    let began_again = has_begun_again(now, earlier, &rows);
    let blank = Function::default();
    for (row, before) in report.functions.iter_mut().zip(&rows) {
        let before = before.filter(|_| !began_again).map_or(&blank, |at| &earlier.functions[at]);
        subtract_row(row, before);
    }
    if !began_again {
        report.process.wall_ns = now.process.wall_ns.saturating_sub(earlier.process.wall_ns);
        subtract_tree(&mut report.tree, &earlier.tree, &rows);
        report.outside_spans =
            subtract(now.outside_spans, &earlier.outside_spans, subtract_launched);
        report.kernels.iter_mut().for_each(|kernels| subtract_kernels(kernels, earlier, &rows));
    }
    report.processes.clear();
    report.notes.retain(|note| note.kind != Untimed::Unfinished.key());
    let text = match began_again {
        true => "The counts began again after the earlier report: these are the calls since then.",
        false => {
            "These are the calls that finished between two reports. Memory peaks, growth and the \
             other notes cover the whole run."
        }
    };
    report.notes.push(Note { kind: "since".to_owned(), text: text.to_owned() });
    report
}

/// For each of `now`'s rows, its index in `earlier`.
fn matching_rows<'a>(now: &'a Report, earlier: &'a Report) -> Vec<Option<usize>> {
    let key = |row: &'a Function| (row.site(), &row.label, row.device);
    // A macro can put several sites of one name on one line.
    let mut indices: HashMap<_, VecDeque<usize>> = HashMap::new();
    for (index, row) in earlier.functions.iter().enumerate() {
        indices.entry(key(row)).or_default().push_back(index);
    }
    now.functions.iter().map(|row| indices.get_mut(&key(row))?.pop_front()).collect()
}

/// Whether there was a `reset` between the reports, or they are not of one process.
fn has_begun_again(now: &Report, earlier: &Report, rows: &[Option<usize>]) -> bool {
    let mut counts: Vec<u64> = vec![0; earlier.functions.len()];
    for (row, before) in now.functions.iter().zip(rows) {
        before.iter().for_each(|&at| counts[at] = row.finished_calls());
    }
    let has_fallen = |(row, count): (&Function, u64)| count < row.finished_calls();
    let has_calls = earlier.functions.iter().any(|row| row.calls > 0);
    has_calls && (now.process.pid != earlier.process.pid || now.resets != earlier.resets)
        || earlier.functions.iter().zip(counts).any(has_fallen)
}

fn subtract_row(row: &mut Function, before: &Function) {
    // A call belongs to the interval in which it finishes, so that intervals add up.
    row.calls = row.finished_calls().saturating_sub(before.finished_calls());
    row.untimed.retain(|reason, calls| {
        *calls = calls.saturating_sub(before.untimed.get(reason).copied().unwrap_or(0));
        *calls > 0 && reason != Untimed::Unfinished.key()
    });
    row.gpu = subtract(row.gpu.take(), &before.gpu, subtract_times);
    row.host = subtract(row.host.take(), &before.host, subtract_times);
    row.memory = subtract(row.memory.take(), &before.memory, subtract_memory);
    row.flops = subtract(row.flops, &before.flops, subtract_work);
    row.bytes = subtract(row.bytes, &before.bytes, subtract_work);
    row.flops_per_s = row.flops.and_then(Work::per_second);
    row.bytes_per_s = row.bytes.and_then(Work::per_second);
    row.launched = subtract(row.launched, &before.launched, subtract_launched);
    row.self_launched = subtract(row.self_launched, &before.self_launched, subtract_launched);
    row.busy_ns = subtract_known(row.busy_ns, before.busy_ns);
    row.waits = subtract(row.waits, &before.waits, |now, before| {
        Some(now.zip(*before, u64::saturating_sub))
    });
    row.by_process.clear();
    row.slowest = None;
}

/// `difference` gives `None` if no call lies between the two.
fn subtract<T>(
    now: Option<T>,
    before: &Option<T>,
    difference: fn(T, &T) -> Option<T>,
) -> Option<T> {
    match before {
        Some(before) => difference(now?, before),
        None => now,
    }
}

fn subtract_times(mut times: Times, before: &Times) -> Option<Times> {
    times.count = times.count.checked_sub(before.count).filter(|&count| count > 0)?;
    times.total_ns = times.total_ns.saturating_sub(before.total_ns);
    times.self_ns = times.self_ns.saturating_sub(before.self_ns);
    times.sum_ns = times.sum_ns.saturating_sub(before.sum_ns);
    times.estimated = subtract_estimated(
        times.estimated.map(|it| it.sums()),
        before.estimated.as_ref().map(|it| it.sums()),
        before.total_ns,
        before.self_ns,
    )
    .map(EstimatedSums::alone);
    let counted: BTreeMap<u16, u64> = before.histogram.0.iter().copied().collect();
    times.histogram.0.retain_mut(|(bucket, calls)| {
        *calls = calls.saturating_sub(counted.get(bucket).copied().unwrap_or(0));
        *calls > 0
    });
    // An extreme that has moved is exact. Any other is known to its bucket.
    let estimate = |bucket: Option<&(u16, u64)>| {
        Some(Histogram::middle_of(bucket?.0).max(times.min_ns).min(times.max_ns))
    };
    let shortest = estimate(times.histogram.0.first()).filter(|_| times.min_ns == before.min_ns);
    let longest = estimate(times.histogram.0.last()).filter(|_| times.max_ns == before.max_ns);
    let mean_ns = times.sum_ns / times.count;
    times.min_ns = shortest.unwrap_or(times.min_ns).min(mean_ns);
    times.max_ns = longest.unwrap_or(times.max_ns).max(mean_ns);
    times.derive();
    Some(times)
}

/// Before a budget was set, the measured sums were the whole.
fn subtract_estimated(
    now: Option<EstimatedSums>,
    before: Option<EstimatedSums>,
    total_ns: u64,
    self_ns: u64,
) -> Option<EstimatedSums> {
    Some(now?.minus(before.unwrap_or(EstimatedSums { total_ns, self_ns })))
}

fn subtract_memory(mut memory: Memory, before: &Memory) -> Option<Memory> {
    // A row's figures start afresh when their source changes.
    if memory.source == before.source {
        memory.count = memory.count.checked_sub(before.count).filter(|&count| count > 0)?;
        memory.retained_bytes = memory.retained_bytes.saturating_sub(before.retained_bytes);
    }
    Some(memory)
}

fn subtract_work(work: Work, before: &Work) -> Option<Work> {
    let ns = work.ns.checked_sub(before.ns).filter(|&ns| ns > 0)?;
    Some(Work { amount: work.amount - before.amount, ns })
}

fn subtract_known(ns: Option<u64>, before: Option<u64>) -> Option<u64> {
    Some(ns?.saturating_sub(before.unwrap_or(0)))
}

fn subtract_launched(work: Launched, before: &Launched) -> Option<Launched> {
    Some(work.minus(*before))
}

fn subtract_kernels(kernels: &mut Vec<Kernel>, earlier: &Report, rows: &[Option<usize>]) {
    let by_name_and_row: HashMap<(&str, Option<usize>), (u64, u64)> = earlier
        .kernels
        .iter()
        .flatten()
        .map(|it| ((it.name.as_str(), it.function), (it.count, it.total_ns)))
        .collect();
    kernels.retain_mut(|kernel| {
        let row = kernel.function.map_or(Some(None), |row| rows.get(row)?.map(Some));
        if let Some(before) = row.and_then(|row| by_name_and_row.get(&(&kernel.name, row)).copied())
        {
            kernel.count = kernel.count.saturating_sub(before.0);
            kernel.total_ns = kernel.total_ns.saturating_sub(before.1);
        }
        kernel.count > 0
    });
    kernels.sort_by_key(|kernel| std::cmp::Reverse(kernel.total_ns));
}

fn subtract_tree(tree: &mut [TreeNode], earlier: &[TreeNode], rows: &[Option<usize>]) {
    let by_parent_and_row: HashMap<(Option<usize>, usize), usize> =
        earlier.iter().enumerate().map(|(at, node)| ((node.parent, node.function), at)).collect();
    let mut matches: Vec<Option<usize>> = Vec::with_capacity(tree.len());
    for node in tree {
        let find = || {
            let parent = match node.parent {
                Some(parent) => Some((*matches.get(parent)?)?),
                None => None,
            };
            by_parent_and_row.get(&(parent, (*rows.get(node.function)?)?)).copied()
        };
        let found = find();
        found.iter().for_each(|&at| subtract_node(node, &earlier[at]));
        matches.push(found);
    }
}

fn subtract_node(node: &mut TreeNode, before: &TreeNode) {
    let less = |ns, before, count: u64| subtract_known(ns, before).filter(|_| count > 0);
    node.calls = node.calls.saturating_sub(before.calls);
    node.sampled_out = node.sampled_out.saturating_sub(before.sampled_out);
    node.gpu_count = node.gpu_count.saturating_sub(before.gpu_count);
    node.gpu_total_ns = less(node.gpu_total_ns, before.gpu_total_ns, node.gpu_count);
    node.gpu_self_ns = less(node.gpu_self_ns, before.gpu_self_ns, node.gpu_count);
    node.host_count = node.host_count.saturating_sub(before.host_count);
    node.host_total_ns = less(node.host_total_ns, before.host_total_ns, node.host_count);
    node.host_self_ns = less(node.host_self_ns, before.host_self_ns, node.host_count);
    for (now, before, total_ns, self_ns) in [
        (&mut node.gpu_estimated, before.gpu_estimated, before.gpu_total_ns, before.gpu_self_ns),
        (
            &mut node.host_estimated,
            before.host_estimated,
            before.host_total_ns,
            before.host_self_ns,
        ),
    ] {
        *now = subtract_estimated(*now, before, total_ns.unwrap_or(0), self_ns.unwrap_or(0));
    }
    node.panicked = subtract_known(node.panicked, before.panicked).filter(|&calls| calls > 0);
    node.retained_bytes = subtract(node.retained_bytes, &before.retained_bytes, |now, before| {
        now.checked_sub(*before)
    });
    node.kernel_ns = subtract_known(node.kernel_ns, before.kernel_ns);
    node.self_kernel_ns = subtract_known(node.self_kernel_ns, before.self_kernel_ns);
}
