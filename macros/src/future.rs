//! Async functions: the body moves into a block that the runtime polls.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{Attribute, FnArg, Meta, Pat, PatIdent};

use crate::{
    function::{Function, keyword_position},
    guard::{Site, hidden},
    mentions::Mentions,
    options::Options,
    output,
    parameter::{self, Binding},
    tokens::{self, as_group, is_joint, is_punct, is_word},
};

/// An `async fn`. Its arguments move into the block and are bound again in order, so that they
/// drop as they do in the bare function.
pub fn async_fn(function: &Function, site: &Site<'_>, options: &Options) -> TokenStream {
    let mut head = function.head.clone();
    let (at, list) = parameter_list(&head);
    let (probed, in_options) = (function.probed(), options.mentions());
    let mut arguments = Arguments::default();
    let written: Vec<TokenTree> = list.stream().into_iter().collect();
    for (index, pair) in function.signature.inputs.iter().zip(split(&written)).enumerate() {
        arguments.add(index, pair.0, pair.1, &in_options);
    }
    let Arguments { signature, outside, inside, in_patterns } = arguments;
    head[at] = tokens::refill(&list, signature).into();

    let (attributes, code) = function.attributes_and_code();
    // The body keeps its own braces, and with them its edition's rule for temporaries. The item
    // keeps `unused_braces` quiet.
    let code = tokens::refill(&function.body, quote!(const _: () = (); #code));
    let code = output::with_closure_hint(function, code, &site.private);
    let (learn, teach) = output::hints(function, &site.private);
    let enter = site.enter("Task", &probed.iter().map(|binding| site.probe(binding)).collect());
    let is_needed = |Binding { name, .. }: &Binding| {
        in_options.has_variable(name) || probed.iter().any(|probed| probed.name == *name)
    };
    let (private, task) = (&site.private, hidden("task"));
    let run = if in_patterns.iter().any(is_needed) {
        let (handover, block) = (hidden("handover"), hidden("block"));
        quote! {
            let #handover = &#private::Handover::empty();
            let #block = ::core::pin::pin!(::core::option::Option::Some(async move {
                #teach
                #inside
                let #task = #enter;
                #private::Handover::give(#handover, #task).await;
                #code
            }));
            #private::Handover::run(#handover, #block).await
        }
    } else {
        quote! {
            ({
                #outside
                let #task = #enter;
                #private::Task::run(#task, async move { #teach #inside #code })
            })
            .await
        }
    };
    let body = tokens::refill(&function.body, quote!(#attributes #learn #run));
    quote!(#(#head)* #body)
}

/// The code for each stage of the arguments' way from the signature to the body.
#[derive(Default)]
struct Arguments {
    signature: TokenStream,
    /// Moves into a scope that ends before the `.await`. A variable that was borrowed keeps its
    /// room in the future until its scope ends, even once it is moved.
    outside: TokenStream,
    inside: TokenStream,
    /// The variables that exist only inside the block.
    in_patterns: Vec<Binding>,
}

impl Arguments {
    fn add(
        &mut self,
        index: usize,
        parameter: &FnArg,
        written: &[TokenTree],
        in_options: &Mentions,
    ) {
        let bindings = parameter::bindings(parameter);
        let FnArg::Typed(typed) = parameter else {
            // `self` cannot be bound again. It is captured, which drops it last, as it should be.
            let Binding { name, conditions } = &bindings[0];
            self.signature.extend(quote!(#(#written)*,));
            self.inside.extend(quote!(#conditions let _ = &#name;));
            return;
        };
        let written = &written[tokens::outer_attributes(written)..];
        let (pattern, ty) = written.split_at(colon_position(written));
        let (attributes, conditions) = (&typed.attrs, parameter::conditions(&typed.attrs));
        let variable = match &*typed.pat {
            Pat::Ident(PatIdent { by_ref: None, subpat: None, ident, .. }) => Some(ident),
            _ => None,
        };
        // Clippy objects to `let _name = _name;`, on either side of the `=`.
        if let Some(ident) = variable.filter(|name| !name.to_string().starts_with('_')) {
            let lenient: TokenStream = attributes.iter().map(without_expectation).collect();
            self.signature.extend(quote!(#lenient #ident #(#ty)*,));
            self.outside.extend(quote!(#lenient let #ident = #ident;));
            self.inside.extend(quote!(#(#attributes)* let #(#pattern)* = #ident;));
            if in_options.has_variable(ident) {
                self.inside.extend(quote!(#conditions let _ = &#ident;));
            }
        } else {
            let whole = hidden(&format!("argument{index}"));
            let value = match variable {
                Some(_) => quote!(::core::convert::identity(#whole)),
                None => quote!(#whole),
            };
            self.signature.extend(quote!(#conditions #whole #(#ty)*,));
            self.inside.extend(quote! {
                #conditions let mut #whole = #whole;
                #(#attributes)* let #(#pattern)* = #value;
            });
            self.in_patterns.extend(bindings);
        }
    }
}

/// Only the last of a variable's bindings can meet an `#[expect]`, so the others allow the lint.
fn without_expectation(attribute: &Attribute) -> TokenStream {
    match &attribute.meta {
        Meta::List(list) if list.path.is_ident("expect") => {
            let lints = &list.tokens;
            quote!(#[allow(#lints)])
        }
        _ => attribute.to_token_stream(),
    }
}

fn parameter_list(head: &[TokenTree]) -> (usize, Group) {
    let keyword = keyword_position(head).unwrap_or_default();
    let list = |at: usize| Some((at, as_group(&head[at], Delimiter::Parenthesis)?.clone()));
    let found = tokens::outside_angles(head).filter(|&at| at > keyword).find_map(list);
    found.expect("a signature that parsed has a parameter list")
}

/// The tokens of each parameter.
fn split(list: &[TokenTree]) -> impl Iterator<Item = &[TokenTree]> {
    let commas = tokens::outside_angles(list).filter(|&at| is_punct(&list[at], ','));
    let mut start = 0;
    commas.chain([list.len()]).map(move |end| &list[std::mem::replace(&mut start, end + 1)..end])
}

/// Where a parameter's pattern ends.
fn colon_position(parameter: &[TokenTree]) -> usize {
    let mut at = 0;
    while at < parameter.len() {
        match &parameter[at..] {
            [first, second, ..] if is_joint(first, ':') && is_punct(second, ':') => at += 2,
            [first, ..] if is_punct(first, ':') => break,
            _ => at += 1,
        }
    }
    at
}

/// What `async_trait` or `async_recursion` made of an `async fn`: a body that ends in
/// `Box::pin(async move { … })`, in which they have bound the arguments again already.
pub fn boxed(function: &Function, site: &Site<'_>) -> Option<TokenStream> {
    let mut lifetimes = function.signature.generics.lifetimes().map(|p| &p.lifetime.ident);
    lifetimes.find(|name| *name == "async_trait" || *name == "async_recursion")?;
    let body: Vec<TokenTree> = function.body.stream().into_iter().collect();
    let [before @ .., pin, call] = &body[..] else { return None };
    let call = as_group(call, Delimiter::Parenthesis).filter(|_| is_word(pin, "pin"))?;
    let future = call.stream();
    future.clone().into_iter().next().filter(|first| is_word(first, "async"))?;

    // Captures drop in the order of their first mention, should the future never be polled.
    let is_owned = |p: &&FnArg| !matches!(p, FnArg::Typed(p) if parameter::is_reference(&p.ty));
    let owned = function.signature.inputs.iter().filter(is_owned).flat_map(parameter::bindings);
    let captures = owned.map(|Binding { name, conditions }| quote!(#conditions let _ = &#name;));
    let probes = function.probed().iter().map(|binding| site.probe(binding)).collect();
    let (private, task, enter) = (&site.private, hidden("task"), site.enter("Task", &probes));
    let timed = quote! {
        async move {
            #(#captures)*
            let #task = #enter;
            #private::Task::run(#task, #future).await
        }
    };
    let call = tokens::refill(call, timed);
    Some(function.with_body(quote!(#(#before)* #pin #call)))
}
