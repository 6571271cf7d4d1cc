//! Detects writes to a table whose rows a cache or a prefetched batch has copied.

use crate::base::Device;
use crate::base::sync::ForkSafeMutex;
use crate::memory::{CACHE_LINE_BYTES, is_read_only_file_mapping};
use crate::tensor::Tensor;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// The number of cache lines that a fingerprint reads. That covers all of a table of up to 4 KiB.
const PROBE_COUNT: usize = 64;

/// The memory that a `WriteWatch` covers, and its version counter.
struct Registration {
    device: Device,
    address_range: Range<usize>,
    version: Arc<AtomicU64>,
}

/// Keyed by the address of `Registration::version`.
static REGISTRATIONS: ForkSafeMutex<BTreeMap<usize, Registration>> =
    ForkSafeMutex::new(BTreeMap::new());
/// The length of `REGISTRATIONS`, so that `notify_write` can skip the lock when it is empty.
static REGISTRATION_COUNT: AtomicUsize = AtomicUsize::new(0);

/// A version number for a table's contents.
///
/// It changes with each `notify_write` that overlaps the table. A host table is also sampled, which
/// reveals a bulk write that nothing reported, such as one through an alias or a raw pointer.
pub struct WriteWatch {
    table: Tensor,
    version: Arc<AtomicU64>,
    /// `None` for GPU memory, and for a read-only file, whose probes could each be a disk read.
    fingerprint: Option<AtomicU64>,
}

/// Advances the version of every watched table that overlaps `array`.
pub fn notify_write(array: &Tensor) {
    if REGISTRATION_COUNT.load(Acquire) == 0 {
        return;
    }
    let (device, written_range) = (array.get_device(), array.get_address_range());
    REGISTRATIONS.with_lock(|registrations| {
        for Registration { device: watched_device, address_range, version } in
            registrations.values()
        {
            if *watched_device == device
                && address_range.start < written_range.end
                && written_range.start < address_range.end
            {
                version.fetch_add(1, AcqRel);
            }
        }
    });
}

/// Returns a hash of `PROBE_COUNT` evenly spaced cache lines of a host table.
fn compute_fingerprint(table: &Tensor) -> u64 {
    const MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;
    let Range { start, end } = table.get_address_range();
    let mix_word = |hash: u64, word: u64| (hash.rotate_left(23) ^ word).wrapping_mul(MULTIPLIER);
    if end - start < CACHE_LINE_BYTES {
        // SAFETY: the addresses lie in the table's allocation.
        let read_byte = |address| unsafe { (address as *const u8).read_volatile() };
        return (start..end).map(read_byte).map(u64::from).fold(0, mix_word);
    }
    let last_offset = end - start - CACHE_LINE_BYTES;
    let probe_count = (last_offset.div_ceil(CACHE_LINE_BYTES) + 1).min(PROBE_COUNT);
    let step = last_offset.div_ceil((probe_count - 1).max(1));
    // One hash for each word of a line, so that the multiplications are independent.
    let lanes = (0..probe_count).fold([0; CACHE_LINE_BYTES / 8], |lanes, probe| {
        let address = start + (probe * step).min(last_offset);
        // SAFETY: the line ends within the table's allocation. A concurrent write changes the hash.
        let words = unsafe { (address as *const [u64; CACHE_LINE_BYTES / 8]).read_unaligned() };
        std::array::from_fn(|lane| mix_word(lanes[lane], words[lane]))
    });
    lanes.into_iter().fold(0, mix_word)
}

impl WriteWatch {
    pub fn new(table: &Tensor) -> Self {
        let (device, address_range, version) =
            (table.get_device(), table.get_address_range(), Arc::<AtomicU64>::default());
        let is_sampled = device == Device::Cpu
            && (table.is_writable || !is_read_only_file_mapping(&address_range));
        let registration = Registration { device, address_range, version: version.clone() };
        REGISTRATIONS.with_lock(|registrations| {
            registrations.insert(Arc::as_ptr(&version).addr(), registration);
            REGISTRATION_COUNT.store(registrations.len(), Release);
        });
        let fingerprint = is_sampled.then(|| compute_fingerprint(table).into());
        Self { table: table.clone(), version, fingerprint }
    }

    /// Returns the version without sampling the table.
    pub fn get_last_version(&self) -> u64 {
        self.version.load(Acquire)
    }

    /// Samples the table, and returns its version.
    pub fn poll_version(&self) -> u64 {
        if let Some(fingerprint) = &self.fingerprint {
            let current = compute_fingerprint(&self.table);
            if fingerprint.load(Acquire) != current {
                // The version advances first, so a thread that reads the new fingerprint
                // also reads the new version.
                self.version.fetch_add(1, AcqRel);
                fingerprint.store(current, Release);
            }
        }
        self.get_last_version()
    }
}

impl Drop for WriteWatch {
    fn drop(&mut self) {
        REGISTRATIONS.with_lock(|registrations| {
            registrations.remove(&Arc::as_ptr(&self.version).addr());
            REGISTRATION_COUNT.store(registrations.len(), Release);
        });
    }
}
