//! A process takes its rank from the launcher that is nearest to it, and names its files after it.

use std::process::Command;

use gpu_timed_tests::{Outcome, Scenario, apply, case};

use crate::desk::{Desk, lines_of};

/// The rank of a program under shells that each set variables for the next, outermost first.
fn rank_under(launchers: &[&str]) -> Option<u32> {
    let program = Scenario::program_command(|| drop(gpu_timed::span!("step")));
    let mut command = Command::new("env");
    for variables in launchers {
        // The `exit` keeps the shell alive as the parent.
        command.args(["sh", "-c", &format!("{variables} \"$@\"; exit"), "sh"]);
    }
    command.arg(program.get_program());
    command.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let outcome = Scenario::command(command).env("GPU_TIMED_OUTPUT", "{rank}.json").run();
    let rank = outcome.json(&files_of(&outcome)[0])["process"]["rank"].as_u64();
    rank.map(|rank| rank as u32)
}

fn files_of(outcome: &Outcome) -> Vec<String> {
    let entries = outcome.dir.read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let mut names = Vec::from_iter(entries.map(|name| name.into_string().unwrap()));
    names.sort();
    names
}

/// Runs a program once for each of `ranks`, with the `variables` that a launcher sets for `$r`.
fn job(variables: &str, ranks: &str, outputs: &str) -> Outcome {
    let program = Scenario::program_command(|| drop(gpu_timed::span!("step")));
    let mut command = Command::new("sh");
    command.args(["-c", &format!("for r in {ranks}; do {variables} \"$0\" & done; wait")]);
    command.arg(program.get_program());
    command.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Scenario::command(command).env("GPU_TIMED_OUTPUT", outputs).run()
}

#[apply(case)]
fn the_nearest_launcher_gives_the_rank() {
    let pod = "RANK=7 WORLD_SIZE=8";
    let mpirun = "OMPI_COMM_WORLD_RANK=1 PMIX_RANK=1";
    let torchrun = "RANK=3 LOCAL_RANK=3 TORCHELASTIC_RUN_ID=none";
    assert_eq!(rank_under(&[pod, mpirun]), Some(1));
    assert_eq!(rank_under(&["SLURM_PROCID=6", mpirun, ""]), Some(1));
    assert_eq!(rank_under(&[pod, mpirun, torchrun]), Some(3));
    assert_eq!(rank_under(&[torchrun, mpirun, ""]), Some(1));
    assert_eq!(rank_under(&[mpirun, "RANK=5"]), Some(5));
}

#[apply(case)]
fn the_shell_of_a_slurm_allocation_is_no_rank() {
    let batch = "SLURM_PROCID=0 SLURM_NTASKS=4";
    let interactive = "SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=1";
    for shell in [batch, interactive, &format!("{interactive} PMIX_RANK=0")] {
        assert_eq!(rank_under(&[shell, ""]), None, "{shell}");
        assert_eq!(rank_under(&[shell, "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4"]), Some(0));
        assert_eq!(rank_under(&[shell, "PMI_RANK=0 PMI_SIZE=2"]), Some(0));
    }
}

#[apply(case)]
fn each_rank_of_a_job_keeps_its_report_and_a_lone_one_its_name() {
    for launcher in [
        "OMPI_COMM_WORLD_RANK=$r PMIX_RANK=$r OMPI_COMM_WORLD_SIZE=#",
        "RANK=$r LOCAL_RANK=$r WORLD_SIZE=#",
        "PMI_RANK=$r PMI_SIZE=#",
        "SLURM_PROCID=$r PMIX_RANK=$r SLURM_STEP_NUM_TASKS=#",
        // Each task runs a torchrun of one process.
        "SLURM_PROCID=$r SLURM_STEP_NUM_TASKS=# RANK=0 LOCAL_RANK=0 WORLD_SIZE=1",
    ] {
        let files = |size, ranks| files_of(&job(&launcher.replace('#', size), ranks, "job.json"));
        assert_eq!(files("2", "0 1"), ["job.rank0.json", "job.rank1.json"], "{launcher}");
        assert_eq!(files("1", "0"), ["job.json"], "{launcher}");
    }
}

#[apply(case)]
fn the_rank_goes_before_the_ending_of_each_name_that_ranks_could_share() {
    let outputs = "a.b.trace.json,c{rank}.md,d-{id}.csv,e-{pid}.txt,f-{host}.prom";
    let files = files_of(&job("RANK=$r WORLD_SIZE=4", "3", outputs));
    assert_eq!(files[..2], ["a.b.rank3.trace.json", "c3.md"]);
    assert!(!files[2].contains("rank"), "{files:?}");
    assert!(files[3].ends_with(".rank3.txt") && files[4].ends_with(".rank3.prom"), "{files:?}");
}

#[apply(case)]
fn the_commands_find_the_ranks_files_by_the_name_that_was_given() {
    let outcome = job("RANK=$r WORLD_SIZE=3", "0 1 2", "job.json,job.trace.json,job.ranking.json");
    let (desk, path) = (Desk::new(), outcome.dir.join("job.json").display().to_string());
    assert_eq!(desk.json(&path)["processes"].as_array().unwrap().len(), 3);
    assert_eq!(lines_of(&desk.stdout(&format!("top {path}")), "step")[0][1], "3");
    assert!(desk.stdout(&format!("diff {path} {path}")).contains("No regression"));
    desk.refuses(&format!("show {}", path.replace("job.json", "jo.json")), &["jo.json"]);
}
