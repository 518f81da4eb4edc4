//! The attribute and `span!`, as far as they can be tested without a driver.

#![deny(warnings)]

mod misuse;
mod modules;
mod names;
mod options;
mod other_macros;
mod probing;
mod shapes;
mod stack;

use gpu_timed::report::Function;

/// The rows with calls whose name is `name`. Tests share the process, so each has its own names.
fn rows(name: &str) -> Vec<Function> {
    let all = gpu_timed::snapshot().functions;
    all.into_iter().filter(|row| row.name == name && row.calls > 0).collect()
}

fn calls(name: &str) -> u64 {
    rows(name).iter().map(|row| row.calls).sum()
}
