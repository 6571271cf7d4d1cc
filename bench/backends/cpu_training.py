"""The loaders and models of graphfeed, PyG and DGL, for node classification on the CPU."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.nn import functional

from .. import loader_trials
from ..cases import Case
from ..training_step import workload
from ..training_step.workload import CLASS_COUNT, HEAD_COUNT, HIDDEN_WIDTH, StepCase
from ..trial import Trial, check_output
from . import loaders

STEPS_PER_EPOCH = 4
LAYER_COUNT = 3


def _load_inputs(case: Case) -> tuple[Any, Any, Any]:
    """Return the training nodes, and the features and labels of all nodes."""
    seeds, x = loaders.load_seeds_and_features(case)
    return seeds[: STEPS_PER_EPOCH * case.id_count], x, torch.arange(len(x)) % CLASS_COUNT


def _create_model(case: Case, library: Any, in_width: int) -> Any:
    """`library` is `graphfeed.nn` or `torch_geometric.nn`."""
    sizes = in_width, HIDDEN_WIDTH, LAYER_COUNT, CLASS_COUNT
    return library.GAT(*sizes, heads=HEAD_COUNT) if case.variant else library.GraphSAGE(*sizes)


def _create_epoch_trial(
    loader: Iterable[Any], model: Any, compute_loss: Callable[[Any], Any]
) -> Trial:
    train_step = workload.create_step(StepCase("sage"), model, compute_loss)
    return loader_trials.create_stream_trial(
        lambda: map(train_step, loader),
        lambda loss: check_output(2 < loss.item() < 20, "the first loss is between 2 and 20"),
        STEPS_PER_EPOCH,
        STEPS_PER_EPOCH,
    )


def prepare_graphfeed_epoch(case: Case, graph: Any) -> Trial:
    import graphfeed as gf
    import graphfeed.nn

    seeds, x, labels = _load_inputs(case)
    loader = gf.NodeLoader(
        graph, seeds, case.fanouts, batch_size=case.id_count, features={"x": x}, labels=labels
    )
    model = _create_model(case, graphfeed.nn, x.shape[1])
    return _create_epoch_trial(
        loader, model, lambda batch: functional.cross_entropy(model(batch), batch.labels)
    )


def prepare_pyg_epoch(case: Case, loader_class: Any) -> Trial:
    """`loader_class` is the `NeighborLoader` of PyG or of graphfeed. The model is PyG's."""
    import torch_geometric.nn

    seeds, x, labels = _load_inputs(case)
    loader = loaders.create_pyg_loader(case, loader_class, seeds, x=x, y=labels)
    model = _create_model(case, torch_geometric.nn, x.shape[1])

    def compute_loss(batch: Any) -> Any:
        # Each layer gets a bipartite graph. Unlike PyG's own trimming, that also skips the outputs
        # of the layer's outermost nodes.
        x, (sources, destinations) = batch.x, batch.edge_index
        for index, conv in enumerate(model.convs):
            row_count = sum(batch.num_sampled_nodes[: LAYER_COUNT - index])
            edge_count = sum(batch.num_sampled_edges[: LAYER_COUNT - index])
            edges = batch.edge_index[:, :edge_count]
            if not case.variant:
                # `SAGEConv` fuses its gather and its sum for a CSR matrix.
                indptr = torch.searchsorted(destinations[:edge_count], torch.arange(row_count + 1))
                edges = torch.sparse_csr_tensor(
                    indptr, sources[:edge_count], torch.ones(edge_count), (row_count, len(x))
                )
            x = x.relu() if index else x
            x = conv((x, x[:row_count]), edges)
        return functional.cross_entropy(x, batch.y[: batch.batch_size])

    return _create_epoch_trial(loader, model, compute_loss)


def prepare_dgl_epoch(case: Case, graph: Any) -> Trial:
    import dgl

    seeds, x, labels = _load_inputs(case)
    graph.ndata["x"], graph.ndata["label"] = x, labels
    layers = torch.nn.ModuleList()
    widths = [x.shape[1], *[HIDDEN_WIDTH] * (LAYER_COUNT - 1), CLASS_COUNT]
    for in_width, out_width in itertools.pairwise(widths):
        head_width = out_width if out_width == CLASS_COUNT else out_width // HEAD_COUNT
        layers.append(
            dgl.nn.GATConv(in_width, head_width, HEAD_COUNT, allow_zero_in_degree=True)
            if case.variant
            else dgl.nn.SAGEConv(in_width, out_width, "mean")
        )

    def compute_loss(batch: Any) -> Any:
        _, _, blocks = batch
        x = blocks[0].srcdata["x"]
        for index, (layer, block) in enumerate(zip(layers, blocks, strict=True)):
            x = layer(block, x.flatten(1).relu() if index else x)
        scores = x.mean(1) if x.ndim == 3 else x
        return functional.cross_entropy(scores, blocks[-1].dstdata["label"])

    return _create_epoch_trial(loaders.create_dgl_loader(case, graph, seeds), layers, compute_loss)
