//! The text of `run.log`.

use std::{
    env,
    fs::File,
    io::{self, Write},
    path::Path,
    time::SystemTime,
};

use crate::{
    os::{console, signals},
    report::{Machine, render::escape::printable},
    run_folder::LOG,
};

pub(super) fn begin(folder: &Path, machine: &Machine, seed: u64, origin: &str) -> io::Result<()> {
    let arguments: Vec<String> =
        env::args_os().map(|word| quoted(&word.to_string_lossy())).collect();
    let directory = env::current_dir().unwrap_or_default();
    let head = format!(
        "arguments: {}\ndirectory: {}\n{machine}\nseed: {seed} ({origin})\nstarted: {}\n\n",
        arguments.join(" "),
        printable(&directory.to_string_lossy()),
        timestamp(SystemTime::now()),
    );
    append(folder, &head)
}

/// Adds an entry after the time. If it cannot, the entry goes to stderr, so that it is not lost.
pub(super) fn entry(folder: &Path, text: &str) {
    // Only the first line of an entry starts at the margin.
    let text = text.trim_end_matches('\n').replace('\n', "\n    ");
    if let Err(error) = append(folder, &format!("{} {text}\n", timestamp(SystemTime::now()))) {
        console::warn(&format!("cannot write {}: {error}: {text}", folder.join(LOG).display()));
    }
}

pub(super) fn timestamp(time: SystemTime) -> String {
    let mut text = String::new();
    // The formatter refuses years before 1970 and after 9999, which a file's time can be in.
    let time = humantime::format_rfc3339_millis(time.max(SystemTime::UNIX_EPOCH));
    let _ = std::fmt::write(&mut text, format_args!("{time}"));
    text
}

/// One unbuffered write for each entry: threads do not interleave, a kill loses nothing, and a run
/// holds no descriptor.
fn append(folder: &Path, text: &str) -> io::Result<()> {
    let mut file = File::options().create(true).append(true).open(folder.join(LOG))?;
    signals::without_write_signals(|| file.write_all(text.as_bytes()))
}

/// As a POSIX shell would need it, so that the command can be pasted.
fn quoted(word: &str) -> String {
    let is_plain = |it: char| it.is_alphanumeric() || "-_./=:,+@%".contains(it);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    format!("'{}'", printable(word).replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_quoted_only_where_a_shell_needs_it() {
        let words = ["--lr=3e-4", "", "two words", "it's", "$HOME"].map(quoted);
        assert_eq!(words, ["--lr=3e-4", "''", "'two words'", r"'it'\''s'", "'$HOME'"]);
    }
}
