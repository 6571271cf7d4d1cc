"""Resolves column names and indices, and selects the default endpoint columns."""

from __future__ import annotations

import operator
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from ..errors import BadTypeError, BadValueError

_ENDPOINT_SUFFIX = r"[ _.-]?(node|vertex)?[ _.-]?(id|index|idx)?"
_SOURCE_NAME = re.compile(
    rf"(src|source|from|head|subject|origin|sender){_ENDPOINT_SUFFIX}|:start_id.*"
)
_DESTINATION_NAME = re.compile(
    rf"(dst|dest|destination|target|tgt|to|tail|object|receiver|recipient){_ENDPOINT_SUFFIX}|:end_id.*"
)
#: The names of columns that are unlikely to be endpoints.
_ATTRIBUTE_NAME = re.compile(
    r"#|(edge|row)?[ _]?(id|index|no|number)|weight|rating|value|label|type|relation|predicate"
    r"|(.*[ _]|creation)?(time(stamp)?|date(time)?|year)"
)
#: Without "y" or "col" after it, such a column is likely a row index, as R's "X" is.
_UNPAIRED_NAME = re.compile("x (?!y$)|rows? (?!col)")
_PARTITION_NAME = re.compile(
    rf"{_ATTRIBUTE_NAME.pattern}|month|week|day|hour|dt|ds|split|part(ition)?|shard|bucket"
)
#: The names that pandas and readr give to a row index that was written and read again.
_ROW_INDEX_NAME = re.compile(r"|unnamed: \d+|__index_level_\d+__|\.\.\.\d+")


def normalize_name(name: str) -> str:
    return name.strip().casefold()


def find_endpoint_names(names: Sequence[str]) -> tuple[list[int], list[int]]:
    """Return the indices of the names that denote a source, and of those for a destination."""
    names = [normalize_name(name).lstrip("#% ") for name in names]
    sources, destinations = (
        [index for index, name in enumerate(names) if pattern.fullmatch(name)]
        for pattern in (_SOURCE_NAME, _DESTINATION_NAME)
    )
    return sources, destinations


def has_endpoint_names(names: Sequence[str]) -> bool:
    return all(find_endpoint_names(names))


class ColumnSet(NamedTuple):
    """The columns of one file or table."""

    #: The file or the table, for error messages.
    subject: str
    column_count: int
    #: None without a header.
    names: Sequence[str] | None
    empty_indices: Collection[int] = ()
    #: The number of columns at the end that are names of directories.
    partition_count: int = 0

    def add_partition_columns(self, partition_names: Collection[str]) -> ColumnSet:
        """A file's own column takes precedence."""
        names = self.names or [*map(str, range(self.column_count))]
        known_names = set(map(normalize_name, names))
        added = [name for name in partition_names if normalize_name(name) not in known_names]
        if not added:
            return self
        names = [*names, *added]
        return self._replace(column_count=len(names), names=names, partition_count=len(added))

    def describe_column(self, index: int) -> str:
        return f"column {self.names[index]!r}" if self.names else f"column {index}"

    def find_index(self, parameter: str, column: Any) -> int:
        """Resolve `column`, the value of the argument `parameter`."""
        if isinstance(column, str):
            return self._find_name(parameter, column)
        if (
            isinstance(column, bool)
            or not hasattr(column, "__index__")
            or getattr(column, "ndim", 0) > 0
        ):
            raise BadTypeError(
                f"{parameter} is a {type(column).__name__}; it must be a column's name or index"
            )
        index = operator.index(column)
        if not -self.column_count <= index < self.column_count:
            raise BadValueError(
                f"{parameter} is {index}, but {self.subject} has {self.column_count} columns, "
                "numbered from 0"
            )
        return index % self.column_count

    def _find_name(self, parameter: str, name: str) -> int:
        if self.names is None:
            raise BadValueError(
                f"{parameter} is {name!r}, but no header of {self.subject} has that name; "
                "pass an index from 0"
            )
        matches = [index for index, other in enumerate(self.names) if other == name] or [
            index
            for index, other in enumerate(self.names)
            if normalize_name(other) == normalize_name(name)
        ]
        if len(matches) > 1:
            raise BadValueError(
                f"{parameter} is {name!r}, the name of the columns {matches} of {self.subject}; "
                "pass an index"
            )
        if not matches:
            raise BadValueError(
                f"{parameter} is {name!r}, but the columns of {self.subject} are {list(self.names)}"
            )
        return matches[0]

    def list_data_indices(self) -> list[int]:
        """Return the columns that are neither empty nor a row index."""
        return [
            index
            for index in range(self.column_count)
            if index not in self.empty_indices
            and not (self.names and _ROW_INDEX_NAME.fullmatch(normalize_name(self.names[index])))
        ]

    def add_default_endpoints(self, indices: dict[str, int]) -> dict[str, int]:
        """Return `indices`, which are by parameter, with "src" and "dst" as its first keys."""
        free_indices = [
            index for index in self.list_data_indices() if index not in indices.values()
        ]
        parameters = [parameter for parameter in ("src", "dst") if parameter not in indices]
        if len(free_indices) < len(parameters):
            raise BadValueError(
                f"{self.subject} has no column for {parameters[-1]}; an edge list needs two "
                "columns of IDs. If its fields are split wrongly, pass separator"
            )
        names = self.names or [""] * self.column_count
        named_indices = dict(zip(("src", "dst"), find_endpoint_names(names), strict=True))
        matches = [
            [index for index in named_indices[parameter] if index in free_indices]
            for parameter in parameters
        ]
        defaults = free_indices[: len(parameters)]
        if all(matches):
            has_rivals = any(len(candidates) > 1 for candidates in matches)
            first_indices, defaults = defaults, [candidates[0] for candidates in matches]
            is_ambiguous = has_rivals and sorted(defaults) != first_indices
        else:
            is_ambiguous = self.column_count > 2 and any(
                _ATTRIBUTE_NAME.fullmatch(normalize_name(names[index])) for index in defaults
            )
            first_names = " ".join(normalize_name(names[index]) for index in free_indices[:2])
            is_ambiguous |= len(free_indices) > 2 and bool(_UNPAIRED_NAME.match(first_names))
            # Before the table was partitioned, such a column may have been one of its first two.
            is_ambiguous |= any(
                not _PARTITION_NAME.fullmatch(normalize_name(names[index]))
                for index in free_indices
                if index >= self.column_count - self.partition_count
            )
        if is_ambiguous:
            raise BadValueError(
                f"{self.subject} has the columns {list(names)}, so the endpoints are ambiguous; "
                "pass src and dst"
            )
        return {"src": 0, "dst": 0} | indices | dict(zip(parameters, defaults, strict=True))
