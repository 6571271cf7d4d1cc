//! Converts and validates the excluded pairs of a homogeneous graph.

use super::params::{PairQuery, RowKind};
use crate::base::Result;
use crate::primitives::IdBound;
use crate::sampling::context::SamplingContext;
use crate::sampling::request::Exclusions;
use crate::transfer;

const SOURCES_NAME: &str = "exclude_pairs[0]";
const DESTINATIONS_NAME: &str = "exclude_pairs[1]";

pub fn build_pair_query(
    context: &SamplingContext,
    exclusions: &Exclusions,
) -> Result<Option<PairQuery>> {
    let Some(pairs) = &exclusions.pairs else { return Ok(None) };
    let [sources, destinations] = *pairs.get_single("exclude_pairs")?;
    transfer::validate_endpoints("exclude_pairs", [sources, destinations])?;
    Ok(Some(PairQuery {
        csc: context.csc.without_edge_ids(),
        sources: context.import_ids(SOURCES_NAME, sources)?,
        rows: context.import_ids(DESTINATIONS_NAME, destinations)?,
        row_kind: RowKind::Nodes,
    }))
}

pub fn validate_pair_nodes(context: &SamplingContext, query: &PairQuery) -> Result {
    for (name, nodes) in [(SOURCES_NAME, &query.sources), (DESTINATIONS_NAME, &query.rows)] {
        IdBound::for_nodes(name, context.graph.node_count).validate_ids(context.executor, nodes)?;
    }
    Ok(())
}
