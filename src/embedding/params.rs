//! The parameters of an update, which both back ends take.

use crate::base::MutAddress;
use crate::tensor::Tensor;
use std::ffi::c_char;

/// The embedding table, and the two moments of Adam.
pub const MAX_UPDATED_TABLES: usize = 3;
/// The gradients of a repeated index are summed in chunks of this many, and then the chunks are
/// summed. That bounds the sequential work of a GPU thread.
pub const GRADIENT_CHUNK_SIZE: usize = 256;

#[repr(u64)]
#[derive(Clone, Copy, PartialEq)]
pub enum OptimizerKind {
    /// Has no state.
    Sgd,
    /// The state is the sum of the squared gradients.
    Adagrad,
    /// The state is the moving averages of the gradient and of its square.
    Adam,
}

/// The coefficients of one step. The back ends round them to float32.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct UpdateRule {
    pub kind: OptimizerKind,
    /// -1 to maximize the objective, and otherwise 1.
    pub gradient_sign: f64,
    /// The learning rate, after any decay or bias correction.
    pub step_size: f64,
    /// The weight of the new gradient in each moving average: `1 - beta`.
    pub average_weights: [f64; 2],
    pub epsilon: f64,
}

/// The embedding table, followed by the optimizer's state. Rows are contiguous float32.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct UpdatedTables {
    /// 0 for a table that the optimizer does not have.
    pub addresses: [MutAddress<c_char>; MAX_UPDATED_TABLES],
    /// In bytes.
    pub row_strides: [isize; MAX_UPDATED_TABLES],
    pub width: usize,
}

impl UpdatedTables {
    pub fn new(tables: &[Tensor]) -> Self {
        let get_address = |i: usize| tables.get(i).map_or(0, |table| table.address);
        let get_row_stride = |i: usize| tables.get(i).map_or(0, |table| table.strides[0] as isize);
        Self {
            addresses: std::array::from_fn(get_address),
            row_strides: std::array::from_fn(get_row_stride),
            width: tables[0].shape[1] as usize,
        }
    }

    #[inline(always)]
    pub fn get_row_address(&self, table: usize, row: usize) -> usize {
        self.addresses[table].wrapping_add_signed(row as isize * self.row_strides[table])
    }
}

/// How the update kernel assigns the values of a row to threads.
#[repr(C)]
pub struct RowPartition {
    /// The values that a thread accesses with one instruction.
    pub vector_length: usize,
    pub threads_per_row: usize,
    /// A row's first thread has the address of the row, rounded down to a multiple of this.
    pub alignment_bytes: usize,
}
