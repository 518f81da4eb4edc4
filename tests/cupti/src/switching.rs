//! When CUPTI survives being started, and having its kernel records turned on or off. Each rule
//! comes from a process that crashed, hung or lost records on an H100.

use std::time::Duration;

use crate::{
    process::{DRIVER, violation},
    settings::SETTINGS,
    tool_interface::Tracing,
};

/// These take their time even without costs, so that a thread that keeps calling is caught.
const SUBSCRIBING: Duration = Duration::from_millis(12);
const ENABLING: Duration = Duration::from_micros(10);
const DISABLING: Duration = Duration::from_micros(300);

pub fn subscribe() {
    // 13.5 survived it.
    if let Some(call) = (DRIVER.overlapping_call)(SUBSCRIBING)
        && SETTINGS.version < 130_500
    {
        violation(&format!(
            "cuptiSubscribe while another thread is in {call} on a graph or capture"
        ));
    }
    (DRIVER.set_tracing)(Tracing::Subscribed);
}

pub fn switch_kernel_records(is_on: bool) {
    // Before 12.9, and 13.0 without its update.
    if let (false, version @ (..27 | 130_000)) = (is_on, SETTINGS.version) {
        violation(&format!("disabling kernel records can crash or hang version {version}"));
    }
    if let Some(call) = (DRIVER.overlapping_call)(if is_on { ENABLING } else { DISABLING }) {
        let verb = if is_on { "enabled" } else { "disabled" };
        violation(&format!("kernel records are {verb} while another thread is in {call}"));
    }
    (DRIVER.set_tracing)(if is_on { Tracing::Recording } else { Tracing::HasRecorded });
}
