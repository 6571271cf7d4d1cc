//! The layout of a dataset's directory, and its atomic replacement.
//!
//! Each save writes its arrays to a new subdirectory, and then renames a new manifest over the old
//! one. That rename is the commit, and is atomic on every POSIX file system, NFS included.

use super::manifest::validate_format;
use crate::base::{Error, Result, Status, ensure, random, shorten_message};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

pub const MANIFEST_NAME: &str = "manifest.json";
const LOCK_NAME: &str = ".graphfeed.lock";
const ARRAY_DIRECTORY_PREFIX: &str = "arrays-";
const SUFFIX_DIGIT_COUNT: usize = 16;

/// A path that names no suitable file is the caller's error. Any other failure is the system's.
pub fn convert_io_error(error: io::Error) -> Error {
    use ErrorKind::*;
    let status = match error.kind() {
        NotFound | NotADirectory | IsADirectory | AlreadyExists | InvalidFilename => {
            Status::ValueError
        }
        OutOfMemory => Status::MemoryError,
        _ => Status::RuntimeError,
    };
    Error::new(status, shorten_message(error.to_string()))
}

fn is_array_directory(name: &OsStr) -> bool {
    let suffix = name.to_str().and_then(|name| name.strip_prefix(ARRAY_DIRECTORY_PREFIX));
    suffix.is_some_and(|suffix| {
        suffix.len() == SUFFIX_DIGIT_COUNT && suffix.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}

fn list_names(directory: &Path) -> io::Result<Vec<OsString>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect()
}

/// Fails unless `root` is a dataset, is empty, or has only what an interrupted first save left.
fn validate_replaceable(root: &Path) -> Result {
    let names = list_names(root).map_err(convert_io_error)?;
    if names.iter().any(|name| name == MANIFEST_NAME) {
        let text = fs::read(root.join(MANIFEST_NAME)).map_err(convert_io_error)?;
        return validate_format(&text)
            .map_err(|error| error.with_prefix("remove it, or pass another directory"));
    }
    // The lock file is created first, so a directory without it was never written by a save.
    let has_lock = names.iter().any(|name| name == LOCK_NAME);
    for name in names {
        ensure!(
            name == LOCK_NAME || (has_lock && is_array_directory(&name)),
            ValueError,
            "it is not a dataset, and holds {name:?}; pass a new or empty directory"
        );
    }
    Ok(())
}

fn synchronize_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// A save in progress. It excludes other saves to the directory, and dropping it without a commit
/// removes its files.
pub struct Transaction {
    root: PathBuf,
    array_directory: String,
    lock: File,
    is_committed: bool,
}

impl Transaction {
    pub fn begin(root: &Path) -> Result<Self> {
        fs::create_dir_all(root).map_err(convert_io_error)?;
        validate_replaceable(root)?;
        let suffix = random::generate_seed()?;
        let array_directory = format!("{ARRAY_DIRECTORY_PREFIX}{suffix:0SUFFIX_DIGIT_COUNT$x}");
        Self::lock_directory(root, array_directory).map_err(convert_io_error)
    }

    fn lock_directory(root: &Path, array_directory: String) -> io::Result<Self> {
        let lock = File::options().append(true).create(true).open(root.join(LOCK_NAME))?;
        lock.lock()?;
        let root = fs::canonicalize(root)?;
        let transaction = Self { root, array_directory, lock, is_committed: false };
        // A killed save may have filled the disk.
        transaction.remove_unreferenced_arrays();
        fs::create_dir(transaction.root.join(&transaction.array_directory))?;
        Ok(transaction)
    }

    /// Returns a new file, and its path relative to the dataset's directory.
    pub fn create_file(&self, name: &str) -> io::Result<(File, String)> {
        let relative_path = format!("{}/{name}", self.array_directory);
        Ok((File::create_new(self.root.join(&relative_path))?, relative_path))
    }

    /// The array files must have been synchronized.
    pub fn commit_manifest(mut self, text: &[u8]) -> io::Result<()> {
        let (mut file, relative_path) = self.create_file(MANIFEST_NAME)?;
        file.write_all(text)?;
        file.sync_all()?;
        synchronize_directory(&self.root.join(&self.array_directory))?;
        synchronize_directory(&self.root)?;
        fs::rename(self.root.join(relative_path), self.root.join(MANIFEST_NAME))?;
        self.is_committed = true;
        // The old arrays are removed only once the new manifest would survive a power failure.
        synchronize_directory(&self.root)?;
        self.remove_unreferenced_arrays();
        Ok(())
    }

    /// Removes each array directory whose name the manifest lacks. A process that has mapped its
    /// files keeps them. A failure only wastes space, and the next save tries again.
    fn remove_unreferenced_arrays(&self) {
        let manifest = match fs::read_to_string(self.root.join(MANIFEST_NAME)) {
            Err(error) if error.kind() != ErrorKind::NotFound => return,
            result => result.unwrap_or_default(),
        };
        for name in list_names(&self.root).unwrap_or_default() {
            if is_array_directory(&name) && !manifest.contains(&*name.to_string_lossy()) {
                _ = fs::remove_dir_all(self.root.join(name));
            }
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if !self.is_committed {
            _ = fs::remove_dir_all(self.root.join(&self.array_directory));
        }
        // Closing the file would not release the lock while a forked child has the descriptor.
        _ = self.lock.unlock();
    }
}
