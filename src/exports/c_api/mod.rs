//! The exported C functions, from which cbindgen generates `include/graphfeed.h`.
//!
//! Their doc comments become the header's comments. The header states their common safety contract
//! once: every pointer that is not NULL must be valid for the call.
#![allow(clippy::missing_safety_doc)]

mod boundary;
mod function;
mod tensor;
mod value;

pub(crate) use boundary::take_last_error;
pub use boundary::{gf_last_error_kind, gf_last_error_message, gf_set_last_error};
pub use function::{gf_func_call, gf_func_create, gf_func_get};
pub use tensor::*;
pub use value::*;
