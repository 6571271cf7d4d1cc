//! Typed wrappers of the CUDA driver API. No other layer calls the driver, which is loaded on
//! first use.

mod capture;
mod driver;
mod event;
mod gpu;
mod graph_resources;
pub mod host_registration;
mod kernel;
pub mod modules;
mod ptx;
mod stream;

pub use driver::{get_current_ordinal, get_gpu_count};
pub use event::Event;
pub use gpu::{ContextGuard, Gpu, PooledStream};
pub use graph_resources::{attach_to_captured_graph, drop_released_graph_resources};
pub use kernel::{
    BLOCK_SIZE, Kernel, KernelArgument, LaunchShape, TILE_SIZE, WARP_SIZE, count_tiles,
};
pub(crate) use kernel::{kernels, launch};
pub use stream::Stream;
