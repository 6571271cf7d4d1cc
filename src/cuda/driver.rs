//! Loads and initializes the CUDA driver, and converts its result codes to errors.
//!
//! cudarc supplies the types and the signatures. Its loader is not used: it prefers `libcuda.so`,
//! which may be the toolkit's stub, and it returns an enum that lacks the codes of newer drivers.

use crate::base::{Error, Result, Status, ensure, fail, get_fork_generation};
use cudarc::driver::sys::CUresult;
use once_cell::sync::OnceCell;
use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// CUDA 12.0, as `cuDriverGetVersion` encodes it.
const MIN_DRIVER_VERSION: i32 = 12_000;
const FORKED_CHILD_MESSAGE: &str = "CUDA cannot be used in a forked child of a process that used \
                                    it; use the CPU there, or start the child with spawn";

/// The `dlopen` handle of the driver, or NULL until it is loaded.
static LIBRARY_HANDLE: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

/// A `CUresult` of any driver version.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct ResultCode(u32);

impl ResultCode {
    /// The result of calling a function that the driver does not export.
    pub const NOT_FOUND: Self = Self(CUresult::CUDA_ERROR_NOT_FOUND as u32);

    /// Converts a failure to an error whose message starts with `operation`.
    #[inline]
    pub fn into_result(self, operation: &str) -> Result {
        if self == CUresult::CUDA_SUCCESS { Ok(()) } else { self.report_failure(operation) }
    }

    #[cold]
    fn report_failure(self, operation: &str) -> Result {
        let is_out_of_memory = self == CUresult::CUDA_ERROR_OUT_OF_MEMORY;
        ensure!(!is_out_of_memory, MemoryError, "{operation} ran out of memory");
        let name = self.get_name().map_or(String::new(), |name| format!(" ({name})"));
        fail!(RuntimeError, "{operation} failed with CUDA error {}{name}", self.0)
    }

    fn get_name(self) -> Option<&'static str> {
        static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
        // cudarc's signature takes the enum, which cannot hold the code of a newer driver.
        let signature: unsafe fn(Self, *mut *const libc::c_char) -> CUresult =
            |_, _| CUresult::CUDA_SUCCESS;
        let get_error_name = signature.load_function(&ADDRESS, "cuGetErrorName\0")?;
        let mut name = null();
        // SAFETY: the driver writes NULL or the address of a static string to `name`.
        unsafe {
            get_error_name(self, &mut name);
            (!name.is_null()).then(|| CStr::from_ptr(name))?.to_str().ok()
        }
    }
}

impl PartialEq<CUresult> for ResultCode {
    fn eq(&self, other: &CUresult) -> bool {
        self.0 == *other as u32
    }
}

/// Maps the type of a cudarc wrapper to the type of the driver's `extern "C"` function.
pub trait DriverSignature: Sized {
    type Function: Copy;

    /// Looks up the NUL-terminated `name` once, and keeps its address in `cache`.
    fn load_function(self, cache: &AtomicPtr<c_void>, name: &str) -> Option<Self::Function> {
        let mut address = cache.load(Relaxed);
        if address.is_null() {
            assert!(name.ends_with('\0'));
            let library = Some(LIBRARY_HANDLE.load(Relaxed)).filter(|handle| !handle.is_null())?;
            // SAFETY: `name` is NUL-terminated, and the library is never unloaded.
            address = unsafe { libc::dlsym(library, name.as_ptr().cast()) };
            cache.store(address, Relaxed);
        }
        // SAFETY: `Function` is an `unsafe` function pointer, and `address` is not NULL.
        (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
    }
}

/// Implements `DriverSignature` for every parameter count up to the number of names given.
macro_rules! implement_driver_signature {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first, $($rest),*> DriverSignature for unsafe fn($first, $($rest),*) -> CUresult {
            type Function = unsafe extern "C" fn($first, $($rest),*) -> ResultCode;
        }
        implement_driver_signature!($($rest)*);
    };
}
implement_driver_signature!(A B C D E F G H I J K);

