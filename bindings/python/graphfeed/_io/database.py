"""The DuckDB connection of one read, and the conversion of its errors."""

from __future__ import annotations

import contextlib
import itertools
import lzma
import os
import re
import tempfile
import zlib
from collections.abc import Generator, Iterator
from typing import Any, TypeAlias

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .. import config
from ..errors import BadValueError, Error, OutOfMemoryError

#: What DuckDB raises for invalid input, directly or through an Arrow stream.
SCAN_ERRORS = (duckdb.Error, pa.ArrowException, OSError)
#: A batch has about this many values, whatever the number of columns.
VALUES_PER_BATCH = 1 << 18

#: Each batch is a list of Arrow arrays, one for each column.
Batches: TypeAlias = Generator[list[Any], None, None]


class Database:
    """Runs queries. A user's text is always a bound parameter, and never part of the SQL."""

    def __init__(self) -> None:
        settings = {
            "threads": config.get("threads"),
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            "enable_external_file_cache": False,
            "temp_directory": "",
            "arrow_large_buffer_size": True,
        }
        self._connection = duckdb.connect(config=settings)
        self._connection.execute("SET GLOBAL TimeZone = 'UTC'")
        # DuckDB would infer the type of a column of Python objects from a sample.
        self._connection.execute("SET GLOBAL pandas_analyze_sample = 1000000000000")
        self._directory: tempfile.TemporaryDirectory[str] | None = None
        self._file_numbers = itertools.count()

    def close(self) -> None:
        self._connection.close()
        if self._directory:
            self._directory.cleanup()

    def create_temporary_path(self) -> str:
        """Return the path for a new file, which `close` deletes."""
        self._directory = self._directory or tempfile.TemporaryDirectory(prefix="graphfeed-")
        return os.path.join(self._directory.name, str(next(self._file_numbers)))

    @contextlib.contextmanager
    def open_query(self, sql: str, parameters: dict[str, Any], table: Any = None) -> Iterator[Any]:
        """Yield the query's relation. `sql` may refer to `table` as `input_table`."""
        with self._connection.cursor() as cursor:
            cursor.execute("SET enable_progress_bar = false; SET streaming_buffer_size = '32MB'")
            if table is not None:
                cursor.register("input_table", table)
            yield cursor.sql(sql, params=parameters or None)

    def fetch_rows(self, sql: str, parameters: dict[str, Any]) -> list[Any]:
        with self.open_query(sql, parameters) as relation:
            return list(relation.fetchall())

    def stream_batches(self, sql: str, parameters: dict[str, Any], table: Any = None) -> Batches:
        """Yield the query's columns, in batches of consecutive rows."""
        with self.open_query(sql, parameters, table) as relation:
            batch_rows = max(VALUES_PER_BATCH // len(relation.columns), 1 << 12)
            for batch in relation.to_arrow_reader(batch_rows):
                yield batch.columns

    def compute_columns(self, expressions: str, values: Any, **parameters: Any) -> list[Any]:
        """Evaluate `expressions`, in which `value` stands for each element of `values`."""
        sql = f"SELECT {expressions} FROM input_table"
        with self.open_query(sql, parameters, pa.table({"value": values})) as relation:
            return [column.combine_chunks() for column in relation.to_arrow_table().columns]


def view_strings(strings: Any) -> list[NDArray[Any]]:
    """Return the offsets and the bytes of an Arrow array of text."""
    strings = strings.cast(pa.large_string())
    _, offsets, data = strings.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
    return [offsets, np.frombuffer(data or b"", np.uint8)]


def view_string_bytes(strings: Any) -> Any:
    """Return the concatenation of an Arrow array of text."""
    offsets, data = view_strings(strings)
    return data[offsets[0] : offsets[-1]]


@contextlib.contextmanager
def convert_read_errors(subject: str) -> Iterator[None]:
    """Raise graphfeed's errors instead of those of DuckDB, Arrow and the decompressors."""
    try:
        yield
    except Error:
        raise
    except (MemoryError, duckdb.OutOfMemoryException) as cause:
        raise OutOfMemoryError(f"cannot read {subject}: {cause}") from cause
    except (*SCAN_ERRORS, EOFError, UnicodeError, lzma.LZMAError, zlib.error) as cause:
        message = str(cause).partition("\n")[0]
        if isinstance(cause, UnicodeError) or "Invalid unicode" in str(cause):
            line = re.search(r"on Line: (\d+)", message)
            message = (
                f"{f'line {line[1]} is not UTF-8' if line else message}; "
                "pass encoding, such as 'cp1252' or 'utf-16'"
            )
        raise BadValueError(f"cannot read {subject}: {message}") from cause
