//! Validates a loader's tables, and gathers their rows for each batch.
//!
//! A batch has a table's rows as of the time that the consumer takes it. Rows of a host table are
//! prefetched, and gathered again at that time if the table has been written since the epoch
//! started. Rows of a GPU table are always gathered at that time, on the consumer's stream.

use super::transfer_queue::TransferQueue;
use super::upcoming_rows::UpcomingRows;
use crate::base::{Device, Result, ensure, fail};
use crate::execution::{Backend, Executor};
use crate::features;
use crate::features::{FeatureTable, QuantizedTable, RowSet, RowTable, WriteWatch};
use crate::graph::{ByType, Graph, validate_not_flattened};
use crate::primitives::IdBound;
use crate::tensor::{IndexArray, ShapeDisplay, Tensor};
use crate::transfer;
use std::sync::Arc;

/// The smallest column count at which a table is reported as transposed. A smaller one could equal
/// the node count by coincidence.
const MIN_TRANSPOSED_COLUMNS: usize = 32;

/// The caller's tables, by feature name and then by node type or relation.
pub struct TableArguments<'a> {
    pub features: Vec<(&'a str, ByType<'a, RowTable<'a>>)>,
    pub edge_features: Vec<(&'a str, ByType<'a, RowTable<'a>>)>,
    pub labels: Option<RowTable<'a>>,
}

/// Which of a batch's IDs select a table's rows.
#[derive(Clone, Copy, PartialEq)]
pub enum RowIndex {
    Nodes { node_type: usize },
    Edges { relation: usize },
    Labels,
}

/// The number of rows that a table must have.
#[derive(Clone, Copy)]
pub enum ExpectedRowCount {
    /// At least this many, because isolated nodes may follow the last node of the graph.
    Nodes(usize),
    /// As `Nodes`, for the labels of a node loader with `target_count` targets.
    NodeLabels {
        node_count: usize,
        target_count: usize,
    },
    Edges(usize),
    Pairs(usize),
    /// The graph has arbitrary edge IDs, which are validated for each batch.
    Unknown,
}

/// The owning counterpart of `RowTable`.
enum TableStorage {
    Array(Tensor),
    Quantized(Arc<QuantizedTable>),
    Cached(Arc<FeatureTable>),
}

struct LoaderTable {
    /// The argument's name in error messages.
    name: String,
    storage: TableStorage,
    row_index: RowIndex,
    needs_index_validation: bool,
    /// `None` for a GPU table.
    write_watch: Option<WriteWatch>,
    transfers: TransferQueue,
}

/// For each feature name and each node type or relation, the table's index in `LoaderTables`.
pub type TableIndicesByName = Vec<(String, Vec<Option<usize>>)>;

/// All tables of a loader. The public fields hold indices into `tables`.
#[derive(Default)]
pub struct LoaderTables {
    tables: Vec<LoaderTable>,
    pub features: TableIndicesByName,
    pub edge_features: TableIndicesByName,
    pub labels: Option<usize>,
}

/// The rows of one table that a batch needs: their indices, and their values if prefetched.
pub struct PendingRows {
    index: IndexArray,
    prefetched: Option<Tensor>,
}

impl PendingRows {
    pub fn get_size_bytes(&self) -> usize {
        self.prefetched.as_ref().map_or(0, |rows| rows.get_size_bytes())
    }
}

impl TableArguments<'_> {
    pub fn list_devices(&self) -> impl Iterator<Item = (&str, Device)> {
        let named = self.features.iter().chain(&self.edge_features);
        named
            .flat_map(|(name, tables)| tables.iter_values().map(|rows| (*name, rows.get_device())))
            .chain(self.labels.iter().map(|rows| ("labels", rows.get_device())))
    }
}

