//! The probes of `doctor --kernels`, whose process runs in the kernels mode.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use super::{
    checks::{error_of, gpu_times},
    costs::{BUILD, race},
    rig::{Answer, INNER, MIB, MS, OUTER, Rig, Unanswered, require, row},
};
use crate::{
    driver::{
        DriverError, Relaxed as RelaxedCapture, StreamRef,
        cupti::Session,
        device,
        experiments::{DirectBuffer, Graph, Lab, in_short_lived_context, mappable_memory},
        levels,
    },
    record::tracing,
    registry::Site,
    report::{Launched, Report, launched::Unrecorded, render::units},
    source::records,
    sync::{LOCK_LIMIT, poll},
};

const AT_EXIT_NS: u64 = 300 * MS;
const TOO_MUCH: u64 = 1 << 42;
const PAUSE: Duration = Duration::from_millis(5);

/// Taken before CUPTI starts, since some of its cost stays for good.
static BARE_COSTS: OnceLock<[f64; 2]> = OnceLock::new();

/// Runs `work` while two other threads, each with its number and a stream, keep doing `repeated`.
fn beside_threads<T>(
    rig: &Rig,
    repeated: impl Fn(usize, StreamRef<'_>) -> Result<(), DriverError> + Sync,
    work: impl FnOnce() -> T,
) -> Result<T, DriverError> {
    let is_over = AtomicBool::new(false);
    let repeat = |number: usize| {
        let (_current, own) = (rig.lab.context.enter()?, rig.lab.new_stream()?);
        while !is_over.load(Relaxed) {
            repeated(number, own.as_ref())?;
        }
        own.as_ref().synchronize()
    };
    thread::scope(|scope| {
        let threads = [0, 1].map(|number| scope.spawn(move || repeat(number)));
        thread::sleep(PAUSE);
        let value = work();
        is_over.store(true, Relaxed);
        threads.into_iter().try_for_each(|thread| thread.join().unwrap_or(Ok(()))).map(|()| value)
    })
}

/// Starts the mode in the hardest way that is allowed: late, and while other threads launch.
pub(super) fn start(rig: &Rig) -> Result<&'static Session, Unanswered> {
    if let Some(session) = records::session() {
        return Ok(session);
    }
    let bare = costs(rig)?;
    BARE_COSTS.get_or_init(|| bare);
    let first_call = || rig.timed(&OUTER, rig.stream, false, || thread::sleep(PAUSE));
    beside_threads(rig, |_, own| rig.lab.spin(own, 0), first_call)?;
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
    let by_events_ns = rig.timed(&OUTER, stream, false, || {
        rig.lab.spin(stream, 100 * MS).and_then(|()| buffer.fill())?;
        rig.between_events(|| rig.timed(&INNER, stream, false, || rig.lab.spin(stream, 10 * MS)))
    })?;
    let report = whole(crate::snapshot())?;
    let (outer, inner) = (work_of(&report, &OUTER)?, work_of(&report, &INNER)?);
    require_kernels(outer, 2, 110 * MS).and(require_kernels(inner, 1, 10 * MS))?;
    let Launched { memset_bytes, syncs, .. } = outer;
    require((memset_bytes, syncs) == (MIB, 1), || {
        format!("a fill of 1 MiB and a wait were seen as {memset_bytes} bytes and {syncs}")
    })?;
    let error = units::time(error_of(gpu_times(row(&report, &INNER)?)?.total_ns, by_events_ns)?);
    Ok(format!(
        "kernels, a fill and a wait are in their spans, and a stream time is {error} from that by events"
    ))
}

