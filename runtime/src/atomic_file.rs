//! Replacing a file so that a reader, a failure or a kill sees the old one or the new one, whole.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

/// Makes the missing folders, has `fill` write a file beside `path`, syncs it, and renames it.
pub(crate) fn write(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let path = follow_links(path)?;
    let old = fs::metadata(&path).ok();
    // A rename would put a file in the place of a pipe or a device.
    match &old {
        Some(old) if old.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
        Some(old) if !old.is_file() => return Err(io::Error::other("it is not a regular file")),
        _ => {}
    }
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    fs::create_dir_all(folder)?;

    // `create_new` gives the permissions of any new file, where tempfile's own are private.
    let mut draft = tempfile::Builder::new()
        .prefix(".gpu-timed-")
        .suffix(".tmp")
        .make_in(folder, |draft| File::create_new(draft))?;
    if let Some(old) = old {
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

/// Renaming onto a link would replace the link, and leave its target stale or never made.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    const MOST_LINKS: usize = 40;
    let mut path = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(io::Error::other("its links form a loop"))
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::{PermissionsExt, symlink};
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn a_link_and_the_permissions_of_its_target_survive() {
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

    #[test]
    fn a_dangling_link_gets_its_target_and_what_is_no_file_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let [target, link, circle, socket] =
            ["target", "link", "circle", "socket"].map(|name| folder.path().join(name));
        symlink("target", &link).unwrap();
        write(&link, |file| file.write_all(b"new")).unwrap();
        assert_eq!(fs::read(target).unwrap(), b"new");

        symlink("circle", &circle).unwrap();
        let _listener = UnixListener::bind(&socket).unwrap();
        for path in [&circle, &socket, folder.path()] {
            assert!(write(path, |_| unreachable!()).is_err() && !path.is_file(), "{path:?}");
        }
    }
}
