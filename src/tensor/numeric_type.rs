//! The element types that support arithmetic. `kernels/tensor/numeric_type.cuh` has the same
//! conversions for kernels.

use super::dtype::{DType, GF_BFLOAT, GF_FLOATING, GF_SIGNED};
use bytemuck::Pod;
use half::{bf16, f16};
use std::ops::{Add, Div, Mul};

/// A dtype that supports arithmetic. Kernels take the discriminant.
#[repr(u64)]
#[derive(Clone, Copy, PartialEq)]
pub enum NumericType {
    Float16,
    BFloat16,
    Float32,
    Float64,
    Int32,
    Int64,
}

impl NumericType {
    pub fn from_dtype(dtype: DType) -> Option<Self> {
        use NumericType::*;
        [Float32, Float16, BFloat16, Float64, Int32, Int64]
            .into_iter()
            .find(|numeric_type| numeric_type.to_dtype() == dtype)
    }

    /// Like `from_dtype`, but returns `None` for an integer type.
    pub fn from_float_dtype(dtype: DType) -> Option<Self> {
        Self::from_dtype(dtype).filter(|_| dtype.code != GF_SIGNED)
    }

    pub fn to_dtype(self) -> DType {
        match self {
            Self::Float16 => DType::scalar(GF_FLOATING, 16),
            Self::BFloat16 => DType::scalar(GF_BFLOAT, 16),
            Self::Float32 => DType::scalar(GF_FLOATING, 32),
            Self::Float64 => DType::scalar(GF_FLOATING, 64),
            Self::Int32 => DType::scalar(GF_SIGNED, 32),
            Self::Int64 => DType::scalar(GF_SIGNED, 64),
        }
    }

    /// Returns the type in which sums are accumulated: float32 for the 16-bit types.
    pub fn get_accumulator_type(self) -> Self {
        if matches!(self, Self::Float16 | Self::BFloat16) { Self::Float32 } else { self }
    }
}

/// A floating-point storage type.
pub trait FloatElement: Pod + Send + Sync {
    type Accumulator: AccumulatorFloat;
    const NUMERIC_TYPE: NumericType;

    fn to_accumulator(self) -> Self::Accumulator;
    /// Rounds to nearest, with ties to even.
    fn from_accumulator(accumulator: Self::Accumulator) -> Self;
}

/// `f32` or `f64`: a type in which sums are accumulated.
pub trait AccumulatorFloat:
    FloatElement<Accumulator = Self>
    + PartialOrd
    + Add<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    fn from_f64(value: f64) -> Self;
    fn to_f64(self) -> f64;
    fn is_nan(self) -> bool;
}

macro_rules! implement_accumulator_float {
    ($type:ty, $numeric_type:ident) => {
        impl FloatElement for $type {
            type Accumulator = Self;
            const NUMERIC_TYPE: NumericType = NumericType::$numeric_type;

            #[inline(always)]
            fn to_accumulator(self) -> Self {
                self
            }

            #[inline(always)]
            fn from_accumulator(accumulator: Self) -> Self {
                accumulator
            }
        }

        impl AccumulatorFloat for $type {
            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn to_f64(self) -> f64 {
                self.into()
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                <$type>::is_nan(self)
            }
        }
    };
}

implement_accumulator_float!(f32, Float32);
implement_accumulator_float!(f64, Float64);

impl FloatElement for f16 {
    type Accumulator = f32;
    const NUMERIC_TYPE: NumericType = NumericType::Float16;

    #[inline(always)]
    fn to_accumulator(self) -> f32 {
        self.to_f32()
    }

    #[inline(always)]
    fn from_accumulator(accumulator: f32) -> Self {
        Self::from_f32(accumulator)
    }
}

/// These conversions are branch-free, unlike those of `half`, so that loops vectorize.
impl FloatElement for bf16 {
    type Accumulator = f32;
    const NUMERIC_TYPE: NumericType = NumericType::BFloat16;

    #[inline(always)]
    fn to_accumulator(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn from_accumulator(accumulator: f32) -> Self {
        let bits = accumulator.to_bits();
        let rounded = bits.wrapping_add(0x7FFF + (bits >> 16 & 1));
        // A NaN gets its quiet bit, so that truncation cannot turn it into an infinity.
        Self::from_bits(
            (if accumulator.is_nan() { bits | 0x40_0000 } else { rounded } >> 16) as u16,
        )
    }
}

/// `with_float!(numeric_type, |T| body)` evaluates `body` with `T` as the matching `FloatElement`.
/// `body` is compiled once for each floating-point type.
macro_rules! with_float {
    ($numeric_type:expr, |$type:ident| $body:expr) => {{
        use $crate::tensor::NumericType;
        match $numeric_type {
            NumericType::Float16 => {
                type $type = half::f16;
                $body
            }
            NumericType::BFloat16 => {
                type $type = half::bf16;
                $body
            }
            NumericType::Float32 => {
                type $type = f32;
                $body
            }
            NumericType::Float64 => {
                type $type = f64;
                $body
            }
            NumericType::Int32 | NumericType::Int64 => {
                unreachable!("the dtype was validated as a float")
            }
        }
    }};
}
pub(crate) use with_float;
