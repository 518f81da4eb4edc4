//! Async functions: the body moves into a block that the runtime polls.

use proc_macro2::{Delimiter, Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{Attribute, FnArg, Meta, Pat, PatIdent, PatType, ReturnType, Type, parse_quote};

use crate::{
    function::{Function, keyword_position},
    guard::{Site, hidden},
    mentions::Mentions,
    options::Options,
    parameter::{self, Binding},
    tokens::{self, as_group, is_joint, is_punct, is_word},
};

/// An `async fn`. Its arguments move into the block and are bound again in order, so that they
/// drop as they do in the bare function.
pub fn async_fn(function: &Function, site: &Site<'_>, options: &Options) -> TokenStream {
    let mut head = function.head.clone();
    let (at, list) = parameter_list(&head);
    let mut arguments = Arguments {
        site,
        in_body: Mentions::of(function.body.stream()),
        in_options: options.mentions(),
        signature: TokenStream::new(),
        outside: TokenStream::new(),
        probes: TokenStream::new(),
        inside: TokenStream::new(),
    };
    let written: Vec<TokenTree> = list.stream().into_iter().collect();
    for (index, pair) in function.signature.inputs.iter().zip(split(&written)).enumerate() {
        arguments.add(index, pair.0, pair.1);
    }
    let Arguments { signature, outside, probes, inside, .. } = arguments;
    head[at] = tokens::refill(&list, signature).into();

    // The block learns the return type before the body is checked, so `return` and `?` coerce.
    let (private, output, value) = (&site.private, hidden("output"), hidden("value"));
    let (learn, teach) = if never_returns(&function.signature.output) {
        (None, None)
    } else {
        let teach = quote! {
            if let ::core::option::Option::Some(#value) = #private::Output::none(#output) {
                return #value;
            }
        };
        (Some(quote!(let #output = #private::Output::UNKNOWN; #teach)), Some(teach))
    };

    // The body keeps its own braces, and with them its edition's rule for temporaries. The item
    // keeps `unused_braces` quiet.
    let (attributes, code) = function.attributes_and_code();
    let code = tokens::refill(&function.body, quote!(const _: () = (); #code));
    let (task, enter) = (hidden("task"), site.enter("Task", &probes));
    let body = quote! {
        #attributes
        #learn
        ({
            #outside
            let #task = #enter;
            #private::Task::run(#task, async move { #teach #inside #code })
        })
        .await
    };
    let body = tokens::refill(&function.body, body);
    quote!(#(#head)* #body)
}

/// The code for each stage of the arguments' way from the signature to the body.
struct Arguments<'a> {
    site: &'a Site<'a>,
    in_body: Mentions,
    in_options: Mentions,
    signature: TokenStream,
    /// Moves into a scope that ends before the `.await`. A variable that was borrowed keeps its
    /// room in the future until its scope ends, even once it is moved.
    outside: TokenStream,
    probes: TokenStream,
    inside: TokenStream,
}

impl Arguments<'_> {
    fn add(&mut self, index: usize, parameter: &FnArg, written: &[TokenTree]) {
        let bindings = parameter::bindings(parameter);
        let probed = |binding: &&Binding| {
            parameter::may_name_a_stream(parameter) && self.in_body.has_variable(&binding.name)
        };
        let probed: Vec<&Binding> = bindings.iter().filter(probed).collect();
        let probes: TokenStream = probed.iter().map(|binding| self.site.probe(binding)).collect();
        let FnArg::Typed(typed) = parameter else {
            // `self` cannot be bound again. It is captured, which drops it last, as it should be.
            let Binding { name, conditions, .. } = &bindings[0];
            self.signature.extend(quote!(#(#written)*,));
            self.probes.extend(probes);
            self.inside.extend(quote!(#conditions let _ = &#name;));
            return;
        };
        let written = &written[tokens::outer_attributes(written)..];
        let (pattern, ty) = written.split_at(colon_position(written));
        let is_plain =
            matches!(*typed.pat, Pat::Ident(PatIdent { by_ref: None, subpat: None, .. }));
        let in_options = bindings.iter().any(|binding| self.in_options.has_variable(&binding.name));
        if is_plain || in_options {
            self.probes.extend(probes);
            self.add_by_variable(typed, &bindings, ty);
        } else {
            let whole = hidden(&format!("argument{index}"));
            let (attributes, conditions) = (&typed.attrs, parameter::conditions(&typed.attrs));
            self.signature.extend(quote!(#conditions #whole #(#ty)*,));
            if !probed.is_empty() {
                self.outside.extend(quote!(#conditions let #whole = #whole;));
                self.add_view(typed, &whole, &probed);
            }
            self.inside.extend(quote! {
                #conditions let mut #whole = #whole;
                #(#attributes)* let #(#pattern)* = #whole;
            });
        }
    }

    /// Leaves the pattern in the signature, where the options can see its variables.
    fn add_by_variable(&mut self, typed: &PatType, bindings: &[Binding], ty: &[TokenTree]) {
        let mut pattern = (*typed.pat).clone();
        parameter::walk(&mut pattern, &TokenStream::new(), &mut |part, _| {
            if let Pat::Ident(PatIdent { by_ref: None, mutability, .. }) = part {
                *mutability = None;
            }
        });
        let attributes = &typed.attrs;
        let lenient: TokenStream = attributes.iter().map(without_expectation).collect();
        self.signature.extend(quote!(#lenient #pattern #(#ty)*,));
        for Binding { name, mutability, conditions } in bindings {
            self.outside.extend(quote!(#conditions #lenient let #name = #name;));
            self.inside.extend(quote!(#conditions #(#attributes)* let #mutability #name = #name;));
            if self.in_options.has_variable(name) {
                self.inside.extend(quote!(#conditions let _ = &#name;));
            }
        }
    }

    /// Probes the variables of a pattern through references, which leaves the argument whole.
    fn add_view(&mut self, typed: &PatType, whole: &Ident, probed: &[&Binding]) {
        let mut view = (*typed.pat).clone();
        let mut rename = |part: &mut Pat, _: &TokenStream| match part {
            Pat::Reference(_) => *part = parse_quote!(_),
            Pat::Ident(variable) => {
                (variable.by_ref, variable.mutability) = (None, None);
                // The macro's own variables are exempt from lints.
                variable.ident.set_span(whole.span());
            }
            _ => {}
        };
        let mut source = quote!(&#whole);
        if let Pat::Reference(reference) = view {
            (view, source) = (*reference.pat, quote!(&*#whole));
        }
        parameter::walk(&mut view, &TokenStream::new(), &mut rename);
        let conditions = parameter::conditions(&typed.attrs);
        self.probes.extend(quote!(#conditions let (#view) = #source;));
        for seen in parameter::bindings_of(&view, &conditions) {
            if probed.iter().any(|binding| binding.name == seen.name) {
                self.probes.extend(self.site.probe(&seen));
            }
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

fn never_returns(output: &ReturnType) -> bool {
    fn is_never(ty: &Type) -> bool {
        matches!(ty, Type::Never(_)) || matches!(ty, Type::Group(ty) if is_never(&ty.elem))
    }
    matches!(output, ReturnType::Type(_, ty) if is_never(ty))
}

fn parameter_list(head: &[TokenTree]) -> (usize, proc_macro2::Group) {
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
    let captures =
        owned.map(|Binding { name, conditions, .. }| quote!(#conditions let _ = &#name;));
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
