"""The operations on feature tables: aggregation, attention, gathers and optimizer steps."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import graphfeed as gf
import numpy as np

from .inputs import FEATURE_WIDTH, Inputs, Operation

HEAD_COUNT, HEAD_WIDTH = 3, 13
FORMATS: tuple[Any, ...] = ("int8", "float8", "int4")


def _describe_passes(
    name: str,
    call: tuple[Any, ...],
    options: dict[str, Any],
    run: Callable[[], Any] | None,
    work_count: int,
) -> Iterator[Operation]:
    """Yield the forward pass, and the backward pass, which counts as twice the work."""
    function_name, *arguments = call
    yield Operation(name, (*call, options), run, work_count)
    grad = gf.get_function(function_name)(*arguments, options)
    backward_call = f"{function_name}Backward", *arguments, grad, options
    yield Operation(f"{name}, backward", backward_call, None, 2 * work_count)


def list_aggregations(inputs: Inputs) -> Iterator[Operation]:
    """The unit is one feature of one edge, of a hop unless the name says otherwise."""
    hop, graph, generate_floats = inputs.hop, inputs.graph, inputs.generate_floats
    edge_count, x = len(hop.indices), inputs.x[: hop.num_src]
    work_count, weights = edge_count * FEATURE_WIDTH, generate_floats(edge_count)
    half_x = generate_floats(hop.num_src, FEATURE_WIDTH, dtype=np.float16)
    heads = generate_floats(hop.num_src, HEAD_COUNT, HEAD_WIDTH)
    edge_scores, scores = (generate_floats(count, HEAD_COUNT) for count in (edge_count, len(x)))
    spmm_requests: dict[str, tuple[Any, dict[str, Any]]] = {
        "spmm": (x, {}),
        "spmm, min, weights": (x, {"reduce": "min", "weights": weights}),
        "spmm, float16": (half_x, {}),
        "spmm, weights by head": (heads, {"weights": edge_scores}),
    }
    for name, (rows, options) in spmm_requests.items():
        run = partial(hop.spmm, rows, **options)
        yield from _describe_passes(name, ("spmm._CAPI_Spmm", hop, rows), options, run, work_count)
    for table_format in FORMATS:
        table, options = gf.quantize_table(inputs.x, table_format), {"nodes": inputs.src[: len(x)]}
        call: tuple[Any, ...] = "spmm._CAPI_Spmm", hop, table, options
        yield Operation(
            f"spmm, {table_format}", call, partial(hop.spmm, table, **options), work_count
        )
    for name, rows, options in [
        ("", x, {}),
        (", relu", x, {"relu": True}),
        (", float16", half_x, {}),
    ]:
        call = "spmm._CAPI_AggregateWithRoot", hop, rows
        yield from _describe_passes(f"aggregate_with_root{name}", call, options, None, work_count)
    for operation in ("dot", "mul"):
        call, options = ("attention._CAPI_Sddmm", hop, heads, heads), {"operation": operation}
        run = partial(hop.compute_sddmm, heads, heads, **options)
        yield from _describe_passes(f"sddmm, {operation}", call, options, run, work_count)
    call = "attention._CAPI_EdgeSoftmax", hop, edge_scores
    run = partial(hop.compute_edge_softmax, edge_scores)
    yield from _describe_passes("edge_softmax", call, {}, run, work_count)
    attention_requests: dict[str, tuple[Any, dict[str, Any], int]] = {
        "attention": (heads, {}, 1),
        "attention, shared rows": (x, {}, HEAD_COUNT),
        "attention, loops, dropout": (heads, {"self_loops": True, "dropout": 0.3}, 1),
    }
    for name, (rows, options, factor) in attention_requests.items():
        call = "attention._CAPI_Aggregate", hop, rows, scores, scores
        run = partial(hop.aggregate_with_attention, rows, scores, scores, **options)
        seed = {"seed": inputs.src[:1]} if options else {}
        yield from _describe_passes(name, call, options | seed, run, factor * work_count)
    call, run = ("spmm._CAPI_Spmm", graph, inputs.x), partial(graph.spmm, inputs.x)
    yield from _describe_passes(
        "spmm, whole graph", call, {}, run, inputs.edge_count * FEATURE_WIDTH
    )


def _create_embedding_step(inputs: Inputs, optimizer_name: str, gradients: Any) -> Any:
    """Return the optimizer's step on a gradient for `inputs.index`, or None without torch."""
    if importlib.util.find_spec("torch") is None:
        return None
    import graphfeed.nn
    import graphfeed.optim
    import torch

    embedding = graphfeed.nn.Embedding.from_pretrained(
        torch.as_tensor(inputs.x).clone(), freeze=False
    )
    embedding(torch.as_tensor(inputs.index)).backward(torch.as_tensor(gradients))
    return getattr(graphfeed.optim, optimizer_name)([embedding]).step


