//! A PTX module: loading it on a GPU, and reading its entry points' signatures.

use super::driver::call_checked;
use super::gpu::Gpu;
use crate::base::Result;
use cudarc::driver::sys;
use once_cell::sync::OnceCell;
use std::ptr::null_mut;

/// A driver handle for each GPU, created on first use there.
pub(super) struct PerGpuHandle([OnceCell<usize>; Gpu::MAX_COUNT]);

impl PerGpuHandle {
    pub const fn new() -> Self {
        Self([const { OnceCell::new() }; Gpu::MAX_COUNT])
    }

    pub fn get_or_create<T>(
        &self,
        gpu: &Gpu,
        create: impl FnOnce() -> Result<*mut T>,
    ) -> Result<*mut T> {
        let cell = &self.0[gpu.get_ordinal() as usize];
        let handle = cell.get_or_try_init(|| create().map(|handle| handle as usize))?;
        Ok(*handle as *mut T)
    }
}

/// The compiled kernels of one `.cu` file.
pub struct PtxModule {
    /// NUL-terminated.
    ptx: &'static str,
    handles: PerGpuHandle,
}

impl PtxModule {
    pub(super) const fn new(ptx: &'static str) -> Self {
        assert!(matches!(ptx.as_bytes(), [.., 0]), "the PTX must be NUL-terminated");
        Self { ptx, handles: PerGpuHandle::new() }
    }

    /// The context of `gpu` must be current.
    pub(super) fn load_module(&self, gpu: &Gpu) -> Result<sys::CUmodule> {
        self.handles.get_or_create(gpu, || {
            let dependent_ptx = gpu.has_dependent_launch.then(|| self.insert_dependency_waits());
            let (mut module, ptx) = (null_mut(), dependent_ptx.as_deref().unwrap_or(self.ptx));
            // SAFETY: the PTX is NUL-terminated, and the output pointer is valid.
            unsafe { call_checked!(cuModuleLoadData(&mut module, ptx.as_ptr().cast())) }?;
            Ok(module)
        })
    }

    /// Returns the PTX for dependent launches, in which each kernel first waits for the stream's
    /// previous kernel. The embedded PTX targets GPUs that lack `griddepcontrol.wait`.
    fn insert_dependency_waits(&self) -> String {
        let mut parts = self.ptx.split(".entry ");
        let header = parts.next().unwrap_or_default().split_inclusive('\n');
        let mut ptx: String = header
            .map(|line| if line.starts_with(".target ") { ".target sm_90\n" } else { line })
            .collect();
        for kernel in parts {
            let (signature, body) = kernel.split_once('{').expect("a kernel has a body");
            ptx.extend([".entry ", signature, "{\ngriddepcontrol.wait;", body]);
        }
        ptx
    }

    /// Returns the size in bytes of each parameter of a kernel, or `None` if there is no such kernel.
    pub(super) fn parse_parameter_sizes(&self, kernel_name: &str) -> Option<Vec<usize>> {
        let (_, after_name) = self.ptx.split_once(&format!(".entry {kernel_name}("))?;
        let (declarations, _) = after_name.split_once(')')?;
        declarations.split(',').map(parse_parameter_size).collect()
    }
}

/// Parses a scalar, `.param .u64 name`, or a struct, `.param .align 8 .b8 name[16]`.
fn parse_parameter_size(declaration: &str) -> Option<usize> {
    let element_bits = declaration.split_whitespace().find_map(|directive| {
        directive.strip_prefix('.')?.strip_prefix(['b', 'f', 's', 'u'])?.parse::<usize>().ok()
    })?;
    let element_count = match declaration.split_once('[') {
        Some((_, length)) => length.trim().strip_suffix(']')?.parse().ok()?,
        None => 1,
    };
    Some(element_bits / 8 * element_count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_insert_dependency_waits_changes_the_target_and_every_kernel() {
        let module = PtxModule::new(".target sm_70\n.entry a()\n{ {} }\n.entry b()\n{ ret; }\0");
        assert_eq!(
            module.insert_dependency_waits(),
            ".target sm_90\n.entry a()\n{\ngriddepcontrol.wait; {} }\n\
             .entry b()\n{\ngriddepcontrol.wait; ret; }\0"
        );
    }

    #[test]
    fn test_parse_parameter_sizes_reads_scalars_and_structs() {
        let module = PtxModule::new(
            ".visible .entry copy_rows(\n\t.param .f32 a\n)\n\
             .visible .entry copy(\n\t.param .align 8 .b8 a[24],\n\t.param .u64 .ptr .align 1 b\n)\n\0",
        );
        assert_eq!(module.parse_parameter_sizes("copy"), Some(vec![24, 8]));
        assert_eq!(module.parse_parameter_sizes("copy_rows"), Some(vec![4]));
        assert_eq!(module.parse_parameter_sizes("missing"), None);
    }
}
