//! Converts COO to CSC on a GPU, with a radix sort and a binary search for each row.

use super::params::Coo;
use crate::base::Result;
use crate::execution::Executor;
use crate::features;
use crate::graph::csc::Csc;
use crate::primitives::{self, SearchQueries};

pub fn convert_to_csc(executor: &Executor, coo: Coo) -> Result<Csc> {
    let Coo { sources, destinations, row_count, offset_type } = coo;
    let key_bits = primitives::get_significant_bits(row_count);
    let sorted = primitives::sort_keys(executor, destinations, key_bits, offset_type)?;
    let rows = SearchQueries::Sequence(row_count + 1);
    Ok(Csc {
        indptr: primitives::search_sorted(executor, &sorted.keys, rows, offset_type)?,
        indices: features::take_ids(executor, sources, &sorted.permutation)?,
        edge_ids: Some(sorted.permutation),
    })
}
