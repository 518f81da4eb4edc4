//! Puts a request into the mailboxes of a path, and takes it back.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::super::{Failure, inputs, marker};
use crate::mailbox::{self, Request};

/// A request that is this much older than ours was left by an asker that was killed.
const STALE: Duration = Duration::from_secs(60);

/// Our folder in one mailbox. It goes as this drops.
pub(super) struct Post(pub PathBuf);

/// Asks the programs that write the file `path`. A folder stands for its own files, those of the folders
/// directly in it, and the runs and the `reports` at any depth.
pub(super) fn post_all<'a>(
    path: &Path,
    reports: impl Iterator<Item = &'a Path>,
    length: Duration,
) -> Result<Vec<Post>, Failure> {
    let (mut folders, mut output) = (BTreeSet::from([path.to_owned()]), None);
    if let Ok(entries) = path.read_dir() {
        let shown =
            entries.flatten().filter(|it| !it.file_name().to_string_lossy().starts_with('.'));
        folders.extend(shown.map(|it| it.path()).filter(|it| it.is_dir()));
        folders.extend(reports.filter_map(Path::parent).map(Path::to_owned));
        folders.extend(inputs::run_folders(path));
    } else {
        folders = BTreeSet::from([path.with_file_name(".")]);
        output = path.file_name().map(|name| name.to_string_lossy().into_owned());
    }
    let (request, mut posts) = (Request { length, output }, Vec::<Post>::new());
    let mut failure = Failure::at(path, "this run has ended");
    for folder in folders.iter().filter(|folder| !marker::has_ended(folder)) {
        match Post::new(folder, &request) {
            Ok(post) => posts.push(post),
            Err(error) => failure = Failure::at(path, format!("cannot ask there: {error}")),
        }
    }
    if posts.is_empty() { Err(failure) } else { Ok(posts) }
}

impl Post {
    fn new(folder: &Path, request: &Request) -> io::Result<Self> {
        let (mailbox, builder) = (mailbox::inside(folder), &mut DirBuilder::new());
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(builder, 0o700);
        let make_own = || match builder.create(&mailbox) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ if mailbox::is_private(&mailbox) => tempfile::tempdir_in(&mailbox),
            _ => Err(io::Error::other(format!("{} is not yours alone", mailbox.display()))),
        };
        // An asker that is leaving may remove the mailbox between the two steps.
        let post = Self(make_own().or_else(|_| make_own())?.keep());
        fs::write(post.0.join(mailbox::REQUEST), serde_json::to_vec(request)?)?;
        let written = |asker: &Path| asker.join(mailbox::REQUEST).metadata()?.modified();
        let now = written(&post.0)?;
        for other in mailbox.read_dir()?.flatten().map(|it| it.path()) {
            if written(&other).is_ok_and(|time| time + STALE < now) {
                let _ = fs::remove_dir_all(other);
            }
        }
        Ok(post)
    }

    /// Says that we are alive. It fails once a program has taken us for killed.
    pub fn renew(&self) -> io::Result<()> {
        File::options().append(true).open(self.0.join(mailbox::REQUEST))?.write_all(b" ")
    }
}

impl Drop for Post {
    fn drop(&mut self) {
        mailbox::remove(&self.0);
    }
}
