//! The function table, the type-erased values that its functions take, and typed conversions.
//!
//! A *host* is a program or language binding that calls the library through the C ABI.

mod convert;
mod options;
mod signature;
mod table;
mod value;

pub use convert::{FromArg, HostObject, IntoValue, OwnedFunction, StringMap, downcast_object};
pub(crate) use convert::{string_enum, value_map};
pub(crate) use options::options;
pub use options::{OptionSet, convert_option, describe_option};
pub(crate) use signature::operation;
pub use signature::{Parameter, Signature};
pub use table::{FUNCTION_TABLE, FunctionTable};
pub use value::{Entry, Function, PackedValue, Value, ValueView, borrow_c_string, borrow_slice};
