//! A map of bounded size that forgets what has gone unused for longest.

use std::{hash::Hash, mem};

use rustc_hash::FxHashMap;

/// Holds at least the `LIMIT` newest entries, and at most twice as many.
pub(super) struct Recent<K, V, const LIMIT: usize> {
    young: FxHashMap<K, V>,
    old: FxHashMap<K, V>,
}

impl<K, V, const LIMIT: usize> Default for Recent<K, V, LIMIT> {
    fn default() -> Self {
        Self { young: FxHashMap::default(), old: FxHashMap::default() }
    }
}

impl<K: Hash + Eq, V: Copy, const LIMIT: usize> Recent<K, V, LIMIT> {
    pub fn insert(&mut self, key: K, value: V) {
        self.insert_or_forget(key, value, |_| {});
    }

    /// Calls `forgotten` for each entry that makes room.
    pub fn insert_or_forget(&mut self, key: K, value: V, forgotten: impl FnMut(V)) {
        if self.young.len() >= LIMIT {
            self.old.drain().map(|(_, value)| value).for_each(forgotten);
            mem::swap(&mut self.young, &mut self.old);
        }
        self.young.insert(key, value);
    }

    /// Looks an entry up, and counts that as a use.
    pub fn touch(&mut self, key: K) -> Option<V> {
        if let Some(&value) = self.young.get(&key) {
            return Some(value);
        }
        let value = self.old.remove(&key)?;
        self.insert(key, value);
        Some(value)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.young.get_mut(key).or_else(|| self.old.get_mut(key))
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.young.remove(key).or_else(|| self.old.remove(key))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.young.values_mut().chain(self.old.values_mut())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_in_use_outlives_any_number_of_others() {
        let mut map: Recent<u32, u32, 4> = Recent::default();
        map.insert(0, 7);
        let mut forgotten = 0;
        for key in 1..100 {
            map.insert_or_forget(key, key, |_| forgotten += 1);
            assert_eq!(map.touch(0), Some(7));
        }
        assert!(map.values_mut().count() <= 8 && forgotten >= 92);
        assert_eq!([1, 99].map(|key| map.remove(&key)), [None, Some(99)]);
    }
}
