//! Declares and launches kernels. A launch's arguments are checked against the kernel's PTX
//! signature, so a mismatch is an error on the mock driver as well as on a GPU.

use super::driver::call_checked;
use super::gpu::Gpu;
use super::ptx::{PerGpuHandle, PtxModule};
use super::stream::Stream;
use crate::base::{Result, ensure, fail};
use cudarc::driver::sys;
use once_cell::sync::OnceCell;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::{self, null_mut};

/// The threads in a block, unless a launch gives a `LaunchShape` with fewer.
pub const BLOCK_SIZE: usize = 256;
pub const WARP_SIZE: usize = 32;
/// The elements that a block processes in one iteration.
pub const TILE_SIZE: usize = 4 * BLOCK_SIZE;

/// Returns at least 1, so that a kernel runs and writes its `ScalarResult` for an empty input too.
pub fn count_tiles(element_count: usize) -> usize {
    element_count.div_ceil(TILE_SIZE).max(1)
}

/// The blocks of a launch, and the threads in each.
#[derive(Clone, Copy)]
pub struct LaunchShape {
    pub grid_size: usize,
    /// A multiple of `WARP_SIZE`. Only a kernel that reads `blockDim` can have less than `BLOCK_SIZE`.
    pub block_size: usize,
}

impl From<usize> for LaunchShape {
    fn from(grid_size: usize) -> Self {
        Self { grid_size, block_size: BLOCK_SIZE }
    }
}

/// A borrowed argument of a launch, with its type erased.
#[derive(Clone, Copy)]
pub struct KernelArgument<'a> {
    pointer: *mut c_void,
    size_bytes: usize,
    borrow: PhantomData<&'a ()>,
}

impl<'a> KernelArgument<'a> {
    pub fn new<T>(value: &'a T) -> Self {
        const { assert!(size_of::<T>().is_multiple_of(8), "an argument's size must be a multiple of 8") };
        let pointer = ptr::from_ref(value).cast_mut().cast();
        Self { pointer, size_bytes: size_of::<T>(), borrow: PhantomData }
    }
}

/// An entry point of a `PtxModule`. Declare it with `kernels!`.
pub struct Kernel {
    module: &'static PtxModule,
    /// NUL-terminated.
    name: &'static str,
    functions: PerGpuHandle,
    /// In bytes. Parsed from the PTX at the first launch.
    parameter_sizes: OnceCell<Vec<usize>>,
}

impl Kernel {
    pub const fn new(module: &'static PtxModule, name: &'static str) -> Self {
        assert!(matches!(name.as_bytes(), [.., 0]), "the name must be NUL-terminated");
        Self { module, name, functions: PerGpuHandle::new(), parameter_sizes: OnceCell::new() }
    }

    fn load_function(&self, gpu: &Gpu) -> Result<sys::CUfunction> {
        self.functions.get_or_create(gpu, || {
            let module = self.module.load_module(gpu)?;
            let (mut function, name) = (null_mut(), self.name.as_ptr().cast());
            // SAFETY: modules are never unloaded, and `name` is NUL-terminated.
            unsafe { call_checked!(cuModuleGetFunction(&mut function, module, name)) }?;
            Ok(function)
        })
    }

    fn validate_argument_sizes(&self, argument_sizes: &[usize]) -> Result {
        let name = &self.name[..self.name.len() - 1];
        let parameter_sizes = self.parameter_sizes.get_or_try_init(|| {
            let Some(sizes) = self.module.parse_parameter_sizes(name) else {
                fail!(InternalError, "the PTX module has no kernel {name}")
            };
            Result::<_>::Ok(sizes)
        })?;
        ensure!(
            argument_sizes == parameter_sizes,
            InternalError,
            "kernel {name} takes parameters of {parameter_sizes:?} bytes, got {argument_sizes:?}"
        );
        Ok(())
    }

    /// Enqueues the kernel. The context of `gpu` must be current.
    ///
    /// # Safety
    /// See `launch!`.
    #[inline]
    pub unsafe fn launch<const COUNT: usize>(
        &self,
        gpu: &Gpu,
        stream: Stream,
        shape: LaunchShape,
        arguments: [KernelArgument; COUNT],
    ) -> Result {
        self.validate_argument_sizes(&arguments.map(|argument| argument.size_bytes))?;
        let function = self.load_function(gpu)?;
        let mut pointers = arguments.map(|argument| argument.pointer);
        // With this attribute, the kernel's blocks are scheduled as soon as those of the previous
        // kernel have exited, which saves about a microsecond.
        let mut attribute = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        };
        let config = sys::CUlaunchConfig {
            gridDimX: shape.grid_size as u32,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: shape.block_size as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: stream.as_raw(),
            attrs: &mut attribute,
            // Drivers before CUDA 12.3 cannot capture the attribute.
            numAttrs: (gpu.has_dependent_launch && !stream.is_capturing()).into(),
        };
        // SAFETY: the arguments have the parameters' sizes, and the caller guarantees their values.
        // With the attribute, `load_module` has made the kernel wait for the previous one.
        unsafe {
            call_checked!(cuLaunchKernelEx(&config, function, pointers.as_mut_ptr(), null_mut()))
        }
    }
}

/// `kernels!(module: first, second)` declares entry points of `kernels/ptx/<module>.ptx`, each as a
/// static with the entry point's name.
macro_rules! kernels {
    ($module:ident: $($name:ident),+ $(,)?) => {$(
        #[allow(non_upper_case_globals)]
        static $name: $crate::cuda::Kernel = $crate::cuda::Kernel::new(
            &$crate::cuda::modules::$module,
            concat!(stringify!($name), "\0"),
        );
    )+};
}

/// `launch!(stream, kernel[grid_size](arguments))` enqueues a kernel on a `StreamScope`. A
/// `LaunchShape` may replace `grid_size`.
///
/// # Safety
/// It needs an `unsafe` block. The number and sizes of the arguments are checked, but not their
/// types or values: each must have the layout of the kernel's parameter, in which every scalar is
/// 8 bytes wide. All memory that the kernel accesses must be retained by the scope, or allocated
/// for its stream.
macro_rules! launch {
    ($stream:expr, $kernel:ident[$grid_size:expr]($($argument:expr),+ $(,)?)) => {
        $stream.launch(&$kernel, $grid_size, [$($crate::cuda::KernelArgument::new(&$argument)),+])
    };
}

pub(crate) use {kernels, launch};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_validate_argument_sizes_rejects_a_wrong_count_or_size() {
        static MODULE: PtxModule =
            PtxModule::new(".entry fill(.param .align 8 .b8 a[16], .param .u64 b)\0");
        let kernel = Kernel::new(&MODULE, "fill\0");
        assert!(kernel.validate_argument_sizes(&[16, 8]).is_ok());
        for argument_sizes in [&[16][..], &[8, 16], &[16, 8, 8]] {
            assert!(kernel.validate_argument_sizes(argument_sizes).is_err());
        }
    }
}
