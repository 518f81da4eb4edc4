//! Takes from a table's names the module path that they share.

use std::collections::{BTreeMap, BTreeSet};

use super::sheet::Name;

/// Shortens the names of each crate by the modules that hold them all, and returns those paths.
/// It changes nothing if two names would then look alike.
pub(super) fn strip(names: &mut [Name]) -> Vec<String> {
    let distinct = BTreeSet::from_iter(names.iter().map(|name| name.name.clone()));
    let mut crates: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for name in &distinct {
        modules(name).take(1).for_each(|first| crates.entry(first).or_default().push(name));
    }
    let shared = crates.values().filter(|names| names.len() > 1 || distinct.len() == 1);
    let paths = Vec::from_iter(shared.map(|names| shared_path(names)));
    let shorten = |name: &str| {
        paths.iter().find_map(|path| name.strip_prefix(path)).unwrap_or(name).to_owned()
    };
    if BTreeSet::from_iter(distinct.iter().map(|name| shorten(name))).len() < distinct.len() {
        return Vec::new();
    }
    names.iter_mut().for_each(|name| name.name = shorten(&name.name));
    paths
}

fn shared_path(names: &[&str]) -> String {
    let in_common =
        |name: &&str| modules(name).zip(modules(names[0])).take_while(|(a, b)| a == b).count();
    modules(names[0]).take(names.iter().map(in_common).min().unwrap_or(0)).collect()
}

/// The modules that a name starts with, each with its `::`. A type ends them.
fn modules(name: &str) -> impl Iterator<Item = &str> {
    let is_module = |segment: &&str| {
        let is_part = |it: char| it == '_' || it.is_numeric() || it.is_lowercase();
        segment.strip_suffix("::").is_some_and(|module| module.chars().all(is_part))
    };
    name.split_inclusive("::").take_while(is_module)
}
