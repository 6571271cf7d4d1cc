//! Pins existing host memory for zero-copy GPU access. Requests may overlap.
//!
//! The driver rejects a second registration of any byte. Registrations are therefore
//! reference-counted segments: a request shares the existing ones, and registers only the gaps.

use super::buffer::Buffer;
use super::file_mapping::find_file_mappings;
use crate::base::sync::Mutex;
use crate::base::{ProcessLocal, Result, ensure};
use crate::cuda::{Gpu, host_registration};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// One registration with the driver.
struct RegisteredSegment {
    end: usize,
    reference_count: usize,
    /// Registered memory must not be freed, since its addresses could be reused.
    _buffer: Arc<Buffer>,
}

/// The library's registrations, keyed by start address.
static SEGMENTS: ProcessLocal<Mutex<BTreeMap<usize, RegisteredSegment>>> = ProcessLocal::new();

/// What to do with a part of a request that is not pinned yet.
#[derive(Clone, Copy, PartialEq)]
enum GapPolicy {
    Register,
    Fail,
}

/// Keeps a range of host memory readable and writable by kernels, at its host address.
pub struct PinnedRange {
    gpu: &'static Gpu,
    /// The segments that this range references. Memory that the application pinned has none.
    segment_starts: Vec<usize>,
    _buffer: Arc<Buffer>,
}

impl PinnedRange {
    /// Pins `addresses`, which must be in `buffer`. An error gives the reason why it cannot be pinned.
    pub fn register(
        gpu: &'static Gpu,
        addresses: Range<usize>,
        buffer: &Arc<Buffer>,
    ) -> Result<Self> {
        Self::acquire_segments(gpu, addresses, buffer, GapPolicy::Register)
    }

    /// Returns `Some` if the library or the application has already pinned all of `addresses`.
    pub fn find_registered(
        gpu: &'static Gpu,
        addresses: Range<usize>,
        buffer: &Arc<Buffer>,
    ) -> Option<Self> {
        Self::acquire_segments(gpu, addresses, buffer, GapPolicy::Fail).ok()
    }

    fn acquire_segments(
        gpu: &'static Gpu,
        addresses: Range<usize>,
        buffer: &Arc<Buffer>,
        gap_policy: GapPolicy,
    ) -> Result<Self> {
        let _context = gpu.make_current()?;
        // Declared before the lock guard: after an error, its destructor takes the same lock.
        let mut pinned = Self { gpu, segment_starts: Vec::new(), _buffer: buffer.clone() };
        let mut segments = SEGMENTS.get().lock();
        let mut address = addresses.start;
        while address < addresses.end {
            if let Some((&start, segment)) = segments.range_mut(..=address).next_back()
                && address < segment.end
            {
                segment.reference_count += 1;
                pinned.segment_starts.push(start);
                address = segment.end;
            } else if let Some(end) = host_registration::find_registered_range_end(address) {
                address = end;
            } else {
                ensure!(gap_policy == GapPolicy::Register, RuntimeError, "it is not pinned");
                let next_segment = segments.range(address..addresses.end).next();
                let end = next_segment.map_or(addresses.end, |(&start, _)| start);
                // The next iteration takes the first reference to it.
                segments.insert(address, register_segment(address..end, buffer)?);
            }
        }
        Ok(pinned)
    }
}

impl Drop for PinnedRange {
    fn drop(&mut self) {
        // In a forked child, the registrations belong to the parent.
        let Ok(_context) = self.gpu.make_current() else { return };
        let mut removed_segments = Vec::new();
        let mut segments = SEGMENTS.get().lock();
        for start in &self.segment_starts {
            let segment = segments.get_mut(start).expect("a referenced segment is in the map");
            segment.reference_count -= 1;
            if segment.reference_count == 0 {
                // SAFETY: the segment is registered, and this was its last reference.
                _ = unsafe { host_registration::unregister_range(*start) };
                removed_segments.push(segments.remove(start));
            }
        }
        // Dropping `removed_segments` may run the application's deleters, so unlock first.
        drop(segments);
    }
}

fn register_segment(addresses: Range<usize>, buffer: &Arc<Buffer>) -> Result<RegisteredSegment> {
    // Pinning a copy-on-write mapping would copy the whole file into memory.
    let is_copy_on_write =
        find_file_mappings(&addresses).iter().any(|mapping| mapping.is_copy_on_write);
    ensure!(!is_copy_on_write, RuntimeError, "it is a copy-on-write file mapping");
    let end = addresses.end;
    // SAFETY: the segment keeps `buffer`, which contains the range, alive until it is unregistered.
    unsafe { host_registration::register_range(addresses) }?;
    Ok(RegisteredSegment { end, reference_count: 0, _buffer: buffer.clone() })
}

/// Reduces `size_bytes` so that no range of that size from one of `addresses` crosses the end of
/// the segment in which it starts.
pub fn clamp_to_segment_end(addresses: [usize; 2], size_bytes: usize) -> usize {
    let segments = SEGMENTS.get().lock();
    let get_remaining_bytes = |address: usize| {
        let (_, segment) = segments.range(..=address).next_back()?;
        (address < segment.end).then(|| segment.end - address)
    };
    addresses.into_iter().filter_map(get_remaining_bytes).fold(size_bytes, usize::min)
}

/// Returns the total size of the library's registrations.
pub fn get_registered_bytes() -> usize {
    SEGMENTS.get().lock().iter().map(|(start, segment)| segment.end - start).sum()
}
