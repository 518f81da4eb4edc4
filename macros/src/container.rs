//! The attribute on an `impl` block or an inline `mod` hands itself down to each item inside, as
//! that item's last attribute.
//!
//! An item's own `#[gpu_timed]` then expands first, under whatever name or `cfg_attr`, and takes
//! the handed-down one over. Other macros on the container, such as `async_trait`, run before both.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::{format_ident, quote};
use syn::{Error, Result};

use crate::{
    function::keyword_position,
    options::{Key, Options},
    tokens::{self, as_group, is_punct, is_word},
};

/// The first token in the options of a handed-down attribute.
const MARK: &str = "__gpu_timed_inherited";

/// The container's options, if `options` are those of a handed-down attribute.
pub fn handed_down(options: TokenStream) -> Option<TokenStream> {
    let options: Vec<TokenTree> = options.into_iter().collect();
    let (first, rest) = options.split_first()?;
    is_word(first, MARK).then(|| rest.iter().cloned().collect())
}

/// Removes the handed-down attribute from an item, and returns the container's options.
pub fn take_handed_down(item: &mut Vec<TokenTree>) -> Option<TokenStream> {
    let (at, options) = (0..tokens::outer_attributes(item)).step_by(2).find_map(|at| {
        let last = as_group(&item[at + 1], Delimiter::Bracket)?.stream().into_iter().last()?;
        Some((at, handed_down(as_group(&last, Delimiter::Parenthesis)?.stream())?))
    })?;
    item.drain(at..at + 2);
    Some(options)
}

pub fn expand(
    mut options: Options,
    inherited: Option<TokenStream>,
    mut item: Vec<TokenTree>,
) -> Result<TokenStream> {
    if let Some(place) = options.place(Key::Name) {
        let message = "every function would get this name; put `#[gpu_timed(name = …)]` on one";
        return Err(Error::new(place, message));
    }
    match (options.skip, inherited) {
        (Some(_), Some(_)) => return Ok(item.into_iter().collect()),
        (Some(place), None) => {
            let message = "`skip` goes on an item inside an annotated `impl` or `mod`; to skip \
                           all of this one, remove the attribute";
            return Err(Error::new(place, message));
        }
        (None, Some(inherited)) => options.inherit(syn::parse2(inherited)?, true),
        (None, None) => {}
    }
    let Some(block) = item.last().and_then(tokens::as_block) else {
        let message = "the attribute cannot see into another file; put it on the items there";
        return Err(Error::new(item[item.len() - 1].span(), message));
    };
    item.pop();
    item.push(tokens::refill(&block, hand_down(block.stream(), &options)).into());
    Ok(item.into_iter().collect())
}

fn hand_down(items: TokenStream, options: &Options) -> TokenStream {
    let runtime = options.runtime();
    let mark = format_ident!("{MARK}");
    let attribute = quote!(#[#runtime::gpu_timed(#mark #options)]);
    let tokens: Vec<TokenTree> = items.into_iter().collect();
    let (inner_attributes, items) = tokens.split_at(tokens::inner_attributes(&tokens));
    let mut output: TokenStream = inner_attributes.iter().cloned().collect();
    // A brace can also end a piece of a constant or a signature. No such piece looks like an item.
    for piece in items.split_inclusive(ends_an_item) {
        let (outside, rest) = piece.split_at(tokens::outer_attributes(piece));
        let rest = tokens::open(rest.iter().cloned().collect());
        let (inside, rest) = rest.split_at(tokens::outer_attributes(&rest));
        let attributes = [outside, inside].concat();
        let is_timed = takes_the_attribute(rest) && !attributes.iter().any(is_naked);
        output.extend(attributes);
        if is_timed {
            output.extend([attribute.clone()]);
            output.extend(rest.iter().cloned());
        } else {
            output.extend([tokens::rejoin(rest)]);
        }
    }
    output
}

/// Whether an item is a function that is not `const`, an `impl` block or an inline `mod`.
fn takes_the_attribute(item: &[TokenTree]) -> bool {
    let Some(at) = keyword_position(item) else { return false };
    let is_const = item[..at].iter().any(|qualifier| is_word(qualifier, "const"));
    let is_inline = !item.last().is_some_and(|last| is_punct(last, ';'));
    (is_word(&item[at], "fn") && !is_const)
        || is_word(&item[at], "impl")
        || (is_word(&item[at], "mod") && is_inline)
}

/// Whether these are the brackets of `#[unsafe(naked)]`, which allows no statement in the body.
fn is_naked(token: &TokenTree) -> bool {
    let Some(attribute) = as_group(token, Delimiter::Bracket) else { return false };
    let last = attribute.stream().into_iter().last();
    let inner = last.as_ref().and_then(|last| as_group(last, Delimiter::Parenthesis));
    inner.is_some_and(|inner| inner.stream().to_string() == "naked")
}

fn ends_an_item(token: &TokenTree) -> bool {
    match as_group(token, Delimiter::None) {
        Some(fragment) => fragment.stream().into_iter().last().is_some_and(|t| ends_an_item(&t)),
        None => is_punct(token, ';') || as_group(token, Delimiter::Brace).is_some(),
    }
}
