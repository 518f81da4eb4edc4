//! What concerns every recorder at once: a snapshot, a reset, and letting go of CUDA.

use std::{
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use super::{
    busy::Busy,
    calls::Calls,
    clock, contexts, incidents,
    ledger::{self, Unfinished},
    notes::{self, Circumstances},
    recorder::{self, Recorder},
    shortcut::Shortcut,
    slot::{Phase, Place},
    timeline, watermark,
};
use crate::{
    report::{Report, Untimed},
    stream::release_share,
    sync::{lock_or_give_up, poll, try_lock},
};

/// A kernel may never end.
pub(super) const WAIT_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    WaitForDevice,
    TakeWhatIsDone,
}

/// The calls that began and that ended since the process did, resets notwithstanding.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Activity {
    pub entered: u64,
    pub exited: u64,
}

/// Every recorder, locked at once so that no call is seen in part.
struct Frozen {
    recorders: Vec<MutexGuard<'static, Calls>>,
    out_of_reach: usize,
    _turn: Option<MutexGuard<'static, ()>>,
}

impl Frozen {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let mut frozen =
            Self { _turn: lock_or_give_up(&TURN), recorders: Vec::new(), out_of_reach: 0 };
        for recorder in recorder::all() {
            match lock_or_give_up(&recorder.calls) {
                Some(calls) => frozen.recorders.push(calls),
                None => frozen.out_of_reach += 1,
            }
        }
        frozen
    }

    fn activity(&self) -> Activity {
        let slots = self.recorders.iter().map(|calls| (calls.entered, calls.exited));
        let counts = slots.chain(shortcuts().map(Shortcut::entered_and_exited));
        counts.fold(Activity::default(), |sum, (entered, exited)| Activity {
            entered: sum.entered + entered,
            exited: sum.exited + exited,
        })
    }
}

fn shortcuts() -> impl Iterator<Item = &'static Shortcut> {
    recorder::all().filter_map(|recorder| recorder.shortcut.as_deref())
}

pub(crate) fn activity() -> Activity {
    Frozen::new().activity()
}

/// The rows, the tree and the notes. The process and the machine are the caller's to describe.
pub(crate) fn snapshot(patience: Patience, with_timeline: bool) -> (Report, Activity) {
    let _busy = Busy::new();
    read_pending(patience);

    let mut frozen = Frozen::new();
    let (activity, out_of_reach) = (frozen.activity(), frozen.out_of_reach);
    let Some(mut ledger) = ledger::open_or_give_up() else { return (Report::default(), activity) };
    let (mut unfinished, mut open_calls): (Vec<Unfinished>, u64) = (Vec::new(), 0);
    for calls in &mut frozen.recorders {
        calls.tallies.flush(&mut ledger);
        let slots = calls.slots.all_held().filter(|slot| slot.counted);
        for slot in slots.filter(|slot| slot.phase == Phase::Open || slot.untimed.is_none()) {
            unfinished.push((slot.path, slot.place.choice));
            open_calls += u64::from(slot.phase == Phase::Open);
        }
    }
    for shortcut in shortcuts() {
        shortcut.flush(&mut ledger);
        for path in shortcut.open_paths() {
            unfinished.push((path, None));
            open_calls += 1;
        }
    }
    drop(frozen);
    let statement = ledger.statement(&unfinished);
    let (off_tree_calls, since_ns) = (ledger.off_tree_calls, ledger.since_ns);
    drop(ledger);

    let mut report =
        Report { functions: statement.functions, tree: statement.tree, ..Report::default() };
    report.process.wall_ns = clock::now().saturating_sub(since_ns);
    report.timeline = with_timeline.then(|| timeline::snapshot(&statement.places)).flatten();
    let pools = watermark::pool_facts();
    // The zeros of a pool that nothing allocates from say nothing about the program.
    for (device, _) in pools.iter().filter(|(_, facts)| !facts.was_used) {
        let rows = report.functions.iter_mut().filter(|row| row.device == Some(*device));
        rows.for_each(|row| row.memory = None);
    }
    let incidents = incidents::so_far();
    let circumstances =
        Circumstances { incidents, pools, open_calls, off_tree_calls, out_of_reach, patience };
    report.notes = notes::write(&report.functions, &circumstances);
    (report, activity)
}

/// Waits only for the calls that have ended by now, since other threads may never stop adding more.
/// It polls: a synchronisation has no time limit, and lets the pool give memory back.
fn read_pending(patience: Patience) {
    let mut waiting: Vec<(&Recorder, u64)> = recorder::all()
        .filter_map(|recorder| Some((recorder, lock_or_give_up(&recorder.calls)?.lanes.queued)))
        .collect();
    let limit = if patience == Patience::WaitForDevice { WAIT_LIMIT } else { Duration::ZERO };
    poll(limit, || {
        waiting.retain(|&(recorder, queued)| {
            let Some(mut calls) = try_lock(&recorder.calls) else { return true };
            calls.harvest();
            if recorder.is_idle() {
                calls.pools.share_all();
            }
            calls.lanes.holds_any_of_first(queued)
        });
        waiting.is_empty().then_some(())
    });
}

pub(crate) fn reset() {
    let _busy = Busy::new();
    let mut frozen = Frozen::new();
    for calls in &mut frozen.recorders {
        calls.tallies.forget();
        calls.slots.all_held().for_each(|slot| slot.counted = false);
    }
    let mut ledger = ledger::open();
    shortcuts().for_each(|shortcut| shortcut.forget(&mut ledger));
    ledger.clear();
    incidents::forget();
    timeline::forget();
}

/// Destroys every event, and lets go of every stream and context. Recording must be off.
pub(crate) fn release() {
    let _busy = Busy::new();
    for recorder in recorder::all() {
        let out_of_driver = || try_lock(&recorder.calls).filter(|calls| calls.in_driver == 0);
        let calls = poll(WAIT_LIMIT, out_of_driver).or_else(|| lock_or_give_up(&recorder.calls));
        if let Some(mut calls) = calls {
            release_calls(&mut calls);
        }
    }
    watermark::release_all();
    contexts::release_all();
}

fn release_calls(calls: &mut Calls) {
    calls.give_up_all(Untimed::Unfinished);
    for slot in calls.slots.all_held() {
        // SAFETY: it is the owner of a stream of that context.
        unsafe { release_share(slot.owner.take(), slot.place.stream.context) };
        slot.place = Place { choice: slot.place.choice, ..Place::NOWHERE };
        slot.untimed = slot.untimed.or(Some(Untimed::Unfinished));
        (slot.is_in_stream, slot.pair, slot.anchor, slot.ticket) = (false, None, None, None);
    }
    calls.pools = Default::default();
}
