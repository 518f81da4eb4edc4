//! The manual's links lead somewhere, and the guides' code is that of the examples.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

#[derive(Default)]
struct Page {
    links: Vec<String>,
    anchors: BTreeSet<String>,
    rust: Vec<String>,
}

impl Page {
    fn read(path: &Path) -> Self {
        let text = fs::read_to_string(path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        let (mut page, mut inside) = (Self::default(), String::new());
        let mut is_rust = false;
        for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.extend((!dest_url.contains("://")).then(|| dest_url.to_string()));
                }
                Event::Start(Tag::Heading { .. }) => inside.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    is_rust = kind == CodeBlockKind::Fenced("rust".into());
                    inside.clear();
                }
                Event::Text(text) | Event::Code(text) => inside += &text,
                Event::End(TagEnd::Heading(_)) => drop(page.anchors.insert(anchor(&inside))),
                Event::End(TagEnd::CodeBlock) if is_rust => page.rust.push(inside.clone()),
                _ => {}
            }
        }
        page
    }
}

/// As GitHub makes it.
fn anchor(heading: &str) -> String {
    let is_kept = |it: &char| it.is_alphanumeric() || "-_".contains(*it);
    heading.to_lowercase().replace(' ', "-").chars().filter(is_kept).collect()
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn pages(folders: &[&str]) -> Vec<PathBuf> {
    let entries = folders.iter().flat_map(|folder| root().join(folder).read_dir().unwrap());
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

#[test]
fn every_link_leads_somewhere_and_every_page_is_linked() {
    let all = pages(&["", "docs", "docs/reference", "docs/contributing"]);
    let mut unlinked = BTreeSet::from_iter(all.iter().map(|path| path.canonicalize().unwrap()));
    let mut broken = Vec::new();
    for path in &all {
        for link in Page::read(path).links {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            match target.canonicalize() {
                Ok(target) if anchor.is_empty() || Page::read(&target).anchors.contains(anchor) => {
                    unlinked.retain(|it| file.is_empty() || *it != target);
                }
                _ => broken.push(format!("{}: {link}", path.display())),
            }
        }
    }
    assert!(
        broken.is_empty() && unlinked.is_empty(),
        "broken: {broken:#?}, unlinked: {unlinked:?}"
    );
}

#[test]
fn a_guides_code_is_in_the_example_that_it_links_to() {
    let mut blocks = 0;
    for path in pages(&["docs"]).into_iter().chain([root().join("README.md")]) {
        let page = Page::read(&path);
        let examples = page.links.iter().filter(|link| link.ends_with(".rs"));
        let source = String::from_iter(
            examples.map(|link| fs::read_to_string(path.with_file_name(link)).unwrap()),
        );
        let tight = |code: &str| String::from_iter(code.split_whitespace());
        // An empty line may stand for code that is left out.
        for piece in page.rust.iter().flat_map(|block| block.split("\n\n")) {
            assert!(tight(&source).contains(&tight(piece)), "{}:\n{piece}", path.display());
        }
        blocks += page.rust.len();
    }
    assert!(blocks >= 7, "only {blocks} blocks were found");
}