impl ExpectedRowCount {
    fn validate(self, name: &str, shape: &[i64]) -> Result {
        let row_count = shape.first().map(|&size| size as usize);
        let (is_valid, expected_count, item_name) = match self {
            Self::Nodes(expected_count) => {
                (row_count >= Some(expected_count), expected_count, "nodes")
            }
            Self::NodeLabels { node_count, target_count } => {
                ensure!(
                    target_count <= node_count || row_count != Some(target_count),
                    ValueError,
                    "{name} has a row for each of the {target_count} seeds, but it needs one for each of the {node_count} nodes; index labels for each seed with batch.input_id"
                );
                (row_count >= Some(node_count), node_count, "nodes")
            }
            Self::Edges(expected_count) => {
                (row_count == Some(expected_count), expected_count, "edges")
            }
            Self::Pairs(expected_count) => {
                (row_count == Some(expected_count), expected_count, "pairs")
            }
            Self::Unknown => (row_count.is_some(), 0, "IDs"),
        };
        // A sharded table is passed without its columns, so its shape would mislead.
        if let (false, [row_count, 0]) = (is_valid, shape) {
            fail!(ValueError, "{name} has {row_count} rows, for {expected_count} {item_name}");
        }
        ensure!(
            is_valid,
            ValueError,
            "{name} has shape {}, for {expected_count} {item_name}",
            ShapeDisplay(shape)
        );
        let is_transposed = expected_count >= MIN_TRANSPOSED_COLUMNS
            && matches!(*shape, [rows, columns] if rows != columns && columns as usize == expected_count);
        ensure!(
            !is_transposed,
            ValueError,
            "{name} has shape {}, which looks transposed for {expected_count} nodes; transpose it, or give the graph num_nodes={}",
            ShapeDisplay(shape),
            shape[0]
        );
        Ok(())
    }
}

impl LoaderTable {
    fn get_rows(&self) -> RowTable<'_> {
        match &self.storage {
            TableStorage::Array(array) => RowTable::Array(array),
            TableStorage::Quantized(table) => RowTable::Quantized(table.clone()),
            TableStorage::Cached(table) => RowTable::Cached(table.clone()),
        }
    }

    /// Returns the table and its node type if it is a cache of node features, which can look ahead.
    fn get_node_cache(&self) -> Option<(&FeatureTable, usize)> {
        match (&self.storage, self.row_index) {
            (TableStorage::Cached(table), RowIndex::Nodes { node_type }) => {
                Some((table, node_type))
            }
            _ => None,
        }
    }

    fn allocate_output(&self, executor: &Executor, index: &IndexArray) -> Result<Tensor> {
        let rows = self.get_rows();
        Tensor::empty(executor, rows.get_dtype(), &rows.get_selected_shape(&index.shape))
    }

    fn gather_rows(&self, executor: &Executor, index: &IndexArray) -> Result<Tensor> {
        // The index is in range, so it is not validated again.
        if let (TableStorage::Array(array), None) = (&self.storage, &self.write_watch) {
            return features::take_rows(executor, array, index);
        }
        let output = self.allocate_output(executor, index)?;
        self.get_rows().gather_into(executor, index, &output).map(|()| output)
    }

    /// `gather_rows` that lets a cache keep the rows of the `upcoming` batches.
    fn prefetch_rows(
        &self,
        executor: &Executor,
        index: &IndexArray,
        upcoming: Option<&[RowSet]>,
    ) -> Result<Tensor> {
        if let (TableStorage::Array(array), Backend::Cuda(stream)) =
            (&self.storage, executor.get_backend())
            && features::is_long_pinned_read(executor, array, index.len())
        {
            return self.transfers.append_transfer(stream, || self.gather_rows(executor, index));
        }
        let Some(((table, _), upcoming)) = self.get_node_cache().zip(upcoming) else {
            return self.gather_rows(executor, index);
        };
        let output = self.allocate_output(executor, index)?;
        table.gather_and_replace(executor, index, upcoming, &output).map(|()| output)
    }
}

