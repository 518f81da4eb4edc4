//! The way of a call that is sampled out, with no lock.
//!
//! Such a call is only a frame on its thread, and a count in its path's tally. Before anything else
//! happens on the thread, [`ThreadState::open_frames`] makes its frames ordinary open calls. So the
//! rest of the recorder sees the whole stack, and any unusual call can go the ordinary way.

use std::{ptr, sync::atomic::Ordering::Relaxed};

use super::{
    choice,
    frames::{Frame, Local},
    open::{INDEX_BITS, Kind},
    recorder::{CallHandle, Calls},
    target::Target,
    thread::{Inside, ThreadState},
};
use crate::{
    call::{Named, NamedBy, Options},
    driver::{self, StreamId},
    registry::{LabelId, Site},
    report::{StreamChoice, Untimed},
    stats::{CallKey, CallPath, RowKey},
};

/// The index in a frame's key, which no open call has.
const NO_SLOT: u64 = (1 << INDEX_BITS) - 1;

/// Enters a call that is sure to be sampled out, or else gives `None`. Its guard must stay on this
/// thread.
#[inline(never)]
pub(crate) fn enter(
    site: &'static Site,
    label: LabelId,
    stream: &Named<'_>,
    options: &Options,
    kind: Kind,
    inside: &Inside,
) -> Option<CallHandle> {
    let thread = inside.thread();
    let recorder = thread.recorder();
    if !thread.has_frames.get() || recorder.is_disturbed.load(Relaxed) {
        begin_frames(thread)?;
    }
    let mut local = thread.local()?;
    let Local { planner, frames } = &mut *local;
    let [outer, frame] = frames.all.get_mut(frames.top..frames.top + 2)? else { return None };
    if options.clues.other_stream.is_some() || std::thread::panicking() {
        return None;
    }
    frame.choose_stream(outer, stream, kind, thread)?;

    let row = RowKey { site, label, device: frame.target.context.map(|context| context.device) };
    let (index, known) = planner.find(outer.path.node, row);
    let Some(tally) = known.tally.filter(|tally| tally.choice >= frame.target.choice) else {
        let choice = frame.target.choice;
        drop(local);
        return renew_tally(thread, index, choice);
    };
    (frame.path, frame.nest) = (known.path, outer.nest);
    (frame.own_skip, frame.offered_ns) = match outer.skip {
        Some(_) => (None, 0),
        None => planner.passes_over(index, row, options, &outer.path, &mut frame.nest)?,
    };
    frames.top += 1;
    frames.ever += 1;
    (frame.key, frame.kind) = (CallKey(frames.ever << INDEX_BITS | NO_SLOT), kind);
    (frame.skip, frame.tally) = (outer.skip.or(frame.own_skip), Some(tally));
    tally.enter(frame.offered_ns);
    Some(CallHandle { recorder, key: frame.key })
}

/// Ends a call that is the innermost frame, or else gives `false`.
#[inline]
pub(crate) fn exit(handle: CallHandle, inside: &Inside) -> bool {
    let thread = inside.thread();
    if thread.has_frames.get()
        && ptr::eq(handle.recorder, thread.recorder())
        && let Some(Local { frames, .. }) = thread.local().as_deref_mut()
        && let Some(&Frame { key, tally: Some(tally), .. }) = frames.all.get(frames.top)
        && key == handle.key
        && !std::thread::panicking()
    {
        frames.top -= 1;
        tally.exit();
        return true;
    }
    false
}

impl Frame {
    /// As [`choice::new_call`], but gives `None` where that would cancel a guess or note a conflict.
    #[inline]
    fn choose_stream(
        &mut self,
        outer: &Self,
        stream: &Named,
        kind: Kind,
        on: &ThreadState,
    ) -> Option<()> {
        match stream {
            _ if driver::present().is_err() => {
                (self.target, self.owner) = (Target::NO_DEVICE, None)
            }
            Named::Stream(held) => {
                self.target =
                    choice::named_target(held, on.name_stream(&held.stream), kind, on.id());
                self.remember(held.stream.owner.as_ref());
                if outer.target.is_named() {
                    let is_buffer = held.named_by == NamedBy::Buffer;
                    return (!is_buffer || !outer.target.differs_from(&self.target)).then_some(());
                }
            }
            _ if outer.target.can_be_inherited() => {
                self.target = Target { choice: Some(StreamChoice::Inherited), ..outer.target };
                return Some(());
            }
            _ => {
                let stays_on_host = matches!(stream, Named::Host) || outer.target.stays_on_host;
                let (target, owner) = choice::default_or_guess(on, stays_on_host);
                (self.target, self.guess) = (target, target.stream.ok().or(outer.guess));
                self.remember(owner.as_ref());
            }
        }
        let proves_wrong =
            |guess: StreamId| self.target.is_named() && self.target.stream != Ok(guess);
        (!outer.guess.is_some_and(proves_wrong)).then_some(())
    }
}

/// Copies the thread's innermost call to the first frame, unless no call inside it can be a frame.
#[cold]
fn begin_frames(thread: &ThreadState) -> Option<()> {
    thread.open_frames();
    let CallHandle { recorder, key: top } = thread.top();
    // A task that began on another thread is counted by that thread's recorder.
    ptr::eq(recorder, thread.recorder()).then_some(())?;
    let (first, id) = (&mut thread.local()?.frames.all[0], thread.id());
    let Calls { open, tallies, .. } = &mut *recorder.lock();
    tallies.thread = id.0.get();
    let call = open.innermost(top);
    let is_warm_up = [call.skip, call.own_skip].contains(&Some(Untimed::Warmup));
    if is_warm_up || call.path.measurement.is_some() || open.are_too_many() {
        return None;
    }
    (first.path, first.target, first.skip, first.nest) =
        (call.path, call.target, call.skip, call.nest);
    let guess = open.search(call.key, |it| match it.target.is_named() {
        true => Some(None),
        false => it.target.stream.ok().map(Some),
    });
    first.guess = guess.flatten();
    recorder.is_disturbed.store(false, Relaxed);
    thread.has_frames.set(true);
    Some(())
}

/// Makes a tally for the path's later calls. This one goes the ordinary way.
#[cold]
fn renew_tally(
    thread: &ThreadState,
    known: usize,
    choice: Option<StreamChoice>,
) -> Option<CallHandle> {
    thread.open_frames();
    let known = &mut thread.local()?.planner.known[known];
    if known.path.node != CallPath::OFF_TREE {
        let Calls { tallies, samples, .. } = &mut *thread.recorder().lock();
        known.tally = Some(tallies.renew(known.path, choice, samples));
    }
    None
}

/// Gives the key of the open call that a guard's key stands for.
#[inline]
pub(super) fn key_once_opened(key: CallKey, calls: &mut Calls) -> Option<CallKey> {
    if key.0 & NO_SLOT != NO_SLOT {
        return Some(key);
    }
    let index = calls.opened_late.iter().rposition(|&(of_frame, _)| of_frame == key)?;
    Some(calls.opened_late.remove(index).1)
}
