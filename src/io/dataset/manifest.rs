//! The schema of `manifest.json`. Its field names are the stored format, and must never change.
//!
//! A reader ignores unknown fields, so a field that changes the meaning of others needs a new
//! version.

use super::contents::TableKey;
use crate::base::{Error, Result, Status, ensure, shorten_message};
use serde::{Deserialize, Serialize};

pub const FORMAT_NAME: &str = "graphfeed-dataset";
pub const FORMAT_VERSION: u64 = 1;

/// The fields that every version has.
#[derive(Serialize, Deserialize)]
pub struct FormatIdentifier {
    pub format: String,
    pub version: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    #[serde(flatten)]
    pub identifier: FormatIdentifier,
    pub graph: GraphEntry,
    #[serde(default)]
    pub id_maps: Vec<IdMapEntry>,
    #[serde(default)]
    pub tables: Vec<TableEntry>,
}

#[derive(Serialize, Deserialize)]
pub struct ArrayEntry {
    /// Relative to the dataset's directory.
    pub file: String,
    pub dtype: String,
    pub shape: Vec<i64>,
    /// Of the whole file, as zlib computes it.
    pub crc32: u32,
}

#[derive(Serialize, Deserialize)]
pub struct GraphEntry {
    pub indptr: ArrayEntry,
    pub indices: ArrayEntry,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edge_ids: Option<ArrayEntry>,
    pub edge_ids_are_permutation: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weights: Option<ArrayEntry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub times: Option<ArrayEntry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_times: Option<ArrayEntry>,
    /// The indices of the node types whose count was inferred from the largest ID.
    #[serde(default)]
    pub inferred_node_types: Vec<usize>,
    /// `None` for a homogeneous graph.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<SchemaEntry>,
}

#[derive(Serialize, Deserialize)]
pub struct SchemaEntry {
    pub node_types: Vec<NodeTypeEntry>,
    pub relations: Vec<RelationEntry>,
    pub declares_reverses: bool,
}

#[derive(Serialize, Deserialize)]
pub struct NodeTypeEntry {
    pub name: String,
    pub node_count: usize,
    pub has_times: bool,
}

/// Node types and relations are referred to by their index in the `SchemaEntry`.
#[derive(Serialize, Deserialize)]
pub struct RelationEntry {
    pub name: String,
    pub source_type: usize,
    pub destination_type: usize,
    pub edge_count: usize,
    pub has_times: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reverse: Option<usize>,
    #[serde(default)]
    pub shares_ids_with_reverse: bool,
}

#[derive(Serialize, Deserialize)]
pub struct IdMapEntry {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub node_type: Option<String>,
    /// Integer IDs, or with `offsets` the bytes of string IDs.
    pub ids: ArrayEntry,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offsets: Option<ArrayEntry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sorted_nodes: Option<ArrayEntry>,
}

#[derive(Serialize, Deserialize)]
pub struct TableEntry {
    #[serde(flatten)]
    pub key: TableKey,
    pub data: ArrayEntry,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quantization: Option<QuantizationEntry>,
}

#[derive(Serialize, Deserialize)]
pub struct QuantizationEntry {
    pub format: String,
    pub row_shape: Vec<i64>,
}

fn parse_json<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T> {
    serde_json::from_slice(text).map_err(|error| {
        let message = format!("manifest.json is not a dataset's manifest: {error}");
        Error::new(Status::ValueError, shorten_message(message))
    })
}

/// Fails unless `text` is a manifest of a version that this release knows.
pub fn validate_format(text: &[u8]) -> Result {
    let FormatIdentifier { format, version } = parse_json(text)?;
    ensure!(
        format == FORMAT_NAME,
        ValueError,
        "manifest.json has the format {format:?}, not {FORMAT_NAME:?}"
    );
    ensure!(
        (1..=FORMAT_VERSION).contains(&version),
        ValueError,
        "the format version is {version}, and this release reads up to {FORMAT_VERSION}; upgrade graphfeed"
    );
    Ok(())
}

pub fn parse_manifest(text: &[u8]) -> Result<Manifest> {
    validate_format(text)?;
    parse_json(text)
}
