//! The probes of `doctor --kernels`, whose process runs in the kernels mode.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use super::{
    costs::{BUILD, race},
    rig::{Answer, INNER, MIB, MS, OUTER, Rig, Unanswered, require, row},
};
use crate::{
    driver::{
        DriverError, StreamRef,
        cupti::Session,
        device,
        experiments::{DirectBuffer, Graph, Lab, in_short_lived_context},
    },
    record::tracing,
    registry::Site,
    report::{Launched, Report, render::units},
    source::records,
};

const AT_EXIT_NS: u64 = 300 * MS;
const TOO_MUCH: u64 = 1 << 42;

/// Taken before CUPTI starts, since some of its cost stays for good.
static BARE_COSTS: OnceLock<[f64; 2]> = OnceLock::new();

/// Starts the mode in the hardest way: late, and while other threads launch.
pub(super) fn start(rig: &Rig) -> Result<&'static Session, Unanswered> {
    if let Some(session) = records::session() {
        return Ok(session);
    }
    let bare = costs(rig, rig.stream)?;
    BARE_COSTS.get_or_init(|| bare);
    let is_over = AtomicBool::new(false);
    let launch = || -> Result<(), DriverError> {
        let (_current, own) = (rig.lab.context.enter()?, rig.lab.new_stream()?);
        while !is_over.load(Relaxed) {
            rig.lab.spin(own.as_ref(), 0)?;
        }
        own.as_ref().synchronize()
    };
    thread::scope(|scope| {
        let threads = [(); 2].map(|()| scope.spawn(launch));
        thread::sleep(Duration::from_millis(5));
        rig.timed(&OUTER, rig.stream, false, || thread::sleep(Duration::from_millis(5)));
        is_over.store(true, Relaxed);
        threads.into_iter().filter_map(|thread| thread.join().ok()).collect::<Result<(), _>>()
    })?;
    let session = records::session().ok_or_else(|| {
        Unanswered::Failed(tracing::why_unavailable().unwrap_or_default().to_owned())
    })?;
    whole(crate::snapshot())?;
    crate::reset();
    Ok(session)
}

/// The report, unless records are missing from it.
fn whole(report: Report) -> Result<Report, Unanswered> {
    match report.notes.iter().find(|note| note.kind.starts_with("kernels_")) {
        Some(note) => Err(Unanswered::Failed(note.text.clone())),
        None => Ok(report),
    }
}

fn work_of(report: &Report, site: &Site) -> Result<Launched, Unanswered> {
    Ok(row(report, site)?.launched.unwrap_or_default())
}

fn growth_of(report: &Report, site: &Site) -> Result<u64, Unanswered> {
    Ok(row(report, site)?.memory.as_ref().map_or(0, |memory| memory.growth_bytes))
}

/// A failure past 1% and 10 µs a kernel.
fn require_kernels(work: Launched, kernels: u64, true_ns: u64) -> Result<(), Unanswered> {
    let is_close = work.kernel_ns.abs_diff(true_ns) <= true_ns / 100 + 10_000 * kernels;
    require(work.kernels == kernels && is_close, || {
        let [found, truth] = [work.kernel_ns, true_ns].map(units::time);
        format!("{kernels} kernels of {truth} in all were seen as {} of {found}", work.kernels)
    })
}

pub(super) fn late_start(rig: &Rig) -> Answer {
    let Session { file, version, .. } = start(rig)?;
    Ok(format!("{} (version {version}) started while two threads were launching", file.display()))
}

pub(super) fn records(rig: &Rig) -> Answer {
    let (stream, buffer) = (rig.stream, DirectBuffer::new(MIB)?);
    rig.timed(&OUTER, stream, false, || {
        rig.lab.spin(stream, 50 * MS)?;
        rig.timed(&INNER, stream, false, || rig.lab.spin(stream, 10 * MS))?;
        buffer.fill()?;
        stream.synchronize()
    })?;
    let report = whole(crate::snapshot())?;
    let (outer, inner) = (work_of(&report, &OUTER)?, work_of(&report, &INNER)?);
    require_kernels(outer, 2, 60 * MS).and(require_kernels(inner, 1, 10 * MS))?;
    let Launched { memset_bytes, syncs, .. } = outer;
    require((memset_bytes, syncs) == (MIB, 1), || {
        format!("a fill of 1 MiB and a wait were seen as {memset_bytes} bytes and {syncs}")
    })?;
    let by_events = row(&report, &INNER)?.gpu.as_ref().map_or(0, |times| times.total_ns);
    let difference_us = (by_events as f64 - inner.kernel_ns as f64) / 1e3;
    Ok(format!(
        "kernels, a fill and a wait are in their spans; events add {difference_us:.1} µs to a kernel of 10 ms"
    ))
}

