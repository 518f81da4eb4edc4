//! Lets the body of an `async fn` see the function's return type from inside an async block.

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{ReturnType, TraitBound, Type, TypeParamBound};

use crate::{function::Function, guard::hidden, mentions::Mentions, parameter, tokens::is_punct};

/// Statements for the function and for the block. They give the block the function's return type
/// before the body is checked, so that `return`, `?` and the last expression coerce as they should.
pub fn hints(function: &Function, private: &TokenStream) -> (TokenStream, TokenStream) {
    if let ReturnType::Type(_, ty) = &function.signature.output
        && matches!(parameter::ungrouped(ty), Type::Never(_))
    {
        // To `return` a value of this type counts as unreachable code.
        return Default::default();
    }
    let (output, value) = (hidden("output"), hidden("value"));
    let hint = quote! {
        if let ::core::option::Option::Some(#value) = #private::Output::none(#output) {
            return #value;
        }
    };
    (quote!(let #output = #private::Output::UNKNOWN; #hint), hint)
}

/// A closure that is returned as `impl Fn(…)` reads its signature from that bound, which the block
/// does not have. It can read it from a `&dyn Fn(…)` instead.
pub fn with_closure_hint(function: &Function, code: Group, private: &TokenStream) -> TokenStream {
    let body: Vec<TokenTree> = code.stream().into_iter().collect();
    let mut last_expression = body.iter().rev().take_while(|token| !is_punct(token, ';'));
    let bound = closure_bound(&function.signature.output);
    let Some(bound) = bound.filter(|_| last_expression.any(|token| is_punct(token, '|'))) else {
        return code.into_token_stream();
    };
    let slot = hidden("slot");
    quote! {
        let mut #slot;
        let _: &dyn #bound = #private::keep(#code, { #slot = ::core::option::Option::None; &mut #slot });
        ::core::option::Option::unwrap(#slot)
    }
}

fn closure_bound(output: &ReturnType) -> Option<&TraitBound> {
    let ReturnType::Type(_, ty) = output else { return None };
    let Type::ImplTrait(opaque) = parameter::ungrouped(ty) else { return None };
    opaque.bounds.iter().find_map(|bound| {
        let TypeParamBound::Trait(bound) = bound else { return None };
        let name = &bound.path.segments.last()?.ident;
        let can_be_dyn = !Mentions::of(bound.to_token_stream()).has("impl");
        (can_be_dyn && ["Fn", "FnMut", "FnOnce"].iter().any(|known| name == known)).then_some(bound)
    })
}
