//! `#[gpu_timed]`: finds out what it is on, and falls back to the bare item on an error.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::quote;
use syn::{Error, Result};

use crate::{
    Mode,
    function::{self, Function},
    future,
    guard::{self, Site},
    impl_block,
    options::Options,
    tokens::{self, is_word},
};

pub fn expand(options: TokenStream, item: TokenStream, mode: Mode) -> TokenStream {
    try_expand(options, item.clone(), mode).unwrap_or_else(|error| {
        // With the item still there, the error is the only one, and an editor keeps working.
        let error = error.into_compile_error();
        quote!(#error #item)
    })
}

fn try_expand(options: TokenStream, item: TokenStream, mode: Mode) -> Result<TokenStream> {
    let item = tokens::open(item);
    match function::keyword_position(&item).map(|at| &item[at]) {
        Some(keyword) if is_word(keyword, "fn") => on_function(options, item, mode),
        Some(keyword) if is_word(keyword, "impl") => impl_block::expand(options, item),
        other => Err(not_a_function(other)),
    }
}

fn not_a_function(keyword: Option<&TokenTree>) -> Error {
    let advice = match keyword {
        Some(word) if is_word(word, "trait") => "its default methods, or to its `impl` blocks",
        Some(word) if is_word(word, "mod") => "the functions inside",
        Some(word) if is_word(word, "struct") || is_word(word, "enum") => "this type's `impl`",
        _ => "one, or time a block with `let _span = span!(\"name\");`",
    };
    let message = format!("`#[gpu_timed]` goes on a `fn` or an `impl` block; move it to {advice}");
    Error::new(keyword.map_or_else(Span::call_site, TokenTree::span), message)
}

fn on_function(options: TokenStream, mut item: Vec<TokenTree>, mode: Mode) -> Result<TokenStream> {
    let (own, inherited) = match impl_block::handed_down(options.clone()) {
        Some(inherited) => (TokenStream::new(), inherited),
        None => (options, impl_block::take_handed_down(&mut item).unwrap_or_default()),
    };
    let mut options: Options = syn::parse2(own)?;
    if options.skip.is_some() {
        return Ok(item.into_iter().collect());
    }
    let function = Function::parse(item)?;
    options.inherit(syn::parse2(inherited)?, function.has_self());
    let site = Site::of_function(&function, &options);
    Ok(match mode {
        Mode::Off => match site.check() {
            check if check.is_empty() => function.with_body(function.body.stream()),
            check => function.starting_with(&quote!(let () = { #check };)),
        },
        Mode::Recording if function.signature.asyncness.is_some() => {
            future::async_fn(&function, &site, &options)
        }
        Mode::Recording => future::boxed(&function, &site).unwrap_or_else(|| {
            let probes = function.probed().iter().map(|binding| site.probe(binding)).collect();
            let (guard, enter) = (guard::hidden("guard"), site.enter("Guard", &probes));
            function.starting_with(&quote!(let #guard = #enter;))
        }),
    })
}
