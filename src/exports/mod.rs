//! The exported functions: the C API and the CPython bridge.

pub mod c_api;
mod python;
