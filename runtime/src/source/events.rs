//! Reads the events of the calls that have ended, without waiting, and keeps enough events ready.

use std::{ptr, sync::LazyLock, time::Duration};

use super::{
    anchors::Anchors,
    clock, costs,
    incidents::{self, noted},
    records,
};
use crate::{
    driver::{EventPool, InFlight, Lease, Negative, Relaxed},
    report::Untimed,
    stats::{Queue, StreamTime, Ticket},
    sync::{LOCK_LIMIT, Mutex, MutexGuard, lock_within},
};

/// The pairs of events of one context. A call that is open or waits for the GPU holds one.
pub(crate) const MAX_PAIRS: usize = 32_768;
/// With fewer pairs spare than the first, more are made up to the second. Past the third, some go.
const FEWEST_SPARE: usize = 1_024;
const ENOUGH_SPARE: usize = 1_280;
const MOST_SPARE: usize = 3_072;
/// With this many left, it is time to wake the thread that makes them.
pub(crate) const RUNNING_LOW: usize = 768;

/// A call that has ended, with its stream and its events.
pub(crate) type Ended = (Ticket, Queue, Lease);

#[derive(Default)]
pub(crate) struct Pending {
    calls: InFlight<Queue, Ticket>,
    anchors: Vec<(&'static EventPool, Anchors)>,
    /// What has been read, and is still to be given to the reader.
    pub times: Vec<(Ticket, Result<StreamTime, Untimed>)>,
    /// Empty between uses.
    pub ended: Vec<Ended>,
}

/// It is held during driver calls. Gives `None` if its holder is stuck for longer than `limit`.
pub(crate) fn pending(limit: Duration) -> Option<MutexGuard<'static, Pending>> {
    static PENDING: LazyLock<Mutex<Pending>> = LazyLock::new(Mutex::default);
    lock_within(&PENDING, limit)
}

impl Pending {
    /// Takes the calls in `ended`, and moves those that the GPU has finished to `times`.
    pub fn read(&mut self) {
        let Self { calls, anchors, times, ended } = self;
        let mut ended = ended.drain(..).peekable();
        while let Some(&(_, queue, _)) = ended.peek() {
            let on_queue = std::iter::from_fn(|| ended.next_if(|call| call.1 == queue));
            calls.on(queue).extend(on_queue.map(|(ticket, _, events)| (events, ticket)));
        }
        if calls.oldest().next().is_none() {
            return;
        }
        let Some(relaxed) = noted(Relaxed::new()) else {
            return times.extend(calls.drain().map(|ticket| (ticket, Err(Untimed::Error))));
        };
        for (pool, anchors) in anchors.iter_mut() {
            // A failure here costs no GPU time, and is not noted.
            let _ = calls
                .oldest()
                .any(|call| ptr::eq(call.0.pool(), *pool))
                .then(|| anchors.renew(&relaxed));
        }
        let (began_ns, before, mut last_error) = (clock::now(), times.len(), None);
        calls.read(&relaxed, |ticket, elapsed, events| {
            let time = match elapsed {
                Ok(Ok(ns)) => {
                    let anchors = anchors.iter().find(|it| ptr::eq(it.0, events.pool()));
                    let end = anchors.and_then(|it| it.1.place(&events.end, &relaxed));
                    let start_ns = end.map(|(end_ns, _)| end_ns.saturating_sub(ns));
                    Ok(StreamTime { start_ns, is_start_sure: end.is_some_and(|end| end.1), ns })
                }
                Ok(Err(Negative)) => {
                    let device = events.start.context().device();
                    incidents::update(|incidents| _ = incidents.negative_times_on.insert(device));
                    Err(Untimed::NegativeTime)
                }
                Err(error) => {
                    if last_error.replace(error) != Some(error) {
                        incidents::driver_failed(error);
                    }
                    Err(Untimed::Error)
                }
            };
            times.push((ticket, time));
        });
        if let Some(each_ns) =
            clock::now().saturating_sub(began_ns).checked_div((times.len() - before) as u64)
        {
            costs::READING.learn(each_ns);
        }
    }

    /// Counts every call as unfinished, without reading it.
    pub fn give_up(&mut self) {
        let tickets = self.ended.drain(..).map(|call| call.0).chain(self.calls.drain());
        self.times.extend(tickets.map(|ticket| (ticket, Err(Untimed::Unfinished))));
    }
}

/// Makes all that a context's spans will need, unless its pool has kept that from an earlier hold.
pub(super) fn prepare(pool: &'static EventPool) {
    let Some((context, relaxed)) = pool.context().zip(noted(Relaxed::new())) else { return };
    restock(pool);
    let is_prepared =
        |it: &Pending| it.anchors.iter().any(|it| ptr::eq(it.0, pool) && it.1.are_of(&context));
    if pending(LOCK_LIMIT).is_some_and(|pending| is_prepared(&pending)) {
        return;
    }
    let Ok(mut anchors) = Anchors::new(&context, &relaxed) else { return };
    // Later, a busy stream could keep the first anchor waiting.
    if !records::are_on() {
        let _ = anchors.renew(&relaxed);
    }
    drop_anchors(pool);
    pending(LOCK_LIMIT)
        .into_iter()
        .zip([anchors])
        .for_each(|(mut it, anchors)| it.anchors.push((pool, anchors)));
}

pub(super) fn drop_anchors(pool: &'static EventPool) {
    let of_pool = |mut it: MutexGuard<Pending>| {
        Vec::from_iter(it.anchors.extract_if(.., |it| ptr::eq(it.0, pool)))
    };
    let _destroyed_outside_the_lock = pending(LOCK_LIMIT).map(of_pool);
}

/// Creates or destroys events, so that a fair number are spare. It can wait for any stuck thread.
/// Gives whether there are enough now.
pub(crate) fn restock(pool: &'static EventPool) -> bool {
    let (spare, made) = pool.counts();
    let context = (!(FEWEST_SPARE..=MOST_SPARE).contains(&spare)).then(|| pool.context()).flatten();
    // Otherwise it would be made current for each event.
    let _current = context.as_ref().map(|context| context.enter());
    if spare > MOST_SPARE {
        pool.trim(ENOUGH_SPARE);
    } else if spare < FEWEST_SPARE {
        (0..(ENOUGH_SPARE - spare).min(MAX_PAIRS.saturating_sub(made)))
            .all(|_| noted(pool.create()).flatten().is_some());
    }
    pool.counts().0 >= RUNNING_LOW
}
