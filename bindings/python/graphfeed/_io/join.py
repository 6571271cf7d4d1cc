"""Reads a table that is keyed by ID, and orders its rows by node."""

from __future__ import annotations

import contextlib
import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._ids import IdList, count_ids, take_ids
from .._native import call_function, lookup_function
from ..errors import BadTypeError, BadValueError
from ..text_format import TextFormat
from .id_columns import IdColumns
from .numbers import MISSING_MARKERS, NumberConverter, decode_dictionary, is_number_text, is_text
from .reader import TableReader
from .values import InvalidValueError, reject_values

_LIST_IDS = lookup_function("dataset._CAPI_ListIds")
_FIND_NODES = lookup_function("dataset._CAPI_FindNodes")

_OBJECT_DTYPE = np.dtype(object)
_BOOLEANS = pa.array(["false", "true"])
_ID_NAME = re.compile("(?i)(node|vertex)?[ _]?id|node|vertex")


class JoinOptions(NamedTuple):
    """The arguments of `IdMap.join_table`."""

    columns: Any
    id_column: Any
    dtype: Any
    fill_value: Any
    ignore_unknown: bool


def _resolve_dtype(dtype: Any) -> np.dtype[Any] | None:
    with contextlib.suppress(TypeError):
        resolved = None if dtype is None else np.dtype(dtype)
        if resolved is None or resolved.kind in "biuf":
            return resolved
        if resolved.kind in "OUT":
            return _OBJECT_DTYPE
    raise BadTypeError(f"dtype is {dtype!r}; it must be a real NumPy dtype, bool or str")


def _is_list(values: Any) -> bool:
    checks = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(check(values.type) for check in checks)


