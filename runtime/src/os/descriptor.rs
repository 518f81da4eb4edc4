//! The descriptors 1 and 2: whether they still lead to a console, and writing with a time limit.
//!
//! A program that closes one gives its number to the next file that it opens.

use std::{
    fs::{File, Metadata},
    io::{self, ErrorKind, Write},
    mem::ManuallyDrop,
    os::{
        fd::{FromRawFd, RawFd},
        unix::fs::{FileTypeExt, MetadataExt},
    },
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

/// How long a full pipe may take nothing.
const STALL_LIMIT: Duration = Duration::from_secs(5);

pub(super) const STDOUT: Descriptor = Descriptor(libc::STDOUT_FILENO);
pub(super) const STDERR: Descriptor = Descriptor(libc::STDERR_FILENO);
const STDIN: Descriptor = Descriptor(libc::STDIN_FILENO);

/// A file's device and inode.
type Identity = (u64, u64);

/// What each standard descriptor led to as this code was loaded, if the process had inherited it.
static INHERITED: OnceLock<[Option<Identity>; 3]> = OnceLock::new();
/// Set while a descriptor's last write has timed out, so that the next does not wait again.
static IS_STALLED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn note_inherited() {
        // Node.js sets the flag on all that it has inherited, before it loads any library.
        let is_inherited = |it: &Descriptor| !it.closes_on_exec() || STDIN.closes_on_exec();
        let all = [STDIN, STDOUT, STDERR];
        INHERITED.get_or_init(|| all.map(|it| it.identity().filter(|_| is_inherited(&it))));
    }
    note_inherited
};

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Descriptor(RawFd);

impl Descriptor {
    /// Whether text may go to it: it was inherited, or the program has redirected it on purpose.
    pub fn is_console(self) -> bool {
        let Some(kind) = self.metadata().map(|metadata| metadata.file_type()) else { return false };
        let inherited = INHERITED.get().and_then(|all| all[self.0 as usize]);
        let other = if self == STDERR { STDOUT } else { STDERR };
        if [inherited, other.identity()].contains(&self.identity()) {
            return true;
        }
        // `dup2` clears this flag, while Rust, Python and Go set it on all that they open.
        !self.closes_on_exec() && !kind.is_socket()
    }

    /// Writes all of `text`, unless the reader takes nothing for [`STALL_LIMIT`].
    pub fn write(self, mut text: &[u8]) -> io::Result<()> {
        let is_stalled = &IS_STALLED[self.0 as usize];
        let is_file = self.metadata().is_some_and(|metadata| metadata.is_file());
        let mut progressed = Instant::now();
        while !text.is_empty() {
            let limit = if is_stalled.load(Relaxed) { Duration::ZERO } else { STALL_LIMIT };
            let piece = if is_file { text } else { first_lines(text) };
            let room = self.wait_for_room(limit.saturating_sub(progressed.elapsed()));
            match room.and_then(|()| self.file().write(piece)) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => {
                    text = &text[written..];
                    progressed = Instant::now();
                    is_stalled.store(false, Relaxed);
                }
                Err(error) if !is_passing(&error) => return Err(error),
                Err(_) if progressed.elapsed() < limit => {}
                Err(error) => {
                    is_stalled.store(true, Relaxed);
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    fn wait_for_room(self, limit: Duration) -> io::Result<()> {
        let mut wanted = libc::pollfd { fd: self.0, events: libc::POLLOUT, revents: 0 };
        // SAFETY: the pointer is to one entry.
        match unsafe { libc::poll(&raw mut wanted, 1, limit.as_millis() as libc::c_int) } {
            -1 => Err(io::Error::last_os_error()),
            0 => Err(ErrorKind::WouldBlock.into()),
            _ => Ok(()),
        }
    }

    fn file(self) -> ManuallyDrop<File> {
        // SAFETY: the descriptor is never closed here, and using a closed one only fails.
        ManuallyDrop::new(unsafe { File::from_raw_fd(self.0) })
    }

    fn metadata(self) -> Option<Metadata> {
        self.file().metadata().ok()
    }

    fn identity(self) -> Option<Identity> {
        self.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
    }

    fn closes_on_exec(self) -> bool {
        // SAFETY: this only reads the descriptor's flags.
        unsafe { libc::fcntl(self.0, libc::F_GETFD) == libc::FD_CLOEXEC }
    }
}

fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

/// As much as a pipe with any room takes without blocking. It ends with a line where it can, so that
/// other writers cut none in two.
fn first_lines(text: &[u8]) -> &[u8] {
    let Some(most) = text.get(..libc::PIPE_BUF) else { return text };
    most.iter().rposition(|&byte| byte == b'\n').map_or(most, |end| &most[..=end])
}
