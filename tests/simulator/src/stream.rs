//! Streams: what a handle means, the order of work between them, and their bounded queues.

use std::collections::VecDeque;

use crate::{
    call::entry_points,
    clock::{AFTER_STALL, NEVER},
    ffi::Out,
    graph_memory::MemoryNode,
    state::State,
    status::{
        INVALID_HANDLE, INVALID_VALUE, NOT_READY, STREAM_CAPTURE_UNSUPPORTED, Status, Stop, require,
    },
    table::Handle,
    thread::Thread,
    tool::{self, Place},
    tool_interface::Operation,
};

pub const LEGACY: Handle = 1;
pub const PER_THREAD: Handle = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Ordering {
    /// Waits for the context's blocking streams.
    Legacy,
    /// Waits for the context's legacy stream.
    Blocking,
    NonBlocking,
}

pub struct Stream {
    pub context: Handle,
    pub ordering: Ordering,
    /// Whether a program created it, and so can destroy it.
    pub created: bool,
    pub capture: Option<Handle>,
    pub id: u64,
    /// What a tool knows it by. A stream of another context can have the same.
    pub number: u32,
    /// It is only kept: no stream's work waits for another's.
    priority: i32,
    /// When its last work ends.
    tail: u64,
    /// How long before that a dependent kernel may start.
    lead_ns: u64,
    pub ends_in_record: bool,
    /// When each launch and timing record that may be unfinished ends.
    queue: VecDeque<u64>,
    blocked: bool,
}

impl Stream {
    pub fn times(&mut self) -> impl Iterator<Item = &mut u64> {
        self.queue.iter_mut().chain([&mut self.tail])
    }
}

/// A kernel, a copy, a record or a whole graph.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub duration_ns: u64,
    pub not_before: u64,
    /// A programmatic dependent launch: it starts during the kernel before it, and waits for its end.
    pub is_dependent: bool,
    /// The sticky error that it leaves its context with.
    pub fault: Option<Stop>,
    pub content: Content,
}

#[derive(Clone, Copy, Default)]
pub enum Content {
    /// A wait for an event, or a record without timing. It takes no room in the queue.
    #[default]
    Nothing,
    TimingRecord,
    /// Only in a graph.
    Memory(MemoryNode),
    Operation(Operation),
    Graph(Handle),
}

impl Work {
    pub fn lasting(duration_ns: u64) -> Self {
        Self { duration_ns, ..Self::default() }
    }

    pub fn doing(self, operation: Operation) -> Self {
        Self { content: Content::Operation(operation), ..self }
    }

    /// A kernel lets a dependent one start when it is half done.
    pub fn lead_ns(&self) -> u64 {
        let is_kernel = matches!(self.content, Content::Operation(Operation::Kernel { .. }));
        if is_kernel && !self.is_endless() { self.duration_ns / 2 } else { 0 }
    }

    pub fn is_endless(&self) -> bool {
        self.duration_ns >= AFTER_STALL / 2
    }
}

impl State {
    pub fn add_stream(&mut self, context: Handle, ordering: Ordering, created: bool) -> Handle {
        self.streams_made += 1;
        // Far from its number, since on a GPU the two are equal only by chance.
        let id = 1_000_000 + self.streams_made;
        let number = self.contexts.get(context).new_stream_number();
        self.streams.insert(Stream {
            context,
            ordering,
            created,
            capture: None,
            id,
            number,
            priority: 0,
            tail: 0,
            lead_ns: 0,
            ends_in_record: false,
            queue: VecDeque::new(),
            blocked: false,
        })
    }

    /// The stream that `handle` means on this thread, if its context can take work.
    #[inline(always)]
    pub fn resolve(&mut self, thread: &Thread, handle: Handle) -> Status<Handle> {
        if handle > PER_THREAD {
            let context = self.streams.get(handle).context;
            return self.check_fault(context).map(|()| handle);
        }
        let current = self.current(thread)?;
        Ok(self.default_stream(thread, current, handle))
    }

