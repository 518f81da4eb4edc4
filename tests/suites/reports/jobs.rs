//! Real annotated programs under the command, from one process to an MPI job.

use std::process::Command;

use gpu_timed_tests::{Gpu, Outcome, Scenario, apply, case};
use serde_json::Value;

use crate::desk::{COMMAND, Desk, lines_of};

const STEPS: u64 = 40;
const KERNEL_US: u64 = 500;

/// `LENGTH_PERCENT` stretches its kernels, and so does being rank 2.
fn program() {
    let variable = |name: &str| std::env::var(name).ok().and_then(|it| it.parse::<u64>().ok());
    let is_straggler = variable("OMPI_COMM_WORLD_RANK").or(variable("RANK")) == Some(2);
    let percent = variable("LENGTH_PERCENT").unwrap_or(if is_straggler { 300 } else { 100 });
    let gpu = Gpu::new();
    let _full_queue = gpu.hold();
    for _ in 0..STEPS {
        let _step = gpu_timed::span!("step", stream = gpu.stream);
        let _buffer = gpu.alloc_mib(4);
        gpu.spin_us(KERNEL_US * percent / 100);
    }
}

/// `gpu-timed run OPTIONS -- LAUNCHER PROGRAM`, on the simulator.
fn job(options: &[&str], launcher: &[&str]) -> Scenario {
    job_of(program, options, launcher)
}

pub fn job_of(program: fn(), options: &[&str], launcher: &[&str]) -> Scenario {
    let program = Scenario::program_command(program);
    let mut command = Command::new(COMMAND);
    command.arg("run").args(options).arg("--").args(launcher).arg(program.get_program());
    command.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Scenario::command(command).simulated().env_remove("GPU_TIMED_OUTPUT")
}

fn merged(outcome: &Outcome, folder: &str) -> Value {
    let desk = Desk::new();
    let printed =
        desk.call(&["show", outcome.dir.join(folder).to_str().unwrap(), "--format", "json"]);
    assert_eq!(printed.stderr, "");
    serde_json::from_str(&printed.stdout).unwrap()
}

fn step_of(report: &Value) -> &Value {
    report["functions"].as_array().unwrap().iter().find(|row| row["name"] == "step").unwrap()
}

#[track_caller]
fn assert_four_ranks_with_rank_2_slowest(outcome: &Outcome) {
    let report = merged(outcome, "runs");
    let step = step_of(&report);
    assert_eq!([&step["calls"], &step["gpu"]["count"]], [4 * STEPS; 2]);
    let total_ns = step["gpu"]["total_ns"].as_u64().unwrap();
    let parts =
        step["by_process"].as_array().unwrap().iter().map(|it| it["gpu_ns"].as_u64().unwrap());
    assert_eq!(total_ns, parts.sum::<u64>());
    outcome.assert_time("all ranks", total_ns, 6 * STEPS * KERNEL_US, 4 * STEPS);
    let slowest = lines_of(&outcome.stdout, "step").remove(1);
    assert_eq!(slowest[..3], ["step", "rank 2", "3.00×"]);
    outcome.figure(format!(
        "{} calls, {total_ns} ns; {}",
        step["calls"],
        slowest[1..3].join(" at ")
    ));
}

#[apply(case)]
#[ignore = "needs Open MPI's mpirun"]
fn an_mpi_job_is_merged_and_its_slowest_rank_named() {
    let mpirun = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", "4"];
    let outcome = job(&[], &mpirun)
        .env("OMPI_ALLOW_RUN_AS_ROOT", "1")
        .env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
        // Nothing leaves this machine.
        .env("OMPI_MCA_btl", "self,vader")
        .env("OMPI_MCA_oob_tcp_if_include", "lo")
        .env("OMPI_MCA_plm", "isolated")
        .run();
    assert_four_ranks_with_rank_2_slowest(&outcome);
}

#[apply(case)]
fn a_job_of_plain_processes_is_merged_too() {
    let launcher =
        "for rank in 0 1 2 3; do RANK=$rank WORLD_SIZE=4 LOCAL_RANK=$rank \"$0\" & done; wait";
    assert_four_ranks_with_rank_2_slowest(&job(&[], &["sh", "-c", launcher]).run());
}

#[apply(case)]
fn no_process_overwrites_another_wherever_the_folder_is() {
    let launcher = ["sh", "-c", "cd / && export RANK=0 && \"$0\" && \"$0\""];
    let outcome = job(&["--dir", "a, b/{pid}", "--trace"], &launcher).run();
    assert_eq!(step_of(&merged(&outcome, "a, b/{pid}"))["calls"], 2 * STEPS);

    let run = outcome.dir.join("a, b/{pid}").read_dir().unwrap().next().unwrap().unwrap().path();
    let files = run.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let traces =
        Vec::from_iter(files.filter(|path| path.to_string_lossy().ends_with(".trace.json")));
    assert_eq!(traces.len(), 2);
    let events = outcome.json(traces[0].to_str().unwrap())["traceEvents"].take();
    let on_gpu =
        events.as_array().unwrap().iter().filter(|it| it["ph"] == "X" && it["cat"] == "gpu");
    assert_eq!(on_gpu.count() as u64, STEPS);
}

#[apply(case)]
fn diff_passes_the_same_program_and_fails_one_that_is_a_fifth_slower() {
    let runs =
        ["100", "100", "120"].map(|percent| job(&[], &[]).env("LENGTH_PERCENT", percent).run());
    let [base, same, slower] = [0, 1, 2].map(|at| runs[at].dir.join("runs").display().to_string());
    let desk = Desk::new();
    let [same, slower] =
        [same, slower].map(|new| desk.call(&["diff", &base, &new, "--fail-above", "5"]));
    assert_eq!((same.code, slower.code), (Some(0), Some(1)), "{same:?} {slower:?}");
    assert_eq!(lines_of(&slower.stdout, "step")[0][4..], ["+20.0%", "REGRESSION: slower"]);
}
