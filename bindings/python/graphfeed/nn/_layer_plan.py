"""Finds the rows and the edges that each layer of a model needs from a batch."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from .._loaded_batch import LoadedBatch
from .._padded_batch import InPlaceFeatures, PaddedBatch
from ..errors import BadTypeError, BadValueError
from ..samples import Batch
from ._blocks import (
    Block,
    SourceRows,
    convert_edge_index,
    convert_hop,
    convert_to_tensor,
    unwrap_edge_index,
    validate_row_count,
)
from ._norms import GraphAssignment

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _exclude_from_old_compiler(function: _Function) -> _Function:
    """Run `function` eagerly in torch 2.7, whose compiler fails on sizes read from a tensor."""
    # Unlike `torch.compiler.disable`, this does not import the compiler before the first call.
    return torch._disable_dynamo(function) if torch.__version__ < "2.8" else function


class Layer(NamedTuple):
    block: Block
    edge_attr: Tensor | None = None


class LayerPlan(NamedTuple):
    sources: SourceRows
    #: In the order in which the model applies them.
    layers: list[Layer]
    #: The rows of the last layer's output that form the result. None for all of them.
    output_rows: Tensor | slice | None = None
    #: False for the rows of the result that are padding. None if there are none.
    output_mask: Tensor | None = None
    #: For a PyG batch of several graphs, the graph of each node.
    graphs: GraphAssignment | None = None


def _get_input_rows(batch: Batch, x: Tensor | None) -> SourceRows:
    if x is not None:
        if not isinstance(x, Tensor) or x.shape[:1] != (len(batch.nodes),):
            found = f"has shape {tuple(x.shape)}" if isinstance(x, Tensor) else "is not a tensor"
            raise BadValueError(f"x {found}; it needs a row for each of {len(batch.nodes)} nodes")
        return SourceRows(x)
    features = batch.features if isinstance(batch, LoadedBatch) else {}
    if "x" not in features:
        raise BadValueError(
            f"the batch has the features {list(features)}; give the loader "
            'features={"x": table}, or call model(rows, batch)'
        )
    if isinstance(features, InPlaceFeatures) and "x" in features.tables:
        return SourceRows(features._read_table("x"), features._nodes)
    return SourceRows(convert_to_tensor(features["x"]))


def _list_edge_attributes(batch: Batch) -> list[Tensor | None]:
    """Return the rows of `edge_features["edge_attr"]` for each hop."""
    rows = batch.edge_features.get("edge_attr") if isinstance(batch, LoadedBatch) else None
    if not isinstance(rows, list):
        raise BadValueError(
            'the model has an edge_dim, so its loader needs edge_features={"edge_attr": table}, '
            "without edge_list"
        )
    return [convert_to_tensor(hop_rows) for hop_rows in rows]


def _extend_indptr(indptr: Tensor, row_count: int) -> Tensor:
    return torch.cat([indptr, indptr[-1:].expand(row_count + 1 - len(indptr))])


def _append_layer(earlier: Layer, hop: Layer) -> Layer:
    """Return the union of two layers. Every non-empty row of `hop` follows those of `earlier`."""
    positions = earlier.block.indptr[-1].long() + torch.arange(
        len(hop.block.indices), device=hop.block.indices.device
    )

    def append_values(earlier_values: Tensor, hop_values: Tensor) -> Tensor:
        # The hop's values overwrite the padding that follows the earlier ones.
        return torch.cat([earlier_values, hop_values]).index_copy(0, positions, hop_values)

    indptr = _extend_indptr(earlier.block.indptr, hop.block.row_count) + hop.block.indptr
    block = Block(
        indptr, append_values(earlier.block.indices, hop.block.indices), hop.block.dst_mask
    )
    if hop.edge_attr is None:
        return Layer(block)
    return Layer(block, append_values(earlier.edge_attr, hop.edge_attr))


def _merge_hops(batch: Batch, hops: list[Layer], layer_count: int) -> list[Layer]:
    """Return the layers, from the last, for hops that each sampled only the newest nodes."""
    layers = hops[:1]
    for hop in hops[1:layer_count]:
        layers.append(_append_layer(layers[-1], hop))
    if layer_count > len(layers):
        block, edge_attr = layers[-1]
        mask = convert_to_tensor(batch.node_mask) if isinstance(batch, PaddedBatch) else None
        block = Block(_extend_indptr(block.indptr, len(batch.nodes)), block.indices, mask)
        layers += [Layer(block, edge_attr)] * (layer_count - len(layers))
    return layers


def _find_seed_rows(batch: Batch, row_count: int) -> Tensor | None:
    """Return the row of each seed, or None if row `i` is already that of seed `i`, or for links."""
    is_loaded = isinstance(batch, LoadedBatch)
    if getattr(batch, "src", None) is not None or (not is_loaded and batch.seed_index.ndim != 1):
        return None
    needs_index = (
        len(batch.seed_index) != row_count
        or batch.subgraph_type != "directional"
        or (isinstance(batch, PaddedBatch) and batch._has_repeated_seeds)
    )
    return convert_to_tensor(batch.seed_index) if needs_index else None


def plan_batch(
    batch: Batch,
    x: Tensor | None,
    layer_count: int,
    *,
    needs_edge_attr: bool,
    can_trim: bool = False,
) -> LayerPlan:
    """Plan `layer_count` layers on a batch of graphfeed's own layout."""
    batch.fetch_indices()
    if isinstance(batch.nodes, dict):
        raise BadTypeError(
            "the batch has node types, but the model has none; apply a layer to each relation's "
            "hop, as in conv((x_src, x_dst), hop)"
        )
    edge_attrs = _list_edge_attributes(batch) if needs_edge_attr else [None] * len(batch.hops)
    hops = [Layer(convert_hop(hop), rows) for hop, rows in zip(batch.hops, edge_attrs, strict=True)]
    sources = _get_input_rows(batch, x)
    if batch.subgraph_type != "directional":
        layers = hops * layer_count
        if can_trim:
            # The last layer computes only the seeds, which are among the first rows.
            block, edge_attr = hops[0]
            indptr = block.indptr[: math.prod(batch.seed_index.shape) + 1]
            layers[0] = Layer(Block(indptr, block.indices), edge_attr)
    elif batch.expand == "new" and hops:
        layers = _merge_hops(batch, hops, layer_count)
    elif layer_count <= len(hops):
        layers = hops[:layer_count]
    else:
        raise BadValueError(
            f"the model has {layer_count} layers, but the batch has {len(hops)} hops; give the "
            "loader a fanout for each layer"
        )
    validate_row_count("x", sources.x, 0, layers[0].block)
    output_rows: Tensor | slice | None = _find_seed_rows(batch, layers[0].block.row_count)
    is_padded = isinstance(batch, PaddedBatch) and batch.src is None
    output_mask = convert_to_tensor(batch.seed_mask) if is_padded else None  # type: ignore[attr-defined]
    return LayerPlan(sources, layers[::-1], output_rows, output_mask)


