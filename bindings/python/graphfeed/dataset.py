"""Stores a graph with its ID map and tables, and maps them back into memory."""

from __future__ import annotations

import copy
import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from ._arguments import convert_by_type
from ._arrays import Converter, as_array, as_ids_or_mask, check_node_order, has_non_dlpack_dtype
from ._frameworks import NUMPY_CONTEXT, TENSOR_CONTEXT, infer_context
from ._native import call_function, lookup_function
from .errors import BadTypeError, BadValueError
from .graph import Graph
from .hetero import HeteroGraph
from .id_map import IdMap
from .quantization import QuantizedTable
from .tensor import BaseArray
from .text_format import PathInput
from .typing import ArrayLike, ByType

_SAVE = lookup_function("dataset._CAPI_Save")
_OPEN = lookup_function("dataset._CAPI_Open")
_OPEN_ID_MAPS = lookup_function("dataset._CAPI_OpenIdMaps")
_DESCRIBE_GRAPH = lookup_function("graph._CAPI_Describe")
_DESCRIBE_QUANTIZED_TABLE = lookup_function("rows._CAPI_DescribeQuantizedTable")

#: An array, a `QuantizedTable` or a `FeatureTable`; for a `HeteroGraph`, a dict of them by type.
Tables: TypeAlias = ArrayLike | BaseArray | ByType[ArrayLike | BaseArray]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """The result of `open_dataset`. Its arrays are read-only mappings of the files.

    Pickling it stores only the path, so that another process maps the same pages.

    Attributes:
        path: The absolute path of its directory.
        graph: The `Graph` or `HeteroGraph`, with its `id_map`.
        features: The node tables by name, in the form that the loaders take.
        edge_features: The edge tables by name.
        labels: The node labels, or None.
        arrays: The other arrays by name.
    """

    path: str
    graph: Any
    features: dict[str, Any]
    edge_features: dict[str, Any]
    labels: Any
    arrays: dict[str, Any]
    _manifest: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen_dataset, (self.path, self._manifest)

    def __copy__(self) -> Dataset:
        return dataclasses.replace(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Dataset:
        """Copy the dicts, which may have been edited. The read-only mappings stay shared."""
        names = ("features", "edge_features", "labels", "arrays")
        tables = {name: _copy_tables(getattr(self, name), memo) for name in names}
        return dataclasses.replace(self, **tables)

    def __repr__(self) -> str:
        return f"Dataset({self.path!r}, graph={self.graph}, features={list(self.features)})"


def _copy_tables(value: Any, memo: dict[int, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _copy_tables(item, memo) for key, item in value.items()}
    is_read_only = isinstance(value, np.ndarray) and not value.flags.writeable
    return value if is_read_only or isinstance(value, BaseArray) else copy.deepcopy(value, memo)


def _reopen_dataset(path: str, manifest: str) -> Dataset:
    dataset = open_dataset(path)
    if dataset._manifest != manifest:
        raise BadValueError(f"the dataset {path!r} has been replaced since it was pickled")
    return dataset


def _convert_path(path: Any) -> str:
    if not isinstance(path, (str, os.PathLike)):
        raise BadTypeError(f"path is a {type(path).__name__}; it must be a str or a Path")
    if not os.fspath(path):
        raise BadValueError("path is empty; it must name the dataset's directory")
    return os.path.expanduser(os.fsdecode(path))


def _convert_table(table: Any, name: str) -> Any:
    array = as_array(table, name)
    if has_non_dlpack_dtype(array) and array.dtype.kind not in "iufc":
        raise BadTypeError(
            f"{name} has dtype {array.dtype}; a dataset holds numbers and booleans, so convert "
            "text to class indices, and times to integers"
        )
    return array


def _convert_node_table(table: Any, name: str) -> Any:
    check_node_order(table, name)
    return _convert_table(table, name)


def _convert_array_or_mask(value: Any, name: str) -> Any:
    return as_ids_or_mask(value, name, _convert_table)


def _convert_named_tables(
    tables: Any, name: str, context_inputs: list[Any], convert: Converter = _convert_table
) -> dict[str, Any]:
    if tables is None:
        return {}
    if not isinstance(tables, Mapping) or not all(isinstance(key, str) for key in tables):
        raise BadTypeError(f"{name} must be a dict of tables by name, such as {{'x': x}}")
    return {
        key: convert_by_type(table, f"{name}[{key!r}]", convert, context_inputs)
        for key, table in tables.items()
    }


def save_dataset(
    path: PathInput,
    graph: Graph | HeteroGraph,
    features: Mapping[str, Tables] | None = None,
    *,
    labels: Tables | None = None,
    edge_features: Mapping[str, Tables] | None = None,
    arrays: Mapping[str, Tables] | None = None,
) -> None:
    """Store a graph, its `id_map` and its tables as a directory of `.npy` files.

    The save is atomic: if it fails or is killed, the dataset that was at `path` stays whole.
    Arrays may be on any device and larger than RAM. For a `HeteroGraph`, a table is a dict by type.

    Args:
        path: A new or empty directory, or a dataset to replace.
        graph: The graph. Its types, weights, times and edge IDs are stored too.
        features: Tables by name, with a row for each node. They may be quantized.
        labels: A row for each node.
        edge_features: Tables by name, with a row for each edge ID.
        arrays: Arrays of any shape by name, such as the nodes of each split.

    Raises:
        BadValueError: `path` holds something else than a dataset, or a table has the wrong number
            of rows.
        BadTypeError: A table is not an array of numbers or booleans.
        ExecutionError: Writing failed, as on a full disk.
    """
    if not isinstance(graph, (Graph, HeteroGraph)):
        raise BadTypeError(f"graph is a {type(graph).__name__}; expected a Graph or a HeteroGraph")
    context_inputs: list[Any] = [graph]
    options = {
        "id_map": graph.id_map,
        "features": _convert_named_tables(
            features, "features", context_inputs, _convert_node_table
        ),
        "labels": convert_by_type(labels, "labels", _convert_node_table, context_inputs),
        "edge_features": _convert_named_tables(edge_features, "edge_features", context_inputs),
        "arrays": _convert_named_tables(arrays, "arrays", context_inputs, _convert_array_or_mask),
    }
    infer_context(context_inputs).call_function(_SAVE, _convert_path(path), graph, options)


def _wrap_by_type(value: Any, wrap: Callable[[Any], Any], keys: Mapping[str, Any]) -> Any:
    """Apply `wrap` to `value`, or to each item of a dict by type. `keys` renames the types."""
    if isinstance(value, dict):
        return {keys.get(key, key): wrap(item) for key, item in value.items()}
    return None if value is None else wrap(value)


def open_id_map(path: PathInput) -> Any:
    """Return the `id_map` of a stored graph, without reading the graph."""
    return _wrap_by_type(call_function(_OPEN_ID_MAPS, _convert_path(path)), IdMap._from_handle, {})


def _wrap_table(table: Any) -> Any:
    if hasattr(table, "__dlpack__"):
        return table
    description = call_function(_DESCRIBE_QUANTIZED_TABLE, table)
    return QuantizedTable(description["data"], description["format"], description["shape"][1:])


def open_dataset(path: PathInput, *, verify: bool = False) -> Dataset:
    """Map a dataset that `save_dataset` wrote. Processes on one host share its pages.

    The graph and the ID map are read once, to verify their checksums and their structure. The
    tables are not read.

    Args:
        path: The dataset's directory.
        verify: Also reads the tables, and verifies their checksums.

    Returns:
        The dataset. Its tables are read-only NumPy arrays or `QuantizedTable`s, or `Tensor`s where
        NumPy lacks the dtype.

    Raises:
        BadValueError: `path` is not a dataset, a file is missing, truncated or corrupt, or the
            format version is newer than this release.
        ExecutionError: Reading failed.
    """
    path = _convert_path(path)
    if os.path.isfile(path):
        raise BadValueError(
            f"{path!r} is a file, and a dataset is a directory; read_graph and `graphfeed convert` "
            "read an edge list"
        )
    contents = call_function(_OPEN, path, {"verify": verify})
    is_typed = TENSOR_CONTEXT.call_function(_DESCRIBE_GRAPH, contents["graph"])["relations"]
    graph_class: Any = HeteroGraph if is_typed else Graph
    graph = graph_class.__new__(graph_class)._init_from_handle(contents["graph"], NUMPY_CONTEXT)
    graph.id_map = _wrap_by_type(contents["id_map"], IdMap._from_handle, {})

    def wrap_named_tables(role: str, keys: Mapping[str, Any]) -> dict[str, Any]:
        tables = contents[role].items()
        return {name: _wrap_by_type(table, _wrap_table, keys) for name, table in tables}

    return Dataset(
        path=os.path.abspath(path),
        graph=graph,
        features=wrap_named_tables("features", {}),
        edge_features=wrap_named_tables("edge_features", graph._relations or {}),
        labels=_wrap_by_type(contents["labels"], _wrap_table, {}),
        arrays=wrap_named_tables("arrays", graph._relations or {}),
        _manifest=contents["manifest"],
    )
