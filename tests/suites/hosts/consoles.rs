//! The table reaches a slow stderr whole, gives up on a dead one, and never lands in a data file.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::{AsRawFd, IntoRawFd},
    process::{Command, Stdio},
    time::Duration,
};

use gpu_timed::span;
use gpu_timed_tests::{Driver, Outcome, Scenario, apply, case, tables};

use crate::support::on_host;

fn run(scenario: Scenario) -> Outcome {
    scenario.driver(Driver::Absent).limit(Duration::from_secs(60)).run()
}

/// Makes `pipe` this process's stderr, and fills it with empty lines.
fn fill_and_take_as_stderr(mut pipe: io::PipeWriter, blocks: bool) {
    let descriptor = pipe.as_raw_fd();
    // SAFETY: these only change this process's descriptors.
    unsafe {
        libc::fcntl(descriptor, libc::F_SETFL, libc::O_NONBLOCK);
        while pipe.write(&[b'\n'; 4096]).is_ok() {}
        libc::fcntl(descriptor, libc::F_SETFL, if blocks { 0 } else { libc::O_NONBLOCK });
        libc::dup2(descriptor, 2);
    }
}

#[apply(case)]
fn a_full_pipe_that_is_read_late_gets_the_whole_table() {
    #[expect(clippy::zombie_processes, reason = "the reader has to outlive this process")]
    let program = |blocks: bool| {
        let (reader, writer) = io::pipe().unwrap();
        let copy = "sleep 1; cat > part; mv part whole";
        Command::new("sh").args(["-c", copy]).stdin(reader).stderr(Stdio::null()).spawn().unwrap();
        fill_and_take_as_stderr(writer, blocks);
        (0..200).for_each(|number| drop(span!("row", label = format_args!("number {number}."))));
    };
    for blocks in [false, true] {
        let outcome = run(Scenario::with(blocks, program).env("GPU_TIMED_TOP", "1000"));
        let has_read_all = (0..3_000).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            outcome.dir.join("whole").exists()
        });
        assert!(has_read_all);
        let text = outcome.file("whole");
        assert!(text.trim().len() > 8_192 && text.contains("no driver found"), "{}", text.trim());
        assert!((0..200).all(|number| text.contains(&format!("number {number}."))));
    }
}

#[apply(case)]
fn a_full_pipe_that_nobody_reads_holds_the_exit_up_once_for_five_seconds() {
    let program = |blocks: bool| {
        let (reader, writer) = io::pipe().unwrap();
        std::mem::forget(reader);
        fill_and_take_as_stderr(writer, blocks);
        for _ in 0..6 {
            on_host();
            gpu_timed::report();
        }
        on_host();
    };
    let scenario = |blocks: bool| Scenario::with(blocks, program).driver(Driver::Absent).spawn();
    for outcome in [false, true].map(scenario).map(|running| running.wait()) {
        assert_eq!((outcome.status.code(), outcome.row("on_host").calls), (Some(0), 7));
        assert!((5..30).contains(&outcome.elapsed.as_secs()), "{:?}", outcome.elapsed);
    }
}

#[apply(case)]
fn a_data_file_that_took_a_closed_descriptor_stays_clean() {
    let program = |(descriptor, file): (i32, String)| {
        // SAFETY: only the standard library uses it, and that minds no failure.
        unsafe { libc::close(descriptor) };
        assert_eq!(File::create(&file).unwrap().into_raw_fd(), descriptor);
        on_host();
    };
    for (descriptor, file) in [(2, "data"), (2, "data.log"), (1, "data")] {
        let scenario = Scenario::with((descriptor, file.to_owned()), program);
        let outputs = scenario.env("GPU_TIMED_OUTPUT", "stdout,stderr,report.json");
        let outcome = run(outputs.env("GPU_TIMED_EVERY", "a bad value, for a warning"));
        assert_eq!((outcome.file(file).as_str(), outcome.row("on_host").calls), ("", 1));
    }
}

#[apply(case)]
fn a_file_of_any_name_that_the_program_redirected_stderr_to_gets_the_table() {
    let program = |(file, descriptors): (String, Vec<i32>)| {
        let log = File::create(file).unwrap();
        for descriptor in descriptors {
            // SAFETY: this only changes where the descriptor leads.
            unsafe { libc::dup2(log.as_raw_fd(), descriptor) };
        }
        on_host();
    };
    for (file, descriptors) in
        [("out.txt", vec![2]), ("slurm-1.out", vec![2]), ("all-output", vec![1, 2])]
    {
        let outcome = run(Scenario::with((file.to_owned(), descriptors), program));
        assert_eq!(tables(&outcome.file(file)), 1);
    }
}
