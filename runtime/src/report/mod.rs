//! What was measured, as plain data, and the pure functions that sum and render it.
//!
//! A row's new figure gets its field in `model.rs`, its sum in `sums/rows.rs`, its heading, unit and
//! value in `view/figure.rs`, and its places in `render/columns.rs`.

pub(crate) mod accounts;
mod estimated;
pub(crate) mod launched;
pub(crate) mod model;
#[cfg_attr(not(recording), expect(dead_code, reason = "only the recorder makes tracks"))]
pub(crate) mod timeline;

pub use accounts::{FailedAllocation, Gpu, IdleDuring, OpenCall};
pub use estimated::Estimated;
pub use launched::{Kernel, Launched};
pub use model::{
    Device, Function, Machine, Memory, Note, Process, Report, StreamChoice, Times, TreeNode,
};

// A build with neither spans nor the toolkit has the model alone.
cfg_if! {
    if #[cfg(feature = "_output")] {
        mod arithmetic;
        pub(crate) mod basis;
        #[cfg(feature = "cli")]
        mod comparison;
        pub(crate) mod derived;
        mod histogram;
        mod methods;
        pub(crate) mod paths;
        pub(crate) mod ranks;
        pub(crate) mod render;
        mod stored;
        pub(crate) mod sums;
        mod untimed;
        pub(crate) mod view;

        use serde::{Deserialize, Serialize};

        pub(crate) use basis::Basis;
        pub(crate) use estimated::{EstimatedSums, Histogram, LeftOut};
        pub(crate) use model::{Waits, Work};
        pub(crate) use untimed::Untimed;

        /// For the fields that JSON leaves out when they are zero or empty.
        fn is_default<T: Default + PartialEq>(value: &T) -> bool {
            *value == T::default()
        }
    } else {
        mod off;

        use gpu_timed_macros::{NoSerde as Deserialize, NoSerde as Serialize};
    }
}
