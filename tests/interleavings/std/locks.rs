//! A mutex whose waiters poll, and a condition variable that can time out, as shuttle's cannot.

use std::{
    ops::{Deref, DerefMut},
    sync::{self as real, LockResult, TryLockError, TryLockResult},
    time::Duration,
};

use crate::model::{self, OwnThreads};

#[derive(Debug, Default)]
pub struct Mutex<T: ?Sized>(real::Mutex<T>);

pub struct MutexGuard<'a, T: ?Sized>(real::MutexGuard<'a, T>, &'a Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(real::Mutex::new(value))
    }

    pub fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
        model::may_switch_threads();
        let guard = self.0.try_lock().map_err(|_| TryLockError::WouldBlock)?;
        // A thread can lose its core while it has the lock.
        model::may_switch_threads();
        Ok(MutexGuard(guard, self))
    }

    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        loop {
            match self.try_lock() {
                Ok(guard) => return Ok(guard),
                Err(_) => model::sleep(Duration::ZERO),
            }
        }
    }
}

impl<T: ?Sized> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: ?Sized> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

#[derive(Default)]
pub struct Condvar;

impl Condvar {
    pub const fn new() -> Self {
        Self
    }

    pub fn notify_all(&self) {}

    /// The time has passed as soon as this thread has its turn again, unless it is being starved.
    pub fn wait_timeout_while<'a, T>(
        &self,
        MutexGuard(guard, mutex): MutexGuard<'a, T>,
        time: Duration,
        _: impl FnMut(&mut T) -> bool,
    ) -> LockResult<(MutexGuard<'a, T>, ())> {
        drop(guard);
        model::sleep(time);
        while model::own_threads() == OwnThreads::Starved {
            model::sleep(Duration::ZERO);
        }
        Ok((mutex.lock().expect("it is never poisoned"), ()))
    }
}
