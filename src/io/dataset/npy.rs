//! The header of a NumPy `.npy` file, and the dtypes that a dataset can hold.

use crate::base::{Result, ensure, fail};
use crate::tensor::{
    DType, GF_BOOLEAN, GF_COMPLEX, GF_FLOATING, GF_SIGNED, GF_UNSIGNED, ShapeDisplay,
};

const _: () = assert!(cfg!(target_endian = "little"), "datasets are mapped as little-endian");

/// The magic string and the version, 1.0.
const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
const PREFIX_BYTES: usize = MAGIC.len() + size_of::<u16>();
/// The data starts on a page boundary, so that a row spans as few pages as possible.
const HEADER_BYTES: usize = 4096;
/// NumPy's own alignment of the data.
const MIN_ALIGNMENT: usize = 16;

/// A dtype's name in the manifest, its `descr` in the header, its DLPack code, and its bits.
/// NumPy lacks the last three, so their files hold the bit patterns as unsigned integers.
const STORED_DTYPES: [(&str, &str, u8, u8); 17] = [
    ("bool", "|b1", GF_BOOLEAN, 8),
    ("int8", "|i1", GF_SIGNED, 8),
    ("int16", "<i2", GF_SIGNED, 16),
    ("int32", "<i4", GF_SIGNED, 32),
    ("int64", "<i8", GF_SIGNED, 64),
    ("uint8", "|u1", GF_UNSIGNED, 8),
    ("uint16", "<u2", GF_UNSIGNED, 16),
    ("uint32", "<u4", GF_UNSIGNED, 32),
    ("uint64", "<u8", GF_UNSIGNED, 64),
    ("float16", "<f2", GF_FLOATING, 16),
    ("float32", "<f4", GF_FLOATING, 32),
    ("float64", "<f8", GF_FLOATING, 64),
    ("complex64", "<c8", GF_COMPLEX, 64),
    ("complex128", "<c16", GF_COMPLEX, 128),
    ("bfloat16", "<u2", 4, 16),
    ("float8_e4m3fn", "|u1", 10, 8),
    ("float8_e5m2", "|u1", 12, 8),
];

#[derive(Clone, Copy)]
pub struct StoredDType {
    pub name: &'static str,
    pub dtype: DType,
    descr: &'static str,
}

fn list_stored_dtypes() -> impl Iterator<Item = StoredDType> {
    (STORED_DTYPES.into_iter()).map(|(name, descr, code, bits)| StoredDType {
        name,
        descr,
        dtype: DType::scalar(code, bits),
    })
}

impl StoredDType {
    pub fn from_dtype(dtype: DType) -> Result<Self> {
        let Some(stored) = list_stored_dtypes().find(|stored| stored.dtype == dtype) else {
            fail!(TypeError, "the dtype is {dtype}; a dataset holds numbers and booleans")
        };
        Ok(stored)
    }

    pub fn from_name(name: &str) -> Result<Self> {
        let Some(stored) = list_stored_dtypes().find(|stored| stored.name == name) else {
            fail!(ValueError, "the dtype {name:?} is unknown")
        };
        Ok(stored)
    }

    fn format_dictionary(self, shape: &[i64]) -> String {
        let (descr, shape) = (self.descr, ShapeDisplay(shape));
        format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}")
    }

    /// Returns the header of an array of this dtype.
    pub fn format_header(self, shape: &[i64]) -> Vec<u8> {
        let text_length = (HEADER_BYTES - PREFIX_BYTES) as u16;
        let mut header = [MAGIC, &text_length.to_le_bytes()].concat();
        header.extend(self.format_dictionary(shape).bytes());
        header.resize(HEADER_BYTES - 1, b' ');
        header.push(b'\n');
        header
    }

    /// Returns the size of the header of `file`, which must describe this dtype and `shape`.
    pub fn validate_header(self, shape: &[i64], file: &[u8]) -> Result<usize> {
        let text = (file.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk))
            .and_then(|(length, rest)| rest.get(..u16::from_le_bytes(*length).into()));
        let Some(text) = text else { fail!(ValueError, "it is truncated, or not a .npy file") };
        let header_bytes = PREFIX_BYTES + text.len();
        ensure!(
            text.trim_ascii_end() == self.format_dictionary(shape).as_bytes()
                && header_bytes.is_multiple_of(MIN_ALIGNMENT),
            ValueError,
            "its header does not describe {} of shape {}, as the manifest does",
            self.name,
            ShapeDisplay(shape)
        );
        Ok(header_bytes)
    }
}
