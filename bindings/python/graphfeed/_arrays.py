"""Converts arguments to arrays and Python numbers, and rejects lossy conversions.

In each function, `name` is the parameter name for error messages.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any

import numpy as np

from ._native import NativeObject
from .errors import BadTypeError, BadValueError

#: Takes a value and its parameter name.
Converter = Callable[[Any, str], Any]
#: NumPy's `dtype.kind` codes for integers, floats, booleans and complex numbers.
_NUMERIC_DTYPE_KINDS = "iufbc"
_ONLY_INT = frozenset([int])
#: The classes seen so far whose converter is `resolve_torch_tensor`.
torch_tensor_classes: set[type] = set()


def is_torch_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def has_conj_or_neg_bit(array: Any) -> bool:
    """Return whether torch has deferred a conjugation or negation, which DLPack would drop."""
    return hasattr(array, "is_conj") and bool(array.is_conj() or array.is_neg())


def has_non_dlpack_dtype(array: Any) -> bool:
    """Return whether DLPack lacks the array's dtype: byte-swapped, structured, datetime, etc."""
    return isinstance(array, np.ndarray) and not (
        array.dtype.char in "fedilbhqBHILQ?FD" and array.dtype.isnative
    )


def view_as_bytes(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Return a view with an opaque dtype of the same item size."""
    return array if array.dtype.hasobject else np.asarray(array).view(f"V{array.dtype.itemsize}")


def _return_unchanged(value: Any, name: str) -> Any:
    return value


def _check_storage_size(tensor: Any, name: str) -> None:
    """Raise if the tensor's storage was freed or shrunk. torch's export does not check that."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    last_element = tensor.storage_offset() + sum((size - 1) * stride for size, stride in axes)
    storage_bytes = tensor.untyped_storage().nbytes()
    required_bytes = (last_element + 1) * tensor.itemsize
    if tensor.numel() and storage_bytes < required_bytes:
        raise BadValueError(
            f"{name} needs {required_bytes} bytes, but its storage has been resized to "
            f"{storage_bytes}"
        )


def resolve_torch_tensor(tensor: Any, name: str) -> Any:
    """Validate the tensor's storage, and apply any deferred conjugation or negation."""
    try:
        unused_bytes = tensor.untyped_storage().nbytes() - tensor.nbytes
    except RuntimeError:
        # The tensor has no storage. The packer reports that.
        return tensor
    if unused_bytes and (
        unused_bytes < tensor.storage_offset() * tensor.itemsize or not tensor.is_contiguous()
    ):
        _check_storage_size(tensor, name)
    dtype = tensor.dtype
    if dtype.is_floating_point:
        return tensor.resolve_neg() if tensor.is_neg() else tensor
    return tensor.resolve_conj().resolve_neg() if dtype.is_complex else tensor


def _reject_masked_tensor(tensor: Any, name: str) -> Any:
    raise BadTypeError(f"{name} is a MaskedTensor; fill or remove its masked entries")


def _reject_sparse_matrix(matrix: Any, name: str) -> Any:
    raise BadTypeError(f"{name} is a sparse {type(matrix).__name__}; convert it with toarray()")


def _count_missing_values(value: Any) -> int:
    """Count the masked entries or nulls of a NumPy, pandas, Arrow or Polars array."""
    if isinstance(value, np.ma.MaskedArray):
        return int(np.count_nonzero(value.mask)) if value.dtype.names is None else 0
    if isinstance(value, (list, tuple)):
        is_nested = len(value) > 0 and isinstance(value[0], np.ndarray)
        return sum(map(_count_missing_values, value)) if is_nested else 0
    if hasattr(value, "isna"):
        # NaN in a NumPy float column is a valid value. Only a pandas extension dtype has a mask.
        dtypes = value.dtypes if value.ndim == 2 else [value.dtype]
        has_mask = not all(isinstance(dtype, np.dtype) for dtype in dtypes)
        return int(np.asarray(value.isna()).sum()) if has_mask else 0
    if hasattr(value, "itercolumns") or hasattr(value, "iter_columns"):
        columns = value.itercolumns() if hasattr(value, "itercolumns") else value.iter_columns()
        return sum(map(_count_missing_values, columns))
    null_count = getattr(value, "null_count", 0)
    null_count = null_count() if callable(null_count) else null_count
    return null_count if isinstance(null_count, int) else 0


def _check_integer_columns(frame: Any, array: np.ndarray[Any, Any], name: str) -> None:
    """Raise if `array`, the float conversion of the DataFrame `frame`, has rounded an integer."""
    for index, dtype in enumerate(getattr(frame, "dtypes", ())):
        if "int64" in str(dtype).lower() and (np.abs(array[:, index]) >= 2**53).any():
            raise BadValueError(
                f"{name} has float columns, and integers of 2**53 or more in column "
                f"{frame.columns[index]!r}, which would be rounded; convert them to one dtype"
            )


def _find_common_dtype(value: Any) -> Any:
    """Return the dtype for a pandas DataFrame of numbers and booleans, or else None.

    pandas would convert such a mix, or nullable columns, to objects.
    """
    dtypes = list(value.dtypes) if hasattr(value, "iloc") and value.ndim == 2 else []
    dtypes = [getattr(item, "numpy_dtype", item) for item in dtypes]
    is_numeric = all(isinstance(item, np.dtype) and item.kind in "iufb" for item in dtypes)
    return np.result_type(*dtypes) if dtypes and is_numeric else None


def _has_bool_item(items: Sequence[Any]) -> bool:
    """Return whether a list or a tuple, which may be nested, has a Python or NumPy boolean."""
    if _ONLY_INT.issuperset(map(type, items)):
        return False
    item_types = set(map(type, items))
    if bool in item_types or np.bool_ in item_types:
        return True
    is_nested = list in item_types or tuple in item_types
    return is_nested and any(_has_bool_item(item) for item in items if type(item) in (list, tuple))


def convert_to_numpy(value: Any, name: str, dtype: Any = None) -> np.ndarray[Any, Any]:
    """Return a base-class `ndarray`, which shares the memory of `value` if possible."""
    if missing_count := _count_missing_values(value):
        raise BadValueError(
            f"{name} has {missing_count} missing values (masked or null); fill or remove them"
        )
    try:
        value = list(value) if isinstance(value, (Set, Iterator)) else value
        array = np.asarray(value, dtype or _find_common_dtype(value))
    except (OverflowError, RuntimeError, TypeError, ValueError) as cause:
        raise BadValueError(f"{name} is not an array: {cause}") from cause
    if array.dtype.kind == "i" and type(value) in (list, tuple) and _has_bool_item(value):
        raise BadTypeError(f"{name} mixes booleans with integers; it must have only one of them")
    if array.dtype.kind == "f" and hasattr(value, "columns"):
        _check_integer_columns(value, array, name)
    if hasattr(value, "gather_with_peers"):
        raise BadTypeError(
            f"{name} is a ShardedTable, which only a loader takes; call its `gather_with_peers`"
        )
    if array.dtype == object and not array.size:
        return array.astype(float)  # As for an empty list.
    if array.dtype.hasobject:
        non_numeric_items = (item for item in array.flat if not isinstance(item, (int, float)))
        example = next(non_numeric_items, array.flat[0] if array.size else None)
        raise BadTypeError(
            f"{name} has dtype object, with items such as {example!r}; it must be an array of "
            "numbers that fit in 64 bits"
        )
    return array


def _select_converter(value_class: type) -> Converter:
    modules = [base.__module__ for base in value_class.__mro__]
    packages = {module.partition(".")[0] for module in modules}
    if value_class is type(None) or issubclass(value_class, NativeObject):
        return _return_unchanged
    if any(module.startswith("scipy.sparse") for module in modules):
        return _reject_sparse_matrix
    if "torch" in packages and issubclass(value_class, sys.modules["torch"].Tensor):
        if value_class.__name__ == "MaskedTensor":
            return _reject_masked_tensor
        torch_tensor_classes.add(value_class)
        return resolve_torch_tensor
    # Arrow's DLPack export supports neither booleans nor nulls.
    if hasattr(value_class, "__dlpack__") and not packages & {"numpy", "pyarrow"}:
        return _return_unchanged
    return convert_to_numpy


class _ConverterCache(dict[type, Converter]):
    def __missing__(self, value_class: type) -> Converter:
        return self.setdefault(value_class, _select_converter(value_class))


_converters = _ConverterCache()


def as_array(value: Any, name: str) -> Any:
    """Return `value` as an array of any fixed-size dtype.

    A framework's array keeps its framework, None and library objects are returned unchanged, and
    anything else becomes a NumPy array.
    """
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value
    return _converters[type(value)](value, name)


def as_numeric_array(value: Any, name: str) -> Any:
    """Return `as_array(value, name)`, and require a numeric or boolean dtype."""
    if type(value) is not np.ndarray or value.dtype.kind not in _NUMERIC_DTYPE_KINDS:
        value = _converters[type(value)](value, name)
        is_numpy = type(value) is np.ndarray
        if is_numpy and value.dtype.kind not in _NUMERIC_DTYPE_KINDS and value.size:
            is_time = value.dtype.kind in "mM"
            hint = "give times as integers, in one unit" if is_time else "it must hold numbers"
            raise BadTypeError(f"{name} has dtype {value.dtype}; {hint}")
    return value


def to_builtin(value: Any) -> Any:
    """Convert an array to a list, and a 0-D array or a NumPy scalar to a Python number.

    A datetime, a timedelta or a masked value is returned unchanged, so that the packer rejects it
    with the parameter's name.
    """
    if not hasattr(value, "tolist"):
        return value
    is_numpy = isinstance(value, (np.ndarray, np.generic))
    if is_numpy and (value.dtype.kind in "mM" or np.ma.is_masked(value)):
        return value
    return value.tolist()


def check_node_order(value: Any, name: str) -> None:
    """Raise if `value`, whose rows are read by ID, has a shuffled range as its pandas index."""
    if not hasattr(value, "iloc"):
        return
    ids = np.asarray(value.index.infer_objects())
    if ids.dtype.kind not in "iuf" or (ids[1:] >= ids[:-1]).all():
        return
    if ids.max() - ids.min() == len(ids) - 1:
        raise BadValueError(
            f"{name} has an unsorted pandas index, so it is ambiguous which ID a row is for; "
            "pass to_numpy() to match rows by position, or sort_index() to match them by index"
        )


def as_node_values(value: Any, name: str) -> Any:
    """`as_numeric_array` for an array with a row for each node."""
    check_node_order(value, name)
    return as_numeric_array(value, name)


def as_ids_or_mask(value: Any, name: str, convert: Converter = as_numeric_array) -> Any:
    """Convert `value`. If it is boolean, it is a mask with an element for each node."""
    array = convert(value, name)
    if isinstance(array, np.ndarray) and array.dtype == bool:
        check_node_order(value, name)
    return array


def as_table(value: Any, name: str) -> Any:
    """`as_array` for a table that is used after the call.

    A pandas object is copied. It would share its memory only until pandas replaces a column, and
    its writes ignore NumPy's read-only flag.
    """
    array = as_array(value, name)
    return np.array(array, order="C") if hasattr(value, "iloc") else array
