//! Async functions: the body moves into a block that the runtime polls.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use quote::quote;
use syn::{FnArg, Pat, PatIdent, ext::IdentExt};

use crate::{
    function::{Function, keyword_position},
    guard::{Site, hidden},
    mentions::Mentions,
    options::Options,
    output,
    parameter::{self, Binding},
    parameter_attributes::{Lints, for_let, for_signature},
    tokens::{self, as_group, is_joint, is_punct},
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
    let run = if in_patterns.iter().any(is_needed) {
        run_from_inside(site, &quote!(#teach #inside), &enter, &code)
    } else {
        run(site, &outside, &enter, &quote!(async move { #teach #inside #code }))
    };
    let body = tokens::refill(&function.body, quote!(#attributes #learn #run));
    quote!(#(#head)* #body)
}

/// Statements that run `before`, start the span and await `block` under it.
///
/// The block is pinned where it is built, since a debug build gives every move of it a copy on the
/// stack. The span is declared before the block, so that the spans inside are cancelled first.
pub fn run(
    site: &Site<'_>,
    before: &TokenStream,
    enter: &TokenStream,
    block: &TokenStream,
) -> TokenStream {
    let private = &site.private;
    let [timed, task, pinned] = ["timed", "task", "block"].map(hidden);
    quote! {
        let mut #timed;
        let #task;
        let #pinned = ::core::pin::pin!({ #before #task = #enter; #block });
        #timed = #private::Task::run(#task, #pinned);
        (&mut #timed).await
    }
}

/// As [`run`], for a span that starts inside the block, between `bindings` and `code`.
fn run_from_inside(
    site: &Site<'_>,
    bindings: &TokenStream,
    enter: &TokenStream,
    code: &TokenStream,
) -> TokenStream {
    let private = &site.private;
    let [timed, task, pinned, handover, value] =
        ["timed", "task", "block", "handover", "value"].map(hidden);
    quote! {
        let #handover = &#private::Handover::empty();
        let mut #timed;
        let mut #pinned = ::core::pin::pin!(async move {
            #bindings
            let #task = #enter;
            #private::Handover::give(#handover, #task).await;
            #code
        });
        #timed = match #private::Handover::start(#handover, #pinned.as_mut()).await {
            ::core::result::Result::Ok(#task) => #private::Task::run(#task, #pinned),
            ::core::result::Result::Err(#value) => return #value,
        };
        (&mut #timed).await
    }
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
        let conditions = parameter::conditions(&typed.attrs);
        let attributes = for_let(&typed.attrs, Lints::AsWritten);
        let variable = match &*typed.pat {
            Pat::Ident(PatIdent { by_ref: None, subpat: None, ident, .. }) => Some(ident),
            _ => None,
        };
        // Clippy objects to `let _name = _name;`, on either side of the `=`.
        if let Some(ident) = variable.filter(|name| !name.to_string().starts_with('_')) {
            let in_signature = for_signature(&typed.attrs, Lints::WithoutExpectations);
            let lenient = for_let(&typed.attrs, Lints::WithoutExpectations);
            self.signature.extend(quote!(#in_signature #ident #(#ty)*,));
            self.outside.extend(quote!(#lenient let #ident = #ident;));
            self.inside.extend(quote!(#attributes let #(#pattern)* = #ident;));
            if in_options.has_variable(ident) {
                self.inside.extend(quote!(#conditions let _ = &#ident;));
            }
        } else {
            // Other macros read a parameter's name, so `_name` keeps its spelling, out of the body's sight.
            let (whole, value) = match variable {
                Some(ident) => {
                    let whole = Ident::new(&ident.unraw().to_string(), Span::mixed_site());
                    (whole.clone(), quote!(::core::convert::identity(#whole)))
                }
                None => {
                    let whole = hidden(&format!("argument{index}"));
                    (whole.clone(), quote!(#whole))
                }
            };
            let in_signature = for_signature(&typed.attrs, Lints::None);
            self.signature.extend(quote!(#in_signature #whole #(#ty)*,));
            self.inside.extend(quote! {
                #conditions let mut #whole = #whole;
                #attributes let #(#pattern)* = #value;
            });
            self.in_patterns.extend(bindings);
        }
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
