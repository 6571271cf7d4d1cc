//! The `dataset` namespace: stored datasets, and ID maps.

use crate::base::sync::Mutex;
use crate::base::{Result, fail};
use crate::execution::Context;
use crate::features::RowTable;
use crate::graph::{ByType, Graph};
use crate::io::{
    self, Dataset, IdEncoder, IdList, IdMap, StoredTable, StringList, TableKey, TableRole,
};
use crate::registry::{
    FromArg, FunctionTable, HostObject, IntoValue, StringMap, Value, ValueView, operation, options,
    value_map,
};
use crate::tensor::{IndexArray, Tensor};
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

/// Holds `None` after `dataset._CAPI_FinishIds`, and after a failure.
struct SharedIdEncoder(Mutex<Option<IdEncoder>>);

impl HostObject for SharedIdEncoder {
    const TYPE_NAME: &'static str = "IdEncoder";
}

impl HostObject for IdMap {
    const TYPE_NAME: &'static str = "IdMap";
}

impl FromArg<'_> for IdList {
    fn describe_type() -> String {
        "tensor | [offsets, bytes]".into()
    }

    fn from_view(view: ValueView) -> Result<Option<Self>> {
        match view {
            ValueView::Tensor(integers) => Self::from_integers(integers).map(Some),
            ValueView::List([offsets, bytes]) => {
                let strings =
                    StringList::new(FromArg::from_arg(offsets)?, FromArg::from_arg(bytes)?)?;
                Ok(Some(Self::Strings(strings)))
            }
            _ => Ok(None),
        }
    }
}

type NamedTables<'a> = StringMap<'a, ByType<'a, RowTable<'a>>>;

options!(SaveOptions<'a> {
    id_map: Option<ByType<'a, Arc<IdMap>>> = None,
    features: NamedTables<'a> = StringMap(Vec::new()),
    edge_features: NamedTables<'a> = StringMap(Vec::new()),
    labels: Option<ByType<'a, RowTable<'a>>> = None,
    arrays: NamedTables<'a> = StringMap(Vec::new()),
});
options!(OpenOptions { verify: bool = false });
options!(AppendOptions { parse_integers: bool = false });

pub fn register_functions(table: &FunctionTable) {
    operation!(table, "dataset._CAPI_Save", "Atomically creates or replaces the dataset in the directory `path`.",
        save_dataset(path: &str, graph: Arc<Graph>, options: SaveOptions) -> "none");
    operation!(table, "dataset._CAPI_Open", "Maps a dataset, and verifies its graph and ID maps. `verify` also verifies the checksums of its tables.",
        open_dataset(path: &str, options: OpenOptions) -> "{graph: Graph, id_map: IdMap | map | none, features: map[tensor | QuantizedTable | map], edge_features: map[tensor | QuantizedTable | map], labels: tensor | QuantizedTable | map | none, arrays: map[tensor | QuantizedTable | map], manifest: string}");
    operation!(table, "dataset._CAPI_OpenIdMaps", "Maps and verifies only the ID maps of a dataset, for a sharded graph.",
        open_id_maps(path: &str) -> "IdMap | map | none");
    operation!(table, "dataset._CAPI_CreateIdMap", "Creates a map in which node i has the ID ids[i]. String i is the UTF-8 in bytes[offsets[i]:offsets[i + 1]].",
        create_id_map(ids: IdList) -> "IdMap");
    operation!(table, "dataset._CAPI_ListIds", "Returns read-only views of the ID of each node.",
        list_ids(id_map: Arc<IdMap>) -> "tensor | [offsets, bytes]");
    operation!(table, "dataset._CAPI_FindNodes", "Returns the node of each ID, or -1 if no node has it.",
        find_nodes(id_map: Arc<IdMap>, ids: IdList) -> "tensor");
    operation!(table, "dataset._CAPI_CreateIdEncoder", "Creates an encoder, which converts columns of IDs to dense nodes.",
        create_id_encoder() -> "IdEncoder");
    operation!(table, "dataset._CAPI_AppendIds", "Appends IDs to one of an encoder's columns. With `parse_integers`, strings count as integers if every ID is one, as printed in decimal.",
        append_ids(encoder: Arc<SharedIdEncoder>, column: i64, ids: IdList, options: AppendOptions) -> "none");
    operation!(table, "dataset._CAPI_FinishIds", "Numbers the distinct IDs in ascending order, and returns the nodes of each column. It ends the encoder's use.",
        finish_ids(encoder: Arc<SharedIdEncoder>) -> "{id_map: IdMap, columns: list[tensor]}");
}

/// Returns each value with its type, which is `None` for a single value.
fn list_by_type<T>(values: ByType<T>) -> Vec<(Option<String>, T)> {
    match values {
        ByType::Single(value) => vec![(None, value)],
        ByType::Keyed(entries) => {
            entries.into_iter().map(|(key, value)| (Some(key.into()), value)).collect()
        }
    }
}