/// A refusal has the device's figures as they were read inside its callback.
pub(super) fn allocations(rig: &Rig) -> Answer {
    let (stream, pooled) = (rig.stream, if rig.pool().is_ok() { 4 * MIB } else { 0 });
    let from_pool = || (pooled > 0).then(|| stream.allocate(pooled)).transpose();
    let graph = Graph::capture(stream, || from_pool().map(drop))?.instantiate()?;
    graph.launch(stream).and_then(|()| stream.synchronize())?;
    // Not every device has virtual memory.
    let created = mappable_memory(rig.device, 64 * MIB).ok();
    let read = || levels::read(rig.device, || rig.pool().ok(), &RelaxedCapture::new()?);
    // The driver gives the graphs' idle memory back before it refuses.
    let of_graphs = read()?.graph_bytes;
    let outside = rig.timed(&OUTER, stream, true, || {
        let _held = DirectBuffer::new(32 * MIB)?;
        rig.timed(&INNER, stream, true, || {
            let _held =
                (from_pool()?, DirectBuffer::new(16 * MIB)?, DirectBuffer::new(TOO_MUCH).ok());
            read()
        })
    })?;
    let report = crate::snapshot();
    let [refusal] = &report.failed_allocations[..] else {
        return Err(Unanswered::Failed("one refusal of 4 TiB was not seen once".to_owned()));
    };
    let spare = refusal.reserved_bytes.map(|bytes| bytes.saturating_sub(refusal.in_use_bytes));
    for (what, measured, truth) in [
        ("the inner growth", Some(growth_of(&report, &INNER)?), 16 * MIB + pooled),
        ("the outer growth", Some(growth_of(&report, &OUTER)?), 48 * MIB + pooled),
        ("a refused size", Some(refusal.bytes), TOO_MUCH),
        ("the memory of cuMemCreate", refusal.mapped_bytes, created.map_or(0, |_| 64 * MIB)),
        ("the memory of graphs", Some(of_graphs), of_graphs.max(pooled)),
        ("the same at a refusal", refusal.graph_bytes, outside.graph_bytes),
        ("the pool's spare memory", spare, outside.pool_reserved_bytes - outside.pool_used_bytes),
    ] {
        let seen = || measured.map_or("nothing".to_owned(), units::count);
        require(measured == Some(truth), || {
            format!("{what} is {truth} bytes, but measured {}", seen())
        })?;
    }
    require(refusal.device_bytes >= refusal.reserved_bytes, || {
        "a callback read too little on the device".to_owned()
    })?;
    Ok("nested growths, cuMemCreate and a refusal are exact, and so are readings in a callback"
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

/// Late records are told from lost ones by the buffers that the launching thread has asked for. Its
/// first take only a few records, so an unfinished kernel cannot hold back all that came before it.
pub(super) fn late_records(rig: &Rig) -> Answer {
    const EARLIER: u64 = 64;
    let other = rig.lab.new_stream()?;
    let graph = capture_in(&INNER, rig, other.as_ref())?.instantiate()?;
    let launch = || {
        let (_current, other) = (rig.lab.context.enter()?, other.as_ref());
        (0..EARLIER).try_for_each(|_| rig.lab.spin(other, 0)).and_then(|()| other.synchronize())?;
        rig.lab.spin(other, 1_000 * MS).and_then(|()| graph.launch(other))
    };
    thread::scope(|scope| scope.spawn(launch).join()).unwrap_or(Ok(()))?;
    let own = || rig.timed(&OUTER, rig.stream, false, || rig.lab.spin(rig.stream, MS));
    let (launched, measured) = crate::measure(own);
    launched?;
    let Unrecorded { late, missing, .. } = crate::peek().unrecorded.unwrap_or_default();
    let is_shared = !start(rig)?.has_thread_buffers;
    require(is_shared || late >= 2 && missing == 0, || {
        format!("with 2 launches queued, {late} were late and {missing} missing")
    })?;
    require(is_shared || late < EARLIER, || {
        "CUPTI ignores a buffer's limit on its records".to_owned()
    })?;
    require_kernels(work_of(&whole(measured)?, &OUTER)?, 1, MS)?;
    require_kernels(whole(crate::snapshot())?.all_launched(), EARLIER + 3, 1_002 * MS)?;
    let whose = if is_shared {
        "shared buffers"
    } else {
        "its thread's buffers, which keep to their limits"
    };
    Ok(format!("each comes in the end, in {whose}"))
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

pub(super) fn switching(rig: &Rig) -> Answer {
    const SWITCHES: u32 = 100;
    if !start(rig)?.can_stop() {
        return Err(Unanswered::Skipped(tracing::cannot_stop(start(rig)?)));
    }
    let graph = || capture_in(&INNER, rig, rig.stream)?.instantiate();
    let (graphs, traced) = ([graph()?, graph()?], AtomicU64::new(0));
    let replay = |number: usize, own: StreamRef<'_>| {
        let before = records::switches();
        (0..4).try_for_each(|_| graphs[number].launch(own).and(rig.lab.spin(own, 0)))?;
        traced
            .fetch_add(4 * u64::from(records::are_on() && records::switches() == before), Relaxed);
        // Records stop once CUPTI has handed over a trace's replays, for which their stream must rest.
        own.synchronize().map(|()| thread::sleep(PAUSE / 2))
    };
    let switch = |number: u32| {
        thread::sleep(PAUSE);
        let is_on = number % 2 == 1;
        let is_done = || (records::ARE_MADE.load(Relaxed) == is_on).then_some(());
        crate::set_kernels(is_on) && poll(LOCK_LIMIT, is_done).is_some()
    };
    let has_switched = beside_threads(rig, replay, || (0..SWITCHES).all(switch))?;
    require(has_switched, || tracing::why_not_switched().to_owned())?;
    let (work, least) = (work_of(&whole(crate::snapshot())?, &INNER)?, traced.into_inner());
    let seen = work.kernels;
    require(seen >= least, || format!("{least} traced replays left {seen} records"))?;
    require_kernels(work, seen, seen * MS)?;
    Ok(format!(
        "records were switched {SWITCHES} times while two threads replayed graphs, and none is lost or spoilt"
    ))
}

/// The median nanoseconds of the host's time in a launch, and of an empty kernel's part in a graph's
/// replay, from its launch to its end.
fn costs(rig: &Rig) -> Result<[f64; 2], DriverError> {
    const NODES: u32 = 32;
    let stream = rig.stream;
    let launch = || rig.lab.spin(stream, 0);
    let graph = Graph::capture(stream, || (0..NODES).try_for_each(|_| launch()))?.instantiate()?;
    let replay = || graph.launch(stream).and_then(|()| stream.synchronize());
    let [launch_ns, replay_ns] = race(stream, [&launch, &replay])?;
    Ok([launch_ns, replay_ns / f64::from(NODES)])
}

pub(super) fn launch_cost(rig: &Rig) -> Answer {
    let traced = rig.timed(&OUTER, rig.stream, false, || costs(rig))?;
    whole(crate::snapshot())?;
    let after = crate::set_kernels(false).then(|| costs(rig)).transpose()?;
    crate::set_kernels(true);
    let line = |figure: usize| {
        let [bare, traced] = [BARE_COSTS.wait(), &traced].map(|ns| ns[figure] / 1e3);
        let after = after.map(|ns| format!(", {:.2} after tracing", ns[figure] / 1e3));
        format!("{traced:.2} µs ({bare:.2} bare{})", after.unwrap_or_default())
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
