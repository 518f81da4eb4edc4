//! Events: recording them, waiting for them and reading the time between two.

use crate::{
    call::entry_points,
    costs::{FIRST_RECORD_NS, TIMING_RECORD_NS},
    ffi::Out,
    settings::Flaw,
    state::State,
    status::{
        CAPTURED_EVENT, INVALID_HANDLE, INVALID_VALUE, NOT_READY, STREAM_CAPTURE_ISOLATION, Status,
        Stop, require,
    },
    stream::{Content, Work},
    table::Handle,
    thread::Thread,
};

const DISABLE_TIMING: u32 = 2;

#[derive(Clone, Copy)]
enum Record {
    Never,
    Queued { stream: Handle, time: u64 },
    Captured { stream: Handle, capture: Handle },
}

#[derive(Clone, Copy)]
pub struct Event {
    pub context: Handle,
    timing: bool,
    record: Record,
}

impl Event {
    pub fn time(&mut self) -> Option<&mut u64> {
        match &mut self.record {
            Record::Queued { time, .. } => Some(time),
            _ => None,
        }
    }
}

impl State {
    fn event(&mut self, handle: Handle) -> Status<Event> {
        require(handle != 0, INVALID_HANDLE).map(|()| *self.events.get(handle))
    }

    /// When the event completes, if it was recorded. Asking breaks a capture that holds it.
    fn completion(&mut self, thread: &Thread, event: Event) -> Status<Option<u64>> {
        match event.record {
            Record::Captured { capture, .. } if self.captures.find(capture).is_some() => {
                Err(self.break_capture(capture, CAPTURED_EVENT))
            }
            Record::Captured { .. } => Err(INVALID_VALUE),
            Record::Never => self.check_capture_mode(thread).map(|()| None),
            Record::Queued { time, .. } => self.check_capture_mode(thread).map(|()| Some(time)),
        }
    }

    fn elapsed_ms(&mut self, thread: &Thread, start: Handle, end: Handle) -> Status<f32> {
        let (start, end) = (self.event(start)?, self.event(end)?);
        let times = self.completion(thread, start)?.zip(self.completion(thread, end)?);
        require(start.timing && end.timing && start.context == end.context, INVALID_HANDLE)?;
        let (start, end) = times.ok_or(INVALID_HANDLE)?;
        require(self.clock.has_passed(start.max(end)), NOT_READY)?;
        let step_ns = self.settings.device_costs.step_ns;
        let ticks = (end / step_ns) as i64 - (start / step_ns) as i64;
        let scale = match self.settings.flaw {
            Some(Flaw::SlowClock) => 0.5e-6,
            Some(Flaw::BackwardsClock) => -1e-6,
            _ => 1e-6,
        };
        Ok((ticks as f64 * step_ns as f64 * scale) as f32)
    }
}

entry_points! {
    |state, thread|

    fn cuEventCreate(event: Out<Handle>, flags: u32) {
        let context = state.current(thread)?;
        require(flags < 8, INVALID_VALUE)?;
        let timing = flags & DISABLE_TIMING == 0;
        event.set(state.events.insert(Event { context, timing, record: Record::Never }))?;
        state.counters.peak_events = state.counters.peak_events.max(state.events.len() as u64);
        Ok(())
    }

    fn cuEventDestroy_v2(event: Handle) {
        let context = state.event(event)?.context;
        state.check_fault(context)?;
        state.events.remove(event, false);
        Ok(())
    }

    fn cuEventRecord(event: Handle, stream: Handle) {
        let Event { context, timing, .. } = state.event(event)?;
        let stream = state.resolve(thread, stream)?;
        require(state.streams.get(stream).context == context, INVALID_HANDLE)?;
        state.events.get(event).record = match state.capture_of(stream)? {
            Some(capture) => {
                state.counters.captured_timing_events += u64::from(timing);
                Record::Captured { stream, capture }
            }
            None => {
                let mut work = Work::default();
                if timing {
                    let is_first = !state.streams.get(stream).ends_in_record;
                    state.charge(TIMING_RECORD_NS + if is_first { FIRST_RECORD_NS } else { 0 });
                    work.duration_ns = state.settings.device_costs.record_ns;
                    work.content = Content::TimingRecord;
                }
                let time = state.submit(stream, work)?;
                Record::Queued { stream, time: time.expect("the stream is not capturing") }
            }
        };
        Ok(())
    }

    fn cuEventQuery(event: Handle) {
        let event = state.event(event)?;
        let time = state.completion(thread, event)?;
        let done = time.is_none_or(|time| state.clock.has_passed(time));
        state.check_fault(event.context)?;
        require(done, NOT_READY)
    }

    fn cuEventSynchronize(event: Handle) {
        let event = state.event(event)?;
        let time = state.completion(thread, event)?.unwrap_or(0);
        let done = state.clock.has_passed(time);
        state.check_fault(event.context)?;
        require(done, Stop::Wait(time))?;
        if let Record::Queued { stream, .. } = event.record {
            state.settle_frees(|free| free.stream == stream);
        }
        Ok(())
    }

    fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) {
        let elapsed = state.elapsed_ms(thread, start, end);
        let context = state.event(end)?.context;
        state.check_fault(context)?;
        milliseconds.set(elapsed?)
    }

    // This one need not report a kernel's fault, so here it never does.
    fn cuEventElapsedTime_v2(milliseconds: Out<f32>, start: Handle, end: Handle) {
        milliseconds.set(state.elapsed_ms(thread, start, end)?)
    }

    fn cuStreamWaitEvent(stream: Handle, event: Handle, _flags: u32) {
        let stream = state.resolve(thread, stream)?;
        match (state.event(event)?.record, state.capture_of(stream)?) {
            (Record::Never, _) => Ok(()),
            (Record::Captured { stream: source, capture }, _) => {
                state.join(stream, source, capture)
            }
            (Record::Queued { .. }, Some(capture)) => {
                Err(state.break_capture(capture, STREAM_CAPTURE_ISOLATION))
            }
            (Record::Queued { time, .. }, None) => {
                state.submit(stream, Work { not_before: time, ..Work::default() }).map(drop)
            }
        }
    }
}
