//! Finds the process's memory-mapped files in `/proc/self/maps`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

/// One file-backed region of the address space.
#[derive(Debug, PartialEq)]
pub struct FileMapping {
    addresses: Range<usize>,
    is_writable: bool,
    /// Whether it was mapped with `MAP_PRIVATE`.
    pub is_copy_on_write: bool,
}

/// Parses one line of `/proc/self/maps` into a mapping and its path, unless that is anonymous.
fn parse_file_mapping(line: &str) -> Option<(FileMapping, &str)> {
    let fields: Vec<_> = line.splitn(6, ' ').collect();
    let [range, permissions, _offset, _device, inode, path] = fields[..] else { return None };
    let (start, end) = range.split_once('-')?;
    let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).ok());
    let mapping = FileMapping {
        addresses: start?..end?,
        is_writable: permissions.contains('w'),
        is_copy_on_write: permissions.ends_with('p'),
    };
    (inode != "0").then_some((mapping, path.trim_start()))
}

/// Linux's `struct procmap_query`.
#[repr(C)]
#[derive(Default)]
struct ProcmapQuery {
    size: u64,
    query_flags: u64,
    query_address: u64,
    start: u64,
    end: u64,
    flags: u64,
    unused_fields: [u64; 7],
}

/// Like `read_file_mappings`, with `PROCMAP_QUERY`, whose cost does not grow with the number of
/// mappings. Returns `None` if the kernel lacks it, as it does before Linux 6.11.
fn query_file_mappings(maps: &File, addresses: &Range<usize>) -> Option<Vec<FileMapping>> {
    const PROCMAP_QUERY: u32 = 0xC068_6611;
    const WRITABLE: u64 = 0x02;
    const SHARED: u64 = 0x08;
    const COVERING_OR_NEXT: u64 = 0x10;
    const FILE_BACKED: u64 = 0x20;
    let (mut mappings, mut address) = (Vec::new(), addresses.start);
    loop {
        let mut query = ProcmapQuery {
            size: size_of::<ProcmapQuery>() as u64,
            query_flags: COVERING_OR_NEXT | FILE_BACKED,
            query_address: address as u64,
            ..Default::default()
        };
        // SAFETY: `query` has the kernel's layout, and names no buffer for the kernel to write.
        if unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY as _, &raw mut query) } != 0 {
            let has_no_next = io::Error::last_os_error().raw_os_error() == Some(libc::ENOENT);
            return has_no_next.then_some(mappings);
        }
        if query.start as usize >= addresses.end {
            return Some(mappings);
        }
        address = query.end as usize;
        mappings.push(FileMapping {
            addresses: query.start as usize..address,
            is_writable: query.flags & WRITABLE != 0,
            is_copy_on_write: query.flags & SHARED == 0,
        });
    }
}

/// Returns the file mappings in `maps` that overlap `addresses`, each with its path.
fn read_file_mappings(mut maps: &File, addresses: &Range<usize>) -> Vec<(FileMapping, PathBuf)> {
    let overlaps = |(mapping, _): &(FileMapping, _)| {
        mapping.addresses.start < addresses.end && addresses.start < mapping.addresses.end
    };
    let mut text = Vec::new();
    let size_bytes = maps.read_to_end(&mut text).unwrap_or(0);
    let text = String::from_utf8_lossy(&text[..size_bytes]);
    let mappings = text.lines().filter_map(parse_file_mapping).filter(overlaps);
    mappings.map(|(mapping, path)| (mapping, path.into())).collect()
}

/// Returns the file mappings that overlap `addresses`, in address order.
pub fn find_file_mappings(addresses: &Range<usize>) -> Vec<FileMapping> {
    let Ok(maps) = File::open("/proc/self/maps") else { return Vec::new() };
    query_file_mappings(&maps, addresses).unwrap_or_else(|| {
        read_file_mappings(&maps, addresses).into_iter().map(|(mapping, _)| mapping).collect()
    })
}

impl FileMapping {
    /// Returns the file's path, which ends in " (deleted)" if it has been removed.
    fn find_path(&self) -> Option<PathBuf> {
        let Range { start, end } = self.addresses;
        // Reading this symlink is faster than parsing all mappings, but some sandboxes lack it.
        fs::read_link(format!("/proc/self/map_files/{start:x}-{end:x}")).ok().or_else(|| {
            let maps = File::open("/proc/self/maps").ok()?;
            read_file_mappings(&maps, &self.addresses).pop().map(|(_, path)| path)
        })
    }
}

/// Whether all of `addresses` is in file mappings that this process cannot write.
pub fn is_read_only_file_mapping(addresses: &Range<usize>) -> bool {
    let mappings = find_file_mappings(addresses);
    let covered_end = mappings.iter().try_fold(addresses.start, |end, mapping| {
        (!mapping.is_writable && mapping.addresses.start <= end).then_some(mapping.addresses.end)
    });
    covered_end.is_some_and(|end| end >= addresses.end)
}

/// Returns the path of the file that `addresses` start in, and whether other processes can change
/// the memory without changing that file's modification time.
///
/// Devices and `/dev/zero` give `None`: pinned allocations are mapped from them.
pub fn describe_mapped_file(addresses: &Range<usize>) -> Option<(PathBuf, bool)> {
    let mapping = find_file_mappings(addresses).into_iter().next()?;
    let path = mapping.find_path()?;
    if path.starts_with("/dev") && !path.starts_with("/dev/shm") {
        return None;
    }
    let is_shared = (mapping.is_writable && !mapping.is_copy_on_write) || is_in_tmpfs(&path);
    Some((path, is_shared))
}

fn is_in_tmpfs(path: &Path) -> bool {
    let Some(Ok(directory)) = path.parent().map(File::open) else { return false };
    let mut status = MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: a successful call initializes `status`.
    let has_magic_number = unsafe {
        libc::fstatfs(directory.as_raw_fd(), status.as_mut_ptr()) == 0
            && status.assume_init().f_type == libc::TMPFS_MAGIC
    };
    has_magic_number || path.to_string_lossy().starts_with("/memfd:")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_find_file_mappings_equals_parsed_text() {
        static READ_ONLY_BYTE: u8 = 1;
        let heap_byte = Box::new(1_u8);
        let [static_address, heap_address] =
            [&raw const READ_ONLY_BYTE, &raw const *heap_byte].map(|pointer| pointer.addr());
        for (address, expected_count) in [(static_address, 1), (heap_address, 0)] {
            let (maps, addresses) = (File::open("/proc/self/maps").unwrap(), address..address + 1);
            let mappings = find_file_mappings(&addresses);
            assert_eq!(mappings.len(), expected_count);
            let paths = mappings.iter().map(|mapping| mapping.find_path().unwrap()).collect();
            assert_eq!(
                (mappings, paths),
                read_file_mappings(&maps, &addresses).into_iter().unzip::<_, _, Vec<_>, Vec<_>>()
            );
        }
    }
}
