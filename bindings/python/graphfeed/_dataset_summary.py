"""Formats the report of `graphfeed info`."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._edge_list import export_edge_field
from .dataset import Dataset

_MAX_LISTED_RELATIONS = 50
_EDGES_PER_COUNT = 1 << 24


def _format_size(size_bytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size_bytes < 1000:
            return f"{size_bytes:.{0 if unit == 'B' else 1}f} {unit}"
        size_bytes /= 1000
    return f"{size_bytes:.1f} TB"


def _format_table(rows: list[list[str]], left_aligned_count: int = 1) -> str:
    """The first row is the header. Columns after the first `left_aligned_count` align right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if index < left_aligned_count else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def _count_occurrences(nodes: NDArray[Any], node_count: int) -> NDArray[np.int64]:
    # `bincount` converts its input to int64, so slices bound the memory.
    counts, step = np.zeros(node_count, np.int64), max(_EDGES_PER_COUNT, node_count)
    for start in range(0, len(nodes), step):
        counts += np.bincount(nodes[start : start + step], minlength=node_count)
    return counts


def _iterate_degrees(graph: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    if isinstance(graph.num_nodes, int):
        yield "in", np.diff(graph.indptr)
        yield "out", _count_occurrences(graph.indices, graph.num_nodes)
        return
    relations = list(export_edge_field(graph, "edges").items())[:_MAX_LISTED_RELATIONS]
    for relation, (src, dst) in relations:
        yield f"{':'.join(relation)} in", _count_occurrences(dst, graph.num_nodes[relation[2]])
        yield f"{':'.join(relation)} out", _count_occurrences(src, graph.num_nodes[relation[0]])


def _format_degrees(graph: Any) -> str:
    rows = [["degree", "min", "median", "mean", "max", "zeros"]]
    for name, degrees in _iterate_degrees(graph):
        if len(degrees):
            averages = f"{np.median(degrees):,.1f}", f"{degrees.mean():,.1f}"
            zero_count = np.count_nonzero(degrees == 0)
            rows.append(
                [name, f"{degrees.min():,}", *averages, f"{degrees.max():,}", f"{zero_count:,}"]
            )
    return _format_table(rows)


def _format_counts(graph: Any) -> list[str]:
    if isinstance(graph.num_nodes, int):
        return [f"{graph.num_nodes:,} nodes, {graph.num_edges:,} edges"]
    node_counts, edge_counts = graph.num_nodes, graph.num_edges
    relation_rows = [[":".join(name), f"{count:,}"] for name, count in edge_counts.items()]
    if len(relation_rows) > _MAX_LISTED_RELATIONS:
        omitted_count = len(relation_rows) - _MAX_LISTED_RELATIONS
        relation_rows[_MAX_LISTED_RELATIONS:] = [[f"and {omitted_count:,} more", ""]]
    return [
        f"{sum(node_counts.values()):,} nodes, {sum(edge_counts.values()):,} edges",
        _format_table(
            [["node type", "nodes"], *([name, f"{count:,}"] for name, count in node_counts.items())]
        ),
        _format_table([["relation", "edges"], *relation_rows]),
    ]


def _iterate_arrays(manifest: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the manifest's entry of each array."""

    def format_keys(entry: dict[str, Any]) -> str:
        return "".join(
            f"[{entry[key]!r}]" for key in ("name", "type") if entry.get(key) is not None
        )

    groups = [("", manifest["graph"])]
    groups += [(f"id_map{format_keys(entry)}.", entry) for entry in manifest.get("id_maps", [])]
    for prefix, group in groups:
        for name, entry in group.items():
            if isinstance(entry, dict) and "file" in entry:
                yield prefix + name, entry
    for table in manifest.get("tables", []):
        entry = table["data"]
        if quantization := table.get("quantization"):
            shape = [entry["shape"][0], *quantization["row_shape"]]
            entry = entry | {"dtype": f"quantized {quantization['format']}", "shape": shape}
        yield table["role"] + format_keys(table), entry


def format_summary(dataset: Dataset) -> str:
    manifest = json.loads(dataset._manifest)
    rows, total_bytes = [["array", "dtype", "shape", "size"]], 0
    for name, entry in _iterate_arrays(manifest):
        size_bytes = os.path.getsize(os.path.join(dataset.path, entry["file"]))
        rows.append([name, entry["dtype"], str(tuple(entry["shape"])), _format_size(size_bytes)])
        total_bytes += size_bytes
    rows.append(["total", "", "", _format_size(total_bytes)])
    totals, *count_tables = _format_counts(dataset.graph)
    title = f"{dataset.path}: {totals}, format version {manifest['version']}"
    return "\n\n".join(
        [title, *count_tables, _format_degrees(dataset.graph), _format_table(rows, 3)]
    )
