"""GraphSAGE on a pinned graph, with the last hop's indices fetched eagerly or during a step."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

import graphfeed as gf
import torch
from graphfeed.torch import capture_step
from torch.nn import functional

from .. import data
from ..cases import Case
from ..trial import Trial, check_output, get_seeds
from ..workloads import GRAPH_SHAPES

HIDDEN_WIDTH, CLASS_COUNT, STEP_COUNT = 128, 48, 20
#: The capacity of a padded array, relative to its length in one batch.
CAPACITY_FACTOR = 1.1


@functools.lru_cache(maxsize=1)
def _generate_features(graph_name: str) -> Any:
    return torch.randn(
        GRAPH_SHAPES[graph_name].node_count, GRAPH_SHAPES[graph_name].feature_width, device="cuda"
    ).bfloat16()


def _create_train_step(features: Any, case: Case) -> Callable[[Any, Any], Any]:
    """Return a training step: bfloat16 mean aggregation, features on the GPU, and fused Adam.

    It takes the nodes, and either the hops or the padded `(indptr, indices)` of each.
    """
    hop_count, batch_size = len(case.fanouts), case.id_count
    widths = [features.shape[1], *[HIDDEN_WIDTH] * (hop_count - 1), CLASS_COUNT]
    layers = torch.nn.ModuleList(
        torch.nn.Linear(2 * in_width, out_width)
        for in_width, out_width in itertools.pairwise(widths)
    ).to(features)
    optimizer = torch.optim.Adam(layers.parameters(), fused=True)

    def aggregate_mean(hop: Any, x: Any) -> Any:
        if isinstance(hop, tuple):
            return gf.spmm(hop[0], hop[1], x, reduce="mean", padded=True)
        return hop.spmm(x, reduce="mean")

    def train_step(nodes: Any, hops: Any) -> Any:
        x = gf.gather(features, nodes)
        for layer, hop in zip(layers, reversed(hops), strict=True):
            means = aggregate_mean(hop, x)
            x = layer(torch.cat([x[: len(means)], means], 1))
            x = x if layer is layers[-1] else x.relu()
        loss = functional.cross_entropy(x[:batch_size], nodes[:batch_size].long() % CLASS_COUNT)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    return train_step


def _capture_padded_step(
    train_step: Callable[[Any, Any], Any], example: gf.Batch
) -> Callable[[Any, Any], Any]:
    """Return `train_step`, captured on buffers whose shapes follow from `example`."""

    def allocate_buffer(array: Any) -> Any:
        return array.new_zeros(int(CAPACITY_FACTOR * len(array)))

    captured_step, padded_nodes = capture_step(train_step), allocate_buffer(example.nodes)
    padded_hops = [
        (allocate_buffer(hop.indptr), allocate_buffer(hop.indices)) for hop in example.hops
    ]

    def pad_and_train(nodes: Any, hops: Any) -> Any:
        # The earlier batches' IDs remain in the padding, where they are valid and unused.
        padded_nodes[: len(nodes)] = nodes
        for hop, (indptr, indices) in zip(hops, padded_hops, strict=True):
            indptr.fill_(len(hop.indices))[: len(hop.indptr)] = hop.indptr
            indices[: len(hop.indices)] = hop.indices
        return captured_step(padded_nodes, padded_hops)

    return pad_and_train


def create_overlap_trial(
    case: Case, graph: gf.Graph, convert: Callable[[data.Array], Any]
) -> Trial:
    # With one GPU, a separate autograd thread only adds latency.
    torch.autograd.set_multithreading_enabled(False)
    train_step = _create_train_step(_generate_features(case.graph_name), case)
    is_overlapped = case.operation == "train_overlapped"
    seeds = itertools.cycle([convert(batch) for batch in get_seeds(case)])
    if case.variant == "captured":
        train_step = _capture_padded_step(train_step, graph.sample(next(seeds), case.fanouts))

    def start_batch() -> gf.Batch:
        batch = graph.sample(next(seeds), case.fanouts, fetch_indices=not is_overlapped)
        if is_overlapped:
            batch.start_fetch()
        return batch

    def run_epoch(input_index: int) -> Any:
        next_batch = start_batch()
        for step_index in range(STEP_COUNT):
            batch = next_batch.fetch_indices()
            if step_index + 1 < STEP_COUNT:
                next_batch = start_batch()
            loss = train_step(batch.nodes, batch.hops)
        return loss.item()

    def measure_step_seconds(input_index: int) -> float:
        start_time = time.perf_counter()
        run_epoch(input_index)
        return (time.perf_counter() - start_time) / STEP_COUNT

    return Trial(
        run_epoch,
        lambda loss: check_output(0 < loss < 10, "the loss is between 0 and 10"),
        lambda input_indices: list(map(measure_step_seconds, input_indices)),
    )
