//! What happens inside the driver's calls in the kernels mode. Each goes to the calling thread's journal,
//! with the spans that are open on it.

use std::{
    mem::MaybeUninit,
    ptr::NonNull,
    sync::{
        Once,
        atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*},
    },
    time::Duration,
};

use super::{
    adapter,
    reading::{self, HOUSEKEEPER, MAY_FREE_EARLIER, SHORT_LIMIT},
    switch,
    thread::{Inside, Local},
    timing::{CAPTURES, STREAM_CHANGES},
    writer::Writer,
};
use crate::{
    config::{MemoryMode, config},
    driver::{
        Relaxed as RelaxedCapture,
        cupti::{CallKind, DriverCall, Listener, Records},
        levels,
    },
    os::exit_handler,
    source::{clock, memory, records},
    stats::{Change, HostPart, Launch, LaunchKind, Owner, Record, Urgency},
};

/// With this many buffers' records unread, the thread that brings more reads them itself.
const MOST_UNREAD_BUFFERS: usize = 16;
/// The whole device is read after each of the first allocations. Then it is read after one that was
/// slow, as those are that take memory from the device, and now and then after any.
const FIRST_READINGS: u32 = 256;
const SLOW_ALLOCATION_NS: u64 = 30_000;
const READINGS_APART_NS: [u64; 2] = [1_000_000, 10_000_000];

/// While it is up, no thread begins a launch, a copy or a fill, or a call on a graph or a capture.
pub(super) static IS_FENCE_UP: AtomicBool = AtomicBool::new(false);
/// When it began to hold a thread back.
pub(super) static HOLDING_SINCE_NS: AtomicU64 = AtomicU64::new(u64::MAX);
/// When the latest replay of a graph began that is in a trace, and in a journal. Each one raises it.
pub(super) static LATEST_REPLAY_NS: AtomicU64 = AtomicU64::new(0);

pub(super) struct Attribution;

/// Runs `work` unless the driver call is the runtime's own. The program's allocator may be annotated.
#[inline(always)]
fn for_program(work: impl FnOnce(&mut Local)) {
    if let Some(inside) = Inside::unless_halted()
        && let Some(mut local) = inside.local()
    {
        work(&mut local);
    }
}

/// The spans of this thread's driver call, or `None` if it is not counted.
#[inline(always)]
fn owner(local: &mut Local) -> Option<Owner> {
    local.owner().map(|own| adapter::owner_of_driver_call().unwrap_or(own))
}

// SAFETY: `records` keeps a buffer that it has lent until it takes that back.
unsafe impl Listener for Attribution {
    #[inline(always)]
    fn call_entered(call: &DriverCall) {
        for_program(|Local { writer, traced, .. }| {
            if call.kind.is_fenced() {
                traced.fenced_depth += 1;
                if traced.fenced_depth == 1 {
                    pass_fence(writer);
                }
            }
            traced.has_made_node = false;
            traced.is_using_graph |=
                matches!(call.kind, CallKind::Instantiate | CallKind::Launch(LaunchKind::Graph));
            if records::ARE_MADE.load(SeqCst) && host_part(call.kind).is_some() {
                traced.depth += 1;
                if traced.depth == 1 {
                    traced.began_ns = writer.now_in_trace();
                    if matches!(call.kind, CallKind::Launch(_) | CallKind::Synchronize) {
                        writer.journal.in_call_since_ns.store(traced.began_ns, Release);
                    }
                }
                call.freeing()
                    .into_iter()
                    .for_each(|it| writer.write(traced.began_ns, Record::Allocation(it)));
            }
        });
    }

    #[inline(always)]
    fn call_exited(call: &DriverCall) {
        // The runtime itself may let go of a stream's last share.
        if call.kind == CallKind::DestroyStream {
            STREAM_CHANGES.fetch_add(1, Relaxed);
        }
        for_program(|local| {
            // A call that began without records is not timed.
            if let Some(part) = host_part(call.kind).filter(|_| local.traced.depth > 0) {
                local.traced.depth -= 1;
                note_call(call, part, local);
            }
            let Local { writer, traced, .. } = local;
            match call.kind {
                CallKind::BeginCapture if call.succeeded() => {
                    CAPTURES.fetch_add(1, Relaxed);
                    traced.capturing_since_ns = Some(clock::now());
                }
                CallKind::EndCapture if call.has_ended_capture() => {
                    let _ = CAPTURES.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
                    traced.capturing_since_ns = None;
                }
                CallKind::Instantiate | CallKind::Launch(LaunchKind::Graph) => {
                    traced.is_using_graph = false
                }
                _ => {}
            }
            if call.kind.is_fenced() {
                traced.fenced_depth = traced.fenced_depth.saturating_sub(1);
                writer.journal.is_past_fence.store(traced.fenced_depth > 0, Release);
            }
        });
    }

    fn node_created(id: u64) {
        // The nodes that an instantiation or a launch announces are no work of the span around it.
        for_program(|local| {
            local.traced.has_made_node |= !local.traced.is_using_graph;
            if let Some(owner) = owner(local).filter(|_| !local.traced.is_using_graph) {
                local.writer.write(clock::now(), Record::NodeCaptured(id, owner.node));
            }
        });
    }

    fn node_cloned(node: u64, original: u64) {
        for_program(|local| {
            local.writer.write(clock::now(), Record::NodeCloned { node, original })
        });
    }

    fn context_destroyed(context: u32) {
        STREAM_CHANGES.fetch_add(1, Relaxed);
        // The runtime itself may let go of a context's last share.
        let inside = Inside::regardless();
        if let Some(mut local) = (!switch::is_halted()).then(|| inside.local()).flatten() {
            local.writer.write(clock::now(), Record::Allocation(Change::ContextEnded(context)));
        }
    }

