"""Random sampling options and weights, and the matching inputs of reference.py."""

import numpy as np
import reference

FANOUTS = [-1, 0, 1, 1, 2, 3, 3, 5, 17, 64, 65, 90]


def choose_item(rng, items):
    return items[rng.integers(len(items))]


def generate_weights(rng, edge_count):
    masks = [rng.random(edge_count) < 0.7, rng.integers(0, 3, edge_count)]
    return choose_item(
        rng, [rng.random(edge_count), rng.random(edge_count).astype(np.float32) ** 4 + 1e-9, *masks]
    )


def choose_sampling_options(rng, has_times):
    """Return options for both the library and the reference, and whether the seeds have times."""
    method = choose_item(rng, ["neighbor", "neighbor", "labor", "recent" if has_times else "labor"])
    options = {"method": method, "weighted": bool(rng.integers(2))}
    options["replace"] = method == "neighbor" and rng.random() < 0.3
    is_temporal = has_times and rng.random() < 0.8
    return options | (
        {"window": choose_item(rng, [None, 1, 9])} if is_temporal else {}
    ), is_temporal


def build_reference_rows(endpoints, excluded_ids, excluded_pairs, weights, times):
    """Return the rows for reference.py. `excluded_pairs` apply only in the direction given."""
    edges = [
        (*pair, i)
        for i, pair in enumerate(zip(*(endpoint.tolist() for endpoint in endpoints), strict=True))
    ]
    all_excluded_ids = {
        *excluded_ids,
        *(i for src, dst, i in edges if (src, dst) in excluded_pairs),
    }
    weights, times = (None if values is None else values.tolist() for values in (weights, times))
    return reference.build_rows(edges, all_excluded_ids, (), weights, times)