    /// The legacy stream of an active context, or this thread's own there.
    #[inline]
    pub fn default_stream(&mut self, thread: &Thread, current: Handle, handle: Handle) -> Handle {
        let context = self.contexts.get(current);
        if handle != PER_THREAD {
            return context.legacy_stream;
        }
        if let Some(&stream) = context.per_thread_streams.get(&thread.id()) {
            return stream;
        }
        let stream = self.add_stream(current, Ordering::Blocking, false);
        self.contexts.get(current).per_thread_streams.insert(thread.id(), stream);
        stream
    }

    /// When the work ends that new work on this stream has to wait for.
    fn ready_at(&mut self, stream: Handle) -> u64 {
        let &mut Stream { context, ordering, tail, .. } = self.streams.get(stream);
        let context = self.contexts.get(context);
        tail.max(match ordering {
            Ordering::Legacy => context.blocking_tail,
            Ordering::Blocking => self.streams.get(context.legacy_stream).tail,
            Ordering::NonBlocking => 0,
        })
    }

    /// The least time between the work before it and its start.
    fn gap_ns(&mut self, stream: Handle, work: &Work) -> u64 {
        let follows_record = self.streams.get(stream).ends_in_record;
        let costs = &self.settings.device_costs;
        match work.content {
            Content::TimingRecord if !follows_record => costs.first_record_ns - costs.record_ns,
            // A record between two dependent kernels ends their overlap.
            Content::Operation(Operation::Kernel { .. })
                if follows_record || !work.is_dependent =>
            {
                costs.gap_ns + self.traced_gap_ns()
            }
            _ => 0,
        }
    }

    /// Queues work and returns when it will end, or `None` if a capture took it instead.
    pub fn submit(&mut self, handle: Handle, work: Work) -> Status<Option<u64>> {
        if self.capture_work(handle, work)? {
            return Ok(None);
        }
        let takes_room = !matches!(work.content, Content::Nothing);
        if takes_room {
            self.wait_for_room(handle)?;
        }
        let mut arrival = self.clock.earliest_start() + self.settings.device_costs.latency_ns;
        let context = self.contexts.get(self.streams.get(handle).context);
        arrival = arrival.max(self.devices[context.device].occupied_until);
        if self.settings.has_one_queue {
            arrival = arrival.max(context.last_start);
        }
        let ready = self.ready_at(handle).saturating_add(self.gap_ns(handle, &work));
        let start = ready.max(work.not_before).max(arrival);
        let end = if work.is_endless() { NEVER } else { start.saturating_add(work.duration_ns) };
        match work.content {
            _ if !tool::is_attached() => {}
            Content::Nothing | Content::TimingRecord | Content::Memory(_) => {}
            Content::Operation(operation) => {
                let &mut Stream { tail, lead_ns, .. } = self.streams.get(handle);
                let is_early = work.is_dependent && start == tail && start != NEVER;
                let start = if is_early { arrival.max(start - lead_ns) } else { start };
                self.notify_queued(handle, operation, [start, end], Place::default());
            }
            Content::Graph(executable) => self.notify_replay(handle, executable, start),
        }

        let stream = self.streams.get(handle);
        if stream.tail != end {
            stream.lead_ns = work.lead_ns();
        }
        stream.tail = stream.tail.max(end);
        if takes_room {
            stream.queue.push_back(end);
            stream.ends_in_record = matches!(work.content, Content::TimingRecord);
        }
        let context = self.contexts.get(stream.context);
        context.tail = context.tail.max(end);
        context.last_start = start;
        if stream.ordering == Ordering::Blocking {
            context.blocking_tail = context.blocking_tail.max(end);
        }
        if let Some(error) = work.fault {
            context.fault_at(end, error);
        }
        Ok(Some(end))
    }

