//! Writes a dataset.

use super::array_writer::ArrayWriter;
use super::contents::{Dataset, StoredTable, TableKey};
use super::directory::{Transaction, convert_io_error};
use super::manifest::{
    FORMAT_NAME, FORMAT_VERSION, FormatIdentifier, GraphEntry, IdMapEntry, Manifest, NodeTypeEntry,
    QuantizationEntry, RelationEntry, SchemaEntry, TableEntry,
};
use super::npy::StoredDType;
use crate::base::Result;
use crate::execution::Context;
use crate::graph::{Graph, Schema};
use crate::io::ids::{IdList, IdMap};
use std::path::Path;

/// Replaces the dataset at `root`, or creates it. After any failure, the old one is unchanged.
pub fn save_dataset(context: &Context, root: &Path, dataset: Dataset) -> Result {
    let dataset = dataset.validate_parts()?;
    for (key, table) in &dataset.tables {
        StoredDType::from_dtype(table.get_array().dtype).map_err(|error| error.with_prefix(key))?;
    }
    write_dataset(context, root, &dataset)
        .map_err(|error| error.with_prefix(format_args!("cannot save to {root:?}")))
}

fn write_dataset(context: &Context, root: &Path, dataset: &Dataset) -> Result {
    let transaction = Transaction::begin(root)?;
    let writer = &ArrayWriter { context, transaction: &transaction };
    let manifest = Manifest {
        identifier: FormatIdentifier { format: FORMAT_NAME.into(), version: FORMAT_VERSION },
        graph: write_graph(writer, &dataset.graph)?,
        id_maps: (dataset.id_maps.iter().enumerate())
            .map(|(index, (node_type, id_map))| write_id_map(writer, index, node_type, id_map))
            .collect::<Result<_>>()?,
        tables: (dataset.tables.iter().enumerate())
            .map(|(index, (key, table))| write_table(writer, index, key, table))
            .collect::<Result<_>>()?,
    };
    let text = serde_json::to_string_pretty(&manifest).expect("the keys are strings") + "\n";
    transaction.commit_manifest(text.as_bytes()).map_err(convert_io_error)
}

fn write_graph(writer: &ArrayWriter, graph: &Graph) -> Result<GraphEntry> {
    let Graph { csc, metadata, .. } = graph;
    // With node times, the edges' times are derived from them.
    let times = graph.edge_attributes.times.as_deref().filter(|_| metadata.node_times.is_none());
    Ok(GraphEntry {
        indptr: writer.write_array("indptr", &csc.indptr)?,
        indices: writer.write_array("indices", &csc.indices)?,
        edge_ids: writer.write_optional("edge_ids", csc.edge_ids.as_deref())?,
        edge_ids_are_permutation: graph.edge_ids_are_permutation,
        weights: writer.write_optional("weights", metadata.weights.as_ref())?,
        times: writer.write_optional("times", times)?,
        node_times: writer.write_optional("node_times", metadata.node_times.as_deref())?,
        inferred_node_types: metadata.inferred_node_types.clone(),
        schema: metadata.schema.as_deref().map(describe_schema),
    })
}

fn describe_schema(schema: &Schema) -> SchemaEntry {
    let node_types = schema.node_types.iter().map(|node_type| NodeTypeEntry {
        name: node_type.name.clone(),
        node_count: node_type.node_range.len(),
        has_times: node_type.has_times,
    });
    let relations = schema.relations.iter().map(|relation| RelationEntry {
        name: relation.name.clone(),
        source_type: relation.source_type,
        destination_type: relation.destination_type,
        edge_count: relation.edge_range.len(),
        has_times: relation.has_times,
        reverse: relation.reverse,
        shares_ids_with_reverse: relation.shares_ids_with_reverse,
    });
    SchemaEntry {
        node_types: node_types.collect(),
        relations: relations.collect(),
        declares_reverses: schema.declares_reverses,
    }
}

/// Files are named by index, because a user's names need not be valid in a path.
fn write_id_map(
    writer: &ArrayWriter,
    index: usize,
    node_type: &Option<String>,
    id_map: &IdMap,
) -> Result<IdMapEntry> {
    let (offsets, ids) = match id_map.get_ids() {
        IdList::Integers(integers) => (None, &**integers),
        IdList::Strings(strings) => {
            let [offsets, bytes] = strings.get_arrays();
            (Some(offsets), bytes)
        }
    };
    let sorted_nodes = id_map.get_sorted_nodes().map(|nodes| &**nodes);
    Ok(IdMapEntry {
        node_type: node_type.clone(),
        ids: writer.write_array(&format!("id_map.{index}.ids"), ids)?,
        offsets: writer.write_optional(&format!("id_map.{index}.offsets"), offsets)?,
        sorted_nodes: writer
            .write_optional(&format!("id_map.{index}.sorted_nodes"), sorted_nodes)?,
    })
}

fn write_table(
    writer: &ArrayWriter,
    index: usize,
    key: &TableKey,
    table: &StoredTable,
) -> Result<TableEntry> {
    let quantization = match table {
        StoredTable::Plain(_) => None,
        StoredTable::Quantized(table) => Some(QuantizationEntry {
            format: table.get_format().get_name().into(),
            row_shape: table.get_row_shape().to_vec(),
        }),
    };
    let data =
        writer.write_array(&format!("{}.{index}", key.role.get_name()), table.get_array())?;
    Ok(TableEntry { key: key.clone(), data, quantization })
}
