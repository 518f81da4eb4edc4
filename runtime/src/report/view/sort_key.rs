//! What rows can be sorted by.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum SortKey {
    /// The total on the report's basis.
    #[default]
    Leading,
    Total,
    SelfTime,
    Mean,
    P95,
    Max,
    Calls,
    Peak,
    Growth,
    Retained,
    Kernels,
    Name,
}

impl SortKey {
    /// As `show --sort` and `GPU_TIMED_SORT` spell them.
    pub const NAMES: &[(&str, Self)] = &[
        ("total", Self::Total),
        ("self", Self::SelfTime),
        ("mean", Self::Mean),
        ("p95", Self::P95),
        ("max", Self::Max),
        ("calls", Self::Calls),
        ("peak", Self::Peak),
        ("growth", Self::Growth),
        ("retained", Self::Retained),
        ("kernels", Self::Kernels),
        ("name", Self::Name),
    ];
}

impl FromStr for SortKey {
    type Err = String;

    /// The error lists the keys.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut names = Self::NAMES.iter().chain(&[("memory", Self::Peak)]);
        let found = names.find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        found.map(|&(_, key)| key).ok_or_else(|| {
            format!("one of {}", Vec::from_iter(Self::NAMES.iter().map(|it| it.0)).join(", "))
        })
    }
}
