"""Reads an edge list into dense nodes and typed arrays."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from .._ids import count_ids, pack_ids, take_ids, to_host_array
from ..errors import BadTypeError, BadValueError
from ..id_map import IdMap
from ..text_format import TextFormat
from .database import Batches
from .declarations import Declaration
from .id_columns import EncodedIds, ErrorFactory, IdColumns, locate_node
from .numbers import WeightColumn
from .reader import TableReader
from .times import TimeColumn, TimeOptions

DEFAULT_NODE_TYPE = "node"
#: The columns of an `IdColumns` of nodes. "nodes" has the IDs that need not have an edge.
_NODE_COLUMNS = ("src", "dst", "nodes")


@dataclasses.dataclass(frozen=True)
class EdgeOptions:
    #: By parameter, such as "src", the column's name or index, or None.
    columns: Mapping[str, Any]
    node_types: tuple[str | None, str | None]
    undirected: bool | None
    nodes: Any
    string_ids: bool
    time_options: TimeOptions
    progress: bool

    def __post_init__(self) -> None:
        for name, value in zip(("src_type", "dst_type"), self.node_types, strict=True):
            if not isinstance(value, str | None):
                raise BadTypeError(f"{name} is {value!r}; it must be the name of a node type")
        if self.node_types.count(None) == 1:
            raise BadValueError(
                f"src_type and dst_type are {self.node_types}; pass both or neither"
            )
        for name in ("undirected", "string_ids"):
            if not isinstance(getattr(self, name), bool | np.bool_ | None):
                raise BadTypeError(f"{name} is {getattr(self, name)!r}; it must be True or False")


@dataclasses.dataclass
class EdgeList:
    #: By parameter: "src" and "dst", and "weights", "times" and "relation" if they were read.
    arrays: dict[str, NDArray[Any]]
    #: The types of the sources and the destinations. None for a homogeneous graph.
    node_types: tuple[str, str] | None
    id_maps: dict[str, IdMap]
    #: What the values of `arrays["relation"]` index.
    relation_names: list[str] | None
    is_undirected: bool


def _resolve_indices(reader: TableReader, columns: Mapping[str, Any]) -> dict[str, int]:
    indices = reader.columns.add_default_endpoints(reader.find_indices(columns))
    if indices["src"] == indices["dst"]:
        raise BadValueError(
            f"src and dst are both {reader.columns.describe_column(indices['src'])}"
        )
    return indices


def _append_listed_nodes(encoders: Mapping[str, IdColumns], nodes: Any) -> None:
    if nodes is None:
        return
    if not isinstance(nodes, Mapping) and len(encoders) > 1:
        raise BadTypeError(f"nodes must be a dict by node type, with keys among {list(encoders)}")
    for node_type, ids in (
        nodes if isinstance(nodes, Mapping) else dict.fromkeys(encoders, nodes)
    ).items():
        if node_type not in encoders:
            raise BadValueError(f"nodes has the key {node_type!r}; the types are {list(encoders)}")
        if isinstance(ids, str) or hasattr(ids, "__fspath__"):
            raise BadTypeError(f"nodes is {ids!r}; it must be an array of IDs, such as a column")
        array = to_host_array(ids, "nodes")
        if array.shape[1:] not in ((), (1,)):
            raise BadValueError(f"nodes has shape {array.shape}; it must be one column of IDs")
        encoders[node_type].append_ids(2, pack_ids(array, "nodes"))


class _EdgeReader:
    """Accumulates the batches of one `TableReader`."""

    def __init__(self, reader: TableReader, options: EdgeOptions) -> None:
        self.reader, self.indices = reader, _resolve_indices(reader, options.columns)
        self.declaration: Declaration = reader.first_source.declaration
        src_type, dst_type = options.node_types
        self.node_types = self.declaration.node_types
        if src_type is not None and dst_type is not None:
            self.node_types = src_type, dst_type
        types = self.node_types or (DEFAULT_NODE_TYPE, DEFAULT_NODE_TYPE)
        self.endpoint_types = dict(zip(("src", "dst"), types, strict=True))
        self.encoders = {
            node_type: IdColumns(reader, len(_NODE_COLUMNS), keeps_strings=bool(options.string_ids))
            for node_type in types
        }
        self.relations = IdColumns(reader, 1, keeps_strings=True)
        self.attributes: dict[str, WeightColumn | TimeColumn] = {
            "weights": WeightColumn(reader.create_number_converter()),
            "times": TimeColumn(
                reader.database, options.time_options, reader.create_number_converter()
            ),
        }

    def append_batch(self, batch: list[Any]) -> None:
        for (parameter, index), values in zip(self.indices.items(), batch, strict=True):
            with self.reader.locate_errors(parameter, index):
                if parameter in self.attributes:
                    self.attributes[parameter].append_values(values)
                elif parameter == "relation":
                    self.relations.append_values(0, values)
                else:
                    encoder = self.encoders[self.endpoint_types[parameter]]
                    encoder.append_values(_NODE_COLUMNS.index(parameter), values)

    def _create_error_factory(self, parameters: tuple[str, ...]) -> ErrorFactory:
        def create_error(column: int, row: int, problem: str) -> Exception:
            parameter = parameters[column]
            if parameter == "nodes":
                return BadValueError(f"nodes[{row}] {problem}")
            return self.reader.create_value_error(parameter, self.indices[parameter], row, problem)

        return create_error

    def _get_declared_count(self, node_type: str) -> int | None:
        counts = zip(self.endpoint_types.values(), self.declaration.node_counts or (), strict=False)
        return max((count for name, count in counts if name == node_type), default=None)

    def _finish_nodes(self, node_type: str, *, has_listed_nodes: bool) -> EncodedIds:
        encoder, declared_count = self.encoders[node_type], self._get_declared_count(node_type)
        if declared_count is not None:
            encoder.append_ids(2, np.arange(1, declared_count + 1))
        create_error = self._create_error_factory(_NODE_COLUMNS)
        encoded = encoder.finish_encoding(create_error)
        if declared_count not in (None, count_ids(encoded.ids)) and not has_listed_nodes:
            (node, *_) = np.setdiff1d(np.arange(count_ids(encoded.ids)), encoded.columns[2])
            problem = (
                f"is {take_ids(encoded.ids, np.array([node])).item()!r}, but the file declares "
                f"IDs from 1 to {declared_count}"
            )
            raise locate_node(encoded, node, problem, create_error)
        return encoded

    def finish_edges(self, options: EdgeOptions) -> EdgeList:
        declaration, subject = self.declaration, self.reader.columns.subject
        if declaration.edge_count not in (None, self.reader.row_count):
            raise BadValueError(
                f"{subject} declares {declaration.edge_count} entries, "
                f"but has {self.reader.row_count}"
            )
        if not self.reader.row_count and options.nodes is None:
            raise BadValueError(f"{subject} has no edges")
        is_undirected = (
            declaration.is_undirected if options.undirected is None else options.undirected
        )
        if is_undirected and "weights" in self.indices and not declaration.has_symmetric_values:
            raise BadValueError(f"{subject} is skew-symmetric, so it has negative weights")
        _append_listed_nodes(self.encoders, options.nodes)
        encoded = {
            name: self._finish_nodes(name, has_listed_nodes=options.nodes is not None)
            for name in self.encoders
        }
        arrays: dict[str, NDArray[Any]] = {
            parameter: encoded[node_type].columns[_NODE_COLUMNS.index(parameter)]
            for parameter, node_type in self.endpoint_types.items()
        }
        for parameter in self.attributes.keys() & self.indices:
            with self.reader.locate_errors(parameter, self.indices[parameter], is_batch=False):
                arrays[parameter] = self.attributes[parameter].finish_column()
        relation_names = None
        if "relation" in self.indices:
            relations = self.relations.finish_encoding(self._create_error_factory(("relation",)))
            arrays["relation"] = relations.columns[0]
            relation_names = IdMap._from_handle(relations.handle).ids.tolist()
        id_maps = {name: IdMap._from_handle(ids.handle) for name, ids in encoded.items()}
        return EdgeList(arrays, self.node_types, id_maps, relation_names, bool(is_undirected))


def read_edges(table: Any, options: EdgeOptions, text_format: TextFormat) -> EdgeList:
    names = [column for column in options.columns.values() if isinstance(column, str)]
    with TableReader(table, text_format, names) as reader:
        edge_reader = _EdgeReader(reader, options)
        batches = reader.read_batches(list(edge_reader.indices.values()))
        if options.progress:
            batches = _show_progress(batches, reader.estimate_row_count())
        with contextlib.closing(batches):
            for batch in batches:
                edge_reader.append_batch(batch)
        return edge_reader.finish_edges(options)


def _show_progress(batches: Batches, estimated_row_count: int | None) -> Batches:
    with (
        contextlib.closing(batches),
        tqdm(total=estimated_row_count, desc="reading", unit=" edges", unit_scale=True) as bar,
    ):
        for batch in batches:
            yield batch
            bar.total = bar.total and max(bar.total, bar.n + len(batch[0]))
            bar.update(len(batch[0]))
        bar.total = bar.n
