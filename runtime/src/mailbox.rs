//! Where `gpu-timed trace` meets a running program: a private folder beside the program's output.
//!
//! Each asker makes a folder of its own in it, with a [`Request`]. Each process answers there with two
//! reports, named by its id: one as its trace starts, and one when that has ended.

use std::{
    fs::{self, Metadata},
    path::{Path, PathBuf},
    time::Duration,
};

pub(crate) const REQUEST: &str = "request";
/// The extensions of the two answers.
pub(crate) const START: &str = "start";
pub(crate) const END: &str = "end";
/// The kind of the note by which the second says that the trace was refused or cut short.
pub(crate) const PROBLEM: &str = "trace_problem";

/// A JSON file, to which the asker keeps adding spaces to show that it is alive. Its time would not
/// do, since that may be on another machine's clock.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct Request {
    pub length: Duration,
    /// The name of the output, or `None` for any in the folder.
    pub output: Option<String>,
}

/// Each user has their own. It is named as a draft is, so that nothing takes it for a user's data.
pub(crate) fn inside(folder: &Path) -> PathBuf {
    folder.join(format!(".gpu-timed-trace-{}.tmp", user()))
}

/// Whether it is a real folder that only this user can write to.
pub(crate) fn is_private(mailbox: &Path) -> bool {
    mailbox.symlink_metadata().is_ok_and(|it| it.is_dir() && is_mine(&it) && owner(&it).1)
}

/// Removes an asker's folder, and the mailbox too unless another is in it.
pub(crate) fn remove(asker: &Path) {
    // A process may add an answer while it is being emptied.
    let _ = fs::remove_dir_all(asker).or_else(|_| fs::remove_dir_all(asker));
    let _ = asker.parent().map(fs::remove_dir);
}

pub(crate) fn is_mine(metadata: &Metadata) -> bool {
    owner(metadata).0 == user()
}

cfg_if! {
    if #[cfg(unix)] {
        fn user() -> u32 {
            // SAFETY: `geteuid` takes nothing and cannot fail.
            unsafe { libc::geteuid() }
        }

        /// The owner, and whether nobody else may write.
        fn owner(metadata: &Metadata) -> (u32, bool) {
            use std::os::unix::fs::MetadataExt;
            (metadata.uid(), metadata.mode() & 0o022 == 0)
        }
    } else {
        fn user() -> u32 {
            0
        }

        /// Here the folder's access list decides.
        fn owner(_: &Metadata) -> (u32, bool) {
            (0, true)
        }
    }
}
