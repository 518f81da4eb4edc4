//! A kernel's demangled name, cut down to what tells it from the others.

/// Without `void` and the parameters, and cut to `most` characters.
pub(super) fn short(name: &str, most: usize) -> String {
    let name = name.strip_prefix("void ").unwrap_or(name).replace("(anonymous namespace)::", "");
    let name = without_parameters(&name);
    match name.char_indices().nth(most.saturating_sub(1)) {
        Some((end, _)) if name.chars().count() > most => format!("{}…", &name[..end]),
        _ => name.to_owned(),
    }
}

/// Parentheses also occur in template arguments, so it looks for the pair that ends the name.
fn without_parameters(name: &str) -> &str {
    let mut depth: usize = 0;
    for (at, character) in name.char_indices().rev() {
        match character {
            ')' => depth += 1,
            '(' if depth == 1 && at > 0 => return &name[..at],
            '(' if depth > 0 => depth -= 1,
            _ if depth == 0 => break,
            _ => {}
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::short;

    #[test]
    fn the_template_arguments_stay_and_the_parameters_go() {
        for (name, expected) in [
            ("void gemm<(Op)1, 8>(float const*, void (*)(int))", "gemm<(Op)1, 8>"),
            ("at::(anonymous namespace)::fill(int)", "at::fill"),
            ("(other kernels)", "(other kernels)"),
            ("exactly_twenty_chars", "exactly_twenty_chars"),
            ("größer_als_zwanzig_zeichen", "größer_als_zwanzig_…"),
        ] {
            assert_eq!(short(name, 20), expected);
        }
    }
}
