//! Reads one rank's part of a stored graph, for a sharded graph. It touches the pages of that part
//! only, and those of the per-node arrays.

use super::array_reader::{ArrayReader, compute_checksum, validate_checksum};
use super::manifest::{ArrayEntry, GraphEntry, parse_manifest};
use super::open::{describe_open_error, read_manifest};
use super::open_schema::{create_schema, validate_row_range, validate_types};
use crate::base::{Result, ensure};
use crate::execution::Executor;
use crate::graph::{
    AttributeArrays, AttributeInputs, Csc, EdgePart, IdTypes, ensure_equal_on_all_ranks,
    validate_indptr, validate_length,
};
use crate::primitives::{self, ConcatSegment, IdBound};
use crate::sharding::{Channel, RankPosition, pack_integers};
use crate::tensor::IndexElement;
use crate::tensor::{IndexArray, IndexType, Tensor, with_ids};
use crate::transfer;
use crc32fast::Hasher;
use std::path::Path;

/// Every rank calls it.
pub fn read_edge_part(root: &Path, channel: &Channel) -> Result<EdgePart> {
    let read_part = || {
        let text = read_manifest(root)?;
        ensure_equal_on_all_ranks(channel, &[("the dataset", crc32fast::hash(&text) as usize)])?;
        slice_graph(
            ArrayReader { root, verifies_checksums: false },
            &parse_manifest(&text)?.graph,
            channel,
        )
    };
    read_part().map_err(|error| describe_open_error(root, error))
}

/// Maps an array. Each rank computes the checksum of a part of the file.
fn map_verified_array(
    reader: ArrayReader,
    entry: &ArrayEntry,
    channel: &Channel,
) -> Result<Tensor> {
    let (array, mapping) = (reader.map_array(entry)?, reader.map_bytes(entry)?);
    let RankPosition { rank, world_size } = channel.position;
    let [start, end] = [rank, rank + 1].map(|rank| mapping.len() * rank / world_size);
    let mut hasher = Hasher::new();
    for part in channel.gather_all(pack_integers([
        compute_checksum(&mapping, start..end) as usize,
        end - start,
    ])?)? {
        hasher.combine(&Hasher::new_with_initial_len(
            part.get_value(0) as u32,
            part.get_value(1) as u64,
        ));
    }
    validate_checksum(entry, hasher.finalize()).map_err(|error| error.with_prefix(&entry.file))?;
    Ok(array)
}

fn slice_graph(reader: ArrayReader, entry: &GraphEntry, channel: &Channel) -> Result<EdgePart> {
    let cpu = &Executor::for_cpu();
    let map_optional = |entry: &Option<ArrayEntry>| {
        entry.as_ref().map(|entry| map_verified_array(reader, entry, channel)).transpose()
    };
    let map_ids = |name, entry| {
        transfer::to_1d_index_array(cpu, name, &map_verified_array(reader, entry, channel)?)
    };
    let csc = Csc {
        indptr: map_ids("indptr", &entry.indptr)?,
        indices: map_ids("indices", &entry.indices)?,
        edge_ids: entry.edge_ids.as_ref().map(|entry| map_ids("edge_ids", entry)).transpose()?,
    };
    ensure!(csc.indptr.len() > 0, ValueError, "indptr is empty");
    let (node_count, edge_count) = (csc.count_nodes(), csc.count_edges());
    validate_indptr(cpu, &csc.indptr, edge_count)?;

    let RankPosition { rank, world_size } = channel.position;
    let [first_node, end_node] = [rank, rank + 1].map(|rank| {
        let position = edge_count * rank / world_size;
        with_ids!(csc.indptr.as_slice(), |indptr| indptr
            .partition_point(|offset| offset.to_usize() < position))
    });
    let edges = csc.indptr.get_value(first_node) as usize..csc.indptr.get_value(end_node) as usize;
    let slice_edges = |name, array: &Tensor| {
        validate_length(name, array, edge_count, "edges").map(|()| array.slice_rows(edges.clone()))
    };
    let concatenate =
        |segment, index_type| primitives::concatenate(cpu, &[segment], None, index_type);
    let sources = csc.indices.slice_range(edges.clone());
    IdBound::for_nodes("indices", node_count).validate_ids(cpu, &sources)?;
    let edge_ids_are_permutation = entry.edge_ids_are_permutation || csc.edge_ids.is_none();
    let edge_ids = match &csc.edge_ids {
        Some(ids) => {
            let ids =
                IndexArray::from_tensor(&slice_edges("edge_ids", ids)?).expect("a slice is dense");
            if edge_ids_are_permutation {
                IdBound::for_edges("edge_ids", edge_count).validate_ids(cpu, &ids)?;
            }
            ConcatSegment::from_ids(ids, 0)
        }
        None => ConcatSegment::from_sequence(edges.len(), edges.start),
    };
    let schema = entry.schema.as_ref().map(|schema_entry| {
        validate_types(schema_entry, entry)?;
        let schema = create_schema(schema_entry, &csc)?;
        validate_row_range(&csc, &schema, first_node..end_node).map(|()| schema)
    });

    let offsets = ConcatSegment::from_ids(
        csc.indptr.slice_range(first_node..end_node + 1),
        -(edges.start as i64),
    );
    let node_type = IndexType::for_max_value(node_count);
    let rows = primitives::expand_offsets(
        cpu,
        &concatenate(offsets, IndexType::Int64)?,
        edges.len(),
        node_type,
    )?;
    let weights = map_optional(&entry.weights)?
        .map(|weights| slice_edges("weights", &weights))
        .transpose()?;
    let times =
        map_optional(&entry.times)?.map(|times| slice_edges("times", &times)).transpose()?;
    let node_times = map_optional(&entry.node_times)?;
    let attributes = AttributeInputs {
        weights: weights.as_ref(),
        times: times.as_ref(),
        node_times: node_times.as_ref(),
    };
    Ok(EdgePart {
        schema: schema.transpose()?,
        node_count,
        inferred_node_types: entry.inferred_node_types.clone(),
        total_edge_count: edge_count,
        id_types: IdTypes {
            nodes: csc.indices.get_index_type(),
            positions: csc.indptr.get_index_type(),
            edge_ids: csc.edge_ids.as_ref().unwrap_or(&csc.indptr).get_index_type(),
        },
        sources,
        destinations: concatenate(ConcatSegment::from_ids(rows, first_node as i64), node_type)?,
        edge_ids: vec![edge_ids],
        sorts_rows_by_id: false,
        edge_ids_are_permutation,
        attributes: AttributeArrays::load_on_host(cpu, attributes, node_count, edges.len())?,
    })
}