class _ColumnConverter:
    """Converts the batches of one column. With `dtype` None, the values decide it."""

    def __init__(
        self, dtype: np.dtype[Any] | None, fill_value: Any, numbers: NumberConverter
    ) -> None:
        self._dtype, self._fill_value = dtype, fill_value
        self._numbers = numbers
        self._list_length: int | None = None
        self._is_first_batch = True

    def convert_values(self, values: Any) -> NDArray[Any]:
        values = decode_dictionary(values)
        if _is_list(values):
            return self._convert_lists(values)
        values = self._nullify_missing(values)
        if not values.null_count:
            return self._convert_valid_values(values)
        is_valid = np.asarray(values.is_valid())
        if self._fill_value is None:
            raise InvalidValueError(
                int(np.argmin(is_valid)), "is missing; pass fill_value to fill it"
            )
        try:
            valid_values = self._convert_valid_values(values.drop_null())
        except InvalidValueError as error:
            raise InvalidValueError(np.flatnonzero(is_valid)[error.index], error.problem) from None
        result = _create_filled(len(values), valid_values.dtype, self._fill_value, self._dtype)
        result[is_valid] = valid_values
        return result

    def _nullify_missing(self, values: Any) -> Any:
        """Replace blank text with null, and in a column of numbers also NaN and text such as NA."""
        if pa.types.is_floating(values.type):
            return pc.if_else(pc.is_nan(values), None, values)
        if not is_text(values):
            return values
        values = pc.utf8_trim_whitespace(values)
        is_missing = pc.is_in(pc.ascii_lower(values), pa.array(MISSING_MARKERS, values.type))
        if self._dtype is None and self._is_first_batch:
            is_number = is_number_text(values.filter(pc.invert(is_missing)).drop_null()[:1000])
            self._dtype = _OBJECT_DTYPE if is_number.true_count < is_number.false_count else None
        self._is_first_batch = False
        if self._dtype == _OBJECT_DTYPE:
            is_missing = pc.equal(pc.binary_length(values), 0)
        elif (words := pc.index_in(pc.ascii_lower(values), _BOOLEANS)).null_count < len(values):
            values = pc.coalesce(words.cast(values.type), values)
        return pc.if_else(is_missing, None, values)

    def _convert_valid_values(self, values: Any) -> NDArray[Any]:
        dtype = self._dtype
        if dtype == _OBJECT_DTYPE:
            return np.asarray(values.cast(pa.large_string()).to_numpy(zero_copy_only=False))
        numbers = None
        if (dtype is None or dtype.kind != "f") and not pa.types.is_floating(values.type):
            with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                numbers = np.asarray(values.cast(pa.int64()))
        numbers = self._numbers.convert_floats(values) if numbers is None else numbers
        if dtype is None:
            return numbers
        with np.errstate(all="ignore"):
            converted = numbers.astype(dtype)
        is_changed = (
            np.isinf(converted) != np.isinf(numbers) if dtype.kind == "f" else converted != numbers
        )
        reject_values(values, is_changed, f"dtype {dtype} cannot hold it")
        return converted

    def _convert_lists(self, values: Any) -> NDArray[Any]:
        lengths = np.asarray(pc.list_value_length(values).fill_null(-1))
        length = self._list_length = int(
            lengths[0] if self._list_length is None else self._list_length
        )
        reject_values(
            values, (lengths != length) | (lengths < 0), f"other rows have {length} items"
        )
        try:
            return self.convert_values(values.flatten()).reshape(len(values), -1 if length else 0)
        except InvalidValueError as error:
            raise InvalidValueError(error.index // length, error.problem) from None


def _create_filled(
    shape: Any, dtype: np.dtype[Any], fill_value: Any, requested_dtype: Any
) -> NDArray[Any]:
    """Unless a dtype was requested, a float `fill_value` turns integers into floats."""
    if requested_dtype is None and dtype.kind == "i" and isinstance(fill_value, float):
        dtype = np.dtype(np.float64)
    if dtype.kind == "O" and not isinstance(fill_value, str):
        raise BadValueError(f"fill_value is {fill_value!r}; a column of strings needs a string")
    with contextlib.suppress(OverflowError, TypeError, ValueError), np.errstate(all="ignore"):
        converted = np.array(fill_value, dtype)
        if converted.ndim == 0 and (dtype.kind in "fO" or converted == fill_value):
            return np.full(shape, converted)
    raise BadValueError(f"fill_value is {fill_value!r}, which the dtype {dtype} cannot hold")


def _narrow_floats(values: NDArray[Any]) -> NDArray[Any]:
    """Return float32, unless it would round whole numbers, as pandas writes a column with gaps."""
    with np.errstate(all="ignore"):
        floats, integers = values.astype(np.float32), values.astype(np.int64)
    if (np.isinf(floats) != np.isinf(values)).any():
        raise BadValueError("the column has values beyond float32; pass dtype='float64'")
    return integers if (integers == values).all() and (floats != values).any() else floats


def _format_id(ids: IdList, index: int) -> str:
    return repr(take_ids(ids, np.array([index])).item())


def _find_row_nodes(
    reader: TableReader, id_map: Any, id_columns: IdColumns, id_index: int, *, ignore_unknown: bool
) -> NDArray[np.int64]:
    """Return the node of each row, or -1. No node occurs twice."""

    def create_error(_: int, row: int, problem: str) -> Exception:
        return reader.create_value_error("the ID", id_index, row, problem)

    _, ids, (codes,) = id_columns.finish_encoding(create_error)
    nodes: NDArray[np.int64] = call_function(_FIND_NODES, id_map, ids)[codes]
    if not (nodes >= 0).any():
        problem = f"is {_format_id(ids, codes[0])}, and no row has a node's ID"
        problem += "; check id_column, and leading zeros"
        raise create_error(0, 0, problem)
    if not ignore_unknown and len(unknown_rows := np.flatnonzero(nodes < 0)):
        row = int(unknown_rows[0])
        raise create_error(
            0,
            row,
            f"is {_format_id(ids, codes[row])}, which no node has; pass ignore_unknown=True, or "
            "add the IDs with read_graph(nodes=...)",
        )
    if count_ids(ids) < len(codes):
        is_repeated = nodes >= 0
        is_repeated[np.unique(codes, return_index=True)[1]] = False
        for row in np.flatnonzero(is_repeated)[:1].tolist():
            raise create_error(0, row, f"is {_format_id(ids, codes[row])}, as in an earlier row")
    return nodes


def _resolve_columns(
    reader: TableReader, options: JoinOptions, columns: list[Any] | None
) -> list[int]:
    """Return the index of the ID column, followed by those of the values."""
    data_indices = reader.columns.list_data_indices()
    if options.id_column is not None:
        id_index = reader.columns.find_index("id_column", options.id_column)
    else:
        id_index = next(iter(data_indices), 0)
        names = reader.columns.names or [""]
        id_names = [name for name in names if _ID_NAME.fullmatch(name)]
        if id_names and names[id_index] not in id_names:
            raise BadValueError(
                f"the IDs of {reader.columns.subject} could be in {names[id_index]!r}, its first "
                f"column, or in {id_names[0]!r}; pass id_column"
            )
    if columns is None:
        indices = [index for index in data_indices if index != id_index]
    else:
        indices = [reader.columns.find_index("columns", column) for column in columns]
    if options.id_column is None and id_index in indices:
        raise BadValueError(
            f"columns has {reader.columns.describe_column(id_index)}, which holds the IDs by "
            "default; pass id_column"
        )
    if not indices:
        raise BadValueError(
            f"columns selects nothing from {reader.columns.subject}, besides the IDs"
        )
    return [id_index, *indices]


def join_table(
    id_map: Any, table: Any, options: JoinOptions, text_format: TextFormat | None
) -> NDArray[Any]:
    """`id_map` is the library's handle."""
    if not isinstance(text_format, TextFormat | None):
        raise BadTypeError(f"text_format is {text_format!r}; it must be a TextFormat")
    text_format, dtype = text_format or TextFormat(), _resolve_dtype(options.dtype)
    is_single = isinstance(options.columns, str) or (
        hasattr(options.columns, "__int__") and not getattr(options.columns, "ndim", 0)
    )
    columns = (
        None
        if options.columns is None
        else [options.columns]
        if is_single
        else list(options.columns)
    )
    if dtype is None and not is_single:
        dtype = np.dtype(np.float32)
    node_ids = call_function(_LIST_IDS, id_map)
    names = [name for name in [options.id_column, *(columns or [])] if isinstance(name, str)]
    blocks = []
    with TableReader(table, text_format, names) as reader:
        id_index, *indices = _resolve_columns(reader, options, columns)
        id_columns = IdColumns(reader, 1, keeps_strings=isinstance(node_ids, list))
        converters = [
            _ColumnConverter(dtype, options.fill_value, reader.create_number_converter())
            for _ in indices
        ]
        with contextlib.closing(reader.read_batches([id_index, *indices])) as batches:
            for ids, *batch in batches:
                with reader.locate_errors("the ID", id_index):
                    id_columns.append_values(0, ids)
                arrays = []
                for index, converter, values in zip(indices, converters, batch, strict=True):
                    with reader.locate_errors("the value", index):
                        arrays.append(converter.convert_values(values))
                blocks.append(arrays[0] if is_single else np.column_stack(arrays))
        if not blocks:
            raise BadValueError(f"{reader.columns.subject} has no rows")
        nodes = _find_row_nodes(
            reader, id_map, id_columns, id_index, ignore_unknown=options.ignore_unknown
        )
    has_row = np.zeros(count_ids(node_ids), bool)
    has_row[nodes[nodes >= 0]] = True
    # Any column of small integers overlaps with integer IDs.
    is_partial = not has_row.all() and (nodes < 0).any() and not isinstance(node_ids, list)
    if is_partial and options.id_column is None:
        raise BadValueError(
            f"{reader.columns.describe_column(id_index)} of {reader.columns.subject} lacks some "
            "nodes and has other IDs, so it may not hold the IDs; pass id_column"
        )
    shape = (len(has_row), *blocks[0].shape[1:])
    result_dtype = np.result_type(*{block.dtype for block in blocks})
    if has_row.all():
        result = np.empty(shape, result_dtype)
    elif options.fill_value is not None:
        result = _create_filled(shape, result_dtype, options.fill_value, dtype)
    else:
        raise BadValueError(
            f"{reader.columns.subject} has no row for {np.count_nonzero(~has_row)} nodes, such as "
            f"{_format_id(node_ids, int(np.argmin(has_row)))}; pass fill_value to fill them"
        )
    for block, block_nodes in zip(
        blocks, np.split(nodes, np.cumsum([len(block) for block in blocks])), strict=False
    ):
        result[block_nodes[block_nodes >= 0]] = block[block_nodes >= 0]
    return _narrow_floats(result) if dtype is None and result.dtype.kind == "f" else result
