"""Gathers and scatters table rows across pageable, pinned and GPU memory."""

# Library calls are untyped, and `typing.cast` would add a Python call to each gather.
# mypy: warn-return-any=False

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from ._arrays import (
    as_array,
    as_numeric_array,
    check_node_order,
    convert_to_numpy,
    has_conj_or_neg_bit,
    has_non_dlpack_dtype,
    is_torch_tensor,
    resolve_torch_tensor,
    torch_tensor_classes,
    view_as_bytes,
)
from ._borrowing import Borrower
from ._frameworks import (
    NUMPY_CONTEXT,
    context_getters,
    infer_context,
    infer_pair_context,
    is_jax_array,
)
from ._grad_mode import check_no_grad, needs_grad
from ._native import lookup_function
from ._pinning import pin_array
from ._tracing import gather_traced, is_traced_by_jax, is_traced_by_torch
from ._write_lock import bypass_write_lock
from .errors import BadTypeError, BadValueError
from .feature_table import FeatureTable
from .quantization import QuantizedTable
from .tensor import BaseArray, Tensor
from .typing import Array, ArrayLike, DTypeLike, SupportsDLPack

_GATHER = lookup_function("rows._CAPI_Gather")
_SCATTER = lookup_function("rows._CAPI_Scatter")
_TENSOR_TO = lookup_function("tensor._CAPI_To")
#: NumPy's integer and float dtypes that the library takes without a conversion.
_REAL_DTYPES = frozenset(map(np.dtype, "bhilBHILefd"))


def pin(array: ArrayLike | QuantizedTable) -> Array:
    """Pin (page-lock) a host array in place, so that GPU kernels can access it over PCIe.

    If the driver cannot pin the memory, the result still works, through staged copies.

    Args:
        array: A host array or `QuantizedTable`. For a slice, the whole allocation is pinned.

    Returns:
        A view of `array`, of the same class. The memory stays pinned while the view is alive.

    Raises:
        ExecutionError: CUDA is unavailable.
    """
    if isinstance(array, QuantizedTable):
        pinned_table: Any = array._replace_data(pin_array(array.data))
        return pinned_table
    return pin_array(as_array(array, "array"))


def _check_writable(array: Any, name: str) -> None:
    if not hasattr(array, "__dlpack__") and not isinstance(array, BaseArray):
        raise BadTypeError(
            f"{name} must be an array that can be written, got {type(array).__name__}"
        )
    if is_jax_array(array) or has_conj_or_neg_bit(array):
        raise BadValueError(f"{name} is read-only, and the call writes to it")
    if type(array) is not np.ndarray and isinstance(array, np.ndarray):
        # This rejects masked entries.
        convert_to_numpy(array, name)
    # A write to a leaf updates a parameter. A write to any other tensor changes its derivative.
    if needs_grad(array) and not (array.is_leaf and array.requires_grad):
        check_no_grad(array, name, "a write in place")


def _get_dtype_name(dtype: DTypeLike) -> str:
    return getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")


def _increment_version(array: Any) -> None:
    """Record a write, so that autograd raises if it saved the tensor for a backward pass."""
    if isinstance(array, Borrower) and array._borrowed is not None:
        array._borrowed.record_library_write()
    elif hasattr(array, "is_inference") and not array.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(array)


def _cast_to_target_dtype(
    rows: Any, rows_name: str, target: np.ndarray[Any, Any], target_name: str
) -> np.ndarray[Any, Any]:
    """Return `rows` on the host, in the dtype of `target`. Only the byte order may differ."""
    host_rows: np.ndarray[Any, Any] = rows if isinstance(rows, np.ndarray) else Tensor(rows).numpy()
    if not np.can_cast(host_rows.dtype, target.dtype, "equiv"):
        raise BadTypeError(
            f"{rows_name} has dtype {host_rows.dtype}, but {target_name} has dtype {target.dtype}"
        )
    return host_rows.astype(target.dtype, copy=False)


