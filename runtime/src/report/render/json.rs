//! Writes JSON, for the report and for the timeline.

use std::io;

use serde::Serialize;
use serde_json::ser::Formatter;

use super::escape::is_unprintable;

/// JSON with a line for each top-level field and each of its items: readable, and small even with
/// histograms in it.
pub(super) fn to_lines(value: &impl Serialize) -> String {
    let mut bytes: Vec<u8> = Vec::new();
    // Writing to memory cannot fail, and every key in the model is a string.
    let _ = write_lines(value, &mut bytes);
    String::from_utf8_lossy(&bytes).into_owned()
}

pub(super) fn write_lines(value: &impl Serialize, mut out: impl io::Write) -> io::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut out, Lines::default()))?;
    out.write_all(b"\n")
}

#[derive(Default)]
struct Lines {
    depth: usize,
    has_items: bool,
}

impl Lines {
    const DEEPEST_BROKEN: usize = 2;

    fn open<W: ?Sized + io::Write>(&mut self, out: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.depth += 1;
        self.has_items = false;
        out.write_all(bracket)
    }

    fn item<W: ?Sized + io::Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.has_items = true;
        out.write_all(if first { b"" } else { b"," })?;
        if self.depth <= Self::DEEPEST_BROKEN {
            write!(out, "\n{:1$}", "", 2 * self.depth)?;
        }
        Ok(())
    }

    fn close<W: ?Sized + io::Write>(&mut self, out: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.depth -= 1;
        if self.has_items && self.depth < Self::DEEPEST_BROKEN {
            write!(out, "\n{:1$}", "", 2 * self.depth)?;
        }
        self.has_items = true;
        out.write_all(bracket)
    }
}

impl Formatter for Lines {
    fn begin_array<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"[")
    }

    fn begin_array_value<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        self.item(out, first)
    }

    fn end_array<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"]")
    }

    fn begin_object<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"{")
    }

    fn begin_object_key<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        self.item(out, first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(if self.depth <= Self::DEEPEST_BROKEN { b": " } else { b":" })
    }

    fn end_object<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"}")
    }

    /// JSON lets some characters through that a terminal acts on.
    fn write_string_fragment<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if !text.contains(is_unprintable) {
            return out.write_all(text.as_bytes());
        }
        text.chars().try_for_each(|character| match is_unprintable(character) {
            true => write!(out, "\\u{:04x}", u32::from(character)),
            false => write!(out, "{character}"),
        })
    }
}
