//! Plays a trace of a real program as spans and driver calls on the simulator.
//!
//! [`Trace`] reads the file, [`play`] issues its calls, and [`scenario`] does both in a process of
//! its own. `docs/contributing/replay.md` gives the format and what a replay leaves out.

mod comparison;
mod device;
mod player;
mod rows;
mod trace;
mod work;

use std::{
    env, fs,
    path::{Path, PathBuf},
};

pub use comparison::{Comparison, RowTimes};
pub use player::play;
pub use trace::Trace;
pub use work::{Launched, RangeWork, Work};

use crate::Scenario;

/// With this slowdown, an unoptimised build on a busy machine keeps to a trace's times.
pub const STEADY_SLOWDOWN: u64 = 100;

/// A program that plays the trace at `path` with every time multiplied by `slowdown`. Each range's
/// name becomes a row of its report.
pub fn scenario(path: &Path, slowdown: u64) -> Scenario {
    let path = std::path::absolute(path).expect("the trace's path");
    Scenario::with((path, slowdown), |(path, slowdown): (PathBuf, u64)| {
        play(&Trace::read(&path).unwrap_or_else(|error| panic!("{error}")), slowdown);
    })
    .simulated()
}

/// The traces in the folder that `REPLAY_TRACES` names, in order of name.
pub fn real_traces() -> Vec<PathBuf> {
    let folder = env::var_os("REPLAY_TRACES").expect("REPLAY_TRACES names a folder of traces");
    let entries = fs::read_dir(&folder).unwrap_or_else(|error| panic!("{folder:?}: {error}"));
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.expect("an entry").path()).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == "csv"));
    paths.sort();
    assert!(!paths.is_empty(), "{folder:?} holds no .csv file");
    paths
}
