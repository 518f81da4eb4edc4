//! What the rest of the runtime implements in order to hear from CUPTI.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{
    calls::{DriverCall, Resource},
    records::Record,
};

/// What CUPTI calls. No method may call CUDA or flush, and the caller's data dies when it returns.
pub(crate) trait Listener {
    /// Wraps each callback as a whole.
    fn around(callback: &mut dyn FnMut());
    fn call_entered(call: &DriverCall);
    fn call_exited(call: &DriverCall);
    fn resource_changed(resource: Resource);
    fn work_ended(records: &[Record]);
    /// Follows a buffer's records, with the count of those that CUPTI has dropped meanwhile and a
    /// way to read the records' clock.
    fn buffer_ended(dropped: u64, read_clock: &dyn Fn() -> Option<u64>);
}

/// Runs a callback's body. A panic may not unwind into CUPTI.
pub(super) fn call_back<L: Listener>(mut body: impl FnMut()) {
    let _ = catch_unwind(AssertUnwindSafe(|| L::around(&mut body)));
}
