//! The macros behind [gpu-timed](https://docs.rs/gpu-timed). Depend on that crate instead: it
//! documents them, and its features choose between each macro and its compiled-out twin.

mod attribute;
mod container;
mod desugared;
mod function;
mod future;
mod guard;
mod mentions;
mod options;
mod output;
mod parameter;
mod parameter_attributes;
mod span;
mod tokens;

use proc_macro::TokenStream;

/// Whether the runtime crate was built to record.
#[derive(Clone, Copy)]
enum Mode {
    Recording,
    Off,
}

// Plain comments, since rustdoc would append these to the documentation of the re-exports.

#[proc_macro_attribute]
pub fn gpu_timed(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute::expand(options.into(), item.into(), Mode::Recording).into()
}

#[proc_macro_attribute]
pub fn gpu_timed_off(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute::expand(options.into(), item.into(), Mode::Off).into()
}

#[doc(hidden)]
#[proc_macro]
pub fn span(input: TokenStream) -> TokenStream {
    span::expand(input.into(), Mode::Recording).into()
}

#[doc(hidden)]
#[proc_macro]
pub fn span_off(input: TokenStream) -> TokenStream {
    span::expand(input.into(), Mode::Off).into()
}

/// Stands in for serde's derives in a build without serde: it accepts `#[serde(…)]`, and adds nothing.
#[doc(hidden)]
#[proc_macro_derive(NoSerde, attributes(serde))]
pub fn no_serde(_item: TokenStream) -> TokenStream {
    TokenStream::new()
}
