//! Where a run's seed comes from, and the seeds that derive from it.

use std::{
    env,
    hash::{BuildHasher, RandomState},
    sync::Once,
};

const VARIABLE: &str = "GPU_TIMED_SEED";

/// The seed, and words for where it came from.
pub(super) fn choose(given: Option<u64>) -> (u64, String) {
    if let Some(seed) = given {
        return (seed, "given by the program".to_owned());
    }
    let by_chance = RandomState::new().hash_one(std::process::id());
    let value = env::var_os(VARIABLE).unwrap_or_default();
    let text = value.to_string_lossy();
    if text.trim().is_empty() {
        return (by_chance, format!("by chance; set {VARIABLE} to repeat it"));
    }
    if let Some(seed) = parse(&text) {
        return (seed, format!("from {VARIABLE}"));
    }
    let warning =
        format!("ignoring {value:?} in {VARIABLE}: expected a whole number from 0 to {}", u64::MAX);
    static WARNED: Once = Once::new();
    WARNED.call_once(|| crate::os::console::warn(&warning));
    (by_chance, format!("by chance; {warning}"))
}

fn parse(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// Recorded seeds rely on every bit of this, so it can never change, nor rest on another crate.
pub(super) fn derive(seed: u64, purpose: &str) -> u64 {
    purpose.bytes().fold(split_mix(seed), |state, byte| split_mix(state ^ u64::from(byte)))
}

/// The first output of SplitMix64 from this state.
fn split_mix(state: u64) -> u64 {
    let bits = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn derived_seeds_never_change() {
        for (seed, purpose, derived) in [
            (0, "", 0xe220_a839_7b1d_cdaf),
            (0, "curand", 0xd239_c95c_cc7f_e126),
            (42, "curand", 0xdea9_d973_8106_feaf),
            (42, "shuffle", 0x2d40_8712_7857_53fa),
            (u64::MAX, "größe", 0x8127_5879_a607_c56f),
        ] {
            assert_eq!(derive(seed, purpose), derived, "{seed} {purpose}");
        }
    }

    #[test]
    fn neighbouring_seeds_and_names_share_nothing() {
        let of_seed = |seed| (0..100).map(move |rank| derive(seed, &format!("rank {rank}")));
        assert_eq!(BTreeSet::from_iter((0..100).flat_map(of_seed)).len(), 10_000);
    }

    #[test]
    fn a_seed_is_decimal_or_hexadecimal() {
        assert_eq!(
            [" 42 ", "0X2a", "18446744073709551615"].map(parse),
            [42, 42, u64::MAX].map(Some)
        );
        assert_eq!(["-1", "4.2", "0x", "18446744073709551616"].map(parse), [None; 4]);
    }
}
