//! Locking that cannot panic, and waiting that can give up.

pub(crate) use std::sync::{Mutex, MutexGuard};
use std::{
    sync::{PoisonError, TryLockError},
    thread,
    time::{Duration, Instant},
};

/// How long a report waits for a lock whose holder may be stuck.
pub(crate) const LOCK_LIMIT: Duration = Duration::from_secs(5);

/// Takes the lock and ignores poison: a panic that unwinds through a span must not start another.
#[inline(always)]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// Takes the lock, unless its holder keeps it for longer than `limit`.
pub(crate) fn lock_within<T>(mutex: &Mutex<T>, limit: Duration) -> Option<MutexGuard<'_, T>> {
    try_lock(mutex).or_else(|| poll(limit, || try_lock(mutex)))
}

/// Repeats `attempt` until it gives a value or `limit` has passed.
pub(crate) fn poll<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let (value, waited) = (attempt(), start.elapsed());
        if value.is_some() || waited >= limit {
            return value;
        }
        thread::sleep((waited / 8).min(Duration::from_millis(2)));
    }
}
