"""Sample link-prediction mini-batches, check them against the edge list, and time them.

A batch samples three hops around 1,024 target edges, excludes those edges in both directions, and
gathers the nodes' features. It runs on the CPU, and on a GPU with pinned features if there is one.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import statistics
import sys
import time
import zipfile
from dataclasses import dataclass
from typing import Any

import graphfeed as gf
import numpy as np
from numpy.typing import NDArray

TARGET_EDGE_COUNT, FANOUTS, FEATURE_WIDTH = 1024, [15, 10, 5], 100
IndexArray = NDArray[Any]


@dataclass
class Dataset:
    src: IndexArray
    dst: IndexArray
    graph: gf.Graph
    features: NDArray[np.float32]


def generate_edges(
    node_count: int = 200_000, edge_count: int = 2_000_000
) -> tuple[IndexArray, IndexArray]:
    """Return a heavy-tailed graph that has both directions of each edge."""
    endpoints = (np.random.default_rng(0).random((2, edge_count)) ** 2 * node_count).astype(
        np.int32
    )
    return endpoints.ravel(), endpoints[::-1].ravel()


def read_arrays(path: str) -> tuple[IndexArray, IndexArray]:
    with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        if not {"src", "dst"} <= set(arrays):
            raise ValueError(f"it needs the arrays src and dst, but contains {', '.join(arrays)}")
        src, dst = (np.atleast_1d(arrays[name].squeeze()) for name in ("src", "dst"))
    if src.size == 0:
        raise ValueError("it has no edges")
    return src, dst


def read_edges(path: str, header: bool | None) -> tuple[IndexArray, IndexArray]:
    """Read NumPy arrays, a stored dataset, or any edge list that `read_graph` takes."""
    if path.endswith((".npz", ".npy")):
        return read_arrays(path)
    is_dataset = os.path.exists(os.path.join(path, "manifest.json"))
    graph = gf.open_dataset(path).graph if is_dataset else gf.read_graph(path, header=header)
    if isinstance(graph, gf.Graph):
        src, dst = graph.to_edges()
        return src, dst
    # This program has no types, so each node type gets a range of IDs.
    offsets = dict(zip(graph.num_nodes, np.cumsum([0, *graph.num_nodes.values()]), strict=False))
    pairs = [
        (src + offsets[src_type], dst + offsets[dst_type])
        for (src_type, _, dst_type), (src, dst) in graph.to_edges().items()
    ]
    src, dst = np.concatenate(pairs, axis=1)
    return src, dst


def create_dataset(src: IndexArray, dst: IndexArray) -> Dataset:
    graph = gf.Graph.from_edges(src, dst)
    features = np.random.default_rng(1).random((graph.num_nodes, FEATURE_WIDTH), np.float32)
    return Dataset(src.astype(np.int64), dst.astype(np.int64), graph, features)


def check_condition(condition: Any, expectation: str) -> None:
    if not np.all(condition):
        sys.exit(f"batch check failed: {expectation}")


def check_batch(data: Dataset, pairs: IndexArray, batch: gf.Batch, rows: Any) -> list[IndexArray]:
    """Check a batch against the edge list, and return its arrays on the host."""
    src, dst, node_count = data.src, data.dst, data.graph.num_nodes
    nodes, seed_index, rows = (np.asarray(array) for array in (batch.nodes, batch.seed_index, rows))
    check_condition(len(np.unique(nodes)) == len(nodes), "nodes are distinct")
    check_condition(nodes[seed_index] == pairs, "nodes[seed_index] equals the pairs")
    check_condition(rows == data.features[nodes], "rows are the nodes' features")
    is_target = np.isin(
        src * node_count + dst, np.concatenate([pairs @ [node_count, 1], pairs @ [1, node_count]])
    )
    degrees = np.bincount(dst[~is_target], minlength=node_count)
    arrays = [nodes, seed_index]
    for hop, fanout in zip(batch.hops, FANOUTS, strict=True):
        indptr, indices, edge_ids = map(
            np.asarray, (hop.indptr, hop.indices, hop.original_edge_ids)
        )
        sampled_counts, frontier = np.diff(indptr), nodes[: hop.num_dst]
        check_condition(
            sampled_counts == np.minimum(degrees[frontier], fanout),
            "min(degree, fanout) edges per row",
        )
        check_condition(src[edge_ids] == nodes[indices], "sources match the edge IDs")
        check_condition(
            dst[edge_ids] == np.repeat(frontier, sampled_counts), "destinations match the edge IDs"
        )
        check_condition(len(np.unique(edge_ids)) == len(edge_ids), "edge IDs are unique")
        check_condition(~is_target[edge_ids], "target edges are absent in both directions")
        arrays += [indptr, indices, edge_ids]
    return [array.astype(np.int64) for array in arrays] + [rows]


def run_batches(data: Dataset, device: str, batch_count: int) -> str:
    """Print the medians for `device`, and return a digest of all batches."""
    graph = data.graph.to(device)
    features = data.features if device == "cpu" else gf.pin(data.features)
    rng, digest = np.random.default_rng(2), hashlib.sha256()
    measurements = []
    for batch_index in range(batch_count):
        target_edge_ids = rng.choice(
            len(data.src), min(TARGET_EDGE_COUNT, len(data.src)), replace=False
        )
        pairs = np.stack([data.src[target_edge_ids], data.dst[target_edge_ids]], axis=1)
        for _ in range(3):  # only the last repetition, with warm caches, is reported
            start_time = time.perf_counter()
            batch = graph.sample(pairs, FANOUTS, seed=batch_index, exclude_pairs=tuple(pairs.T))
            edge_count = sum(len(hop.original_edge_ids) for hop in batch.hops)
            sample_end_time = time.perf_counter()
            rows = gf.gather(features, batch.nodes)
            durations_ms = [
                (sample_end_time - start_time) * 1e3,
                (time.perf_counter() - sample_end_time) * 1e3,
            ]
        measurements.append([len(batch.nodes), edge_count, *durations_ms])
        for array in check_batch(data, pairs, batch, rows):
            digest.update(array.tobytes())
    medians = map(statistics.median, zip(*measurements, strict=True))
    print("{:<8}{:>10,.0f}{:>11,.0f}{:>12.3f}{:>12.3f}".format(device, *medians))
    return digest.hexdigest()[:16]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "graph",
        nargs="?",
        help="an edge list, a dataset or an .npz of src and dst; by default, a generated graph",
    )
    parser.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether the first row is a header"
    )
    parser.add_argument("--batches", type=int, default=5)
    args = parser.parse_args()
    if args.batches < 1:
        parser.error("--batches must be at least 1")
    try:
        edges = read_edges(args.graph, args.header) if args.graph else generate_edges()
        data = create_dataset(*edges)
    except (ImportError, OSError, ValueError, MemoryError, zipfile.BadZipFile, gf.Error) as error:
        sys.exit(f"cannot use {args.graph}: {error}")

    graph, thread_count = data.graph, gf.config.get("threads")
    print(
        f"{graph.num_nodes:,} nodes, {graph.num_edges:,} edges, {FEATURE_WIDTH} generated features"
    )
    print(f"Medians of {args.batches} batches, fanouts {FANOUTS}, {thread_count} CPU threads\n")
    print(f"{'device':<8}{'nodes':>10}{'edge_ids':>11}{'sample ms':>12}{'gather ms':>12}")
    devices = ["cpu", "cuda"] if gf.cuda_available() else ["cpu"]
    digests = {run_batches(data, device, args.batches) for device in devices}
    check_condition(len(digests) == 1, "both devices give the same bytes")
    print(f"\nEvery batch is correct on {' and '.join(devices)}, with digest {digests.pop()}.")


if __name__ == "__main__":
    main()
