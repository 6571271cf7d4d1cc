"""What the first lines of a Matrix Market or KONECT file declare about its graph."""

from __future__ import annotations

import itertools
import re
from typing import NamedTuple

from ..errors import BadValueError

_MATRIX_MARKET_BANNER = re.compile(r"%%?MatrixMarket\s+(.*)", re.IGNORECASE)
_MATRIX_KIND = re.compile(r"matrix coordinate (pattern|real|double|integer|complex) (\S+)")
_KONECT_BANNER = re.compile(r"%\s*(sym|asym|bip)\s+[\w-]+\s*")
#: The default names of the node types of a bipartite file.
_BIPARTITE_TYPES = ("source", "destination")
_MAX_NODE_COUNT = 2**31 - 1


class Declaration(NamedTuple):
    """The defaults describe a file that declares nothing."""

    #: Empty if the file has another format.
    column_names: tuple[str, ...] = ()
    #: The number of lines up to the data.
    line_count: int = 0
    is_undirected: bool = False
    node_types: tuple[str, str] | None = None
    #: Sources and destinations have the IDs from 1 to these counts, with or without edges.
    node_counts: tuple[int, int] | None = None
    edge_count: int | None = None
    #: False if the reverse of an entry has another value.
    has_symmetric_values: bool = True


def _parse_matrix_market(subject: str, kind: str, lines: list[str]) -> Declaration:
    match = _MATRIX_KIND.fullmatch(" ".join(kind.lower().split()))
    if not match or match[2] not in ("general", "symmetric", "skew-symmetric", "hermitian"):
        raise BadValueError(
            f"{subject} declares {kind!r}; expected 'matrix coordinate', a field and a symmetry"
        )
    content_lines = (item for item in enumerate(lines, 1) if item[1].lstrip()[:1] not in "%#")
    line_number, line = next(content_lines, (len(lines) + 1, ""))
    if not re.fullmatch(r"\s*([0-9]{1,19}\s+){2}[0-9]{1,19}\s*", line):
        raise BadValueError(
            f"line {line_number} of {subject} is {line!r}; "
            "expected the counts of rows, columns and entries"
        )
    row_count, column_count, edge_count = map(int, line.split())
    if max(row_count, column_count) > _MAX_NODE_COUNT:
        raise BadValueError(
            f"{subject} has the size {line!r}; the limit is {_MAX_NODE_COUNT} nodes"
        )
    return Declaration(
        column_names=("src", "dst", "weight", "imaginary"),
        line_count=line_number,
        is_undirected=match[2] != "general",
        node_types=_BIPARTITE_TYPES if row_count != column_count else None,
        node_counts=(row_count, column_count),
        edge_count=edge_count,
        has_symmetric_values=match[2] != "skew-symmetric",
    )


def parse_declaration(subject: str, lines: list[str]) -> Declaration:
    first_line = next(filter(None, map(str.strip, lines)), "")
    for line in itertools.takewhile(lambda line: line.lstrip()[:1] in "%#", lines):
        if match := _MATRIX_MARKET_BANNER.match(line.lstrip()):
            return _parse_matrix_market(subject, match[1], lines)
    if match := _KONECT_BANNER.fullmatch(first_line):
        return Declaration(
            column_names=("src", "dst", "weight", "time"),
            is_undirected=match[1] == "sym",
            node_types=_BIPARTITE_TYPES if match[1] == "bip" else None,
        )
    return Declaration()
