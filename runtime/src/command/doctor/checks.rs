//! What true figures and an unharmed program depend on, without the kernels mode.

use std::{mem::ManuallyDrop, thread};

use super::rig::{Answer, INNER, MIB, MS, OUTER, Rig, Unanswered, require, row};
use crate::{
    Report,
    driver::{
        DriverError, Hold, OwnedStream, Relaxed, StreamRef, device,
        experiments::{Graph, Lab},
    },
    machine,
    report::{Function, Times, Untimed},
};

const OLDEST_DRIVER: (u32, u32) = (11, 8);
/// Queued first, so that the host is far ahead and the stream never waits for it.
const HEAD_START_NS: u64 = 100 * MS;
const AT_EXIT_NS: u64 = 300 * MS;

pub(super) fn driver(checked: u32) -> Answer {
    let (major, minor) = device::driver_version()?;
    require((major, minor) >= OLDEST_DRIVER, || {
        format!("CUDA {major}.{minor} is older than 11.8")
    })?;
    let mut text = format!("CUDA {major}.{minor}");
    for index in 0..device::count()? {
        let device = machine::describe_device(index)?;
        let ((major, minor), gib) =
            (device.compute_capability, device.total_bytes as f64 / f64::from(1 << 30));
        let mark = if index == checked { ", checked below" } else { "" };
        text += &format!("; {index}: {} (sm_{major}{minor}, {gib:.1} GiB{mark})", device.name);
    }
    Ok(text)
}

/// Spans let go of a primary context that they have not used for a while, and keep its events.
pub(super) fn contexts(device: u32) -> Answer {
    let retain = || Lab::retain(device);
    let (of_program, hold) = (retain()?, Hold::of(retain()?));
    let pool = hold.pool();
    drop(pool.create()?);
    hold.rest();
    if !pool.is_resting() {
        return Err(Unanswered::Skipped("contexts have ids only from CUDA 12.0".to_owned()));
    }
    let hold = Hold::of(retain()?);
    let is_new =
        || Unanswered::Failed("a context that stayed active was taken for a new one".to_owned());
    let (pair, _) = pool.take().ok_or_else(is_new)?;
    OwnedStream::new(pair.start.context())?.as_ref().record_bare(&pair.start)?;
    drop(pair);
    hold.rest();
    drop(of_program);
    // If the check fails, this has events that are dead and must not be destroyed.
    let hold = ManuallyDrop::new(Hold::of(retain()?));
    require(hold.pool().counts().1 == 0, || "a new context has its predecessor's id".to_owned())?;
    drop(ManuallyDrop::into_inner(hold));
    Ok("events outlive a release while the context does, and a new context has a new id".to_owned())
}

pub(super) fn kernel_times(rig: &Rig) -> Answer {
    let [legacy, per_thread] = rig.lab.built_in_streams();
    let kinds = [("a created", rig.stream), ("the legacy", legacy), ("the per-thread", per_thread)];
    let mut worst_ns: u64 = 0;
    for (kind, stream) in kinds {
        // Another process on the GPU can stretch one attempt.
        let attempt = || time_kernels(rig, stream);
        let error_ns = attempt().or_else(|_| attempt()).or_else(|_| attempt());
        worst_ns = worst_ns.max(error_ns.map_err(|why| match why {
            Unanswered::Failed(why) => Unanswered::Failed(format!("on {kind} stream, {why}")),
            skipped => skipped,
        })?);
    }
    Ok(format!(
        "kernels of 1 to 10 ms on three kinds of stream are off by {:.1} µs at most",
        worst_ns as f64 / 1e3
    ))
}

/// The largest error.
fn time_kernels(rig: &Rig, stream: StreamRef<'_>) -> Result<u64, Unanswered> {
    crate::reset();
    rig.lab.spin(stream, HEAD_START_NS)?;
    rig.timed(&OUTER, stream, false, || {
        rig.lab.spin(stream, 4 * MS)?;
        [MS, 5 * MS]
            .into_iter()
            .try_for_each(|ns| rig.timed(&INNER, stream, false, || rig.lab.spin(stream, ns)))
    })?;
    let report = crate::snapshot();
    let (outer, inner) = (gpu_times(row(&report, &OUTER)?)?, gpu_times(row(&report, &INNER)?)?);
    let figures = [
        (inner.min_ns, MS),
        (inner.max_ns, 5 * MS),
        (outer.self_ns, 4 * MS),
        (outer.total_ns, 10 * MS),
    ];
    figures
        .into_iter()
        .try_fold(0, |worst, (measured, truth)| Ok(error_of(measured, truth)?.max(worst)))
}

