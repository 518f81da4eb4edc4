//! Copies and fills. Their bytes move at once, and their time passes on the stream.

use crate::{
    call::entry_points,
    ffi::{In, Out},
    state::State,
    status::{Status, Stop},
    stream::{LEGACY, Work},
    table::Handle,
    thread::Thread,
    tool_interface::Operation,
};

const START_NS: u64 = 1_500;
/// 89% of the peak that the default clock and bus give, which is about what a real copy reaches.
const DEVICE_BYTES_PER_NS: u64 = 900;

impl State {
    /// Gives the transfer's end, unless a capture took it.
    fn transfer(
        &mut self,
        thread: &Thread,
        on: Handle,
        operation: Operation,
    ) -> Status<Option<u64>> {
        let stream = self.resolve(thread, on)?;
        let costs = &self.settings.device_costs;
        let moving_ns = match operation {
            Operation::Upload { bytes, is_pinned: false }
            | Operation::Download { bytes, is_pinned: false } => {
                bytes / costs.pageable_bytes_per_ns
            }
            Operation::Upload { bytes, .. }
            | Operation::Download { bytes, .. }
            | Operation::PeerCopy { bytes } => bytes / costs.pinned_bytes_per_ns,
            Operation::Copy { bytes } | Operation::Batch { bytes, .. } => {
                2 * bytes / DEVICE_BYTES_PER_NS
            }
            Operation::Fill { bytes } => bytes / DEVICE_BYTES_PER_NS,
            Operation::Kernel { .. } => 0,
        };
        let length_ns = thread.work_ns.get().unwrap_or(START_NS + moving_ns);
        self.submit(stream, Work::lasting(length_ns).doing(operation))
    }

    fn read(&mut self, address: u64, len: usize) -> Status<Vec<u8>> {
        if len == 0 {
            return Ok(Vec::new());
        }
        let (source, offset, _) = self.memory.locate(address, len)?;
        let stored = source.contents.get(offset..).unwrap_or_default();
        let mut bytes = stored[..len.min(stored.len())].to_vec();
        bytes.resize(len, source.fill);
        Ok(bytes)
    }

