//! Cutting and joining token streams without changing what they mean.
//!
//! A `macro_rules` fragment arrives as an invisible group. The compiler honours it only while the
//! stream that holds it is passed on whole: once that stream is taken apart, `$sum * 2` reads as
//! `1 + 1 * 2`. So streams are kept whole where they can be, and go through [`rejoin`] elsewhere.

use proc_macro2::{Delimiter, Group, Spacing, TokenStream, TokenTree};
use syn::{Expr, buffer::Cursor};

pub fn is_punct(token: &TokenTree, symbol: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == symbol)
}

/// Whether `token` is `symbol` as the first half of an operator such as `::`.
pub fn is_joint(token: &TokenTree, symbol: char) -> bool {
    matches!(token, TokenTree::Punct(p) if p.as_char() == symbol && p.spacing() == Spacing::Joint)
}

pub fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == word)
}

pub fn as_group(token: &TokenTree, delimiter: Delimiter) -> Option<&Group> {
    match token {
        TokenTree::Group(group) if group.delimiter() == delimiter => Some(group),
        _ => None,
    }
}

/// The top-level tokens, from inside the fragment if the stream is nothing else.
pub fn open(stream: TokenStream) -> Vec<TokenTree> {
    let tokens: Vec<TokenTree> = stream.into_iter().collect();
    match &tokens[..] {
        [TokenTree::Group(only)] if only.delimiter() == Delimiter::None => open(only.stream()),
        _ => tokens,
    }
}

/// The braces that `token` is, or holds as a `$body:block`.
pub fn as_block(token: &TokenTree) -> Option<Group> {
    match &open(token.clone().into())[..] {
        [only] => as_group(only, Delimiter::Brace).cloned(),
        _ => None,
    }
}

/// New contents in the delimiters of `group`, whose span decides the edition of a block.
pub fn refill(group: &Group, contents: TokenStream) -> Group {
    let mut refilled = Group::new(group.delimiter(), contents);
    refilled.set_span(group.span());
    refilled
}

/// Joins tokens again, with real parentheses around the fragments whose precedence matters.
pub fn rejoin(tokens: &[TokenTree]) -> TokenStream {
    tokens.iter().map(keep_precedence).collect()
}

fn keep_precedence(token: &TokenTree) -> TokenTree {
    let Some(fragment) = as_group(token, Delimiter::None) else { return token.clone() };
    let inner = open(fragment.stream());
    let contents = if inner.len() > 1 { rejoin(&inner) } else { return token.clone() };
    let delimiter = match syn::parse2(contents.clone()) {
        Ok(
            Expr::Binary(_)
            | Expr::Cast(_)
            | Expr::Closure(_)
            | Expr::Range(_)
            | Expr::RawAddr(_)
            | Expr::Reference(_)
            | Expr::Unary(_),
        ) => Delimiter::Parenthesis,
        _ => Delimiter::None,
    };
    Group::new(delimiter, contents).into()
}

/// The tokens that a parser passed over.
pub fn between(mut from: Cursor<'_>, to: Cursor<'_>) -> Vec<TokenTree> {
    let mut tokens = Vec::new();
    while from < to {
        let Some((token, next)) = from.token_tree() else { break };
        tokens.push(token);
        from = next;
    }
    tokens
}

/// How many tokens the outer attributes (`#[…]`) at the start take.
pub fn outer_attributes(tokens: &[TokenTree]) -> usize {
    let is_attribute = |pair: &&[TokenTree]| {
        is_punct(&pair[0], '#') && as_group(&pair[1], Delimiter::Bracket).is_some()
    };
    2 * tokens.chunks_exact(2).take_while(is_attribute).count()
}

/// How many tokens the inner attributes (`#![…]`) at the start take.
pub fn inner_attributes(tokens: &[TokenTree]) -> usize {
    let is_attribute = |three: &&[TokenTree]| is_punct(&three[0], '#') && is_punct(&three[1], '!');
    3 * tokens.chunks_exact(3).take_while(is_attribute).count()
}

/// The positions of the tokens of a signature that are outside all `<…>`.
pub fn outside_angles(tokens: &[TokenTree]) -> impl Iterator<Item = usize> {
    let mut depth = 0_usize;
    (0..tokens.len()).filter(move |&at| {
        if is_punct(&tokens[at], '<') {
            depth += 1;
        } else if is_punct(&tokens[at], '>') && !(at > 0 && is_joint(&tokens[at - 1], '-')) {
            depth = depth.saturating_sub(1);
        }
        depth == 0
    })
}
