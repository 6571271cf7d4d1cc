//! The arguments of a random walk, and their validation.

use super::params::WalkBiases;
use crate::base::{Result, ensure, fail};
use crate::graph::{ByType, Graph};
use crate::tensor::Tensor;

/// `p` and `q` are clamped to this and its reciprocal, so that products of biases stay finite.
const MAX_BIAS: f64 = 1e100;

/// The arguments that all walk operations share.
pub struct WalkRequest<'a> {
    pub graph: &'a Graph,
    /// Nodes of the source type of the first relation.
    pub seeds: ByType<'a, &'a Tensor>,
    /// The keys of the relations to follow, cyclically. It is required if the graph has several.
    pub metapath: Option<Vec<&'a str>>,
    pub weighted: bool,
    /// Set by `temporal=False`, which a graph with times requires.
    pub ignores_times: bool,
    /// The random seed. `None` takes one from the operating system.
    pub seed: Option<u64>,
}

impl<'a> WalkRequest<'a> {
    /// Returns the indices of the metapath's relations. If `requires_cycle(their count)`, the last
    /// must lead to the source type of the first.
    pub(super) fn resolve_metapath(
        &self,
        requires_cycle: impl Fn(usize) -> bool,
    ) -> Result<Vec<usize>> {
        ensure!(
            self.ignores_times || self.graph.edge_attributes.times.is_none(),
            ValueError,
            "the graph has times, which a walk does not respect; pass `temporal=False` to follow edges of any time"
        );
        let (schema, relations) = match (self.graph.get_schema(), &self.metapath) {
            (None, None) => return Ok(vec![0]),
            (None, Some(_)) => fail!(ValueError, "`metapath` is given, but the graph has no types"),
            (Some(schema), None) if schema.relations.len() == 1 => (schema, vec![0]),
            (Some(schema), Some(keys)) if !keys.is_empty() => {
                let relations = keys.iter().map(|key| schema.find_relation("metapath", key));
                (schema, relations.collect::<Result<_>>()?)
            }
            (Some(_), _) => fail!(ValueError, "`metapath` must list the relations to follow"),
        };
        for pair in relations.windows(2) {
            let (first, second) = (&schema.relations[pair[0]], &schema.relations[pair[1]]);
            ensure!(
                first.destination_type == second.source_type,
                ValueError,
                "metapath continues from {:?} to {:?}, which starts at another node type",
                first.key,
                second.key
            );
        }
        let start_type = schema.relations[relations[0]].source_type;
        let end_type = schema.relations[relations[relations.len() - 1]].destination_type;
        ensure!(
            start_type == end_type || !requires_cycle(relations.len()),
            ValueError,
            "metapath starts at {:?} and ends at {:?}; it must return to its first type for a longer walk, a restart, `p`, `q` or the most visited nodes",
            schema.node_types[start_type].name,
            schema.node_types[end_type].name
        );
        Ok(relations)
    }

    /// Returns the seeds, which must be of `node_type` if they are given by type.
    pub(super) fn get_seeds(&self, node_type: usize) -> Result<&'a Tensor> {
        match (&self.seeds, self.graph.get_schema()) {
            (ByType::Keyed(entries), Some(schema)) => {
                let name = &schema.node_types[node_type].name;
                match entries[..] {
                    [(key, seeds)] if key == name => Ok(seeds),
                    _ => fail!(
                        ValueError,
                        "seeds must have only the type {name:?}, where the metapath starts"
                    ),
                }
            }
            (seeds, _) => seeds.get_single("seeds").copied(),
        }
    }
}

/// Returns the biases for node2vec's return parameter `p` and in-out parameter `q`, or `None` if
/// they are all equal.
pub(super) fn compute_biases(p: f64, q: f64) -> Result<Option<WalkBiases>> {
    for (name, value) in [("p", p), ("q", q)] {
        ensure!(value > 0.0, ValueError, "{name} is {value}; it must be positive");
    }
    let [back, other] = [p, q].map(|value| value.clamp(MAX_BIAS.recip(), MAX_BIAS).recip());
    let scale = other.max(1.0);
    let biases = WalkBiases { back: back / scale, common: 1.0 / scale, other: other / scale };
    Ok((p != 1.0 || q != 1.0).then_some(biases))
}

/// Returns the bound below which a random word has `probability`, the argument `name`.
pub(super) fn convert_probability(name: &str, probability: f64) -> Result<u64> {
    ensure!(
        (0.0..=1.0).contains(&probability),
        ValueError,
        "{name} is {probability}; it must be from 0 to 1"
    );
    Ok((probability * 2_f64.powi(64)) as u64)
}
