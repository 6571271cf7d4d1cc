//! GPU scratch state that successive calls reuse, so that a call neither allocates nor clears it.

use super::scalar::ScalarSlots;
use crate::base::{MutAddress, Result, VolatileAddress};
use crate::cuda::{self, Event, Gpu, Stream};
use crate::memory::{CacheReservation, MemoryPool, PooledBlock};
use parking_lot::Mutex;
use std::ffi::c_void;
use std::sync::Arc;

/// A scan's tile states store the epoch in 22 bits.
const MAX_SCAN_EPOCH: u64 = (1 << 22) - 1;
/// A smaller scan gets this many tile states too, so that the buffer rarely has to grow.
const MIN_SCAN_TILE_COUNT: usize = 1 << 14;

/// The state of one single-pass prefix scan with decoupled look-back.
#[repr(C)]
pub struct ScanState {
    /// For each tile: a 22-bit epoch, a flag for an inclusive sum, and a 41-bit sum.
    tile_states: VolatileAddress<u64>,
    /// A tile state with any other epoch is left over from an earlier scan.
    epoch: u64,
}

impl ScanState {
    /// Resets `block`, which has a state for each tile. A CUDA graph needs this in every replay,
    /// because its epoch is fixed.
    pub(super) fn reset_block(stream: Stream, block: &PooledBlock) -> Result<Self> {
        // SAFETY: the range is the block.
        unsafe { stream.fill_bytes(block.get_address(), 0xFF, block.get_size_bytes()) }?;
        Ok(Self { tile_states: block.get_address(), epoch: 0 })
    }
}

/// Slots that kernels update with `atomicMin`. This table's values are in
/// `base..base + value_count`, below those of every earlier table in the same memory, so a slot
/// with a larger value is empty and the memory is rarely cleared.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct MinTable {
    /// The GPU address of the slots.
    slots: MutAddress<c_void>,
    base: u64,
    value_count: u64,
}

/// The element type of a `MinTable`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SlotWidth {
    U32,
    U64,
}

/// GPU memory whose users each take a range of epochs from a counter that starts at `MAX_EPOCH` and
/// decreases. The memory is reset to all ones only when the counter is exhausted.
#[derive(Default)]
struct EpochBuffer<const MAX_EPOCH: u64> {
    block: Option<PooledBlock>,
    /// The lowest epoch in use since the last reset.
    lowest_epoch: u64,
}

impl<const MAX_EPOCH: u64> EpochBuffer<MAX_EPOCH> {
    /// Takes the `epoch_count` epochs from the updated `lowest_epoch` upwards, and returns the
    /// address of at least `size_bytes` in which none of them occurs.
    fn reserve_epochs(
        &mut self,
        gpu: &'static Gpu,
        stream: Stream,
        size_bytes: usize,
        epoch_count: u64,
    ) -> Result<usize> {
        let block = match self.block.take().map(|block| block.with_stream(stream.id)) {
            Some(block) if block.get_size_bytes() >= size_bytes => block,
            _ => {
                self.lowest_epoch = 0;
                MemoryPool::Gpu(gpu).allocate(size_bytes, stream.id)?
            }
        };
        let address = block.get_address();
        if self.lowest_epoch < epoch_count {
            // SAFETY: the range is the block, and only `stream` has unfinished work on it.
            unsafe { stream.fill_bytes(address, 0xFF, block.get_size_bytes()) }?;
            self.lowest_epoch = MAX_EPOCH;
        }
        self.lowest_epoch -= epoch_count;
        self.block = Some(block);
        Ok(address)
    }
}

/// The parts of a workspace that grow with the input.
#[derive(Default)]
struct EpochBuffers {
    /// One for each `SlotWidth`, since stale slots of one width are not valid in the other.
    min_tables: [EpochBuffer<{ u32::MAX as u64 }>; 2],
    scan: EpochBuffer<MAX_SCAN_EPOCH>,
}

impl EpochBuffers {
    fn get_size_bytes(&self) -> usize {
        let min_table_blocks = self.min_tables.iter().flat_map(|buffer| &buffer.block);
        min_table_blocks.chain(&self.scan.block).map(PooledBlock::get_size_bytes).sum()
    }
}

