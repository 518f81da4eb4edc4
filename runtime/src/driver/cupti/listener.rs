//! What the rest of the runtime implements in order to hear from CUPTI.

use std::{
    mem::MaybeUninit,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr::NonNull,
};

use super::{calls::DriverCall, records::Records};

/// What CUPTI calls, also during the runtime's own driver calls. No method may flush, and the
/// caller's data dies when it returns.
///
/// # Safety
/// A buffer that [`lend_buffer`](Self::lend_buffer) gives stays valid, and is used for nothing else,
/// until [`buffer_returned`](Self::buffer_returned) has been called for it.
pub(crate) unsafe trait Listener {
    fn call_entered(call: &DriverCall);
    fn call_exited(call: &DriverCall);
    fn node_created(node: u64);
    fn node_cloned(node: u64, original: u64);
    fn context_destroyed(context: u32);
    /// Gives it with the most records that it may take, or 0 for no limit. Declining drops records, and
    /// can crash CUPTI before 12.9.
    fn lend_buffer() -> Option<(NonNull<[MaybeUninit<u64>]>, usize)>;
    /// A profiler that came before us may have left CUPTI a buffer of its own.
    fn buffer_returned(records: Records<'_>);
}

/// Runs a callback's body. A panic may not unwind into CUPTI.
#[inline]
pub(super) fn call_back<T>(body: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(body)).ok()
}
