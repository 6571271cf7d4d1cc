//! Records, for each thread, which host tables have recently had to be read from a file.

use std::cell::{Cell, RefCell};
use std::mem;
use std::time::{Duration, Instant};

/// A table that has no recent I/O is probed at most once in this time, so small gathers stay fast.
const PROBE_INTERVAL: Duration = Duration::from_millis(5);
/// How long a table's I/O counts as recent. It is longer than a training step.
const RECENT_IO_DURATION: Duration = Duration::from_secs(10);
/// The number of accesses without I/O after which earlier I/O is not recent, to bound probe costs.
const RECENT_IO_ACCESS_COUNT: u32 = 1000;
const HISTORY_LENGTH: usize = 8;

/// What a thread knows about the pages of a table.
#[derive(Clone, Copy, PartialEq)]
pub enum PagingState {
    Unknown,
    /// It was found cached within `PROBE_INTERVAL`, and has no recent I/O.
    Cached,
    /// It has recent I/O, but its last access had none.
    PartlyCached,
    /// Its last access had I/O, and is recent.
    Uncached,
}

#[derive(Clone, Copy)]
struct TableRecord {
    address: usize,
    access_time: Instant,
    /// The time of the last I/O, and the number of accesses since.
    last_io: Option<(Instant, u32)>,
}

thread_local! {
    /// Latest first.
    static HISTORY: RefCell<[Option<TableRecord>; HISTORY_LENGTH]> =
        const { RefCell::new([None; HISTORY_LENGTH]) };
    static LAST_IO_COUNT: Cell<libc::c_long> = const { Cell::new(0) };
}

/// Returns whether this thread has started a read or waited for a page since its previous call.
pub fn poll_thread_io() -> bool {
    // SAFETY: `rusage` is plain data, which the call fills.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage
    };
    let io_count = usage.ru_inblock + usage.ru_majflt;
    LAST_IO_COUNT.replace(io_count) != io_count
}

/// Returns the state of the table at `address`.
pub fn get_paging_state(address: usize) -> PagingState {
    let record = HISTORY.with_borrow(|history| {
        history.iter().flatten().find(|record| record.address == address).copied()
    });
    let Some(TableRecord { access_time, last_io, .. }) = record else {
        return PagingState::Unknown;
    };
    let now = Instant::now();
    match last_io.filter(|&(time, _)| now - time < RECENT_IO_DURATION) {
        Some((_, 0)) => PagingState::Uncached,
        Some(_) => PagingState::PartlyCached,
        None if now - access_time < PROBE_INTERVAL => PagingState::Cached,
        None => PagingState::Unknown,
    }
}

/// Records an access to the table at `address`.
pub fn record_access(address: usize, has_io: bool) {
    HISTORY.with_borrow_mut(|history| {
        let index = (history.iter().flatten()).position(|record| record.address == address);
        let earlier_io = (index.and_then(|index| history[index]?.last_io))
            .map(|(time, access_count)| (time, access_count + 1))
            .filter(|&(_, access_count)| access_count < RECENT_IO_ACCESS_COUNT);
        let access_time = Instant::now();
        let last_io = has_io.then_some((access_time, 0)).or(earlier_io);
        history[..=index.unwrap_or(HISTORY_LENGTH - 1)].rotate_right(1);
        history[0] = Some(TableRecord { address, access_time, last_io });
    });
}
