"""Times each kind of random walk against the peers that are installed.

    export PYTHONPATH=bindings/python
    .peers/dgl/bin/python -m bench.walks --graph arxiv    # DGL and torch_cluster
    .peers/pyg/bin/python -m bench.walks --graph arxiv    # pyg-lib
    python -m bench.walks --device cuda                   # also times the host's CPU
    python -m bench.walks --device cuda --peer-device cpu # for peers that are built without CUDA

The graph is made symmetric, so that no walk ends early, and its rows are sorted as the peers need.
Every library has built its indexes before the timing. DGL ends a walk where graphfeed restarts it,
so restarts have no peer.
"""

from __future__ import annotations

import argparse
import functools
import importlib.util
import time
from collections.abc import Callable
from typing import Any

import graphfeed as gf
import numpy as np
import torch

from . import data
from .allocator import restart_with_tuned_allocator

WALK_LENGTH = 40
METAPATH = ["forward", "backward"]
BIASES = {"node2vec 0.25, 4": (0.25, 4.0), "node2vec 2, 0.5": (2.0, 0.5)}
#: PinSAGE's traversals, stop probability, walks for each seed, and neighbors.
TRAVERSAL_COUNT, STOP_PROBABILITY, WALK_COUNT, NEIGHBOR_COUNT = 2, 0.5, 20, 10
#: For each kind of walk, a function of the seeds.
Walkers = dict[str, Callable[[torch.Tensor], Any]]


class Edges:
    """A symmetric edge list in CSR order, with random weights."""

    def __init__(self, graph_name: str) -> None:
        csc = data.load_graph(graph_name)
        self.node_count = csc.node_count
        src, dst = (ids.astype(np.int64) for ids in data.to_edge_list(csc))
        keys = np.concatenate([src << 32 | dst, dst << 32 | src])
        keys.sort()
        self.src, self.dst = torch.from_numpy(keys >> 32), torch.from_numpy(keys & 0xFFFFFFFF)
        self.offsets = torch.searchsorted(self.src, torch.arange(self.node_count + 1))
        self.weights = torch.rand(len(keys))

    def list_relations(self) -> dict[Any, Any]:
        pairs = self.src, self.dst
        return {("item", METAPATH[0], "user"): pairs, ("user", METAPATH[1], "item"): pairs}


def create_graphfeed_walkers(edges: Edges, device: str) -> Walkers:
    graph = gf.Graph.from_edges(edges.src, edges.dst, edges.node_count, edges.weights).to(device)
    typed_graph = gf.HeteroGraph(edges.list_relations()).to(device)
    walk = functools.partial(graph.sample_random_walks, length=WALK_LENGTH)
    return {
        "uniform": walk,
        "weighted": functools.partial(walk, weighted=True),
        **{name: functools.partial(walk, p=p, q=q) for name, (p, q) in BIASES.items()},
        "restart": functools.partial(walk, restart_probability=0.15),
        "metapath": lambda seeds: typed_graph.sample_random_walks(
            seeds, WALK_LENGTH, metapath=METAPATH
        ),
        "pinsage": functools.partial(
            typed_graph.sample_most_visited,
            count=NEIGHBOR_COUNT,
            walk_count=WALK_COUNT,
            traversal_count=TRAVERSAL_COUNT,
            stop_probability=STOP_PROBABILITY,
            metapath=METAPATH,
        ),
    }


def create_dgl_walkers(edges: Edges, device: str) -> Walkers:
    import dgl

    graph = dgl.graph((edges.src, edges.dst), num_nodes=edges.node_count).formats("csr").to(device)
    graph.edata["weight"] = edges.weights.to(device)
    typed_graph = dgl.heterograph(edges.list_relations()).to(device)
    walk = functools.partial(dgl.sampling.random_walk, graph, length=WALK_LENGTH)
    node2vec = functools.partial(dgl.sampling.node2vec_random_walk, graph, walk_length=WALK_LENGTH)
    pinsage_options = TRAVERSAL_COUNT, STOP_PROBABILITY, WALK_COUNT, NEIGHBOR_COUNT
    return {
        "uniform": walk,
        "weighted": functools.partial(walk, prob="weight"),
        **{name: functools.partial(node2vec, p=p, q=q) for name, (p, q) in BIASES.items()},
        "metapath": functools.partial(
            dgl.sampling.random_walk, typed_graph, metapath=METAPATH * (WALK_LENGTH // 2)
        ),
        "pinsage": dgl.sampling.PinSAGESampler(typed_graph, "item", "user", *pinsage_options),
    }


def create_torch_cluster_walkers(edges: Edges, device: str) -> Walkers:
    """Calls the operator, since the Python function sorts the edges in every call."""
    importlib.import_module("torch_cluster")
    csr = edges.offsets.to(device), edges.dst.to(device)

    def walk(p: float, q: float, seeds: torch.Tensor) -> Any:
        return torch.ops.torch_cluster.random_walk(*csr, seeds, WALK_LENGTH, p, q)

    biases = {"uniform": (1.0, 1.0), **BIASES}
    return {name: functools.partial(walk, p, q) for name, (p, q) in biases.items()}


def create_pyg_lib_walkers(edges: Edges, device: str) -> Walkers:
    walk = importlib.import_module("pyg_lib").sampler.random_walk
    csr = edges.offsets.to(device), edges.dst.to(device)
    return {"uniform": lambda seeds: walk(*csr, seeds, WALK_LENGTH)}


PEERS = {
    "dgl": create_dgl_walkers,
    "torch_cluster": create_torch_cluster_walkers,
    "pyg_lib": create_pyg_lib_walkers,
}


def measure_milliseconds(walk: Callable[[torch.Tensor], Any], seeds: torch.Tensor) -> float:
    """Return the median of at least two calls, on seeds that differ between calls."""
    walk(seeds[0, :8])
    seconds: list[float] = []
    for batch in seeds:
        start_time = time.perf_counter()
        walk(batch)
        if seeds.is_cuda:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start_time)
        if len(seconds) >= 2 and sum(seconds) > 0.15:
            break
    return float(np.median(seconds)) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graph", default="arxiv", help="a generated graph, or an .npz file")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peer-device", help="by default, --device")
    parser.add_argument("--seed-counts", type=int, nargs="+", default=[128, 16384])
    args = parser.parse_args()
    restart_with_tuned_allocator()
    edges = Edges(args.graph)
    backends = {"graphfeed": (create_graphfeed_walkers(edges, args.device), args.device)}
    if args.device != "cpu":
        backends["graphfeed on the CPU"] = create_graphfeed_walkers(edges, "cpu"), "cpu"
    peer_device = args.peer_device or args.device
    for name, create_walkers in PEERS.items():
        if importlib.util.find_spec(name):
            backends[name] = create_walkers(edges, peer_device), peer_device
    for seed_count in args.seed_counts:
        print(f"{args.graph}, {seed_count} seeds: milliseconds (relative to graphfeed)")
        seeds = edges.src[torch.randint(len(edges.src), (16, seed_count))]
        for kind in backends["graphfeed"][0]:
            times = {
                name: measure_milliseconds(walkers[kind], seeds.to(device))
                for name, (walkers, device) in backends.items()
                if kind in walkers
            }
            cells = [
                f"{name} {ms:.3f} ({ms / times['graphfeed']:.1f}x)" for name, ms in times.items()
            ]
            print(f"  {kind:18}", ", ".join(cells), flush=True)


if __name__ == "__main__":
    main()
