//! Replacing a file so that a reader, a failure or a kill sees the old one or the new one, whole.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

/// Makes the missing folders, has `fill` write a file beside `path`, syncs it, and renames it.
pub(crate) fn write(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    // Renaming onto a link would replace the link, and leave its target stale.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    fs::create_dir_all(folder)?;

    // `create_new` gives the permissions of any new file, where tempfile's own are private.
    let mut draft = tempfile::Builder::new()
        .prefix(".gpu-timed-")
        .suffix(".tmp")
        .make_in(folder, |draft| File::create_new(draft))?;
    if let Ok(old) = fs::metadata(&path) {
        // Some file systems have no permissions to set.
        let _ = draft.as_file().set_permissions(old.permissions());
    }
    fill(draft.as_file_mut())?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;

    // Makes the rename outlast a power cut, where a folder can be synced at all.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a/b/report.txt");
        write(&path, |file| file.write_all(b"old")).unwrap();
        let failed = write(&path, |file| file.write_all(b"ne").and(Err(io::Error::other("full"))));
        assert_eq!(failed.unwrap_err().to_string(), "full");
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    }

    #[cfg(unix)]
    #[test]
    fn a_link_and_the_permissions_of_its_target_survive() {
        use std::os::unix::fs::{PermissionsExt, symlink};
        let folder = tempfile::tempdir().unwrap();
        let (target, link) = (folder.path().join("target"), folder.path().join("link"));
        fs::write(&target, "old").unwrap();
        fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
        symlink(&target, &link).unwrap();
        write(&link, |file| file.write_all(b"new")).unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(&target).unwrap(), b"new");
        assert_eq!(fs::metadata(&target).unwrap().permissions().mode() & 0o777, 0o640);
    }
}
