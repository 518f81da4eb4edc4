//! What was measured, as plain data, and the pure functions that sum and render it.

// Each module imports only from those before it: timeline, launched, model, histogram, untimed,
// derived, launched_sums, view, sum, render, since, methods.

mod estimated;
pub(crate) mod launched;
pub(crate) mod model;
#[cfg_attr(not(recording), expect(dead_code, reason = "only the recorder makes tracks"))]
pub(crate) mod timeline;

pub use estimated::Estimated;
pub use launched::{Kernel, Launched};
pub use model::{
    Device, Function, Machine, Memory, Note, Process, Report, StreamChoice, Times, TreeNode,
};

// A build with neither spans nor the toolkit has the model alone.
cfg_if! {
    if #[cfg(feature = "_output")] {
        pub(crate) mod derived;
        mod histogram;
        mod launched_sums;
        mod methods;
        pub(crate) mod render;
        pub(crate) mod sum;
        mod since;
        mod untimed;
        pub(crate) mod view;

        pub(crate) use estimated::{EstimatedSums, Histogram};
        pub(crate) use model::{Waits, Work};
        pub(crate) use untimed::Untimed;
    } else {
        mod off;
    }
}
