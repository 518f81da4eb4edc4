//! The runtime's modules import in one direction only.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use proc_macro2::{TokenStream, TokenTree};

/// From the lowest up. A module imports only from the lines before its own.
const LAYERS: &[&[&str]] = &[
    &["sync"],
    &["os", "atomic_file", "mailbox", "memory_source"],
    &["report"],
    &["stats"],
    &["driver"],
    &["machine", "stream", "rank"],
    &["call", "config", "run_folder"],
    &["registry"],
    &["source"],
    &["record"],
    &["output"],
    &["span", "off"],
    &["control", "macros", "interop", "parent", "adapter"],
    &["toolkit", "private"],
    &["command"],
];

type ModulePath = Vec<String>;

fn source_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../runtime/src")
}

fn is_module(path: &[String]) -> bool {
    let file = source_folder().join(path.join("/"));
    file.is_dir() || file.with_extension("rs").is_file()
}

/// Every module with a file of its own, and that file's code without its unit tests.
fn modules(folder: &Path, path: &[String], found: &mut Vec<(ModulePath, TokenStream)>) {
    for file in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = file.file_stem().unwrap().to_str().unwrap().to_owned();
        let own = if name == "mod" { path.to_vec() } else { [path, &[name]].concat() };
        if file.is_dir() {
            modules(&file, &own, found);
        } else if file.extension().is_some_and(|ending| ending == "rs") {
            let text = fs::read_to_string(&file).unwrap();
            found.push((
                own,
                text.split("\n#[cfg(test)]\nmod tests").next().unwrap().parse().unwrap(),
            ));
        }
    }
}

/// Follows the `::` after `prefix`, into braces too, and adds each whole path.
fn follow(prefix: &[String], tokens: &[TokenTree], paths: &mut Vec<ModulePath>) {
    let (path, rest) = match tokens {
        [TokenTree::Ident(name), rest @ ..] if name == "super" => {
            (prefix[..prefix.len().saturating_sub(1)].to_vec(), rest)
        }
        [TokenTree::Ident(name), rest @ ..] if name == "crate" => (Vec::new(), rest),
        [TokenTree::Ident(name), rest @ ..] => ([prefix, &[name.to_string()]].concat(), rest),
        [TokenTree::Group(list), ..] => {
            let list: Vec<TokenTree> = list.stream().into_iter().collect();
            let items = list.split(|token| token.to_string() == ",");
            return items.for_each(|item| follow(prefix, item, paths));
        }
        _ => return,
    };
    match rest {
        [a, b, rest @ ..] if format!("{a}{b}") == "::" => follow(&path, rest, paths),
        _ => paths.push(path),
    }
}

/// The paths in `code` that start with `crate` or `super`.
fn imports(module: &[String], code: TokenStream, paths: &mut Vec<ModulePath>) {
    let tokens: Vec<TokenTree> = code.into_iter().collect();
    let before = |at: usize, back: usize| at.checked_sub(back).map(|at| tokens[at].to_string());
    for (at, token) in tokens.iter().enumerate() {
        match token {
            TokenTree::Group(body) if before(at, 2).as_deref() == Some("mod") => {
                imports(&[module, &[before(at, 1).unwrap()]].concat(), body.stream(), paths);
            }
            TokenTree::Group(group) => imports(module, group.stream(), paths),
            TokenTree::Ident(name) if name == "crate" || name == "super" => {
                let starts_a_path = tokens.get(at + 1).is_some_and(|next| next.to_string() == ":");
                if starts_a_path && !matches!(before(at, 1).as_deref(), Some("$" | ":")) {
                    follow(module, &tokens[at..], paths);
                }
            }
            _ => {}
        }
    }
}

/// Each module, with each path that it imports. A name that the crate's root re-exports is traced
/// to its module.
fn edges() -> Vec<(ModulePath, ModulePath)> {
    let mut found = Vec::new();
    modules(&source_folder(), &[], &mut found);
    let mut exported = Vec::new();
    let root = fs::read_to_string(source_folder().join("lib.rs")).unwrap();
    for statement in root.split("\npub use ").skip(1).map(|rest| rest.split(';').next().unwrap()) {
        follow(&[], &Vec::from_iter(statement.parse::<TokenStream>().unwrap()), &mut exported);
    }
    let mut edges = Vec::new();
    for (module, code) in found.into_iter().filter(|(path, _)| !["lib", "bin"].contains(&&*path[0]))
    {
        let mut paths = Vec::new();
        imports(&module, code, &mut paths);
        for path in paths {
            let origin = exported.iter().find(|origin| origin.last() == path.first());
            let path = origin.filter(|_| !is_module(&path[..1])).unwrap_or(&path);
            edges.push((module.clone(), path.clone()));
        }
    }
    assert!(edges.len() > 500, "only {} imports were found", edges.len());
    edges
}

#[test]
fn each_layer_imports_only_from_those_below_it() {
    let height = |name: &str| {
        let height = LAYERS.iter().position(|layer| layer.contains(&name));
        height.unwrap_or_else(|| panic!("give `{name}` its place in LAYERS"))
    };
    let mut upward = edges();
    upward.retain(|(from, to)| from[0] != to[0] && height(&from[0]) <= height(&to[0]));
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn the_modules_of_a_folder_form_no_cycle() {
    let mut siblings: BTreeMap<ModulePath, BTreeSet<ModulePath>> = BTreeMap::new();
    for (from, to) in edges() {
        let depth = from.iter().zip(&to).take_while(|(a, b)| a == b).count() + 1;
        if let (Some(from), Some(to)) = (from.get(..depth), to.get(..depth)) {
            siblings.entry(from.to_vec()).or_default().insert(to.to_vec());
        }
    }
    // Taking away the modules that import nothing, again and again, leaves only the cycles.
    while let Some(leaf) = siblings
        .iter()
        .find(|(_, imported)| !imported.iter().any(|module| siblings.contains_key(module)))
        .map(|(leaf, _)| leaf.clone())
    {
        siblings.remove(&leaf);
    }
    assert!(siblings.is_empty(), "{:#?}", Vec::from_iter(siblings.keys().map(|it| it.join("/"))));
}
