//! The addresses that kernels take. Each is a `usize`, since the host does not dereference it, and
//! `kernels/params.h` declares it as a pointer to `T`.
//!
//! An enum without variants names a `T` whose fields only kernels declare.

/// Lets an alias of `usize` have a type parameter.
pub trait Pointee {
    type Address;
}

impl<T> Pointee for T {
    type Address = usize;
}

/// `const T*` in a kernel.
pub type ConstAddress<T> = <T as Pointee>::Address;

/// `T*` in a kernel.
pub type MutAddress<T> = <T as Pointee>::Address;

/// `volatile T*` in a kernel, for memory that other blocks or the host poll.
pub type VolatileAddress<T> = <T as Pointee>::Address;
