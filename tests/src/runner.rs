//! The `main` of a test binary, which is also the `main` of its scenarios' processes.

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

use crate::program;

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
    let trial = |case: &'static Case| {
        let (_crate, name) = case.path.split_once("::").expect("a path starts with its crate");
        let run = || {
            (case.run)();
            Ok(())
        };
        Trial::test(name, run).with_ignored_flag(case.ignored)
    };
    let mut trials: Vec<Trial> = inventory::iter::<Case>().map(trial).collect();
    trials.sort_by(|a, b| a.name().cmp(b.name()));
    let mut arguments = Arguments::from_args();
    // Many scenarios only wait, for a kernel or a time limit.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    arguments.test_threads.get_or_insert(cores + 2);
    libtest_mimic::run(&arguments, trials).exit_code()
}
