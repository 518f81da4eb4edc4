//! What spans, and the driver calls behind them, cost on this machine.

use std::time::Instant;

use super::rig::{Answer, INNER, MIB, MS, OUTER, Rig, Unanswered, row};
use crate::driver::{DriverError, Relaxed, StreamRef};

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

pub(super) fn pool_calls(rig: &Rig) -> Answer {
    let (pool, relaxed) = (rig.pool()?, Relaxed::new()?);
    let read = || pool.used_high(&relaxed).map(drop);
    let (lower, relax) = (|| pool.restart_used_high(&relaxed), || Relaxed::new().map(drop));
    let [read, lower, relax] = race(rig.stream, [&read, &lower, &relax])?;
    Ok(format!(
        "{read:.0} ns to read the mark, {lower:.0} ns to lower it, {relax:.0} ns to relax the capture mode and restore it"
    ))
}

pub(super) fn record_on_the_gpu(rig: &Rig) -> Answer {
    let events = (0..=CALLS).map(|_| rig.lab.new_event()).collect::<Result<Vec<_>, _>>()?;
    rig.lab.spin(rig.stream, 100 * MS)?;
    events.iter().try_for_each(|event| rig.stream.record_bare(event))?;
    rig.stream.synchronize()?;
    let ns = events[CALLS as usize].since(&events[0], &Relaxed::new()?)?;
    let ns =
        ns.ok_or_else(|| Unanswered::Failed("the events were not done after a wait".to_owned()))?;
    let us = ns as f64 / 1e3 / f64::from(CALLS);
    Ok(format!("each record takes {us:.2} µs of the stream's time"))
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
