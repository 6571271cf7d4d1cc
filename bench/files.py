"""Times reading an edge list and opening a stored dataset, against pandas, Polars and PyG.

Run it as `python -m bench.files read` or `python -m bench.files open`, with an interpreter that
has torch, PyG, pyg-lib, pandas, Polars and `graphfeed[io]`. Each run is a fork of a process that
has imported all of them. The files are cached in build/files, and are in the page cache.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import graphfeed as gf
import graphfeed._io.graph_builder  # `read_graph` would import it inside the timed call.
import numpy as np
import pandas as pd
import polars as pl
import torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.sampler.utils import to_csc

from . import data
from .workloads import GRAPH_SHAPES

DIRECTORY = data.REPOSITORY_ROOT / "build" / "files"
EDGES_PER_NODE = 20
FANOUTS, BATCH_SIZE = [10, 10, 10], 1024
#: By kind of ID, the SQL that converts the dense `node` to an ID. "sparse" IDs have 44 bits.
ID_EXPRESSIONS = {
    "dense": "node",
    "sparse": "(hash(node) >> 20)::BIGINT",
    "string": "printf('user_%x', hash(node) >> 20)",
}

#: Returns a value that all backends of a case must agree on.
Backend = Callable[[], Any]


class Measurement(NamedTuple):
    seconds: float
    peak_bytes: int
    result: Any


def run_in_child(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *args).result()


def read_memory_bytes(field: str) -> int:
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)


def measure_backend(backend: Backend) -> Measurement:
    initial_bytes, start_time = read_memory_bytes("VmRSS"), time.perf_counter()
    result = backend()
    seconds = time.perf_counter() - start_time
    return Measurement(seconds, read_memory_bytes("VmHWM") - initial_bytes, result)


def compare_backends(title: str, backends: Mapping[str, Backend], round_count: int) -> None:
    """Print each backend's median and range, from alternating rounds."""
    rounds = [
        [run_in_child(measure_backend, backend) for backend in backends.values()]
        for _ in range(round_count)
    ]
    if len(results := {measurement.result for measurement in rounds[0]}) > 1:
        raise AssertionError(f"the backends of {title} disagree: {results}")
    for name, measurements in zip(backends, zip(*rounds, strict=True), strict=True):
        seconds = [measurement.seconds for measurement in measurements]
        peak_bytes = max(measurement.peak_bytes for measurement in measurements)
        print(
            f"{title:<28}{name:<26}{statistics.median(seconds):8.3f} s "
            f"({min(seconds):.3f} to {max(seconds):.3f}){peak_bytes / 1e9:7.2f} GB",
            flush=True,
        )


def load_page_cache(paths: Iterable[Path]) -> None:
    for path in paths:
        with path.open("rb") as file:
            while file.read(1 << 24):
                pass


