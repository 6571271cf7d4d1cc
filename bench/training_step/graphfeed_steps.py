"""graphfeed's training steps."""

from __future__ import annotations

from typing import Any

import graphfeed as gf
from graphfeed.nn import GAT, GraphSAGE
from graphfeed.torch import capture_step
from torch.nn import functional

from . import workload
from .workload import FANOUTS, HEAD_COUNT, HIDDEN_WIDTH, Inputs, RunEpoch, StepCase


def create_loader(case: StepCase, inputs: Inputs, targets: Any, *, static_shapes: bool) -> Any:
    graph = gf.Graph(inputs.indptr, inputs.indices, copy=False)
    options: dict[str, Any] = {
        "batch_size": case.batch_size,
        "features": {"x": inputs.x},
        "static_shapes": static_shapes,
    }
    if case.model == "link":
        # The peers neither exclude the pairs nor reject negatives that are edges.
        return gf.LinkLoader(graph, tuple(targets), FANOUTS, exclude=False, strict=False, **options)
    return gf.NodeLoader(graph, targets, FANOUTS, labels=inputs.labels, **options)


def prepare_graphfeed(
    case: StepCase, inputs: Inputs, targets: Any, *, is_captured: bool
) -> RunEpoch:
    loader = create_loader(case, inputs, targets, static_shapes=is_captured)
    sizes = inputs.x.shape[1], HIDDEN_WIDTH, 3, case.output_width
    model = (GAT(*sizes, heads=HEAD_COUNT) if case.model == "gat" else GraphSAGE(*sizes)).to(
        inputs.x.device
    )

    def compute_loss(batch: Any) -> Any:
        if case.model != "link":
            return functional.cross_entropy(model(batch), batch.labels)
        pairs = batch.src, batch.dst, batch.negatives[:, 0]
        losses = workload.compute_link_losses(model(batch), *pairs)
        if not is_captured:
            return losses.mean()
        return (losses * batch.seed_mask).sum() / batch.seed_mask.sum()

    step = workload.create_step(case, model, compute_loss)
    run_step = capture_step(step) if is_captured else step
    return lambda: map(run_step, loader)


def prepare_pyg_layers(case: StepCase, inputs: Inputs, targets: Any) -> RunEpoch:
    """Run graphfeed's loader with the peers' model, which isolates the loaders' difference."""
    import torch

    from .pyg_model import PeerBatch, create_peer_step

    loader = create_loader(case, inputs, targets, static_shapes=False)
    train_step = create_peer_step(case, inputs.x.shape[1], inputs.x.device)

    def convert_batch(batch: Any) -> PeerBatch:
        hops = []
        for hop in reversed(batch.hops):
            rows = torch.repeat_interleave(hop.indptr.diff(), output_size=len(hop.indices))
            hops.append((torch.stack([hop.indices, rows]).long(), hop.num_dst))
        if case.model == "link":
            return PeerBatch(
                batch.features["x"], hops, (batch.src, batch.dst, batch.negatives[:, 0])
            )
        return PeerBatch(batch.features["x"], hops, batch.labels)

    return lambda: map(train_step, map(convert_batch, loader))
