//! Opens a dataset.

use super::array_reader::ArrayReader;
use super::contents::{Dataset, IdMapsByType, StoredTable};
use super::directory::{MANIFEST_NAME, convert_io_error};
use super::manifest::{GraphEntry, IdMapEntry, TableEntry, parse_manifest};
use super::open_schema::attach_schema;
use crate::base::{Error, Result, Status, ensure};
use crate::execution::Executor;
use crate::features::{QuantizedFormat, QuantizedTable};
use crate::graph::{ArrayOwnership, AttributeInputs, Graph};
use crate::io::ids::{IdList, IdMap, StringList};
use crate::transfer;
use std::fs;
use std::path::Path;
use std::sync::Arc;

/// Returns the dataset and the text of its manifest. It verifies the checksums of the graph and the
/// ID maps, and with `verify_tables` those of the tables.
pub fn open_dataset(root: &Path, verify_tables: bool) -> Result<(Dataset, String)> {
    open_latest(root, |text| {
        Ok((map_dataset(root, text, verify_tables)?, String::from_utf8_lossy(text).into()))
    })
    .map_err(|error| describe_open_error(root, error))
}

/// Returns the verified ID maps of a dataset, without reading its graph.
pub fn open_id_maps(root: &Path) -> Result<IdMapsByType> {
    open_latest(root, |text| map_id_maps(root, &parse_manifest(text)?.id_maps))
        .map_err(|error| describe_open_error(root, error))
}

pub(super) fn describe_open_error(root: &Path, error: Error) -> Error {
    // The argument is only a path, so an invalid array is neither a type nor an index error.
    let error = match error.get_status() {
        Status::TypeError | Status::IndexError => Error::new(Status::ValueError, error.to_string()),
        _ => error,
    };
    error.with_prefix(format_args!("cannot open {root:?}"))
}

pub(super) fn read_manifest(root: &Path) -> Result<Vec<u8>> {
    fs::read(root.join(MANIFEST_NAME))
        .map_err(|error| convert_io_error(error).with_prefix(MANIFEST_NAME))
}

/// Calls `map_files` with the text of the current manifest.
fn open_latest<T>(root: &Path, map_files: impl Fn(&[u8]) -> Result<T>) -> Result<T> {
    let mut text = read_manifest(root)?;
    loop {
        match map_files(&text) {
            Ok(contents) => return Ok(contents),
            // A concurrent save may have removed the files that this manifest names.
            Err(error) if std::mem::replace(&mut text, read_manifest(root)?) == text => {
                return Err(error);
            }
            Err(_) => {}
        }
    }
}

fn map_dataset(root: &Path, manifest_text: &[u8], verify_tables: bool) -> Result<Dataset> {
    let manifest = parse_manifest(manifest_text)?;
    let reader = ArrayReader { root, verifies_checksums: true };
    let table_reader = ArrayReader { root, verifies_checksums: verify_tables };
    let dataset = Dataset {
        tables: (manifest.tables.iter())
            .map(|entry| Ok((entry.key.clone(), map_table(table_reader, entry)?)))
            .collect::<Result<_>>()?,
        id_maps: map_id_maps(root, &manifest.id_maps)?,
        graph: Arc::new(map_graph(reader, &manifest.graph)?),
    };
    dataset.validate_parts()
}

/// The arrays are validated like a user's, since another tool may have written them.
fn map_graph(reader: ArrayReader, entry: &GraphEntry) -> Result<Graph> {
    let executor = &Executor::for_cpu();
    let mut graph = Graph::from_csc(
        executor,
        [&reader.map_array(&entry.indptr)?, &reader.map_array(&entry.indices)?],
        reader.map_optional(&entry.edge_ids)?.as_ref(),
        AttributeInputs::default(),
        ArrayOwnership::Borrowed,
    )?;
    if entry.edge_ids_are_permutation {
        graph = graph.with_contiguous_edge_ids(executor)?;
    }
    if let Some(schema) = &entry.schema {
        attach_schema(&mut graph, schema, entry)?;
    }
    let type_count = graph.count_node_types();
    ensure!(
        entry.inferred_node_types.iter().all(|&node_type| node_type < type_count),
        ValueError,
        "inferred_node_types is {:?}, for {type_count} node types",
        entry.inferred_node_types
    );
    graph.metadata.inferred_node_types.clone_from(&entry.inferred_node_types);
    let [weights, times, node_times] =
        [&entry.weights, &entry.times, &entry.node_times].map(|entry| reader.map_optional(entry));
    let (weights, times, node_times) = (weights?, times?, node_times?);
    let attributes = AttributeInputs {
        weights: weights.as_ref(),
        times: times.as_ref(),
        node_times: node_times.as_ref(),
    };
    graph.with_attributes(executor, attributes, None)
}

fn map_id_maps(root: &Path, entries: &[IdMapEntry]) -> Result<IdMapsByType> {
    let reader = ArrayReader { root, verifies_checksums: true };
    (entries.iter())
        .map(|entry| Ok((entry.node_type.clone(), Arc::new(map_id_map(reader, entry)?))))
        .collect()
}

fn map_id_map(reader: ArrayReader, entry: &IdMapEntry) -> Result<IdMap> {
    let values = reader.map_array(&entry.ids)?;
    let ids = match reader.map_optional(&entry.offsets)? {
        Some(offsets) => IdList::Strings(StringList::new(&offsets, &values)?),
        None => IdList::from_integers(&values)?,
    };
    let sorted_nodes = (reader.map_optional(&entry.sorted_nodes)?)
        .map(|nodes| transfer::to_1d_index_array(&Executor::for_cpu(), "sorted_nodes", &nodes))
        .transpose()?;
    IdMap::from_parts(ids, sorted_nodes)
}

fn map_table(reader: ArrayReader, entry: &TableEntry) -> Result<StoredTable> {
    let data = reader.map_array(&entry.data)?;
    let Some(quantization) = &entry.quantization else { return Ok(StoredTable::Plain(data)) };
    QuantizedFormat::from_name(&quantization.format)
        .and_then(|format| QuantizedTable::from_data(&data, format, &quantization.row_shape))
        .map(StoredTable::Quantized)
        .map_err(|error| error.with_prefix(&entry.key))
}
