"""The graphs and IDs that all backends share. Generated graphs are cached in build/graphs."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .workloads import GRAPH_SHAPES, generate_csc, generate_seed_batches

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
Array = NDArray[Any]
HUB_DEGREE = 10_000_000
#: The number of inputs that a timed loop cycles through, so that they are not in a CPU cache.
INPUT_COUNT = 32
#: After the path of a file that stores each undirected edge once, it adds the reverse edges.
SYMMETRIC_SUFFIX = "+reverse"
#: The feature width of a graph from a file.
DEFAULT_FEATURE_WIDTH = 128
VALUES_PER_CHUNK = 1 << 22


class Csc(NamedTuple):
    indptr: Array
    indices: Array

    @property
    def node_count(self) -> int:
        return len(self.indptr) - 1


def _generate_graph(name: str) -> Csc:
    if name in GRAPH_SHAPES:
        return Csc(*generate_csc(GRAPH_SHAPES[name]))
    if name == "hop":
        import graphfeed as gf

        hop = sample_outer_hop(gf.Graph(*load_graph("products")), np.asarray)
        return Csc(hop.indptr, hop.indices)
    # "hub" is arxiv with `HUB_DEGREE` additional in-edges at node 0.
    indptr, indices = generate_csc(GRAPH_SHAPES["arxiv"])
    hub_sources = np.random.default_rng(0).integers(0, len(indptr) - 1, HUB_DEGREE, np.int32)
    return Csc(
        np.concatenate([[0], indptr[1:] + HUB_DEGREE]), np.concatenate([hub_sources, indices])
    )


def sample_outer_hop(products: Any, convert: Callable[[Array], Any]) -> Any:
    """Return the outermost hop of a batch of 1,024 seeds with fanouts [10, 10, 10]."""
    batch = convert(generate_seed_batches(products.num_nodes, 1024, 1)[0])
    return products.sample(batch, [10, 10, 10], seed=0).hops[-1]


def _read_graph(name: str) -> Csc:
    with np.load(name.removesuffix(SYMMETRIC_SUFFIX)) as arrays:
        src, dst = arrays["src"], arrays["dst"]
    if name.endswith(SYMMETRIC_SUFFIX):
        src, dst = np.concatenate([src, dst]), np.concatenate([dst, src])
    degrees = np.bincount(dst, minlength=src.max() + 1)
    return Csc(
        np.concatenate([[0], np.cumsum(degrees)]),
        src[np.argsort(dst, kind="stable")].astype(np.int32),
    )


def save_generated_graph(name: str) -> list[Path]:
    """Return the files of the graph's arrays, after generating them if they are missing."""
    paths = [REPOSITORY_ROOT / "build" / "graphs" / f"{name}.{field}.npy" for field in Csc._fields]
    if not paths[-1].exists():
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        for path, array in zip(paths, _generate_graph(name), strict=True):
            np.save(temporary_path := path.with_suffix(f".{os.getpid()}.npy"), array)
            temporary_path.rename(path)
    return paths


_retained_graphs: dict[str, Csc] = {}


def retain_graphs(names: Iterable[str]) -> None:
    """Keep these graphs in memory, where `load_graph` otherwise keeps only the latest."""
    _retained_graphs.update((name, load_graph(name)) for name in names)


@functools.lru_cache(maxsize=1)
def load_graph(name: str) -> Csc:
    """Return the generated graph `name`, or read `name` as an .npz file of src and dst."""
    if name.removesuffix(SYMMETRIC_SUFFIX).endswith(".npz"):
        return _read_graph(name)
    return _retained_graphs.get(name) or Csc(*map(np.load, save_generated_graph(name)))


def fill_uniform(array: Array, seed: int) -> Array:
    """Fill a contiguous float32 array with values in [0, 1), on all cores, and return it."""
    values = array.reshape(-1)

    def fill_chunk(start: int) -> None:
        chunk = values[start : start + VALUES_PER_CHUNK]
        np.random.default_rng([seed, start]).random(dtype=np.float32, out=chunk)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(fill_chunk, range(0, len(values), VALUES_PER_CHUNK)))
    return array


def generate_uniform(shape: tuple[int, ...], seed: int) -> Array:
    return fill_uniform(np.empty(shape, np.float32), seed)


@functools.lru_cache(maxsize=1)
def generate_skewed_edges(node_count: int, edge_count: int) -> tuple[Array, Array]:
    """Return int64 sources and destinations, of which the low IDs are the most frequent."""
    ids = (np.random.default_rng(9).random((2, edge_count)) ** 2 * node_count).astype(np.int64)
    return ids[0], ids[1]


@functools.lru_cache(maxsize=1)
def _widen_graph(name: str) -> Csc:
    csc = load_graph(name)
    return Csc(csc.indptr, csc.indices.astype(np.int64))


def load_graph_as(name: str, uses_int64: bool) -> Csc:
    """Return `load_graph(name)`, with int64 or int32 indices."""
    return _widen_graph(name) if uses_int64 else load_graph(name)


def get_feature_width(name: str) -> int:
    return GRAPH_SHAPES[name].feature_width if name in GRAPH_SHAPES else DEFAULT_FEATURE_WIDTH


def generate_seeds(name: str, csc: Csc, batch_size: int) -> list[Array]:
    batches = generate_seed_batches(csc.node_count, min(batch_size, csc.node_count), INPUT_COUNT)
    if name == "hub":
        for batch in batches:
            batch[batch.argmin()] = 0
    return [batch.astype(csc.indices.dtype) for batch in batches]


def find_destinations(csc: Csc, positions: Array) -> Array:
    return np.searchsorted(csc.indptr, positions, side="right") - 1


def generate_pairs(csc: Csc, pair_count: int) -> list[Array]:
    """Return batches of shape (2, pair_count): edges, then negatives with the same sources."""
    rng, batches = np.random.default_rng(2), []
    for _ in range(INPUT_COUNT):
        edge_ids = rng.integers(0, len(csc.indices), pair_count // 2)
        dst = np.concatenate(
            [find_destinations(csc, edge_ids), rng.integers(0, csc.node_count, pair_count // 2)]
        )
        batches.append(np.stack([np.tile(csc.indices[edge_ids], 2), dst]).astype(csc.indices.dtype))
    return batches


def generate_filter_inputs(set_size: int) -> list[tuple[Array, Array]]:
    """Return pairs of an ID set and 1M queries that include about half of the set."""
    rng, inputs = np.random.default_rng(3), []
    for _ in range(8):
        ids, queries = (
            rng.integers(0, GRAPH_SHAPES["products"].edge_count, size)
            for size in (set_size, 1_000_000)
        )
        queries[rng.integers(0, len(queries), set_size // 2)] = ids[: set_size // 2]
        inputs.append((ids, queries))
    return inputs


def to_edge_list(csc: Csc) -> tuple[Array, Array]:
    return csc.indices, np.repeat(np.arange(csc.node_count, dtype=np.int32), np.diff(csc.indptr))


@functools.lru_cache(maxsize=1)
def shuffle_edge_list(name: str) -> tuple[Array, Array]:
    """Return the sources and destinations of the graph's edges, in random order."""
    src, dst = to_edge_list(load_graph(name))
    order = np.random.default_rng(4).permutation(len(src))
    return src[order], dst[order]