impl LoaderTables {
    pub fn new(
        graph: &Graph,
        arguments: &TableArguments,
        label_row_count: ExpectedRowCount,
    ) -> Result<Self> {
        let (mut tables, schema) = (Self::default(), graph.get_schema());
        for (key, by_type) in &arguments.features {
            let name = &format!("features[{key:?}]");
            let by_type = match schema {
                Some(schema) => schema.index_by_node_type(name, by_type)?,
                None => vec![Some(by_type.get_single(name)?)],
            };
            let table_indices = tables.add_by_type(name, &by_type, |node_type| {
                let row_count = ExpectedRowCount::Nodes(graph.get_node_range(node_type).len());
                (RowIndex::Nodes { node_type }, row_count)
            })?;
            tables.features.push((key.to_string(), table_indices));
        }
        for (key, by_type) in &arguments.edge_features {
            let name = &format!("edge_features[{key:?}]");
            let by_type = match schema {
                Some(schema) => schema.index_by_relation(name, by_type)?,
                None => vec![Some(by_type.get_single(name)?)],
            };
            let table_indices = tables.add_by_type(name, &by_type, |relation| {
                let row_count = match schema {
                    Some(schema) => {
                        ExpectedRowCount::Edges(schema.relations[relation].edge_range.len())
                    }
                    None if graph.edge_ids_are_permutation => {
                        ExpectedRowCount::Edges(graph.edge_count)
                    }
                    None => ExpectedRowCount::Unknown,
                };
                (RowIndex::Edges { relation }, row_count)
            })?;
            tables.edge_features.push((key.to_string(), table_indices));
        }
        ensure!(
            !arguments.labels.as_ref().is_some_and(RowTable::is_quantized),
            TypeError,
            "labels is quantized; only features and edge_features may be"
        );
        let labels = [arguments.labels.as_ref()];
        tables.labels =
            tables.add_by_type("labels", &labels, |_| (RowIndex::Labels, label_row_count))?[0];
        Ok(tables)
    }

    /// Adds the table of each node type or relation that has one, and returns their indices.
    fn add_by_type(
        &mut self,
        name: &str,
        by_type: &[Option<&RowTable>],
        describe_type: impl Fn(usize) -> (RowIndex, ExpectedRowCount),
    ) -> Result<Vec<Option<usize>>> {
        let mut table_indices = vec![None; by_type.len()];
        for (type_index, rows) in by_type.iter().enumerate() {
            let Some(rows) = rows else { continue };
            let (array, (row_index, row_count)) = (rows.get_array(), describe_type(type_index));
            row_count.validate(name, &rows.get_shape())?;
            if let ExpectedRowCount::Nodes(node_count)
            | ExpectedRowCount::NodeLabels { node_count, .. } = row_count
            {
                validate_not_flattened(name, array, node_count)?;
            }
            table_indices[type_index] = Some(self.tables.len());
            self.tables.push(LoaderTable {
                name: name.into(),
                storage: match rows {
                    RowTable::Array(array) => TableStorage::Array(Tensor::clone(array)),
                    RowTable::Quantized(table) => TableStorage::Quantized(table.clone()),
                    RowTable::Cached(table) => TableStorage::Cached(table.clone()),
                },
                row_index,
                needs_index_validation: matches!(row_count, ExpectedRowCount::Unknown),
                write_watch: (array.get_device() == Device::Cpu).then(|| WriteWatch::new(array)),
                transfers: TransferQueue::default(),
            });
        }
        Ok(table_indices)
    }

    pub fn has_edge_features(&self, relation: usize) -> bool {
        self.edge_features.iter().any(|(_, table_indices)| table_indices[relation].is_some())
    }

    /// Returns the current version of each host table, and `None` for each GPU table.
    pub fn poll_versions(&self) -> Vec<Option<u64>> {
        self.tables
            .iter()
            .map(|table| table.write_watch.as_ref().map(WriteWatch::poll_version))
            .collect()
    }

    pub fn has_host_table(&self) -> bool {
        self.tables.iter().any(|table| table.write_watch.is_some())
    }

