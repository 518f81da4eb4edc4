//! Each of the toolkit's examples gives its answer, with a GPU and without.

#[path = "../../../examples/toolkit/copy_in_pieces.rs"]
mod copy_in_pieces;
#[path = "../../../examples/toolkit/largest_batch.rs"]
mod largest_batch;
#[path = "../../../examples/toolkit/pick_device.rs"]
mod pick_device;
#[path = "../../../examples/toolkit/progress_line.rs"]
mod progress_line;
#[path = "../../../examples/toolkit/repeat_run.rs"]
mod repeat_run;

use gpu_timed_tests::{Driver, Scenario, apply, case};

use crate::run::read;

#[track_caller]
fn assert_answers(program: fn(), with_gpu: &str, without: &str) {
    for (driver, answer) in [(Driver::best(), with_gpu), (Driver::Absent, without)] {
        let outcome = Scenario::new(program).driver(driver).run();
        assert!(outcome.stdout.contains(answer), "no {answer:?}");
    }
}

#[apply(case)]
fn progress_line() {
    let line = "(mean of 10 laps, window 10)\nThe slower part is";
    assert_answers(|| progress_line::main().unwrap(), line, line);
}

#[apply(case)]
fn copy_in_pieces() {
    assert_answers(|| copy_in_pieces::main().unwrap(), "GPU 0, cold", "• copy: whole ");
}

#[apply(case)]
fn largest_batch() {
    assert_answers(
        || largest_batch::main().unwrap(),
        "Each sample takes 48 MiB",
        "no driver found",
    );
}

#[apply(case)]
fn pick_device() {
    assert_answers(|| pick_device::main().unwrap(), "GiB free of", "Take the CPU: no driver found");
}

#[apply(case)]
fn repeat_run() {
    let scenario = || Scenario::new(|| repeat_run::main().unwrap());
    let first = scenario().run();
    let (_, seed) = first.stdout.split_once("GPU_TIMED_SEED=").unwrap();
    let again = scenario().driver(Driver::Absent).env("GPU_TIMED_SEED", seed).run();
    assert_eq!(read(&again, "best.ckpt"), read(&first, "best.ckpt"));
    assert_ne!(read(&scenario().run(), "best.ckpt"), read(&first, "best.ckpt"));
}
