//! Runs the probes in a child process, so that a crash or a hang in the driver is a finding too.

use std::{
    cell::LazyCell,
    env,
    io::{self, BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{
    Failure, Finding, Run, Status, Suite, kernels, print,
    rig::{Rig, Unanswered, find_device, written_report},
};
use crate::{driver::experiments::Lab, machine, report::Machine};

const TIME_LIMIT: Duration = Duration::from_secs(28);
/// Starting CUDA can take seconds on a machine with many devices.
const PROBE_LIMIT: Duration = Duration::from_secs(15);

/// A line from the child.
#[derive(Serialize, Deserialize)]
enum Message {
    Machine(Machine),
    Finding(Finding),
    /// A failure may leave the context unusable, so the next probe gets a new process.
    LastFinding(Finding),
}

/// The child's part.
pub(super) fn run_probes(suite: &Suite, device: u32, first: usize) -> Result<(), Failure> {
    let send = |message: Message| {
        let json = serde_json::to_string(&message).map_err(|error| Failure(error.to_string()))?;
        print(&(json + "\n"))
    };
    let (found, lab) = (find_device(device), LazyCell::new(|| Lab::new(device, false)));
    send(Message::Machine(machine::describe()))?;
    for (index, probe) in suite.probes.iter().enumerate().skip(first) {
        let answer = found.clone().and_then(|()| match probe.run {
            Run::Bare(run) => run(device),
            Run::OnRig(run) => Rig::run(lab.as_ref().map_err(|&error| error)?, |rig| {
                suite.is_of_kernels.then(|| kernels::start(rig)).transpose()?;
                run(rig)
            }),
        });
        match answer {
            Err(Unanswered::Failed(_)) => return send(Message::LastFinding(probe.finding(answer))),
            _ if index + 1 == suite.probes.len() => {}
            _ => send(Message::Finding(probe.finding(answer)))?,
        }
    }
    Ok(())
}

/// Gives `found` a finding for each probe, in order.
pub(super) fn supervise(
    suite: &Suite,
    device: u32,
    mut found: impl FnMut(Finding),
) -> Result<Machine, Failure> {
    let cannot = |error: io::Error| Failure(format!("cannot run the checks: {error}"));
    let scratch = tempfile::tempdir().map_err(cannot)?;
    let deadline = Instant::now() + TIME_LIMIT;
    let (mut machine, mut worker, mut stopped_by) = (Machine::default(), None, None);
    for (index, probe) in suite.probes.iter().enumerate() {
        if let Some(earlier) = stopped_by {
            found(probe.finding(Err(Unanswered::Skipped(format!("not run after \"{earlier}\"")))));
            continue;
        }
        let mut current = match worker.take() {
            Some(worker) => worker,
            None => Worker::start(suite, device, index, scratch.path()).map_err(cannot)?,
        };
        let finding = match current.next(deadline.min(Instant::now() + PROBE_LIMIT), &mut machine) {
            Ok(Message::Finding(finding)) => {
                worker = Some(current);
                finding
            }
            Ok(Message::LastFinding(finding)) => finding,
            Ok(Message::Machine(_)) | Err(RecvTimeoutError::Disconnected) => {
                let status = current.child.wait().map_err(cannot)?;
                probe.finding(if status.success() && index + 1 == suite.probes.len() {
                    let path = scratch.path().join(report_name(current.first));
                    written_report(&path).and_then(suite.judge_exit)
                } else {
                    Err(Unanswered::Failed(format!("the process ended with {status}")))
                })
            }
            Err(RecvTimeoutError::Timeout) => {
                stopped_by = Some(probe.name);
                // Even a question that hangs keeps the later checks from being made.
                let detail = "no answer in time: the GPU or the driver hangs".to_owned();
                Finding { name: probe.name.to_owned(), status: Status::Failed, detail }
            }
        };
        if index == 0 && finding.status == Status::Failed {
            stopped_by = Some(probe.name);
        }
        found(finding);
    }
    Ok(machine)
}

fn report_name(first: usize) -> String {
    format!("from-{first}.json")
}

struct Worker {
    child: Child,
    first: usize,
    messages: Receiver<Message>,
}

impl Worker {
    fn start(suite: &Suite, device: u32, first: usize, folder: &Path) -> io::Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["doctor", &format!("--device={device}"), &format!("--probes-from={first}")]);
        for (name, _) in env::vars_os() {
            if name.to_string_lossy().starts_with("GPU_TIMED") && name != "GPU_TIMED_CUPTI" {
                command.env_remove(name);
            }
        }
        if suite.is_of_kernels {
            // Only with an interval does a buffer get a limit on its records.
            command
                .arg("--kernels")
                .envs([("GPU_TIMED_KERNELS", "1"), ("GPU_TIMED_INTERVAL", "1h")]);
        }
        // The folder's own path may hold a comma, which would split the variable.
        let name = folder.file_name().unwrap_or_default().display();
        command.env("GPU_TIMED_OUTPUT", format!("{{tmp}}/{name}/{}", report_name(first)));
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let (sender, messages) = mpsc::channel();
        let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        thread::spawn(move || {
            // A driver or a preloaded library may print lines of its own.
            let lines = BufReader::new(stdout).split(b'\n').map_while(Result::ok);
            let mut messages = lines.filter_map(|line| serde_json::from_slice(&line).ok());
            messages.try_for_each(|message| sender.send(message).ok());
        });
        Ok(Self { child, first, messages })
    }

    /// The next finding. A description of the machine that comes first goes to `machine`.
    fn next(&self, deadline: Instant, machine: &mut Machine) -> Result<Message, RecvTimeoutError> {
        loop {
            match self.messages.recv_timeout(deadline.saturating_duration_since(Instant::now()))? {
                Message::Machine(described) => *machine = described,
                finding => return Ok(finding),
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // It is not waited for, since a process that is stuck in the driver may never end.
        let _ = self.child.kill();
    }
}
