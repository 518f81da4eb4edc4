//! Keeps a name or label plain text wherever it is shown.

/// Whether a character would move the cursor, start an escape code or reorder the text around it.
pub(super) fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with what a terminal would act on spelled as in Rust.
pub(crate) fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            out.extend(character.escape_default());
        } else {
            out.push(character);
        }
    }
    out
}

/// Text for an element or a quoted attribute.
pub(super) fn html(text: &str) -> String {
    let text = printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace('"', "&quot;").replace('\'', "&#39;")
}

/// The value of a Prometheus label, which has an escape for a line feed and no other control.
pub(super) fn prometheus(text: &str) -> String {
    let line = |line: &str| printable(line).replace('\\', "\\\\").replace('"', "\\\"");
    Vec::from_iter(text.split('\n').map(line)).join("\\n")
}

/// A name for a Markdown table. A code span reads best, and keeps `@user` and `#1` from linking,
/// but parsers disagree about some characters inside one.
pub(super) fn markdown_name(text: &str) -> String {
    let text = printable(text);
    if text.trim().is_empty() || text.contains(['`', '|', '\\', '<']) {
        return markdown(&text);
    }
    format!("`{text}`")
}

/// Prose for Markdown.
pub(crate) fn markdown(text: &str) -> String {
    let text = printable(text);
    let mut out = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + character.len_utf8()..]);
        let in_word =
            before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric);
        match character {
            '<' => out += "&lt;",
            '>' => out += "&gt;",
            '&' => out += "&amp;",
            '_' if in_word => out.push('_'),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '#' | '@' => {
                out.extend(['\\', character]);
            }
            // These would start a link.
            ':' if after.starts_with("//") => out += "\\:",
            '.' if before.ends_with("www") => out += "\\.",
            _ => out.push(character),
        }
    }
    out
}

/// A CSV cell that no spreadsheet runs as a formula, even one that splits cells at semicolons.
pub(super) fn spreadsheet(text: &str) -> String {
    const STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    let guard = |piece: &str| {
        let bare = piece.trim_start_matches(|it: char| it.is_whitespace() || it == '"');
        format!("{}{piece}", if bare.starts_with(STARTS) { "'" } else { "" })
    };
    Vec::from_iter(printable(text).split(';').map(guard)).join(";")
}
