"""The operations that build, sample and walk graphs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import graphfeed as gf

from .inputs import FANOUTS, Inputs, Operation

WALK_LENGTH = 23
#: The batches of a timed epoch.
BATCH_COUNT = 6


def list_builds(inputs: Inputs) -> Iterator[Operation]:
    """The unit is an edge of the graph."""
    src, dst, graph, edge_count = inputs.src, inputs.dst, inputs.graph, inputs.edge_count
    for names in ([], ["weights"], ["times"]):
        attributes = dict.fromkeys(names, inputs.edge_values)
        call = "graph._CAPI_FromEdges", src, dst, attributes
        run = partial(gf.Graph.from_edges, src, dst, **attributes)
        yield Operation(", ".join(["from_edges", *names]), call, run, edge_count)
    csc = graph.indptr, graph.indices
    yield Operation("Graph", ("graph._CAPI_FromCsc", *csc), partial(gf.Graph, *csc), edge_count)
    yield Operation("reverse", ("graph._CAPI_Reverse", graph), graph.reverse, edge_count)
    for relation_count in (5, 83):
        edge_lists = inputs.split_edges(relation_count)
        relations = [{"names": names, "edges": edges} for names, edges in edge_lists.items()]
        yield Operation(
            f"HeteroGraph, {relation_count} relations",
            ("graph._CAPI_FromRelations", relations),
            partial(gf.HeteroGraph, edge_lists),
            edge_count,
        )


def _count_edges(batch: Any) -> int:
    return sum(
        len(relation_hop.indices)
        for hop in batch.hops
        for relation_hop in (hop.values() if hasattr(hop, "values") else [hop])
    )


def _describe_sample(name: str, graph: Any, seeds: Any, **options: Any) -> Operation:
    run = partial(graph.sample, seeds, FANOUTS, **options)
    if isinstance(graph, gf.HeteroGraph):
        options["lazy_relations"] = True  # as in Python
    call = "sampling._CAPI_Sample", graph, seeds, FANOUTS, options
    return Operation(name, call, run, _count_edges(run()))


def list_samples(inputs: Inputs) -> Iterator[Operation]:
    """The unit is an edge or a negative of the result."""
    graph, seeds, index = inputs.graph, inputs.seeds, inputs.index
    uniform_options: dict[str, dict[str, Any]] = {
        "sample": {},
        "sample, replace": {"replace": True},
        "sample, LABOR": {"method": "labor"},
        "sample, exclude_edges": {"exclude_edges": seeds},
        "sample, exclude_pairs": {"exclude_pairs": (seeds, inputs.dst[: len(seeds)])},
        "sample, disjoint": {"disjoint": True},
        "sample, bidirectional": {"subgraph_type": "bidirectional"},
        "sample, induced": {"subgraph_type": "induced"},
    }
    for name, options in uniform_options.items():
        yield _describe_sample(name, graph, seeds, **options)
    weighted, seed_times = {"weighted": True, "temporal": False}, inputs.edge_values[: len(seeds)]
    attribute_options: dict[str, dict[str, Any]] = {
        "sample, weighted": weighted,
        "sample, weighted, replace": {**weighted, "replace": True},
        "sample, weighted LABOR": {**weighted, "method": "labor"},
        "sample, window": {"seed_times": seed_times, "window": 500},
        "sample, weighted, timed": {"seed_times": seed_times, "weighted": True},
    }
    for name, options in attribute_options.items():
        yield _describe_sample(name, inputs.attributed_graph, seeds, **options)
    for label, typed_graph in [("5", inputs.typed_graph), ("83", inputs.many_relation_graph)]:
        typed_seeds = {"a": seeds[: len(seeds) // 4 + 1]}
        for subgraph_type in ("directional", "bidirectional", "induced"):
            name = f"sample, {label} relations, {subgraph_type}"
            yield _describe_sample(name, typed_graph, typed_seeds, subgraph_type=subgraph_type)
    neighbors, id_filter = graph.sample_neighbors(index, 7), gf.Filter(index)
    edge_count = len(neighbors.indices)
    call: tuple[Any, ...] = "sampling._CAPI_SampleNeighbors", graph, index, 7
    yield Operation("sample_neighbors", call, partial(graph.sample_neighbors, index, 7), edge_count)
    call = "sampling._CAPI_WithoutEdges", neighbors, id_filter
    yield Operation("without_edges", call, partial(neighbors.without_edges, id_filter), edge_count)
    call, run = ("sampling._CAPI_Subgraph", graph, index), partial(graph.subgraph, index)
    yield Operation("subgraph", call, run, _count_edges(run()))
    negative_options = {"": {}, ", weights": {"weights": inputs.generate_floats(inputs.node_count)}}
    for suffix, options in negative_options.items():
        yield Operation(
            f"sample_negatives{suffix}",
            ("sampling._CAPI_SampleNegatives", graph, index, 2, options),
            partial(graph.sample_negatives, index, count=2, **options),
            2 * len(index),
        )


def list_walks(inputs: Inputs) -> Iterator[Operation]:
    """The unit is a step."""
    graph, seeds, metapath = inputs.graph, inputs.seeds, ["a:r1:a", "a:r3:a"]
    requests: dict[str, tuple[Any, Any, dict[str, Any]]] = {
        "walks": (graph, seeds, {}),
        "walks, restarts": (graph, seeds, {"restart_probability": 0.3}),
        "walks, node2vec": (graph, seeds, {"p": 0.3, "q": 3.0}),
        "walks, node2vec, extreme": (graph, seeds, {"p": 50.0, "q": 50.0}),
        "walks, weighted": (inputs.attributed_graph, seeds, {"weighted": True, "temporal": False}),
        "walks, metapath": (inputs.typed_graph, {"a": seeds}, {"metapath": metapath}),
    }
    for name, (walked_graph, starts, options) in requests.items():
        call = "sampling._CAPI_SampleRandomWalks", walked_graph, starts, WALK_LENGTH, options
        run = partial(walked_graph.sample_random_walks, starts, WALK_LENGTH, **options)
        yield Operation(name, call, run, int((run() >= 0).sum()))
    for walk_count in (7, 150):
        options = {"walk_count": walk_count, "traversal_count": 3, "stop_probability": 0.0}
        yield Operation(
            f"sample_most_visited, {walk_count} walks",
            ("sampling._CAPI_SampleMostVisited", graph, seeds, 11, options),
            partial(graph.sample_most_visited, seeds, 11, **options),
            len(seeds) * walk_count * 3,
        )


def _get_native_loader(graph: Any, targets: Any, options: dict[str, Any]) -> Any:
    if isinstance(graph, gf.HeteroGraph):
        options = {**options, "lazy_relations": True}  # as in Python
    if isinstance(targets, tuple):
        create_loader = gf.get_function("loader._CAPI_CreateLinkLoader")
        return create_loader(graph, targets, FANOUTS, options, {"negatives": 1})
    return gf.get_function("loader._CAPI_CreateNodeLoader")(graph, targets, FANOUTS, options)


def _run_epoch(loader: Any) -> None:
    for _ in loader:
        pass


def list_epochs(inputs: Inputs) -> Iterator[Operation]:
    """The unit is an edge of a batch, without padding."""
    graph, batch_size = inputs.graph, inputs.batch_size // 4 + 1
    pairs = inputs.src[: BATCH_COUNT * batch_size], inputs.dst[: BATCH_COUNT * batch_size]
    seeds, features = pairs[1], {"features": {"x": inputs.x}}
    requests: dict[str, tuple[Any, Any, dict[str, Any]]] = {
        "epoch": (graph, seeds, {}),
        "epoch, features": (graph, seeds, features),
        "epoch, edge features": (graph, seeds, {"edge_features": {"t": inputs.edge_values}}),
        "epoch, edge_list": (graph, seeds, {"edge_list": True}),
        "epoch, static shapes": (graph, seeds, {"static_shapes": True}),
        "epoch, static shapes, features": (graph, seeds, {"static_shapes": True, **features}),
        "epoch, links": (graph, pairs, {}),
        "epoch, links, static shapes": (graph, pairs, {"static_shapes": True}),
    }
    for label, typed_graph in [("5", inputs.typed_graph), ("83", inputs.many_relation_graph)]:
        for suffix in ("", "edge_list", "static_shapes"):
            name = f"epoch, {label} relations, {suffix}".removesuffix(", ")
            requests[name] = typed_graph, {"a": seeds}, {suffix: True} if suffix else {}
    for name, (sampled_graph, targets, options) in requests.items():
        loader_class: Any = gf.LinkLoader if targets is pairs else gf.NodeLoader
        create_loader = partial(
            loader_class, sampled_graph, targets, FANOUTS, batch_size=batch_size
        )
        loader = _get_native_loader(sampled_graph, targets, {"batch_size": batch_size, **options})
        yield Operation(
            name,
            ("bench.RunEpoch", loader, sampled_graph is not graph),
            partial(_run_epoch, create_loader(**options)),
            BATCH_COUNT * _count_edges(next(iter(create_loader()))),
        )
