"""WholeGraph's sampler and gather with PyG's layers, on a GPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ..backends import wholegraph
from .pyg_model import PeerBatch, create_peer_step
from .workload import FANOUTS, Inputs, RunEpoch, StepCase


def prepare_wholegraph(
    case: StepCase, inputs: Inputs, targets: Any, options: Sequence[str]
) -> RunEpoch:
    """`options` may have "thread", "compile", and "csr", with which `SAGEConv` calls cuSPARSE."""
    graph = wholegraph.create_graph(inputs.indptr, inputs.indices)
    table, labels = wholegraph.copy_array(inputs.x, "cuda"), inputs.labels.cuda()
    train_step = create_peer_step(case, inputs.x.shape[1], "cuda", is_compiled="compile" in options)
    batch_targets, uses_csr = targets.int().cuda().split(case.batch_size, -1), "csr" in options

    def sample_batch(nodes: Any) -> list[Any]:
        """Return the targets, the nodes, and two arrays for each hop, outermost first."""
        if case.model == "link":
            negatives = torch.randint_like(nodes[:1], len(labels))
            nodes, loss_targets = torch.cat([nodes, negatives]).unique(return_inverse=True)
        else:
            loss_targets = labels[nodes]
        hops = wholegraph.sample_hops(graph, nodes, FANOUTS, need_center_local_output=not uses_csr)
        tensors = [loss_targets, hops[-1].nodes]
        for hop in reversed(hops):
            edges = hop.indices if uses_csr else torch.stack([hop.indices, *hop.edge_arrays]).long()
            tensors += [hop.indptr, edges]
        return tensors

    def gather_batch(tensors: list[Any]) -> PeerBatch:
        loss_targets, nodes, *hop_arrays = tensors
        hops, src_count = [], len(nodes)
        for indptr, edges in zip(hop_arrays[::2], hop_arrays[1::2], strict=True):
            dst_count = len(indptr) - 1
            if uses_csr:
                values = torch.ones(len(edges), device="cuda")
                edges = torch.sparse_csr_tensor(indptr, edges, values, (dst_count, src_count))
            hops.append((edges, dst_count))
            src_count = dst_count
        return PeerBatch(table.gather(nodes), hops, loss_targets)

    def run_epoch() -> Iterator[Any]:
        iterate = wholegraph.prefetch_tensors if "thread" in options else map
        return map(train_step, map(gather_batch, iterate(sample_batch, batch_targets)))

    return run_epoch
