"""Layer-wise inference: applies one layer to every node of a graph before the next layer."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch import Tensor

from .._padded_batch import can_read_in_place
from ..errors import BadTypeError
from ..graph import Graph
from ..loaders import NodeLoader
from ._blocks import SourceRows
from ._layer_plan import plan_batch
from .gat_conv import GATConv
from .sage_conv import SAGEConv


def _create_progress_bar(total: int, *, is_shown: bool) -> Any:
    if not is_shown:
        return contextlib.nullcontext()
    from tqdm.auto import tqdm  # Deferred, because it is optional.

    return tqdm(total=total, desc="Inference", unit="node", unit_scale=True)


def infer_layer_by_layer(
    model: Any,
    graph: Graph,
    tables: dict[str, Any],
    batch_size: int,
    embedding_device: str | torch.device | None,
    *,
    progress_bar: bool,
) -> Tensor:
    """Implement `BaseModel.inference`. `tables` has its arguments `x` and `edge_attr`."""
    if not isinstance(graph, Graph):
        raise BadTypeError(
            f"graph must be a Graph, got {type(graph).__name__}; call "
            "inference(Graph.from_edges(*edge_index, len(x)), x)"
        )
    device, node_count = next(model.parameters()).device, graph.num_nodes
    embedding_device = device if embedding_device is None else embedding_device
    table, edge_table = tables["x"], tables["edge_attr"]
    layer_outputs: list[Tensor] = []
    with _create_progress_bar(model.num_layers * node_count, is_shown=progress_bar) as progress:
        for layer_index in range(model.num_layers):
            # Any other `forward` may use its sources' degrees, which a part of the graph lacks.
            is_local = type(model.convs[layer_index]).forward in (SAGEConv.forward, GATConv.forward)
            loader = NodeLoader(
                graph,
                torch.arange(node_count),
                [-1],
                batch_size=batch_size if is_local else max(node_count, 1),
                features={"x": table},
                edge_features=None if edge_table is None else {"edge_attr": edge_table},
                shuffle=False,
                device=device,
                distributed=False,
                temporal=False,
            )
            if can_read_in_place(table, loader._context):
                loader._detach_in_place_tables()
            output, start = None, 0
            for batch in loader:
                plan = plan_batch(batch, None, 1, needs_edge_attr=model._needs_edge_attr())
                result: SourceRows = model._apply_layer(layer_index, plan.sources, plan.layers[0])
                rows = result.materialize()
                if output is None:
                    output = rows.new_empty((node_count, rows.shape[1]), device=embedding_device)
                output[start : start + len(rows)] = rows
                start += len(rows)
                if progress is not None:
                    progress.update(len(rows))
            if output is None:
                return torch.empty(0, model.out_channels, device=embedding_device)
            table = output
            layer_outputs = [*layer_outputs, output] if model._keeps_layer_outputs() else [output]
    if model.jk_mode is None:
        return table
    chunks = zip(*(output.split(batch_size) for output in layer_outputs), strict=True)
    return torch.cat(
        [
            model._compute_output([rows.to(device) for rows in chunk]).to(embedding_device)
            for chunk in chunks
        ]
    )
