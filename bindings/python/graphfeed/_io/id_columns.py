"""Converts columns of IDs to dense nodes, with the library's encoder."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._ids import IdList, is_exact_integer, pack_ids
from .._native import call_function, lookup_function
from .database import view_strings
from .integer_ids import parse_integer_ids, reject_stray_text
from .numbers import decode_dictionary, is_text
from .reader import TableReader
from .values import InvalidValueError, reject_missing, reject_values

_CREATE_ID_ENCODER = lookup_function("dataset._CAPI_CreateIdEncoder")
_APPEND_IDS = lookup_function("dataset._CAPI_AppendIds")
_FINISH_IDS = lookup_function("dataset._CAPI_FinishIds")
_LIST_IDS = lookup_function("dataset._CAPI_ListIds")

#: Takes a column, a row and a description of the problem.
ErrorFactory = Callable[[int, int, str], Exception]


class EncodedIds(NamedTuple):
    #: The library's ID map.
    handle: Any
    ids: IdList
    #: The int32 nodes of each column.
    columns: list[NDArray[np.int32]]


def _convert_column(values: Any) -> tuple[IdList, bool]:
    """Return the IDs, and whether they are the text of numbers that int64 cannot hold."""
    values = decode_dictionary(values)
    reject_missing(values)
    if is_text(values):
        return view_strings(values), False
    if pa.types.is_floating(values.type):
        rule = "an ID that is a float must be a whole number that the float holds exactly"
        reject_values(values, ~is_exact_integer(values.to_numpy()), rule)
    is_number = not pa.types.is_temporal(values.type)
    if is_number:
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return values.cast(pa.int64()).to_numpy(), False
    try:
        return view_strings(values), is_number
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        problem = f"has the type {values.type}; an ID is an integer or text"
        raise InvalidValueError(0, problem) from None


class IdColumns:
    """The columns that share one set of IDs, such as both endpoints of a homogeneous graph.

    Text from a file is trimmed, and becomes integers if every ID is a whole number.
    """

    def __init__(self, reader: TableReader, column_count: int, *, keeps_strings: bool) -> None:
        self._encoder, self._database = call_function(_CREATE_ID_ENCODER), reader.database
        self._is_from_text, self._decimal = reader.first_source.is_text, reader.text_format.decimal
        self._quote = reader.text_format.quote
        self._parses_integers = self._is_from_text and not keeps_strings
        no_ids = pa.array([], pa.large_string())
        for column in range(column_count):
            self.append_ids(
                column, view_strings(no_ids) if keeps_strings else np.zeros(0, np.int64)
            )

    def append_ids(self, column: int, ids: IdList, *, parse_integers: bool = False) -> None:
        options = {"parse_integers": parse_integers or self._parses_integers}
        call_function(_APPEND_IDS, self._encoder, column, ids, options)

    def append_values(self, column: int, values: Any) -> None:
        if pa.types.is_large_binary(values.type):
            # This keeps printable ASCII, and escapes the other bytes.
            (values,) = self._database.compute_columns("value::VARCHAR", values)
        ids, parse_integers = _convert_column(values)
        self.append_ids(column, ids, parse_integers=parse_integers)

    def _finish_encoder(self) -> EncodedIds:
        result = call_function(_FINISH_IDS, self._encoder)
        return EncodedIds(
            result["id_map"], call_function(_LIST_IDS, result["id_map"]), result["columns"]
        )

    def finish_encoding(self, create_error: ErrorFactory) -> EncodedIds:
        encoded = self._finish_encoder()
        if not isinstance(encoded.ids, list):
            return encoded
        offsets, data = map(pa.py_buffer, encoded.ids)
        strings = pa.LargeStringArray.from_buffers(len(encoded.ids[0]) - 1, offsets, data)
        try:
            normalized = self._normalize_ids(strings)
        except InvalidValueError as error:
            raise locate_node(encoded, error.index, error.problem, create_error) from None
        if normalized is None:
            return encoded
        # The distinct IDs are encoded again, which merges those that have become equal.
        self._encoder = call_function(_CREATE_ID_ENCODER)
        self.append_ids(0, normalized)
        merged = self._finish_encoder()
        return merged._replace(columns=[merged.columns[0][column] for column in encoded.columns])

    def _normalize_ids(self, strings: Any) -> IdList | None:
        """Return the canonical form of each distinct ID, or None if all have it."""
        trimmed = pc.utf8_trim_whitespace(strings) if self._is_from_text else strings
        if self._quote and not trimmed.equals(strings):
            # DuckDB takes a quote after several spaces as a part of the value.
            quote = re.escape(self._quote)
            unquoted = pc.replace_substring_regex(strings, rf"^\s+{quote}(.*){quote}\s*$", r"\1")
            trimmed = pc.utf8_trim_whitespace(unquoted)
        reject_values(strings, pc.equal(pc.binary_length(trimmed), 0), "")
        if self._parses_integers and (integers := parse_integer_ids(trimmed, self._decimal)):
            return pack_ids(np.array(integers, object), "an ID")
        if self._parses_integers:
            reject_stray_text(trimmed)
        return None if trimmed.equals(strings) else view_strings(trimmed)


def locate_node(
    encoded: EncodedIds, node: int, problem: str, create_error: ErrorFactory
) -> Exception:
    """Return the error for the first row that has `node`."""
    row, column = min(
        (int(rows[0]), column)
        for column, nodes in enumerate(encoded.columns)
        if len(rows := np.flatnonzero(nodes == node))
    )
    return create_error(column, row, problem)
