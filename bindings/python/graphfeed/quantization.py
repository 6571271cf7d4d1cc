"""Feature tables whose rows are stored in 8 or 4 bits per value, and decoded by each gather."""

from __future__ import annotations

import math
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args

import numpy as np

from ._arrays import as_array, as_node_values, has_non_dlpack_dtype, is_torch_tensor, to_builtin
from ._borrowing import borrow_array
from ._frameworks import ArrayContext, infer_context
from ._grad_mode import check_no_grad
from ._native import call_function, lookup_function
from ._pinning import is_pinned, pin_array
from .errors import BadTypeError, BadValueError
from .tensor import BaseArray, Tensor
from .typing import Array, ArrayLike, DeviceLike

__all__ = ["QuantizedTable", "quantize_table"]

_GATHER = lookup_function("rows._CAPI_Gather")
_QUANTIZE_TABLE = lookup_function("rows._CAPI_QuantizeTable")
_CREATE_QUANTIZED_TABLE = lookup_function("rows._CAPI_CreateQuantizedTable")
_DESCRIBE_QUANTIZED_TABLE = lookup_function("rows._CAPI_DescribeQuantizedTable")
_TENSOR_TO = lookup_function("tensor._CAPI_To")

#: The number of values that are encoded and written to a file at a time.
_VALUES_PER_WRITE = 1 << 24

QuantizedFormat = Literal["int8", "float8", "int4"]
#: In a file, the name of the field that holds the codes: the format, and then the row shape.
_CODES_FIELD_PATTERN = re.compile(r"(\w+):(\d+(?:x\d+)*)")


def _check_format(format: Any) -> None:
    if not isinstance(format, str) or format not in get_args(QuantizedFormat):
        raise BadValueError(f'format is {format!r}; it must be "int8", "float8" or "int4"')


