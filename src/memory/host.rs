//! Pageable host memory from the operating system.

use std::alloc::{self, Layout};
use std::ffi::c_void;
use std::ptr::{self, NonNull};

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// Smaller blocks come from the heap. Larger ones are mapped, so that they can use huge pages.
const MIN_MAPPED_BYTES: usize = HUGE_PAGE_BYTES / 2;
const HEAP_ALIGNMENT: usize = 64;
/// Every size class of a pool is a multiple of this.
pub(super) const MIN_SIZE_CLASS_BYTES: usize = 256;

/// Returns the size that a block of `size_bytes` occupies. The CUDA driver has the same page size.
pub(super) fn round_to_mapped_size(size_bytes: usize) -> usize {
    if size_bytes < MIN_MAPPED_BYTES {
        return size_bytes;
    }
    size_bytes.checked_next_multiple_of(HUGE_PAGE_BYTES).unwrap_or(size_bytes)
}

/// Whether a heap block is aligned within a larger allocation. `memalign` bypasses glibc's
/// per-thread cache, and takes several times as long as `malloc`. Every size class is padded; other
/// sizes occur without a cache, and stay exact so that a sanitizer detects any overflow.
fn is_padded(size_bytes: usize) -> bool {
    size_bytes.is_multiple_of(MIN_SIZE_CLASS_BYTES)
}

fn get_heap_layout(size_bytes: usize) -> Layout {
    let (padding, alignment) =
        if is_padded(size_bytes) { (HEAP_ALIGNMENT, 1) } else { (0, HEAP_ALIGNMENT) };
    Layout::from_size_align(size_bytes + padding, alignment)
        .expect("the size is below MIN_MAPPED_BYTES")
}

/// Returns the address of zeroed memory, or `None` if the system is out of memory.
pub(super) fn allocate_zeroed(size_bytes: usize) -> Option<usize> {
    assert!(size_bytes > 0);
    if size_bytes >= MIN_MAPPED_BYTES {
        return map_huge_pages(size_bytes);
    }
    // SAFETY: the layout's size is not 0. If it is padded, it includes the `offset`.
    unsafe {
        let mut block = NonNull::new(alloc::alloc(get_heap_layout(size_bytes)))?;
        if is_padded(size_bytes) {
            // The byte before the block holds the block's offset in the allocation.
            let offset = HEAP_ALIGNMENT - block.addr().get() % HEAP_ALIGNMENT;
            block = block.add(offset);
            block.sub(1).write(offset as u8);
        }
        block.write_bytes(0, size_bytes);
        Some(block.as_ptr() as usize)
    }
}

/// # Safety
/// `address` must come from `allocate_zeroed(size_bytes)`, and must not be used again.
pub(super) unsafe fn deallocate(address: usize, size_bytes: usize) {
    // SAFETY: each branch frees what `allocate_zeroed` allocates for this size.
    unsafe {
        if size_bytes < MIN_MAPPED_BYTES {
            let block = address as *mut u8;
            let offset = if is_padded(size_bytes) { block.sub(1).read() } else { 0 };
            alloc::dealloc(block.sub(offset.into()), get_heap_layout(size_bytes));
        } else {
            libc::munmap(address as *mut _, size_bytes.next_multiple_of(HUGE_PAGE_BYTES));
        }
    }
}

fn map_anonymous(size_bytes: usize) -> Option<*mut c_void> {
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
    // SAFETY: without a fixed address, the mapping replaces no existing memory.
    let mapping = unsafe { libc::mmap(ptr::null_mut(), size_bytes, protection, flags, -1, 0) };
    (mapping != libc::MAP_FAILED).then_some(mapping)
}

/// Maps a whole number of huge pages, aligned to the huge page size.
fn map_huge_pages(size_bytes: usize) -> Option<usize> {
    let size_bytes = size_bytes.checked_next_multiple_of(HUGE_PAGE_BYTES)?;
    let mapping = map_anonymous(size_bytes.checked_add(HUGE_PAGE_BYTES)?)?;
    let leading_padding = mapping.align_offset(HUGE_PAGE_BYTES);
    // SAFETY: the mapping is new, and only the padding around its aligned part is unmapped.
    unsafe {
        let start = mapping.add(leading_padding);
        libc::munmap(mapping, leading_padding);
        libc::munmap(start.add(size_bytes), HUGE_PAGE_BYTES - leading_padding);
        #[cfg(target_os = "linux")]
        libc::madvise(start, size_bytes, libc::MADV_HUGEPAGE);
        Some(start as usize)
    }
}

/// Whether the system would map `size_bytes` now. No page is touched.
pub(super) fn can_map(size_bytes: usize) -> bool {
    let Some(mapping) = map_anonymous(size_bytes) else { return false };
    // SAFETY: the mapping is new and unused.
    unsafe { libc::munmap(mapping, size_bytes) };
    true
}
