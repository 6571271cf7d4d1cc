"""The sampling algorithms of docs/sampling.md and docs/samplers.md, in plain Python.

The library must give exactly these results on every device. A row is the list of a node's in-edges
of one relation. A key is the 64-bit state of a counter-based random generator. A tree is the
disjoint subgraph of one seed time; without seed times every node is in tree 0.
"""

import math
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

MASK32, MASK64 = 2**32 - 1, 2**64 - 1


def generate_random_u64(key, counter):
    """Return output number `counter` of the SplitMix64 generator whose seed is `key`."""
    state = (key + 0x9E3779B97F4A7C15 * (counter + 1)) & MASK64
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 & MASK64
    state = (state ^ state >> 27) * 0x94D049BB133111EB & MASK64
    return state ^ state >> 31


def compute_feistel_round(half, key, bound):
    """Hash `half` of an index with a 32-bit round key to an integer in [0, `bound`)."""
    mixed = (half + key) * 0x85EBCA6B & MASK32
    return (((mixed ^ mixed >> 15) * 0xC2B2AE35 & MASK32) >> 16) * bound >> 16


def permute_index(key, degree, index):
    """Apply a random permutation of [0, `degree`): a Feistel network with cycle walking."""
    low_bound = 1 << (degree - 1).bit_length() // 2
    high_bound = (degree - 1) // low_bound + 1
    high, low = divmod(index, low_bound)
    for round_keys in (generate_random_u64(key, round_index) for round_index in range(6)):
        low = (low + compute_feistel_round(high, round_keys & MASK32, low_bound)) % low_bound
        high = (high + compute_feistel_round(low, round_keys >> 32, high_bound)) % high_bound
    index = high * low_bound + low
    return index if index < degree else permute_index(key, degree, index)


def sample_uniform_offsets(key, degree, fanout, replace):
    """Return uniformly sampled offsets into a row of `degree` edges.

    Without replacement, a `fanout` of up to 64 uses Floyd's algorithm, and a larger one takes the
    first elements of a random permutation.
    """
    if fanout == -1 or degree == 0 or (degree <= fanout and not replace):
        return range(degree)
    if replace:
        return [generate_random_u64(key, i) * degree >> 64 for i in range(fanout)]
    if fanout > 64:
        return [permute_index(key, degree, i) for i in range(fanout)]
    offsets = []
    for i, max_offset in enumerate(range(degree - fanout, degree)):
        candidate = generate_random_u64(key, i) * (max_offset + 1) >> 64
        offsets.append(max_offset if candidate in offsets else candidate)
    return offsets


def hash_source_id(key, source):
    """Return LABOR's 32-bit random number for `source`, which all rows of a hop share."""
    state = (source * 0x9E3779B9 + key) & MASK32
    state = ((state ^ state >> 16) * 0x85EBCA6B & MASK32) ^ key >> 32
    state = (state ^ state >> 13) * 0xC2B2AE35 & MASK32
    return state ^ state >> 16


def compute_exponential_key(random_u32, weight):
    """Return -ln(1 - u) / `weight`, where u is `random_u32` scaled to (0, 1).

    The logarithm is a fixed series, so that every device computes the same bits.
    """
    numerator = 2 * (MASK32 - random_u32) + 1
    exponent = (numerator + (numerator * 53 >> 7)).bit_length() - 1
    ratio, series = (numerator - 2**exponent) / (numerator + 2**exponent), 2 / 11
    for denominator in (9, 7, 5, 3, 1):
        series = series * (ratio * ratio) + 2 / denominator
    return np.float32(((33 - exponent) * math.log(2) - series * ratio) / weight)


def sample_by_inverse_cdf(key, quantized_weights, fanout, replace):
    """Yield `fanout` offsets, each with a probability proportional to its weight."""
    remaining = dict(enumerate(quantized_weights))
    for step in range(fanout):
        target = generate_random_u64(key, step) * sum(remaining.values()) >> 64
        offset = next(
            offset
            for offset, prefix_sum in zip(remaining, accumulate(remaining.values()), strict=True)
            if target < prefix_sum
        )
        yield offset
        if not replace:
            del remaining[offset]


@dataclass
class Edge:
    source: int
    id: int
    is_excluded: bool = False
    time: int | None = None
    weight: float = 1
    #: The weight as an integer. Those of one row sum to about 2**62.
    quantized_weight: int = 0


def build_row(edges):
    """Sort a node's in-edges by time and quantize their weights, as the graph does."""
    edges = sorted(edges, key=lambda edge: edge.time or 0)
    max_weight = max([2.0**-1022, *(edge.weight for edge in edges)])
    weight_sum = list(accumulate(edge.weight / max_weight for edge in edges))[-1]
    for edge in edges:
        if edge.weight:
            edge.quantized_weight = max(1, int(edge.weight / max_weight * (2.0**62 / weight_sum)))
    return edges


def build_rows(edges, exclude_edges=(), exclude_pairs=(), weights=None, times=None):
    """Return each node's row. `edges` holds (source, destination, edge ID) tuples."""
    rows = {}
    for i, (src, dst, edge_id) in enumerate(edges):
        is_pair_excluded = bool({(src, dst), (dst, src)} & set(exclude_pairs))
        is_excluded = edge_id in exclude_edges or is_pair_excluded
        time, weight = times and times[i], weights[i] if weights else 1
        rows.setdefault(dst, []).append(Edge(src, edge_id, is_excluded, time, weight))
    return {node: build_row(row) for node, row in rows.items()}


