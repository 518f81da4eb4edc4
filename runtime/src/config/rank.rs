//! The process's rank in a job, from the launcher that is nearest to it.
//!
//! Launchers nest, and a process inherits the variables of them all: torchrun under `mpirun`, or
//! `mpirun` in a Slurm task or in a Kubeflow pod that has a `RANK` of its own.

use std::ffi::OsString;

/// Gives the value of an environment variable.
type Lookup<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// The variables by which a launcher is known. The first holds the rank.
type Launcher = &'static [&'static str];

/// Only `srun` sets it, whereas any allocation's shell has `SLURM_PROCID=0` and `SLURM_NTASKS`.
const SLURM_SIZE: &str = "SLURM_STEP_NUM_TASKS";

/// Each with the variables that count its ranks, in the order in which they usually nest, innermost
/// first. What sets `RANK` for each process sets a second variable with it, and a pod's comes alone.
const LAUNCHERS: [(Launcher, &[&str]); 7] = [
    (&["RANK", "TORCHELASTIC_RUN_ID"], &["WORLD_SIZE"]),
    (&["RANK", "LOCAL_RANK"], &["WORLD_SIZE"]),
    (&["OMPI_COMM_WORLD_RANK"], &["OMPI_COMM_WORLD_SIZE"]),
    (&["PMIX_RANK"], &["OMPI_COMM_WORLD_SIZE", SLURM_SIZE]),
    (&["PMI_RANK"], &["PMI_SIZE"]),
    (&["RANK"], &["WORLD_SIZE"]),
    (&["SLURM_PROCID"], &[SLURM_SIZE]),
];

/// The rank that the nearest launcher of several processes gave this one, whose variables `own` looks up.
pub(super) fn find(own: Lookup<'_>) -> Option<u32> {
    nearest(own, ancestor_environments())
}

/// `ancestors` are the environments of the parent, the grandparent and so on, as `NAME=value\0…`.
/// The first that lacks a launcher's variables is that launcher.
fn nearest(own: Lookup<'_>, mut ancestors: impl Iterator<Item = Vec<u8>>) -> Option<u32> {
    let number = |name: &str| own(name)?.to_str()?.trim().parse::<u32>().ok();
    let rank_from = |(launcher, sizes): (Launcher, &[&str])| {
        let rank = number(launcher[0])?;
        let size = sizes.iter().find_map(|name| number(name));
        let is_alone = rank == 0 && size.map_or(launcher == ["SLURM_PROCID"], |it| it == 1);
        (!is_alone && launcher.iter().all(|name| own(name).is_some())).then_some((launcher, rank))
    };
    let found: Vec<(Launcher, u32)> = LAUNCHERS.into_iter().filter_map(rank_from).collect();
    let &(_, usual) = found.first()?;
    if found.iter().all(|&(_, rank)| rank == usual) {
        return Some(usual);
    }
    let started_by = |environment: Vec<u8>| {
        let has = |name: &&str| {
            let entry =
                [name.as_bytes(), b"=", own(name).unwrap_or_default().as_encoded_bytes()].concat();
            environment.split(|&byte| byte == 0).any(|other| other == entry)
        };
        found.iter().find(|(launcher, _)| !launcher.iter().all(has)).map(|&(_, rank)| rank)
    };
    ancestors.find_map(started_by).or(Some(usual))
}

/// It ends at the first process that cannot be read, and is empty where there is no `/proc`.
fn ancestor_environments() -> impl Iterator<Item = Vec<u8>> {
    let mut process = "self".to_owned();
    std::iter::from_fn(move || {
        let status = std::fs::read(format!("/proc/{process}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        process = status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().to_owned();
        std::fs::read(format!("/proc/{process}/environ")).ok()
    })
}

#[cfg(test)]
mod tests {
    use super::nearest;

    /// Each of `launchers`, outermost first, adds its `NAME=value` words to what it inherited.
    fn rank_under(launchers: &[&str], sees_ancestors: bool) -> Option<u32> {
        let mut variables: Vec<&str> = Vec::new();
        let mut ancestors: Vec<Vec<u8>> = Vec::new();
        for launcher in launchers {
            ancestors.push(variables.join("\0").into_bytes());
            for word in launcher.split_whitespace() {
                variables.retain(|other| other.split('=').next() != word.split('=').next());
                variables.push(word);
            }
        }
        let own = |name: &str| {
            let value =
                variables.iter().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
            value.map(Into::into)
        };
        nearest(&own, ancestors.into_iter().rev().filter(|_| sees_ancestors))
    }

    const POD: &str = "RANK=7 WORLD_SIZE=8";
    const SRUN: &str = "SLURM_PROCID=6 PMIX_RANK=6";
    const MPIRUN: &str = "OMPI_COMM_WORLD_RANK=1 PMIX_RANK=1";
    const LONE_MPIRUN: &str = "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0";
    const MPICH: &str = "PMI_RANK=2";
    const TORCHRUN: &str = "RANK=3 LOCAL_RANK=3 TORCHELASTIC_RUN_ID=none";
    const SCRIPT: &str = "";

    #[test]
    fn the_usual_nestings_need_no_look_at_other_processes() {
        for (launchers, rank) in [
            (&[POD][..], 7),
            (&["SLURM_PROCID=6", POD], 7),
            (&["SLURM_PROCID=6", MPICH], 2),
            (&["SLURM_PROCID=6", "RANK=high"], 6),
            (&[POD, MPIRUN], 1),
            (&[POD, LONE_MPIRUN], 7),
            (&[POD, MPICH], 2),
            (&[SRUN, MPIRUN], 1),
            (&[MPIRUN, TORCHRUN], 3),
            (&[POD, MPIRUN, "RANK=4 LOCAL_RANK=0"], 4),
        ] {
            assert_eq!(rank_under(launchers, false), Some(rank), "{launchers:?}");
        }
        assert_eq!(rank_under(&[SCRIPT], false), None);
    }

    #[test]
    fn the_nearest_launcher_wins_in_any_order() {
        let all = [(POD, 7), (SRUN, 6), (MPIRUN, 1), (MPICH, 2), (TORCHRUN, 3)];
        for (outer, _) in all {
            for (inner, rank) in all {
                let found = rank_under(&[outer, SCRIPT, inner, SCRIPT], true);
                assert_eq!(found, Some(rank), "{inner} inside {outer}");
            }
        }
    }

    #[test]
    fn a_rank_that_equals_the_pods_by_chance_is_still_the_nearest() {
        assert_eq!(rank_under(&["RANK=3", MPIRUN, TORCHRUN], true), Some(3));
    }
}
