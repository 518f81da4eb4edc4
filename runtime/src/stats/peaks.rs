//! Gives each of any number of overlapping calls the highest reading since its entry.

use super::record::{MemoryUse, ReadFrom};

/// A reading costs constant time on average, and an exit a binary search.
#[derive(Default)]
pub(crate) struct Peaks {
    /// In order of entry, and so with falling peaks: an older call has seen all that a newer has.
    groups: Vec<Group>,
    entries: u64,
    open_calls: usize,
    /// The calls before this entry were dropped by [`Peaks::clear`].
    first_valid: u64,
    /// The entries that found an unrelated call open.
    overlaps: u32,
}

/// A call that [`Peaks`] has open.
#[derive(Clone, Copy)]
pub(crate) struct Watch {
    entry: u64,
    used_at_entry: u64,
    overlaps_at_entry: u32,
    /// The watched calls on its device that enclose it, and itself.
    pub depth: u32,
}

/// The calls from one entry up to the next group's, which share a peak.
struct Group {
    first_entry: u64,
    peak: u64,
    open_calls: usize,
}

impl Peaks {
    pub fn is_open(&self, watch: &Watch) -> bool {
        watch.entry >= self.first_valid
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

    /// Opens a call inside `enclosing` open ones, at a use that [`raise`](Self::raise) has been told of.
    #[inline]
    pub fn enter(&mut self, used: u64, enclosing: u32) -> Watch {
        let (entry, overlaps_at_entry) = (self.entries, self.overlaps);
        self.overlaps = self.overlaps.wrapping_add(u32::from(self.open_calls > enclosing as usize));
        self.entries += 1;
        self.open_calls += 1;
        self.groups.push(Group { first_entry: entry, peak: used, open_calls: 1 });
        Watch { entry, used_at_entry: used, overlaps_at_entry, depth: enclosing + 1 }
    }

    /// Closes a call that [`is_open`](Self::is_open).
    #[inline]
    pub fn exit(&mut self, watch: Watch, at_exit: u64, read_from: ReadFrom) -> MemoryUse {
        let began_before = |group: &Group| group.first_entry <= watch.entry;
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
        let overlapped = self.overlaps != watch.overlaps_at_entry;
        MemoryUse { at_entry: watch.used_at_entry, at_exit, peak, read_from, overlapped }
    }

    /// Drops the open calls, whose readings no longer compare with those to come.
    pub fn clear(&mut self) {
        *self = Self { entries: self.entries, first_valid: self.entries, ..Self::default() };
    }
}
