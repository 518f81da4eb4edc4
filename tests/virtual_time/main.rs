//! The runtime's pure parts, the sampler and the reader, in virtual time. Each program's truth is known,
//! and each result is the same on every run.
//!
//! `SAMPLER_SEEDS=N` runs each of the budget's programs with N seeds, and `--nocapture` prints the figures.

macro_rules! cfg_if {
    (if #[cfg($condition:meta)] { $($with:item)* } $(else { $($without:item)* })?) => {
        $(#[cfg($condition)] $with)*
    };
}

#[allow(dead_code, unused_imports, reason = "the rest of the runtime uses more of it")]
#[path = "../../runtime/src/report/mod.rs"]
mod report;
#[path = "../../runtime/src/record/budget/sampler/mod.rs"]
mod sampler;
#[allow(dead_code, unused_imports, reason = "the rest of the runtime uses more of it")]
#[path = "../../runtime/src/stats/mod.rs"]
mod stats;

mod accounts;
mod budget;
mod calls;
mod growth;
mod script;
mod traces;
