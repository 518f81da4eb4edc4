//! Starts the kernels mode, and turns CUPTI's records on and off.
//!
//! Subscribing while other threads use graphs can crash, so it happens once, at the first annotated call.
//! Records are switched behind a fence, which holds new launches back until none is under way.
//!
//! A graph that is replayed without records overwrites the end times of its last replay with them, until
//! CUPTI has handed those over. So records outlast a trace until then, and count for nothing.

use std::{
    sync::{
        OnceLock,
        atomic::Ordering::{Relaxed, SeqCst},
    },
    time::{Duration, Instant},
};

use super::{
    journal,
    listener::{Attribution, HOLDING_SINCE_NS, IS_FENCE_UP, LATEST_REPLAY_NS},
    reading::{self, HOUSEKEEPER, SHORT_LIMIT},
    switch,
    thread::Inside,
};
use crate::{
    config::{Kernels, config},
    driver::cupti::{self, Session},
    os::console,
    source::{
        clock,
        records::{self, ARE_MADE, SESSION},
    },
    stats::{Record, Urgency},
    sync::{LOCK_LIMIT, Mutex, lock_within, poll},
};

/// A thread can be stuck in a launch. Once another has been held for this long, all are let go for a while.
const LONGEST_HOLD: Duration = Duration::from_millis(2);
const BETWEEN_FENCES: Duration = Duration::from_millis(8);
/// How long `set_kernels` keeps trying.
const LONGEST_SWITCH: Duration = Duration::from_secs(2);

/// Why CUPTI refused a switch, after which none is tried.
static REFUSAL: OnceLock<String> = OnceLock::new();
/// Held during a switch.
static WISH: Mutex<Wish> = Mutex::new(Wish {
    is_on: false,
    asked_until_ns: 0,
    period_until_ns: 0,
    next_period_ns: u64::MAX,
});

/// Records are wanted while `is_on`, and in any case until the later of two times.
struct Wish {
    is_on: bool,
    asked_until_ns: u64,
    period_until_ns: u64,
    next_period_ns: u64,
}

/// Subscribes to CUPTI, and starts tracing if the setting says so.
pub(crate) fn start(inside: &Inside) {
    let started = SESSION.get_or_init(|| Session::start::<Attribution>(config().cupti.as_deref()));
    let (Ok(session), Some(mut wish)) = (started, lock_within(&WISH, LOCK_LIMIT)) else { return };
    match config().kernels {
        Kernels::On => wish.is_on = true,
        Kernels::Periodic { .. } if session.can_stop() => wish.next_period_ns = 0,
        Kernels::Periodic { .. } => console::warn(&format!(
            "GPU_TIMED_KERNELS has a period, and stays on standby: {}",
            cannot_stop(session)
        )),
        Kernels::Off | Kernels::Standby => {}
    }
    drop(wish);
    follow_wish(LONGEST_SWITCH, inside);
}

pub(crate) fn cannot_stop(session: &Session) -> String {
    format!(
        "this CUPTI (version {}) cannot stop tracing safely, as 12.9, 13.0 Update 1 and later can",
        session.version
    )
}

/// Why no kernels can be traced, if the mode was asked for.
pub(crate) fn why_unavailable() -> Option<&'static str> {
    SESSION.get()?.as_ref().err().map(String::as_str).or(REFUSAL.get().map(String::as_str))
}

pub(crate) fn why_not_switched() -> &'static str {
    cupti::failure()
        .or(why_unavailable())
        .unwrap_or("a thread stayed inside a launch or a copy for too long")
}

/// Starts or stops tracing, and says whether it is now as asked.
pub(crate) fn set(is_on: bool, inside: &Inside) -> bool {
    if let Some(session) = records::session()
        && (is_on || session.can_stop())
        && let Some(mut wish) = lock_within(&WISH, LOCK_LIMIT)
    {
        (wish.is_on, wish.asked_until_ns, wish.period_until_ns) = (is_on, 0, 0);
        drop(wish);
        follow_wish(LONGEST_SWITCH, inside);
    }
    records::are_on() == is_on
}

/// The clock's reading after this much more time.
pub(crate) fn after(time: Duration) -> u64 {
    clock::now().saturating_add(time.as_nanos().try_into().unwrap_or(u64::MAX))
}

/// Has records on for `time` from when they come on, which takes the place of the last such request.
/// The error says why they are not on.
pub(crate) fn trace_for(time: Duration, inside: &Inside) -> Result<(), String> {
    let session = records::session().ok_or(why_not_switched())?;
    let ask = |until_ns: u64| {
        lock_within(&WISH, LOCK_LIMIT).into_iter().for_each(|mut it| it.asked_until_ns = until_ns);
        follow_wish(LONGEST_SWITCH, inside);
    };
    if !time.is_zero() && !records::are_on() {
        if !session.can_stop() {
            return Err(cannot_stop(session));
        } else if !switch::is_on() {
            return Err("the program has turned recording off".to_owned());
        }
        ask(u64::MAX);
    }
    let is_on = records::are_on();
    ask(if is_on { after(time) } else { 0 });
    is_on.then_some(()).ok_or_else(|| why_not_switched().to_owned())
}

