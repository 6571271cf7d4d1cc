//! Element types, in DLPack's encoding.

use crate::base::{Result, ensure, fail};
use std::fmt;

/// Values of `GfDType.code`. DLPack's other codes are accepted too.
pub const GF_SIGNED: u8 = 0;
pub const GF_UNSIGNED: u8 = 1;
pub const GF_FLOATING: u8 = 2;
pub const GF_OPAQUE: u8 = 3;
pub const GF_BFLOAT: u8 = 4;
pub const GF_COMPLEX: u8 = 5;
pub const GF_BOOLEAN: u8 = 6;

/// An element type: `{GF_SIGNED, 32, 1}` is int32. It has the layout of DLPack's `DLDataType`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DType {
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
}

impl DType {
    /// Returns the type with one lane.
    pub const fn scalar(code: u8, bits: u8) -> Self {
        Self { code, bits, lanes: 1 }
    }

    /// Parses the name of a scalar type, as `Display` formats it.
    pub fn from_name(name: &str) -> Result<Self> {
        // A fast path for the usual `dtype` of a gather: the search below formats every candidate.
        if name == "float32" {
            return Ok(Self::scalar(GF_FLOATING, 32));
        }
        let list_dtypes = |code| [8, 16, 32, 64, 128].map(|bits| Self::scalar(code, bits));
        let matching_dtype =
            (GF_SIGNED..=GF_BOOLEAN).flat_map(list_dtypes).find(|dtype| dtype.to_string() == name);
        let Some(dtype) = matching_dtype else {
            fail!(ValueError, r#"dtype must be a name such as "float32", got {name:?}"#)
        };
        Ok(dtype)
    }

    pub fn get_size_bytes(self) -> usize {
        usize::from(self.bits) * usize::from(self.lanes) / 8
    }

    /// Fails unless an element is a positive, whole number of bytes.
    pub(super) fn validate(self) -> Result {
        let bits = usize::from(self.bits) * usize::from(self.lanes);
        ensure!(
            bits > 0 && bits % 8 == 0,
            TypeError,
            "dtype {self} is not a whole number of bytes"
        );
        Ok(())
    }
}

impl fmt::Display for DType {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { code, bits, lanes } = *self;
        match code {
            GF_SIGNED => write!(formatter, "int{bits}"),
            GF_UNSIGNED => write!(formatter, "uint{bits}"),
            GF_FLOATING => write!(formatter, "float{bits}"),
            GF_OPAQUE => return write!(formatter, "opaque ({} bytes)", self.get_size_bytes()),
            GF_BFLOAT => write!(formatter, "bfloat{bits}"),
            GF_COMPLEX => write!(formatter, "complex{bits}"),
            GF_BOOLEAN => write!(formatter, "bool"),
            _ => write!(formatter, "dlpack{code}_{bits}"),
        }?;
        if lanes == 1 { Ok(()) } else { write!(formatter, "x{lanes}") }
    }
}
