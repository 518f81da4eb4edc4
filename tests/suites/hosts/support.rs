//! An allocator that runs a test's code in the middle of the runtime's, and small checks.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

use gpu_timed::{Report, gpu_timed};
use gpu_timed_tests::{Gpu, Outcome, Rows};

thread_local! {
    /// Runs inside each of this thread's allocations.
    pub static ON_ALLOCATION: Cell<Option<fn()>> = const { Cell::new(None) };
}

struct Hooked;

#[global_allocator]
static ALLOCATOR: Hooked = Hooked;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Hooked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ON_ALLOCATION.get().inspect(|hook| hook());
        // SAFETY: the layout is the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

#[gpu_timed(stream = gpu.stream)]
pub fn kernel(gpu: &Gpu, us: u64) {
    gpu.spin_us(us);
}

#[gpu_timed]
pub fn on_host() {}

#[track_caller]
pub fn report_in(outcome: &Outcome, file: &str) -> Report {
    let report: Report = serde_json::from_str(&outcome.file(file)).expect("a report");
    report.assert_balanced();
    report
}
