//! Strided arrays in host or GPU memory, their element types, and DLPack interchange.

mod dlpack;
mod dtype;
mod handle;
mod index_array;
mod index_type;
mod numeric_type;
mod view;

pub use dlpack::{Array, ManagedDlpack, ManagedTensor, ManagedTensorVersioned};
pub use dtype::{DType, GF_BOOLEAN, GF_COMPLEX, GF_FLOATING, GF_OPAQUE, GF_SIGNED, GF_UNSIGNED};
pub use handle::{RawTensorParts, Tensor};
pub(crate) use index_array::with_ids;
pub use index_array::{DeviceIndexArray, IndexArray, IndexArrayMut, IndexSlice};
pub use index_type::{IndexElement, IndexType};
pub(crate) use numeric_type::with_float;
pub use numeric_type::{AccumulatorFloat, FloatElement, NumericType};
pub use view::{Dims, PinState, ShapeDisplay, TensorView};
