//! Locking that cannot panic, and that can give up.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Poison is ignored: a panic that unwinds through a span must not start another.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(std::sync::TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(std::sync::TryLockError::WouldBlock) => None,
    }
}

/// For reports, which must end even if the holder is stuck in the driver, or is this very thread,
/// exiting from a signal handler.
pub(crate) fn lock_or_give_up<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    poll(std::time::Duration::from_secs(5), || try_lock(mutex))
}

/// Repeats `attempt` until it gives a value or `patience` runs out.
pub(crate) fn poll<T>(
    patience: std::time::Duration,
    mut attempt: impl FnMut() -> Option<T>,
) -> Option<T> {
    use std::time::{Duration, Instant};

    let start = Instant::now();
    loop {
        let (value, waited) = (attempt(), start.elapsed());
        if value.is_some() || waited >= patience {
            return value;
        }
        std::thread::sleep((waited / 8).min(Duration::from_millis(2)));
    }
}