    fn wait_for_room(&mut self, handle: Handle) -> Status {
        let stream = self.streams.get(handle);
        let now = self.clock.now();
        while stream.queue.front().is_some_and(|&end| end <= now) {
            stream.queue.pop_front();
        }
        let full = stream.queue.len() >= self.settings.queue;
        self.counters.full_queue_waits += u64::from(full && !stream.blocked);
        stream.blocked = full;
        if full { Err(Stop::Stuck(stream.queue[0])) } else { Ok(()) }
    }

    /// When the stream will be idle. A capture forbids the question.
    pub fn idle_at(&mut self, thread: &Thread, stream: Handle) -> Status<u64> {
        self.check_legacy_use(stream)?;
        self.break_captures(STREAM_CAPTURE_UNSUPPORTED, |each| each.streams.contains(&stream))?;
        self.check_capture_mode(thread)?;
        Ok(match self.streams.get(stream) {
            Stream { ordering: Ordering::Legacy, .. } => self.ready_at(stream),
            stream => stream.tail,
        })
    }

    pub fn wait_for_stream(&mut self, thread: &Thread, stream: Handle) -> Status {
        let idle_at = self.idle_at(thread, stream)?;
        require(self.clock.has_passed(idle_at), Stop::Wait(idle_at))?;
        self.finish_wait(stream)
    }

    pub fn finish_wait(&mut self, stream: Handle) -> Status {
        let context = self.streams.get(stream).context;
        self.check_fault(context)?;
        self.settle_frees(|free| free.stream == stream);
        Ok(())
    }

    fn create_stream(&mut self, thread: &Thread, flags: u32, priority: i32) -> Status<Handle> {
        let context = self.current(thread)?;
        let orderings = [Ordering::Blocking, Ordering::NonBlocking];
        let ordering = *orderings.get(flags as usize).ok_or(INVALID_VALUE)?;
        let stream = self.add_stream(context, ordering, true);
        self.streams.get(stream).priority = priority.clamp(-5, 0);
        Ok(stream)
    }
}

entry_points! {
    |state, thread|

    fn cuStreamCreate(stream: Out<Handle>, flags: u32) {
        stream.set(state.create_stream(thread, flags, 0)?)
    }

    fn cuStreamCreateWithPriority(stream: Out<Handle>, flags: u32, priority: i32) {
        stream.set(state.create_stream(thread, flags, priority)?)
    }

    fn cuStreamDestroy_v2(stream: Handle) {
        require(stream > PER_THREAD, INVALID_HANDLE)?;
        state.resolve(thread, stream)?;
        state.abandon_capture(stream);
        state.streams.remove(stream, state.settings.reuse_handles);
        Ok(())
    }

    fn cuStreamGetCtx(stream: Handle, context: Out<Handle>) {
        let stream = state.resolve(thread, stream)?;
        context.set(state.streams.get(stream).context)
    }

    fn cuStreamGetFlags(stream: Handle, flags: Out<u32>) {
        let stream = state.resolve(thread, stream)?;
        flags.set((state.streams.get(stream).ordering == Ordering::NonBlocking).into())
    }

    fn cuStreamGetId(stream: Handle, id: Out<u64>) {
        let stream = state.resolve(thread, stream)?;
        id.set(state.streams.get(stream).id)
    }

    fn cuStreamGetPriority(stream: Handle, priority: Out<i32>) {
        let stream = state.resolve(thread, stream)?;
        priority.set(state.streams.get(stream).priority)
    }

    fn cuStreamQuery(stream: Handle) {
        let stream = state.resolve(thread, stream)?;
        let idle_at = state.idle_at(thread, stream)?;
        require(state.clock.has_passed(idle_at), NOT_READY)
    }

    fn cuStreamSynchronize(stream: Handle) {
        let stream = state.resolve(thread, stream)?;
        state.wait_for_stream(thread, stream)
    }
}