/// The inverse of `list_by_type`. No entries give none.
fn pack_by_type<'a, T: IntoValue>(
    entries: impl Iterator<Item = (&'a Option<String>, T)>,
) -> Result<Value> {
    let mut keyed_values = Vec::new();
    for (key, value) in entries {
        let Some(key) = key else { return value.into_value() };
        keyed_values.push((key.as_str(), value));
    }
    (!keyed_values.is_empty()).then_some(StringMap(keyed_values)).into_value()
}

fn save_dataset(context: &Context, path: &str, graph: Arc<Graph>, options: SaveOptions) -> Result {
    let SaveOptions { id_map, features, edge_features, labels, arrays } = options;
    let mut tables = Vec::new();
    let mut add_tables = |role, name: Option<&str>, tables_by_type: ByType<RowTable>| {
        for (type_key, table) in list_by_type(tables_by_type) {
            let table = (table.to_quantized()).map_or_else(
                || StoredTable::Plain(table.get_array().clone()),
                StoredTable::Quantized,
            );
            tables.push((TableKey { role, name: name.map(String::from), type_key }, table));
        }
    };
    for (role, StringMap(entries)) in [
        (TableRole::Features, features),
        (TableRole::EdgeFeatures, edge_features),
        (TableRole::Arrays, arrays),
    ] {
        entries.into_iter().for_each(|(name, tables)| add_tables(role, Some(name), tables));
    }
    if let Some(labels) = labels {
        add_tables(TableRole::Labels, None, labels);
    }
    let id_maps = id_map.map(list_by_type).unwrap_or_default();
    io::save_dataset(context, Path::new(path), Dataset { graph, id_maps, tables })
}

impl IntoValue for &StoredTable {
    fn into_value(self) -> Result<Value> {
        match self {
            StoredTable::Plain(array) => array.clone().into_value(),
            StoredTable::Quantized(table) => Arc::new(table.clone()).into_value(),
        }
    }
}

fn open_id_maps(_: &Context, path: &str) -> Result<Value> {
    pack_by_type(io::open_id_maps(Path::new(path))?.iter().map(|(key, map)| (key, map.clone())))
}

fn open_dataset(_: &Context, path: &str, options: OpenOptions) -> Result<Value> {
    let (Dataset { graph, id_maps, tables }, manifest) =
        io::open_dataset(Path::new(path), options.verify)?;
    let select_tables = |role| tables.iter().filter(move |(key, _)| key.role == role);
    let pack_table = |role, name: Option<&str>| {
        let matches = select_tables(role).filter(|(key, _)| key.name.as_deref() == name);
        pack_by_type(matches.map(|(key, table)| (&key.type_key, table)))
    };
    let pack_named_tables = |role| {
        let mut seen_names = HashSet::new();
        let names = (select_tables(role).filter_map(|(key, _)| key.name.as_deref()))
            .filter(|name| seen_names.insert(*name));
        StringMap(names.map(|name| (name, pack_table(role, Some(name)))).collect())
    };
    value_map! {
        "graph": graph,
        "id_map": pack_by_type(id_maps.iter().map(|(key, id_map)| (key, id_map.clone()))),
        "features": pack_named_tables(TableRole::Features),
        "edge_features": pack_named_tables(TableRole::EdgeFeatures),
        "labels": pack_table(TableRole::Labels, None),
        "arrays": pack_named_tables(TableRole::Arrays),
        "manifest": manifest,
    }
}

fn create_id_map(_: &Context, ids: IdList) -> Result<Arc<IdMap>> {
    IdMap::from_ids(&ids).map(Arc::new)
}

fn list_ids(_: &Context, id_map: Arc<IdMap>) -> Result<Value> {
    match id_map.get_ids() {
        IdList::Integers(integers) => integers.to_read_only().into_value(),
        IdList::Strings(strings) => {
            strings.get_arrays().map(Tensor::to_read_only).to_vec().into_value()
        }
    }
}

fn find_nodes(_: &Context, id_map: Arc<IdMap>, ids: IdList) -> Result<IndexArray> {
    id_map.find_nodes(&ids)
}

fn create_id_encoder(_: &Context) -> Result<Arc<SharedIdEncoder>> {
    Ok(Arc::new(SharedIdEncoder(Mutex::new(Some(IdEncoder::default())))))
}

fn require_unfinished(encoder: Option<IdEncoder>) -> Result<IdEncoder> {
    let Some(encoder) = encoder else {
        fail!(ValueError, "encoder has finished or failed; create another")
    };
    Ok(encoder)
}

fn append_ids(
    _: &Context,
    encoder: Arc<SharedIdEncoder>,
    column: i64,
    ids: IdList,
    options: AppendOptions,
) -> Result {
    let mut slot = encoder.0.lock();
    let mut encoder = require_unfinished(slot.take())?;
    encoder.append_ids(column, &ids, options.parse_integers)?;
    *slot = Some(encoder);
    Ok(())
}

fn finish_ids(_: &Context, encoder: Arc<SharedIdEncoder>) -> Result<Value> {
    let (id_map, columns) = require_unfinished(encoder.0.lock().take())?.finish_encoding()?;
    value_map! { "id_map": Arc::new(id_map), "columns": columns }
}
