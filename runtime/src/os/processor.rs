//! A thread's processor clock, which stands still while the thread sleeps. Any thread can read it.

/// The number of this thread's clock. It is 0 where the system has none.
pub(crate) fn own_clock() -> i32 {
    #[cfg_attr(not(target_os = "linux"), expect(unused_mut, reason = "there is no clock"))]
    let mut clock: i32 = 0;
    #[cfg(target_os = "linux")]
    // SAFETY: the thread is this one, and the pointer is to a clock's number.
    unsafe {
        libc::pthread_getcpuclockid(libc::pthread_self(), &raw mut clock)
    };
    clock
}

/// The nanoseconds for which the clock's thread has run, unless it has ended.
#[cfg(target_os = "linux")]
pub(crate) fn time_on(clock: i32) -> Option<u64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the system checks the number, and the pointer is to a time.
    let is_read = clock != 0 && unsafe { libc::clock_gettime(clock, &raw mut time) } == 0;
    is_read.then_some(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn time_on(_: i32) -> Option<u64> {
    None
}

/// Asks for the cache lines of memory that this thread is about to write, without waiting for them.
#[inline]
pub(crate) fn prepare_to_write<T>(items: &[T]) {
    let (start, bytes) = (items.as_ptr().addr(), size_of_val(items));
    for _address in (start..start + bytes).step_by(64) {
        // SAFETY: a prefetch is a hint, which changes nothing and cannot fault.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) _address, options(nostack, readonly, preserves_flags));
        }
    }
}
