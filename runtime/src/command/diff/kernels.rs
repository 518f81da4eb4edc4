//! Compares the work that a row launched, where both sides ran in the kernels mode.

use super::side::Sample;
use super::verdict::{By, Gate, Movement, Verdict};
use crate::report::{Function, Untimed};

/// What one kernel's length varies by from run to run, however short it is.
const JITTER_NS: f64 = 250.0;

/// The kernel time of one run, or of one call or replay. `None` if the row ran no kernel on either side.
pub(super) fn compare(sides: [&Sample; 2], gate: Gate) -> Option<Movement> {
    let figures = |row: &Function, runs: usize| {
        let work = row.launched?;
        let parts = match gate.by {
            By::Total => runs as u64,
            // A captured call runs as often as its graph is replayed. An older report has no such count.
            By::Mean if row.untimed_for(Untimed::Captured) > 0 || row.calls == 0 => {
                row.traced()?.calls.saturating_add(row.replays?)
            }
            By::Mean => row.traced()?.calls.saturating_add(row.replays.unwrap_or(0)),
        };
        let parts = parts.max(1);
        Some((work.kernel_ns / parts, JITTER_NS * work.kernels as f64 / parts as f64))
    };
    let [base, new] = sides.map(|side| {
        figures(side.row, side.runs.iter().filter(|row| row.launched.is_some()).count())
    });
    let ((base_ns, base_jitter), (new_ns, new_jitter)) = (base?, new?);
    if base_ns == 0 && new_ns == 0 {
        return None;
    }
    // The report has no spread for kernel time, but several runs have.
    let [base_range, new_range] = sides.map(|side| {
        let each = || side.runs.iter().filter_map(|row| Some(figures(row, 1)?.0));
        (each().min(), each().max())
    });
    let runs_are_apart = base_range.1 < new_range.0 || new_range.1 < base_range.0;
    let is_real = runs_are_apart && base_ns.abs_diff(new_ns) as f64 > base_jitter.min(new_jitter);
    let movement = gate.compare(base_ns, new_ns);
    let stands = is_real || movement.verdict == Verdict::WithinLimit;
    Some(if stands { movement } else { Movement { verdict: Verdict::TooClose, ..movement } })
}
