//! `Display` for [`Report`], under every feature set.

use std::fmt;

use super::Report;

/// The text that a program prints at exit: the table, the call tree if spans nest, and the notes.
///
/// ```
/// eprintln!("{}", gpu_timed::Report::default());
/// ```
impl fmt::Display for Report {
    #[cfg(feature = "_output")]
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&super::render::render(self, super::render::Format::Text))
    }

    #[cfg(not(feature = "_output"))]
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("gpu-timed: spans are compiled out\n")
    }
}
