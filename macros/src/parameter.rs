//! The variables that a function's parameters bind.

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::{Attribute, FnArg, Pat, PatIdent, Type};

/// One variable of a parameter's pattern.
#[derive(Clone)]
pub struct Binding {
    pub name: Ident,
    /// `mut`, where it makes the variable itself mutable.
    pub mutability: Option<syn::Token![mut]>,
    /// The `#[cfg]`s under which it exists.
    pub conditions: TokenStream,
}

pub fn conditions(attributes: &[Attribute]) -> TokenStream {
    let conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    quote!(#(#conditions)*)
}

/// The variables of a parameter, in the order in which they are declared.
pub fn bindings(parameter: &FnArg) -> Vec<Binding> {
    match parameter {
        FnArg::Receiver(receiver) => vec![Binding {
            name: Ident::new("self", receiver.self_token.span),
            mutability: None,
            conditions: conditions(&receiver.attrs),
        }],
        FnArg::Typed(typed) => bindings_of(&typed.pat, &conditions(&typed.attrs)),
    }
}

pub fn bindings_of(pattern: &Pat, conditions: &TokenStream) -> Vec<Binding> {
    let mut found = Vec::new();
    walk(&mut pattern.clone(), conditions, &mut |pattern, conditions| {
        if let Pat::Ident(PatIdent { ident, mutability, by_ref, .. }) = pattern {
            let mutability = mutability.filter(|_| by_ref.is_none());
            found.push(Binding { name: ident.clone(), mutability, conditions: conditions.clone() });
        }
    });
    found
}

/// Calls `visit` on a pattern and then on each of its parts, with the `#[cfg]`s that hold there.
pub fn walk(pattern: &mut Pat, outer: &TokenStream, visit: &mut dyn FnMut(&mut Pat, &TokenStream)) {
    visit(pattern, outer);
    let parts: Vec<&mut Pat> = match pattern {
        Pat::Ident(ident) => ident.subpat.iter_mut().map(|(_, part)| &mut **part).collect(),
        Pat::Or(or) => or.cases.iter_mut().collect(),
        Pat::Paren(paren) => vec![&mut paren.pat],
        Pat::Reference(reference) => vec![&mut reference.pat],
        Pat::Slice(slice) => slice.elems.iter_mut().collect(),
        Pat::Tuple(tuple) => tuple.elems.iter_mut().collect(),
        Pat::TupleStruct(tuple) => tuple.elems.iter_mut().collect(),
        Pat::Struct(structure) => {
            for field in &mut structure.fields {
                let own = conditions(&field.attrs);
                walk(&mut field.pat, &quote!(#outer #own), visit);
            }
            Vec::new()
        }
        _ => Vec::new(),
    };
    for part in parts {
        walk(part, outer, visit);
    }
}

pub fn is_reference(ty: &Type) -> bool {
    match ty {
        Type::Group(fragment) => is_reference(&fragment.elem),
        other => matches!(other, Type::Reference(_)),
    }
}

/// False where the type plainly names no stream, which saves the compiler a probe.
pub fn may_name_a_stream(parameter: &FnArg) -> bool {
    const PRIMITIVES: [&str; 17] = [
        "bool", "char", "str", "f32", "f64", "i8", "i16", "i32", "i64", "i128", "isize", "u8",
        "u16", "u32", "u64", "u128", "usize",
    ];
    fn is_primitive(ty: &Type) -> bool {
        match ty {
            Type::Array(array) => is_primitive(&array.elem),
            Type::Reference(reference) => is_primitive(&reference.elem),
            Type::Slice(slice) => is_primitive(&slice.elem),
            Type::Path(ty) => PRIMITIVES.iter().any(|primitive| ty.path.is_ident(primitive)),
            _ => false,
        }
    }
    !matches!(parameter, FnArg::Typed(typed) if is_primitive(&typed.ty))
}
