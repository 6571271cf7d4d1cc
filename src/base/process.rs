//! Fork detection, and statics that a forked child does not inherit.

use std::ptr::null_mut;
use std::sync::Once;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::*};

static FORK_COUNT: AtomicU32 = AtomicU32::new(0);

/// Returns a number that differs between a process and its forked child. It makes no system call.
pub fn get_fork_generation() -> u32 {
    extern "C" fn increment_fork_count() {
        FORK_COUNT.fetch_add(1, Relaxed);
    }
    static REGISTER_HANDLER: Once = Once::new();
    REGISTER_HANDLER.call_once(|| {
        // SAFETY: the handler only updates an atomic.
        unsafe { libc::pthread_atfork(None, None, Some(increment_fork_count)) };
    });
    FORK_COUNT.load(Relaxed)
}

/// A lazy static that a forked child reinitializes, because the threads that own its locks do not
/// exist there. The child leaks the parent's value.
pub struct ProcessLocal<T>(AtomicPtr<Instance<T>>);

struct Instance<T> {
    fork_generation: u32,
    value: T,
}

impl<T: Default + Sync> ProcessLocal<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    /// Returns this process's value, which starts as `T::default()`.
    pub fn get(&'static self) -> &'static T {
        loop {
            let current = self.0.load(Acquire);
            // SAFETY: a published value is never freed.
            match unsafe { current.as_ref() } {
                Some(Instance { fork_generation, value })
                    if *fork_generation == get_fork_generation() =>
                {
                    return value;
                }
                _ => {
                    let instance = Box::into_raw(Box::new(Instance {
                        fork_generation: get_fork_generation(),
                        value: T::default(),
                    }));
                    if self.0.compare_exchange(current, instance, AcqRel, Acquire).is_err() {
                        // SAFETY: the exchange failed, so the pointer was never published.
                        drop(unsafe { Box::from_raw(instance) });
                    }
                }
            }
        }
    }
}
