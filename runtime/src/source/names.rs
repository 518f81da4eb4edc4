//! Numbers and demangles the kernels' names. A program that compiles kernels can make any number.

use std::{
    fmt,
    hash::BuildHasher,
    sync::{Arc, LazyLock, mpsc},
    thread,
};

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{
    config::{Glob, config},
    stats::NameId,
    sync::{LOCK_LIMIT, Mutex, MutexGuard, lock_within},
};

const MOST_NAMES: usize = 4_096;
/// A template's name can run to many kilobytes.
const MOST_BYTES: usize = 2_048;
/// The demangler recurses about eight times for each level of a template. The first limit is safe on
/// any thread, and the second needs this stack in a debug build.
const SHALLOW: u32 = 96;
const DEEP: u32 = 1_024;
const DEEP_STACK_BYTES: usize = 32 << 20;

/// The kernels that wait for other ranks: those of NCCL, NVSHMEM and DeepEP, and the all-reduce that vLLM
/// and SGLang have of their own.
const COLLECTIVES: [&str; 6] = [
    "nccl*",
    "nvshmem*",
    "deep_ep::intranode*",
    "deep_ep::internode*",
    "vllm::cross_device_reduce*",
    "sglang::cross_device_reduce*",
];

#[derive(Default)]
pub(crate) struct Names {
    ids: FxHashMap<Box<[u8]>, (NameId, bool)>,
    pub texts: Vec<Arc<str>>,
}

/// No launch takes this lock.
pub(crate) fn names() -> Option<MutexGuard<'static, Names>> {
    static NAMES: LazyLock<Mutex<Names>> = LazyLock::new(Mutex::default);
    lock_within(&NAMES, LOCK_LIMIT)
}

impl Names {
    /// Numbers a name, and says whether its kernel is a collective.
    pub fn id(&mut self, mangled: &[u8]) -> (NameId, bool) {
        if let Some(&known) = self.ids.get(mangled) {
            return known;
        }
        if self.texts.len() == MOST_NAMES {
            return (NameId::OTHERS, communicates(&String::from_utf8_lossy(mangled)));
        }
        let text = demangle(mangled);
        let id = (NameId(self.texts.len() as u16), communicates(&text));
        self.texts.push(text.into());
        self.ids.insert(mangled.into(), id);
        id
    }
}

/// A glob is held against the whole name, and against the name without its type and arguments.
fn communicates(name: &str) -> bool {
    let is_mangling = |it: char| name.starts_with("_Z") && "_ZNL0123456789".contains(it);
    let bare = name.trim_start_matches(is_mangling).trim_start_matches("void ");
    let bare = bare.split(['<', '(']).next().unwrap_or(bare);
    static KNOWN: LazyLock<[Glob; 6]> = LazyLock::new(|| COLLECTIVES.map(Glob::new));
    KNOWN.iter().chain(&config().communication).any(|glob| glob.matches(bare) || glob.matches(name))
}

fn demangle(mangled: &[u8]) -> String {
    // Without the prefix, a C name such as `f` would be read as the type `float`.
    let demangled = mangled
        .starts_with(b"_Z")
        .then(|| demangle_within(mangled, SHALLOW).or_else(|| demangle_deep(mangled)));
    let name = demangled.flatten().unwrap_or_else(|| {
        let mut name = Bounded::default();
        let _ = fmt::Write::write_str(&mut name, &String::from_utf8_lossy(mangled));
        name
    });
    match name {
        // Names that differ only in what was cut must stay apart.
        Bounded { text, is_cut: true } => {
            format!("{text}#{:08x}", FxBuildHasher.hash_one(mangled) as u32)
        }
        Bounded { text, .. } if text.is_empty() => "(unnamed kernel)".to_owned(),
        Bounded { text, .. } => text,
    }
}

fn demangle_within(mangled: &[u8], depth: u32) -> Option<Bounded> {
    let symbol = Symbol::new_with_options(mangled, &ParseOptions::default().recursion_limit(depth));
    let (mut name, options) = (Bounded::default(), DemangleOptions::new().recursion_limit(depth));
    (symbol.ok()?.structured_demangle(&mut name, &options).is_ok() || name.is_cut).then_some(name)
}

/// Records are read on the threads of CUPTI and of the program, whose stacks may be small.
fn demangle_deep(mangled: &[u8]) -> Option<Bounded> {
    let (mangled, (answer, answered)) = (mangled.to_vec(), mpsc::channel());
    // `std::thread` will do: in this mode the library is never unloaded.
    let demangler = thread::Builder::new().stack_size(DEEP_STACK_BYTES);
    demangler.spawn(move || answer.send(demangle_within(&mangled, DEEP)).is_ok()).ok()?;
    answered.recv_timeout(LOCK_LIMIT / 2).ok()?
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