pub(super) fn allocations(rig: &Rig) -> Answer {
    let (stream, pooled_mib) = (rig.stream, if rig.pool().is_ok() { 4 } else { 0 });
    rig.timed(&OUTER, stream, true, || {
        let _held = DirectBuffer::new(32 * MIB)?;
        rig.timed(&INNER, stream, true, || {
            let _pooled =
                (pooled_mib > 0).then(|| stream.allocate(pooled_mib * MIB)).transpose()?;
            drop(DirectBuffer::new(TOO_MUCH));
            DirectBuffer::new(16 * MIB).map(drop)
        })
    })?;
    let report = crate::snapshot();
    for (site, true_mib) in [(&INNER, 16 + pooled_mib), (&OUTER, 48 + pooled_mib)] {
        let growth = growth_of(&report, site)?;
        require(growth == true_mib * MIB, || {
            format!("a growth of {true_mib} MiB measured {growth} bytes")
        })?;
    }
    let refused = Vec::from_iter(report.failed_allocations.iter().map(|it| it.bytes));
    require(refused == [TOO_MUCH], || format!("one refusal of 4 TiB was seen as {refused:?}"))?;
    Ok("nested growths of cuMemAlloc and the pool together are exact, and a refusal is seen"
        .to_owned())
}

/// A span that fills the gap between two kernels loses as much idle time as the clocks disagree.
pub(super) fn idle_time(rig: &Rig) -> Answer {
    let stream = rig.stream;
    rig.lab.spin(stream, MS).and_then(|()| stream.synchronize())?;
    rig.timed(&INNER, stream, false, || {
        thread::sleep(Duration::from_millis(30));
        rig.lab.spin(stream, MS)
    })?;
    let report = whole(crate::snapshot())?;
    let ns = report.gpus.iter().flat_map(|gpu| &gpu.idle_during).map(|it| it.ns).sum();
    require(ns >= 30 * MS - MS / 5, || {
        format!("a pause of 30 ms was idle for {}", units::time(ns))
    })?;
    Ok("the gap between two kernels is in the span that filled it".to_owned())
}

fn capture_in(site: &'static Site, rig: &Rig, stream: StreamRef<'_>) -> Result<Graph, DriverError> {
    Graph::capture(stream, || rig.timed(site, stream, false, || rig.lab.spin(stream, MS)))
}

pub(super) fn graphs(rig: &Rig) -> Answer {
    let stream = rig.stream;
    let graph = capture_in(&INNER, rig, stream)?.instantiate()?;
    rig.timed(&OUTER, stream, false, || (0..3).try_for_each(|_| graph.launch(stream)))?;
    drop(graph);
    let report = whole(crate::snapshot())?;
    for site in [&INNER, &OUTER] {
        require_kernels(work_of(&report, site)?, 3, 3 * MS)?;
    }
    Ok("a replayed node counts where it was captured, and where it was launched".to_owned())
}

/// Kernel time leaves out what overlaps on a stream. So branches must be said to have their own.
pub(super) fn overlap(rig: &Rig) -> Answer {
    let stream = rig.stream;
    let branch = Graph::capture(stream, || rig.lab.spin(stream, 10 * MS))?;
    let graph = branch.as_children(2)?.instantiate()?;
    rig.timed(&OUTER, stream, false, || graph.launch(stream))?;
    require_kernels(work_of(&whole(crate::snapshot())?, &OUTER)?, 2, 20 * MS)?;
    if device::compute_capability(rig.device)?.0 < 9 {
        return Ok("a graph's branches each count in full".to_owned());
    }
    let lab = Lab::new(rig.device, true)?;
    rig.timed(&INNER, stream, false, || (0..3).try_for_each(|_| lab.spin(stream, 10 * MS)))?;
    require_kernels(work_of(&whole(crate::snapshot())?, &INNER)?, 3, 30 * MS)?;
    Ok("a graph's branches each count in full, and a dependent kernel's wait does not".to_owned())
}

/// Late records are told from lost ones by the buffers that the launching thread has asked for.
pub(super) fn late_records(rig: &Rig) -> Answer {
    let other = rig.lab.new_stream()?;
    let graph = capture_in(&INNER, rig, other.as_ref())?.instantiate()?;
    let launch = || {
        let _current = rig.lab.context.enter()?;
        rig.lab.spin(other.as_ref(), 1_000 * MS).and_then(|()| graph.launch(other.as_ref()))
    };
    thread::scope(|scope| scope.spawn(launch).join()).unwrap_or(Ok(()))?;
    let own = || rig.timed(&OUTER, rig.stream, false, || rig.lab.spin(rig.stream, MS));
    let (launched, measured) = crate::measure(own);
    launched?;
    let lacking = crate::peek().unrecorded.map_or((0, 0), |it| (it.late, it.missing));
    let is_shared = records::session().is_some_and(|session| !session.has_thread_buffers);
    require(is_shared || lacking == (2, 0), || {
        format!("2 queued launches were {lacking:?} late and missing")
    })?;
    require_kernels(work_of(&whole(measured)?, &OUTER)?, 1, MS)?;
    require_kernels(whole(crate::snapshot())?.all_launched(), 3, 1_002 * MS)?;
    let whose = if is_shared { "shared" } else { "its thread's" };
    Ok(format!("each comes in the end, in {whose} buffers"))
}

