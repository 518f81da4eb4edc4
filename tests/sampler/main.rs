//! The budget's sampler, in virtual time, on programs whose truth is known.
//!
//! `SAMPLER_SEEDS=N` runs each with N seeds, and `--nocapture` prints the figures.

mod generated;
mod machine;
#[path = "../../runtime/src/record/budget/sampler/mod.rs"]
mod sampler;
#[path = "../../runtime/src/stats/weight.rs"]
mod weight;
mod workloads;

/// What the sampler imports from the rest of the runtime.
mod stats {
    pub(crate) use crate::weight::Weight;

    pub fn grown_to<T: Default>(items: &mut Vec<T>, index: usize) -> &mut T {
        if index >= items.len() {
            items.resize_with(index + 1, T::default);
        }
        &mut items[index]
    }
}
