"""Random PyG graphs and loader options whose batches do not depend on random numbers."""

import random
from typing import Any, NamedTuple

from support.pyg_batches import get_store
from support.pyg_data import pyg, torch

#: Exceeds every degree, so that it takes all edges without being -1.
_LARGE_FANOUT = 200
MAX_TIME = 100


class RandomCase(NamedTuple):
    data: Any
    #: The arguments of `NeighborSampler`, which the loaders also take.
    sampler_options: dict
    #: The remaining arguments of the loader.
    loader_options: dict


def list_relations(data):
    return data.edge_types if isinstance(data, pyg.data.HeteroData) else [None]


def get_endpoint_types(relation):
    return relation[::2] if relation else (None, None)


def _generate_pairs(data, relation, pair_count):
    node_counts = (get_store(data, key).num_nodes for key in get_endpoint_types(relation))
    return torch.stack([torch.randint(node_count, (pair_count,)) for node_count in node_counts])


def _add_node_attributes(generator, store, is_timed):
    node_count = generator.randint(8, 30)
    store.x = torch.randn(node_count, 6)[:, :: generator.choice([1, 2])]
    optional = {
        "y": torch.rand(node_count) < 0.5,
        "node_array": torch.randn(node_count, 2).numpy(),
        "num_nodes": node_count,
    }
    store.update({name: value for name, value in optional.items() if generator.random() < 0.5})
    if is_timed:
        store.time = torch.randperm(MAX_TIME)[:node_count]


def _add_edge_attributes(generator, store, edge_index, is_timed):
    edge_count = edge_index.shape[1]
    store.edge_index, store.edge_weight = edge_index, torch.rand(edge_count) + 0.1
    if generator.random() < 0.5:
        store.edge_attr = torch.randn(edge_count, 2).to(generator.choice([torch.half, torch.int8]))
    if is_timed:
        store.edge_time = torch.randperm(MAX_TIME)[:edge_count]


def _generate_data(generator, time_attr, has_distinct_endpoints):
    """Return a graph with self-loops and parallel edges, and distinct times in each store."""
    data, node_types, relations = pyg.data.Data(), [None], [None]
    if generator.random() < 0.6:
        data, node_types = pyg.data.HeteroData(), list("cab"[: generator.randint(1, 3)])
        endpoints = [generator.choices(node_types, k=2) for _ in range(generator.randint(1, 3))]
        endpoints += [node_types[index : index + 2] for index in range(len(node_types) - 1)]
        if has_distinct_endpoints:
            endpoints = list({frozenset(pair): pair for pair in endpoints}.values())
        # pyg-lib returns invalid IDs for seeds of a type that is no relation's destination.
        destination_types = {dst for _, dst in endpoints}
        endpoints += [[name, name] for name in node_types if name not in destination_types]
        relations = [(src, f"r{index}", dst) for index, (src, dst) in enumerate(endpoints)]
    data.title = "random"
    for node_type in node_types:
        _add_node_attributes(generator, get_store(data, node_type), time_attr == "time")
    for relation in relations:
        # Equal counts leave only the names to tell node attributes from edge attributes.
        node_count = get_store(data, relation and relation[0]).num_nodes
        edge_index = _generate_pairs(data, relation, generator.choice([1, node_count, 40, 40, 60]))
        if generator.random() < 0.3:
            edge_index = edge_index[:, edge_index[1].argsort()]
        edges = {relation: edge_index}
        if relation and generator.random() < 0.5:
            edges[relation[2], f"rev_{relation[1]}", relation[0]] = edge_index.flip(0)
        for key, pairs in edges.items():
            _add_edge_attributes(generator, get_store(data, key), pairs, time_attr == "edge_time")
    return data


def _generate_sampler_options(generator, data, time_attr):
    options = {"disjoint": generator.random() < 0.3, "time_attr": time_attr}
    fanouts, hop_count = [-1, -1, _LARGE_FANOUT, 0], generator.randint(1, 3)
    if time_attr == "edge_time" and generator.random() < 0.5:
        options["temporal_strategy"], fanouts = "last", [1, 2, -1]
    elif not (time_attr or options["disjoint"]) and generator.random() < 0.3:
        options["weight_attr"] = "edge_weight"
    if generator.random() < 0.25:
        options["subgraph_type"] = "bidirectional"
    options["num_neighbors"] = generator.choices(fanouts, k=hop_count)
    if isinstance(data, pyg.data.HeteroData) and generator.random() < 0.5:
        options["num_neighbors"] = {
            relation: generator.choices(fanouts, k=hop_count) for relation in data.edge_types
        }
    return options


def _generate_node_targets(generator, data, sampler_options):
    node_type = generator.choice(get_endpoint_types(generator.choice(list_relations(data))))
    node_count, time_attr = get_store(data, node_type).num_nodes, sampler_options["time_attr"]
    choices = [None, torch.randperm(node_count)[:7], torch.arange(node_count) % 3 == 1]
    # Without separate subgraphs, pyg-lib misnumbers the nodes that follow a repeated seed.
    choices += [torch.randint(node_count, (9,))] * bool(sampler_options["disjoint"] or time_attr)
    nodes = generator.choice(choices)
    is_mask = nodes is not None and nodes.dtype == torch.bool
    count = node_count if nodes is None else int(nodes.sum()) if is_mask else len(nodes)
    options = {"input_nodes": (node_type, nodes) if node_type else nodes}
    if time_attr == "edge_time" or (time_attr and generator.random() < 0.5):
        options["input_time"] = torch.randint(MAX_TIME, (count,))
    return options, count


def _generate_link_targets(generator, data, sampler_options):
    relation = generator.choice(list_relations(data))
    edges = get_store(data, relation).edge_index
    pairs = generator.choice([None, edges[:, ::3], _generate_pairs(data, relation, 9)])
    count = (edges if pairs is None else pairs).shape[1]
    options = {"edge_label_index": (relation, pairs) if relation else pairs}
    options["edge_label"] = generator.choice(
        [None, torch.randint(3, (count,)), torch.rand(count, 2)]
    )
    if sampler_options["time_attr"]:
        options["edge_label_time"] = torch.randint(MAX_TIME, (count,))
    return options, count


def generate_case(seed, *, has_links, tests_exclusion=False):
    """With `tests_exclusion`, the graph has no times, and no relations overlap by chance."""
    generator = random.Random(seed)
    torch.manual_seed(seed)
    time_attr = None if tests_exclusion else generator.choice([None, None, "time", "edge_time"])
    data = _generate_data(generator, time_attr, tests_exclusion)
    sampler_options = _generate_sampler_options(generator, data, time_attr)
    generate_targets = _generate_link_targets if has_links else _generate_node_targets
    options, target_count = generate_targets(generator, data, sampler_options)
    options["filter_per_worker"] = generator.choice([None, False])
    order, batch_size = torch.randperm(target_count).tolist(), generator.choice([1, 5, 5, 64])
    options |= generator.choice(
        [
            {"batch_size": batch_size},
            {"batch_size": batch_size, "drop_last": True},
            {"batch_size": batch_size, "sampler": order},
            {"batch_sampler": [order[:1], order[1:8] or order]},
        ]
    )
    return RandomCase(data, sampler_options, options)
