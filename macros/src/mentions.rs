//! Which variables a piece of code may use, judged from its tokens alone.

use std::collections::HashSet;

use proc_macro2::{Ident, TokenStream, TokenTree};
use syn::{Lit, ext::IdentExt};

use crate::tokens::{is_joint, is_punct, is_word};

pub struct Mentions(HashSet<String>);

impl Mentions {
    pub fn of(code: TokenStream) -> Self {
        let mut mentions = Self(HashSet::new());
        mentions.scan(code);
        mentions
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    pub fn has_variable(&self, name: &Ident) -> bool {
        self.has(&name.unraw().to_string())
    }

    fn scan(&mut self, code: TokenStream) {
        let tokens: Vec<TokenTree> = code.into_iter().collect();
        for (at, token) in tokens.iter().enumerate() {
            match token {
                TokenTree::Group(group) => self.scan(group.stream()),
                TokenTree::Ident(name) if may_be_a_use(&tokens[..at], &tokens[at + 1..]) => {
                    self.0.insert(name.unraw().to_string());
                }
                TokenTree::Literal(literal) => {
                    if let Lit::Str(text) = Lit::new(literal.clone()) {
                        self.0.extend(format_arguments(&text.value()).map(str::to_owned));
                    }
                }
                _ => {}
            }
        }
    }
}

/// False for a field, a method, a part of a path, a lifetime and a new variable.
fn may_be_a_use(before: &[TokenTree], after: &[TokenTree]) -> bool {
    let is_something_else = match before {
        [.., first, second] if is_joint(first, '.') && is_punct(second, '.') => false,
        [.., first, second] if is_joint(first, ':') && is_punct(second, ':') => true,
        [.., first, second] if is_word(first, "let") && is_word(second, "mut") => true,
        [.., last] => is_punct(last, '.') || is_punct(last, '\'') || is_word(last, "let"),
        [] => false,
    };
    !is_something_else && !after.first().is_some_and(|next| is_punct(next, ':'))
}

/// The names that `text` captures if it is a format string: `{name}` and `{:width$}`.
fn format_arguments(text: &str) -> impl Iterator<Item = &str> {
    let placeholders = text.split("{{").flat_map(|part| part.split('{').skip(1));
    placeholders.filter_map(|rest| rest.split_once('}')).flat_map(|(placeholder, _)| {
        let (name, format) = placeholder.split_once(':').unwrap_or((placeholder, ""));
        let counts = format.rsplit('$').skip(1).filter_map(|before| {
            let word = before.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next()?;
            Some(word.trim_start_matches('0'))
        });
        counts.chain([name.trim()])
    })
}

#[cfg(test)]
mod tests {
    use super::Mentions;

    fn mentions_x(code: &str) -> bool {
        Mentions::of(code.parse().unwrap()).has("x")
    }

    #[test]
    fn uses_are_found() {
        let uses = ["x", "f(&[x])", "0..x", "S { a: x }", "S { x }", "r#x", "let y = x;", "&mut x"];
        let formats = [r#""{x}""#, r#""{{{x:?}""#, r#""{:>0x$}""#, r#""{y:w$.x$}""#, r#"r"{x }""#];
        for code in uses.into_iter().chain(formats) {
            assert!(mentions_x(code), "{code}");
        }
    }

    #[test]
    fn namesakes_are_not_uses() {
        let code = ["a.x", "a.x()", "m::x", "x::f()", "S { x: 1 }", "let x = 1;", "let mut x;"];
        for code in code.into_iter().chain([r#""x""#, r#""{{x}}""#, r#""{:x}""#, "&'x T"]) {
            assert!(!mentions_x(code), "{code}");
        }
    }
}
