//! Assigns keys to the edges and their mirrors, and builds a hop from the distinct keys.

use super::params::{MirrorInput, MirrorOutput, MirrorSpan, NO_MIRROR};
use super::{cpu, cuda};
use crate::base::{Device, Result, ensure};
use crate::execution::{Backend, Executor};
use crate::graph::{Graph, Schema};
use crate::parallel::compute_exclusive_sum;
use crate::primitives::{self, SearchQueries, get_significant_bits};
use crate::sampling::edge_list::{EdgeList, EdgeListColumns, concatenate_positions};
use crate::sampling::edges::{EdgeArrays, IdOffsets, SampledEdges};
use crate::sampling::fused_hop::{FusedHop, FusedSources};
use crate::sampling::limits::check_item_count;
use crate::sampling::request::{SamplingOptions, SubgraphType};
use crate::sampling::type_layout::RelationOffsets;
use crate::tensor::{IndexArray, IndexArrayMut, IndexType};
use crate::transfer;
use std::sync::Arc;

/// Whether the ID of an edge that is mirrored into `relation` is valid there.
fn has_valid_mirror_ids(schema: &Schema, relation: usize) -> bool {
    let is_own_mirror =
        schema.get_mirror_relation(relation).is_none_or(|mirror| mirror == relation);
    is_own_mirror || schema.relations[relation].shares_ids_with_reverse
}

/// Whether the mirrored hop stores its edge IDs, because its positions do not yield them.
fn copies_edge_ids(graph: &Graph) -> bool {
    graph.get_schema().is_some() || graph.shard.is_some()
}

/// Fails if a sample with `options` can have edges of `relation` that have no row of features.
pub fn validate_edge_features(graph: &Graph, options: SamplingOptions, relation: usize) -> Result {
    let Some(schema) = graph.get_schema() else { return Ok(()) };
    ensure!(
        options.subgraph_type != SubgraphType::Bidirectional
            || has_valid_mirror_ids(schema, relation),
        ValueError,
        r#"with subgraph_type "bidirectional", edge_features of {:?} need its reverse relation to list the same edges in the same order"#,
        schema.relations[relation].key
    );
    Ok(())
}

/// Returns the spans of an edge list with `edge_offsets`, and the total row count.
fn list_spans(
    graph: &Graph,
    edge_offsets: &[usize],
    node_counts: &[usize],
) -> (Vec<MirrorSpan>, usize) {
    let schema = graph.get_schema();
    let mut first_rows: Vec<_> = (0..graph.count_relations())
        .map(|index| {
            node_counts[schema.map_or(0, |schema| schema.relations[index].destination_type)]
        })
        .collect();
    let row_count = compute_exclusive_sum(&mut first_rows);
    let spans = edge_offsets.windows(2).enumerate().map(|(relation, edges)| {
        let mirror = schema.map_or(Some(0), |schema| schema.get_mirror_relation(relation));
        MirrorSpan {
            first_edge: edges[0],
            edge_count: edges[1] - edges[0],
            first_row: first_rows[relation],
            mirror_first_row: mirror.map_or(NO_MIRROR, |mirror| first_rows[mirror]),
            shares_edge_ids: schema
                .is_none_or(|schema| has_valid_mirror_ids(schema, relation))
                .into(),
        }
    });
    (spans.collect(), row_count)
}

