//! Adds reports up and takes them apart again.
//!
//! Each struct of the model says once, field by field, how it does both. So a new field does not
//! compile until it has its rule.

mod accounts;
pub(crate) mod labels;
mod launched;
pub(crate) mod report;
mod rows;
pub(crate) mod since;
mod times;
mod tree;

use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Op {
    /// Adds other calls. The order of the parts changes nothing.
    Plus,
    /// Takes away calls that are among one's own.
    Minus,
}

impl Op {
    /// For a peak or the like, which cannot be taken apart and so stays as it is.
    fn highest<T: Ord + Clone>(self, own: T, other: &T) -> T {
        if self == Self::Plus && *other > own { other.clone() } else { own }
    }

    /// The errors of different calls are independent, so their squares add up.
    fn errors(self, own_ns: u64, other_ns: u64) -> u64 {
        let [own, other] = [own_ns, other_ns].map(|ns| (ns as f64).powi(2));
        own.combine(self, &other).max(0.0).sqrt().round() as u64
    }

    /// For what is so at one moment, which adds up over parts and not over time.
    fn level<T: Sum>(self, own: T, other: &T) -> T {
        if self == Self::Plus { own.plus(other) } else { own }
    }
}

pub(crate) trait Sum: Clone {
    fn combine(self, op: Op, other: &Self) -> Self;

    fn plus(self, other: &Self) -> Self {
        self.combine(Op::Plus, other)
    }

    fn minus(self, other: &Self) -> Self {
        self.combine(Op::Minus, other)
    }
}

/// For a struct whose fields all add up.
macro_rules! sum_of_fields {
    ($type:ty: $($field:ident)*) => {
        impl Sum for $type {
            fn combine(self, op: Op, other: &Self) -> Self {
                Self { $($field: self.$field.combine(op, &other.$field)),* }
            }
        }
    };
}
use sum_of_fields;

impl Sum for u64 {
    fn combine(self, op: Op, &other: &Self) -> Self {
        if op == Op::Plus { self.saturating_add(other) } else { self.saturating_sub(other) }
    }
}

/// It wraps, since a signed sum that saturates depends on its order.
impl Sum for i64 {
    fn combine(self, op: Op, &other: &Self) -> Self {
        if op == Op::Plus { self.wrapping_add(other) } else { self.wrapping_sub(other) }
    }
}

impl Sum for f64 {
    fn combine(self, op: Op, &other: &Self) -> Self {
        if op == Op::Plus { self + other } else { self - other }
    }
}

/// A sum is absent only if both parts are.
impl<T: Sum> Sum for Option<T> {
    fn combine(self, op: Op, other: &Self) -> Self {
        match (self, other) {
            (Some(own), Some(other)) => Some(own.combine(op, other)),
            (None, _) if op == Op::Plus => other.clone(),
            (own, _) => own,
        }
    }
}

impl<K: Ord + Clone, V: Sum + Default + PartialEq> Sum for BTreeMap<K, V> {
    fn combine(mut self, op: Op, other: &Self) -> Self {
        for (key, value) in other {
            combine_entry(&mut self, op, key.clone(), value);
        }
        self
    }
}

/// An entry of which nothing is left goes.
fn combine_entry<K: Ord, V: Sum + Default + PartialEq>(
    map: &mut BTreeMap<K, V>,
    op: Op,
    key: K,
    value: &V,
) {
    let sum = map.remove(&key).unwrap_or_default().combine(op, value);
    if op == Op::Plus || sum != V::default() {
        map.insert(key, sum);
    }
}

/// Adds up numbers that a file may have made as large as it likes.
pub(crate) fn total(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0, u64::saturating_add)
}