/// Whose is a node in a child graph, or after `cuGraphExecUpdate`?
pub(super) fn changed_graphs(rig: &Rig) -> Answer {
    let stream = rig.stream;
    let owner = || -> Result<&str, Unanswered> {
        let report = whole(crate::snapshot())?;
        crate::reset();
        let has_it = |site| work_of(&report, site).is_ok_and(|work| work.kernels > 0);
        Ok(match (has_it(&INNER), has_it(&OUTER)) {
            (true, _) => "keeps the span that it was first captured in",
            (_, true) => "takes the span of the new capture",
            _ => "goes to the launching span alone",
        })
    };
    capture_in(&INNER, rig, stream)?.as_children(1)?.instantiate()?.launch(stream)?;
    let of_child = owner()?;
    let graph = capture_in(&INNER, rig, stream)?.instantiate()?;
    graph.update(&capture_in(&OUTER, rig, stream)?)?;
    graph.launch(stream)?;
    Ok(format!("a child graph's node {of_child}; an updated node {}", owner()?))
}

/// Libraries launch through the CUDA runtime, and may have ways of their own into the driver.
pub(super) fn cublas(rig: &Rig) -> Answer {
    let ([legacy, _], buffer) = (rig.lab.built_in_streams(), DirectBuffer::new(8 * MIB)?);
    let called = rig.timed(&OUTER, legacy, true, || buffer.multiply_with_cublas());
    let (name, status) =
        called.ok_or(Unanswered::Skipped("cuBLAS is not on the library path".to_owned()))?;
    if status != 0 {
        return Err(Unanswered::Skipped(format!(
            "{name} does not work here: it gave status {status}"
        )));
    }
    let report = whole(crate::snapshot())?;
    let [inside, all] =
        [work_of(&report, &OUTER)?, report.all_launched()].map(|work| work.operations());
    require(inside > 0 && inside == all, || {
        format!("{inside} of its {all} launches were tied to their span")
    })?;
    let growth = units::bytes(growth_of(&report, &OUTER)?);
    Ok(format!("{name}: each of {all} launches is in its span, and so are {growth} allocated"))
}

pub(super) fn ended_context(rig: &Rig) -> Answer {
    let fill = || DirectBuffer::new(MIB)?.fill();
    rig.timed(&OUTER, rig.stream, false, || in_short_lived_context(rig.device, fill))?;
    let filled = work_of(&whole(crate::snapshot())?, &OUTER)?.memset_bytes;
    require(filled == MIB, || format!("a fill of 1 MiB was seen as {filled} bytes"))?;
    Ok("a record still comes after its context has been destroyed".to_owned())
}

pub(super) fn second_subscriber(rig: &Rig) -> Answer {
    Ok(match start(rig)?.subscribe_again() {
        Ok(()) => "CUPTI accepts one".to_owned(),
        Err(error) => format!("it is refused: {error}"),
    })
}

/// The median nanoseconds of the host's time in a launch, and of an empty kernel's part in a graph's
/// replay, from its launch to its end.
fn costs(rig: &Rig, stream: StreamRef<'_>) -> Result<[f64; 2], DriverError> {
    const NODES: u32 = 32;
    let launch = || rig.lab.spin(stream, 0);
    let graph = Graph::capture(stream, || (0..NODES).try_for_each(|_| launch()))?.instantiate()?;
    let replay = || graph.launch(stream).and_then(|()| stream.synchronize());
    let [launch_ns, replay_ns] = race(stream, [&launch, &replay])?;
    Ok([launch_ns, replay_ns / f64::from(NODES)])
}

pub(super) fn launch_cost(rig: &Rig) -> Answer {
    let stream = start(rig).map(|_| rig.stream)?;
    let traced = rig.timed(&OUTER, stream, false, || costs(rig, stream))?;
    whole(crate::snapshot())?;
    crate::set_kernels(false);
    let all = [*BARE_COSTS.wait(), traced, costs(rig, stream)?];
    let line = |figure: usize| {
        let [bare, traced, after] = all.map(|costs| costs[figure] / 1e3);
        format!("{traced:.2} µs ({bare:.2} bare, {after:.2} after tracing)")
    };
    Ok(format!("a launch takes {}; a replayed node {}{BUILD}", line(0), line(1)))
}

/// The kernel is on another stream than its span, so no event waits for it.
pub(super) fn leave_work_in_flight(rig: &Rig) -> Answer {
    let ([legacy, _], other) = (rig.lab.built_in_streams(), rig.lab.new_stream()?);
    rig.timed(&OUTER, legacy, false, || rig.lab.spin(other.as_ref(), AT_EXIT_NS))?;
    std::mem::forget(other);
    Ok(String::new())
}

pub(super) fn judge_exit(report: Report) -> Answer {
    require_kernels(work_of(&whole(report)?, &OUTER)?, 1, AT_EXIT_NS)?;
    Ok("a kernel that was running at exit has its record".to_owned())
}
