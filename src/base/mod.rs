//! Errors, config, devices, random numbers, locks and per-process state.

pub mod config;
mod device;
mod error;
mod exit_barrier;
mod kernel_address;
mod process;
pub mod random;
pub mod sync;

pub use device::{Device, RawDevice};
pub use error::{Error, Result, Status, catch_panics, drop_without_unwinding, shorten_message};
pub(crate) use error::{ensure, fail};
pub use exit_barrier::{install_exit_barrier, run_unless_exiting};
pub use kernel_address::{ConstAddress, MutAddress, VolatileAddress};
pub use process::{ProcessLocal, get_fork_generation};
