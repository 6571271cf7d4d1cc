//! Checks that the ranks which build a graph describe the same one.

use crate::base::random::generate_u64;
use crate::base::{Result, fail};
use crate::sharding::{Channel, pack_integers};
use crate::tensor::IndexArray;

/// Returns a hash of `values`, which is the same in every process.
pub fn compute_fingerprint(values: impl IntoIterator<Item = usize>) -> usize {
    values.into_iter().fold(1, |hash, value| generate_u64(hash, value as u64)) as usize
}

pub fn compute_array_fingerprint(array: Option<&IndexArray>) -> usize {
    let hash_array = |array: &IndexArray| {
        compute_fingerprint((0..array.len()).map(|index| array.get_value(index) as usize))
    };
    array.map_or(0, hash_array)
}

/// Fails on every rank unless each named value is the same on all. Every rank calls it.
pub fn ensure_equal_on_all_ranks(channel: &Channel, values: &[(&str, usize)]) -> Result {
    let values_by_rank =
        channel.gather_all(pack_integers(values.iter().map(|&(_, value)| value))?)?;
    let expected = values_by_rank[0].as_typed::<i64>();
    for (index, (name, _)) in values.iter().enumerate() {
        let differs = |actual: &IndexArray| actual.as_typed().get(index) != expected.get(index);
        if let Some(rank) = values_by_rank.iter().position(differs) {
            fail!(
                ValueError,
                "{name} must be the same on every rank, but ranks 0 and {rank} differ"
            );
        }
    }
    Ok(())
}
