//! Sorts a parameter's attributes, for an `async fn` that binds the parameter again with a `let`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Attribute, Meta, Token, punctuated::Punctuated};

const LINT_LEVELS: [&str; 5] = ["allow", "expect", "warn", "deny", "forbid"];

/// Which of the compiler's lint levels a binding of the parameter keeps.
#[derive(Clone, Copy, PartialEq)]
pub enum Lints {
    AsWritten,
    /// Only the last of a variable's bindings can meet an `#[expect]`, so the others allow the lint.
    WithoutExpectations,
    None,
}

/// The attributes for the signature, where other macros read theirs.
pub fn for_signature(attributes: &[Attribute], lints: Lints) -> TokenStream {
    select(attributes, lints, true)
}

/// The attributes for a `let`, where another macro's would be unknown.
pub fn for_let(attributes: &[Attribute], lints: Lints) -> TokenStream {
    select(attributes, lints, false)
}

fn select(attributes: &[Attribute], lints: Lints, keeps_others: bool) -> TokenStream {
    let keep = |attribute: &Attribute| {
        let meta = kept(&attribute.meta, lints, keeps_others)?;
        let mut tokens = attribute.pound_token.to_token_stream();
        attribute.bracket_token.surround(&mut tokens, |inside| inside.extend(meta));
        Some(tokens)
    };
    attributes.iter().filter_map(keep).collect()
}

fn kept(meta: &Meta, lints: Lints, keeps_others: bool) -> Option<TokenStream> {
    let is = |name: &str| meta.path().is_ident(name);
    match meta {
        Meta::List(list) if is("expect") && lints == Lints::WithoutExpectations => {
            let names = &list.tokens;
            Some(quote!(allow(#names)))
        }
        Meta::List(list) if is("cfg_attr") => {
            let Ok(parts) = list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
            else {
                return keeps_others.then(|| meta.to_token_stream());
            };
            let condition = parts.first()?;
            let inner = parts.iter().skip(1).filter_map(|part| kept(part, lints, keeps_others));
            let inner: Vec<TokenStream> = inner.collect();
            (!inner.is_empty()).then(|| quote!(cfg_attr(#condition, #(#inner),*)))
        }
        _ if LINT_LEVELS.into_iter().any(is) => {
            (lints != Lints::None).then(|| meta.to_token_stream())
        }
        _ => (keeps_others || is("cfg")).then(|| meta.to_token_stream()),
    }
}
