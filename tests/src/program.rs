//! Runs a function of this executable in a new process of it.
//!
//! Each process loads the executable at another address, but the distance between two functions is
//! the same in all. So any `fn` can be a scenario's program, with no list to add it to.

use std::{env, process::Command};

use serde::{Serialize, de::DeserializeOwned};

const VARIABLE: &str = "SCENARIO_PROGRAM";

type Entry = unsafe fn(*const (), &str);

fn origin() -> *const () {
    run_if_asked as *const ()
}

/// # Safety
/// `program` is a `fn(A)`.
unsafe fn enter<A: DeserializeOwned>(program: *const (), argument: &str) {
    // SAFETY: the caller vouches for the type.
    let program = unsafe { std::mem::transmute::<*const (), fn(A)>(program) };
    program(serde_json::from_str(argument).expect("the argument reads back"));
}

/// # Safety
/// `program` is a `fn()`.
unsafe fn enter_plain(program: *const (), _argument: &str) {
    // SAFETY: the caller vouches for the type.
    unsafe { std::mem::transmute::<*const (), fn()>(program)() }
}

fn command_for(entry: Entry, program: *const (), argument: &str) -> Command {
    let [entry, program] =
        [entry as *const (), program].map(|code| code.addr().wrapping_sub(origin().addr()));
    let mut command = Command::new(env::current_exe().expect("the test's own path"));
    command.env(VARIABLE, format!("{entry} {program} {argument}"));
    command
}

pub fn command(program: fn()) -> Command {
    command_for(enter_plain, program as *const (), "")
}

pub fn command_with<A: Serialize + DeserializeOwned>(argument: &A, program: fn(A)) -> Command {
    let argument = serde_json::to_string(argument).expect("the argument serialises");
    command_for(enter::<A>, program as *const (), &argument)
}

/// Runs the program that this process was started for, if any, and says whether there was one.
#[inline(never)]
pub fn run_if_asked() -> bool {
    let Ok(request) = env::var(VARIABLE) else { return false };
    let mut words = request.splitn(3, ' ');
    let [entry, program] = [(); 2].map(|()| {
        let distance = words.next().and_then(|word| word.parse().ok()).expect("a distance");
        origin().wrapping_byte_add(distance)
    });
    // SAFETY: `command_for` wrote these for this same executable, and paired the entry with a
    // program of its type.
    unsafe { std::mem::transmute::<*const (), Entry>(entry)(program, words.next().unwrap_or("")) };
    true
}
