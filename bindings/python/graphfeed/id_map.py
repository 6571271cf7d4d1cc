"""The mapping between a user's node IDs and a graph's dense nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._extras import require_io_extra
from ._ids import IdList, count_ids, pack_ids, take_ids, to_host_array
from ._native import NativeObject, call_function, lookup_function
from .errors import BadTypeError, BadValueError, OutOfRangeError
from .text_format import Column, TableInput, TextFormat
from .typing import ArrayLike

_CREATE_ID_MAP = lookup_function("dataset._CAPI_CreateIdMap")
_LIST_IDS = lookup_function("dataset._CAPI_ListIds")
_FIND_NODES = lookup_function("dataset._CAPI_FindNodes")


class IdMap(NativeObject):
    """Converts between original IDs, which are integers or strings, and nodes from 0.

    `read_graph` creates one as `graph.id_map`. An integer and its decimal text are the same ID, so
    7 equals "7" but not "007". Results are NumPy arrays.

    Args:
        ids: The ID of each node.

    Raises:
        BadTypeError: An ID is neither an integer nor a string.
        BadValueError: `ids` repeats an ID, or is not 1-D.

    Example:
        >>> import graphfeed as gf
        >>> id_map = gf.IdMap(["bob", "alice"])
        >>> id_map.encode_ids(["alice"]).tolist(), id_map.decode_ids([0]).tolist()
        ([1], ['bob'])
    """

    __slots__ = ("_handle", "_ids")
    _ids: IdList

    def __init__(self, ids: ArrayLike) -> None:
        array = to_host_array(ids, "ids")
        if array.ndim != 1:
            raise BadValueError(f"ids has shape {array.shape}; it must be 1-D")
        self._init_from_handle(call_function(_CREATE_ID_MAP, pack_ids(array, "ids")))

    def _init_from_handle(self, handle: Any) -> IdMap:
        self._handle, self._ids = handle, call_function(_LIST_IDS, handle)
        return self

    @classmethod
    def _from_handle(cls, handle: Any) -> IdMap:
        return cls.__new__(cls)._init_from_handle(handle)

    @property
    def ids(self) -> NDArray[Any]:
        """The ID of each node: int64, or an object array of `str`."""
        return take_ids(self._ids, np.arange(len(self)))

    def _find_nodes(self, ids: IdList) -> NDArray[np.int64]:
        nodes: NDArray[np.int64] = call_function(_FIND_NODES, self._handle, ids)
        return nodes

    def encode_ids(self, ids: ArrayLike, default: int | None = None) -> NDArray[np.int64]:
        """Convert IDs to nodes.

        Args:
            ids: IDs, in any shape.
            default: The result for an unknown ID, such as -1. With None, that is an error.

        Returns:
            The nodes, as int64 in the shape of `ids`.

        Raises:
            OutOfRangeError: No node has one of the IDs.
            BadTypeError: An ID is neither an integer nor a string, or `default` is not an integer.
        """
        if not isinstance(default, (int, np.integer, type(None))):
            raise BadTypeError(f"default is {default!r}; it must be an integer or None")
        array = to_host_array(ids, "ids")
        nodes = self._find_nodes(pack_ids(array, "ids"))
        unknown_indices = np.flatnonzero(nodes < 0)
        if default is not None:
            nodes[unknown_indices] = default
        elif len(unknown_indices):
            raise OutOfRangeError(
                f"ids has {array.item(unknown_indices[0])!r}, which no node has "
                f"({len(unknown_indices)} of {array.size} are unknown); default=-1 allows that"
            )
        return nodes.reshape(array.shape)

    def decode_ids(self, nodes: ArrayLike) -> NDArray[Any]:
        """Convert nodes to IDs.

        Args:
            nodes: Nodes such as `batch.nodes`, in any shape, framework and device.

        Returns:
            The IDs in the shape of `nodes`: int64, or an object array of `str`.

        Raises:
            OutOfRangeError: A node is negative, or not below the node count.
            BadTypeError: `nodes` are not integers.
        """
        array = to_host_array(nodes, "nodes")
        indices = pack_ids(array, "nodes")
        if isinstance(indices, list):
            raise BadTypeError("nodes must be integers; `encode_ids` converts IDs to nodes")
        invalid_nodes = indices[(indices < 0) | (indices >= len(self))]
        if len(invalid_nodes):
            raise OutOfRangeError(
                f"nodes has {invalid_nodes[0]}, but the map has {len(self)} nodes, numbered from 0"
            )
        return take_ids(self._ids, indices).reshape(array.shape)

    def join_table(
        self,
        table: TableInput,
        columns: Column | Sequence[Column] | None = None,
        *,
        id_column: Column | None = None,
        dtype: DTypeLike | None = None,
        fill_value: float | str | None = None,
        ignore_unknown: bool = False,
        text_format: TextFormat | None = None,
    ) -> NDArray[Any]:
        """Read node features or labels that are keyed by ID, and order them by node.

        It needs the extra `graphfeed[io]`.

        Args:
            table: A file or a table, as for `read_graph`, with at most one row for each ID.
            columns: One column, or a list of them, by name or index. By default, all but the IDs.
                A column of equally long lists counts as that many columns.
            id_column: The column of IDs. By default, it is the first, other than a row index.
            dtype: The dtype of the result. By default, one column gives int64, float32 or `str`
                objects, according to its values, and a list of columns gives float32.
            fill_value: The value for empty cells and for nodes without a row. With None, those are
                errors.
            ignore_unknown: Skips rows whose ID no node has, instead of raising an error.
            text_format: Settles what is ambiguous in a text file.

        Returns:
            An array with a row for each node: 1-D for one column, and 2-D for a list.

        Raises:
            BadValueError: An ID is repeated, unknown or absent; a value is missing or malformed;
                or the file cannot be read. The message names the row.
        """
        require_io_extra("join_table")
        from ._io.join import JoinOptions, join_table  # Deferred, because it imports DuckDB.

        options = JoinOptions(columns, id_column, dtype, fill_value, ignore_unknown)
        return join_table(self._handle, table, options, text_format)

    def __len__(self) -> int:
        return count_ids(self._ids)

    def __contains__(self, node_id: int | str) -> bool:
        return bool(self.encode_ids([node_id], default=-1)[0] >= 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_id_map, (self._ids,)

    def __repr__(self) -> str:
        return f"IdMap({len(self)} {'string' if isinstance(self._ids, list) else 'integer'} IDs)"


def _unpickle_id_map(ids: IdList) -> IdMap:
    return IdMap._from_handle(call_function(_CREATE_ID_MAP, ids))
