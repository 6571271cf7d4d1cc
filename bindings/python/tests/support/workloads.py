"""One call of each operation, for tests that apply to the whole library."""

import graphfeed as gf
import numpy as np

from support.batches import batch_to_lists
from support.graphs import generate_edges


def create_workloads(placement, node_count, edge_count):
    """Return a function for each operation. Each takes a random seed and returns Python lists."""
    src, dst = generate_edges(node_count, edge_count)
    attributes = {"weights": np.arange(edge_count) % 4, "times": np.arange(edge_count) % 50}
    graph = placement.store_graph(gf.Graph.from_edges(src, dst, node_count, **attributes))
    seeds = placement.to_device(np.arange(node_count // 10))
    typed_graph = placement.store_graph(
        gf.HeteroGraph(
            {("a", "r", "b"): (src, dst), ("b", "s", "a"): (dst, src)}, reverse={"r": "s"}
        )
    )
    x = np.arange(4.0 * node_count).reshape(node_count, 4)
    edge_filter = gf.Filter(np.arange(0, edge_count, 7))
    pairs = (src[:20], dst[:20])
    table = placement.store_table(x)
    feature_table = gf.FeatureTable(x, x.nbytes // 2, rows=np.arange(node_count))
    options = {"temporal": False, "exclude_edges": edge_filter, "exclude_pairs": pairs}
    loader_options = {"batch_size": node_count // 20, "features": {"x": table}, "temporal": False}
    return [
        lambda seed: batch_to_lists(graph.sample(seeds, [5, 5], seed=seed, **options)),
        lambda seed: batch_to_lists(
            graph.sample(
                seeds, [5, 70], seed=seed, weighted=True, fetch_indices=False, **options
            ).fetch_indices()
        ),
        lambda seed: batch_to_lists(
            graph.sample(seeds, [3, -1], seed=seed, method="labor", seed_times=seeds)
        ),
        lambda seed: batch_to_lists(
            typed_graph.sample({"b": seeds}, [3, 3], seed=seed, exclude_pairs={"r": pairs})
        ),
        lambda seed: batch_to_lists(graph.subgraph(seeds)),
        lambda seed: graph.sample_negatives(
            placement.to_device(src[:9]), count=3, seed=seed, strict=seed > 0
        ).tolist(),
        lambda seed: edge_filter.find_included_indices(seeds).tolist(),
        lambda seed: [gf.gather(source, seeds).tolist() for source in (table, feature_table)],
        lambda seed: [
            graph.spmm(table).tolist(),
            graph.spmm_backward(table, table, reduce="max").x.tolist(),
        ],
        lambda seed: [
            batch.features["x"].tolist()
            for batch in gf.NodeLoader(graph, seeds, [2], seed=seed, **loader_options)
        ],
        lambda seed: (
            gf.Graph.from_edges(placement.to_device(src), placement.to_device(dst), **attributes)
            .reverse()
            .indices.tolist()
        ),
        lambda seed: batch_to_lists(
            gf.HeteroGraph({("a", "r", "b"): (placement.to_device(src), dst)}).sample(
                {"b": [0]}, [-1]
            )
        ),
    ]
