//! Kernels' demangled names, cut down to what tells each from the others.

use std::collections::{BTreeMap, BTreeSet, HashMap};

/// A name of at most `most` characters for each of `names`. Those that differ still do.
pub(crate) fn shorten<'a>(
    names: impl IntoIterator<Item = &'a str>,
    most: usize,
) -> HashMap<&'a str, String> {
    let mut alike: BTreeMap<String, Vec<(&str, String)>> = BTreeMap::new();
    for name in BTreeSet::from_iter(names) {
        let plain = without_return_type(&name.replace("(anonymous namespace)::", "")).to_owned();
        alike.entry(cut(without_parameters(&plain), most)).or_default().push((name, plain));
    }
    let mut short: HashMap<&str, String> = HashMap::new();
    let mut uses: HashMap<String, usize> = HashMap::new();
    for (start, group) in &alike {
        let plain = Vec::from_iter(group.iter().map(|(_, plain)| plain.as_str()));
        for ((name, plain), words) in group.iter().zip(telling_words(&plain)) {
            let detail = cut(&words.join("…"), most * 2 / 3);
            let room = most - detail.chars().count();
            let mut text = match plain.chars().count() <= most {
                _ if group.len() == 1 => start.clone(),
                true => plain.clone(),
                false => cut(plain, room) + &detail,
            };
            // Names can differ in more places than there is room to show.
            if let number @ 2.. = *uses.entry(text.clone()).and_modify(|it| *it += 1).or_insert(1) {
                let number = format!(" #{number}");
                text = cut(&text, most.saturating_sub(number.len())) + &number;
            }
            short.insert(name, text);
        }
    }
    short
}

/// For each name, the words at which it parts from the others.
fn telling_words<'a>(names: &[&'a str]) -> Vec<Vec<&'a str>> {
    let is_gap = |character: char| "<>(),:_ ".contains(character);
    let words = |name: &&'a str| Vec::from_iter(name.split(is_gap).filter(|word| !word.is_empty()));
    let words = Vec::from_iter(names.iter().map(words));
    let mut telling: Vec<Vec<&str>> = vec![Vec::new(); names.len()];
    // Groups of names that agree up to a word.
    let mut groups: Vec<(Vec<usize>, usize)> = vec![((0..names.len()).collect(), 0)];
    while let Some((group, at)) = groups.pop() {
        let mut parts: BTreeMap<Option<&str>, Vec<usize>> = BTreeMap::new();
        for name in group {
            parts.entry(words[name].get(at).copied()).or_default().push(name);
        }
        let do_differ = parts.len() > 1;
        for (word, part) in parts.into_iter().filter_map(|(word, part)| Some((word?, part))) {
            for &name in part.iter().filter(|_| do_differ) {
                telling[name].push(word);
            }
            groups.extend((part.len() > 1).then_some((part, at + 1)));
        }
    }
    telling
}

pub(crate) fn cut(text: &str, most: usize) -> String {
    match text.chars().count() > most {
        true => text.chars().take(most.saturating_sub(1)).chain(['…']).collect(),
        false => text.to_owned(),
    }
}

/// A return type ends at the last space outside all brackets that a function's name follows.
fn without_return_type(name: &str) -> &str {
    let (mut depth, mut start) = (0_usize, 0);
    for (at, character) in name.char_indices() {
        match character {
            '<' | '(' | '[' | '{' => depth += 1,
            '>' | ')' | ']' | '}' => depth = depth.saturating_sub(1),
            ' ' if depth == 0 && name[at + 1..].find(['<', '(']) > Some(0) => start = at + 1,
            _ => {}
        }
    }
    &name[start..]
}

/// Parentheses also occur in template arguments, so it looks for the pair that ends the name.
fn without_parameters(name: &str) -> &str {
    let mut depth: usize = 0;
    for (at, character) in name.char_indices().rev() {
        match character {
            ')' => depth += 1,
            '(' if depth == 1 && at > 0 => return &name[..at],
            '(' if depth > 0 => depth -= 1,
            _ if depth == 0 => break,
            _ => {}
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::shorten;

    #[test]
    fn the_template_arguments_stay_and_the_parameters_go() {
        for (name, expected) in [
            ("void gemm<(Op)1, 8>(float const*, void (*)(int))", "gemm<(Op)1, 8>"),
            ("at::(anonymous namespace)::fill(int)", "at::fill"),
            ("(other kernels)", "(other kernels)"),
            ("exactly_twenty_chars", "exactly_twenty_chars"),
            ("größer_als_zwanzig_zeichen", "größer_als_zwanzig_…"),
        ] {
            assert_eq!(shorten([name], 20)[name], expected);
        }
    }
}
