//! The name that a site has in reports.

/// Where a site's name comes from.
pub enum SiteName {
    Given(&'static str),
    /// An attribute on a method cannot see the `impl` around it. The compiler's path of a type
    /// that is declared inside the body shows it.
    Function {
        module: &'static str,
        function: &'static str,
        has_self: bool,
        marker_path: fn() -> &'static str,
    },
}

impl SiteName {
    /// The given name, or `module::[Type::]function`.
    pub(crate) fn resolve(&self) -> String {
        match *self {
            Self::Given(name) => name.to_owned(),
            Self::Function { module, function, has_self, marker_path } => {
                match owner(marker_path(), module, has_self) {
                    Some(owner) => format!("{module}::{owner}::{function}"),
                    None => format!("{module}::{function}"),
                }
            }
        }
    }

    /// The header of a method's `impl`, such as `Dense<f32>`, if it says more than the name does.
    pub(crate) fn impl_header(&self) -> Option<String> {
        let Self::Function { module, has_self, marker_path, .. } = *self else { return None };
        impl_header(marker_path(), module, has_self)
    }
}

/// The self type of the function that holds the marker, or the trait of a default method.
fn owner(marker_path: &str, module: &str, has_self: bool) -> Option<String> {
    let (self_type, of_trait) = type_and_trait(marker_path, module, has_self)?;
    // A blanket implementation has no type to show.
    Some(shorten(self_type))
        .filter(|name| name != "_")
        .or_else(|| Some(shorten(of_trait.unwrap_or(self_type))))
}

fn impl_header(marker_path: &str, module: &str, has_self: bool) -> Option<String> {
    let (self_type, of_trait) = type_and_trait(marker_path, module, has_self)?;
    let header = match of_trait {
        Some(of_trait) => without_modules(&format!("<{self_type} as {of_trait}>")),
        None => without_modules(self_type),
    };
    (header != shorten(self_type)).then_some(header)
}

fn type_and_trait<'a>(
    marker_path: &'a str,
    module: &str,
    has_self: bool,
) -> Option<(&'a str, Option<&'a str>)> {
    let segments = split_outside_brackets(marker_path, "::");
    // From the end: the marker, async blocks, generic arguments, the function, and then its parent.
    let is_named = |segment: &&&str| !segment.starts_with('{');
    let mut outward = segments.iter().rev().skip(1).filter(is_named);
    outward.find(|segment| !segment.starts_with('<'))?;
    let parent = *outward.next()?;
    let Some(header) = parent.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')) else {
        // Only its spelling tells a type from a function around a nested one.
        let is_type = parent.contains('<') || parent.starts_with(char::is_uppercase);
        let is_module = module.rsplit("::").next() == Some(parent);
        return (has_self || (is_type && !is_module)).then_some((parent, None));
    };
    Some(match header.strip_prefix("impl ") {
        Some(header) => match split_outside_brackets(header, " for ")[..] {
            [of_trait, self_type] => (self_type, Some(of_trait)),
            _ => (header, None),
        },
        None => match split_outside_brackets(header, " as ")[..] {
            [self_type, of_trait] => (self_type, Some(of_trait)),
            _ => (header, None),
        },
    })
}

/// Each character with its position and the number of `brackets` around it, itself included.
fn with_depth(text: &str, brackets: [&str; 2]) -> impl Iterator<Item = (usize, char, usize)> {
    let mut depth = 0_usize;
    text.char_indices().map(move |(at, symbol)| {
        depth += usize::from(brackets[0].contains(symbol));
        let around = depth;
        if brackets[1].contains(symbol) && !text[..at].ends_with('-') {
            depth = depth.saturating_sub(1);
        }
        (at, symbol, around)
    })
}

fn split_outside_brackets<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for (at, _, depth) in with_depth(text, ["<([", ">)]"]) {
        if depth == 0 && at >= start && text[at..].starts_with(separator) {
            parts.push(&text[start..at]);
            start = at + separator.len();
        }
    }
    parts.push(&text[start..]);
    parts
}

fn without_modules(ty: &str) -> String {
    let mut short = String::new();
    for symbol in ty.chars() {
        if symbol == ':' {
            let is_part = |c: char| c.is_alphanumeric() || "_{}#".contains(c);
            short.truncate(short.trim_end_matches(is_part).len());
        } else {
            short.push(symbol);
        }
    }
    short
}

/// A type without its modules, generic arguments and outer references.
fn shorten(ty: &str) -> String {
    let outside = with_depth(ty, ["<", ">"]).filter(|&(_, _, depth)| depth == 0);
    let short = without_modules(&String::from_iter(outside.map(|(_, symbol, _)| symbol)));
    let mut short = short.as_str();
    while let Some(rest) = ["&", "'_ ", "mut ", "dyn "].iter().find_map(|p| short.strip_prefix(p)) {
        short = rest;
    }
    split_outside_brackets(short, " + ")[0].to_owned()
}

#[cfg(test)]
mod tests {
    use super::{impl_header, owner};

    #[test]
    fn the_owner_is_read_from_each_form_of_path() {
        let cases = [
            ("app::f::M", None),
            ("app::f::{{closure}}::M", None),
            ("app::outer::f::M", None),
            ("app::Model::outer::f::M", None),
            ("<app::Model as app::Layer>::outer::{{closure}}::f::M", None),
            ("app::Model::f::M", Some("Model")),
            ("app::Größe<_, 3>::f::{{closure}}::{{closure}}::M", Some("Größe")),
            ("<app::Model<fn() -> u8> as core::ops::Add<app::X>>::f::M", Some("Model")),
            ("app::<impl other::Model<_>>::f::M", Some("Model")),
            ("app::<impl other::Layer for alloc::vec::Vec<_>>::f::M", Some("Vec")),
            ("<&mut app::main::{{closure}}::Model as app::Layer>::f::M", Some("Model")),
            ("<dyn app::Layer + core::marker::Send>::f::M", Some("Layer")),
            ("<(app::A, [app::B<u8>; 2]) as app::Layer>::f::M", Some("(A, [B; 2])")),
            ("<_ as app::Layer<u8>>::f::M", Some("Layer")),
            ("", None),
        ];
        for (path, expected) in cases {
            assert_eq!(owner(path, "app", false).as_deref(), expected, "{path}");
        }
    }

    #[test]
    fn the_header_keeps_generic_arguments_and_the_trait() {
        for (path, expected) in [
            ("app::Model::f::M", None),
            ("app::Dense<half::f16>::f::M", Some("Dense<f16>")),
            ("<app::Dense<i8> as app::Layer>::f::M", Some("<Dense<i8> as Layer>")),
            ("app::<impl other::Layer for alloc::vec::Vec<_>>::f::M", Some("<Vec<_> as Layer>")),
        ] {
            assert_eq!(impl_header(path, "app", false).as_deref(), expected, "{path}");
        }
    }

    #[test]
    fn spelling_decides_only_where_nothing_else_does() {
        assert_eq!(owner("app::bf16::f::M", "app", true).as_deref(), Some("bf16"));
        assert_eq!(owner("App::f::M", "App", false), None);
    }
}
