//! Detects that torch has handed out a writable pointer to a storage.
//!
//! Each operation that writes requests one, whichever tensor it goes through. If the storage's check
//! flag is set, torch then tests whether it must first materialize a lazy copy. A probe sets that
//! flag, and the test clears it:
//!
//! - From version 2.13, a storage has a materializer function, which torch calls once and removes.
//! - Versions 2.4 to 2.12 call `is_cow_data_ptr`, which is redirected to `test_copy_on_write`.

use super::import_redirection::{count_library_loads, redirect_imports};
use crate::base::sync::ForkSafeMutex;
use crate::tensor::Tensor;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

const IS_COW_SYMBOL: &CStr = c"_ZN3c104impl3cow15is_cow_data_ptrERKNS_7DataPtrE";

/// The fields of the running torch's `c10::StorageImpl`, as offsets from its `DataPtr`.
#[derive(Clone, Copy)]
pub struct StorageLayout {
    pub check_flag_offset: usize,
    /// `None` before version 2.13.
    pub materializer_offset: Option<usize>,
    /// The address of `c10::impl::cow::cow_deleter`.
    pub cow_deleter: usize,
}

pub struct StorageProbe {
    check_flag: &'static AtomicBool,
    materializer: Option<&'static AtomicUsize>,
    addresses: Range<usize>,
    /// Whether it was this probe that last set `check_flag`.
    owns_flag: bool,
    /// The number of polls that have found the probe disarmed.
    access_count: u64,
    /// Whether the probe was disarmed before the bridge packed the current call's arguments.
    has_foreign_access: bool,
}

/// Keyed by the address of the `DataPtr`.
static PROBES: ForkSafeMutex<BTreeMap<usize, StorageProbe>> = ForkSafeMutex::new(BTreeMap::new());
/// The length of `PROBES`, so that a call can skip the lock when it is empty.
static PROBE_COUNT: AtomicUsize = AtomicUsize::new(0);
/// Set once a probe needs `test_copy_on_write`.
static REDIRECTED_LAYOUT: OnceLock<StorageLayout> = OnceLock::new();
/// The `count_library_loads` at which every library had been redirected.
static REDIRECTED_LOAD_COUNT: AtomicU64 = AtomicU64::new(0);

extern "C" fn skip_materialization(_: *mut c_void) {}

/// # Safety
/// `data_ptr` is the `DataPtr` of a storage. Its second word is the deleter.
unsafe extern "C" fn test_copy_on_write(data_ptr: *const usize) -> bool {
    let Some(layout) = REDIRECTED_LAYOUT.get() else { return false };
    // SAFETY: guaranteed by the caller.
    let (check_flag, deleter) = unsafe {
        let check_flag = data_ptr.byte_add(layout.check_flag_offset).cast::<AtomicBool>();
        (&*check_flag, data_ptr.add(1).read_volatile())
    };
    if check_flag.load(Relaxed) {
        PROBES.with_lock(|probes| probes.get_mut(&data_ptr.addr()).map(StorageProbe::disarm));
    }
    deleter == layout.cow_deleter
}

/// Redirects the libraries that were loaded since the last call. They may have written unnoticed,
/// so that disarms every probe.
fn redirect_new_libraries() {
    let Some(load_count) = REDIRECTED_LAYOUT.get().map(|_| count_library_loads()) else { return };
    if REDIRECTED_LOAD_COUNT.load(Relaxed) == load_count {
        return;
    }
    // SAFETY: the function has the symbol's signature and result, and the caller holds the GIL.
    let entry_count =
        unsafe { redirect_imports(IS_COW_SYMBOL, test_copy_on_write as *const () as usize) };
    if entry_count.is_some() {
        REDIRECTED_LOAD_COUNT.store(load_count, Relaxed);
    }
    if entry_count != Some(0) {
        update_probes(StorageProbe::disarm);
    }
}

impl StorageProbe {
    /// # Safety
    /// `data_ptr` is the `DataPtr` of a storage that has `layout`, and that outlives the probe.
    pub unsafe fn new(data_ptr: *const usize, size_bytes: usize, layout: StorageLayout) -> Self {
        if layout.materializer_offset.is_none() {
            REDIRECTED_LAYOUT.get_or_init(|| layout);
        }
        // SAFETY: guaranteed by the caller.
        unsafe {
            Self {
                check_flag: &*data_ptr.byte_add(layout.check_flag_offset).cast(),
                materializer: (layout.materializer_offset)
                    .map(|offset| &*data_ptr.byte_add(offset).cast()),
                addresses: *data_ptr..*data_ptr + size_bytes,
                owns_flag: false,
                access_count: 0,
                has_foreign_access: false,
            }
        }
    }

    fn is_armed(&self) -> bool {
        let is_own = |materializer: &AtomicUsize| {
            materializer.load(SeqCst) == skip_materialization as *const () as usize
        };
        self.owns_flag && self.check_flag.load(SeqCst) && self.materializer.is_none_or(is_own)
    }

    /// Does nothing if torch has set the flag for its own purposes. Each poll then counts an access.
    fn try_arm(&mut self) {
        // An operation that removes the materializer can overlap the previous call.
        let has_lost_materializer = self.materializer.is_some_and(|field| field.load(SeqCst) == 0);
        if !self.check_flag.load(SeqCst) || (self.owns_flag && has_lost_materializer) {
            let function = skip_materialization as *const () as usize;
            self.materializer.inspect(|materializer| materializer.store(function, SeqCst));
            self.check_flag.store(true, SeqCst);
            self.owns_flag = true;
        }
    }

    fn disarm(&mut self) {
        if self.is_armed() {
            self.check_flag.store(false, SeqCst);
            self.materializer.inspect(|materializer| materializer.store(0, SeqCst));
        }
        self.owns_flag = false;
    }
}

/// Arms and registers `probe` under `key`, or with `None` removes the probe that has that key.
pub fn set_probe(key: usize, probe: Option<StorageProbe>) {
    redirect_new_libraries();
    PROBES.with_lock(|probes| {
        probes.remove(&key).as_mut().map(StorageProbe::disarm);
        if let Some(probe) = probe {
            probes.entry(key).or_insert(probe).try_arm();
        }
        PROBE_COUNT.store(probes.len(), Relaxed);
    });
}

/// Returns a number that has grown if torch has handed out a writable pointer since the last poll.
pub fn poll_probe(key: usize) -> Option<u64> {
    redirect_new_libraries();
    PROBES.with_lock(|probes| {
        let probe = probes.get_mut(&key)?;
        probe.access_count += u64::from(!probe.is_armed());
        probe.has_foreign_access = false;
        probe.try_arm();
        Some(probe.access_count)
    })
}

fn update_probes(update: impl FnMut(&mut StorageProbe)) {
    if PROBE_COUNT.load(Relaxed) > 0 {
        PROBES.with_lock(|probes| probes.values_mut().for_each(update));
    }
}

/// Must precede the packing of a call's arguments, whose DLPack exports also disarm a probe.
#[inline]
pub fn record_foreign_accesses() {
    update_probes(|probe| probe.has_foreign_access = !probe.is_armed());
}

/// Reverts the effect on any probe of the bridge's import of `tensor`.
#[inline]
pub fn ignore_own_access(tensor: &Tensor) {
    update_probes(|probe| {
        if !probe.has_foreign_access
            && !probe.is_armed()
            && probe.addresses.contains(&tensor.get_address_range().start)
        {
            probe.try_arm();
        }
    });
}
