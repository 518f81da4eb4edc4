//! What concerns every thread: gathering the figures for a report, a reset, and letting go of CUDA.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use super::{
    adapter, housekeeping, journal,
    paths::{PATHS, RESETS},
    reading::{self, SHORT_LIMIT},
    slots, switch,
    thread::{self, Inside},
    tracing,
};
use crate::{
    config::{MemoryMode, config},
    driver::{Context, cupti},
    source::{clock, contexts, incidents, memory, names::names, records},
    stats::{Activity, CallPath, Figures, NameId, Record, Urgency},
    sync::{LOCK_LIMIT, lock_within, poll},
};

/// A kernel may never end.
pub(crate) const GPU_LIMIT: Duration = Duration::from_secs(10);

/// How far a report goes for its figures.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    ForGpu,
    /// Takes what has finished.
    No,
    /// For an exit that has interrupted the program, whose locks may never be freed.
    Briefly,
    /// Takes only what the threads have written, since the driver may be stuck.
    WithoutDriver,
}

impl Wait {
    pub fn for_gpu(self) -> Duration {
        match self {
            Self::ForGpu => GPU_LIMIT,
            Self::Briefly => Duration::from_secs(2),
            Self::No | Self::WithoutDriver => Duration::ZERO,
        }
    }

    pub fn for_lock(self) -> Duration {
        if self == Self::ForGpu { LOCK_LIMIT } else { SHORT_LIMIT }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub wait: Wait,
    /// The number of a measurement, or 0 for all since the last reset.
    pub measurement: u32,
    pub with_timeline: bool,
    /// There is no later report, so it takes every record that CUPTI has.
    pub is_last: bool,
}

/// Gives `None` if the reader's lock has a holder that is stuck.
pub(crate) fn figures(request: Request, inside: &Inside) -> Option<(Figures, Activity)> {
    let Request { wait, measurement, with_timeline, is_last } = request;
    // A flush needs the lock too, so it must not begin if this very thread was interrupted with it.
    drop(reading::locked(wait.for_lock())?);
    if wait != Wait::WithoutDriver {
        wait_for_gpu(request, inside);
    }
    if measurement == 0 && matches!(wait, Wait::ForGpu | Wait::No) {
        read_devices();
    }
    let urgency = if is_last { Urgency::LastReport } else { Urgency::Report };
    let reader = &mut reading::with_tallies(urgency, wait.for_lock())?.reader;
    let open = slots::open_calls();
    reader.tree.catch_up_with(&lock_within(&PATHS, SHORT_LIMIT)?.tree);
    let texts = records::session()
        .and_then(|_| names())
        .map(|names| names.texts.clone())
        .unwrap_or_default();
    let name_of = |id: NameId| {
        texts.get(usize::from(id.0)).cloned().unwrap_or_else(|| Arc::from("(other kernels)"))
    };
    let mut figures = reader.figures(measurement, &open, clock::now(), &name_of)?;
    if with_timeline {
        reader.add_timeline(&mut figures, &name_of, &thread::name_of);
    }
    Some((figures, reader.activity))
}

/// The calls so far, without the cost of a report and without a driver call.
pub(crate) fn activity(wait: Wait, _: &Inside) -> Option<Activity> {
    Some(reading::with_tallies(Urgency::Routine, wait.for_lock())?.reader.activity)
}

/// Waits for the calls that have ended by now and the work that has been launched, since other threads
/// may never stop adding more. It polls: a synchronisation has no time limit, and lets the pool give
/// memory back.
fn wait_for_gpu(Request { wait, measurement, is_last, .. }: Request, inside: &Inside) {
    /// Older launches are not waited for a second time, since one may be a kernel that never ends.
    static WAITED_UNTIL_NS: AtomicU64 = AtomicU64::new(0);
    if !wait.for_gpu().is_zero() {
        adapter::flush();
    }
    let (began_ns, this_thread) = (clock::now(), records::session().map(|_| inside.number()));
    let has_thread_buffers = records::session().is_some_and(|session| session.has_thread_buffers);
    // While there is hope for every record, they are taken in order.
    let has_hope = measurement == 0 && WAITED_UNTIL_NS.load(Relaxed) == 0;
    let mut urgency = if has_hope { Urgency::Routine } else { Urgency::Awaited };
    let is_done = poll(wait.for_gpu(), || {
        records::flush(false);
        let has_read_events = reading::read_events(wait.for_lock(), false).is_some();
        let Some(reading) = reading::up_to_date(urgency, wait.for_lock()) else {
            return Some(());
        };
        // CUPTI keeps a buffer until all its work has ended, which it never has while the thread keeps
        // launching. If some do, the exit waits only for the others, and a snapshot only for its own thread.
        let threads = reading.reader.awaited(measurement);
        let are_all_quiet = threads.iter().all(|it| it.latest_ns < began_ns);
        if !are_all_quiet || cupti::failure().is_some() {
            urgency = Urgency::Awaited;
        }
        let mut awaited = threads.iter().filter(|it| {
            let is_chosen =
                if is_last { it.latest_ns < began_ns } else { Some(it.thread) == this_thread };
            measurement != 0 || are_all_quiet || has_thread_buffers && is_chosen
        });
        let earlier = if measurement == 0 { WAITED_UNTIL_NS.load(Relaxed) } else { 0 }..began_ns;
        let lacks_records = awaited.any(|it| it.oldest_ns.is_some_and(|ns| earlier.contains(&ns)));
        let lacks_times = has_read_events && reading.reader.awaits_times(measurement, began_ns);
        (!lacks_records && !lacks_times).then_some(())
    });
    if is_done.is_none() && measurement == 0 && !wait.for_gpu().is_zero() {
        WAITED_UNTIL_NS.fetch_max(began_ns, Relaxed);
    }
    if is_last {
        reading::locked(wait.for_lock())
            .into_iter()
            .for_each(|mut reading| reading.is_ending = true);
        records::flush(true);
    }
}

/// Reads each device's memory, in a context that spans hold or else in its primary one.
fn read_devices() {
    let mut devices =
        reading::locked(SHORT_LIMIT).map(|it| it.reader.devices()).unwrap_or_default();
    for context in contexts::all().into_iter().filter(|context| context.events.context().is_some())
    {
        if devices.extract_if(.., |&mut device| device == context.device).count() > 0 {
            housekeeping::read_device(context);
        }
    }
    for device in devices.into_iter().filter(|_| config().memory != MemoryMode::Off) {
        if let Ok(Some(context)) = Context::retain_active(device)
            && let Some(levels) =
                memory::DeviceMemory::of(device).levels(&context, records::are_on())
            && let Some(mut reading) = reading::locked(SHORT_LIMIT)
        {
            reading.reader.update_device(device, levels);
        }
    }
}

/// Makes the calls inside the innermost one, which is not counted, those of a new measurement.
pub(crate) fn begin_measurement(inside: &Inside) -> Option<u32> {
    static BEGUN: AtomicU32 = AtomicU32::new(0);
    let id = BEGUN.fetch_add(1, Relaxed) % (CallPath::MEASUREMENTS - 1) + 1;
    let stack = &mut inside.local()?.stack;
    let frame = stack.innermost();
    let outer = crate::stats::Owner { node: frame.path.node(), ..frame.owner() };
    reading::up_to_date(Urgency::Routine, LOCK_LIMIT)?.reader.begin_measurement(
        id,
        outer,
        clock::now(),
    );
    frame.path = CallPath::new(frame.path.node(), false, frame.path.resets(), id);
    Some(id)
}

pub(crate) fn end_measurement(id: u32, _: &Inside) {
    reading::locked(LOCK_LIMIT)
        .into_iter()
        .for_each(|mut reading| reading.reader.end_measurement(id));
}

/// Forgets every call that has begun. The reader drops the records that are still to come of them.
pub(crate) fn reset(_: &Inside) {
    adapter::flush();
    if let Some(mut reading) = reading::up_to_date(Urgency::Routine, LOCK_LIMIT) {
        RESETS.store(reading.reader.reset(clock::now()).into(), Relaxed);
    }
    incidents::forget();
    memory::restart(false);
}

/// Turns recording on or off for the program. A device's account leaves out the time that it is off.
pub(crate) fn set_enabled(is_on: bool, inside: &Inside) {
    if is_on {
        switch::turn_on(switch::Reason::ShutDown);
    }
    (if is_on { switch::turn_on } else { switch::turn_off })(switch::Reason::Program);
    if let Some(mut local) = records::session().and_then(|_| inside.local()) {
        local.writer.write(clock::now(), Record::Recording(is_on));
        drop(local);
        housekeeping::start(inside);
    }
}

/// Destroys every event, and lets go of every stream and context.
pub(crate) fn release(inside: &Inside) {
    switch::turn_off(switch::Reason::ShutDown);
    housekeeping::stop(LOCK_LIMIT);
    tracing::follow_wish(SHORT_LIMIT, inside);
    for journal in journal::all() {
        let _default_stream =
            lock_within(&journal.default_stream, LOCK_LIMIT).map(|mut it| it.take());
    }
    // An open call keeps only its host time.
    let deadline = Instant::now() + GPU_LIMIT;
    for slot in slots::all() {
        let limit = deadline.saturating_duration_since(Instant::now());
        let _dropped_outside_the_lock = lock_within(&slot.running, limit).map(|mut it| it.take());
    }
    reading::read_events(LOCK_LIMIT, true);
    memory::restart(true);
    contexts::release_all();
}
