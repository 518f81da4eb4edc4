//! What the rest of the runtime implements in order to hear from CUPTI.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{calls::DriverCall, records::Record};

/// What CUPTI calls. No method may call CUDA or flush, and the caller's data dies when it returns.
pub(crate) trait Listener {
    /// Wraps each callback as a whole, and tells it whether the program itself is calling the driver.
    /// If not, the thread may hold any lock, and the listener is not told of the call.
    fn around(callback: &mut dyn FnMut(bool));
    /// A number that no other thread has.
    fn thread() -> u32;
    fn call_entered(call: &DriverCall);
    fn call_exited(call: &DriverCall);
    fn node_created(node: u64);
    fn node_cloned(node: u64, original: u64);
    fn context_destroyed(context: usize);
    /// Follows each loan, with the number of buffers that CUPTI then has.
    fn buffer_lent(open: usize);
    fn work_ended(records: &[Record]);
    /// Follows a buffer's records, with the count of those that CUPTI has dropped meanwhile and a
    /// way to read the records' clock.
    fn buffer_ended(dropped: u64, read_clock: &dyn Fn() -> Option<u64>);
}

/// Runs a callback's body. A panic may not unwind into CUPTI.
pub(super) fn call_back<L: Listener>(mut body: impl FnMut(bool)) {
    let _ = catch_unwind(AssertUnwindSafe(|| L::around(&mut body)));
}
