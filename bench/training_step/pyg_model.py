"""PyG's layers on one bipartite graph per hop, so that each computes only the rows it needs."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch.nn import functional
from torch_geometric.nn import GAT, GraphSAGE
from torch_geometric.utils import add_self_loops, remove_self_loops

from . import workload
from .workload import HEAD_COUNT, HIDDEN_WIDTH, StepCase


class PeerBatch(NamedTuple):
    x: Any
    #: The edges and the destination count of each hop, outermost first.
    hops: list[tuple[Any, int]]
    #: The labels, or the local IDs of the sources, destinations and negatives.
    targets: Any


def create_pyg_model(case: StepCase, in_width: int, device: str) -> Any:
    sizes = in_width, HIDDEN_WIDTH, 3, case.output_width
    return (GAT(*sizes, heads=HEAD_COUNT) if case.model == "gat" else GraphSAGE(*sizes)).to(device)


def create_peer_step(
    case: StepCase, in_width: int, device: str, *, is_compiled: bool = False
) -> Any:
    model = create_pyg_model(case, in_width, device)

    def compute_loss(batch: PeerBatch) -> Any:
        x = batch.x
        for index, (edges, dst_count) in enumerate(batch.hops):
            x = x.relu() if index else x
            x = model.convs[index]((x, x[:dst_count]), edges)
        if case.model == "link":
            return workload.compute_link_losses(x, *batch.targets).mean()
        return functional.cross_entropy(x, batch.targets)

    if not is_compiled:
        return workload.create_step(case, model, compute_loss)
    # Earlier models count against the limit on recompilations, beyond which code runs eagerly.
    torch.compiler.reset()
    compiled_loss = torch.compile(compute_loss, dynamic=True)
    if case.model != "gat":
        return workload.create_step(case, model, compiled_loss)
    # `GATConv`'s self-loops have data-dependent shapes, on which the compilation fails.
    for layer in model.convs:
        layer.add_self_loops = False
    return workload.create_step(case, model, lambda batch: compiled_loss(_replace_loops(batch)))


def _replace_loops(batch: PeerBatch) -> PeerBatch:
    """Give each destination exactly one self-loop, as `GATConv` does."""
    hops = [
        (add_self_loops(remove_self_loops(edges)[0], num_nodes=dst_count)[0], dst_count)
        for edges, dst_count in batch.hops
    ]
    return batch._replace(hops=hops)
