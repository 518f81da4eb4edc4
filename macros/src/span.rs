//! `span!`. The runtime's `macro_rules` wrapper passes its `$crate` first.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{
    Error, Result, Token,
    ext::IdentExt,
    parse::{ParseStream, Parser},
};

use crate::{
    Mode,
    guard::Site,
    options::{Key, Options, Value},
};

pub fn expand(input: TokenStream, mode: Mode) -> TokenStream {
    let mut input = input.into_iter();
    let runtime: TokenStream = input.next().into_iter().collect();
    let inactive = quote!(#runtime::Span::__inactive());
    match (parse.parse2(input.collect()), mode) {
        (Ok((name, options)), Mode::Recording) => {
            let enter = Site::of_block(&name, &options, &runtime).enter("Span", &quote!());
            quote!({ #enter })
        }
        (Ok((name, options)), Mode::Off) => {
            let check = Site::of_block(&name, &options, &runtime).check();
            quote!({ #check #inactive })
        }
        (Err(error), _) => {
            let error = error.into_compile_error();
            quote!({ #error #inactive })
        }
    }
}

fn parse(input: ParseStream<'_>) -> Result<(Value, Options)> {
    const NAME_FIRST: &str = "the name comes first, as in `span!(\"upload\", stream = stream)`";
    if input.is_empty() || (input.peek(syn::Ident::peek_any) && input.peek2(Token![=])) {
        return Err(Error::new(input.span(), NAME_FIRST));
    }
    let name = Value::parse(Key::Name, input)?;
    if !input.is_empty() {
        input.parse::<Token![,]>()?;
    }
    let options: Options = input.parse()?;
    let misplaced = [
        (options.place(Key::Name), "the first argument is the name; remove `name`"),
        (options.place(Key::Crate), "`span!` finds its crate by itself; remove `crate`"),
        (options.skip, "`skip` goes on a method; to drop one measurement, call `span.discard()`"),
    ];
    match misplaced.into_iter().find_map(|(place, message)| Some(Error::new(place?, message))) {
        Some(error) => Err(error),
        None => Ok((name, options)),
    }
}
