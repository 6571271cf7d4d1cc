"""The options that describe a text file, and the types that name a table and its columns."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias

from .errors import BadValueError


class SupportsColumns(Protocol):
    """A pandas, Polars or Arrow table, described without importing those packages."""

    @property
    def columns(self) -> Any: ...


class SupportsArrowStream(Protocol):
    """Any producer of Arrow record batches."""

    def __arrow_c_stream__(self) -> object: ...


PathInput: TypeAlias = str | os.PathLike[str]
#: A file, a glob, a directory or a list of parts; or a table, or a dict of columns.
TableInput: TypeAlias = (
    PathInput | Sequence[PathInput] | SupportsColumns | SupportsArrowStream | Mapping[str, Any]
)
#: A column's name, in any letter case, or its index from 0.
Column: TypeAlias = str | int


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextFormat:
    """How a text file is written. None means that the file's first rows decide.

    Args:
        header: Whether the first row holds the column names.
        separator: The text between fields. " " stands for any run of spaces and tabs.
        quote: The character that encloses a field, or "" for none.
        escape: The character before a quote inside a quoted field, such as Spark's backslash. By
            default, it is another quote.
        comment: The text that starts a comment line, or "" for none. By default, it is "#" or "%".
        skip_rows: The number of lines to skip at the start of each file.
        encoding: The name of a Python codec, such as "utf-16" or "cp1252".
        decimal: The decimal mark, "." or ",". The other one may then separate thousands.

    Raises:
        BadValueError: An option has an invalid value.
    """

    header: bool | None = None
    separator: str | None = None
    quote: str = '"'
    escape: str | None = None
    comment: str | None = None
    skip_rows: int = 0
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None

    def __post_init__(self) -> None:
        separator, quote, skip_rows = self.separator, self.quote, self.skip_rows
        rules = {
            "header": (isinstance(self.header, bool | None), "True, False or None"),
            "quote": (_is_line_text(quote, 0, 1) and quote.isascii(), "one ASCII character, or ''"),
            "separator": (
                separator is None or (_is_line_text(separator, 1, 4) and separator != quote),
                "1 to 4 characters, other than the quote or a line break",
            ),
            "escape": (self.escape in (None, "\\", quote), "a backslash, the quote or None"),
            "comment": (self.comment is None or _is_line_text(self.comment, 0, 80), "a short text"),
            "skip_rows": (type(skip_rows) is int and 0 <= skip_rows < 2**31, "a count of lines"),
            "encoding": (_is_text_encoding(self.encoding), "the name of a text encoding"),
            "decimal": (self.decimal in (".", ",", None), "'.', ',' or None"),
        }
        for name, (is_valid, expected) in rules.items():
            if not is_valid:
                raise BadValueError(f"{name} is {getattr(self, name)!r}; it must be {expected}")


def _is_line_text(value: Any, min_length: int, max_length: int) -> bool:
    is_text = isinstance(value, str) and not set(value) & set("\0\r\n")
    return is_text and min_length <= len(value) <= max_length


def _is_text_encoding(name: Any) -> bool:
    try:
        "text".encode(name)
    except (LookupError, TypeError, ValueError):
        return False
    return True
