//! `gpu-timed doctor`: checks on this machine's GPU what the runtime assumes of CUDA.

mod checks;
mod costs;
mod kernels;
mod rig;
mod supervisor;

use std::process::ExitCode;

use serde::{Deserialize, Serialize};

use super::{Failure, print};
use crate::{
    driver,
    report::{Machine, Report, render::escape::printable},
};
use rig::{Answer, Rig};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Print JSON, for a bug report
    #[arg(long)]
    json: bool,
    /// The device to check
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: u32,
    /// Check the kernels mode instead, which needs CUPTI
    #[arg(long)]
    kernels: bool,
    /// Runs the probes from this one on, for the process that supervises them.
    #[arg(long, hide = true)]
    probes_from: Option<usize>,
}

struct Probe {
    name: &'static str,
    /// A check can fail. Anything else is only reported.
    is_check: bool,
    run: Run,
}

enum Run {
    /// Before the process has a context. It is given the device's number.
    Bare(fn(u32) -> Answer),
    OnRig(fn(&Rig) -> Answer),
}

const fn check(name: &'static str, run: fn(&Rig) -> Answer) -> Probe {
    Probe { name, is_check: true, run: Run::OnRig(run) }
}

const fn question(name: &'static str, run: fn(&Rig) -> Answer) -> Probe {
    Probe { name, is_check: false, run: Run::OnRig(run) }
}

/// The probes of one mode.
struct Suite {
    is_of_kernels: bool,
    probes: &'static [Probe],
    /// The last probe is answered by the report that its process writes at exit.
    judge_exit: fn(Report) -> Answer,
}

const EVENTS: Suite =
    Suite { is_of_kernels: false, probes: &EVENT_PROBES, judge_exit: checks::judge_exit };
const KERNELS: Suite =
    Suite { is_of_kernels: true, probes: &KERNEL_PROBES, judge_exit: kernels::judge_exit };

const EVENT_PROBES: [Probe; 9] = [
    Probe { name: "driver", is_check: true, run: Run::Bare(checks::driver) },
    Probe { name: "contexts", is_check: true, run: Run::Bare(checks::contexts) },
    check("kernel times", checks::kernel_times),
    check("nested peaks", checks::nested_peaks),
    check("capture", checks::capture),
    question("free", checks::free),
    check("record on the GPU", costs::record_on_the_gpu),
    question("span cost", costs::span),
    check("reading at exit", checks::leave_work_in_flight),
];

const KERNEL_PROBES: [Probe; 13] = [
    check("CUPTI", kernels::late_start),
    check("records", kernels::records),
    check("stream times", checks::kernel_times),
    check("allocations", kernels::allocations),
    check("idle time", kernels::idle_time),
    check("graphs", kernels::graphs),
    check("overlap", kernels::overlap),
    check("late records", kernels::late_records),
    check("cuBLAS", kernels::cublas),
    check("ended context", kernels::ended_context),
    check("switching", kernels::switching),
    question("launch cost", kernels::launch_cost),
    check("records at exit", kernels::leave_work_in_flight),
];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    Failed,
    Info,
    Skipped,
}

#[derive(Serialize, Deserialize)]
struct Finding {
    name: String,
    status: Status,
    detail: String,
}

#[derive(Serialize)]
struct Diagnosis {
    format: &'static str,
    version: u32,
    ok: bool,
    machine: Machine,
    checks: Vec<Finding>,
}

impl Probe {
    fn finding(&self, answer: Answer) -> Finding {
        let (status, detail) = match answer {
            Ok(detail) if self.is_check => (Status::Ok, detail),
            Ok(detail) => (Status::Info, detail),
            Err(rig::Unanswered::Skipped(why)) => (Status::Skipped, why),
            Err(rig::Unanswered::Failed(why)) if self.is_check => (Status::Failed, why),
            Err(rig::Unanswered::Failed(why)) => (Status::Info, format!("not known: {why}")),
        };
        Finding { name: self.name.to_owned(), status, detail }
    }
}

pub(super) fn doctor(arguments: Arguments) -> Result<ExitCode, Failure> {
    driver::present().map_err(|missing| Failure(missing.to_string()))?;
    let suite = if arguments.kernels { &KERNELS } else { &EVENTS };
    if let Some(first) = arguments.probes_from {
        return supervisor::run_probes(suite, arguments.device, first).map(|()| ExitCode::SUCCESS);
    }

    let (mut findings, mut printed): (Vec<Finding>, Result<(), Failure>) = (Vec::new(), Ok(()));
    let machine = supervisor::supervise(suite, arguments.device, |finding| {
        if !arguments.json && printed.is_ok() {
            printed = print(&line(&finding));
        }
        findings.push(finding);
    })?;
    printed?;
    let ok = findings.iter().all(|finding| finding.status != Status::Failed);
    if arguments.json {
        let diagnosis =
            Diagnosis { format: "gpu-timed-doctor", version: 1, ok, machine, checks: findings };
        let json =
            serde_json::to_string_pretty(&diagnosis).map_err(|error| Failure(error.to_string()))?;
        print(&(json + "\n"))?;
    }
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn line(finding: &Finding) -> String {
    let status = match finding.status {
        Status::Ok => "ok",
        Status::Failed => "FAILED",
        Status::Info => "info",
        Status::Skipped => "skipped",
    };
    format!("{status:<7}  {:<18}  {}\n", finding.name, printable(&finding.detail))
}