/// Returns one hop over all nodes, with the edges of `hops` and their mirrors, sorted by destination
/// and then by source. Of equal edges it keeps the first that was sampled, or else the first mirror.
/// `node_counts` is indexed by node type.
pub fn add_mirrored_edges(
    executor: &Executor,
    graph: &Arc<Graph>,
    hops: &[Arc<FusedHop>],
    node_counts: &[usize],
) -> Result<FusedHop> {
    let edges = concatenate_positions(executor, graph, hops)?;
    check_item_count("edges and mirrored edges", 2 * edges.edge_ids.len())?;
    let list_ids = || EdgeList::new(executor, graph, hops, EdgeListColumns::IdsOnly);
    let id_list = copies_edge_ids(graph).then(list_ids).transpose()?;
    let (spans, row_count) = list_spans(graph, &edges.offsets, node_counts);
    let max_node_count = node_counts.iter().copied().fold(0, usize::max);
    let source_bits = get_significant_bits(max_node_count).end;
    let key_bits = get_significant_bits(row_count + 1).end + source_bits;
    ensure!(
        key_bits < u64::BITS,
        MemoryError,
        "a bidirectional sample has {row_count} rows and {max_node_count} nodes; their product must be below 2^61"
    );
    let input = &MirrorInput {
        spans: &spans,
        endpoints: &edges.edge_index,
        positions: &edges.edge_ids,
        edge_ids: id_list.as_ref().map(|list| &list.edge_ids),
        source_bits,
        key_bits,
    };
    let distinct = match executor.get_backend() {
        Backend::Cpu => cpu::list_distinct_keys(executor, input)?,
        Backend::Cuda(stream) => cuda::list_distinct_keys(executor, stream, input)?,
    };

    let (csc, edge_count) = (&graph.csc, distinct.keys.len());
    let id_type = csc.edge_ids.as_ref().unwrap_or(&csc.indptr).get_index_type();
    let mut output = MirrorOutput {
        sources: IndexArrayMut::new(executor, csc.indices.get_index_type(), edge_count)?,
        destinations: IndexArrayMut::new(executor, IndexType::Int32, edge_count)?,
        positions: IndexArrayMut::new(executor, csc.indptr.get_index_type(), edge_count)?,
        edge_ids: IndexArrayMut::new(executor, id_type, input.edge_ids.map_or(0, |_| edge_count))?,
    };
    match executor.get_backend() {
        Backend::Cpu => cpu::decode_keys(input, &distinct, &mut output),
        Backend::Cuda(stream) => cuda::decode_keys(stream, input, &distinct, &output)?,
    }
    let edge_offsets = find_relation_offsets(executor, input, &distinct.keys)?;
    build_hop(executor, graph, output, edge_offsets, node_counts)
}

/// Returns the index of each relation's first key in the sorted `keys`, and then their count.
fn find_relation_offsets(
    executor: &Executor,
    input: &MirrorInput,
    keys: &IndexArray,
) -> Result<Vec<usize>> {
    if input.spans.len() == 1 {
        return Ok(vec![0, keys.len()]);
    }
    let first_keys: Vec<_> =
        input.spans.iter().map(|span| (span.first_row << input.source_bits) as i64).collect();
    let first_keys = IndexArray::from_slice(&first_keys)?;
    let first_keys = transfer::move_ids_to_device(executor, &first_keys, executor.get_device())?;
    let queries = SearchQueries::Values(&first_keys);
    let offsets = primitives::search_sorted(executor, keys, queries, IndexType::Int64)?;
    let offsets = transfer::move_ids_to_device(executor, &offsets, Device::Cpu)?;
    Ok(offsets
        .as_typed::<i64>()
        .iter()
        .map(|&offset| offset as usize)
        .chain([keys.len()])
        .collect())
}

/// A homogeneous hop gets dense rows. A heterogeneous one gets a sparse row for each edge.
fn build_hop(
    executor: &Executor,
    graph: &Arc<Graph>,
    output: MirrorOutput,
    edge_offsets: Vec<usize>,
    node_counts: &[usize],
) -> Result<FusedHop> {
    let (sources, destinations) = (output.sources.freeze(), output.destinations.freeze());
    let (offset_type, is_typed) = (graph.csc.indptr.get_index_type(), graph.get_schema().is_some());
    let (indptr, row_offsets) = if is_typed {
        (
            primitives::create_sequence(executor, sources.len() + 1, offset_type)?,
            edge_offsets.clone(),
        )
    } else {
        let queries = SearchQueries::Sequence(node_counts[0] + 1);
        let indptr = primitives::search_sorted(executor, &destinations, queries, offset_type)?;
        (indptr, vec![0, node_counts[0]])
    };
    let max_row_length = node_counts.iter().copied().fold(0, usize::max).min(sources.len());
    let positions = output.positions.freeze();
    let arrays =
        EdgeArrays { indptr, positions, sources: Some(sources.clone()), global_edge_ids: None };
    let edges = SampledEdges::from_relabeled(graph, arrays, IdOffsets::default(), max_row_length);
    let edges =
        if copies_edge_ids(graph) { edges.with_edge_ids(output.edge_ids.freeze()) } else { edges };
    Ok(FusedHop {
        edges: Arc::new(edges),
        offsets: RelationOffsets { rows: row_offsets, edges: edge_offsets },
        row_ids: is_typed.then_some(destinations),
        destination_counts: node_counts.to_vec(),
        max_row_lengths: vec![max_row_length; graph.count_relations()],
        sources: Some(FusedSources {
            indices: Some(sources),
            per_type_ids: None,
            counts: node_counts.to_vec(),
        }),
    })
}
