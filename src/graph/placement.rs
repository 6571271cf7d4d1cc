//! Moves a graph between devices, pins it, and gives kernels access to it.

use super::csc::{Csc, map_index_array};
use super::edge_attributes::EdgeAttributes;
use super::storage::{GpuView, Graph};
use crate::base::{Device, Error, Result, Status};
use crate::cuda::Gpu;
use crate::execution::{Backend, Executor};
use crate::tensor::{IndexArray, PinState, Tensor};
use crate::transfer;

impl Graph {
    /// Returns a graph with `transform` applied to each array, and without the lazy indexes.
    fn map_arrays(&self, transform: impl Fn(&IndexArray) -> Result<Tensor>) -> Result<Self> {
        let mut graph = Self::new(self.csc.map_arrays(&transform)?, self.max_degree);
        graph.edge_attributes = self.edge_attributes.map_arrays(&transform)?;
        graph.metadata = self.metadata.clone();
        graph.edge_ids_are_permutation = self.edge_ids_are_permutation;
        Ok(graph)
    }

    /// If the graph's device or `device` is a GPU, `executor` must run on it. The copies are
    /// complete on return.
    pub fn to_device(&self, executor: &Executor, device: Device) -> Result<Self> {
        let executor = &executor.with_exact_allocations()?;
        let graph = self.map_arrays(|array| transfer::move_to_device(executor, array, device))?;
        executor.synchronize()?;
        Ok(graph)
    }

    /// Returns the graph on the host, with each array pinned in place, or copied and pinned if the
    /// driver refuses that. An array whose copy is refused too stays pageable.
    pub fn pin_memory(&self, executor: &Executor, gpu: &'static Gpu) -> Result<Self> {
        self.map_arrays(|array| {
            let host_array = transfer::move_to_device(executor, array, Device::Cpu)?;
            let original = transfer::pin_memory(gpu, &host_array)?;
            if original.pin_state == PinState::Pinned {
                return Ok(original);
            }
            let copy = transfer::pin_memory(gpu, &transfer::copy_dense(executor, &original)?)?;
            Ok(if copy.pin_state == PinState::Pinned { copy } else { original })
        })
    }

    /// Returns the arrays for the executor's kernels, or `None` if the executor runs on the CPU or
    /// the graph is in pageable memory.
    pub fn get_gpu_view(&self, executor: &Executor) -> Result<Option<(Csc, EdgeAttributes)>> {
        let Backend::Cuda(stream) = executor.get_backend() else { return Ok(None) };
        // A sharded graph's placeholder arrays are empty, so they would count as pinned.
        if self.shard.is_some() {
            return Ok(None);
        }
        if self.get_device() != Device::Cpu {
            return Ok(Some((self.csc.clone(), self.edge_attributes.clone())));
        }
        let clone_arrays = |view: &GpuView| (view.csc.clone(), view.edge_attributes.clone());
        if let Some(view) = &*self.cached_gpu_view.lock()
            && view.device == executor.get_device()
        {
            return Ok(Some(clone_arrays(view)));
        }
        let Some(view) = self.create_gpu_view(executor, stream.get_gpu())? else { return Ok(None) };
        let arrays = clone_arrays(&view);
        // The evicted view is dropped after the lock is released.
        let _evicted = self.cached_gpu_view.lock().replace(view);
        Ok(Some(arrays))
    }

    /// Returns `None` unless `indices` and the edge attributes of this host graph are pinned.
    fn create_gpu_view(&self, executor: &Executor, gpu: &Gpu) -> Result<Option<GpuView>> {
        let device = executor.get_device();
        let get_pinned_view = |array: &IndexArray| {
            transfer::get_gpu_accessible_view(executor, array)
                .ok_or_else(|| Error::new(Status::RuntimeError, "the array is not pinned"))
        };
        let (Ok(indices), Ok(mut edge_attributes)) = (
            map_index_array(&self.csc.indices, get_pinned_view),
            self.edge_attributes.map_arrays(get_pinned_view),
        ) else {
            return Ok(None);
        };
        // Sampling any row reads the offset arrays, so each is copied to the GPU, unless it is
        // pinned and would take more than a quarter of the free memory.
        let place_offsets = |array: &IndexArray| match get_pinned_view(array) {
            Ok(pinned) if array.get_size_bytes() > gpu.get_free_bytes()? / 4 => Ok(pinned),
            _ => transfer::move_to_device(&executor.with_nested_scope()?, array, device),
        };
        if let Some(segments) = &mut edge_attributes.segments {
            *segments = segments.map_arrays(place_offsets)?;
        }
        // Pageable edge IDs remain usable, because a gather can stage them.
        let edge_ids = (self.csc.edge_ids.as_ref())
            .map(|ids| map_index_array(ids, get_pinned_view).unwrap_or_else(|_| ids.clone()));
        let indptr = map_index_array(&self.csc.indptr, place_offsets)?;
        Ok(Some(GpuView { device, csc: Csc { indptr, indices, edge_ids }, edge_attributes }))
    }
}
