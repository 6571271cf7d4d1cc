//! The CPython bridge: converts between Python objects and packed values for the package.
//!
//! In Python, this conversion would take longer than sampling a batch on a GPU. The bridge holds no
//! policy: the package selects the stream and the array framework, and each call goes through
//! `gf_func_call`. The library does not link to Python; it resolves the interpreter's symbols when
//! the package loads it.

mod call_hooks;
mod capsule;
mod dlpack;
mod entry_points;
mod ffi;
mod heap_search;
mod hooks;
mod import_redirection;
mod map_layout;
mod numpy;
mod object;
mod pack;
mod storage_probe;
mod unpack;
