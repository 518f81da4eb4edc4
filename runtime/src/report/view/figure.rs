//! Each figure that is shown or sorted by: its heading, its unit and its value.

use super::{Cut, Row, View};
use crate::report::basis::Estimate;
use crate::report::paths::Path;
use crate::report::{Basis, Function, Launched, Memory, Times, Untimed, Work};

/// A smaller error is not shown.
const SHOWN_ERROR: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Figure {
    Device,
    Calls,
    /// Those that the kernel figures cover, where only a part of the run was traced.
    TracedCalls,
    Untimed,
    Total(Basis),
    /// That of the total, if it is worth showing.
    Error(Basis),
    Share(Basis),
    SelfTime(Basis),
    Mean(Basis),
    P95(Basis),
    Max(Basis),
    Launches,
    Busy,
    Peak,
    Growth,
    Retained,
    Held,
    HeldAtPeak,
    Growing,
    Flops,
    Bandwidth,
    ShareOfPeakBandwidth,
}

/// A figure's value, with its unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Value {
    Count(u64),
    Time(u64),
    Share(f64),
    /// A share that is only good to a whole percent.
    RoughShare(f64),
    /// A share, which is infinite if too few calls were timed to tell.
    PlusOrMinus(f64),
    Bytes(u64),
    AtLeastBytes(u64),
    Change(i64),
    /// An amount for each second, and how much of it the heading's unit is.
    Rate(f64, f64),
}

/// What a line of a table is about.
#[derive(Clone, Copy)]
pub(crate) enum Line<'a> {
    Row(&'a Row<'a>),
    Path(&'a Path<'a>),
    Cut(&'a Cut),
    OutsideSpans(Launched),
}

impl Figure {
    /// In a table that is about one basis, that one's figures need no word for it.
    pub fn heading(self, view: &View, table: Option<Basis>) -> String {
        let named = |basis: Basis, word: &str| match table == Some(basis) {
            true => word.to_owned(),
            false => format!("{} {word}", view.name_of(basis)),
        };
        let heading = match self {
            Self::Total(basis) if view.basis == Basis::Kernel && basis != Basis::Host => {
                return format!("{} time", view.name_of(basis));
            }
            Self::Total(basis) => return format!("{} total", basis.name()),
            Self::SelfTime(basis) => return named(basis, "self"),
            Self::Mean(basis) => return named(basis, "mean"),
            Self::P95(basis) => return named(basis, "p95"),
            Self::Max(basis) => return named(basis, "max"),
            Self::Device => "device",
            Self::Calls => "calls",
            Self::TracedCalls => "traced",
            Self::Untimed => "untimed",
            Self::Error(_) => "error",
            Self::Share(_) => "share",
            Self::Launches => "launches",
            Self::Busy => "busy",
            Self::Peak => "peak mem",
            Self::Growth => "growth",
            Self::Retained => "retained",
            Self::Held => "held",
            Self::HeldAtPeak => "held at peak",
            Self::Growing => "growing a step",
            Self::Flops => "TFLOP/s",
            Self::Bandwidth => "GB/s",
            Self::ShareOfPeakBandwidth => "of peak",
        };
        heading.to_owned()
    }

    /// `None` where it was not measured, or does not apply.
    pub fn value(self, view: &View, line: Line) -> Option<Value> {
        let row = || if let Line::Row(row) = line { Some(row.function) } else { None };
        // A file may give only the count and the total.
        let spread = |basis: Basis, figure: fn(Times) -> u64| {
            let times = basis.all_calls(row()?).filter(|it| it.max_ns > 0 || it.total_ns == 0);
            Some(Value::Time(figure(times?)))
        };
        let memory =
            |figure: fn(&Memory) -> u64| Some(Value::of_memory(row()?.memory.as_ref()?, figure));
        Some(match self {
            Self::Device => {
                Value::Count(line.function()?.device.filter(|_| view.has_several_devices)?.into())
            }
            Self::Calls => Value::Count(line.calls()?),
            Self::TracedCalls => {
                Value::Count(row()?.traced.filter(|_| view.is_partly_traced())?.calls)
            }
            Self::Untimed => {
                Value::Count(Some(row()?.untimed_on_its_clock()).filter(|&it| it > 0)?)
            }
            Self::Total(basis) => Value::Time(line.times(basis).0?),
            Self::Error(basis) => {
                Value::PlusOrMinus(line.error(basis).filter(|&it| it > SHOWN_ERROR)?)
            }
            Self::Share(basis) => Value::Share(view.share(basis, line.times(basis).0?)?),
            Self::SelfTime(basis) => Value::Time(line.times(basis).1?),
            Self::Mean(basis) => Value::Time(basis.all_calls(row()?)?.mean_ns),
            Self::P95(basis) => spread(basis, |times| times.p95_ns)?,
            Self::Max(basis) => spread(basis, |times| times.max_ns)?,
            Self::Launches => Value::Count(line.launched()?.kernels),
            Self::Busy => Value::RoughShare(busy(row().filter(|_| !view.lacks_records)?)?),
            Self::Peak => memory(|memory| memory.peak_bytes)?,
            Self::Growth => memory(|memory| memory.growth_bytes)?,
            Self::Retained => Value::Change(row()?.memory.as_ref()?.retained_bytes),
            Self::Held => Value::Bytes(row()?.held_bytes?),
            Self::HeldAtPeak => Value::Bytes(row()?.held_at_peak_bytes?),
            Self::Growing => Value::Bytes(row()?.growing_bytes?),
            Self::Flops => Value::Rate(rates(row()?)[0]?, 1e12),
            Self::Bandwidth => Value::Rate(rates(row()?)[1]?, 1e9),
            Self::ShareOfPeakBandwidth => {
                let peak = view.of_device(row()?.device, |device| device.peak_bytes_per_s)?;
                Value::RoughShare(rates(row()?)[1]? / peak as f64)
            }
        })
    }
}

