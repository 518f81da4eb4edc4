//! Under a tool that asks for them, every span is an NVTX range.

use std::{collections::BTreeMap, thread};

use gpu_timed::{gpu_timed, span};
use gpu_timed_tests::{Driver, Scenario, apply, case, cupti_stand_in};

use crate::support::{advance, pause};

#[gpu_timed(name = "layer", label = index, every = 2, skip_first = 1)]
fn layer(index: u32) {}

#[gpu_timed(name = "step")]
fn step() {
    (0..2).for_each(layer);
}

#[gpu_timed(name = "request")]
async fn request() {
    step();
    pause().await;
}

#[gpu_timed(name = "fails")]
fn fails() {
    std::panic::resume_unwind(Box::new(()));
}

/// Every way in which a span can end.
pub fn program() {
    (0..3).for_each(|_| step());

    let first = span!("first");
    let second = span!("second");
    drop(first);
    step();
    drop(second);

    let [mut moved, mut cancelled] = [(); 2].map(|()| Box::pin(request()));
    advance(moved.as_mut());
    advance(cancelled.as_mut());
    thread::spawn(move || advance(moved.as_mut())).join().unwrap();
    drop(cancelled);

    assert!(std::panic::catch_unwind(fails).is_err());
}

pub fn expected_counts() -> BTreeMap<String, u64> {
    let counts = [
        ("step", 6),
        ("layer [0]", 6),
        ("layer [1]", 6),
        ("first", 1),
        ("second", 1),
        ("request", 2),
        ("fails", 1),
    ];
    counts.into_iter().map(|(name, count)| (name.to_owned(), count)).collect()
}

/// The names of the ranges in the order in which they ended. Each must end once, and rightly.
fn ended_ranges(log: &str) -> Vec<&str> {
    let mut pushed: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    let mut started: BTreeMap<&str, &str> = BTreeMap::new();
    let mut ended: Vec<&str> = Vec::new();
    for line in log.lines() {
        match Vec::from_iter(line.splitn(4, ' '))[1..] {
            [thread, "push", name] => pushed.entry(thread).or_default().push(name),
            [thread, "pop"] => ended.push(pushed.get_mut(thread).unwrap().pop().unwrap()),
            [_, "start", id_and_name] => started.extend(id_and_name.split_once(' ')),
            [_, "end", id] => ended.push(started.remove(id).unwrap()),
            _ => panic!("{line}"),
        }
    }
    assert!(started.is_empty() && pushed.values().all(Vec::is_empty), "{log}");
    ended.iter().map(|name| name.strip_prefix("gpu-timed ").expect("the domain")).collect()
}

fn under_a_tool(program: fn()) -> Scenario {
    Scenario::new(program).env("NVTX_INJECTION64_PATH", cupti_stand_in().unwrap())
}

#[apply(case)]
fn every_span_is_one_range_however_it_ends() {
    for driver in [Driver::Absent, Driver::Simulator] {
        let outcome = under_a_tool(program).driver(driver).run();
        let ended = ended_ranges(&outcome.stdout);
        let mut counts: BTreeMap<String, u64> = BTreeMap::new();
        ended.iter().for_each(|&name| *counts.entry(name.to_owned()).or_default() += 1);
        assert_eq!(counts, expected_counts());
        assert_eq!(ended[9..14], ["first", "layer [0]", "layer [1]", "step", "second"]);
    }
}

#[apply(case)]
fn spans_that_are_off_or_filtered_out_make_no_range_and_one_in_progress_still_ends() {
    let program = || {
        let open = span!("open\0", label = "a");
        step();
        gpu_timed::set_enabled(false);
        step();
        drop(open);
    };
    let outcome = under_a_tool(program).simulated().env("GPU_TIMED_FILTER", "-layer").run();
    assert_eq!(ended_ranges(&outcome.stdout), ["step", "open\u{fffd} [a]"]);
}

#[apply(case)]
fn a_tool_that_cannot_be_loaded_changes_nothing() {
    for tool in ["/no/such/tool.so", "libm.so.6", ""] {
        let outcome = Scenario::new(step).simulated().env("NVTX_INJECTION64_PATH", tool).run();
        assert_eq!((outcome.row("step").calls, &*outcome.stdout), (1, ""));
    }
}
