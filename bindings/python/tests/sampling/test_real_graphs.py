"""Each sampler on a real graph, compared with reference.py. Requires GRAPHFEED_TEST_DATA."""

import graphfeed as gf
import numpy as np
import pytest
import reference
from support.batches import batch_to_lists
from support.graphs import load_real_graph


def build_rows_from_arrays(src, dst, **attributes):
    attribute_lists = {name: array.tolist() for name, array in attributes.items()}
    return reference.build_rows(
        zip(src.tolist(), dst.tolist(), range(len(src)), strict=True), **attribute_lists
    )


def test_hetero_sample_matches_the_reference_on_codex(placement):
    data = load_real_graph("codex_m")
    edges = {
        ("n", f"r{edge_type}", "n"): [
            data[endpoint][data["edge_type"] == edge_type] for endpoint in ("src", "dst")
        ]
        for edge_type in range(51)
    }
    node_counts, seeds = {"n": int(data["num_nodes"])}, data["dst"][:3000:150].tolist()
    batch = placement.store_graph(gf.HeteroGraph(edges, node_counts)).sample(
        placement.to_device(seeds), [3, 2], seed=1
    )
    rows = {relation: build_rows_from_arrays(*endpoints) for relation, endpoints in edges.items()}
    assert batch_to_lists(batch) == reference.sample_typed_hops(
        rows, node_counts, {"n": [(0, node) for node in seeds]}, dict.fromkeys(edges, (3, 2)), 1
    )


@pytest.mark.parametrize("replace", [False, True])
def test_weighted_sample_matches_the_reference_on_us_airports(placement, replace):
    data, seeds = load_real_graph("us_airports"), list(range(0, 755, 9))
    graph = placement.store_graph(
        gf.Graph.from_edges(data["src"], data["dst"], weights=data["weights"])
    )
    options = {"seed": 2, "weighted": True, "replace": replace}
    rows = build_rows_from_arrays(data["src"], data["dst"], weights=data["weights"])
    assert batch_to_lists(
        graph.sample(placement.to_device(seeds), [70, 5], **options)
    ) == reference.sample_hops(rows, seeds, [70, 5], **options)


@pytest.mark.parametrize(
    "options", [{}, {"method": "recent"}, {"method": "labor", "window": 30 * 86400}]
)
def test_temporal_sample_matches_the_reference_on_enron(placement, options):
    data = load_real_graph("enron")
    graph = placement.store_graph(
        gf.Graph.from_edges(data["src"], data["dst"], times=data["timestamps"])
    )
    seeds = data["src"][::2000].tolist()
    options = {"seed": 3, "seed_times": data["timestamps"][::2000].tolist(), **options}
    rows = build_rows_from_arrays(data["src"], data["dst"], times=data["timestamps"])
    assert batch_to_lists(
        graph.sample(placement.to_device(seeds), [10, 10], **options)
    ) == reference.sample_hops(rows, seeds, [10, 10], **options)


def test_labor_subgraph_and_negatives_are_correct_on_github(placement):
    data, seeds = load_real_graph("github"), list(range(0, 37_700, 100))
    src = np.concatenate([data["src"], data["dst"]])
    dst = np.concatenate([data["dst"], data["src"]])
    graph = placement.store_graph(gf.Graph.from_edges(src, dst))
    batch = graph.sample(placement.to_device(seeds), [10, 10], seed=4, method="labor")
    assert batch_to_lists(batch) == reference.sample_hops(
        build_rows_from_arrays(src, dst), seeds, [10, 10], 4, method="labor"
    )
    assert len(batch.nodes) < 0.8 * len(
        graph.sample(placement.to_device(seeds), [10, 10], seed=4).nodes
    )

    is_induced = np.isin(src, batch.nodes.tolist()) & np.isin(dst, batch.nodes.tolist())
    assert (
        sorted(graph.subgraph(batch.nodes).hops[0].original_edge_ids.tolist())
        == np.flatnonzero(is_induced).tolist()
    )
    negatives = np.asarray(graph.sample_negatives(placement.to_device(src[::50]), seed=5))[:, 0]
    assert not np.isin(
        src[::50].astype(np.int64) << 32 | negatives, src.astype(np.int64) << 32 | dst
    ).any()
