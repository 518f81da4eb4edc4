//! Starts the mode, and gathers what it has seen for a report.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use super::{
    figures::Figures,
    listener::Attribution,
    stacks::Stack,
    state::{self, CALLER, CALLS, Caller, TOTALS},
    timeline::WorkTimeline,
};
use crate::{
    config::config,
    driver::cupti::{Session, Unavailable},
    report::{Note, render::units},
    stats::CallPath,
    sync::{LOCK_LIMIT, lock, lock_within, poll},
};

static SESSION: OnceLock<Result<Session, Unavailable>> = OnceLock::new();

/// How far a report goes to get the records that CUPTI still has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flush {
    /// It makes no call into CUPTI, which may be stuck.
    Nothing,
    /// It takes those whose work has ended.
    WhatIsDone,
    /// It waits until this time for the work launched so far.
    WaitUntil(Instant),
    /// It waits likewise, and then takes all, since there is no later report.
    LastUntil(Instant),
}

/// Subscribes to CUPTI, the first time that it is called. Other threads wait for that.
pub(crate) fn start(caller: Caller) {
    SESSION.get_or_init(|| {
        lock(&TOTALS).timeline = caller.thread.map(|_| WorkTimeline::default());
        CALLER.get_or_init(|| caller);
        let session = Session::start::<Attribution>(config().cupti.as_deref())?;
        state::note_delivery(0, &|| session.now_ns());
        Ok(session)
    });
}

#[inline]
pub(crate) fn session() -> Option<&'static Session> {
    SESSION.get()?.as_ref().ok()
}

#[inline]
pub(crate) fn is_on() -> bool {
    session().is_some()
}

/// For a report that got no figures from [`collect`]. `None` if the mode was not asked for.
pub(crate) fn why_unavailable() -> Option<Note> {
    let cause = match SESSION.get()? {
        Ok(_) => "a thread is stuck in one of its callbacks".to_owned(),
        Err(cause) => cause.to_string(),
    };
    let text = format!("The kernels mode has no figures: {cause}. The other figures are whole.");
    Some(Note { kind: "kernels_unavailable".to_owned(), text })
}

/// The stack of a call that begins inside `callers`.
#[cold]
pub(crate) fn push(callers: Stack, path: CallPath) -> Stack {
    state::calls().stacks.push(callers, path)
}

/// Forgets the work launched so far, even if it has not yet run. Graphs keep their spans.
pub(crate) fn reset() {
    let Some(session) = session() else { return };
    session.take_dropped();
    let mut totals = lock(&TOTALS);
    state::catch_up(&mut totals);
    totals.clear();
    state::calls().waits.clear();
}

/// `None` if the mode is off, or if the holder of one of its locks is stuck.
pub(crate) fn collect(flush: Flush, with_timeline: bool) -> Option<Figures> {
    let session = session()?;
    // A flush takes both locks, so it must not begin if this very thread holds one.
    drop(lock_within(&TOTALS, LOCK_LIMIT)?);
    let round = lock_within(&CALLS, LOCK_LIMIT)?.log.end_round();
    if flush != Flush::Nothing {
        receive(session, flush);
        state::note_delivery(session.take_dropped(), &|| session.now_ns());
    }

    let mut totals = lock(&TOTALS);
    let calls = state::calls();
    let has_lost_callers = calls.stacks.has_lost_callers;
    let waits = calls.waits.clone();
    drop(calls);
    state::catch_up(&mut totals);
    // Without a wait, a launch that has no record may only be late.
    let unanswered = if flush == Flush::WhatIsDone { 0 } else { totals.launches.unanswered(round) };
    let missing = unanswered + totals.launches.given_up + totals.untimed;

    let mut figures = Figures::of(&totals, &waits, with_timeline);
    figures.notes.extend(missing_note(missing, totals.dropped, totals.untimed));
    figures.notes.extend(has_lost_callers.then(|| {
        Note {
        kind: "kernels_unattributed".to_owned(),
        text: "There were too many call paths, so some kernels count only in their innermost rows."
            .to_owned(),
    }
    }));
    Some(figures)
}

/// A flush holds back each buffer whose work has not all ended. So once the buffers that CUPTI has
/// now are back, every record has come that ever will, and a lost one costs no wait.
fn receive(session: &Session, flush: Flush) {
    /// The buffers before this one have had their wait. One may hold a kernel that never ends.
    static WAITED_FOR: AtomicU64 = AtomicU64::new(0);
    session.flush();
    let (Flush::WaitUntil(deadline) | Flush::LastUntil(deadline)) = flush else { return };
    let buffers = WAITED_FOR.load(Relaxed)..session.next_buffer();
    poll(deadline.saturating_duration_since(Instant::now()), || {
        let are_back = session.has_delivered(&buffers) || are_all_answered();
        if !are_back {
            session.flush();
        }
        are_back.then_some(())
    });
    WAITED_FOR.fetch_max(buffers.end, Relaxed);
    if matches!(flush, Flush::LastUntil(_)) {
        session.flush_unfinished();
    }
}

fn are_all_answered() -> bool {
    let mut totals = lock(&TOTALS);
    state::catch_up(&mut totals);
    totals.launches.are_all_answered()
}

fn missing_note(missing: u64, dropped: u64, untimed: u64) -> Option<Note> {
    let launches = match missing.max(dropped) {
        0 => return None,
        1 => "1 launch".to_owned(),
        count => format!("{} launches", units::count(count)),
    };
    let cause = match (dropped, untimed) {
        (1.., _) => format!("CUPTI dropped {}", units::counted(dropped as usize, "record")),
        (_, 1..) => "the work had not ended when the report was written".to_owned(),
        _ => "the work has not ended, or CUPTI is silent, as one that is older than the GPU can be"
            .to_owned(),
    };
    let text = format!(
        "{launches} got no record: {cause}. Kernel figures are too low, and the others are whole."
    );
    Some(Note { kind: "kernels_missing".to_owned(), text })
}
