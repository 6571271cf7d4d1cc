"""Time SDDMM, the edge softmax and fused attention against PyG, forward plus backward.

python -m bench.attention --device cuda --graphs products:1024 arxiv cora.npz
"""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import graphfeed as gf
import torch
from torch import Tensor
from torch_geometric.utils import scatter, softmax

from . import data
from .allocator import restart_with_tuned_allocator
from .trial import time_runs

FANOUTS = [10, 10, 10]
#: torch's aligned arrays make the heap grow, with page faults, for this many calls.
WARM_UP_CALL_COUNT = 8


class Workload(NamedTuple):
    #: A graph or a hop.
    edges: Any
    source_count: int
    #: For PyG, as int64.
    indptr: Tensor
    sources: Tensor
    destinations: Tensor


class Comparison(NamedTuple):
    input_shapes: list[tuple[int, ...]]
    run_graphfeed: Callable[..., Tensor]
    #: PyG's implementations, of which the fastest counts.
    peers: list[Callable[..., Tensor]]


def load_workload(name: str, device: str) -> Workload:
    """`name` is a graph, or `graph:batch_size` for the outer hop of a batch."""
    graph_name, _, batch_size = name.partition(":")
    arrays = [torch.as_tensor(array, device=device) for array in data.load_graph(graph_name)]
    edges = gf.Graph(*arrays)
    source_count = edges.num_nodes
    if batch_size:
        seeds = torch.randperm(source_count, device=device)[: int(batch_size)]
        edges = edges.sample(seeds, FANOUTS).hops[-1]
        arrays, source_count = [edges.indptr, edges.indices], edges.num_src
    indptr, sources = (array.long() for array in arrays)
    return Workload(edges, source_count, indptr, sources, torch.repeat_interleave(indptr.diff()))


def create_comparisons(workload: Workload, heads: int, width: int) -> dict[str, Comparison]:
    edges, source_count, indptr, sources, destinations = workload
    row_count = len(indptr) - 1

    def multiply_endpoints(source_rows: Tensor, destination_rows: Tensor) -> Tensor:
        products = source_rows.index_select(0, sources) * destination_rows.index_select(
            0, destinations
        )
        return products.sum(-1)

    softmax_variants = [
        lambda scores: softmax(scores, destinations, num_nodes=row_count),
        lambda scores: softmax(scores, ptr=indptr),
    ]

    def create_attention(normalize: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
        """Return the message passing of `GATConv`."""

        def attend(x: Tensor, source_scores: Tensor, destination_scores: Tensor) -> Tensor:
            scores = source_scores.index_select(0, sources)
            scores = scores + destination_scores.index_select(0, destinations)
            weights = normalize(torch.nn.functional.leaky_relu(scores, 0.2))
            messages = weights[..., None] * x.index_select(0, sources)
            return scatter(messages, destinations, dim_size=row_count)

        return attend

    feature_shape = source_count, heads, width
    return {
        "compute_sddmm": Comparison(
            [feature_shape, (row_count, heads, width)], edges.compute_sddmm, [multiply_endpoints]
        ),
        "compute_edge_softmax": Comparison(
            [(len(sources), heads)], edges.compute_edge_softmax, softmax_variants
        ),
        "aggregate_with_attention": Comparison(
            [feature_shape, (source_count, heads), (row_count, heads)],
            edges.aggregate_with_attention,
            list(map(create_attention, softmax_variants)),
        ),
    }


def time_comparison(comparison: Comparison, arguments: argparse.Namespace) -> list[list[float]]:
    """Return the seconds of graphfeed's runs, and those of the fastest peer."""
    options = {"device": arguments.device, "dtype": getattr(torch, arguments.dtype)}
    inputs = [
        torch.randn(shape, requires_grad=True, **options) for shape in comparison.input_shapes
    ]
    grad = torch.randn_like(comparison.run_graphfeed(*inputs))

    def create_run(function: Callable[..., Tensor]) -> Callable[[int], Any]:
        return lambda _: torch.autograd.grad(function(*inputs), inputs, grad)

    peers = comparison.peers + [torch.compile(comparison.peers[0])] * arguments.compile
    runs = list(map(create_run, [comparison.run_graphfeed, *peers]))
    expected = runs[0](0)
    tolerance = 1e-4 if arguments.dtype == "float32" else 0.1
    for run in runs[1:]:
        for actual, gradient in zip(run(0), expected, strict=True):
            assert (actual - gradient).norm() <= tolerance * gradient.norm(), "the gradients differ"
    del expected
    synchronize = torch.cuda.synchronize if arguments.device == "cuda" else lambda: None
    for run in runs:
        time_runs(run, synchronize, range(WARM_UP_CALL_COUNT))
    seconds: list[list[float]] = [[] for _ in runs]
    for _ in range(arguments.rounds):
        for run, run_seconds in zip(runs, seconds, strict=True):
            run_seconds += time_runs(run, synchronize, range(1))
    return [seconds[0], min(seconds[1:], key=statistics.median)]


def format_milliseconds(seconds: list[float]) -> str:
    low, median, high = (
        1000 * value for value in statistics.quantiles(seconds, method="inclusive")
    )
    return f"{median:.4g} ({low:.4g} to {high:.4g})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--graphs", nargs="+", default=["products:64", "products:1024", "arxiv"])
    parser.add_argument("--heads", type=int, default=4)
    parser.add_argument("--width", type=int, default=64, help="the features of one head")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--compile", action="store_true", help="also time PyG under torch.compile")
    arguments = parser.parse_args()
    restart_with_tuned_allocator()
    print("| Graph | Edges | Operation | graphfeed, ms | PyG, ms | Ratio |\n" + "| --- " * 6 + "|")
    for name in arguments.graphs:
        workload = load_workload(name, arguments.device)
        comparisons = create_comparisons(workload, arguments.heads, arguments.width)
        for operation, comparison in comparisons.items():
            seconds, peer_seconds = time_comparison(comparison, arguments)
            ratio = statistics.median(peer_seconds) / statistics.median(seconds)
            cells = name, f"{len(workload.sources):,}", f"`{operation}`"
            times = map(format_milliseconds, (seconds, peer_seconds))
            print("|", " | ".join([*cells, *times, f"{ratio:.1f}x"]), "|", flush=True)


if __name__ == "__main__":
    main()
