//! Each guide's program gets the guide's answer, in a report that fits a screen.

#[path = "../../../examples/guides/memory.rs"]
mod memory;
#[path = "../../../examples/guides/server.rs"]
mod server;
#[path = "../../../examples/guides/training.rs"]
mod training;

use std::process::Command;
use std::time::Duration;

use gpu_timed_tests::{Scenario, apply, case};

use crate::desk::{COMMAND, Desk, lines_of, unwrapped};

/// The first eight lines, of a text that must be short and have no note that a reader cannot act on.
#[track_caller]
fn start_of(text: &str) -> String {
    assert!(text.lines().count() <= 50 && !text.contains("No memory figures"), "{text}");
    unwrapped(&Vec::from_iter(text.lines().take(8)).join("\n"))
}

fn in_kernels_mode(scenario: Scenario, is_on: bool) -> Scenario {
    scenario.simulated().env("GPU_TIMED_KERNELS", if is_on { "1" } else { "0" })
}

fn serving(steps: u64, attention_us: u64) -> Scenario {
    Scenario::with((steps, attention_us), |(steps, us)| {
        server::serve(steps, Duration::from_micros(us)).unwrap();
    })
}

#[apply(case)]
fn the_server_is_idle_while_it_samples() {
    let run = |is_on| in_kernels_mode(Scenario::new(|| server::main().unwrap()), is_on).run();
    let outcome = run(true);
    let start = start_of(&outcome.stderr);
    assert!(start.contains("the host was in: Scheduler::sample "), "{start}");
    assert_eq!(outcome.row("Scheduler::step").launched.unwrap().kernels, 100 * 16);

    let start = start_of(&run(false).stderr);
    assert!(start.contains("on the host: Scheduler::sample "), "{start}");
    assert!(
        start.contains("spans cover up to") && start.contains("GPU_TIMED_KERNELS=1"),
        "{start}"
    );
}

fn eight_ranks(options: &[&str]) -> String {
    let program = Scenario::program_command(|| training::main().unwrap());
    let launcher = "for rank in 0 1 2 3 4 5 6 7; do RANK=$rank \"$0\" & done; wait";
    let mut command = Command::new(COMMAND);
    command.arg("run").args(options).args(["--", "sh", "-c", launcher]).arg(program.get_program());
    command.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Scenario::command(command).simulated().env_remove("GPU_TIMED_OUTPUT").run().stdout.clone()
}

#[apply(case)]
fn the_rank_that_loads_slowly_is_the_late_one() {
    let start = start_of(&eight_ranks(&["--kernels"]));
    assert!(start.contains("Late: rank 2."), "{start}");
    assert!(start.contains("the host was in: Trainer::load_batch "), "{start}");

    let text = eight_ranks(&[]);
    assert!(start_of(&text).contains("Most self time: Trainer::average_gradients"), "{text}");
    let (_, outliers) = text.split_once("Processes that stand out").expect(&text);
    let loading = outliers.lines().find(|line| line.contains("load_batch")).expect(&text);
    assert!(loading.contains("rank 2"), "{text}");
}

#[apply(case)]
fn the_leak_and_the_refusal_are_named() {
    let run = |is_on| in_kernels_mode(Scenario::new(|| memory::main().unwrap()), is_on).run();
    let text = unwrapped(&run(false).stderr);
    assert!(text.contains("Growing: the device's use rose by 360 MiB"), "{text}");

    let outcome = run(true);
    let (start, text) = (start_of(&outcome.stderr), unwrapped(&outcome.stderr));
    assert!(start.contains("Out of memory on GPU 0: 12.0 GiB was refused in "), "{start}");
    assert!(start.contains("logits (the latest of 20 there)"), "{start}");
    assert!(text.contains("360 MiB by log_metrics"), "{text}");
    assert!(text.contains("Growing: log_metrics by "), "{text}");
}

#[apply(case)]
fn the_gate_fails_the_slower_attention_and_passes_the_same() {
    let desk = Desk::new();
    for (side, attention_us) in [("main", 2_000), ("branch", 6_000)] {
        for run in 1..=3 {
            let report = serving(5, attention_us).simulated().run().file("report.json");
            desk.write(&format!("{side}/{run}.json"), report);
        }
    }
    let diff = |new| desk.call(&["diff", "main", new, "--filter", "attention"]);
    let slower = diff("branch");
    assert_eq!((slower.code, diff("main").code), (Some(1), Some(0)), "{slower:?}");
    assert!(lines_of(&slower.stdout, "").concat().contains(&"REGRESSION: slower"), "{slower:?}");
}