class QuantizedTable(BaseArray):
    """A read-only table whose rows are each stored as a scale and low-precision codes.

    `quantize_table` creates one. `gather`, `spmm`, `pin`, `FeatureTable`, `ShardedTable` and the
    loaders accept it instead of an array, and give float32 rows. The constructor rebuilds a table
    from the `data`, `format` and `shape[1:]` of another.

    Args:
        data: The encoded rows, as a 2-D uint8 array in any memory. It is borrowed and not copied.
        format: "int8", "float8" or "int4".
        row_shape: The decoded shape of one row.

    Raises:
        BadTypeError: `data` is not a uint8 array.
        BadValueError: `format` is unknown, or the rows of `data` are too short for `row_shape`.

    Example:
        >>> import graphfeed as gf
        >>> table = gf.quantize_table([[0.0, 127.0], [-7.0, 7.0]], "int8")
        >>> copy = gf.QuantizedTable(table.data.copy(), table.format, table.shape[1:])
        >>> gf.gather(copy, [0]).tolist()
        [[0.0, 127.0]]
    """

    __slots__ = ("_context", "_data", "_metadata")

    def __init__(
        self, data: ArrayLike, format: QuantizedFormat, row_shape: int | Sequence[int]
    ) -> None:
        _check_format(format)
        row_shape = to_builtin(row_shape)
        self._data = as_array(data, "data")
        if has_non_dlpack_dtype(self._data):
            raise BadTypeError(
                "data must be uint8; open a file of quantize_table with QuantizedTable.from_file"
            )
        if not hasattr(self._data, "__dlpack__"):
            raise BadTypeError(f"data must be an array, got {type(data).__name__}")
        self._context = infer_context((self._data,))
        self._borrowed, native_data = borrow_array(self._data, "data")
        self._unchecked_handle = self._context.call_function(
            _CREATE_QUANTIZED_TABLE,
            native_data,
            format,
            [row_shape] if isinstance(row_shape, int) else row_shape,
        )
        self._metadata = call_function(_DESCRIBE_QUANTIZED_TABLE, self._unchecked_handle)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> QuantizedTable:
        """Map a file that `quantize_table` wrote.

        Args:
            path: The .npy file, which records the format and the row shape.

        Returns:
            The table, on the CPU.

        Raises:
            BadValueError: The file is truncated, or is not such a file.
            OSError: The file cannot be read.
        """
        try:
            rows = np.lib.format.open_memmap(path, mode="r")
        except (EOFError, ValueError) as cause:
            raise BadValueError(
                f"path is {str(path)!r}, which cannot be mapped: {cause}"
            ) from cause
        field_names = rows.dtype.names or ()
        match = len(field_names) == 2 and _CODES_FIELD_PATTERN.fullmatch(field_names[1])
        if not match or rows.ndim != 1:
            raise BadValueError(f"path is {str(path)!r}, which quantize_table did not write")
        data = rows.view(np.uint8).reshape(len(rows), rows.itemsize)
        format_name: Any = match[1]
        return cls(data, format_name, [int(size) for size in match[2].split("x")])

    def _get_metadata(self, key: str) -> Any:
        return self._metadata[key]

    def _replace_data(self, data: Any) -> QuantizedTable:
        """Return a table of other rows in the same encoding."""
        return QuantizedTable(data, self.format, self.shape[1:])

    @property
    def data(self) -> Array:
        """The encoded rows: a uint8 array of shape (rows, bytes per row)."""
        data: Array = self._data
        return data

    @property
    def format(self) -> QuantizedFormat:
        """Either "int8", "float8" or "int4"."""
        name: QuantizedFormat = self._get_metadata("format")
        return name

    @property
    def nbytes(self) -> int:
        """The size of `data` in bytes."""
        return math.prod(self._data.shape)

    def to(self, device: DeviceLike) -> QuantizedTable:
        """Move the encoded rows to a device.

        Args:
            device: "cpu", "cuda" or "cuda:N".

        Returns:
            A table on `device`. It shares this table's memory if that is already there.

        Raises:
            BadValueError: `device` is not a valid device name.
            ExecutionError: `device` is a GPU, and CUDA is unavailable.
        """
        moved = Tensor(self._data).to(device)
        context = self._context.with_device(moved.device)
        return self._replace_data(context.call_function(_TENSOR_TO, moved, moved.device))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: object) -> NoReturn:
        raise BadTypeError(
            "a QuantizedTable cannot be indexed; decode rows with gather(table, index)"
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise BadTypeError(
            "a QuantizedTable is not an array; decode rows with gather(table, index), or store it "
            "with save_dataset"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return QuantizedTable, (self._data, self.format, self.shape[1:])

    def __repr__(self) -> str:
        return f"QuantizedTable(shape={self.shape}, format={self.format}, device={self.device})"


def _encode_rows(context: ArrayContext, rows: Any, format: str, first_row: int) -> dict[str, Any]:
    """Return the description of the quantized `rows`, with `data` in the framework of `context`."""
    handle = context.call_function(_QUANTIZE_TABLE, rows, format, {"first_row": first_row})
    description: dict[str, Any] = context.call_function(_DESCRIBE_QUANTIZED_TABLE, handle)
    return description


def _write_encoded_rows(table: Any, format: str, path: Path) -> None:
    """Create the .npy file `path`, which appears only when it is complete."""
    if os.path.lexists(path):
        raise BadValueError(f"path is {str(path)!r}, which exists; remove it, or choose another")
    if not path.parent.is_dir():
        raise BadValueError(f"path is {str(path)!r}, but its parent directory does not exist")
    context = infer_context((table,))

    def slice_rows(start: int, stop: int) -> Any:
        if hasattr(table, "__getitem__"):
            return table[start:stop]
        index = np.arange(start, min(stop, table.shape[0]))
        return context.call_function(_GATHER, table, index, None)

    empty_data = _encode_rows(context, slice_rows(0, 0) if table.shape else table, format, 0)[
        "data"
    ]
    codes_field = f"{format}:{'x'.join(map(str, table.shape[1:]))}"
    fields = [("scale", "<f4"), (codes_field, "|u1", (empty_data.shape[1] - 4,))]
    header = {"descr": fields, "fortran_order": False, "shape": (len(table),)}
    rows_per_write = max(1, _VALUES_PER_WRITE // max(1, math.prod(table.shape[1:])))
    with tempfile.TemporaryDirectory(prefix=".graphfeed-", dir=path.parent) as directory:
        temporary_path = Path(directory, path.name)
        with temporary_path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for first_row in range(0, len(table), rows_per_write):
                rows = slice_rows(first_row, first_row + rows_per_write)
                data = _encode_rows(context, rows, format, first_row)["data"]
                file.write(Tensor(data).numpy().data)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.rename(path)


def quantize_table(
    table: ArrayLike, format: QuantizedFormat, *, path: str | os.PathLike[str] | None = None
) -> QuantizedTable:
    """Encode each row of a table as a float32 scale and one code for each value.

    The encoding is lossy, but zeros stay exact. With `m` as the largest magnitude in its row, a
    value `v` changes by at most `m / 254` in "int8", `m / 14` in "int4", and
    `max(abs(v) / 16, m / 458752)` in "float8", apart from float32 rounding.

    Args:
        table: Real numbers in at least 2 dimensions. It is read once, in slices, so it may be a
            mapped file that is larger than RAM.
        format: "int8", "float8" (E4M3) or "int4".
        path: A new .npy file that receives the encoded rows, for a result that is larger than RAM.
            `QuantizedTable.from_file` opens it again.

    Returns:
        The quantized table. With `path` it maps that file. Otherwise it is on the device of
        `table`, and is pinned if `table` is.

    Raises:
        BadTypeError: `table` is not an array of real numbers.
        BadValueError: A value is NaN, infinite or too large for float32; `format` is unknown;
            `table` has under 2 dimensions or requires a gradient; or `path` exists.

    Example:
        >>> import graphfeed as gf
        >>> table = gf.quantize_table([[0.0, 1.0, -1.0], [7.0, 2.2, 0.0]], "int4")
        >>> gf.gather(table, [1]).tolist()
        [[7.0, 2.0, 0.0]]
    """
    _check_format(format)
    source = as_node_values(table, "table")
    if not hasattr(source, "__dlpack__"):
        raise BadTypeError(f"table must be an array, got {type(source).__name__}")
    check_no_grad(source, "table", "quantize_table")
    source = source.detach() if is_torch_tensor(source) else source
    if path is not None:
        _write_encoded_rows(source, format, Path(path))
        return QuantizedTable.from_file(path)
    data = _encode_rows(infer_context((source,)), source, format, 0)["data"]
    return QuantizedTable(
        pin_array(data) if is_pinned(source) else data, format, tuple(source.shape[1:])
    )