def gather(
    table: ArrayLike | FeatureTable | QuantizedTable,
    index: ArrayLike,
    *,
    out: SupportsDLPack | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Compute `table[index]`.

    A torch table that requires a gradient receives it, as from `table[index]`.

    Args:
        table: An array of any dtype and strides, in pageable, pinned or GPU memory. A
            `QuantizedTable` gives float32 rows.
        index: Non-negative row indices, in any shape.
        out: The array that receives the rows. A gather into it is not differentiable.
        dtype: "float32" converts the rows of a float16 or bfloat16 table after they have crossed
            PCIe. A float32 `out` has the same effect.

    Returns:
        `out` if it is passed. Otherwise a new array of shape `(*index.shape, *table.shape[1:])`,
        on a GPU if any argument is there.

    Raises:
        OutOfRangeError: An index is negative, or not below the row count.
        BadTypeError: `index` is not integer, or the table's dtype cannot give the requested one.
        BadValueError: `out` is read-only or has another shape, or is passed with a table that
            requires a gradient.

    Example:
        >>> import graphfeed as gf
        >>> import numpy as np
        >>> gf.gather(np.arange(6).reshape(3, 2), [2, 0]).tolist()
        [[4, 5], [0, 1]]
    """
    if is_traced_by_torch(table) or ("jax" in sys.modules and is_traced_by_jax((table, index))):
        return gather_traced(_gather_eagerly, table, index, out, dtype)
    return _gather_eagerly(table, index, out, dtype)


def _gather_eagerly(table: Any, index: Any, out: Any, dtype: Any) -> Array:
    # The common cases call the library from this frame: a small gather takes about 4 us in total.
    if type(index) is type(table) and out is None is dtype:
        if type(table) is np.ndarray:
            if table.dtype in _REAL_DTYPES and index.dtype in _REAL_DTYPES:
                return NUMPY_CONTEXT.call_function(_GATHER, table, index, None)
        elif type(table) in torch_tensor_classes:
            table = resolve_torch_tensor(table, "table")
            index = resolve_torch_tensor(index, "index")
            if not needs_grad(table):
                context: Any = context_getters[type(table)](table if table.is_cuda else index)
                return context.call_function(_GATHER, table, index, None)
    check_node_order(table, "table")
    table, index = as_array(table, "table"), as_numeric_array(index, "index")
    dtype_name = None if dtype is None else _get_dtype_name(dtype)
    if out is not None:
        return _gather_into(out, table, index, dtype_name)
    if type(table) is np.ndarray:
        if has_non_dlpack_dtype(table):
            return _gather_non_dlpack_dtype(table, index, {"out": None, "dtype": dtype_name})
    elif needs_grad(source := table._get_source_tensor() if isinstance(table, Borrower) else table):
        return _gather_with_gradient(table, source, index, dtype_name)
    options = None if dtype is None else {"dtype": dtype_name}
    return infer_pair_context(table, index).call_function(_GATHER, table, index, options)


def _gather_non_dlpack_dtype(table: Any, index: Any, options: dict[str, Any]) -> Array:
    """Gather raw bytes on the host, and then apply the device, `out` and `dtype` to those rows."""
    host_index, context = Tensor(index).numpy(), infer_context((options["out"], table, index))
    rows = NUMPY_CONTEXT.call_function(_GATHER, view_as_bytes(table), host_index).view(table.dtype)
    if context.gpu_index is None and all(value is None for value in options.values()):
        return rows
    if table.dtype.kind not in "iufc":
        raise BadTypeError(f"a table of dtype {table.dtype} gives only host rows of that dtype")
    # The packer converts the byte order of `rows`, which avoids a copy of the whole table.
    identity_index = np.arange(host_index.size).reshape(host_index.shape)
    if context.gpu_index is not None:
        device = f"cuda:{context.gpu_index}"
        identity_index = context.call_function(_TENSOR_TO, identity_index, device)
    flat_rows = rows.reshape(host_index.size, *table.shape[1:])
    return context.call_function(_GATHER, flat_rows, identity_index, options)


def _gather_with_gradient(table: Any, source: Any, index: Any, dtype_name: str | None) -> Array:
    """`source` is the torch tensor that owns the memory of `table`."""
    from ._autograd import gather_with_autograd  # Deferred, because it imports torch.

    context, options = infer_context((table, index)), {"dtype": dtype_name}
    gather_rows = functools.partial(context.call_function, _GATHER, table, index, options)
    return gather_with_autograd(source, index, gather_rows, context.gpu_index, dtype_name)


def _gather_into(out: Any, table: Any, index: Any, dtype_name: str | None) -> Array:
    source = table._get_source_tensor() if isinstance(table, Borrower) else table
    check_no_grad(source, "table", "a gather into `out`")
    _check_writable(out, "out")
    options = {"out": bypass_write_lock(out), "dtype": dtype_name}
    if has_non_dlpack_dtype(out):
        gathered = gather(table, Tensor(index).numpy(), dtype=dtype_name)
        rows = _cast_to_target_dtype(gathered, "the result", out, "out")
        if rows.shape != out.shape or not out.flags.writeable:
            raise BadValueError(f"out must be writable, and have shape {rows.shape}")
        out[...] = rows
    elif has_non_dlpack_dtype(table):
        _gather_non_dlpack_dtype(table, index, options)
    else:
        infer_context((out, table, index)).call_function(_GATHER, table, index, options)
    _increment_version(out)
    return out


def _convert_scattered_rows(table: Any, rows: Any) -> Any:
    """Return `rows` as an array. A list takes the dtype of `table`, and if empty its row shape."""
    if not isinstance(rows, (list, tuple)):
        return as_array(rows, "rows")
    template = table.detach() if is_torch_tensor(table) else table
    if not isinstance(template, (np.ndarray, BaseArray)):
        template = Tensor(template)
    array = convert_to_numpy(rows, "rows", template.dtype)
    if array.dtype.kind in "iub":
        original_values = np.array(rows, object)
        if len(changed_values := original_values[array != original_values]):
            raise BadValueError(
                f"rows has the value {changed_values[0]!r}, but table has dtype {array.dtype}"
            )
    return array if rows else array.reshape(0, *template.shape[1:])


def scatter(
    table: SupportsDLPack | FeatureTable, index: ArrayLike, rows: ArrayLike, *, add: bool = False
) -> None:
    """Assign `table[index] = rows`. A call that raises writes nothing.

    Args:
        table: A writable array in pageable, pinned or GPU memory.
        index: Non-negative row indices, in any shape. For a repeated index, the last row is kept.
        rows: The values, of shape `(*index.shape, *table.shape[1:])` and in the dtype of `table`.
        add: Whether to add the rows instead of assigning them. Repeated indices accumulate in the
            order of `index`, so the sums are deterministic.

    Raises:
        OutOfRangeError: An index is negative, or not below the row count.
        BadTypeError: The dtypes differ, or `add` does not support the dtype.
        BadValueError: `table` is read-only, or `rows` has another shape or requires a gradient.

    Example:
        >>> import graphfeed as gf
        >>> import numpy as np
        >>> table = np.zeros(3, np.int64)
        >>> gf.scatter(table, [1, 1, 2], [10, 20, 5], add=True)
        >>> table.tolist()
        [0, 30, 5]
    """
    _check_writable(table, "table")
    check_no_grad(rows, "rows", "scatter")
    index, rows = as_numeric_array(index, "index"), _convert_scattered_rows(table, rows)
    if has_non_dlpack_dtype(table):
        _scatter_non_dlpack_dtype(table, index, rows, add=add)
        return
    target = bypass_write_lock(table)
    infer_context((rows, index, table)).call_function(_SCATTER, target, index, rows, {"add": add})
    _increment_version(table)


def _scatter_non_dlpack_dtype(table: Any, index: Any, rows: Any, *, add: bool) -> None:
    rows = _cast_to_target_dtype(rows, "rows", table, "table")
    if add:
        raise BadTypeError(f"table has dtype {table.dtype}; adding needs a native number type")
    if table.dtype.hasobject:
        raise BadTypeError(f"table has dtype {table.dtype}, which holds Python objects")
    if table.dtype.names:
        # The items of a multi-field view also span the other fields, which must not be overwritten.
        for field_name in table.dtype.names:
            scatter(table[field_name], index, rows[field_name])
    else:
        context = infer_context((index,))
        context.call_function(_SCATTER, view_as_bytes(table), index, view_as_bytes(rows))
