//! The attribute on an `impl` block hands itself down to each method, as that method's last
//! attribute.
//!
//! A method's own `#[gpu_timed]` then expands first, under whatever name or `cfg_attr`, and takes
//! the handed-down one over. Other macros on the block, such as `async_trait`, run before both.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::quote;
use syn::{Error, Result};

use crate::{
    function::keyword_position,
    options::{Key, Options},
    tokens::{self, as_group, is_punct, is_word},
};

/// The first token in the options of a handed-down attribute.
const MARK: &str = "__gpu_timed_impl";

pub fn expand(written: TokenStream, mut item: Vec<TokenTree>) -> Result<TokenStream> {
    let options: Options = syn::parse2(written.clone())?;
    if let Some(place) = options.place(Key::Name) {
        let message = "every method would get this name; put `#[gpu_timed(name = …)]` on one";
        return Err(Error::new(place, message));
    }
    if let Some(place) = options.skip {
        let message = "`skip` goes on a method; to skip the whole block, remove the attribute";
        return Err(Error::new(place, message));
    }
    let (runtime, mark) = (options.runtime(), quote::format_ident!("{MARK}"));
    let attribute = quote!(#[#runtime::gpu_timed(#mark #written)]);
    if let Some(TokenTree::Group(block)) = item.last_mut() {
        *block = tokens::refill(block, hand_down(block.stream(), &attribute));
    }
    Ok(item.into_iter().collect())
}

fn hand_down(items: TokenStream, attribute: &TokenStream) -> TokenStream {
    let tokens: Vec<TokenTree> = items.into_iter().collect();
    let (inner_attributes, items) = tokens.split_at(tokens::inner_attributes(&tokens));
    let mut output: TokenStream = inner_attributes.iter().cloned().collect();
    // A brace can also end a piece of a constant or a signature. No such piece looks like a `fn`.
    for piece in items.split_inclusive(ends_an_item) {
        let (attributes, rest) = piece.split_at(tokens::outer_attributes(piece));
        output.extend(attributes.iter().cloned());
        let rest = tokens::open(rest.iter().cloned().collect());
        let (attributes, rest) = rest.split_at(tokens::outer_attributes(&rest));
        output.extend(attributes.iter().cloned());
        match keyword_position(rest).filter(|&at| is_word(&rest[at], "fn")) {
            Some(at) => {
                if !rest[..at].iter().any(|qualifier| is_word(qualifier, "const")) {
                    output.extend([attribute.clone()]);
                }
                output.extend(rest.iter().cloned());
            }
            None => output.extend([tokens::rejoin(rest)]),
        }
    }
    output
}

fn ends_an_item(token: &TokenTree) -> bool {
    match as_group(token, Delimiter::None) {
        Some(fragment) => fragment.stream().into_iter().last().is_some_and(|t| ends_an_item(&t)),
        None => is_punct(token, ';') || as_group(token, Delimiter::Brace).is_some(),
    }
}

/// The block's options, if `options` are those of a handed-down attribute.
pub fn handed_down(options: TokenStream) -> Option<TokenStream> {
    let options: Vec<TokenTree> = options.into_iter().collect();
    let (first, rest) = options.split_first()?;
    is_word(first, MARK).then(|| rest.iter().cloned().collect())
}

/// Removes the handed-down attribute from a method, and returns the block's options.
pub fn take_handed_down(method: &mut Vec<TokenTree>) -> Option<TokenStream> {
    let (at, options) = (0..tokens::outer_attributes(method)).step_by(2).find_map(|at| {
        let last = as_group(&method[at + 1], Delimiter::Bracket)?.stream().into_iter().last()?;
        Some((at, handed_down(as_group(&last, Delimiter::Parenthesis)?.stream())?))
    })?;
    method.drain(at..at + 2);
    Some(options)
}