/// Calls a driver function, and returns its `ResultCode`.
///
/// # Safety
/// It needs an `unsafe` block: the arguments must meet the driver function's requirements.
macro_rules! call_driver {
    (@infer $argument:expr) => { _ };
    ($function:ident($($argument:expr),* $(,)?)) => {{
        use $crate::cuda::driver::{DriverSignature, ResultCode};
        static ADDRESS: std::sync::atomic::AtomicPtr<std::ffi::c_void> =
            std::sync::atomic::AtomicPtr::new(std::ptr::null_mut());
        let signature: unsafe fn($($crate::cuda::driver::call_driver!(@infer $argument)),*) -> _ =
            cudarc::driver::sys::$function;
        match signature.load_function(&ADDRESS, concat!(stringify!($function), "\0")) {
            Some(function) => function($($argument),*),
            None => ResultCode::NOT_FOUND,
        }
    }};
}

/// Like `call_driver!`, and converts the `ResultCode` to a `Result`.
macro_rules! call_checked {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::driver::call_driver!($function($($argument),*))
            .into_result(stringify!($function))
    };
}
pub(super) use {call_checked, call_driver};

/// The outcome of the one attempt to initialize the driver.
struct DriverState {
    fork_generation: u32,
    gpu_count: Result<u32>,
}

static DRIVER_STATE: OnceCell<DriverState> = OnceCell::new();

/// Loads and initializes the driver, and returns the number of GPUs.
fn initialize_driver() -> Result<u32> {
    // SAFETY: the name is NUL-terminated, and the driver's initializers have no preconditions.
    let library = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW) };
    ensure!(!library.is_null(), RuntimeError, "no CUDA driver: libcuda.so.1 was not found");
    LIBRARY_HANDLE.store(library, Relaxed);

    // SAFETY: `cuInit` takes no pointer or handle.
    let code = unsafe { call_driver!(cuInit(0)) };
    ensure!(code != CUresult::CUDA_ERROR_NOT_INITIALIZED, RuntimeError, "{FORKED_CHILD_MESSAGE}");
    ensure!(code != CUresult::CUDA_ERROR_NO_DEVICE, RuntimeError, "the CUDA driver sees no GPU");
    code.into_result("cuInit")?;

    let mut version = 0;
    // SAFETY: the only argument is a valid output pointer.
    unsafe { call_checked!(cuDriverGetVersion(&mut version)) }?;
    let (major, minor) = (version / 1000, version % 1000 / 10);
    ensure!(
        version >= MIN_DRIVER_VERSION,
        RuntimeError,
        "CUDA {major}.{minor} driver: 12.0 is needed"
    );

    let mut gpu_count = 0;
    // SAFETY: the only argument is a valid output pointer.
    unsafe { call_checked!(cuDeviceGetCount(&mut gpu_count)) }?;
    Ok(gpu_count as u32)
}

/// Returns the number of GPUs, or the reason why this process cannot use any.
pub fn get_gpu_count() -> Result<u32> {
    let state = DRIVER_STATE.get_or_init(|| DriverState {
        fork_generation: get_fork_generation(),
        gpu_count: initialize_driver(),
    });
    let gpu_count = state.gpu_count.clone()?;
    ensure_not_forked().map(|()| gpu_count)
}

/// Fails in a child of the process that initialized the driver, where no driver call is safe.
pub fn ensure_not_forked() -> Result {
    match DRIVER_STATE.get() {
        Some(state) if state.fork_generation != get_fork_generation() => {
            Err(Error::new(Status::RuntimeError, FORKED_CHILD_MESSAGE))
        }
        _ => Ok(()),
    }
}

/// Returns the GPU ordinal of this thread's current context, or 0 if it has none.
pub fn get_current_ordinal() -> Result<u32> {
    get_gpu_count()?;
    let mut device = 0;
    // SAFETY: the only argument is a valid output pointer.
    let result = unsafe { call_checked!(cuCtxGetDevice(&mut device)) };
    Ok(result.map_or(0, |()| device as u32))
}
