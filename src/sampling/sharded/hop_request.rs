//! The request that samples some rows of a hop on their owner, and its response.

use crate::base::{Result, fail};
use crate::execution::Executor;
use crate::features;
use crate::graph::{ByType, LocalShard, OwnerRequest, OwnerResponses, RequestKind};
use crate::primitives::IdBound;
use crate::sampling::context::SamplingContext;
use crate::sampling::exclusion::ExcludedEdges;
use crate::sampling::hop::{find_induced_edges, sample_edges};
use crate::sampling::hop_rows::HopRows;
use crate::sampling::params::{NodeList, SampledHop, SourceFetch};
use crate::sampling::request::{SamplingMethod, SamplingOptions, SamplingRequest};
use crate::sampling::rule::HopRules;
use crate::sharding::{Message, pack_integers};
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, IndexType, with_ids};
use crate::transfer;
use bytemuck::{Pod, Zeroable};

const METHODS: [SamplingMethod; 3] =
    [SamplingMethod::Neighbor, SamplingMethod::Labor, SamplingMethod::Recent];

/// The flags are 0 or 1.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct HopSettings {
    /// An index into `METHODS`.
    method: usize,
    is_weighted: usize,
    /// 0 if there is none.
    window: i64,
    has_trees: usize,
    has_seed_times: usize,
    has_exclusions: usize,
    is_induced: usize,
}

/// The arrays are on the host.
pub struct HopRequest<'a> {
    pub rules: &'a HopRules,
    /// The nodes to sample.
    pub list: NodeList<'a>,
    /// The int32 index from which each node derives its random key.
    pub row_ids: &'a IndexArray,
    /// The time cutoff of each tree.
    pub tree_times: Option<&'a IndexArray>,
    pub has_exclusions: bool,
    /// See `find_induced_edges`.
    pub induced_nodes: Option<NodeList<'a>>,
}

/// The sampled rows of one owner.
pub struct HopResponse<'a> {
    pub indptr: &'a IndexArray,
    pub sources: &'a IndexArray,
    /// In the whole graph.
    pub positions: &'a IndexArray,
    pub edge_ids: &'a IndexArray,
    /// For a heterogeneous graph, the index of each row's node among those of the request.
    /// Otherwise it is empty, and each node has one row.
    pub node_indices: &'a IndexArray,
    /// See `HopRecord::relation_offsets`.
    pub relation_offsets: &'a IndexArray,
}

impl HopRequest<'_> {
    pub fn send_to_owners(&self, context: &SamplingContext) -> Result<OwnerResponses> {
        let shard = context.graph.shard.as_ref().expect("the graph is sharded");
        let settings = HopSettings {
            method: METHODS
                .iter()
                .position(|&method| method == context.options.method)
                .expect("all are listed"),
            is_weighted: context.options.weighted.into(),
            window: context.options.window.unwrap_or(0),
            has_trees: self.list.tree_ids.is_some().into(),
            has_seed_times: context.attributes.times.is_some().into(),
            has_exclusions: self.has_exclusions.into(),
            is_induced: self.induced_nodes.is_some().into(),
        };
        let empty = &pack_integers([])?;
        // The samplers read node and tree IDs in the type of the graph's `indices`.
        let convert_ids = |ids: Option<&IndexArray>| {
            transfer::convert_host_ids(
                ids.unwrap_or(empty),
                shard.local.rows.csc.indices.get_index_type(),
            )
        };
        let tree_ids = convert_ids(self.list.tree_ids)?;
        // Without trees, the empty `tree_ids` is the first shared array instead of the last column.
        let (tree_column, shared_trees) = match self.list.tree_ids {
            Some(_) => (Some(&tree_ids), None),
            None => (None, Some(tree_ids.clone())),
        };
        let columns: Vec<_> = [self.row_ids].into_iter().chain(tree_column).collect();
        let shared = shared_trees.into_iter().chain([
            IndexArray::from_slice::<i64>(bytemuck::cast_slice(&[settings]))?,
            IndexArray::from_slice(&self.rules.to_words())?,
            self.tree_times.unwrap_or(empty).clone(),
            convert_ids(self.induced_nodes.map(|list| list.nodes))?,
            convert_ids(self.induced_nodes.and_then(|list| list.tree_ids))?,
        ]);
        shard.call_owners(
            RequestKind::SampleRows,
            self.list.nodes,
            &columns,
            &shared.collect::<Vec<_>>(),
        )
    }
}

