//! The options of the attribute and of `span!`: parsing, and the errors for their misuse.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::{
    Error, Expr, ExprLit, Lit, Path, Result, Token,
    ext::IdentExt,
    parse::{Parse, ParseStream},
};

use crate::{
    mentions::Mentions,
    tokens::{self, is_punct, is_word},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Name,
    Stream,
    Label,
    Memory,
    Every,
    SkipFirst,
    Flops,
    Bytes,
    Crate,
}

/// Each key, its spelling, and a value to show in errors.
const KEYS: [(Key, &str, &str); 9] = [
    (Key::Name, "name", "\"attention\""),
    (Key::Stream, "stream", "self.stream"),
    (Key::Label, "label", "layer"),
    (Key::Memory, "memory", "false"),
    (Key::Every, "every", "16"),
    (Key::SkipFirst, "skip_first", "3"),
    (Key::Flops, "flops", "2 * m * n * k"),
    (Key::Bytes, "bytes", "4 * len"),
    (Key::Crate, "crate", "my_gpu_timed"),
];

/// The value of an option, as the user wrote it.
#[derive(Clone)]
pub struct Value(Vec<TokenTree>);

impl Value {
    pub fn parse(key: Key, input: ParseStream<'_>) -> Result<Self> {
        let start = input.cursor();
        if key == Key::Crate {
            let message = "`crate` takes a path without quotes, as in `crate = my_gpu_timed`";
            Path::parse_mod_style(input).map_err(|error| Error::new(error.span(), message))?;
        } else {
            check_literal(key, &input.parse()?)?;
        }
        Ok(Self(tokens::between(start, input.cursor())))
    }

    pub fn start(&self) -> Span {
        self.0[0].span()
    }

