//! The part of the data model that lies between the readings and what is shown of them.

use super::{Deserialize, Serialize};

/// Under a [budget](crate::set_budget) or `every`, a row's times as they would be had every call
/// been timed.
///
/// Each timed call weighs one over its chance of being timed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Estimated {
    /// The sum of all calls, in which a recursive call counts once.
    pub total_ns: u64,
    /// That, less the estimated totals of the calls inside.
    pub self_ns: u64,
    /// Half the width of a 95% interval for `total_ns`.
    pub error_ns: u64,
    /// The mean of all calls.
    pub mean_ns: u64,
    /// Their median.
    pub p50_ns: u64,
    /// Their 95th percentile.
    pub p95_ns: u64,
    /// Their 99th percentile.
    pub p99_ns: u64,
    /// The sum of the weights. It is 0 in an older report, which has only the first two fields.
    pub(crate) count: u64,
    /// The weighted sum of every call, recursive ones too: the mean's numerator.
    pub(crate) sum_ns: u64,
    /// The sum of the weights in each bucket.
    pub(crate) histogram: Histogram,
    /// Whether the weights were scaled to match the calls, as under `every`. The sums can then fall
    /// between two reports, so Prometheus gets the timed calls' sums instead.
    pub(crate) can_fall: bool,
}

/// An older report is written as it was read, since an error of 0 would be a claim.
#[cfg(feature = "_output")]
impl Serialize for Estimated {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;

        let fields = if self.count > 0 { 10 } else { 2 } + usize::from(self.can_fall);
        let mut out = serializer.serialize_struct("Estimated", fields)?;
        macro_rules! write_fields {
            ($($field:ident)*) => { $(out.serialize_field(stringify!($field), &self.$field)?;)* };
        }
        write_fields!(total_ns self_ns);
        if self.count > 0 {
            write_fields!(error_ns mean_ns p50_ns p95_ns p99_ns count sum_ns histogram);
        }
        if self.can_fall {
            write_fields!(can_fall);
        }
        out.end()
    }
}

/// The same for a call path, which has only sums.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct EstimatedSums {
    pub total_ns: u64,
    pub self_ns: u64,
    pub error_ns: u64,
}

/// What a call path's shown times leave out, as in the fields of [`Times`](super::Times).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LeftOut {
    pub startup_ns: u64,
    pub overhead_ns: u64,
    pub self_startup_ns: u64,
    pub self_overhead_ns: u64,
}

/// The buckets that are not empty, as `(index, count)` in ascending order. The bucket boundaries
/// are part of the report format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Histogram(pub Vec<(u16, u64)>);
