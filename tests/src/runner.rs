//! The `main` of a test binary, which is also the `main` of its scenarios' processes.

use std::{cell::Cell, panic, process::ExitCode, time::Instant};

use libtest_mimic::{Arguments, Completion, Trial};

use crate::{Driver, driver::Wanted, installed_gpu, program};

/// A test, as [`case!`](crate::case) registers it.
pub struct Case {
    pub path: &'static str,
    pub run: fn(),
    pub ignored: bool,
}

inventory::collect!(Case);

/// `#[apply(case)]` stands in for `#[test]`. An `#[ignore = "reason"]` may follow it.
#[macro_export]
macro_rules! case {
    ($(#[doc = $doc:literal])* $(#[ignore = $reason:literal])? fn $name:ident() $body:block) => {
        $(#[doc = $doc])*
        fn $name() $body

        $crate::inventory::submit!($crate::Case {
            path: concat!(module_path!(), "::", stringify!($name)),
            run: $name,
            ignored: !concat!($($reason)?).is_empty(),
        });
    };
}

/// Runs the program that this process was started for, or else the tests. libtest cannot do the
/// first: a scenario needs the main thread, a stdout of its own and a real return from `main`.
pub fn main() -> ExitCode {
    if program::run_if_asked() {
        return ExitCode::SUCCESS;
    }
    let gpu_only = Wanted::from_environment() == Wanted::Gpu;
    if gpu_only && let Err(reason) = installed_gpu() {
        eprintln!("SCENARIO_DRIVER=gpu, but {reason}");
        return ExitCode::FAILURE;
    }
    let trial = |case: &'static Case| {
        let (_crate, name) = case.path.split_once("::").expect("a path starts with its crate");
        let run = move || {
            if gpu_only {
                return Ok(run_if_it_uses_the_gpu(case));
            }
            (case.run)();
            Ok(Completion::Completed)
        };
        Trial::ignorable_test(name, run).with_ignored_flag(case.ignored)
    };
    let mut trials: Vec<Trial> = inventory::iter::<Case>().map(trial).collect();
    // The command line takes one filter only.
    if let Ok(only) = std::env::var("SCENARIO_ONLY") {
        trials.retain(|trial| only.split(',').any(|text| trial.name().contains(text.trim())));
    }
    trials.sort_by(|a, b| a.name().cmp(b.name()));
    let mut arguments = Arguments::from_args();
    // Many scenarios only wait, for a kernel or a time limit.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    arguments.test_threads.get_or_insert(if gpu_only { 1 } else { cores + 2 });
    libtest_mimic::run(&arguments, trials).exit_code()
}

thread_local! {
    /// How many programs this thread's test has run on the GPU, under `SCENARIO_DRIVER=gpu`.
    static GPU_PROGRAMS: Cell<Option<u32>> = const { Cell::new(None) };
}

/// What a test unwinds with when it is left out.
struct NeedsNoGpu;

pub(crate) fn note_use_of_gpu() {
    GPU_PROGRAMS.set(GPU_PROGRAMS.get().map(|count| count + 1));
}

/// Under `SCENARIO_DRIVER=gpu`, ends the test as ignored unless it has used the GPU already. Each
/// scenario on another driver calls this, so a test with several starts with the one for the GPU.
pub fn needs_no_gpu() {
    if GPU_PROGRAMS.get() == Some(0) {
        panic::resume_unwind(Box::new(NeedsNoGpu));
    }
}

fn run_if_it_uses_the_gpu(case: &Case) -> Completion {
    let start = Instant::now();
    GPU_PROGRAMS.set(Some(0));
    let result = panic::catch_unwind(case.run);
    match (result, GPU_PROGRAMS.take()) {
        (Err(payload), _) if !payload.is::<NeedsNoGpu>() => panic::resume_unwind(payload),
        (_, None | Some(0)) => Completion::ignored_with("it needs no GPU"),
        (_, Some(programs)) => {
            print!("[{}: {programs} in {:.1?}] ", Driver::Installed.label(), start.elapsed());
            Completion::Completed
        }
    }
}
