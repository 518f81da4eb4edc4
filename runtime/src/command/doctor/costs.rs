//! What spans, and the driver calls behind them, cost on this machine.

use std::time::Instant;

use super::rig::{Answer, INNER, MIB, MS, OUTER, Rig, Unanswered, row};
use crate::driver::{DriverError, Relaxed, StreamRef};

const ROUNDS: usize = 15;
/// Few enough that a stream's queue does not fill.
const CALLS: u32 = 256;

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
    let (pool, stream, relaxed) = (rig.pool()?, rig.lab.new_stream()?, Relaxed::new()?);
    let [read, lower, relax] = race(
        stream.as_ref(),
        [&|| pool.used_high(&relaxed).map(drop), &|| pool.restart_used_high(&relaxed), &|| {
            Relaxed::new().map(drop)
        }],
    )?;
    Ok(format!(
        "{read:.0} ns to read the mark, {lower:.0} ns to lower it, {relax:.0} ns to relax the capture mode and restore it"
    ))
}

pub(super) fn record_on_the_gpu(rig: &Rig) -> Answer {
    let stream = rig.lab.new_stream()?;
    let events = (0..=CALLS).map(|_| rig.lab.new_event()).collect::<Result<Vec<_>, _>>()?;
    rig.lab.spin(stream.as_ref(), 100 * MS)?;
    events.iter().try_for_each(|event| stream.as_ref().record_bare(event))?;
    stream.as_ref().synchronize()?;
    let ns = events[CALLS as usize].since(&events[0], &Relaxed::new()?)?;
    let ns =
        ns.ok_or_else(|| Unanswered::Failed("the events were not done after a wait".to_owned()))?;
    Ok(format!(
        "each record takes {:.2} µs of the stream's time",
        ns as f64 / 1e3 / f64::from(CALLS)
    ))
}

pub(super) fn span(rig: &Rig) -> Answer {
    let stream = rig.lab.new_stream()?;
    let stream = stream.as_ref();
    let _in_use = rig.pool().ok().map(|_| stream.allocate(MIB)).transpose()?;
    let events = (0..4).map(|_| rig.lab.new_event()).collect::<Result<Vec<_>, _>>()?;
    events.iter().try_for_each(|event| stream.record_bare(event))?;
    let relaxed = Relaxed::new()?;
    let floor = || {
        stream.record_bare(&events[0])?;
        stream.record_bare(&events[1])?;
        events[3].since(&events[2], &relaxed).map(drop)
    };
    let [floor, time_only, with_peaks] = race(
        stream,
        [&floor, &|| rig.timed(&INNER, stream, false, || Ok(())), &|| {
            rig.timed(&OUTER, stream, true, || Ok(()))
        }],
    )?;
    // A span that met errors did less than its work.
    row(&crate::snapshot(), &OUTER)?;
    let build = if cfg!(debug_assertions) { " (in a debug build)" } else { "" };
    Ok(format!(
        "{:.2} × the floor of {:.2} µs, and {:.2} × with memory peaks{build}",
        time_only / floor,
        floor / 1e3,
        with_peaks / floor
    ))
}
