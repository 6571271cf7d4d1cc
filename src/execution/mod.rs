//! The context of a call, and the back end that runs it.

mod completion;
mod context;
mod executor;
mod external_allocation;
mod inline_list;
mod retained_buffers;
mod scalar;
mod stream_scope;
pub mod workspace;

pub use context::Context;
pub use executor::{Backend, Executor};
pub use inline_list::InlineList;
pub use scalar::{DeferredCount, DeviceCount, ScalarResult};
pub use stream_scope::StreamScope;
pub use workspace::{MinTable, SlotWidth, empty_gpu_cache};
