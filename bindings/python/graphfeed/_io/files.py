"""Lists the files of an input, and presents each to DuckDB in a form that it can scan."""

from __future__ import annotations

import bz2
import codecs
import glob
import gzip
import io
import lzma
import os
import re
import shutil
import urllib.parse
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from ..errors import BadValueError
from .database import Database

_READ_BYTES = 1 << 20
_PARQUET_MAGIC = b"PAR1"
_MARKER_NAME = re.compile("_SUCCESS|_(common_)?metadata|_(started|committed)_.*")
_INTEGER = re.compile("0|-?[1-9][0-9]{0,17}")
_ZIP_MAGIC = b"PK\x03\x04"
_TAR_MAGIC, _TAR_MAGIC_OFFSET = b"ustar", 257
#: By magic number: DuckDB's name of the compression, or None if it lacks it, and the decompressor.
_COMPRESSIONS: dict[bytes, tuple[str | None, Callable[[Any], Any]]] = {
    rb"\x1f\x8b": ("gzip", gzip.open),
    rb"\x28\xb5\x2f\xfd": ("zstd", lambda file: pa.CompressedInputStream(file, "zstd")),
    rb"BZh\d1AY&SY": (None, bz2.open),
    rb"\xfd7zXZ": (None, lzma.open),
}


class LocalFile(NamedTuple):
    """A regular file of UTF-8 text or Parquet."""

    #: The user's path, for error messages.
    name: str
    path: str
    is_parquet: bool
    #: DuckDB's name of it.
    compression: str

    @property
    def pattern(self) -> str:
        """The path for DuckDB, which treats every path as a glob."""
        return glob.escape(os.path.abspath(self.path))

    def open_text(self, *, newline: str | None = None) -> io.TextIOWrapper:
        """`newline` is that of `open`. Invalid UTF-8 is kept, so that DuckDB reports its line."""
        compression = None if self.compression == "none" else self.compression
        stream = pa.input_stream(os.path.abspath(self.path), compression)
        return io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape", newline)


def write_text_file(database: Database, chunks: Iterable[str]) -> LocalFile:
    """Return a temporary file."""
    path = database.create_temporary_path()
    with open(path, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.writelines(chunks)
    return LocalFile(path, path, False, "none")


def _split_digits(path: str) -> list[Any]:
    """Return the sort key that puts "part-2" before "part-10"."""
    parts = re.split(r"([0-9]+)", path)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _list_directory(path: str) -> list[str]:
    """Spark and Hadoop write markers such as _SUCCESS beside the parts."""
    names = os.listdir(path)
    if ".graphfeed.lock" in names:
        raise BadValueError(f"{path!r} is a stored dataset; open it with open_dataset")
    if "_delta_log" in names:
        raise BadValueError(f"{path!r} is a Delta table, which keeps old files; pass it as a table")
    parts = []
    for entry in (os.path.join(path, name) for name in names if name[0] not in "._"):
        if os.path.isdir(entry) and "=" not in os.path.basename(entry):
            raise BadValueError(f"{path!r} has subdirectories; pass a glob of its files")
        parts += _list_directory(entry) if os.path.isdir(entry) else [entry]
    return parts


def _expand_path(path: str) -> list[str]:
    if os.path.exists(path):
        parts = _list_directory(path) if os.path.isdir(path) else [path]
    else:
        files = [match for match in glob.glob(path, recursive=True) if not os.path.isdir(match)]
        parts = [file for file in files if not _MARKER_NAME.fullmatch(os.path.basename(file))]
    if not parts:
        raise BadValueError(f"no local file matches the path {path!r}")
    return sorted(parts, key=_split_digits)


def _decode_paths(paths: Sequence[Any]) -> list[str]:
    return [os.path.expanduser(os.fsdecode(path)) for path in paths]


def list_paths(paths: Sequence[Any]) -> list[str]:
    """Expand directories and globs. An existing file's name is never taken as a glob."""
    names = _decode_paths(paths)
    if not names or any("\0" in name for name in names):
        raise BadValueError(f"the paths are {names}; expected at least one, without NUL")
    return [match for name in names for match in _expand_path(name)]


def list_partition_values(paths: Sequence[Any], parts: list[str]) -> dict[str, Any]:
    """Return the Hive partition columns, which are directories such as "year=2024", by name.

    Each has a value for each of `parts`. DuckDB would also take them from the directories above
    `paths`, and let them replace the columns of a file.
    """
    root = os.path.commonpath(map(os.path.abspath, [*_decode_paths(paths), *parts]))
    columns: dict[str, list[Any]] = {}
    for index, part in enumerate(parts):
        for directory in os.path.relpath(part, root).split(os.sep)[:-1]:
            name, is_partition, value = map(urllib.parse.unquote, directory.partition("="))
            if is_partition:
                column = columns.setdefault(name, [None] * len(parts))
                column[index] = None if value in ("__HIVE_DEFAULT_PARTITION__", "NULL") else value
    return {
        name: pa.array(values, pa.large_string()).cast(
            pa.int64()
            if all(_INTEGER.fullmatch(value or "0") for value in values)
            else pa.large_string()
        )
        for name, values in columns.items()
    }


def _identify_contents(name: str, prefix: bytes) -> bool:
    """Return whether the file that starts with `prefix` is Parquet. Reject an archive."""
    if prefix.startswith(_ZIP_MAGIC) or prefix.startswith(_TAR_MAGIC, _TAR_MAGIC_OFFSET):
        raise BadValueError(
            f"{name!r} is an archive or a workbook; extract the edge list, or save it as CSV"
        )
    if prefix.startswith((b"ARROW1", b'{"', b"\x93NUMPY")):
        raise BadValueError(
            f"{name!r} is Feather, JSON or NumPy; load it, and pass a table or a dict of columns"
        )
    return prefix.startswith(_PARQUET_MAGIC)


def prepare_local_file(database: Database, name: str, encoding: str) -> LocalFile:
    """Return the file, or a temporary copy.

    The copy is for a pipe, for another encoding, and for a compression that DuckDB lacks.
    """
    with open(name, "rb") as file:
        matches = (item for magic, item in _COMPRESSIONS.items() if re.match(magic, file.peek()))
        compression, decompress = next(matches, ("none", lambda file: file))
        contents = file if compression == "none" else io.BufferedReader(decompress(file))
        is_parquet = _identify_contents(name, contents.peek())
        needs_decoding = not is_parquet and not codecs.lookup(encoding).name.startswith("utf-8")
        is_scannable = compression == "none" if is_parquet else compression is not None
        if is_scannable and not needs_decoding and os.path.isfile(name):
            # DuckDB misses a wrong checksum and a truncated stream, and would give other edges.
            while compression != "none" and contents.read(_READ_BYTES):
                pass
            return LocalFile(name, name, is_parquet, str(compression))
        if needs_decoding:
            text = io.TextIOWrapper(contents, encoding, newline="")
            return write_text_file(database, text)._replace(name=name)
        with open(database.create_temporary_path(), "wb") as copy:
            shutil.copyfileobj(contents, copy)
        return LocalFile(name, copy.name, is_parquet, "none")
