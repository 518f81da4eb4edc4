//! Why a call has no GPU time.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Untimed {
    NoDevice,
    NoStream,
    Unsupported,
    Captured,
    SampledOut,
    Warmup,
    Discarded,
    Cancelled,
    Migrated,
    Overflow,
    Unfinished,
    Error,
    NegativeTime,
}

impl Untimed {
    #[cfg_attr(not(recording), expect(dead_code, reason = "only the recorder counts calls"))]
    pub const ALL: [Self; 13] = [
        Self::NoDevice,
        Self::NoStream,
        Self::Unsupported,
        Self::Captured,
        Self::SampledOut,
        Self::Warmup,
        Self::Discarded,
        Self::Cancelled,
        Self::Migrated,
        Self::Overflow,
        Self::Unfinished,
        Self::Error,
        Self::NegativeTime,
    ];

    /// The key in [`Function::untimed`](super::Function::untimed).
    pub fn key(self) -> &'static str {
        match self {
            Self::NoDevice => "no_device",
            Self::NoStream => "no_stream",
            Self::Unsupported => "unsupported",
            Self::Captured => "captured",
            Self::SampledOut => "sampled_out",
            Self::Warmup => "warmup",
            Self::Discarded => "discarded",
            Self::Cancelled => "cancelled",
            Self::Migrated => "migrated",
            Self::Overflow => "overflow",
            Self::Unfinished => "unfinished",
            Self::Error => "error",
            Self::NegativeTime => "negative_time",
        }
    }
}