@_exclude_from_old_compiler
def _count_required_rows(edge_index: Tensor, output_count: int, layer_count: int) -> list[int]:
    """Return how many leading rows each layer must compute, from the last layer."""
    if not edge_index.shape[1]:
        return [output_count] * layer_count
    sources, destinations = unwrap_edge_index(edge_index)
    counts = [sources.new_full((), output_count)]
    for _ in range(layer_count - 1):
        last_source = sources.where(destinations < counts[-1], -1).max()
        counts.append(torch.maximum(counts[-1], last_source + 1))
    return list(torch.stack(counts).tolist())


@_exclude_from_old_compiler
def plan_pyg_batch(data: Any, x: Tensor | None, layer_count: int, *, can_trim: bool) -> LayerPlan:
    """Plan `layer_count` layers on a PyG `Data`. With `can_trim`, unneeded rows are skipped."""
    if not hasattr(data, "edge_stores") or hasattr(data, "edge_types"):
        raise BadTypeError(
            "the model takes a batch without node types, or x and edge_index; "
            f"got {type(data).__name__}"
        )
    x = data.x if x is None else x
    if not isinstance(x, Tensor) or data.edge_index is None:
        raise BadValueError("the batch needs the tensors x and edge_index")
    # The seeds, or the endpoints of the links, are the first nodes.
    output_count = len(x)
    if "edge_label_index" in data and "input_id" in data:
        output_count = int(data.edge_label_index.max()) + 1
    elif "input_id" in data:
        output_count = data.batch_size if "batch_size" in data else len(x)
    plan = plan_edge_index(
        x, data.edge_index, data.edge_attr, layer_count, output_count, can_trim=can_trim
    )
    if "batch" not in data:
        return plan
    graphs = GraphAssignment(data.batch, len(data.ptr) - 1 if "ptr" in data else None)
    return LayerPlan(plan.sources, plan.layers, plan.output_rows, None, graphs)


def plan_edge_index(
    x: Tensor,
    edge_index: Tensor,
    edge_attr: Tensor | None,
    layer_count: int,
    output_count: int,
    *,
    can_trim: bool,
) -> LayerPlan:
    """Plan `layer_count` layers whose result is that of the first `output_count` nodes."""
    block = convert_edge_index(edge_index, len(x), len(x))
    validate_row_count("x", x, output_count, block)
    if not can_trim or output_count == len(x):
        return LayerPlan(
            SourceRows(x), [Layer(block, edge_attr)] * layer_count, slice(output_count)
        )
    # The counts come from the edges, because a transform may have changed them since sampling.
    row_counts = _count_required_rows(edge_index, output_count, layer_count)
    blocks = [replace(block, indptr=block.indptr[: count + 1]) for count in reversed(row_counts)]
    return LayerPlan(SourceRows(x), [Layer(block, edge_attr) for block in blocks])