impl<'a> HopResponse<'a> {
    pub fn parse_message(message: &'a [IndexArray]) -> Result<Self> {
        let [indptr, sources, positions, edge_ids, node_indices, relation_offsets] = message else {
            fail!(
                RuntimeError,
                "another rank is in a different operation; all must make the same calls"
            )
        };
        Ok(Self { indptr, sources, positions, edge_ids, node_indices, relation_offsets })
    }
}

/// Returns the arrays of a `HopResponse`. `excluded` is what the requester last set.
pub fn serve_hop_request(
    local: &LocalShard,
    request: &OwnerRequest,
    excluded: &ExcludedEdges,
) -> Result<Message> {
    let [row_ids, tree_ids, settings, rules, tree_times, induced_nodes, induced_tree_ids] =
        request.get_arrays()?;
    let settings: HopSettings = bytemuck::pod_read_unaligned(settings.as_elements());
    let has_trees = settings.has_trees == 1;
    let sampling_request = SamplingRequest {
        options: SamplingOptions {
            method: METHODS[settings.method],
            weighted: settings.is_weighted == 1,
            window: Some(settings.window).filter(|&window| window > 0),
            ..SamplingOptions::default()
        },
        seed_times: (settings.has_seed_times == 1).then_some(ByType::Single(&**tree_times)),
        ..SamplingRequest::new(&local.rows, ByType::Single(request.rows))
    };
    let cpu = &Executor::for_cpu();
    let context = &SamplingContext::new(cpu, &sampling_request)?;
    let list = NodeList { nodes: request.rows, tree_ids: has_trees.then_some(tree_ids) };
    let (rows, node_indices) =
        HopRows::with_row_ids(context, &HopRules::from_words(rules.as_typed()), list, row_ids)?;
    let no_exclusions = ExcludedEdges::NONE;
    let excluded = if settings.has_exclusions == 1 { excluded } else { &no_exclusions };
    let frontier = rows.to_frontier(Some(tree_times), excluded);
    let SampledHop { indptr, positions, sources, edge_count, .. } = if settings.is_induced == 1 {
        IdBound::for_nodes("a request's nodes", local.rows.node_count)
            .validate_ids(cpu, induced_nodes)?;
        let list =
            NodeList { nodes: induced_nodes, tree_ids: has_trees.then_some(induced_tree_ids) };
        find_induced_edges(context, &frontier, list)?
    } else {
        sample_edges(context, &frontier, SourceFetch::Eager)?
    };

    let positions = positions.slice_prefix(edge_count.get_upper_bound());
    let edge_ids = context.csc.edge_ids.as_ref().expect("a shard has edge IDs");
    let typed_rows = node_indices
        .as_ref()
        .map(|indices| features::take_ids(cpu, request.rows, indices))
        .transpose()?;
    let global_positions =
        shift_positions(local, typed_rows.as_ref().unwrap_or(request.rows), &indptr, &positions)?;
    Ok(vec![
        indptr,
        sources.expect("the sources are fetched").slice_prefix(positions.len()),
        global_positions,
        features::take_ids(cpu, edge_ids, &positions)?,
        node_indices.map_or_else(|| pack_integers([]), Ok)?,
        pack_integers(rows.into_record().relation_offsets)?,
    ])
}

/// Converts `positions` in the local CSC to those in the whole graph's. `indptr` groups them by the
/// local `rows`.
fn shift_positions(
    local: &LocalShard,
    rows: &IndexArray,
    indptr: &IndexArray,
    positions: &IndexArray,
) -> Result<IndexArray> {
    let index_type = IndexType::for_max_value(local.total_edge_count);
    let mut shifted = IndexArrayMut::new(&Executor::for_cpu(), index_type, positions.len())?;
    with_ids!(shifted.as_slice_mut(), |shifted| with_ids!(indptr.as_slice(), |indptr| {
        shift_rows(local, rows, indptr, positions.as_typed(), shifted)
    }));
    Ok(shifted.freeze())
}

fn shift_rows<Local: IndexElement, Global: IndexElement>(
    local: &LocalShard,
    rows: &IndexArray,
    indptr: &[Local],
    positions: &[Local],
    shifted: &mut [Global],
) {
    with_ids!(rows.as_slice(), |rows| {
        for (row, offsets) in rows.iter().zip(indptr.windows(2)) {
            let shift = local.position_shifts[local.partition.get_local_block(row.to_usize())];
            let edges = offsets[0].to_usize()..offsets[1].to_usize();
            for (output, position) in shifted[edges.clone()].iter_mut().zip(&positions[edges]) {
                *output = Global::from_usize((position.to_i64() + shift) as usize);
            }
        }
    })
}
