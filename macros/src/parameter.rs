//! The variables that a function's parameters bind.

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::{Attribute, FieldPat, FnArg, Pat, PatIdent, Type};

/// One variable of a parameter's pattern.
pub struct Binding {
    pub name: Ident,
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
        FnArg::Receiver(receiver) => {
            let name = Ident::new("self", receiver.self_token.span);
            vec![Binding { name, conditions: conditions(&receiver.attrs) }]
        }
        FnArg::Typed(typed) => bindings_of(&typed.pat, &conditions(&typed.attrs)),
    }
}

fn bindings_of(pattern: &Pat, outer: &TokenStream) -> Vec<Binding> {
    let within = |part: &Pat| bindings_of(part, outer);
    match pattern {
        Pat::Ident(PatIdent { ident, subpat, .. }) => {
            let whole = Binding { name: ident.clone(), conditions: outer.clone() };
            [whole].into_iter().chain(subpat.iter().flat_map(|(_, part)| within(part))).collect()
        }
        // Every case binds the same variables.
        Pat::Or(or) => or.cases.iter().take(1).flat_map(within).collect(),
        Pat::Paren(paren) => within(&paren.pat),
        Pat::Reference(reference) => within(&reference.pat),
        Pat::Slice(slice) => slice.elems.iter().flat_map(within).collect(),
        Pat::Tuple(tuple) => tuple.elems.iter().flat_map(within).collect(),
        Pat::TupleStruct(tuple) => tuple.elems.iter().flat_map(within).collect(),
        Pat::Struct(structure) => {
            let of_field = |field: &FieldPat| {
                let own = conditions(&field.attrs);
                bindings_of(&field.pat, &quote!(#outer #own))
            };
            structure.fields.iter().flat_map(of_field).collect()
        }
        _ => Vec::new(),
    }
}

/// The type inside a `macro_rules` fragment.
pub fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(fragment) => ungrouped(&fragment.elem),
        other => other,
    }
}

pub fn is_reference(ty: &Type) -> bool {
    matches!(ungrouped(ty), Type::Reference(_))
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
