//! The expression that starts a span, and the type check that replaces it when compiled out.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;

use crate::{
    function::Function,
    options::{Key, Options, Value},
    parameter::Binding,
};

/// A local variable that the user's code can neither see nor shadow.
pub fn hidden(name: &str) -> Ident {
    Ident::new(&format!("__gpu_timed_{name}"), Span::mixed_site())
}

/// What a site is called.
enum Name<'a> {
    Given(&'a Value),
    Of(&'a Function),
}

/// One place in the program that starts spans.
pub struct Site<'a> {
    options: &'a Options,
    /// The path of the module that holds all that expansions name.
    pub private: TokenStream,
    name: Name<'a>,
    place: Span,
}

impl<'a> Site<'a> {
    pub fn of_function(function: &'a Function, options: &'a Options) -> Self {
        let runtime = options.runtime();
        Self {
            options,
            private: quote!(#runtime::__private),
            name: options.get(Key::Name).map_or(Name::Of(function), Name::Given),
            place: function.signature.ident.span(),
        }
    }

    pub fn of_block(name: &'a Value, options: &'a Options, runtime: &TokenStream) -> Self {
        let private = quote!(#runtime::__private);
        Self { options, private, name: Name::Given(name), place: name.start() }
    }

    /// An expression of the runtime's type `guard`. `probes` run unless an option names the stream.
    pub fn enter(&self, guard: &str, probes: &TokenStream) -> TokenStream {
        let (private, call) = (&self.private, self.call(probes));
        let guard = Ident::new(guard, Span::call_site());
        let (file, line) = (self.place.unwrap().file(), self.place.unwrap().line() as u32);
        let (marker, name) = match self.name {
            Name::Given(name) => (None, quote!(Given(#name))),
            Name::Of(function) => {
                let (name, has_self) = (function.signature.ident.unraw(), function.has_self());
                let name = name.to_string();
                let fields = quote! {
                    module: ::core::module_path!(),
                    function: #name,
                    has_self: #has_self,
                    marker_path: ::core::any::type_name::<__GpuTimed>,
                };
                (Some(quote! { enum __GpuTimed {} }), quote!(Function { #fields }))
            }
        };
        quote! {
            if #private::is_on() {
                #marker
                static __GPU_TIMED: #private::Site =
                    #private::Site::new(#private::SiteName::#name, #file, #line);
                #private::inventory::submit!(#private::Registered(&__GPU_TIMED));
                #private::#guard::__enter(&__GPU_TIMED, #call)
            } else {
                #private::#guard::__inactive()
            }
        }
    }

    /// Statements that type-check the options and leave no code behind.
    pub fn check(&self) -> TokenStream {
        let private = &self.private;
        let mut check = match self.name {
            Name::Given(name) => quote!(const _: &::core::primitive::str = #name;),
            Name::Of(_) => TokenStream::new(),
        };
        if self.options.of_the_call().next().is_some() {
            // A future is laid out before dead code goes. A borrow that reached an `.await`, or a
            // call that could unwind, would change it: hence the loop and the closure.
            let call = self.call(&TokenStream::new());
            let closure = (!self.options.may_leave_the_function()).then(|| quote!(||));
            check.extend(quote!(if false { let _ = #closure #private::check(#call); loop {} }));
        } else if self.options.get(Key::Crate).is_some() {
            // An import that only `crate = …` uses must not become unused.
            check.extend(quote!(const _: #private::Named<'static> = #private::Named::Nothing;));
        }
        check
    }

    /// The statement that offers one variable as the source of the stream.
    pub fn probe(&self, Binding { name, conditions }: &Binding) -> TokenStream {
        let (private, named) = (&self.private, hidden("named"));
        let text = name.unraw().to_string();
        quote!(#conditions #private::Probe::of(&#name).__gpu_timed_offer(&mut #named, #text);)
    }

    fn call(&self, probes: &TokenStream) -> TokenStream {
        let (private, named) = (&self.private, hidden("named"));
        let mut call = match self.options.get(Key::Stream).map(|value| value.borrowed(quote!(&))) {
            Some(stream) => quote!(#private::Call::on(#private::explicit(#stream))),
            None if probes.is_empty() => quote!(#private::Call::on(#private::Named::Nothing)),
            None => quote! {
                #private::Call::with({ let mut #named = #private::Arguments::none(); #probes #named })
            },
        };
        for (key, value) in self.options.of_the_call() {
            let (method, widest) = match key {
                Key::Label => ("label", None),
                Key::Memory => ("memory", None),
                Key::Every => ("every", Some(quote!(u64))),
                Key::SkipFirst => ("skip_first", Some(quote!(u64))),
                Key::Flops => ("flops", Some(quote!(u128))),
                Key::Bytes => ("bytes", Some(quote!(u128))),
                Key::Name | Key::Stream | Key::Crate => continue,
            };
            let widest = widest.filter(|_| value.is_untyped_integer());
            let of_type = widest.map(|widest| quote!(::<::core::primitive::#widest>));
            let value = match key {
                Key::Memory => value.to_token_stream(),
                // Twice, since a `str` cannot become a `dyn Display`.
                Key::Label => value.borrowed(quote!(&&)),
                _ => value.borrowed(quote!(&)),
            };
            let method = hidden(method);
            call.extend(quote!(.#method #of_type(#value)));
        }
        call
    }
}
