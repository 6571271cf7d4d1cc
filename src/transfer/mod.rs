//! Copies between pageable, pinned and GPU memory, and dtype conversion.

mod cast;
mod copy;
mod index_conversion;
mod pinning;
pub mod row_copy;
mod row_layout;
pub mod staging;

pub use cast::{DeviceFloatArray, cast_floats_into, to_floats};
pub use copy::{copy_dense, move_ids_to_device, move_to_device, shrink_ids_to_fit, shrink_to_fit};
pub use index_conversion::{
    convert_host_ids, to_1d_index_array, to_index_array, validate_column, validate_endpoints,
};
pub use pinning::{get_gpu_accessible_view, pin_memory};
pub use row_layout::{GPU_CACHE_LINE_BYTES, RowLayout};
