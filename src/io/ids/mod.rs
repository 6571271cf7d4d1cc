//! Conversion between *IDs*, which are a user's integers or strings, and *nodes*, which are dense.

mod dictionary;
mod encoder;
mod hash_search;
mod id_list;
mod id_map;
mod integer_text;
mod keys;
mod mapped_vec;
mod search;

pub use encoder::IdEncoder;
pub use id_list::{IdList, StringList};
pub use id_map::IdMap;
