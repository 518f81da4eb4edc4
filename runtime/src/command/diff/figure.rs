//! The figures that are gated: each one's value in every run, and what is known of its error.

use super::super::runs::Sample;
use super::noise::{Series, mean};
use super::{By, Gate};
use crate::report::{Basis, Function, Untimed};

/// What the length of a call or a kernel varies by from run to run, however short it is.
const JITTER_NS: f64 = 100.0;
/// What one of a run's calls may lose to a late launch on the GPU, or to a wait for a core on the host.
const HICCUPS_NS: [f64; 2] = [2_000.0, 200_000.0];
/// A smaller rise over a whole run is not called growth.
const LEAST_GROWTH: f64 = (1 << 20) as f64;

/// One figure of a row, on the base side and on the new one.
pub(super) struct Figure {
    /// The mean over the runs.
    pub shown: [f64; 2],
    pub verdict: Verdict,
    pub series: Series,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Worse,
    Better,
    WithinLimit,
    TooClose,
    TooFew,
    /// The figure covers only some of the calls.
    Sampled,
    /// It rose only by taking over a wait from a neighbour.
    Moved,
}

type Sides<'a> = [&'a Sample<'a>; 2];

impl Figure {
    /// Judges `values` by the limit. One run is known to vary by `jitter`, and by the share `error`.
    fn new(gate: Gate, values: [Vec<Option<f64>>; 2], jitter: f64, error: f64) -> Option<Self> {
        let shown = [mean(&values[0])?, mean(&values[1])?];
        let logs = values.map(|runs| runs.iter().map(|&it| Some(it?.max(1.0).ln())).collect());
        let variance = error.hypot(jitter / shown[0].midpoint(shown[1]).max(1.0)).powi(2);
        Some(Self { shown, verdict: gate.verdict(shown), series: Series { logs, variance } })
    }

    pub fn doubt_if(&mut self, is_doubtful: bool, verdict: Verdict) {
        if is_doubtful && matches!(self.verdict, Verdict::Worse | Verdict::Better) {
            self.verdict = verdict;
        }
    }

    pub fn time(sides @ [base, new]: Sides, clock: Basis, gate: Gate) -> Option<Self> {
        let counts = [clock.times(base.row)?.count, clock.times(new.row)?.count];
        let calls = base.calls_in_a_run().min(new.calls_in_a_run()).max(1.0);
        let jitter = JITTER_NS + HICCUPS_NS[usize::from(clock == Basis::Host)] / calls;
        let jitter = if gate.by == By::Total { jitter * calls } else { jitter };
        let errors = sides.map(|it| Some(gate.by.error(it.row, clock)?.powi(2) * it.run_count()));
        let values = sides.map(|it| it.each_run(|row| gate.by.time(row, clock)));
        let mut figure = Self::new(gate, values, jitter, mean(&errors).unwrap_or(0.0).sqrt())?;
        figure.doubt_if(counts == [1, 1] || errors.contains(&None), Verdict::TooFew);
        Some(figure)
    }

    /// `None` if the row ran no kernel on either side.
    pub fn kernels(sides: Sides, gate: Gate) -> Option<Self> {
        let launches = gate.by.work(sides[0].row, sides[0].row.launched?.kernels)?;
        let runs = if gate.by == By::Total { sides[0].run_count() } else { 1.0 };
        let values = sides.map(|it| it.each_run(|row| gate.by.work(row, row.launched?.kernel_ns)));
        Self::new(gate, values, JITTER_NS * launches / runs, 0.0).filter(|it| it.shown != [0.0; 2])
    }

    pub fn peak(sides: Sides, gate: Gate) -> Option<Self> {
        let values = sides.map(|it| it.each_run(peak_bytes));
        let mut figure = Self::new(gate, values, shared_bytes(sides)? / 8.0, 0.0)?;
        // The call that sets the peak may have been timed on one side only.
        if sides.iter().any(|it| it.row.untimed_for(Untimed::SampledOut) > 0) {
            figure.verdict = Verdict::Sampled;
        }
        Some(figure)
    }

    /// The bytes that pile up with each step, if some do on either side.
    pub fn growth(sides @ [base, new]: Sides, gate: Gate) -> Option<Self> {
        let is_traced = sides.iter().all(|it| it.side.merged.kernels.is_some());
        let each_step = sides.map(|it| it.each_run(|row| row.piled_up_bytes(is_traced)));
        let (shown, shared) = ([mean(&each_step[0])?, mean(&each_step[1])?], shared_bytes(sides)?);
        // The base is carried on for as long as the new side ran.
        let [before, now] = sides.map(|it| it.row.calls as f64 / it.row.processes());
        let calls = [before.max(now), now];
        // Events cannot tell a leak from what one call allocates for good, but that is in its growth.
        let [before, now] = [base.row.memory.as_ref()?, new.row.memory.as_ref()?]
            .map(|it| if is_traced { 0.0 } else { it.growth_bytes as f64 });
        let once = before.min(shown[0] * calls[0]) + (now - before).max(0.0);
        let rise = |at: usize, bytes: f64| (bytes * calls[at] - once).max(LEAST_GROWTH) + shared;
        let values = [0, 1].map(|at| each_step[at].iter().map(|&it| Some(rise(at, it?))).collect());
        let is_any = (0..2).any(|at| rise(at, shown[at]) > rise(at, 0.0));
        let figure = Self { shown, ..Self::new(gate, values, shared, 0.0)? };
        (is_any && (is_traced || new.is_outermost_step())).then_some(figure)
    }
}

impl By {
    /// As the table of that run gives it.
    pub fn time(self, row: &Function, clock: Basis) -> Option<f64> {
        let (all, total_ns) = (clock.all_calls(row)?, clock.estimate(row)?.total_ns);
        Some([all.mean_ns, total_ns, all.p95_ns, all.p99_ns][self as usize] as f64)
    }

    fn error(self, row: &Function, clock: Basis) -> Option<f64> {
        match self {
            Self::Mean => clock.error_of_mean(row),
            Self::Total => clock.error_of_total(row),
            Self::P95 => clock.error_of_percentile(row, 0.95),
            Self::P99 => clock.error_of_percentile(row, 0.99),
        }
    }

    /// A sum of the row's traced work, for all its calls, or else for one call or replay.
    pub fn work(self, row: &Function, sum: u64) -> Option<f64> {
        let parts = if self == Self::Total { row.traced_share() } else { row.traced_runs()? };
        (parts > 0.0).then(|| sum as f64 / parts)
    }
}

pub(super) fn peak_bytes(row: &Function) -> Option<f64> {
    Some(row.memory.as_ref()?.peak_bytes as f64)
}

/// The most that other threads' buffers added to a call. `None` if the sides' sources differ.
fn shared_bytes([base, new]: Sides) -> Option<f64> {
    let [base, new] = [base.row.memory.as_ref()?, new.row.memory.as_ref()?];
    let shared = [base, new].map(|it| if it.overlapped { it.growth_bytes as f64 } else { 0.0 });
    (base.source == new.source).then_some(shared[0].midpoint(shared[1]))
}
