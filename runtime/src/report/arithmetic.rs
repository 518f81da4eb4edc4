//! Adds and subtracts figures. None overflows, since a file may hold any number.

use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Op {
    /// Adds other calls. The order of the parts changes nothing.
    Plus,
    /// Takes away the calls of an earlier report.
    Minus,
}

impl Op {
    pub fn sum<T: Sum>(self, own: T, other: &T) -> T {
        own.combine(self, other)
    }

    /// For a field that identifies the row or node.
    pub fn own<T>(self, own: T, _other: &T) -> T {
        own
    }

    /// For a field that is derived from the sums afterwards.
    pub fn blank<T: Default>(self, _own: T, _other: &T) -> T {
        T::default()
    }

    /// For a peak or the like, which cannot be taken apart and so stays as it is.
    pub fn highest<T: Ord + Clone>(self, own: T, other: &T) -> T {
        if self == Self::Plus && *other > own { other.clone() } else { own }
    }

    /// The errors of different calls are independent, so their squares add up.
    pub fn errors(self, own_ns: u64, &other_ns: &u64) -> u64 {
        let [own, other] = [own_ns, other_ns].map(|ns| (ns as f64).powi(2));
        own.combine(self, &other).max(0.0).sqrt().round() as u64
    }

    /// For a level at one moment, such as the bytes held: it adds up over rows, and not over time.
    pub fn level<T: Sum>(self, own: T, other: &T) -> T {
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

/// An entry that a subtraction leaves empty is removed.
pub(super) fn combine_entry<K: Ord, V: Sum + Default + PartialEq>(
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

pub(crate) fn total(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0, u64::saturating_add)
}

/// The sum of the values that have each key.
pub(crate) fn sum_by_key<K: Ord, V: Sum + Default + PartialEq>(
    entries: impl IntoIterator<Item = (K, V)>,
) -> BTreeMap<K, V> {
    let mut sums: BTreeMap<K, V> = BTreeMap::new();
    entries.into_iter().for_each(|(key, value)| combine_entry(&mut sums, Op::Plus, key, &value));
    sums
}
