//! Prevents background threads from using the CUDA driver or its memory while it shuts down at
//! process exit.

use super::error::{Result, catch_panics, ensure};
use super::process::ProcessLocal;
use std::mem::ManuallyDrop;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

/// The longest that process exit waits for active threads.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
struct ExitBarrier {
    is_exiting: AtomicBool,
    active_thread_count: AtomicUsize,
}

static EXIT_BARRIER: ProcessLocal<ExitBarrier> = ProcessLocal::new();

/// Makes process exit wait for `run_unless_exiting`. Call it before starting a thread.
pub fn install_exit_barrier() {
    extern "C" fn wait_for_threads() {
        let (barrier, start) = (EXIT_BARRIER.get(), Instant::now());
        barrier.is_exiting.store(true, SeqCst);
        while barrier.active_thread_count.load(SeqCst) > 0 && start.elapsed() < EXIT_TIMEOUT {
            thread::sleep(Duration::from_millis(1));
        }
    }
    static INSTALLED: Once = Once::new();
    // SAFETY: the handler only reads and writes atomics.
    INSTALLED.call_once(|| _ = unsafe { libc::atexit(wait_for_threads) });
}

/// Runs `body`, and converts its panic to an error. If the process is exiting, `body` is neither run
/// nor dropped, since dropping what it owns may call the driver.
pub fn run_unless_exiting<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let (barrier, body) = (EXIT_BARRIER.get(), ManuallyDrop::new(body));
    barrier.active_thread_count.fetch_add(1, SeqCst);
    let result = catch_panics(|| {
        ensure!(!barrier.is_exiting.load(SeqCst), RuntimeError, "the process is exiting");
        ManuallyDrop::into_inner(body)()
    });
    barrier.active_thread_count.fetch_sub(1, SeqCst);
    result
}