def list_row_copies(inputs: Inputs) -> Iterator[Operation]:
    """The unit is one element that is read and written."""
    x, index = inputs.x, inputs.index
    rows, work_count = x[: len(index)] + 1, len(index) * FEATURE_WIDTH
    gather_requests: dict[str, tuple[Any, dict[str, Any]]] = {
        "gather": (x, {}),
        "gather, float16": (
            inputs.generate_floats(*x.shape, dtype=np.float16),
            {"dtype": "float32"},
        ),
    }
    for table_format in FORMATS:
        gather_requests[f"gather, {table_format}"] = gf.quantize_table(x, table_format), {}
    for name, (table, options) in gather_requests.items():
        run = partial(gf.gather, table, index, **options)
        yield Operation(name, ("rows._CAPI_Gather", table, index, options), run, work_count)
    for table_format in FORMATS:
        call: tuple[Any, ...] = "rows._CAPI_QuantizeTable", rows, table_format
        quantize = partial(gf.quantize_table, rows, table_format)
        yield Operation(f"quantize_table, {table_format}", call, quantize, work_count)
    table, *states = (x + 0 for _ in range(3))
    for add in (False, True):
        call = "rows._CAPI_Scatter", table, index, rows, {"add": add}
        scatter = partial(gf.scatter, table, index, rows, add=add)
        yield Operation("scatter" + ", add" * add, call, scatter, work_count)
    optimizers = {"SGD": ("Sgd", 0), "Adagrad": ("Adagrad", 1), "SparseAdam": ("Adam", 2)}
    for name, (suffix, state_count) in optimizers.items():
        state_arguments = [*states[:state_count], 1] if state_count else []
        call = f"embedding._CAPI_Apply{suffix}", table, index, rows, *state_arguments
        step = _create_embedding_step(inputs, name, rows)
        yield Operation(f"{name} step", call, step, (1 + state_count) * work_count)


def list_transfers(inputs: Inputs) -> Iterator[Operation]:
    """The unit is a byte that crosses PCIe, or that is pinned."""
    if inputs.device == "cpu":
        return
    graph, table = inputs.graph, inputs.x.cpu().numpy()
    graph_bytes = 8 * graph.num_nodes + 16 * graph.num_edges
    for device, source_graph, array in [("cuda", graph.to("cpu"), table), ("cpu", graph, inputs.x)]:
        transfers: list[tuple[str, Any, int]] = [
            ("tensor", gf.Tensor(array), table.nbytes),
            ("graph", source_graph, graph_bytes),
        ]
        for name, source, byte_count in transfers:
            call: tuple[Any, ...] = f"{name}._CAPI_To", source, device
            yield Operation(f"{name}.to({device})", call, partial(source.to, device), byte_count)
    yield Operation("pin", ("rows._CAPI_Pin", table), partial(gf.pin, table), table.nbytes)
    pinned, cache_bytes = gf.pin(table), table.nbytes // 4
    call = "rows._CAPI_CreateFeatureTable", pinned, cache_bytes, {"graph": graph}
    create_table = partial(gf.FeatureTable, pinned, cache_bytes, graph=graph)
    # This ranks the graph's nodes. The first gather would load the cache.
    yield Operation("FeatureTable", call, create_table, graph_bytes)