/// Whether each launch from before this time has its records, or is known to get none.
pub(crate) fn has_records_until(until_ns: u64, _: &Inside) -> bool {
    records::flush(false);
    reading::up_to_date(Urgency::Awaited, SHORT_LIMIT).is_some_and(|reading| {
        reading.reader.awaited(0).iter().all(|it| it.oldest_ns.is_none_or(|ns| ns > until_ns))
    })
}

/// Switches records if they are not as wanted, trying for up to `limit`. Gives when to look again.
pub(super) fn follow_wish(limit: Duration, inside: &Inside) -> Option<u64> {
    let session =
        records::session().filter(|_| cupti::failure().is_none() && REFUSAL.get().is_none())?;
    let (began, mut next_ns) = (Instant::now(), None);
    poll(limit, || {
        let (mut wish, now_ns) = (lock_within(&WISH, limit)?, clock::now());
        if let Kernels::Periodic { length, period } = config().kernels
            && now_ns >= wish.next_period_ns
        {
            (wish.period_until_ns, wish.next_period_ns) = (after(length), after(period));
        }
        let until_ns = wish.asked_until_ns.max(wish.period_until_ns);
        // After a shutdown there is no thread to end a trace.
        let is_wanted = wish.is_on || now_ns < until_ns && !switch::is_shut_down();
        next_ns = Some(if now_ns < until_ns { until_ns } else { wish.next_period_ns });
        let left = limit.saturating_sub(began.elapsed());
        if switch::is_exiting() || switch_to(session, is_wanted, left, inside) {
            if ARE_MADE.load(SeqCst) != is_wanted {
                next_ns = Some(now_ns + BETWEEN_FENCES.as_nanos() as u64);
            }
            return Some(());
        }
        next_ns = Some(now_ns + BETWEEN_FENCES.as_nanos() as u64);
        drop(wish);
        (!limit.is_zero()).then(|| std::thread::sleep(BETWEEN_FENCES)).and(None)
    });
    next_ns
}

/// Gives `false` if some thread stayed in a launch or a flush.
fn switch_to(session: &Session, is_on: bool, limit: Duration, inside: &Inside) -> bool {
    let (was_on, were_made) = (records::are_on(), ARE_MADE.load(SeqCst));
    let replay_ns = LATEST_REPLAY_NS.load(SeqCst);
    let has_replays = were_made && !is_on && replay_ns > 0 && !has_records_until(replay_ns, inside);
    // After a shutdown there is no thread to turn them off later.
    let are_needed = |has_replays: bool| is_on || has_replays && !switch::is_shut_down();
    if (was_on, were_made) == (is_on, are_needed(has_replays)) {
        return true;
    }
    reading::compare_clocks();
    // This thread's journal gets room before anyone is held.
    reading::up_to_date(Urgency::Routine, SHORT_LIMIT);
    let Some(mut local) = inside.local() else { return false };
    let (Some(fence), writer) = (Fence::raise(limit), &mut local.writer) else { return false };
    let Some(alone) = lock_within(&records::CONTROL, LONGEST_HOLD) else { return false };
    let are_made = are_needed(has_replays || LATEST_REPLAY_NS.load(SeqCst) > replay_ns);
    if are_made != were_made
        && let Err(error) = session.switch(are_made)
    {
        _ = REFUSAL.set(format!("CUPTI ({}) did not switch: {error}", session.file.display()));
        return true;
    }
    let now_ns = clock::now();
    ARE_MADE.store(are_made, SeqCst);
    if is_on != was_on {
        writer.write(now_ns, Record::Tracing(is_on));
        records::note_switch();
    }
    if !are_made {
        writer.write(now_ns, Record::RecordsStopped);
    }
    drop((fence, alone));
    for (index, journal) in journal::all().iter().enumerate().filter(|_| is_on) {
        let node = journal.innermost.load(Relaxed);
        writer.write(now_ns, Record::FoundIn { journal: index, node });
    }
    HOUSEKEEPER.wake();
    true
}

/// While it lives, no thread is in a launch, a copy or a fill, or in a call on a graph or a capture.
struct Fence;

impl Fence {
    /// A thread with a full queue leaves its launch only for a moment, so the fence stays up for
    /// `limit` while it holds nobody.
    fn raise(limit: Duration) -> Option<Self> {
        HOLDING_SINCE_NS.store(u64::MAX, Relaxed);
        IS_FENCE_UP.store(true, SeqCst);
        let (fence, journals) = (Self, journal::all());
        let is_clear = poll(limit.max(LONGEST_HOLD), || {
            let held =
                Duration::from_nanos(clock::now().saturating_sub(HOLDING_SINCE_NS.load(Relaxed)));
            let is_clear = journals.iter().all(|journal| !journal.is_past_fence.load(SeqCst));
            (is_clear || held > LONGEST_HOLD || switch::is_exiting()).then_some(is_clear)
        });
        is_clear?.then_some(fence)
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        IS_FENCE_UP.store(false, SeqCst);
    }
}