pub(super) fn gpu_times(row: &Function) -> Result<&Times, Unanswered> {
    row.gpu
        .as_ref()
        .ok_or_else(|| Unanswered::Failed(format!("a span got no GPU time: {:?}", row.untimed)))
}

/// A failure past 1% and 10 µs.
pub(super) fn error_of(measured_ns: u64, true_ns: u64) -> Result<u64, Unanswered> {
    let error_ns = measured_ns.abs_diff(true_ns);
    require(error_ns <= true_ns / 100 + 10_000, || {
        format!("{} ms of kernels measured {:.3} ms", true_ns / MS, measured_ns as f64 / 1e6)
    })?;
    Ok(error_ns)
}

pub(super) fn nested_peaks(rig: &Rig) -> Answer {
    rig.pool()?;
    let stream = rig.stream;
    drop(stream.allocate(128 * MIB)?);
    stream.synchronize()?;
    let _kept = rig.timed(&OUTER, stream, true, || {
        let kept = stream.allocate(8 * MIB)?;
        rig.timed(&INNER, stream, true, || stream.allocate(32 * MIB).map(drop))?;
        // After this the free is out of the figure, whenever it is that it leaves.
        stream.synchronize().map(|()| kept)
    })?;
    let report = crate::snapshot();
    let [outer, inner] = [row(&report, &OUTER)?, row(&report, &INNER)?]
        .map(|row| row.memory.clone().unwrap_or_default());
    for (what, measured, true_mib) in [
        ("the inner growth", i128::from(inner.growth_bytes), 32),
        ("the inner peak", i128::from(inner.peak_bytes), 40),
        ("the outer peak", i128::from(outer.peak_bytes), 40),
        ("what was retained", i128::from(outer.retained_bytes), 8),
    ] {
        require(measured == true_mib * i128::from(MIB), || {
            format!("{what} is {true_mib} MiB, but measured {measured} bytes")
        })?;
    }
    Ok("exact, with a freed buffer seen and an earlier, higher peak left out".to_owned())
}

/// When does a free on a busy stream leave the pool's figure?
pub(super) fn free(rig: &Rig) -> Answer {
    let (pool, relaxed, buffer) = (rig.pool()?, Relaxed::new()?, rig.stream.allocate(8 * MIB)?);
    let with_buffer = pool.used(&relaxed)?;
    rig.lab.spin(rig.stream, HEAD_START_NS)?;
    drop(buffer);
    let is_late = pool.used(&relaxed)? >= with_buffer;
    rig.stream.synchronize()?;
    let when = if is_late { "late, so peaks and retained bytes can read high" } else { "at once" };
    Ok(format!("a free leaves the pool's figure {when}"))
}

pub(super) fn capture(rig: &Rig) -> Answer {
    /// Enough that events are read, and the pool is asked, during the capture.
    const CALLS: u64 = 150;
    let other = rig.lab.new_stream()?;
    let (capturing, other) = (rig.stream, other.as_ref());
    let beside = || -> Result<(), DriverError> {
        let _current = rig.lab.context.enter()?;
        (0..CALLS).try_for_each(|_| rig.timed(&INNER, other, true, || rig.lab.spin(other, 1_000)))
    };
    let graph = Graph::capture(capturing, || {
        rig.timed(&OUTER, capturing, true, || rig.lab.spin(capturing, 1_000))?;
        let elsewhere = thread::scope(|scope| scope.spawn(beside).join());
        beside().and(elsewhere.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let broken = |error| Unanswered::Failed(format!("spans broke a capture: {error}"));
    let nodes = graph.map_err(broken)?.node_count()?;
    require(nodes == 1, || format!("a graph of one kernel has {nodes} nodes"))?;
    let report = crate::snapshot();
    let (captured, beside) = (row(&report, &OUTER)?, row(&report, &INNER)?);
    require(captured.untimed.contains_key(Untimed::Captured.key()), || {
        format!("a call under capture was not counted as such: {:?}", captured.untimed)
    })?;
    require(beside.untimed.is_empty(), || {
        format!("calls beside a capture went untimed: {:?}", beside.untimed)
    })?;
    Ok("a global capture survives spans on its own thread and on another".to_owned())
}

/// The program's stream and context are then dropped, and its process ends. See [`judge_exit`].
pub(super) fn leave_work_in_flight(rig: &Rig) -> Answer {
    rig.lab.spin(rig.stream, HEAD_START_NS)?;
    rig.timed(&OUTER, rig.stream, false, || rig.lab.spin(rig.stream, AT_EXIT_NS))?;
    Ok(String::new())
}

pub(super) fn judge_exit(report: Report) -> Answer {
    error_of(gpu_times(row(&report, &OUTER)?)?.total_ns, AT_EXIT_NS)?;
    Ok("an exit handler can read events that were still pending".to_owned())
}
