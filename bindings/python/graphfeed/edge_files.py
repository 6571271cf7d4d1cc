"""Builds a graph from a file or a table of edges, whose node IDs may be of any type."""

from __future__ import annotations

from typing import Any, Literal

from ._extras import require_io_extra
from .text_format import Column, TableInput, TextFormat
from .typing import ArrayLike, ByType, Relation


def read_graph(
    path_or_table: TableInput,
    src: Column | None = None,
    dst: Column | None = None,
    weights: Column | None = None,
    times: Column | None = None,
    *,
    relation: Column | None = None,
    src_type: str | None = None,
    dst_type: str | None = None,
    undirected: bool | None = None,
    reverse: ByType[Relation | str] | None = None,
    nodes: ArrayLike | ByType[ArrayLike] | None = None,
    string_ids: bool = False,
    time_format: str | None = None,
    time_unit: Literal["s", "ms", "us", "ns"] = "us",
    time_scale: int = 1,
    header: bool | None = None,
    separator: str | None = None,
    quote: str = '"',
    escape: str | None = None,
    comment: str | None = None,
    skip_rows: int = 0,
    encoding: str = "utf-8",
    decimal: Literal[".", ","] | None = None,
    progress: bool = False,
) -> Any:
    """Read an edge list, as in `read_graph("edges.csv")`. It needs the extra `graphfeed[io]`.

    Nodes are numbered in ascending order of their IDs, and `graph.id_map` converts between the
    two. Row `i` is the edge with ID `i`. A column is given by name, in any letter case, or by
    index from 0.

    Args:
        path_or_table: A text, Parquet, Matrix Market or KONECT file, which may be compressed; a
            glob, a directory or a list of parts; a pandas, Polars or Arrow table; or a dict of
            columns.
        src, dst: The columns of the endpoints. By default, those with names such as "source" and
            "target", or else the first two that no other option names.
        weights: The column of sampling weights.
        times: The column of edge times: whole numbers, or dates. A date without a zone is in UTC.
        relation: The column of relation names. It gives a `HeteroGraph`.
        src_type, dst_type: The node types of the endpoints. Each type has its own IDs. They give a
            `HeteroGraph`.
        undirected: Adds each edge's reverse after all rows. Between two node types, the reverses
            form the relation "rev_" + name. By default, it is what a Matrix Market or KONECT file
            declares, and otherwise False.
        reverse: As in `HeteroGraph`, for a directed graph with types.
        nodes: Further IDs, of nodes that may have no edge; a dict by type if there are two types.
        string_ids: Keeps the IDs as strings even if all of them are whole numbers.
        time_format: The `strptime` format of the dates, such as "%d/%m/%Y"; "excel" for a
            spreadsheet's day numbers; or "number" for numbers that only look like dates.
        time_unit: The unit, counted from 1970, that dates are converted to. Numbers are taken to
            be in that unit already.
        time_scale: The factor that makes numeric times whole, such as 1000 for 12.345 seconds.
        header, separator, quote, escape, comment, skip_rows, encoding, decimal: As in
            `TextFormat`.
        progress: Shows a progress bar on stderr.

    Returns:
        A `Graph`, whose `id_map` is an `IdMap`; or a `HeteroGraph`, with a dict of them by node
        type.

    Raises:
        BadValueError: The input cannot be read; a value is missing or malformed, in the row that
            the message names; or the file is ambiguous, and the message names the option to set.
        BadTypeError: An argument or a column has an invalid type.
        ModuleNotFoundError: The extra is not installed.
    """
    require_io_extra("read_graph")
    # Deferred, because they import DuckDB.
    from ._io.edges import EdgeOptions, read_edges
    from ._io.graph_builder import build_graph
    from ._io.times import TimeOptions

    text_format = TextFormat(
        header=header,
        separator=separator,
        quote=quote,
        escape=escape,
        comment=comment,
        skip_rows=skip_rows,
        encoding=encoding,
        decimal=decimal,
    )
    options = EdgeOptions(
        columns={"src": src, "dst": dst, "weights": weights, "times": times, "relation": relation},
        node_types=(src_type, dst_type),
        undirected=undirected,
        nodes=nodes,
        string_ids=string_ids,
        time_options=TimeOptions(time_format, time_unit, time_scale),
        progress=progress,
    )
    return build_graph(read_edges(path_or_table, options, text_format), reverse)
