//! Gives each of any number of overlapping calls the highest reading since its entry.

/// A reading costs constant time on average, and an exit a binary search.
#[derive(Default)]
pub(super) struct Peaks {
    /// In order of entry, and so with falling peaks: an older call has seen all that a newer has.
    groups: Vec<Group>,
    entries: u64,
    open_calls: usize,
    /// The calls before this entry were dropped by [`Peaks::clear`].
    first_valid: u64,
}

/// The calls from one entry up to the next group's, which share a peak.
struct Group {
    first_entry: u64,
    peak: u64,
    open_calls: usize,
}

impl Peaks {
    pub fn open_calls(&self) -> usize {
        self.open_calls
    }

    pub fn is_open(&self, entry: u64) -> bool {
        entry >= self.first_valid
    }

    /// Credits a reading to every open call.
    #[inline]
    pub fn raise(&mut self, peak: u64) {
        while let [.., older, newest] = &mut self.groups[..]
            && older.peak <= peak
        {
            older.open_calls += newest.open_calls;
            self.groups.pop();
        }
        if let Some(newest) = self.groups.last_mut() {
            newest.peak = newest.peak.max(peak);
        }
    }

    /// Opens a call at a use that [`raise`](Self::raise) has been told of, and gives its number.
    #[inline]
    pub fn enter(&mut self, used: u64) -> u64 {
        let first_entry = self.entries;
        self.entries += 1;
        self.open_calls += 1;
        self.groups.push(Group { first_entry, peak: used, open_calls: 1 });
        first_entry
    }

    /// Closes a call that [`is_open`](Self::is_open), and gives its peak.
    #[inline]
    pub fn exit(&mut self, entry: u64) -> u64 {
        let began_before = |group: &Group| group.first_entry <= entry;
        let index = match self.groups.last() {
            Some(newest) if began_before(newest) => self.groups.len() - 1,
            _ => self.groups.partition_point(began_before) - 1,
        };
        let peak = self.groups[index].peak;
        self.groups[index].open_calls -= 1;
        self.open_calls -= 1;
        self.groups.pop_if(|newest| newest.open_calls == 0);
        if self.groups.len() > 2 * self.open_calls + 16 {
            self.groups.retain(|group| group.open_calls > 0);
        }
        peak
    }

    /// Drops the open calls, whose readings no longer compare with those to come.
    pub fn clear(&mut self) {
        *self = Self { entries: self.entries, first_valid: self.entries, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn calls_that_end_in_any_order_get_the_highest_reading_since_their_entry(
            steps in prop::collection::vec((any::<bool>(), 0..50_u64, any::<usize>()), 1..400),
        ) {
            let (mut peaks, mut open) = (Peaks::default(), Vec::<(u64, u64)>::new());
            for (enters, reading, which) in steps {
                peaks.raise(reading);
                open.iter_mut().for_each(|(_, peak)| *peak = reading.max(*peak));
                if enters || open.is_empty() {
                    open.push((peaks.enter(reading / 2), reading / 2));
                } else {
                    let (entry, peak) = open.remove(which % open.len());
                    prop_assert_eq!(peaks.exit(entry), peak);
                }
                prop_assert!(peaks.groups.len() <= 2 * open.len() + 16);
            }
        }
    }
}
