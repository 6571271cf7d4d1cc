"""Converts the arguments that graphs and loaders share: type keys, pairs, fanouts and seeds.

`context_inputs` is an output parameter. It collects the arrays from which `infer_context` selects
the framework and the device of the call.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ._arrays import Converter, as_numeric_array, to_builtin
from ._io.columns import find_endpoint_names
from ._native import lookup_function
from .errors import BadTypeError, BadValueError
from .tensor import Tensor

_GATHER = lookup_function("rows._CAPI_Gather")


def encode_type_key(type_key: Any) -> str:
    """Return the library's key for a node type or a relation: "user" or "user:buys:item"."""
    names = type_key if isinstance(type_key, tuple) else (type_key,)
    if not all(isinstance(name, str) for name in names):
        raise BadTypeError(f"types are named by strings, got {type_key!r}")
    return ":".join(names)


def convert_by_type(value: Any, name: str, convert: Converter, context_inputs: list[Any]) -> Any:
    """Apply `convert` to `value`, or to each of its items if it is a dict by type."""
    if hasattr(value, "__dlpack__") or not isinstance(value, Mapping):
        converted = convert(value, name)
        # A single value is added unconverted, so that a Python list does not select NumPy results.
        context_inputs += converted if type(converted) is list else (value,)
        return converted
    if convert is convert_pairs:
        value = {key: order_columns_by_type(pairs, key) for key, pairs in value.items()}
    return {
        encode_type_key(key): convert_by_type(item, f"{name}[{key!r}]", convert, context_inputs)
        for key, item in value.items()
    }


def select_target_type(options: dict[str, Any], targets: Any) -> None:
    """Replace a loader's `labels` and `seed_times`, if they are by type, with the targets' arrays.

    `targets` is a result of `convert_by_type`. A relation may be given by its name alone.
    """
    for name in ("labels", "seed_times"):
        if not isinstance(arrays := options[name], Mapping):
            continue
        if not isinstance(targets, dict):
            raise BadTypeError(f"{name} is a dict by type, but the targets are not; pass one array")
        matches = [
            array
            for key, array in arrays.items()
            if any(_is_same_type(encode_type_key(key), other) for other in targets)
        ]
        if not matches:
            raise BadValueError(
                f"{name} has the types {list(arrays)}, but the targets have {list(targets)}"
            )
        options[name] = matches[0]


def _is_same_type(key: str, other_key: str) -> bool:
    return (
        key == other_key or [key] == other_key.split(":")[1:2] or [other_key] == key.split(":")[1:2]
    )


def _list_column_names(table: Any) -> list[str]:
    """Return the column names of a pandas, Polars or Arrow table, or else an empty list."""
    return list(map(str, getattr(table, "column_names", None) or getattr(table, "columns", ())))


def order_columns_by_type(pairs: Any, relation: Any) -> Any:
    """Return (sources, destinations) if `pairs` has a column named after each end of `relation`."""
    if not isinstance(relation, tuple) or relation[0] == relation[-1]:
        return pairs
    names = [relation[0], relation[-1]]
    has_type_names = _list_column_names(pairs) in (names, names[::-1])
    return (pairs[names[0]], pairs[names[1]]) if has_type_names else pairs


def find_pair_axis(arrays: Iterable[Any]) -> int | None:
    """Return the axis of length 2 that all unambiguous 2-D `arrays` share, or None."""
    shapes = [tuple(getattr(array, "shape", ())) for array in arrays]
    axes = {shape.index(2) for shape in shapes if len(shape) == 2 and shape.count(2) == 1}
    return axes.pop() if len(axes) == 1 else None


def convert_pairs(pairs: Any, name: str, default_axis: int | None = None) -> list[Any]:
    """Return `[src, dst]`, from `(src, dst)` or from an array of shape (2, n) or (n, 2).

    `default_axis` is the axis that separates `src` from `dst` in an array of shape (2, 2).
    """
    if isinstance(pairs, (list, tuple)) and len(pairs) == 2:
        first = pairs[0]
        # `[(a, b), (c, d)]` and `[[a, b], [c, d]]` could be `(src, dst)` or a list of two pairs.
        is_nested = isinstance(first, tuple) or (isinstance(first, list) and type(pairs) is list)
        if not is_nested or len(first) != 2:
            return [as_numeric_array(first, f"{name}[0]"), as_numeric_array(pairs[1], f"{name}[1]")]
    array = as_numeric_array(pairs, name)
    shape = tuple(getattr(array, "shape", ()))
    if shape == (0,):
        return [array, array]
    # Each row of a DataFrame is a pair.
    axis = 1 if hasattr(pairs, "columns") else find_pair_axis([array])
    if shape == (2, 2) and (axis := axis or default_axis) is None:
        raise BadValueError(
            f"{name} has shape (2, 2), which is ambiguous; pass a tuple of arrays, (src, dst)"
        )
    if axis is None or shape[axis] != 2:
        raise BadValueError(f"{name} has shape {shape}; it must be (src, dst), (2, n) or (n, 2)")
    if isinstance(array, Tensor) and axis == 0:
        return [array._context.call_function(_GATHER, array, np.array(row)) for row in (0, 1)]
    array = array.numpy() if isinstance(array, Tensor) else array
    if find_endpoint_names(column_names := _list_column_names(pairs)) == ([1], [0]):
        raise BadValueError(
            f"{name} has the columns {column_names}, so it is ambiguous which has the sources; "
            "pass a tuple of two columns, (sources, destinations)"
        )
    return [array[:, endpoint] if axis else array[endpoint] for endpoint in (0, 1)]


def generate_random_seed() -> int:
    """Return 64 bits from the operating system, so that forked processes get different seeds."""
    return int.from_bytes(os.urandom(8), "little")


def convert_random_seed(seed: Any) -> Any:
    """Reinterpret an unsigned 64-bit seed as int64, which is the ABI's only integer type."""
    seed = to_builtin(seed)
    return seed - 2**64 if isinstance(seed, int) and 2**63 <= seed < 2**64 else seed


def convert_fanouts(fanouts: Any) -> Any:
    """Return a list of fanouts, or a dict of such lists by relation."""
    if isinstance(fanouts, (list, tuple)):
        if dict not in map(type, fanouts):
            return fanouts
        if not all(type(hop) is dict and hop.keys() == fanouts[0].keys() for hop in fanouts):
            raise BadValueError("fanouts must name the same relations in every hop")
        fanouts = {relation: [hop[relation] for hop in fanouts] for relation in fanouts[0]}
    if isinstance(fanouts, Mapping):
        return {encode_type_key(key): to_builtin(counts) for key, counts in fanouts.items()}
    return to_builtin(fanouts)


def add_exclusions(
    options: dict[str, Any], edges: Any, pairs: Any, context_inputs: list[Any]
) -> None:
    """Set the options `exclude_edges` and `exclude_pairs`, where they are not None."""
    if edges is not None:
        options["exclude_edges"] = convert_by_type(
            edges, "exclude_edges", as_numeric_array, context_inputs
        )
    if pairs is not None:
        options["exclude_pairs"] = convert_by_type(
            pairs, "exclude_pairs", convert_pairs, context_inputs
        )
