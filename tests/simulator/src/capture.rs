//! Stream capture: what it takes in, and every way of breaking it.

use crate::{
    call::entry_points,
    ffi::Out,
    graph::Graph,
    settings::Flaw,
    state::State,
    status::{
        CAPTURED_EVENT, ILLEGAL_STATE, INVALID_VALUE, STREAM_CAPTURE_IMPLICIT,
        STREAM_CAPTURE_INVALIDATED, STREAM_CAPTURE_MERGE, STREAM_CAPTURE_UNJOINED,
        STREAM_CAPTURE_UNMATCHED, STREAM_CAPTURE_UNSUPPORTED, STREAM_CAPTURE_WRONG_THREAD, Status,
        Stop, require,
    },
    stream::{Ordering, Work},
    table::Handle,
    thread::{THREAD, Thread},
    tool::FragileCall,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Global,
    ThreadLocal,
    Relaxed,
}

impl Mode {
    fn from_raw(raw: u32) -> Status<Self> {
        let modes = [Self::Global, Self::ThreadLocal, Self::Relaxed];
        modes.get(raw as usize).copied().ok_or(INVALID_VALUE)
    }
}

pub struct Capture {
    pub context: Handle,
    /// The stream that began it, then those that waited for one of its events.
    pub streams: Vec<Handle>,
    /// The later streams with work that no other has waited for.
    unjoined: Vec<Handle>,
    has_blocking_stream: bool,
    mode: Mode,
    thread: u64,
    broken: bool,
    graph: Graph,
}

impl State {
    /// Invalidates the capture, if it is still going on, and passes `error` through.
    pub fn break_capture(&mut self, capture: Handle, error: Stop) -> Stop {
        if let Some(capture) = self.captures.find(capture) {
            self.counters.broken_captures += u64::from(!capture.broken);
            capture.broken = true;
        }
        error
    }

    /// Invalidates the captures that a call conflicts with. It gives `error` if there are any.
    #[inline]
    pub fn break_captures(&mut self, error: Stop, conflicts: impl Fn(&Capture) -> bool) -> Status {
        if self.captures.len() == 0 {
            return Ok(());
        }
        let victims = self.captures.handles_where(conflicts);
        for &capture in &victims {
            self.break_capture(capture, error);
        }
        require(victims.is_empty(), error)
    }

    /// The rule for calls that a graph could not replay: queries, waits and most memory calls.
    #[inline]
    pub fn check_capture_mode(&mut self, thread: &Thread) -> Status {
        let flawed = self.settings.flaw == Some(Flaw::NoRelaxedMode);
        let mode = if flawed { Mode::Global } else { thread.capture_mode.get() };
        self.break_captures(STREAM_CAPTURE_UNSUPPORTED, |capture| {
            if capture.thread == thread.id() {
                mode != Mode::Relaxed && capture.mode != Mode::Relaxed
            } else {
                mode == Mode::Global && capture.mode == Mode::Global
            }
        })
    }

    /// The legacy stream would have to wait for a blocking stream that is capturing.
    pub fn check_legacy_use(&mut self, stream: Handle) -> Status {
        let stream = self.streams.get(stream);
        let (legacy, context) = (stream.ordering == Ordering::Legacy, stream.context);
        self.break_captures(STREAM_CAPTURE_IMPLICIT, |capture| {
            legacy && capture.context == context && capture.has_blocking_stream
        })
    }

    /// The capture that new work on this stream goes into.
    pub fn capture_of(&mut self, stream: Handle) -> Status<Option<Handle>> {
        self.check_legacy_use(stream)?;
        let Some(capture) = self.streams.get(stream).capture else { return Ok(None) };
        require(!self.captures.get(capture).broken, STREAM_CAPTURE_INVALIDATED)?;
        Ok(Some(capture))
    }

    pub fn capture_work(&mut self, stream: Handle, work: Work) -> Status<bool> {
        let Some(capture) = self.capture_of(stream)? else { return Ok(false) };
        let capture = self.captures.get(capture);
        // Any call is a capture's call for the moment in which it adds a node.
        drop(FragileCall::begin(THREAD.with(|thread| thread.call.get())));
        capture.graph.add(work, capture.streams.iter().position(|&it| it == stream).unwrap_or(0));
        if stream != capture.streams[0] && !capture.unjoined.contains(&stream) {
            capture.unjoined.push(stream);
        }
        Ok(true)
    }

