//! When CUPTI survives being started, and having its kernel records turned on or off. Each rule
//! comes from a process that crashed, hung or lost records on an H100.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use crate::{
    process::{DRIVER, lock, violation},
    record::Record,
    settings::SETTINGS,
    tool_interface::{Moment, Queued, Tracing},
};

/// These take their time even without costs, so that a thread that keeps calling is caught.
const SUBSCRIBING: Duration = Duration::from_millis(12);
const ENABLING: Duration = Duration::from_micros(10);
const DISABLING: Duration = Duration::from_micros(300);

/// On an H200, a replay without records writes its nodes' ends into those of the last replay with them.
/// By node: that replay's id, if its record has not been handed back, and the end that it has now.
static LAST_REPLAYS: Mutex<BTreeMap<u64, (u32, Moment)>> = Mutex::new(BTreeMap::new());

/// Takes the records that are still to be handed back as records are turned off, the oldest first.
pub fn leave_exposed<'a>(records: impl Iterator<Item = &'a Record>) {
    let nodes = records.filter(|it| it.work.node != 0);
    lock(&LAST_REPLAYS).extend(nodes.map(|it| (it.work.node, (it.correlation, it.work.end))));
}

pub fn run_without_record(work: &Queued) {
    if work.node != 0 {
        lock(&LAST_REPLAYS).entry(work.node).and_modify(|last| last.1 = work.end);
    }
}

/// The end that a record has as it is handed back.
pub fn take_end(record: &Record, now_ns: u64) -> Moment {
    let (node, mut all) = (record.work.node, lock(&LAST_REPLAYS));
    let is_last = all.get(&node).is_some_and(|last| last.0 == record.correlation);
    let end = is_last.then(|| all.remove(&node)).flatten().map(|last| last.1);
    end.filter(|&end| (DRIVER.resolve)(end).is_some_and(|ns| ns <= now_ns))
        .unwrap_or(record.work.end)
}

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
