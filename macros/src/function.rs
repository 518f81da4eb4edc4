//! A function, cut into its head and its body. Only the signature is parsed.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::quote;
use syn::{
    Attribute, Error, Item, Result, Signature, Visibility,
    parse::{ParseStream, Parser},
};

use crate::{
    mentions::Mentions,
    parameter::{self, Binding},
    tokens::{self, as_group, is_word},
};

pub struct Function {
    /// Everything before the body.
    pub head: Vec<TokenTree>,
    pub signature: Signature,
    pub body: Group,
}

impl Function {
    pub fn parse(mut head: Vec<TokenTree>) -> Result<Self> {
        let last = head.pop();
        let signature = parse_signature.parse2(head.iter().cloned().collect())?;
        if let Some(keyword) = signature.constness {
            let message = "a `const fn` cannot be timed; remove `const`, or time its caller";
            return Err(Error::new(keyword.span, message));
        }
        let Some(body) = last.as_ref().and_then(tokens::as_block) else {
            let message = "this function has no body to time; put `#[gpu_timed]` on its \
                           implementations, or on a function that calls it";
            return Err(Error::new(signature.ident.span(), message));
        };
        Ok(Self { head, signature, body })
    }

    pub fn has_self(&self) -> bool {
        self.signature.receiver().is_some()
    }

    /// The variables to look for a stream in. Probing one that the body never mentions would
    /// silence `unused_variables`.
    pub fn probed(&self) -> Vec<Binding> {
        let candidates = self.signature.inputs.iter().filter(|p| parameter::may_name_a_stream(p));
        let mut bindings: Vec<Binding> = candidates.flat_map(parameter::bindings).collect();
        if !bindings.is_empty() {
            let mentions = Mentions::of(self.body.stream());
            bindings.retain(|binding| mentions.has_variable(&binding.name));
        }
        bindings
    }

    /// The function with `statement` as the first that it runs.
    pub fn starting_with(&self, statement: &TokenStream) -> TokenStream {
        let tokens: Vec<TokenTree> = self.body.stream().into_iter().collect();
        let attributes = tokens::inner_attributes(&tokens);
        let (before, after) = self.cut(&tokens, attributes + leading_items(&tokens[attributes..]));
        self.with_body(quote!(#before #statement #after))
    }

    /// The body's inner attributes, and the rest of it.
    pub fn attributes_and_code(&self) -> (TokenStream, TokenStream) {
        let tokens: Vec<TokenTree> = self.body.stream().into_iter().collect();
        self.cut(&tokens, tokens::inner_attributes(&tokens))
    }

    pub fn with_body(&self, contents: TokenStream) -> TokenStream {
        let (head, body) = (&self.head, tokens::refill(&self.body, contents));
        quote!(#(#head)* #body)
    }

    fn cut(&self, tokens: &[TokenTree], at: usize) -> (TokenStream, TokenStream) {
        match at {
            0 => (TokenStream::new(), self.body.stream()),
            _ => (tokens[..at].iter().cloned().collect(), tokens::rejoin(&tokens[at..])),
        }
    }
}

fn parse_signature(input: ParseStream<'_>) -> Result<Signature> {
    input.call(Attribute::parse_outer)?;
    input.parse::<Visibility>()?;
    input.parse::<Option<syn::Token![default]>>()?;
    input.parse()
}

/// How many tokens the items at the start of a body take. A statement before them would set off
/// clippy's `items_after_statements`.
fn leading_items(tokens: &[TokenTree]) -> usize {
    const STARTS: [&str; 11] = [
        "const",
        "enum",
        "extern",
        "fn",
        "impl",
        "macro_rules",
        "mod",
        "static",
        "struct",
        "type",
        "use",
    ];
    let first = tokens.get(tokens::outer_attributes(tokens));
    let has_fragment = || tokens.iter().any(|token| as_group(token, Delimiter::None).is_some());
    if !first.is_some_and(|first| STARTS.iter().any(|word| is_word(first, word))) || has_fragment()
    {
        return 0;
    }
    let count = |input: ParseStream<'_>| {
        let ahead = input.fork();
        let mut end = ahead.cursor();
        while let Ok(item) = ahead.parse::<Item>() {
            if matches!(item, Item::Macro(call) if call.ident.is_none()) {
                break;
            }
            end = ahead.cursor();
        }
        let count = tokens::between(input.cursor(), end).len();
        input.parse::<TokenStream>().map(|_| count)
    };
    count.parse2(tokens.iter().cloned().collect()).unwrap_or(0)
}

/// Where the keyword that says what an item is stands, after its attributes and qualifiers.
pub fn keyword_position(item: &[TokenTree]) -> Option<usize> {
    const QUALIFIERS: [&str; 7] = ["pub", "default", "const", "async", "unsafe", "safe", "extern"];
    let is_qualifier = |token: &TokenTree| match token {
        TokenTree::Ident(word) => QUALIFIERS.iter().any(|qualifier| word == qualifier),
        // The `(crate)` of a visibility, a `$vis`, or an ABI.
        TokenTree::Group(group) => group.delimiter() != Delimiter::Brace,
        TokenTree::Literal(_) => true,
        TokenTree::Punct(_) => false,
    };
    (tokens::outer_attributes(item)..item.len()).find(|&at| !is_qualifier(&item[at]))
}