def sample_row(
    row,
    keys,
    fanout,
    seed_time,
    source_id_offset=0,
    replace=False,
    weighted=False,
    method="neighbor",
    window=None,
):
    """Return the sampled edges of `row`. `keys` holds the hop's key and the row's key."""
    hop_key, row_key = keys
    has_times = row and row[0].time is not None
    if has_times and seed_time is not None:
        row = [edge for edge in row if 0 < seed_time - edge.time < (window or math.inf)]
    offsets = [
        i
        for i, edge in enumerate(row)
        if not edge.is_excluded and (edge.quantized_weight or not weighted)
    ]
    candidates = [row[offset] for offset in offsets]
    if fanout == -1 or not candidates or (len(candidates) <= fanout and not replace):
        return candidates
    if method == "recent" and has_times:
        return candidates[len(candidates) - fanout :]
    weights = [edge.quantized_weight for edge in candidates]
    if method == "labor":
        sort_keys = [hash_source_id(hop_key, source_id_offset + edge.source) for edge in candidates]
    elif not weighted:
        indices = sample_uniform_offsets(row_key, len(candidates), fanout, replace)
        return [candidates[index] for index in indices]
    elif replace or fanout <= 64:
        indices = sample_by_inverse_cdf(row_key, weights, fanout, replace)
        return [candidates[index] for index in indices]
    else:
        sort_keys = [generate_random_u64(row_key, offset) >> 32 for offset in offsets]
    if weighted:
        sort_keys = list(map(compute_exponential_key, sort_keys, weights))
    # The `fanout` smallest keys are selected, and returned in row order.
    indices = sorted(range(len(candidates)), key=sort_keys.__getitem__)[:fanout]
    return [candidates[index] for index in sorted(indices)]


def sample_rows(rows, frontier, fanout, keys, first_row=0, tree_times=None, **options):
    """Sample a row for each (tree, node) in `frontier`. Rows before `first_row` are empty.

    Returns `indptr`, and a (tree, edge) tuple for each sampled edge.
    """
    indptr, sampled_edges = [0], []
    for row_index, (tree, node) in enumerate(frontier):
        row = rows.get(node, []) if row_index >= first_row else []
        row_edges = sample_row(
            row,
            (keys[0], generate_random_u64(keys[1], row_index)),
            fanout,
            tree_times and tree_times[tree],
            **options,
        )
        sampled_edges += [(tree, edge) for edge in row_edges]
        indptr.append(len(sampled_edges))
    return indptr, sampled_edges


def sample_one_hop(rows, frontier, fanout, seed, seed_times=None, **options):
    """Return the `indptr`, `indices` and `original_edge_ids` of `Graph.sample_neighbors`."""
    keys = [generate_random_u64(generate_random_u64(seed, 0), 0)] * 2
    indptr, sampled_edges = sample_rows(
        rows, enumerate(frontier), fanout, keys, 0, seed_times, **options
    )
    return (
        indptr,
        [edge.source for _, edge in sampled_edges],
        [edge.id for _, edge in sampled_edges],
    )


def sample_typed_hops(
    relations, node_counts, seeds, fanouts, seed, expand="all", times=None, **options
):
    """Return the result of `HeteroGraph.sample`, in the format of `batch_to_lists`.

    `relations` maps each relation to its rows, `seeds` maps each node type to (tree, node) tuples,
    and `times` holds each tree's time. An untyped graph has the relation ("", "", "").
    """
    local_ids = {node_type: {} for node_type in node_counts}
    first_rows = dict.fromkeys(node_counts, 0)
    id_offsets = dict(zip(node_counts, accumulate([0, *node_counts.values()]), strict=False))
    sorted_relations = sorted(relations, key=lambda relation: list(node_counts).index(relation[0]))

    def relabel_nodes(node_type, pairs):
        return [local_ids[node_type].setdefault(pair, len(local_ids[node_type])) for pair in pairs]

    batch = {
        f"seed_index{node_type}": relabel_nodes(node_type, pairs)
        for node_type, pairs in seeds.items()
    }
    for hop in range(len(fanouts[sorted_relations[0]])):
        frontiers = {node_type: list(id_map) for node_type, id_map in local_ids.items()}
        hop_key = generate_random_u64(generate_random_u64(seed, 0), hop)
        for relation_index, relation in enumerate(sorted_relations):
            src_type, name, dst_type = relation
            keys = (hop_key, generate_random_u64(hop_key, relation_index) if name else hop_key)
            suffix = f"{hop}{name}"
            batch[f"indptr {suffix}"], sampled_edges = sample_rows(
                relations[relation],
                frontiers[dst_type],
                fanouts[relation][hop],
                keys,
                first_rows[dst_type],
                times,
                source_id_offset=id_offsets[src_type],
                **options,
            )
            batch[f"indices {suffix}"] = relabel_nodes(
                src_type, [(tree, edge.source) for tree, edge in sampled_edges]
            )
            batch[f"original_edge_ids {suffix}"] = [edge.id for _, edge in sampled_edges]
        for src_type, name, dst_type in sorted_relations:
            batch[f"num_src {hop}{name}"] = len(local_ids[src_type])
            batch[f"num_dst {hop}{name}"] = len(frontiers[dst_type])
        if expand == "new":
            first_rows = {node_type: len(id_map) for node_type, id_map in frontiers.items()}
    for node_type, id_map in local_ids.items():
        batch[f"nodes{node_type}"] = [node for _, node in id_map]
        if times is not None:
            batch[f"tree{node_type}"] = [tree for tree, _ in id_map]
    return batch


def sample_hops(rows, seeds, fanouts, seed, seed_times=None, **options):
    """Return the result of `Graph.sample`, in the format of `batch_to_lists`."""
    relation = ("", "", "")
    tree_seeds = [(0 if seed_times is None else tree, node) for tree, node in enumerate(seeds)]
    return sample_typed_hops(
        {relation: rows},
        {"": 0},
        {"": tree_seeds},
        {relation: fanouts},
        seed,
        times=seed_times,
        **options,
    )
