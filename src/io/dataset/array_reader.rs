//! Maps a `.npy` file as a read-only tensor, and checks it against its manifest entry.

use super::directory::convert_io_error;
use super::manifest::ArrayEntry;
use super::npy::StoredDType;
use crate::base::{Device, Result, ensure};
use crate::memory::Buffer;
use crate::parallel::Chunks;
use crate::tensor::{RawTensorParts, Tensor};
use memmap2::{Advice, Mmap};
use std::fs::File;
use std::ops::Range;
use std::path::{Component, Path};

const CHECKSUM_CHUNK_BYTES: usize = 4 << 20;

#[derive(Clone, Copy)]
pub struct ArrayReader<'a> {
    pub root: &'a Path,
    pub verifies_checksums: bool,
}

impl ArrayReader<'_> {
    pub fn map_array(self, entry: &ArrayEntry) -> Result<Tensor> {
        self.map_file(entry).map_err(|error| error.with_prefix(&entry.file))
    }

    pub fn map_optional(self, entry: &Option<ArrayEntry>) -> Result<Option<Tensor>> {
        entry.as_ref().map(|entry| self.map_array(entry)).transpose()
    }

    /// Maps the whole file, without checking its contents.
    pub fn map_bytes(self, ArrayEntry { file, .. }: &ArrayEntry) -> Result<Mmap> {
        ensure!(
            Path::new(file).components().all(|part| matches!(part, Component::Normal(_))),
            ValueError,
            "a file's path must be relative, and inside the dataset"
        );
        let file = File::open(self.root.join(file)).map_err(convert_io_error)?;
        // SAFETY: a save never modifies an existing array file; it only unlinks it.
        unsafe { Mmap::map(&file) }.map_err(convert_io_error)
    }

    fn map_file(self, entry: &ArrayEntry) -> Result<Tensor> {
        let (dtype, shape) = (StoredDType::from_name(&entry.dtype)?, &entry.shape);
        let mapping = self.map_bytes(entry)?;
        let header_bytes = dtype.validate_header(shape, &mapping)?;
        let expected_bytes = (shape.iter())
            .fold(dtype.dtype.get_size_bytes(), |bytes, &size| bytes.saturating_mul(size as usize))
            .saturating_add(header_bytes);
        ensure!(
            mapping.len() == expected_bytes,
            ValueError,
            "it has {} bytes instead of {expected_bytes}, so it is truncated or corrupt",
            mapping.len()
        );
        if self.verifies_checksums {
            validate_checksum(entry, compute_checksum(&mapping, 0..mapping.len()))?;
        }
        let parts = RawTensorParts {
            address: mapping.as_ptr() as usize + header_bytes,
            dtype: dtype.dtype,
            shape,
            strides: None,
            is_writable: false,
        };
        // SAFETY: the buffer owns the mapping, which has the size that `shape` requires.
        unsafe { Tensor::from_raw_parts(Buffer::new(Device::Cpu, Box::new(mapping)), parts) }
    }
}

pub fn validate_checksum(ArrayEntry { crc32, .. }: &ArrayEntry, checksum: u32) -> Result {
    ensure!(
        checksum == *crc32,
        ValueError,
        "its checksum is {checksum} instead of {crc32}, so it is corrupt"
    );
    Ok(())
}

pub fn compute_checksum(mapping: &Mmap, bytes: Range<usize>) -> u32 {
    let hashers = Chunks::new(bytes.len(), CHECKSUM_CHUNK_BYTES).map(|chunk| {
        let range = bytes.start + chunk.start..bytes.start + chunk.end;
        // One call replaces the chunk's page faults. Before Linux 5.14 it fails, and they remain.
        _ = mapping.advise_range(Advice::PopulateRead, range.start, range.len());
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&mapping[range]);
        hasher
    });
    let mut file_hasher = crc32fast::Hasher::new();
    hashers.iter().for_each(|hasher| file_hasher.combine(hasher));
    file_hasher.finalize()
}
