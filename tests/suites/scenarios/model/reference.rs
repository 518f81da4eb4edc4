//! The rules of spans in their plainest form, with no events and no driver.

use super::{DEVICES, STREAMS, THREADS};

/// One call, as the model sees it.
#[derive(Clone, Debug, Default)]
pub struct Call {
    id: usize,
    /// Which of the program's four `span!`s made it.
    pub site: u8,
    pub label: u8,
    pub stream: usize,
    pub untimed: Option<&'static str>,
    pub us: u64,
    /// The time of the calls inside it on its stream, or `None` if one has no time or is handed over.
    pub children_us: Option<u64>,
    pub recursive: bool,
    pub memory: bool,
    pub entry_mib: u64,
    pub peak_mib: u64,
    pub exit_mib: u64,
}

#[derive(Default)]
pub struct Model {
    pub open: [Vec<Call>; THREADS],
    /// For each scope, the open calls that it has set aside, and the calls that it is under.
    pub scopes: [Vec<(usize, Vec<Call>)>; THREADS],
    pub done: Vec<Call>,
    pub capturing: [bool; STREAMS],
    pub used_mib: [u64; DEVICES],
    /// Then no event is recorded, so no record can fail or be captured.
    pub has_records: bool,
}

impl Model {
    fn why_no_record(&self, stream: usize, record_fails: bool) -> Option<&'static str> {
        self.capturing[stream]
            .then_some("captured")
            .or((record_fails && !self.has_records).then_some("error"))
    }

    fn set_aside(&self, thread: usize) -> usize {
        self.scopes[thread].last().map_or(0, |scope| scope.0)
    }

    /// The calls around whatever the thread does next, the outermost first.
    pub fn callers(&self, thread: usize) -> Vec<Call> {
        let handed = self.scopes[thread].last().map_or(&[][..], |scope| &scope.1);
        [handed, &self.open[thread][self.set_aside(thread)..]].concat()
    }

    pub fn enter_scope(&mut self, thread: usize, callers: Vec<Call>) {
        for call in self.open.iter_mut().flatten() {
            call.children_us.take_if(|_| callers.iter().any(|caller| caller.id == call.id));
        }
        self.scopes[thread].push((self.open[thread].len(), callers));
    }

    pub fn is_at_scope(&self, thread: usize) -> bool {
        self.scopes[thread].last().is_some_and(|scope| scope.0 == self.open[thread].len())
    }

    pub fn enter(
        &mut self,
        thread: usize,
        stream: Option<usize>,
        label: u8,
        memory: bool,
        fails: bool,
    ) {
        let site = 2 * u8::from(stream.is_none()) + u8::from(!memory);
        let callers = self.callers(thread);
        let stream = stream.or(callers.last().map(|call| call.stream)).unwrap_or(thread);
        let used = self.used_mib[stream % DEVICES];
        let call = Call {
            id: self.done.len() + self.open.iter().flatten().count(),
            site,
            label,
            stream,
            untimed: self.why_no_record(stream, fails),
            children_us: Some(0),
            recursive: callers.iter().any(|call| call.label == label),
            memory,
            entry_mib: used,
            peak_mib: used,
            ..Call::default()
        };
        self.open[thread].push(call);
    }

    pub fn exit(&mut self, thread: usize, fails: bool, discarded: bool) {
        let Some(mut call) = self.open[thread].pop() else { return };
        call.untimed = (discarded.then_some("discarded"))
            .or(call.untimed)
            .or(self.why_no_record(call.stream, fails).filter(|_| !self.has_records));
        call.exit_mib = self.used_mib[call.stream % DEVICES];
        let first = self.set_aside(thread);
        if let Some(parent) =
            self.open[thread][first..].iter_mut().rfind(|it| it.stream == call.stream)
        {
            let timed = parent.children_us.filter(|_| call.untimed.is_none());
            parent.children_us = timed.map(|us| us + call.us);
        }
        self.done.push(call);
    }

    pub fn run_kernel(&mut self, stream: usize, us: u64) {
        let waits_for_it = |call: &&mut Call| call.stream == stream && !self.capturing[stream];
        self.open.iter_mut().flatten().filter(waits_for_it).for_each(|call| call.us += us);
    }

    pub fn allocate(&mut self, device: usize, mib: u64) {
        self.used_mib[device] += mib;
        for call in self.open.iter_mut().flatten().filter(|call| call.stream % DEVICES == device) {
            call.peak_mib = call.peak_mib.max(self.used_mib[device]);
        }
    }
}
