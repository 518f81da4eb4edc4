//! `gpu_timed::layer()`, in whole programs.

mod misuse;
mod neighbours;
mod timing;

use gpu_timed::{Report, report::Function};
use tracing_subscriber::prelude::*;

fn main() -> std::process::ExitCode {
    gpu_timed_tests::main()
}

fn install_layer() {
    tracing_subscriber::registry().with(gpu_timed::layer()).init();
}

/// Each call path with its number of calls, as `outer/inner x2`, sorted.
fn paths(report: &Report) -> Vec<String> {
    let path = |leaf: usize| {
        let outward = std::iter::successors(Some(leaf), |&node| report.tree[node].parent);
        let names = outward.map(|node| report.functions[report.tree[node].function].name.as_str());
        let mut names: Vec<&str> = names.filter_map(|name| name.rsplit("::").next()).collect();
        names.reverse();
        format!("{} x{}", names.join("/"), report.tree[leaf].calls)
    };
    let mut paths: Vec<String> = (0..report.tree.len()).map(path).collect();
    paths.sort();
    paths
}

#[track_caller]
fn gpu_ns(row: &Function) -> u64 {
    row.gpu.as_ref().expect("a GPU time").total_ns
}

fn untimed(row: &Function) -> Vec<(&str, u64)> {
    row.untimed.iter().map(|(reason, &calls)| (reason.as_str(), calls)).collect()
}