/// The flops and the bytes for each second of kernel time, or else of the GPU time that is shown.
fn rates(row: &Function) -> [Option<f64>; 2] {
    // In an older report, the timed calls' work is that of the kernels if every call was timed.
    let is_whole = row.untimed.is_empty() && row.traced.is_none();
    let gain = row.gpu.as_ref().map_or(1.0, |it| {
        let shown_ns = it.total_ns.saturating_sub(it.startup_ns).saturating_sub(it.overhead_ns);
        it.total_ns.max(1) as f64 / shown_ns.max(1) as f64
    });
    let flops = (row.launched_flops, row.flops, row.flops_per_s);
    [flops, (row.launched_bytes, row.bytes, row.bytes_per_s)].map(|(launched, timed, rate)| {
        let amount = launched.or(timed.filter(|_| is_whole).map(|work| work.amount));
        row.over_kernel_time(amount).map_or(rate.map(|rate| rate * gain), Work::per_second)
    })
}

/// The share of a row's time for which its work was running. Captured calls have none, since their
/// work ran in replays, and nor have calls that overlap each other or whose time is not known.
fn busy(row: &Function) -> Option<f64> {
    let (busy_ns, elapsed_ns) = (row.busy_ns?, row.traced()?.elapsed_ns);
    let is_known = row.traced.is_some() || Basis::clock_of(row).error(row) != Some(f64::INFINITY);
    let is_captured = row.untimed_for(Untimed::Captured) > 0;
    let applies = is_known && !is_captured && !row.concurrent && !row.launched?.is_empty();
    (applies && elapsed_ns > 0).then(|| busy_ns as f64 / elapsed_ns.max(busy_ns) as f64)
}

impl Value {
    pub fn of_memory(memory: &Memory, figure: fn(&Memory) -> u64) -> Self {
        let unit = if memory.is_lower_bound() { Self::AtLeastBytes } else { Self::Bytes };
        unit(figure(memory))
    }

    /// In nanoseconds, bytes, or as a fraction, for sorting.
    pub fn number(self) -> f64 {
        match self {
            Self::Count(it) | Self::Time(it) | Self::Bytes(it) | Self::AtLeastBytes(it) => {
                it as f64
            }
            Self::Share(it) | Self::RoughShare(it) | Self::PlusOrMinus(it) | Self::Rate(it, _) => {
                it
            }
            Self::Change(it) => it as f64,
        }
    }

    /// The same number with every digit, for programs.
    pub fn exact(self) -> String {
        match self {
            Self::Count(it) | Self::Time(it) | Self::Bytes(it) | Self::AtLeastBytes(it) => {
                it.to_string()
            }
            Self::Change(it) => it.to_string(),
            _ => self.number().to_string(),
        }
    }
}

impl<'a> Line<'a> {
    fn function(self) -> Option<&'a Function> {
        match self {
            Self::Row(row) => Some(row.function),
            Self::Path(path) => Some(path.function),
            Self::Cut(_) | Self::OutsideSpans(_) => None,
        }
    }

    fn calls(self) -> Option<u64> {
        match self {
            Self::Row(row) => Some(row.function.calls),
            Self::Path(path) => Some(path.node.calls),
            Self::Cut(cut) => Some(cut.calls),
            Self::OutsideSpans(_) => None,
        }
    }

    fn launched(self) -> Option<Launched> {
        match self {
            Self::Row(row) => row.function.launched,
            Self::OutsideSpans(work) => Some(work),
            Self::Path(_) | Self::Cut(_) => None,
        }
    }

    fn estimate(self, basis: Basis) -> Option<Estimate> {
        match self {
            Self::Row(row) => row.estimate(basis),
            Self::Path(path) => path.estimate(basis),
            Self::Cut(_) | Self::OutsideSpans(_) => None,
        }
    }

    /// A line without stream time has that of its host time.
    pub fn error(self, basis: Basis) -> Option<f64> {
        let on_host = self.estimate(Basis::Host).filter(|_| basis == Basis::Stream);
        self.estimate(basis).or(on_host)?.error
    }

    /// The total and the self time.
    fn times(self, basis: Basis) -> (Option<u64>, Option<u64>) {
        match self {
            Self::Cut(cut) if cut.basis == basis => (cut.total_ns, Some(cut.self_ns)),
            Self::OutsideSpans(work) if basis == Basis::Kernel => {
                (Some(work.kernel_ns), Some(work.kernel_ns))
            }
            _ => self.estimate(basis).map_or((None, None), |it| (Some(it.total_ns), it.self_ns)),
        }
    }
}
