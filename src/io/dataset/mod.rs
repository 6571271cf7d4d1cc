//! A graph with its ID maps and tables, stored as a directory of `.npy` files and a JSON manifest.
//!
//! `docs/dataset-format.md` specifies the format. Every release must open version 1.

mod array_reader;
mod array_writer;
mod contents;
mod directory;
mod edge_part;
mod manifest;
mod npy;
mod open;
mod open_schema;
mod save;

pub use contents::{Dataset, StoredTable, TableKey, TableRole};
pub use edge_part::read_edge_part;
pub use open::{open_dataset, open_id_maps};
pub use save::save_dataset;
