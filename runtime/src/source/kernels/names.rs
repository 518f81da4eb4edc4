//! Numbers and demangles the kernels' names. A program that compiles kernels can make any number.

use std::{fmt, sync::Arc};

use rustc_hash::FxHashMap;

const MOST_NAMES: usize = 4_096;
/// A template's name can run to many kilobytes.
const MOST_BYTES: usize = 2_048;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct NameId(u32);

impl NameId {
    /// Stands for the kernels that a table has no room for.
    pub const OTHERS: Self = Self(u32::MAX);
}

#[derive(Default)]
pub(super) struct Names {
    ids: FxHashMap<Box<[u8]>, NameId>,
    texts: Vec<Arc<str>>,
}

impl Names {
    pub fn id(&mut self, mangled: &[u8]) -> NameId {
        if let Some(&id) = self.ids.get(mangled) {
            return id;
        }
        if self.texts.len() == MOST_NAMES {
            return NameId::OTHERS;
        }
        let id = NameId(self.texts.len() as u32);
        self.texts.push(demangle(mangled).into());
        self.ids.insert(mangled.into(), id);
        id
    }

    pub fn text(&self, id: NameId) -> Arc<str> {
        self.texts.get(id.0 as usize).cloned().unwrap_or_else(|| "(other kernels)".into())
    }
}

fn demangle(mangled: &[u8]) -> String {
    let mut text = Bounded::default();
    // Without the prefix, a C name such as `f` would be read as the type `float`.
    let symbol = mangled.starts_with(b"_Z").then(|| cpp_demangle::Symbol::new(mangled).ok());
    let is_demangled = symbol.flatten().is_some_and(|symbol| {
        symbol.structured_demangle(&mut text, &Default::default()).is_ok() || text.is_cut
    });
    if !is_demangled {
        text = Bounded::default();
        let _ = fmt::Write::write_str(&mut text, &String::from_utf8_lossy(mangled));
    }
    if text.text.is_empty() { "(unnamed kernel)".to_owned() } else { text.text }
}

/// Text that ends in `…` once it is too long, and then refuses more.
#[derive(Default)]
struct Bounded {
    text: String,
    is_cut: bool,
}

impl fmt::Write for Bounded {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        for character in more.chars() {
            if self.is_cut {
                return Err(fmt::Error);
            }
            self.is_cut = self.text.len() >= MOST_BYTES;
            self.text.push(if self.is_cut { '…' } else { character });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mangled_names_are_demangled_and_none_is_too_long() {
        assert_eq!(demangle(b"_Z4gemmIfLi128EEvPKT_"), "void gemm<float, 128>(float const*)");
        for name in ["f", "badd_f32", "_Znonsense"] {
            assert_eq!(demangle(name.as_bytes()), name);
        }
        let long = demangle(format!("_Z5000{}v", "x".repeat(5_000)).as_bytes());
        assert_eq!(long, "x".repeat(MOST_BYTES) + "…");
    }
}