    /// The one byte that a range holds, if nothing was ever copied into it.
    fn uniform(&mut self, address: u64, len: usize) -> Status<Option<u8>> {
        let (buffer, offset, _) = self.memory.locate(address, len)?;
        Ok((offset >= buffer.contents.len()).then_some(buffer.fill))
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Status {
        if !bytes.is_empty() {
            let (target, offset, _) = self.memory.locate(address, bytes.len())?;
            let end = offset + bytes.len();
            target.contents.resize(end.max(target.contents.len()), target.fill);
            target.contents[offset..end].copy_from_slice(bytes);
        }
        Ok(())
    }

    fn fill(
        &mut self,
        thread: &Thread,
        on: Handle,
        at: u64,
        pattern: &[u8],
        count: usize,
    ) -> Status {
        let len = pattern.len() * count;
        self.transfer(thread, on, Operation::Fill { bytes: len as u64 })?;
        if len == 0 {
            return Ok(());
        }
        let (target, offset, whole) = self.memory.locate(at, len)?;
        let all = |byte: u8| pattern.iter().all(|&each| each == byte);
        if whole && all(pattern[0]) {
            (target.contents, target.fill) = (Vec::new(), pattern[0]);
        } else if !all(target.fill) || offset < target.contents.len() {
            self.write(at, &pattern.repeat(count))?;
        }
        Ok(())
    }

    fn upload(&mut self, thread: &Thread, on: Handle, to: u64, from: In<u8>, len: usize) -> Status {
        let is_pinned = self.memory.is_pinned(from.address());
        self.transfer(thread, on, Operation::Upload { bytes: len as u64, is_pinned })?;
        self.write(to, from.slice(len)?)
    }

    /// Returns before the copy's end only if it is asked to, by naming a stream, and the target is
    /// pinned. A replay's copy, whose start is given, never waits.
    fn download(
        &mut self,
        thread: &Thread,
        on: Option<Handle>,
        to: Out<u8>,
        from: u64,
        len: usize,
    ) -> Status {
        let queued = thread.awaited_copy.take();
        let stream = self.resolve(thread, on.unwrap_or(LEGACY))?;
        let is_pinned = self.memory.is_pinned(to.address());
        let end = if let Some(end) = queued {
            end
        } else {
            let waits = on.is_none() || !is_pinned;
            if waits {
                self.idle_at(thread, stream)?;
            }
            let operation = Operation::Download { bytes: len as u64, is_pinned };
            let end = self.transfer(thread, stream, operation)?;
            to.set_all(&self.read(from, len)?)?;
            let Some(end) = end.filter(|_| waits) else { return Ok(()) };
            self.moment(end)
        };
        let until = self.time_of(end);
        if self.clock.has_passed(until) {
            return self.finish_wait(stream);
        }
        thread.awaited_copy.set(Some(end));
        Err(if is_pinned { Stop::Wait(until) } else { Stop::Stuck(until) })
    }

    fn copy(&mut self, thread: &Thread, on: Handle, to: u64, from: u64, len: usize) -> Status {
        self.transfer(thread, on, Operation::Copy { bytes: len as u64 })?;
        // Most buffers are all one byte, and copying those should cost the host nothing.
        if len > 0
            && let Some(byte) = self.uniform(from, len)?
            && self.uniform(to, len)? == Some(byte)
        {
            return Ok(());
        }
        let bytes = self.read(from, len)?;
        self.write(to, &bytes)
    }
}

entry_points! {
    |state, thread|

    fn cuMemsetD8_v2(address: u64, value: u8, count: usize) {
        state.fill(thread, LEGACY, address, &[value], count)
    }

    fn cuMemsetD8Async(address: u64, value: u8, count: usize, stream: Handle) {
        state.fill(thread, stream, address, &[value], count)
    }

    fn cuMemsetD32_v2(address: u64, value: u32, count: usize) {
        state.fill(thread, LEGACY, address, &value.to_le_bytes(), count)
    }

    fn cuMemsetD32Async(address: u64, value: u32, count: usize, stream: Handle) {
        state.fill(thread, stream, address, &value.to_le_bytes(), count)
    }

    fn cuMemcpyHtoD_v2(to: u64, from: In<u8>, len: usize) {
        state.upload(thread, LEGACY, to, from, len)
    }

    fn cuMemcpyHtoDAsync_v2(to: u64, from: In<u8>, len: usize, stream: Handle) {
        state.upload(thread, stream, to, from, len)
    }

    fn cuMemcpyDtoH_v2(to: Out<u8>, from: u64, len: usize) {
        state.download(thread, None, to, from, len)
    }

    fn cuMemcpyDtoHAsync_v2(to: Out<u8>, from: u64, len: usize, stream: Handle) {
        state.download(thread, Some(stream), to, from, len)
    }

    fn cuMemcpyDtoD_v2(to: u64, from: u64, len: usize) {
        state.copy(thread, LEGACY, to, from, len)
    }

    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, len: usize, stream: Handle) {
        state.copy(thread, stream, to, from, len)
    }

    // Only within a device. The driver joins copies as it sees fit, and here up to four.
    fn cuMemcpyBatchAsync_v2(
        to: In<u64>,
        from: In<u64>,
        lens: In<usize>,
        count: usize,
        _attributes: usize,
        _attribute_indices: usize,
        _attribute_count: usize,
        stream: Handle,
    ) {
        // A full queue would run this body again, and queue its first parts twice.
        let queue = std::mem::replace(&mut state.settings.queue, usize::MAX);
        let queued = lens.slice(count).and_then(|lens| {
            lens.chunks(4).try_for_each(|lens| {
                let (bytes, copies) = (lens.iter().sum::<usize>() as u64, lens.len() as u64);
                state.transfer(thread, stream, Operation::Batch { bytes, copies }).map(drop)
            })
        });
        state.settings.queue = queue;
        queued?;
        for at in 0..count {
            let bytes = state.read(from.slice(count)?[at], lens.slice(count)?[at])?;
            state.write(to.slice(count)?[at], &bytes)?;
        }
        Ok(())
    }

    fn cuMemcpyPeerAsync(
        to: u64,
        to_context: Handle,
        from: u64,
        from_context: Handle,
        len: usize,
        stream: Handle,
    ) {
        state.check_fault(to_context)?;
        state.check_fault(from_context)?;
        state.transfer(thread, stream, Operation::PeerCopy { bytes: len as u64 })?;
        let bytes = state.read(from, len)?;
        state.write(to, &bytes)
    }
}
