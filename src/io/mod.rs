//! Stored datasets, and the conversion of a file's node IDs to dense ones.

mod dataset;
mod ids;

pub use dataset::{
    Dataset, StoredTable, TableKey, TableRole, open_dataset, open_id_maps, read_edge_part,
    save_dataset,
};
pub use ids::{IdEncoder, IdList, IdMap, StringList};
