//! Why a call has no GPU time.

macro_rules! reasons {
    ($($reason:ident $key:literal),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Untimed {
            $($reason),*
        }

        impl Untimed {
            #[cfg_attr(not(recording), expect(dead_code, reason = "only the recorder counts calls"))]
            pub const ALL: [Self; [$($key),*].len()] = [$(Self::$reason),*];

            /// The key in [`Function::untimed`](super::Function::untimed).
            pub fn key(self) -> &'static str {
                [$($key),*][self as usize]
            }
        }
    };
}

reasons! {
    NoDevice "no_device", NoStream "no_stream", Unsupported "unsupported", Captured "captured",
    SampledOut "sampled_out", Warmup "warmup", Discarded "discarded", Cancelled "cancelled",
    Migrated "migrated", Overflow "overflow", Unfinished "unfinished", Error "error",
    NegativeTime "negative_time", Switched "switched", Unrecorded "unrecorded"
}
