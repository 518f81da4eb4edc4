//! The suite's allocator, which counts each thread's allocations and can interrupt a thread in one.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    sync::atomic::{AtomicI64, Ordering::Relaxed},
};

thread_local! {
    pub static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    /// Runs inside this thread's next allocation.
    pub static INTERRUPTION: Cell<Option<fn()>> = const { Cell::new(None) };
}

/// The bytes that all threads have allocated and not freed.
pub static LIVE_BYTES: AtomicI64 = AtomicI64::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.fetch_add(layout.size() as i64, Relaxed);
        if let Some(interruption) = INTERRUPTION.take() {
            interruption();
        }
        // SAFETY: the layout is the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size() as i64, Relaxed);
        // SAFETY: the block came from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}
