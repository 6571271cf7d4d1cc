//! Computes and orders the keys on the host.

use super::params::{BATCH_ACCESS_WEIGHT, MAX_KEY};
use crate::base::Result;
use crate::execution::Executor;
use crate::memory::ScratchArray;
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, IndexType, with_ids};

pub fn initialize_keys(out_degrees: &IndexArray, keys: &mut IndexArrayMut) {
    for (key, &degree) in keys.as_typed_mut::<i32>().iter_mut().zip(out_degrees.as_typed::<i32>()) {
        *key = (MAX_KEY - (degree as u32 as usize).min(BATCH_ACCESS_WEIGHT - 1)) as i32;
    }
}

pub fn record_accesses(nodes: &IndexArray, keys: &mut IndexArrayMut) {
    let keys = keys.as_typed_mut::<i32>();
    with_ids!(nodes.as_slice(), |nodes| {
        nodes.iter().for_each(|node| keys[node.to_usize()] -= BATCH_ACCESS_WEIGHT as i32);
    });
}

/// Returns the `count` nodes with the lowest keys, in the order of a stable sort.
pub fn select_lowest_keys(keys: &IndexArray, count: usize) -> Result<IndexArray> {
    let mut entries = ScratchArray::<u64>::new(keys.len())?;
    for ((entry, &key), node) in entries.iter_mut().zip(keys.as_typed::<i32>()).zip(0_u64..) {
        *entry = (key as u64) << 32 | node;
    }
    if count < entries.len() {
        entries.select_nth_unstable(count);
    }
    entries[..count].sort_unstable();
    let mut nodes = IndexArrayMut::new(&Executor::for_cpu(), IndexType::Int64, count)?;
    for (node, &entry) in nodes.as_typed_mut::<i64>().iter_mut().zip(&*entries) {
        *node = (entry as u32).into();
    }
    Ok(nodes.freeze())
}