    fn lend_buffer() -> Option<(NonNull<[MaybeUninit<u64>]>, usize)> {
        records::lend(Inside::regardless().number())
    }

    fn buffer_returned(records: Records<'_>) {
        let _inside = Inside::regardless();
        let unread = records::take_back(records);
        if !switch::is_halted() && (!HOUSEKEEPER.wake() || unread > MOST_UNREAD_BUFFERS) {
            reading::up_to_date(Urgency::Routine, SHORT_LIMIT);
        }
    }
}

#[inline(always)]
fn pass_fence(writer: &Writer) {
    let is_past = &writer.journal.is_past_fence;
    is_past.store(true, SeqCst);
    while IS_FENCE_UP.load(SeqCst) && !switch::is_halted() {
        is_past.store(false, SeqCst);
        while IS_FENCE_UP.load(SeqCst) && !switch::is_halted() {
            HOLDING_SINCE_NS.fetch_min(clock::now(), Relaxed);
            std::thread::sleep(Duration::from_micros(20));
        }
        is_past.store(true, SeqCst);
    }
}

/// `None` for a call that is not timed.
#[inline(always)]
fn host_part(kind: CallKind) -> Option<HostPart> {
    use CallKind::*;
    Some(match kind {
        Launch(LaunchKind::Copy) => HostPart::Copying,
        Launch(_) => HostPart::Launching,
        Synchronize => HostPart::Synchronizing,
        Load => HostPart::Loading,
        BeginCapture | EndCapture | Instantiate | Graph | DestroyStream => return None,
        _ => HostPart::Allocating,
    })
}

#[inline(always)]
fn note_call(call: &DriverCall, part: HostPart, local: &mut Local) {
    let counted = owner(local).filter(|_| records::are_on());
    let (Local { writer, traced, .. }, owner) = (local, counted.unwrap_or_default());
    let (began_ns, is_outermost, now_ns) = (traced.began_ns, traced.depth == 0, clock::now());
    let took_effect = call.succeeded() && !traced.has_made_node;
    match call.kind {
        CallKind::Launch(kind) if took_effect => {
            static FIRST: Once = Once::new();
            let (id, is_counted) = (call.correlation(), counted.is_some());
            writer.write(
                began_ns,
                Record::Launched(Launch {
                    id,
                    kind,
                    owner,
                    is_counted,
                    is_outermost,
                    returned_ns: now_ns,
                }),
            );
            if kind == LaunchKind::Graph && is_counted {
                let _ =
                    LATEST_REPLAY_NS.fetch_update(SeqCst, SeqCst, |ns| Some(began_ns.max(ns + 1)));
            }
            FIRST.call_once(exit_handler::install_again);
        }
        _ if is_outermost && counted.is_some() => {
            writer.write(now_ns, Record::Called(owner, part, now_ns.saturating_sub(began_ns)))
        }
        _ => {}
    }
    if is_outermost {
        writer.journal.in_call_since_ns.store(0, Release);
    }
    writer.note_activity(now_ns);
    if part == HostPart::Allocating {
        note_memory(call, owner, writer, traced.has_made_node, (began_ns, now_ns));
    }
}

#[inline(never)]
fn note_memory(
    call: &DriverCall,
    owner: Owner,
    writer: &mut Writer,
    is_captured: bool,
    (began_ns, now_ns): (u64, u64),
) {
    let mut write = |record: Record| writer.write(now_ns, record);
    let reads_device = config().memory != MemoryMode::Off;
    match (call.kind, (!is_captured).then(|| call.allocation(owner.node)).flatten()) {
        (CallKind::Free, _) if is_captured || !call.succeeded() => {
            write(Record::Allocation(Change::NotFreed))
        }
        (CallKind::Free, _) if MAY_FREE_EARLIER.load(Relaxed) && reads_device => {
            let left =
                call.device().zip(RelaxedCapture::new().ok()).and_then(|(device, relaxed)| {
                    let bytes =
                        memory::current_pool(device.into(), &relaxed)?.used(&relaxed).ok()?;
                    Some(Change::PoolLeft { device, bytes })
                });
            left.map(Record::Allocation).into_iter().for_each(write);
        }
        (_, Some(change @ Change::Refused { device, .. })) => {
            reads_device.then(|| read_device(device)).flatten().into_iter().for_each(&mut write);
            write(Record::Allocation(change));
        }
        (_, Some(change)) => {
            write(Record::Allocation(change));
            if let Change::Allocated { device, .. } = change
                && reads_device
                && is_reading_due(now_ns.saturating_sub(began_ns), now_ns)
            {
                read_device(device).into_iter().for_each(write);
            }
        }
        _ => {}
    }
}

fn is_reading_due(took_ns: u64, now_ns: u64) -> bool {
    static READINGS: AtomicU32 = AtomicU32::new(0);
    static READ_NS: AtomicU64 = AtomicU64::new(0);
    let apart_ns = READINGS_APART_NS[usize::from(took_ns < SLOW_ALLOCATION_NS)];
    let is_first =
        READINGS.load(Relaxed) < FIRST_READINGS && READINGS.fetch_add(1, Relaxed) < FIRST_READINGS;
    let is_due = is_first || now_ns > READ_NS.load(Relaxed) + apart_ns;
    is_due.then(|| READ_NS.store(now_ns, Relaxed)).is_some()
}

fn read_device(device: u16) -> Option<Record> {
    let (device, relaxed) = (u32::from(device), RelaxedCapture::new().ok()?);
    let levels = levels::read(device, || memory::current_pool(device, &relaxed), &relaxed).ok()?;
    Some(Record::DeviceRead(device, levels))
}
