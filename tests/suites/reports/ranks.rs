//! A process takes its rank from the launcher that is nearest to it.

use std::process::Command;

use gpu_timed_tests::{Scenario, apply, case};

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
    Scenario::command(command).run().report().process.rank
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
