//! The functions that CUDA does not have, by which a test steers and observes the simulator.

use std::ffi::c_char;

use crate::{
    call::Call,
    device_memory::DeviceMemory,
    ffi::{In, Out},
    state::{self, State},
    thread::THREAD,
};

impl State {
    /// Every counter, as lines of `name value`.
    pub fn counters_text(&mut self) -> String {
        let counters = &self.counters;
        let calls = Call::ALL.iter().zip(counters.calls);
        let waits = calls.clone().filter(|(call, _)| call.synchronises());
        let totals = [
            ("calls", counters.calls.iter().sum()),
            ("synchronisations", waits.map(|(_, count)| count).sum()),
            ("full_queue_waits", counters.full_queue_waits),
            ("stuck_threads", self.stuck.threads as u64),
            ("waits_for_stuck_threads", counters.waits_for_stuck_threads),
            ("live_events", self.events.len() as u64),
            ("peak_events", counters.peak_events),
            ("live_streams", self.streams.values().filter(|stream| stream.created).count() as u64),
            ("live_contexts", self.contexts.values().filter(|each| each.active).count() as u64),
            ("contexts_created", counters.contexts_created),
            ("captured_timing_events", counters.captured_timing_events),
            ("broken_captures", counters.broken_captures),
            ("injected_failures", counters.injected_failures),
        ];
        let by_name = calls.map(|(call, count)| (call.name(), count));
        totals.into_iter().chain(by_name).map(|(name, count)| format!("{name} {count}\n")).collect()
    }
}

/// Applies a list of settings, and says whether it was valid.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuSimSet(list: In<c_char>) -> bool {
    list.text().is_ok_and(|list| state::lock().configure(&list).is_ok())
}

/// Writes the counters' text if it fits, and returns its length.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuSimCounters(buffer: Out<u8>, capacity: usize) -> usize {
    let text = state::lock().counters_text();
    if text.len() <= capacity {
        let _ = buffer.set_all(text.as_bytes());
    }
    text.len()
}

/// What is in use on a device. It is all zeros if there is no such device.
#[unsafe(no_mangle)]
extern "C" fn cuSimDeviceMemory(device: usize) -> DeviceMemory {
    let mut state = state::lock();
    if device < state.devices.len() { state.in_use(device) } else { DeviceMemory::default() }
}

/// Sets whether injected failures pass this thread's calls by, and returns the old setting.
#[unsafe(no_mangle)]
extern "C" fn cuSimShield(on: bool) -> bool {
    THREAD.with(|thread| thread.shielded.replace(on))
}

/// The number of contexts on this thread's stack.
#[unsafe(no_mangle)]
extern "C" fn cuSimContextDepth() -> usize {
    THREAD.with(|thread| thread.context_depth())
}