/// The scratch state of one `StreamScope` at a time.
pub(super) struct Workspace {
    gpu: &'static Gpu,
    pub scalars: ScalarSlots,
    buffers: EpochBuffers,
    /// The completion event of the last call that used the workspace.
    last_use: Option<Arc<Event>>,
    /// While the workspace is idle, `buffers` count against `memory.gpu_cache`.
    reservation: Option<CacheReservation>,
}

fn get_idle_workspaces(gpu: &Gpu) -> &'static Mutex<Vec<Workspace>> {
    static IDLE_WORKSPACES: [Mutex<Vec<Workspace>>; Gpu::MAX_COUNT] =
        [const { Mutex::new(Vec::new()) }; Gpu::MAX_COUNT];
    &IDLE_WORKSPACES[gpu.get_ordinal() as usize]
}

/// Frees the idle workspaces of `gpu`, and the cached blocks of its GPU and pinned pools.
pub fn empty_gpu_cache(gpu: &'static Gpu) {
    cuda::drop_released_graph_resources();
    let workspaces = std::mem::take(&mut *get_idle_workspaces(gpu).lock());
    drop(workspaces);
    MemoryPool::Gpu(gpu).trim(0);
    MemoryPool::Pinned(gpu).trim(0);
}

impl Workspace {
    /// Returns an idle workspace that `stream` can use without waiting, or a new one.
    pub fn acquire(gpu: &'static Gpu, stream: Stream) -> Result<Self> {
        let mut idle_workspaces = get_idle_workspaces(gpu).lock();
        let find_index = |is_usable: &dyn Fn(&Event) -> bool| {
            idle_workspaces.iter().rposition(|idle| idle.last_use.as_deref().is_none_or(is_usable))
        };
        let same_stream_index = find_index(&|last_use| last_use.get_stream_id() == stream.id);
        if let Some(index) = same_stream_index.or_else(|| find_index(&Event::is_complete)) {
            let mut workspace = idle_workspaces.remove(index);
            workspace.reservation = None;
            return Ok(workspace);
        }
        drop(idle_workspaces);
        Ok(Self {
            gpu,
            scalars: ScalarSlots::new(gpu, stream)?,
            buffers: EpochBuffers::default(),
            last_use: None,
            reservation: None,
        })
    }

    /// Makes the workspace idle. No kernel may still write one of its scalars. `last_use` is `None`
    /// if all work on it has completed.
    pub fn release(mut self, last_use: Option<Arc<Event>>) {
        self.scalars.release_all_scalars();
        self.last_use = last_use;
        self.reservation = MemoryPool::Gpu(self.gpu).reserve_cache(self.buffers.get_size_bytes());
        if self.reservation.is_none() {
            self.buffers = EpochBuffers::default();
        }
        get_idle_workspaces(self.gpu).lock().push(self);
    }

    pub fn allocate_scan_state(&mut self, stream: Stream, tile_count: usize) -> Result<ScanState> {
        let size_bytes = tile_count.max(MIN_SCAN_TILE_COUNT) * size_of::<u64>();
        let buffer = &mut self.buffers.scan;
        let tile_states = buffer.reserve_epochs(self.gpu, stream, size_bytes, 1)?;
        Ok(ScanState { tile_states, epoch: buffer.lowest_epoch })
    }

    pub fn allocate_min_table(
        &mut self,
        stream: Stream,
        slot_count: usize,
        slot_width: SlotWidth,
        value_count: u64,
    ) -> Result<MinTable> {
        let slot_bytes = match slot_width {
            SlotWidth::U32 => size_of::<u32>(),
            SlotWidth::U64 => size_of::<u64>(),
        };
        let buffer = &mut self.buffers.min_tables[slot_width as usize];
        let slots =
            buffer.reserve_epochs(self.gpu, stream, slot_count * slot_bytes, value_count)?;
        Ok(MinTable { slots, base: buffer.lowest_epoch, value_count })
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        // A block returns to the pool under its own stream ID, which may not be that of `last_use`.
        if let Some(last_use) = &self.last_use {
            _ = last_use.synchronize();
        }
    }
}
