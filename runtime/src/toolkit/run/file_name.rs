//! Which names a run's files may have.

use std::{
    io,
    path::{self, Component, Path, PathBuf},
};

use crate::run_folder::is_own_file;

/// The path of `name` in `folder`, unless it would leave the folder or is one of the run's own files.
pub(super) fn resolve(folder: &Path, name: &Path) -> io::Result<PathBuf> {
    let refuse = |reason: &str| Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
    let mut inside = PathBuf::new();
    for part in name.strip_prefix(folder).unwrap_or(name).components() {
        match part {
            Component::Normal(part) => inside.push(part),
            Component::CurDir => {}
            _ => return refuse("the name must stay inside the run's folder"),
        }
    }
    match inside.iter().next() {
        // Some file systems ignore case.
        Some(first) if is_own_file(&first.to_ascii_lowercase()) => {
            refuse("gpu-timed keeps that name for a file of its own")
        }
        Some(_) if !name.to_string_lossy().ends_with(path::is_separator) => Ok(folder.join(inside)),
        _ => refuse("the name must be a file's"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(name: &str) -> Option<PathBuf> {
        resolve(Path::new("/runs/1"), Path::new(name)).ok()
    }

    #[test]
    fn names_inside_the_folder_pass() {
        for name in ["a/run.log", "./a//run.log", "/runs/1/a/run.log"] {
            assert_eq!(resolved(name), Some("/runs/1/a/run.log".into()), "{name}");
        }
    }

    #[test]
    fn other_names_are_refused() {
        let outside = ["../x", "a/../../x", "/x", "/runs/1/../x", "/runs/10/x"];
        let own =
            ["run.log", "./Report.JSON", "report.json/x", ".gpu-timed-run", "a.gpu-timed.json"];
        for name in [&outside[..], &own, &["", ".", "a/", "/runs/1"]].concat() {
            assert_eq!(resolved(name), None, "{name}");
        }
    }
}