    /// Makes `waiter` wait for an event that `handle` captured on `source`.
    pub fn join(&mut self, waiter: Handle, source: Handle, handle: Handle) -> Status {
        require(self.captures.find(handle).is_some(), CAPTURED_EVENT)?;
        let stream = self.streams.get(waiter);
        if stream.ordering == Ordering::Legacy {
            return Err(self.break_capture(handle, STREAM_CAPTURE_IMPLICIT));
        }
        if let Some(other) = stream.capture.filter(|&other| other != handle) {
            self.break_capture(other, STREAM_CAPTURE_MERGE);
            return Err(self.break_capture(handle, STREAM_CAPTURE_MERGE));
        }
        let capture = self.captures.get(handle);
        if stream.capture.replace(handle).is_none() {
            capture.streams.push(waiter);
            capture.has_blocking_stream |= stream.ordering == Ordering::Blocking;
        }
        capture.unjoined.retain(|&each| each != source || each == waiter);
        Ok(())
    }

    fn finish_capture(&mut self, handle: Handle) -> Capture {
        let capture = self.captures.remove(handle, false);
        for &stream in &capture.streams {
            self.streams.get(stream).capture = None;
        }
        capture
    }

    /// Ends the capture of a stream that is being destroyed.
    pub fn abandon_capture(&mut self, stream: Handle) {
        if let Some(capture) = self.streams.get(stream).capture {
            self.break_capture(capture, STREAM_CAPTURE_INVALIDATED);
            self.finish_capture(capture);
        }
    }
}

entry_points! {
    |state, thread|

    fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) {
        let mode = Mode::from_raw(mode)?;
        let handle = state.resolve(thread, stream)?;
        let stream = state.streams.get(handle);
        require(stream.ordering != Ordering::Legacy, STREAM_CAPTURE_UNSUPPORTED)?;
        require(stream.capture.is_none(), ILLEGAL_STATE)?;
        stream.capture = Some(state.captures.insert(Capture {
            context: stream.context,
            streams: vec![handle],
            unjoined: Vec::new(),
            has_blocking_stream: stream.ordering == Ordering::Blocking,
            mode,
            thread: thread.id(),
            broken: false,
            graph: Graph::default(),
        }));
        Ok(())
    }

    fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) {
        graph.set(0)?;
        let stream = state.resolve(thread, stream)?;
        let handle = state.streams.get(stream).capture.ok_or(ILLEGAL_STATE)?;
        let capture = state.captures.get(handle);
        if capture.streams[0] != stream {
            return Err(state.break_capture(handle, STREAM_CAPTURE_UNMATCHED));
        }
        if capture.mode != Mode::Relaxed && capture.thread != thread.id() {
            return Err(state.break_capture(handle, STREAM_CAPTURE_WRONG_THREAD));
        }
        let capture = state.finish_capture(handle);
        require(!capture.broken, STREAM_CAPTURE_INVALIDATED)?;
        require(capture.unjoined.is_empty(), STREAM_CAPTURE_UNJOINED)?;
        graph.set(state.graphs.insert(capture.graph))
    }

    fn cuStreamIsCapturing(stream: Handle, status: Out<u32>) {
        let stream = state.resolve(thread, stream)?;
        let stream = state.streams.get(stream);
        if stream.ordering == Ordering::Legacy {
            let in_the_way =
                |each: &mut Capture| each.context == stream.context && each.has_blocking_stream;
            require(!state.captures.values().any(in_the_way), STREAM_CAPTURE_IMPLICIT)?;
        }
        let capture = stream.capture.map(|capture| state.captures.get(capture));
        status.set(capture.map_or(0, |capture| if capture.broken { 2 } else { 1 }))
    }

    fn cuThreadExchangeStreamCaptureMode(mode: Out<u32>) {
        mode.set(thread.capture_mode.replace(Mode::from_raw(mode.get()?)?) as u32)
    }
}
