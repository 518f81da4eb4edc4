//! The methods of [`Report`] in a build that can neither record nor read one.

use std::fmt;

use super::model::Report;

impl Report {
    /// The calls between two reports: none, since spans are compiled out.
    #[must_use]
    pub fn since(&self, _earlier: &Self) -> Self {
        Self::default()
    }

    /// The report in Prometheus's text format: empty, since spans are compiled out.
    #[must_use]
    pub fn to_prometheus(&self) -> String {
        String::new()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("gpu-timed: spans are compiled out\n")
    }
}
