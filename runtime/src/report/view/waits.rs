//! Who waited for whom in each row: the stream for the host, or the host for the stream.

use crate::report::paths::Paths;
use crate::report::{Basis, Function, Report};

/// If a row's GPU time is twice the length of its kernels, the stream was idle for half of it. The
/// limit is a little lower, since a budget gives the bound only a sample.
const IDLE_SHARE: f64 = 0.4;
const WAITED_SHARE: f64 = 0.75;
/// Even an idle stream takes some microseconds to reach an event.
const SHORTEST_WAIT_NS: f64 = 50_000.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waiter {
    Stream,
    Host,
}

/// The waiter of each of the report's rows.
pub(super) fn waiters(report: &Report, paths: &Paths) -> Vec<Option<Waiter>> {
    if report.functions.iter().all(|row| row.waits.is_none()) {
        return report.functions.iter().map(judge_by_means).collect();
    }
    let judge = |(row, busy_share): (&Function, f64)| match idle_share(row)? {
        _ if has_host_waited(row) => Some(Waiter::Host),
        idle => (idle.min(1.0 - busy_share) >= IDLE_SHARE).then_some(Waiter::Stream),
    };
    report.functions.iter().zip(busy_in_callees(report, paths)).map(judge).collect()
}

/// An old report has no bounds. There, equal GPU and host times are the only sign of an idle stream.
fn judge_by_means(row: &Function) -> Option<Waiter> {
    let [gpu, host] = [Basis::Stream.times(row)?, Basis::Host.times(row)?];
    (gpu.mean_ns.abs_diff(host.mean_ns) < gpu.mean_ns / 10).then_some(Waiter::Stream)
}

/// The most of a row's GPU time for which the stream can have been idle.
fn idle_share(row: &Function) -> Option<f64> {
    let waits = row.waits.filter(|it| it.gpu_ns > 0)?;
    // The stream is idle during a start-up, which the table leaves out.
    let startup_ns = row.gpu.as_ref().map_or(0, |gpu| gpu.startup_ns);
    let [idle_ns, gpu_ns] =
        [waits.idle_bound_ns, waits.gpu_ns].map(|ns| ns.saturating_sub(startup_ns));
    Some((idle_ns as f64 / gpu_ns.max(1) as f64).min(1.0))
}

fn has_host_waited(row: &Function) -> bool {
    let Some((waits, host)) = row.waits.zip(Basis::Host.times(row)) else { return false };
    let share = waits.host_waited_ns as f64 / waits.host_ns.max(1) as f64;
    share >= WAITED_SHARE && share * host.mean_ns as f64 >= SHORTEST_WAIT_NS
}

/// The least of each row's GPU time in which its callees kept the stream busy. A call that outlasts
/// the queue's backlog, such as a whole run, has a loose bound of its own, and these tighten it.
fn busy_in_callees(report: &Report, paths: &Paths) -> Vec<f64> {
    let mut below: Vec<f64> = vec![0.0; paths.0.len()];
    // The busy time and the total of each row's paths.
    let mut sums: Vec<[f64; 2]> = vec![[0.0; 2]; report.functions.len()];
    for (index, path) in paths.0.iter().enumerate().rev() {
        let mut busy_ns = below[index];
        if let Some(estimate) = path.estimate(Basis::Stream) {
            let total_ns = estimate.total_ns as f64;
            // Callees on other streams are not taken from the self time.
            busy_ns = busy_ns.min(total_ns - estimate.self_ns.map_or(total_ns, |ns| ns as f64));
            let [row_busy_ns, row_total_ns] = &mut sums[path.node.function];
            *row_busy_ns += busy_ns.max(0.0);
            *row_total_ns += total_ns;
            // All of the row's idle time may lie on this one path.
            let row_ns = Basis::Stream.estimate(path.function).map_or(0, |it| it.total_ns) as f64;
            let idle_ns = idle_share(path.function).map_or(total_ns, |share| share * row_ns);
            busy_ns = busy_ns.max(total_ns - idle_ns).max(0.0);
        }
        if let Some(parent) = path.parent {
            below[parent] += busy_ns;
        }
    }
    sums.into_iter().map(|[busy_ns, total_ns]| busy_ns / total_ns.max(1.0)).collect()
}
