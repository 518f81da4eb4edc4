//! `#[gpu_timed]`: finds out what it is on, and falls back to the bare item on an error.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::quote;
use syn::{Error, Result};

use crate::{
    Mode, container, desugared,
    function::{self, Function},
    future,
    guard::{self, Site},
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
    let mut item = tokens::open(item);
    let (own, inherited) = match container::handed_down(options.clone()) {
        Some(inherited) => (TokenStream::new(), Some(inherited)),
        None => (options, container::take_handed_down(&mut item)),
    };
    match function::keyword_position(&item).map(|at| &item[at]) {
        Some(keyword) if is_word(keyword, "fn") => {
            on_function(syn::parse2(own)?, inherited, item, mode)
        }
        Some(keyword) if is_word(keyword, "impl") || is_word(keyword, "mod") => {
            container::expand(syn::parse2(own)?, inherited, item)
        }
        other => Err(not_a_function(other)),
    }
}

fn not_a_function(keyword: Option<&TokenTree>) -> Error {
    let advice = match keyword {
        Some(word) if is_word(word, "trait") => "its default methods, or to its `impl` blocks",
        Some(word) if is_word(word, "struct") || is_word(word, "enum") => "this type's `impl`",
        _ => "one, or time a block with `let _span = span!(\"name\");`",
    };
    let message =
        format!("`#[gpu_timed]` goes on a `fn`, an `impl` or a `mod`; move it to {advice}");
    Error::new(keyword.map_or_else(Span::call_site, TokenTree::span), message)
}

fn on_function(
    mut options: Options,
    inherited: Option<TokenStream>,
    item: Vec<TokenTree>,
    mode: Mode,
) -> Result<TokenStream> {
    if options.skip.is_some() {
        return Ok(item.into_iter().collect());
    }
    let function = Function::parse(item)?;
    options.inherit(syn::parse2(inherited.unwrap_or_default())?, function.has_self());
    let site = Site::of_function(&function, &options);
    Ok(match mode {
        Mode::Off => match site.check() {
            check if check.is_empty() => function.with_body(function.body.stream()),
            check => function.starting_with(&quote!(let () = { #check };)),
        },
        Mode::Recording if function.signature.asyncness.is_some() => {
            future::async_fn(&function, &site, &options)
        }
        Mode::Recording => desugared::expand(&function, &site).unwrap_or_else(|| {
            let probes = function.probed().iter().map(|binding| site.probe(binding)).collect();
            let (guard, enter) = (guard::hidden("guard"), site.enter("Guard", &probes));
            function.starting_with(&quote!(let #guard = #enter;))
        }),
    })
}
