//! The `device` namespace: GPU discovery, synchronization and the memory pools.

use super::device_selection::{create_transfer_executor, parse_device};
use crate::base::{Device, Result};
use crate::cuda::{self, Gpu};
use crate::execution::{Context, empty_gpu_cache};
use crate::memory::{self, MemoryPool, pinning};
use crate::registry::{FunctionTable, Value, operation, value_map};
use crate::sampling;

pub fn register_functions(table: &FunctionTable) {
    operation!(table, "device._CAPI_CountGpus", "Returns the number of GPUs that this process can use, or 0 without a CUDA driver.",
        count_gpus() -> "int");
    operation!(table, "device._CAPI_Synchronize", "Blocks until the context's stream on `device` is idle.",
        synchronize_stream(device: &str) -> "none");
    operation!(table, "device._CAPI_MemoryStats", "Returns the bytes cached by the memory pools, and the bytes of caller-owned memory that are pinned.",
        get_memory_stats() -> "{host_cached, gpu_cached, pinned}");
    operation!(table, "device._CAPI_EmptyCache", "Frees the unused memory that the pools cache.",
        empty_cache() -> "none");
}

fn count_gpus(_: &Context) -> usize {
    cuda::get_gpu_count().inspect_err(|cause| log::info!("no GPU: {cause}")).unwrap_or(0) as usize
}

fn synchronize_stream(context: &Context, device: &str) -> Result {
    let device = parse_device(context, device, Device::Cpu)?;
    create_transfer_executor(context, "", Device::Cpu, device)?.synchronize()
}

fn get_memory_stats(_: &Context) -> Result<Value> {
    let sum_cached_bytes = |get_pool: fn(&'static Gpu) -> MemoryPool| {
        Gpu::iter_initialized().map(|gpu| get_pool(gpu).get_cached_bytes()).sum::<usize>()
    };
    value_map! {
        "host_cached": MemoryPool::Host.get_cached_bytes() + sum_cached_bytes(MemoryPool::Pinned),
        "gpu_cached": sum_cached_bytes(MemoryPool::Gpu),
        "pinned": pinning::get_registered_bytes(),
    }
}

fn empty_cache(_: &Context) {
    memory::release_finished();
    memory::release_pending();
    sampling::release_idle_id_maps();
    Gpu::iter_initialized().for_each(empty_gpu_cache);
    MemoryPool::Host.trim(0);
}

/// Trims every memory pool to its configured limit, which may have been lowered.
pub fn apply_cache_limits() {
    if !MemoryPool::trim_to_limits() {
        empty_cache(&Context::DEFAULT);
    }
}
