//! Redirects the calls that torch's libraries and extensions make to an imported function, by
//! rewriting its entries in their global offset tables.

use libc::{Elf64_Phdr, Elf64_Sym, c_int, c_void, dl_phdr_info};
use std::ffi::{CStr, CString};
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

const DT_NEEDED: usize = 1;
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_SONAME: usize = 14;
const DT_JMPREL: usize = 23;
const DT_RELACOUNT: usize = 0x6FFF_FFF9;
/// `GLOB_DAT` and `JUMP_SLOT`.
const IMPORT_RELOCATION_TYPES: [u32; 2] =
    if cfg!(target_arch = "aarch64") { [1025, 1026] } else { [6, 7] };

/// `Elf64_Rela`, on a little-endian machine.
#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol_index: u32,
    _addend: isize,
}

/// A loaded shared object.
struct Library {
    path: CString,
    base: usize,
    segments: Vec<Elf64_Phdr>,
}

/// Calls `visit` for each loaded object, until it returns false.
fn visit_libraries<F: FnMut(&dl_phdr_info) -> bool>(mut visit: F) {
    unsafe extern "C" fn call_visitor<F: FnMut(&dl_phdr_info) -> bool>(
        info: *mut dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid `info`, and `visit` is the closure below.
        c_int::from(!unsafe { (*visit.cast::<F>())(&*info) })
    }
    // SAFETY: the callback does not outlive the call.
    unsafe { libc::dl_iterate_phdr(Some(call_visitor::<F>), (&raw mut visit).cast()) };
}

/// Returns a number that grows whenever the process loads a library.
pub fn count_library_loads() -> u64 {
    let mut load_count = 0;
    visit_libraries(|info| {
        load_count = info.dlpi_adds;
        false
    });
    load_count
}

impl Library {
    /// # Safety
    /// The loader has passed `info` to a callback that is still running.
    unsafe fn new(info: &dl_phdr_info) -> Self {
        // SAFETY: guaranteed by the caller.
        let (path, segments) = unsafe {
            let segments = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (CStr::from_ptr(info.dlpi_name).into(), segments.to_vec())
        };
        Self { path, base: info.dlpi_addr as usize, segments }
    }

    fn find_segment(&self, kind: u32) -> Option<[usize; 2]> {
        let segment = self.segments.iter().find(|segment| segment.p_type == kind)?;
        Some([self.base + segment.p_vaddr as usize, segment.p_memsz as usize])
    }

    /// Returns the addresses of the table entries for `symbol`, if the library links to torch.
    ///
    /// # Safety
    /// The library is loaded and relocated.
    unsafe fn find_entries(&self, symbol: &CStr) -> Option<Vec<usize>> {
        let [address, size_bytes] = self.find_segment(libc::PT_DYNAMIC)?;
        // SAFETY: the dynamic section is an array of tags and values, and the tables that it names
        // are mapped. glibc has added `base` to their addresses.
        unsafe {
            let tags = slice::from_raw_parts(address as *const [usize; 2], size_bytes / 16);
            let find_value =
                |key| tags.iter().find(|[tag, _]| *tag == key).map(|[_, value]| *value);
            let (strings, symbols) = (find_value(DT_STRTAB)?, find_value(DT_SYMTAB)?);
            let read_string = |offset| CStr::from_ptr((strings + offset) as *const _);
            let is_torch = |&[tag, value]: &[usize; 2]| {
                let has_prefix = |prefix: &[u8]| read_string(value).to_bytes().starts_with(prefix);
                [DT_NEEDED, DT_SONAME].contains(&tag)
                    && (has_prefix(b"libc10") || has_prefix(b"libtorch"))
            };
            (strings >= self.base && tags.iter().any(is_torch)).then_some(())?;
            let read_table = |address_tag, size_tag| match find_value(address_tag) {
                Some(address) => {
                    let count = find_value(size_tag).unwrap_or(0) / size_of::<Relocation>();
                    slice::from_raw_parts(address as *const Relocation, count)
                }
                None => &[],
            };
            // The first `DT_RELACOUNT` relocations have no symbol.
            let data =
                read_table(DT_RELA, DT_RELASZ).iter().skip(find_value(DT_RELACOUNT).unwrap_or(0));
            let is_match = |relocation: &&Relocation| {
                let entry = (symbols as *const Elf64_Sym).add(relocation.symbol_index as usize);
                IMPORT_RELOCATION_TYPES.contains(&relocation.kind)
                    && libc::strcmp((strings + (*entry).st_name as usize) as _, symbol.as_ptr())
                        == 0
            };
            let matches = data.chain(read_table(DT_JMPREL, DT_PLTRELSZ)).filter(is_match);
            Some(matches.map(|relocation| self.base + relocation.offset).collect())
        }
    }

    /// Stores `function` in a table entry. Returns `None` if its page cannot be made writable.
    ///
    /// # Safety
    /// `address` is from `find_entries`, and `function` has the symbol's signature.
    unsafe fn write_entry(&self, address: usize, function: usize) -> Option<()> {
        // SAFETY: the loader has made the whole pages of the `PT_GNU_RELRO` segment read-only.
        unsafe {
            let page_bytes = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let page = address / page_bytes * page_bytes;
            let [start, size_bytes] = self.find_segment(libc::PT_GNU_RELRO).unwrap_or_default();
            let is_protected = start <= address && page + page_bytes <= start + size_bytes;
            let protect =
                |flags| !is_protected || libc::mprotect(page as _, page_bytes, flags) == 0;
            protect(libc::PROT_READ | libc::PROT_WRITE).then_some(())?;
            AtomicUsize::from_ptr(address as _).store(function, SeqCst);
            protect(libc::PROT_READ).then_some(())
        }
    }
}

/// Makes every library that links to torch call `function` for `symbol`. Returns the number of
/// entries that changed, or `None` if one cannot be written.
///
/// # Safety
/// `function` has the symbol's signature and effect. No other thread runs this function.
pub unsafe fn redirect_imports(symbol: &CStr, function: usize) -> Option<usize> {
    let (mut libraries, mut entry_count) = (Vec::new(), 0);
    visit_libraries(|info| {
        // SAFETY: this is the loader's callback.
        libraries.push(unsafe { Library::new(info) });
        true
    });
    for library in libraries.iter().filter(|library| library.path.to_bytes().contains(&b'/')) {
        // SAFETY: `dlopen` waits for any thread that is loading the library, and keeps it loaded.
        unsafe {
            let handle = libc::dlopen(library.path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if handle.is_null() {
                continue;
            }
            let mut entries = library.find_entries(symbol).unwrap_or_default();
            entries.retain(|&address| *(address as *const usize) != function);
            entry_count += entries.len();
            let result = entries.iter().try_for_each(|&entry| library.write_entry(entry, function));
            libc::dlclose(handle);
            result?;
        }
    }
    Some(entry_count)
}
