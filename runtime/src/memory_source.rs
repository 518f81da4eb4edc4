//! The trait by which an application's own allocator reports its use.

/// An allocator's own account of device memory, for programs that do not allocate from the driver's
/// pool. Install it with [`set_memory_source`](crate::set_memory_source).
///
/// ```
/// use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
/// use gpu_timed::{MemoryReading, MemorySource};
///
/// // The allocator adds to `USED`, and raises `PEAK` to it.
/// static USED: AtomicU64 = AtomicU64::new(0);
/// static PEAK: AtomicU64 = AtomicU64::new(0);
///
/// struct Arena;
///
/// impl MemorySource for Arena {
///     fn read(&self, _device: u32) -> Option<MemoryReading> {
///         let used = USED.load(Relaxed);
///         Some(MemoryReading::new(used, PEAK.swap(used, Relaxed)))
///     }
/// }
///
/// gpu_timed::set_memory_source(Arena);
/// ```
pub trait MemorySource: Send + Sync + 'static {
    /// The bytes in use on `device`, and the most since it was last asked about that device. `None`
    /// leaves the call without a memory figure.
    ///
    /// It runs at the entry and exit of every span, so it must be quick, and must not take a lock
    /// that is ever held around an annotated call.
    fn read(&self, device: u32) -> Option<MemoryReading>;
}

/// One answer of a [`MemorySource`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryReading {
    /// The bytes in use now.
    pub used_bytes: u64,
    /// The most bytes in use since the last reading.
    pub peak_bytes: u64,
}

impl MemoryReading {
    /// A reading. The peak is raised to the present use if it is lower.
    ///
    /// ```
    /// assert_eq!(gpu_timed::MemoryReading::new(8, 0).peak_bytes, 8);
    /// ```
    pub fn new(used_bytes: u64, peak_bytes: u64) -> Self {
        Self { used_bytes, peak_bytes: peak_bytes.max(used_bytes) }
    }
}
