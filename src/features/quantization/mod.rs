//! Tables whose rows are stored as a scale and low-precision codes, and are decoded by a gather.
//!
//! `docs/quantization.md` specifies the row layout, which stored datasets depend on.

mod cpu;
mod cuda;
mod decode;
mod params;
mod quantize;
mod table;

pub use decode::read_selection_into;
pub use params::{QuantizedFormat, RowEncoding};
pub use quantize::quantize_table;
pub use table::QuantizedTable;
