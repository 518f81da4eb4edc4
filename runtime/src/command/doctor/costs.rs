//! What spans, and the driver calls behind them, cost on this machine.

use std::time::Instant;

use super::rig::{Answer, INNER, MIB, MS, OUTER, Rig, require, row};
use crate::driver::{DriverError, Relaxed, StreamRef};
use crate::source::costs::AFTER_KERNEL_TENTHS;

const ROUNDS: usize = 15;
/// Few enough that a stream's queue does not fill.
const CALLS: u32 = 256;

pub(super) const BUILD: &str = if cfg!(debug_assertions) { " (in a debug build)" } else { "" };

type Work<'a> = &'a dyn Fn() -> Result<(), DriverError>;

/// The median nanoseconds of a call to each, over interleaved rounds.
pub(super) fn race<const N: usize>(
    stream: StreamRef<'_>,
    contenders: [Work<'_>; N],
) -> Result<[f64; N], DriverError> {
    let mut rounds: [[f64; ROUNDS]; N] = [[0.0; ROUNDS]; N];
    for round in 0..ROUNDS {
        for (work, times) in contenders.iter().zip(&mut rounds) {
            stream.synchronize()?;
            let start = Instant::now();
            (0..CALLS).try_for_each(|_| work())?;
            times[round] = start.elapsed().as_nanos() as f64 / f64::from(CALLS);
        }
    }
    Ok(rounds.map(|mut times| *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1))
}

/// The runtime measures a record that follows a record, and works out from it one that follows a kernel.
pub(super) fn record_on_the_gpu(rig: &Rig) -> Answer {
    let event = rig.lab.new_event()?;
    let kernel_with = |records: usize| {
        rig.lab.spin(rig.stream, 10_000)?;
        (0..records).try_for_each(|_| rig.stream.record_bare(&event))
    };
    // Another process on the GPU can stretch one attempt.
    let mut least_us: [f64; 3] = [f64::MAX; 3];
    for records in [0, 1, 2].repeat(3) {
        rig.lab.spin(rig.stream, 50 * MS)?;
        let ns = rig.between_events(|| (0..CALLS).try_for_each(|_| kernel_with(records)))?;
        least_us[records] = least_us[records].min(ns as f64 / 1e3 / f64::from(CALLS));
    }
    let [first, further] = [1, 2].map(|at| (least_us[at] - least_us[at - 1]).max(0.0));
    let text = format!(
        "a record takes the stream {first:.2} µs after a kernel, and {further:.2} µs after a record"
    );
    let assumed = further * AFTER_KERNEL_TENTHS as f64 / 10.0;
    require((first - assumed).abs() <= assumed / 2.0 + 0.5, || {
        format!("{text}. Overheads and budgets take the first to be {assumed:.2} µs")
    })?;
    Ok(text)
}

pub(super) fn span(rig: &Rig) -> Answer {
    let stream = rig.stream;
    let _in_use = rig.pool().ok().map(|_| stream.allocate(MIB)).transpose()?;
    let events = (0..4).map(|_| rig.lab.new_event()).collect::<Result<Vec<_>, _>>()?;
    events.iter().try_for_each(|event| stream.record_bare(event))?;
    let relaxed = Relaxed::new()?;
    let floor = || {
        stream.record_bare(&events[0])?;
        stream.record_bare(&events[1])?;
        events[3].since(&events[2], &relaxed).map(drop)
    };
    let time_only = || rig.timed(&INNER, stream, false, || Ok(()));
    let with_peaks = || rig.timed(&OUTER, stream, true, || Ok(()));
    let [floor, time_only, with_peaks] = race(stream, [&floor, &time_only, &with_peaks])?;
    // A span that met errors did less than its work.
    row(&crate::snapshot(), &OUTER)?;
    let [time_only, with_peaks, us] = [time_only / floor, with_peaks / floor, floor / 1e3];
    Ok(format!(
        "{time_only:.2} × the floor of {us:.2} µs, and {with_peaks:.2} × with memory peaks{BUILD}"
    ))
}
