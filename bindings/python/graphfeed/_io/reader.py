"""`TableReader`: the rows of a table, of a file, or of several parts, as one stream of batches."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeAlias

import pyarrow as pa

from ..errors import BadValueError
from ..text_format import TextFormat
from .columns import ColumnSet, normalize_name
from .database import Batches, Database, convert_read_errors
from .files import LocalFile, list_partition_values, list_paths, prepare_local_file
from .layout import HeaderHints
from .numbers import NumberConverter
from .text_source import TextSource
from .typed_source import TypedSource
from .values import InvalidValueError

_Source: TypeAlias = TextSource | TypedSource


def _is_path(value: Any) -> bool:
    return isinstance(value, (str, bytes, os.PathLike))


class TableReader:
    """Use it as a context manager. The first part that is not empty defines `columns`.

    `expected_names` are the column names that the user passed, which identify a header.
    """

    def __init__(
        self, table: Any, text_format: TextFormat, expected_names: Collection[str]
    ) -> None:
        paths = [table] if _is_path(table) else table
        is_path_list = isinstance(paths, (list, tuple)) and all(map(_is_path, paths))
        self._parts = list_paths(paths) if is_path_list else [table]
        self._partition_values = list_partition_values(paths, self._parts) if is_path_list else {}
        self.text_format = text_format
        self._hints = HeaderHints(text_format.header, expected_names)
        #: The first row of each part that has been started, and its source.
        self._first_rows: list[int] = []
        self._sources: list[_Source] = []
        self.row_count = 0

    def __enter__(self) -> TableReader:
        self.database = Database()
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self.database.close)
            self._later_sources = self._open_parts()
            first_item = next(self._later_sources, None)
            if first_item is None:
                raise BadValueError(f"{self._parts[0]!r} has no rows")
            cleanup.pop_all()
        self._first_item = _, self.first_source, self._file_columns = first_item
        self.columns = self._file_columns.add_partition_columns(self._partition_values)
        # A later part may repeat the header, or lack it.
        header_names = self._file_columns.names if self.first_source.has_header else None
        self._hints = HeaderHints(
            False if self.text_format.header is False else None,
            header_names or (),
            self.text_format.header if header_names else False,
        )
        return self

    def __exit__(self, *exception: object) -> None:
        self.database.close()

    def _open_parts(self) -> Iterator[tuple[int, _Source, ColumnSet]]:
        """Yield the index, the source and the columns of each part that is not empty."""
        for index, part in enumerate(self._parts):
            with convert_read_errors(repr(part) if isinstance(part, str) else "the table"):
                if isinstance(part, str):
                    part = prepare_local_file(self.database, part, self.text_format.encoding)
                source = (
                    TextSource(self.database, part, self.text_format, self._hints)
                    if isinstance(part, LocalFile) and not part.is_parquet
                    else TypedSource(self.database, part)
                )
            if source.columns:
                yield index, source, source.columns

    def _match_columns(self, source: _Source, columns: ColumnSet, indices: list[int]) -> list[int]:
        """Return the indices in a part of the first part's columns."""
        subject, column_count, names, *_ = self._file_columns
        if names and columns.names and source.has_header and self.first_source.has_header:
            if list(map(normalize_name, names)) == list(map(normalize_name, columns.names)):
                return indices
            return [
                columns.find_index("a column of the first part", names[index]) for index in indices
            ]
        if columns.column_count != column_count:
            raise BadValueError(
                f"{columns.subject} has {columns.column_count} columns, but {subject} has "
                f"{column_count}"
            )
        return indices

    def read_batches(self, indices: list[int]) -> Batches:
        """Yield the columns at `indices`. Meanwhile, `row_count` is the batch's first row."""
        names, width = self.columns.names or [], self._file_columns.column_count
        file_indices = [index for index in indices if index < width] or [0]
        for part, source, columns in itertools.chain([self._first_item], self._later_sources):
            self._first_rows.append(self.row_count)
            self._sources.append(source)
            source_indices = self._match_columns(source, columns, file_indices)
            with convert_read_errors(columns.subject):
                for batch in source.read_batches(source_indices):
                    arrays, row_count = iter(batch), len(batch[0])
                    yield [
                        next(arrays)
                        if index < width
                        else pa.repeat(self._partition_values[names[index]][part], row_count)
                        for index in indices
                    ]
                    self.row_count += row_count

    def create_number_converter(self) -> NumberConverter:
        source = self.first_source
        # Spreadsheets separate with semicolons where the decimal mark is a comma.
        has_semicolons = isinstance(source, TextSource) and source.dialect.separator == ";"
        return NumberConverter(self.text_format.decimal, may_group_with_points=has_semicolons)

    def estimate_row_count(self) -> int | None:
        row_count = self.first_source.estimate_row_count()
        return row_count and row_count * len(self._parts)

    def describe_row(self, row: int) -> str:
        part = bisect.bisect_right(self._first_rows, row) - 1
        with convert_read_errors(self.columns.subject):
            return self._sources[part].describe_row(row - self._first_rows[part])

    def create_value_error(self, parameter: str, index: int, row: int, problem: str) -> Exception:
        column = self.columns.describe_column(index)
        return BadValueError(f"{self.describe_row(row)}: {parameter} ({column}) {problem}")

    @contextlib.contextmanager
    def locate_errors(self, parameter: str, index: int, *, is_batch: bool = True) -> Iterator[None]:
        """Convert an `InvalidValueError` about the column at `index`, or its current batch."""
        try:
            with convert_read_errors(f"{parameter} from {self.columns.subject}"):
                yield
        except InvalidValueError as error:
            row = error.index + (self.row_count if is_batch else 0)
            raise self.create_value_error(parameter, index, row, error.problem) from None

    def find_indices(self, columns: Mapping[str, Any]) -> dict[str, int]:
        """Resolve the columns, which are by parameter, that are not None."""
        return {
            parameter: self.columns.find_index(parameter, column)
            for parameter, column in columns.items()
            if column is not None
        }