def write_edge_file(path: Path, edge_count: int, id_kind: str) -> None:
    """Write edges in random order, with skewed degrees."""
    node_count = max(edge_count // EDGES_PER_NODE, 1)
    macros = f"""
        CREATE MACRO to_node(bits) AS floor(pow(bits / 2 ** 64, 2) * {node_count})::BIGINT;
        CREATE MACRO to_id(node) AS {ID_EXPRESSIONS[id_kind]};"""
    edges = (
        duckdb.connect()
        .execute(macros)
        .sql(
            "SELECT to_id(to_node(hash(2 * i))) AS src, to_id(to_node(hash(2 * i + 1))) AS dst "
            f"FROM range({edge_count}) AS edges(i)"
        )
    )
    temporary_path = path.with_suffix(".tmp")
    (edges.write_csv if path.suffix == ".csv" else edges.write_parquet)(str(temporary_path))
    temporary_path.rename(path)


def summarize_csc(indptr: Any) -> tuple[int, int, int]:
    """Return the node count, the edge count and the largest in-degree."""
    return len(indptr) - 1, int(indptr[-1]), int(np.diff(indptr).max())


def read_with_graphfeed(path: Path) -> Any:
    return summarize_csc(gf.read_graph(path).indptr)


def convert_with_pyg(codes: Any, node_count: int) -> Any:
    edge_index = torch.from_numpy(codes.astype(np.int64, copy=False)).view(2, -1)
    return summarize_csc(to_csc(Data(edge_index=edge_index, num_nodes=node_count))[0].numpy())


def read_with_pandas(path: Path) -> Any:
    frame = pd.read_csv(path, engine="pyarrow") if path.suffix == ".csv" else pd.read_parquet(path)
    codes, ids = pd.factorize(pd.concat([frame["src"], frame["dst"]], ignore_index=True))
    del frame
    return convert_with_pyg(codes, len(ids))


def read_with_polars(path: Path) -> Any:
    frame = pl.read_csv(path) if path.suffix == ".csv" else pl.read_parquet(path)
    endpoints = pl.concat([frame["src"], frame["dst"]])
    del frame
    if endpoints.dtype == pl.String:
        codes = endpoints.cast(pl.Categorical).to_physical().to_numpy()
    else:
        codes, _ = pd.factorize(endpoints.to_numpy())
    del endpoints
    return convert_with_pyg(codes, int(codes.max()) + 1)


def scan_with_duckdb(path: Path) -> None:
    """The lower bound for any reader on DuckDB: it parses both columns, and returns no row."""
    duckdb.connect().execute(
        "SELECT count(src), count(dst) FROM read_csv($path, all_varchar = true)",
        {"path": str(path)},
    ).fetchall()


READERS = {"graphfeed": read_with_graphfeed, "pandas": read_with_pandas, "polars": read_with_polars}


def benchmark_reading(args: argparse.Namespace) -> None:
    for edge_count, id_kind, suffix in itertools.product(args.edges, args.ids, args.formats):
        path = DIRECTORY / f"{id_kind}-{edge_count}.{suffix}"
        if not path.exists():
            run_in_child(write_edge_file, path, edge_count, id_kind)
        load_page_cache([path])
        backends = {name: functools.partial(READERS[name], path) for name in args.backends}
        compare_backends(path.name, backends, args.rounds)
        if args.floor and suffix == "csv":
            backends = {"DuckDB's scan alone": functools.partial(scan_with_duckdb, path)}
            compare_backends(path.name, backends, args.rounds)


def write_stored_graphs(directory: Path, graph_name: str) -> None:
    directory.mkdir(exist_ok=True)
    src, dst = data.shuffle_edge_list(graph_name)
    shape = GRAPH_SHAPES[graph_name]
    x = np.random.default_rng(0).random((shape.node_count, shape.feature_width), np.float32)
    graph = gf.Graph.from_edges(src, dst, shape.node_count)
    for name, edges in [
        ("unsorted", (src, dst)),
        ("sorted", data.to_edge_list(data.load_graph(graph_name))),
    ]:
        edge_index = torch.from_numpy(np.stack(edges, dtype=np.int64))
        torch.save(Data(x=torch.from_numpy(x), edge_index=edge_index), directory / f"{name}.pt")
    gf.save_dataset(directory / "dataset", graph, {"x": x})


def open_with_graphfeed(directory: Path) -> Any:
    dataset = gf.open_dataset(directory / "dataset")
    seeds = np.arange(dataset.graph.num_nodes)
    loader = gf.NodeLoader(
        dataset.graph,
        seeds,
        FANOUTS,
        batch_size=BATCH_SIZE,
        features=dataset.features,
        expand="new",
    )
    batch = next(iter(loader))
    return len(batch.seed_index), batch.features["x"].shape[1]


def open_with_pyg(directory: Path, is_sorted: bool) -> Any:
    path = directory / ("sorted.pt" if is_sorted else "unsorted.pt")
    graph = torch.load(path, weights_only=False, mmap=is_sorted)
    loader = NeighborLoader(
        graph, FANOUTS, batch_size=BATCH_SIZE, shuffle=True, is_sorted=is_sorted
    )
    batch = next(iter(loader))
    return batch.batch_size, batch.x.shape[1]


def benchmark_opening(args: argparse.Namespace) -> None:
    directory = DIRECTORY / args.graph
    if not (directory / "dataset" / "manifest.json").exists():
        run_in_child(write_stored_graphs, directory, args.graph)
    load_page_cache(directory.rglob("*.*"))
    backends = {
        "graphfeed": functools.partial(open_with_graphfeed, directory),
        "PyG": functools.partial(open_with_pyg, directory, False),
        "PyG, presorted and mapped": functools.partial(open_with_pyg, directory, True),
    }
    compare_backends(f"{args.graph} to first batch", backends, args.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operation", choices=["read", "open"])
    parser.add_argument("--edges", type=int, nargs="+", default=[5_000_000, 50_000_000])
    parser.add_argument("--ids", nargs="+", choices=ID_EXPRESSIONS, default=list(ID_EXPRESSIONS))
    parser.add_argument(
        "--formats", nargs="+", choices=["csv", "parquet"], default=["csv", "parquet"]
    )
    parser.add_argument("--backends", nargs="*", choices=READERS, default=list(READERS))
    parser.add_argument("--floor", action="store_true", help="also time DuckDB's CSV scan alone")
    parser.add_argument("--graph", choices=GRAPH_SHAPES, default="products")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    DIRECTORY.mkdir(parents=True, exist_ok=True)
    (benchmark_reading if args.operation == "read" else benchmark_opening)(args)


if __name__ == "__main__":
    main()
