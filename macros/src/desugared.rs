//! What `async_trait` or `async_recursion` made of an `async fn`: a plain function whose body is
//! `Box::pin(async move { … })`.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::quote;
use syn::FnArg;

use crate::{
    function::Function,
    future,
    guard::Site,
    mentions::Mentions,
    parameter::{self, Binding},
    tokens::{self, as_group, is_word},
};

/// The function with its block timed. `None` for any other function, such as one whose author
/// returns a future by hand: that is timed while it builds the future.
pub fn expand(function: &Function, site: &Site<'_>) -> Option<TokenStream> {
    let body: Vec<TokenTree> = function.body.stream().into_iter().collect();
    let [path @ .., pin, call] = &body[..] else { return None };
    let call = as_group(call, Delimiter::Parenthesis)?;
    if !is_word(pin, "pin") || !is_only_a_path(function, path) {
        return None;
    }
    let call = tokens::refill(call, timed(function, site, &call.stream())?);
    Some(function.with_body(quote!(#(#path)* #pin #call)))
}

fn has_lifetime(function: &Function, name: &str) -> bool {
    function.signature.generics.lifetimes().any(|parameter| parameter.lifetime.ident == name)
}

/// `async_recursion` adds its lifetime only to a function that borrows or is generic.
fn has_a_macros_lifetime(function: &Function) -> bool {
    has_lifetime(function, "async_trait") || has_lifetime(function, "async_recursion")
}

/// Statements before the block would run untimed, so only the known macros may have any.
fn is_only_a_path(function: &Function, tokens: &[TokenTree]) -> bool {
    let is_part =
        |token: &TokenTree| matches!(token, TokenTree::Ident(_)) || tokens::is_punct(token, ':');
    has_a_macros_lifetime(function) || tokens.iter().all(is_part)
}

/// An async block that runs `block` under the span, if `block` is one that a macro wrote.
fn timed(function: &Function, site: &Site<'_>, block: &TokenStream) -> Option<TokenStream> {
    let tokens: Vec<TokenTree> = block.clone().into_iter().collect();
    let [keyword, capture, code] = &tokens[..] else { return None };
    tokens::as_block(code).filter(|_| is_word(keyword, "async") && is_word(capture, "move"))?;
    // A token that a macro made points at other text, such as the macro's attribute.
    let is_written = keyword.span().source_text().as_deref() == Some("async");
    if is_written && !has_a_macros_lifetime(function) {
        return None;
    }

    // Captures drop in the order of their first mention, should the future never be polled. Only
    // `async_trait` moves every argument into the block.
    let mentions = Mentions::of(block.clone());
    let is_owned = |p: &&FnArg| !matches!(p, FnArg::Typed(p) if parameter::is_reference(&p.ty));
    let is_captured = |binding: &Binding| {
        has_lifetime(function, "async_trait") || mentions.has_variable(&binding.name)
    };
    let owned = function.signature.inputs.iter().filter(is_owned).flat_map(parameter::bindings);
    let captures = owned
        .filter(is_captured)
        .map(|Binding { name, conditions }| quote!(#conditions let _ = &#name;));
    let probes = function.probed().iter().map(|binding| site.probe(binding)).collect();
    let run = future::run(site, &TokenStream::new(), &site.enter("Task", &probes), block);
    Some(quote!(async move { #(#captures)* #run }))
}
