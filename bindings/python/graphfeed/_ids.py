"""Converts a user's node IDs to and from the library's ID lists. It needs only NumPy."""

from __future__ import annotations

import contextlib
import numbers
import uuid
from collections.abc import Iterator, Set
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._arrays import convert_to_numpy
from .errors import BadTypeError, BadValueError
from .tensor import Tensor

#: An int64 array, or `[offsets, bytes]`: string `i` is `bytes[offsets[i]:offsets[i + 1]]`.
IdList: TypeAlias = NDArray[Any] | list[NDArray[Any]]

#: The temporary arrays of this many strings fit in a CPU cache.
_STRINGS_PER_CHUNK = 2048
#: With fewer or longer strings, decoding each by itself is faster than joining them.
_MIN_JOINED_STRING_COUNT, _MAX_JOINED_MEAN_LENGTH = 64, 80


def to_host_array(values: Any, name: str) -> NDArray[Any]:
    """Return an array of any framework and device, or a sequence, as a NumPy array."""
    if isinstance(values, (list, tuple, Set, Iterator)):
        # NumPy would round large integers to floats, or print numbers that are beside strings.
        return np.array(values if isinstance(values, list) else list(values), object)
    if hasattr(values, "__dlpack__") and not hasattr(values, "null_count"):
        values = values if isinstance(values, np.ndarray) else Tensor(values).numpy()
    array = np.asarray(values)
    return array if array.dtype.hasobject else convert_to_numpy(values, name)


def _pack_strings(items: list[Any], item_types: set[type], name: str) -> list[NDArray[Any]]:
    strings = items if item_types == {str} else list(map(str, items))
    try:
        text = "".join(strings)
        data = text.encode()
    except UnicodeError as cause:
        raise BadValueError(f"{name} has a string that is not valid Unicode: {cause}") from cause
    offsets = np.zeros(len(strings) + 1, np.int64)
    # An ASCII string has a byte for each character.
    lengths = map(len, strings if text.isascii() else map(str.encode, strings))
    np.fromiter(lengths, np.int64, len(strings)).cumsum(out=offsets[1:])
    return [offsets, np.frombuffer(data, np.uint8)]


def _convert_item(item: Any, name: str) -> int | str:
    if isinstance(item, (str, uuid.UUID)):
        return str(item)
    if isinstance(item, numbers.Integral) and not isinstance(item, bool):
        return int(item)
    if isinstance(item, (float, np.floating)) and is_exact_integer(np.asarray(item)):
        return int(item)
    raise BadTypeError(f"{name} has the item {item!r}; an ID is an integer or a string")


def _list_items(ids: NDArray[Any], name: str) -> tuple[list[Any], set[type]]:
    """Return the 1-D `ids` as `int` and `str` objects, and the types that occur."""
    items: Any = ids if ids.dtype.kind == "f" else ids.tolist()
    item_types = set(map(type, items))
    if not item_types <= {str, int}:
        items = [item if type(item) in (str, int) else _convert_item(item, name) for item in items]
        item_types = set(map(type, items))
    return items, item_types


def _pack_string_chunks(ids: NDArray[Any], name: str) -> list[NDArray[Any]]:
    """Pack the 1-D `ids` as strings. Only the first pass over a chunk has cache misses."""
    offsets, chunk_bytes = np.zeros(len(ids) + 1, np.int64), []
    for start in range(0, len(ids), _STRINGS_PER_CHUNK):
        items, item_types = _list_items(ids[start : start + _STRINGS_PER_CHUNK], name)
        chunk_offsets, data = _pack_strings(items, item_types, name)
        offsets[start : start + len(chunk_offsets)] = offsets[start] + chunk_offsets
        chunk_bytes.append(data)
    return [offsets, np.concatenate(chunk_bytes)]


def is_exact_integer(floats: NDArray[Any]) -> Any:
    """Return whether each float is a whole number that no other integer was rounded to."""
    limit = 2 ** (np.finfo(floats.dtype).nmant + 1)
    return (np.trunc(floats) == floats) & (np.abs(floats) < limit)


def pack_ids(ids: NDArray[Any], name: str) -> IdList:
    """Flatten `ids`. If any is a string or exceeds int64, all become strings."""
    ids = ids.ravel()
    if ids.dtype.kind == "i" or (ids.dtype.kind == "u" and ids.max(initial=0) < 2**63):
        return ids.astype(np.int64, copy=False)
    if ids.dtype.kind == "f" and is_exact_integer(ids).all():
        return ids.astype(np.int64)
    if ids.dtype.kind not in "ufOUT":
        raise BadTypeError(f"{name} has dtype {ids.dtype}; an ID is an integer or a string")
    if len(ids) > _STRINGS_PER_CHUNK and isinstance(ids[0], str):
        return _pack_string_chunks(ids, name)
    items, item_types = _list_items(ids, name)
    if item_types <= {int}:
        with contextlib.suppress(OverflowError):
            return np.array(items, np.int64)
    return _pack_strings(items, item_types, name)


def count_ids(ids: IdList) -> int:
    return len(ids[0]) - 1 if isinstance(ids, list) else len(ids)


def take_ids(ids: IdList, indices: NDArray[Any]) -> NDArray[Any]:
    """Return the IDs at the 1-D `indices`: int64, or an object array of `str`."""
    if not isinstance(ids, list):
        return ids.take(indices)
    strings = np.empty(len(indices), object)
    for start in range(0, len(indices), _STRINGS_PER_CHUNK):
        chunk = slice(start, start + _STRINGS_PER_CHUNK)
        strings[chunk] = _decode_strings(ids[1], ids[0][indices[chunk]], ids[0][1:][indices[chunk]])
    return strings


def _decode_strings(data: NDArray[Any], starts: NDArray[Any], ends: NDArray[Any]) -> list[str]:
    """Return the UTF-8 text of each `data[start:end]`."""
    lengths = ends - starts + 1
    if len(starts) >= _MIN_JOINED_STRING_COUNT and 1 < lengths.mean() <= _MAX_JOINED_MEAN_LENGTH:
        # Join the strings with NULs, so that one call decodes them and one splits them.
        joined_ends = lengths.cumsum()
        positions = np.repeat(starts - joined_ends + lengths, lengths)
        positions += np.arange(len(positions))
        joined = data.take(positions, mode="clip")
        joined[joined_ends - 1] = 0
        strings = str(joined.data[:-1], "utf-8").split("\0")
        if len(strings) == len(starts):  # Otherwise a string contains a NUL.
            return strings
    view, bounds = data.data, zip(starts.tolist(), ends.tolist(), strict=True)
    return [str(view[start:end], "utf-8") for start, end in bounds]
