//! A site's labels: a bounded table that is read without a lock or an allocation.

use std::{
    fmt::{self, Display, Write},
    hash::BuildHasher,
    sync::OnceLock,
};

use rustc_hash::FxBuildHasher;

use crate::sync::{Mutex, lock};

pub(crate) const MAX_LABELS: usize = 256;
pub(crate) const OTHER_LABEL: &str = "(other)";
/// Half empty at most, so that probes are short and always end.
const CELLS: usize = 2 * MAX_LABELS;
const MAX_BYTES: usize = 256;
const CUT_MARK: &str = "…";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LabelId(pub u16);

impl LabelId {
    pub const NONE: Self = Self(u16::MAX);
    /// Shared by the labels that came after the table was full.
    pub const OTHER: Self = Self(u16::MAX - 1);
}

pub(crate) struct Labels {
    cells: OnceLock<Box<[OnceLock<Box<str>>]>>,
    count: Mutex<usize>,
    full: OnceLock<()>,
}

impl Labels {
    pub const fn new() -> Self {
        Self { cells: OnceLock::new(), count: Mutex::new(0), full: OnceLock::new() }
    }

    pub fn id(&self, label: &LabelText) -> LabelId {
        let cells = self.cells.get_or_init(|| (0..CELLS).map(|_| OnceLock::new()).collect());
        let text = label.bytes();
        let mut index = FxBuildHasher.hash_one(text) as usize % CELLS;
        // Read before the cells, so that no label that got a cell can be missed.
        let was_full = self.full.get().is_some();
        loop {
            match cells[index].get() {
                Some(known) if known.as_bytes() == text => return LabelId(index as u16),
                Some(_) => index = (index + 1) % CELLS,
                None if was_full || !self.fill(&cells[index], text) => return LabelId::OTHER,
                None => {}
            }
        }
    }

    /// Whether the cell now holds a label: this one, or that of a thread that came first.
    #[cold]
    fn fill(&self, cell: &OnceLock<Box<str>>, text: &[u8]) -> bool {
        let mut count = lock(&self.count);
        if *count < MAX_LABELS && cell.set(String::from_utf8_lossy(text).into()).is_ok() {
            *count += 1;
        }
        if *count == MAX_LABELS {
            let _ = self.full.set(());
        }
        cell.get().is_some()
    }

    pub fn text(&self, id: LabelId) -> Option<&str> {
        if id == LabelId::OTHER {
            return Some(OTHER_LABEL);
        }
        Some(self.cells.get()?.get(usize::from(id.0))?.get()?)
    }
}

/// A label formatted on the stack, and cut if it is too long.
pub(crate) struct LabelText {
    buffer: [u8; MAX_BYTES + CUT_MARK.len()],
    length: usize,
    cut: bool,
}

impl LabelText {
    /// Lends the text rather than returning it, which would copy the whole buffer.
    #[inline]
    pub fn with<T>(label: &dyn Display, use_text: impl FnOnce(&Self) -> T) -> T {
        let mut text = Self { buffer: [0; MAX_BYTES + CUT_MARK.len()], length: 0, cut: false };
        // What a failing `Display` wrote so far is still the best label to be had.
        let _ = text.write_fmt(format_args!("{label}"));
        use_text(&text)
    }

    fn bytes(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    fn push(&mut self, text: &str) {
        self.buffer[self.length..][..text.len()].copy_from_slice(text.as_bytes());
        self.length += text.len();
    }
}

impl Write for LabelText {
    /// Never fails, since some `Display`s unwrap their writes.
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.cut {
            return Ok(());
        }
        let room = MAX_BYTES - self.length;
        if text.len() <= room {
            self.push(text);
        } else {
            self.push((0..=room).rev().find_map(|end| text.get(..end)).unwrap_or_default());
            self.push(CUT_MARK);
            self.cut = true;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_256_labels_keep_their_rows_on_every_thread() {
        let labels = Labels::new();
        let ids =
            || (0..1000).map(|n| LabelText::with(&n, |text| labels.id(text))).collect::<Vec<_>>();
        let [a, b] =
            std::thread::scope(|s| [s.spawn(ids), s.spawn(ids)].map(|t| t.join().unwrap()));
        assert_eq!(a, b);
        for (n, id) in a.into_iter().enumerate() {
            let expected = if n < 256 { n.to_string() } else { "(other)".into() };
            assert_eq!(labels.text(id), Some(expected.as_str()));
        }
        assert_eq!(labels.text(LabelId::NONE), None);
    }

    #[test]
    fn a_long_label_is_cut_between_characters() {
        let (long, labels) = ("層".repeat(100), Labels::new());
        let id = LabelText::with(&format_args!("{long}{long}"), |text| labels.id(text));
        assert_eq!(labels.text(id).unwrap(), "層".repeat(85) + "…");
    }
}