    /// Returns whether a table has a cache or an encoding, which adds GPU work to its gathers.
    pub fn has_cache_or_encoding(&self) -> bool {
        self.tables.iter().any(|table| !matches!(table.storage, TableStorage::Array(_)))
    }

    /// Returns the largest number of batches that a table's cache looks ahead.
    pub(super) fn get_look_ahead_depth(&self) -> usize {
        let caches = self.tables.iter().filter_map(LoaderTable::get_node_cache);
        caches.map(|(table, _)| table.get_look_ahead_depth()).max().unwrap_or(0)
    }

    /// Returns, by table index, the rows of a batch with these `nodes` of each type, for each cache
    /// that looks ahead for it.
    pub(super) fn create_row_sets(
        &self,
        executor: &Executor,
        nodes: &[IndexArray],
    ) -> Result<Vec<Option<RowSet>>> {
        let create_row_set = |table: &LoaderTable| match table.get_node_cache() {
            Some((table, node_type)) => table.create_row_set(executor, &nodes[node_type]),
            None => Ok(None),
        };
        self.tables.iter().map(create_row_set).collect()
    }

    /// Gathers the rows of each host table that is still at its version in `start_versions`. The
    /// caller must then synchronize the stream.
    pub fn prefetch_rows(
        &self,
        executor: &Executor,
        start_versions: &[Option<u64>],
        get_index: impl Fn(RowIndex) -> IndexArray,
    ) -> Result<Vec<PendingRows>> {
        self.prefetch_with_look_ahead(executor, start_versions, UpcomingRows::default(), get_index)
    }

    /// `prefetch_rows` for a batch from a `SampleWindow`.
    pub fn prefetch_with_look_ahead(
        &self,
        executor: &Executor,
        start_versions: &[Option<u64>],
        upcoming: UpcomingRows,
        get_index: impl Fn(RowIndex) -> IndexArray,
    ) -> Result<Vec<PendingRows>> {
        let prefetch_table = |(table_index, table): (usize, &LoaderTable)| {
            let index = get_index(table.row_index);
            if table.needs_index_validation {
                let (table_description, rows) = (format!("{} has", table.name), table.get_rows());
                IdBound::for_rows_of(
                    "original_edge_ids",
                    &table_description,
                    rows.get_array().shape[0] as usize,
                )
                .validate_ids(executor, &index)?;
            }
            let Some(watch) = &table.write_watch else {
                let index = transfer::move_ids_to_device(executor, &index, executor.get_device())?;
                return Ok(PendingRows { index, prefetched: None });
            };
            let is_unchanged = Some(watch.get_last_version()) == start_versions[table_index];
            let upcoming = upcoming.by_table.get(table_index).and_then(Option::as_deref);
            let prefetched = is_unchanged
                .then(|| table.prefetch_rows(executor, &index, upcoming))
                .transpose()?;
            Ok(PendingRows { index, prefetched })
        };
        self.tables.iter().enumerate().map(prefetch_table).collect()
    }

    /// Returns each table's current rows, by table index. `executor` has the consumer's stream.
    pub fn resolve_rows(
        &self,
        executor: &Executor,
        start_versions: &[Option<u64>],
        pending: Vec<PendingRows>,
    ) -> Result<Vec<Tensor>> {
        let tables = self.tables.iter().zip(start_versions).zip(pending);
        tables
            .map(|((table, &start_version), PendingRows { index, prefetched })| {
                let is_current = |_: &Tensor| {
                    table.write_watch.as_ref().map(WriteWatch::poll_version) == start_version
                };
                if let Some(rows) = prefetched.filter(is_current) {
                    return Ok(rows);
                }
                let rows = table.gather_rows(executor, &index)?;
                if table.write_watch.is_some() {
                    // The consumer may write to a host table as soon as it has the batch.
                    executor.synchronize()?;
                }
                Ok(rows)
            })
            .collect()
    }
}
