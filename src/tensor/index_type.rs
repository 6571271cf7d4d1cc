//! The element types of node IDs, edge IDs and offsets.

use super::dtype::{DType, GF_SIGNED};
use bytemuck::Pod;

/// Ordered by size, so `max` gives a type that holds both.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum IndexType {
    Int32,
    Int64,
}

impl IndexType {
    pub fn from_dtype(dtype: DType) -> Option<Self> {
        [Self::Int32, Self::Int64].into_iter().find(|index_type| index_type.to_dtype() == dtype)
    }

    /// Returns the smallest type that holds `max_value`.
    pub fn for_max_value(max_value: usize) -> Self {
        if max_value <= i32::MAX as usize { Self::Int32 } else { Self::Int64 }
    }

    pub fn to_dtype(self) -> DType {
        DType::scalar(GF_SIGNED, if self == Self::Int64 { 64 } else { 32 })
    }
}

/// `i32` or `i64`: the Rust type of an `IndexType`.
pub trait IndexElement: Pod + Ord + Send + Sync {
    /// Truncates a value that does not fit.
    fn from_usize(value: usize) -> Self;

    fn to_i64(self) -> i64;

    /// A negative value becomes at least 2^63, so one comparison checks both bounds.
    #[inline(always)]
    fn to_usize(self) -> usize {
        self.to_i64() as usize
    }
}

impl IndexElement for i32 {
    #[inline(always)]
    fn from_usize(value: usize) -> Self {
        value as Self
    }

    #[inline(always)]
    fn to_i64(self) -> i64 {
        self.into()
    }
}

impl IndexElement for i64 {
    #[inline(always)]
    fn from_usize(value: usize) -> Self {
        value as Self
    }

    #[inline(always)]
    fn to_i64(self) -> i64 {
        self
    }
}
