//! The feature and label tables whose rows accompany each batch, and the window of sampled batches
//! from which their caches learn the upcoming rows.

mod sample_window;
mod table_set;
mod transfer_queue;
mod upcoming_rows;

pub use sample_window::SampleWindow;
pub use table_set::{
    ExpectedRowCount, LoaderTables, PendingRows, RowIndex, TableArguments, TableIndicesByName,
};
pub use upcoming_rows::UpcomingRows;
