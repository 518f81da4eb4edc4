//! The processes behind a report.

use crate::report::model::Member;
use crate::report::{Process, Report};

/// One, unless the report was merged before.
pub(super) fn members(report: &Report) -> Vec<Member> {
    if !report.processes.is_empty() {
        return report.processes.clone();
    }
    let Process { pid, rank, program, wall_ns, .. } = report.process.clone();
    vec![Member { rank, host: report.machine.host.clone(), pid, program, wall_ns }]
}
