//! What the copies of the runtime in one process share. Each annotated library brings its own.
//!
//! They export no symbol, so they meet in a named mapping. It outlives a library that is unloaded.

use std::{
    hash::{BuildHasher, RandomState},
    iter, process,
    sync::{
        OnceLock,
        atomic::{AtomicU32, AtomicU64, Ordering::SeqCst},
    },
};

use super::library;

/// The most copies that are loaded at once and hear of each other's peaks.
const SEATS: usize = u64::BITS as usize;
const DEVICES: usize = 64;

/// Copies of other releases read it too: a change of layout needs another name for the mapping.
#[repr(C)]
struct Shared {
    /// A forked child inherits the mapping, and starts afresh.
    pid: AtomicU32,
    started: AtomicU32,
    process_id: AtomicU64,
    /// A bit for each copy that is loaded.
    taken_seats: AtomicU64,
    /// For each seat and device, the highest pool mark that other copies have lowered since it looked.
    lowered_marks: [[AtomicU64; DEVICES]; SEATS],
}

/// This copy, among those of the process.
pub(crate) struct Own {
    /// From 1, in the order of their first calls.
    pub number: u32,
    /// Random, since pids repeat across containers.
    pub process_id: u64,
    pub library: Option<String>,
    seat: Option<usize>,
    shared: &'static Shared,
}

static OWN: OnceLock<Own> = OnceLock::new();

/// Makes this copy known to the others. Call it once, before its first reading of memory.
pub(crate) fn join() {
    let library = library::name();
    mapping::with_locked(|shared| {
        if shared.pid.swap(process::id(), SeqCst) != process::id() {
            shared.started.store(0, SeqCst);
            shared.taken_seats.store(0, SeqCst);
            shared.process_id.store(RandomState::new().hash_one(process::id()), SeqCst);
        }
        let seat = shared.taken_seats.load(SeqCst).trailing_ones() as usize;
        let seat = (seat < SEATS).then_some(seat);
        if let Some(seat) = seat {
            shared.lowered_marks[seat].iter().for_each(|mark| mark.store(0, SeqCst));
            shared.taken_seats.fetch_or(1 << seat, SeqCst);
        }
        let number = shared.started.fetch_add(1, SeqCst) + 1;
        let process_id = shared.process_id.load(SeqCst);
        OWN.get_or_init(|| Own { number, process_id, library, seat, shared });
    });
}

/// Gives `None` before [`join`], and where copies cannot find each other.
#[inline]
pub(crate) fn own() -> Option<&'static Own> {
    OWN.get()
}

impl Own {
    /// The copies that have started in this process, those that were unloaded too.
    pub fn count(&self) -> u32 {
        self.shared.started.load(SeqCst)
    }

    /// Frees its seat, as the library is unloaded.
    pub fn leave(&self) {
        self.shared.taken_seats.fetch_and(!self.bit(), SeqCst);
    }

    #[inline]
    fn bit(&self) -> u64 {
        self.seat.map_or(0, |seat| 1 << seat)
    }
}

/// Tells the other copies how high a pool's mark stands. Call it before lowering the mark.
#[inline]
pub(crate) fn announce_mark(device: u32, bytes: u64) {
    let Some(own) = own() else { return };
    let others = own.shared.taken_seats.load(SeqCst) & !own.bit();
    let without_lowest = |seats: &u64| Some(seats & seats.wrapping_sub(1));
    for seats in iter::successors(Some(others), without_lowest).take_while(|&seats| seats != 0) {
        let marks = &own.shared.lowered_marks[seats.trailing_zeros() as usize];
        marks.get(device as usize).map(|mark| mark.fetch_max(bytes, SeqCst));
    }
}

/// Takes the highest mark that other copies have announced, or 0. Call it after reading the mark.
#[inline]
pub(crate) fn take_announced_mark(device: u32) -> u64 {
    let mark = own().and_then(|own| own.shared.lowered_marks[own.seat?].get(device as usize));
    mark.filter(|mark| mark.load(SeqCst) != 0).map_or(0, |mark| mark.swap(0, SeqCst))
}

#[cfg(target_os = "linux")]
mod mapping {
    use std::{
        ffi::CStr,
        fs::File,
        io::{BufRead, BufReader},
        os::fd::{AsRawFd, FromRawFd},
        ptr,
    };

    use super::Shared;

    const NAME: &CStr = c"gpu-timed-copies-v1";

    /// Finds the mapping or makes it, and runs `work` while no other copy can.
    pub fn with_locked(work: impl FnOnce(&'static Shared)) {
        let Ok(maps) = File::open("/proc/self/maps") else { return };
        // SAFETY: the descriptor is open.
        let lock = |operation| unsafe { libc::flock(maps.as_raw_fd(), operation) };
        lock(libc::LOCK_EX);
        if let Some(address) = find(&maps).or_else(create) {
            // SAFETY: a mapping of this name holds a `Shared`, of which zeros are a valid value, and
            // is never unmapped.
            work(unsafe { &*ptr::with_exposed_provenance(address) });
        }
        // Closing would not do it if a forked child had the descriptor too.
        lock(libc::LOCK_UN);
    }

    fn find(maps: &File) -> Option<usize> {
        let name = format!(" /memfd:{} (deleted)", NAME.to_string_lossy());
        let mut lines = BufReader::new(maps).split(b'\n').map_while(Result::ok);
        let line = String::from_utf8(lines.find(|line| line.ends_with(name.as_bytes()))?).ok()?;
        usize::from_str_radix(line.split_once('-')?.0, 16).ok()
    }

    fn create() -> Option<usize> {
        // SAFETY: the name is a C string. glibc has a wrapper only from 2.27.
        let made =
            unsafe { libc::syscall(libc::SYS_memfd_create, NAME.as_ptr(), libc::MFD_CLOEXEC) };
        // SAFETY: the descriptor is new, and nothing else owns it.
        let file = (made >= 0).then(|| unsafe { File::from_raw_fd(made as _) })?;
        let (length, access) = (size_of::<Shared>(), libc::PROT_READ | libc::PROT_WRITE);
        crate::os::signals::without_write_signals(|| file.set_len(length as u64)).ok()?;
        // SAFETY: the kernel chooses a free address.
        let address = unsafe {
            libc::mmap(ptr::null_mut(), length, access, libc::MAP_PRIVATE, file.as_raw_fd(), 0)
        };
        (address != libc::MAP_FAILED).then(|| address.expose_provenance())
    }
}

#[cfg(not(target_os = "linux"))]
mod mapping {
    pub fn with_locked(_: impl FnOnce(&'static super::Shared)) {}
}
