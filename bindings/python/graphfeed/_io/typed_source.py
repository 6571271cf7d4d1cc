"""Reads columns that have types: of a Parquet file, or of a table in memory."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet

from .._ids import to_host_array
from ..errors import BadTypeError
from .columns import ColumnSet
from .database import Database
from .declarations import Declaration
from .files import LocalFile


def _convert_to_scannable(table: Any) -> Any:
    if isinstance(table, Mapping):
        return pa.table(
            {
                str(name): to_host_array(column, repr(name))
                if hasattr(column, "device")
                else column
                for name, column in table.items()
            }
        )
    if hasattr(table, "iloc"):
        frame = table.to_frame() if table.ndim == 1 else table
        named_levels = [level for level, name in enumerate(frame.index.names) if name is not None]
        return frame.reset_index(named_levels, allow_duplicates=True) if named_levels else frame
    if hasattr(table, "collect_schema") or hasattr(table, "columns"):
        return table.arrow() if isinstance(table, duckdb.DuckDBPyRelation) else table
    if hasattr(table, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(table)
    raise BadTypeError(
        f"the input is a {type(table).__name__}; expected a path, a pandas, Polars or Arrow table, "
        "or a dict of columns such as {'src': src, 'dst': dst}"
    )


def _list_names(table: Any) -> list[str]:
    """Return the names as the user wrote them. DuckDB renames those that differ only in case."""
    if hasattr(table, "collect_schema"):
        return list(table.collect_schema())
    schema = getattr(type(table), "schema", None) and table.schema
    return list(map(str, schema.names if schema is not None else table.columns))


def _list_columns(names: list[str], schema: Any) -> list[tuple[str, str | int]]:
    """Return each column's name, and its index in the source or else its SQL.

    pandas stores its index as the last columns, or as a range in the Arrow schema. The named levels
    are put first, as in a DataFrame.
    """
    metadata = getattr(schema, "pandas_metadata", None) or {}
    columns: list[tuple[str, str | int]] = []
    for level in metadata.get("index_columns", []):
        if isinstance(level, dict) and level.get("name") is not None and level["name"] not in names:
            start, step = int(level["start"]), int(level["step"])
            columns.append((str(level["name"]), f"{start} + {step} * (row_number() OVER () - 1)"))
        elif level in names and not level.startswith("__index_level_"):
            columns.append((level, names.index(level)))
    return columns + [
        item for item in zip(names, range(len(names)), strict=True) if item not in columns
    ]


def _select_pandas_columns(frame: Any, indices: list[int]) -> Any:
    """DuckDB would examine every column, and drop the nanoseconds of those with a time zone."""
    columns = (frame.iloc[:, index].reset_index(drop=True) for index in indices)
    return sys.modules["pandas"].DataFrame(
        {
            str(position): column.dt.tz_convert(None) if hasattr(column.dtype, "tz") else column
            for position, column in enumerate(columns)
        },
        copy=False,
    )


class TypedSource:
    is_text = False
    has_header = True
    declaration = Declaration()

    def __init__(self, database: Database, file_or_table: Any) -> None:
        self._database = database
        self._table: Any = None
        self._parameters: dict[str, Any] = {}
        if isinstance(file_or_table, LocalFile):
            subject = repr(file_or_table.name)
            self._from_clause = "read_parquet($path, hive_partitioning = false)"
            self._parameters["path"] = file_or_table.pattern
            with database.open_query(f"FROM {self._from_clause}", self._parameters) as relation:
                names = relation.columns
            schema = pyarrow.parquet.read_schema(file_or_table.path)
        else:
            subject, self._from_clause = "the table", "input_table"
            self._table = _convert_to_scannable(file_or_table)
            names = _list_names(self._table)
            schema = self._table.schema if isinstance(self._table, pa.Table) else None
        columns = _list_columns(names, schema)
        self._selectors = [selector for _, selector in columns]
        self.columns = ColumnSet(subject, len(columns), [name for name, _ in columns])

    def read_batches(self, indices: list[int]) -> Iterator[list[Any]]:
        table = self._table
        if hasattr(table, "iloc"):
            table, indices = _select_pandas_columns(table, indices), list(range(len(indices)))
        selectors = (self._selectors[index] for index in indices)
        selected = ", ".join(
            f"#{item + 1}" if isinstance(item, int) else item for item in selectors
        )
        sql = f"SELECT {selected} FROM {self._from_clause}"
        return self._database.stream_batches(sql, self._parameters, table)

    def describe_row(self, row: int) -> str:
        return f"row {row} of {self.columns.subject}"

    def estimate_row_count(self) -> int | None:
        if self._table is not None:
            return len(self._table) if hasattr(self._table, "__len__") else None
        sql = f"SELECT count(*) FROM {self._from_clause}"
        return int(self._database.fetch_rows(sql, self._parameters)[0][0])
