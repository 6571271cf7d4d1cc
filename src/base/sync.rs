//! Locks that a forked child can use.
//!
//! parking_lot keeps blocked threads in a global table. A child inherits the entries of threads that
//! it does not have, and can deadlock on them. parking_lot therefore guards only GPU state, which a
//! child never uses. All other state uses these futex-based locks.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{self, MutexGuard, PoisonError, RwLock, RwLockWriteGuard};
use std::time::Duration;

/// `std::sync::Mutex` without poisoning. A static one belongs in a `ProcessLocal`.
#[derive(Default)]
pub struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok()
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn into_inner(self) -> T {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

/// `std::sync::Condvar`, but a notification costs no system call while no thread waits.
#[derive(Default)]
pub struct Condvar {
    inner: sync::Condvar,
    /// Updated under the mutex. A notifier has held that mutex to change the state, so it sees every
    /// waiter that missed the change.
    waiter_count: AtomicUsize,
}

impl Condvar {
    /// Waits while `is_blocked` holds, for at most `timeout`.
    pub fn wait_while<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Option<Duration>,
        is_blocked: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        self.waiter_count.fetch_add(1, Relaxed);
        let guard = match timeout {
            None => {
                self.inner.wait_while(guard, is_blocked).unwrap_or_else(PoisonError::into_inner)
            }
            Some(timeout) => {
                let result = self.inner.wait_timeout_while(guard, timeout, is_blocked);
                result.unwrap_or_else(PoisonError::into_inner).0
            }
        };
        self.waiter_count.fetch_sub(1, Relaxed);
        guard
    }

    pub fn notify_one(&self) {
        if self.waiter_count.load(Relaxed) > 0 {
            self.inner.notify_one();
        }
    }

    pub fn notify_all(&self) {
        if self.waiter_count.load(Relaxed) > 0 {
            self.inner.notify_all();
        }
    }
}

/// Held for writing during `fork`, and for reading by `defer_fork`.
static FORK_LOCK: RwLock<()> = RwLock::new(());

thread_local! {
    static FORK_GUARD: Cell<Option<RwLockWriteGuard<'static, ()>>> = const { Cell::new(None) };
}

/// Installs the `pthread_atfork` handlers that `defer_fork` relies on. Call it once.
pub fn install_fork_handlers() {
    extern "C" fn acquire_fork_lock() {
        FORK_GUARD.set(Some(FORK_LOCK.write().unwrap_or_else(PoisonError::into_inner)));
    }
    extern "C" fn release_fork_lock() {
        FORK_GUARD.set(None);
    }
    // SAFETY: the handlers only acquire and release a futex-based lock on the forking thread.
    unsafe {
        libc::pthread_atfork(
            Some(acquire_fork_lock),
            Some(release_fork_lock),
            Some(release_fork_lock),
        )
    };
}

/// Runs `critical_section` while no thread can fork. It must not block, nest, or run a callback.
pub fn defer_fork<T>(critical_section: impl FnOnce() -> T) -> T {
    let _guard = FORK_LOCK.read().unwrap_or_else(PoisonError::into_inner);
    critical_section()
}

/// A mutex that is never held across a fork, for state that a child inherits and keeps using.
#[derive(Default)]
pub struct ForkSafeMutex<T>(Mutex<T>);

impl<T> ForkSafeMutex<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// `access` has the restrictions of `defer_fork`, so it returns replaced values and does not
    /// drop them.
    pub fn with_lock<R>(&self, access: impl FnOnce(&mut T) -> R) -> R {
        defer_fork(|| access(&mut self.0.lock()))
    }
}