    /// The value behind `ampersands`. The borrow is the macro's, so that lints leave it alone, and
    /// a tuple's field around it has the value's place, so that a type error underlines that.
    pub fn borrowed(&self, ampersands: TokenStream) -> TokenStream {
        let (start, end) = (self.start(), self.0[self.0.len() - 1].span());
        let borrow = quote!(#ampersands (#self));
        let (tuple, field) = (quote_spanned!(start=> (#borrow,)), quote_spanned!(end=> .0));
        quote!(#tuple #field)
    }

    /// Whether this is arithmetic on plain integers, which the compiler would squeeze into `i32`.
    pub fn is_untyped_integer(&self) -> bool {
        fn untyped(token: TokenTree) -> bool {
            match token {
                TokenTree::Group(group) => group.stream().into_iter().all(untyped),
                TokenTree::Ident(_) => false,
                TokenTree::Punct(_) => true,
                TokenTree::Literal(literal) => {
                    matches!(Lit::new(literal), Lit::Int(int) if int.suffix().is_empty())
                }
            }
        }
        self.0.iter().cloned().all(untyped)
    }
}

impl ToTokens for Value {
    fn to_tokens(&self, output: &mut TokenStream) {
        match &self.0[..] {
            [only] => only.to_tokens(output),
            several => output.extend([tokens::rejoin(several)]),
        }
    }
}

/// Rejects the literals that can never be right. Other expressions are the type checker's job.
fn check_literal(key: Key, value: &Expr) -> Result<()> {
    let literal = match value {
        Expr::Group(fragment) => return check_literal(key, &fragment.expr),
        Expr::Lit(ExprLit { lit, .. }) => lit,
        _ => return Ok(()),
    };
    let message = match (key, literal) {
        (Key::Name, Lit::Str(name)) if name.value().trim().is_empty() => {
            "the name is empty; write the name that the report should show"
        }
        (Key::Every, Lit::Int(every)) if every.base10_digits() == "0" => {
            "`every = 0` would time nothing; write `every = 1` to time each call"
        }
        (Key::Name, Lit::Str(_)) | (Key::Memory, Lit::Bool(_)) => return Ok(()),
        (Key::Name, _) => "a name is a string, such as `\"attention\"`",
        (Key::Memory, _) => "write `memory = false` or `memory = true`",
        _ => return Ok(()),
    };
    Err(Error::new(literal.span(), message))
}

struct Setting {
    key: Key,
    word: Ident,
    value: Value,
}

#[derive(Default)]
pub struct Options {
    settings: Vec<Setting>,
    pub skip: Option<Span>,
}

impl Options {
    pub fn get(&self, key: Key) -> Option<&Value> {
        self.setting(key).map(|setting| &setting.value)
    }

    /// Where the option's name was written.
    pub fn place(&self, key: Key) -> Option<Span> {
        self.setting(key).map(|setting| setting.word.span())
    }

    fn setting(&self, key: Key) -> Option<&Setting> {
        self.settings.iter().find(|setting| setting.key == key)
    }

    /// The path of the runtime crate.
    pub fn runtime(&self) -> TokenStream {
        self.get(Key::Crate).map_or_else(|| quote!(::gpu_timed), Value::to_token_stream)
    }

    /// The options that are evaluated at each call.
    pub fn of_the_call(&self) -> impl Iterator<Item = (Key, &Value)> {
        let settings = self.settings.iter().map(|setting| (setting.key, &setting.value));
        settings.filter(|(key, _)| !matches!(key, Key::Name | Key::Crate))
    }

    pub fn mentions(&self) -> Mentions {
        Mentions::of(self.of_the_call().map(|(_, value)| value.to_token_stream()).collect())
    }

    /// Whether an expression has `?`, `.await` or the like, and so cannot go in a closure.
    pub fn may_leave_the_function(&self) -> bool {
        fn leaves(token: TokenTree) -> bool {
            match token {
                TokenTree::Group(group) => group.stream().into_iter().any(leaves),
                other => {
                    let words = ["await", "break", "continue", "return"];
                    is_punct(&other, '?') || words.iter().any(|word| is_word(&other, word))
                }
            }
        }
        self.of_the_call().any(|(_, value)| value.0.iter().cloned().any(leaves))
    }

    /// Adds the options of an `impl` or a `mod` that an item does not set itself. Those that use
    /// `self` pass over a function without it, such as a constructor.
    pub fn inherit(&mut self, block: Self, has_self: bool) {
        for setting in block.settings {
            let usable = has_self || !Mentions::of(setting.value.to_token_stream()).has("self");
            if usable && self.get(setting.key).is_none() {
                self.settings.push(setting);
            }
        }
    }

    fn parse_one(&mut self, input: ParseStream<'_>) -> Result<()> {
        if input.peek(syn::LitStr) {
            let name: syn::LitStr = input.parse()?;
            let message = format!("expected an option; write `name = {}`", name.token());
            return Err(Error::new(name.span(), message));
        }
        let word = Ident::parse_any(input)
            .map_err(|error| Error::new(error.span(), format!("expected an option: {LIST}")))?;
        let repeated = || Error::new(word.span(), format!("`{word}` is given twice; remove one"));
        if word == "skip" {
            if !input.is_empty() && !input.peek(Token![,]) {
                let message = "`skip` takes no value; for warm-up calls write `skip_first = 3`";
                return Err(Error::new(word.span(), message));
            }
            return self.skip.replace(word.span()).map_or(Ok(()), |_| Err(repeated()));
        }
        let Some(&(key, _, example)) = KEYS.iter().find(|(_, spelling, _)| word == spelling) else {
            return Err(Error::new(word.span(), format!("unknown option `{word}`; write {LIST}")));
        };
        if self.get(key).is_some() {
            return Err(repeated());
        }
        if input.parse::<Option<Token![=]>>()?.is_none()
            || input.is_empty()
            || input.peek(Token![,])
        {
            let message = format!("`{word}` needs a value, as in `{word} = {example}`");
            return Err(Error::new(word.span(), message));
        }
        let value = Value::parse(key, input)?;
        self.settings.push(Setting { key, word, value });
        Ok(())
    }
}

/// The settings, in a form that parses back.
impl ToTokens for Options {
    fn to_tokens(&self, output: &mut TokenStream) {
        for Setting { word, value, .. } in &self.settings {
            output.extend(quote!(#word = #value,));
        }
    }
}

const LIST: &str = "`name`, `stream`, `label`, `memory`, `every`, `skip_first`, `flops`, `bytes`, \
                    `crate` or `skip`";

impl Parse for Options {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let mut options = Self::default();
        while !input.is_empty() {
            options.parse_one(input)?;
            if !input.is_empty() && input.parse::<Option<Token![,]>>()?.is_none() {
                return Err(input.error("expected `,` between options"));
            }
        }
        match (options.skip, options.settings.iter().find(|setting| setting.key != Key::Crate)) {
            (Some(_), Some(Setting { word, .. })) => {
                let message = format!("`{word}` has no effect beside `skip`; remove one of them");
                Err(Error::new(word.span(), message))
            }
            _ => Ok(options),
        }
    }
}
