"""The contents of the committed datasets in tests/datasets, and comparisons of datasets.

The files of a released format version are never regenerated: they show that a later release opens
them. `python -m support.stored_datasets DIRECTORY` writes them in the current version.
"""

import json
import sys
import zlib
from pathlib import Path

import graphfeed as gf
import numpy as np

from .batches import batch_to_lists

BUYS, BOUGHT_BY = ("user", "buys", "item"), ("item", "bought_by", "user")
FOLLOWS = ("user", "follows", "user")


def create_homogeneous_arguments():
    graph = gf.Graph.from_edges(
        np.array([1, 2, 3, 0, 2], np.int32),
        np.array([0, 0, 0, 1, 3], np.int32),
        num_nodes=4,
        weights=np.array([1, 0, 2.5, 4, 8], np.float32),
        times=[30, 10, 20, 40, 2**40],
    )
    graph.id_map = gf.IdMap(["bob", "007", "José", "7"])
    x = np.arange(12, dtype=np.float32).reshape(4, 3)
    # The rows are built here, so that a change of the quantizer cannot change them.
    rows = np.zeros((4, 8), np.uint8)
    rows[:, :4], rows[:, 4:7] = np.array([0.5], "<f4").view(np.uint8), x
    return {
        "graph": graph,
        "features": {"x": x, "quantized": gf.QuantizedTable(rows, "int8", (3,))},
        "edge_features": {"cost": np.arange(5, dtype=np.float16)},
        "labels": np.array([0, 1, 1, 2]),
        "arrays": {"train_mask": np.array([True, False, True, False])},
    }


def create_heterogeneous_arguments():
    users, items = np.array([0, 1, 2, 2]), np.array([0, 0, 1, 0])
    graph = gf.HeteroGraph(
        {BUYS: (users, items), BOUGHT_BY: (items, users), FOLLOWS: ([0, 1], [1, 2])},
        {"user": 3, "item": 2},
        reverse={BUYS: BOUGHT_BY},
        weights={BUYS: [1.0, 2.0, 3.0, 0.0]},
        node_times={"user": [5, 3, 4]},
    )
    graph.id_map = {"user": gf.IdMap([-5, 7, 2**43]), "item": gf.IdMap(["a", "b"])}
    return {
        "graph": graph,
        "features": {"x": {"user": np.eye(3), "item": np.ones((2, 2, 2), np.int8)}},
        "edge_features": {"rating": {BUYS: np.array([5, 4, 3, 1], np.uint8)}},
        "labels": {"item": np.array([1, 0], np.int32)},
        "arrays": {},
    }


ARGUMENT_FACTORIES = {
    "homogeneous": create_homogeneous_arguments,
    "heterogeneous": create_heterogeneous_arguments,
}


def convert_to_lists(value):
    """Return nested dicts, tables and ID maps as values that `==` compares, with their dtypes."""
    if isinstance(value, dict):
        return {key: convert_to_lists(item) for key, item in value.items()}
    if isinstance(value, gf.QuantizedTable):
        return value.format, gf.gather(value, np.arange(len(value))).tolist()
    if isinstance(value, (gf.IdMap, gf.Tensor)):
        value = value.ids if isinstance(value, gf.IdMap) else value.numpy()
    return (str(value.dtype), value.shape, value.tolist()) if hasattr(value, "dtype") else value


def describe_graph(graph):
    """Return the graph's properties, and samples that depend on each of its attributes."""
    metadata = convert_to_lists(graph._metadata)
    is_typed = isinstance(graph, gf.HeteroGraph)
    counts = graph.num_nodes if is_typed else {"": graph.num_nodes}
    seeds = {name: np.arange(count) for name, count in counts.items()}
    seed_times = {name: np.full(count, 25 if not is_typed else 5) for name, count in counts.items()}
    if not is_typed:
        seeds, seed_times = seeds[""], seed_times[""]
    option_sets = [{}]
    if metadata["weights"]:
        option_sets.append({"weighted": True})
    if metadata["times"] or metadata["node_times"]:
        option_sets.append({"seed_times": seed_times})
    if is_typed and BUYS in graph.num_edges:
        option_sets.append({"exclude_edges": {BUYS: [0]}})
    samples = [
        batch_to_lists(
            graph.sample(seeds, [2, 2], seed=1, temporal="seed_times" in options, **options)
        )
        for options in option_sets
    ]
    return metadata, convert_to_lists(graph.id_map), samples


def assert_dataset_equals(dataset, arguments):
    assert type(dataset.graph) is type(arguments["graph"])
    assert describe_graph(dataset.graph) == describe_graph(arguments["graph"])
    for name in arguments.keys() - {"graph"}:
        assert convert_to_lists(getattr(dataset, name)) == convert_to_lists(arguments[name]), name


def read_manifest(directory):
    return json.loads((directory / "manifest.json").read_text())


def write_manifest(directory, manifest):
    (directory / "manifest.json").write_text(json.dumps(manifest))


def write_array(directory, name, array):
    """Write a file as another tool would, and return its entry for the manifest."""
    np.save(directory / name, array)
    checksum = zlib.crc32((directory / name).read_bytes())
    return {"file": name, "dtype": str(array.dtype), "shape": array.shape, "crc32": checksum}


if __name__ == "__main__":
    for dataset_name, create_arguments in ARGUMENT_FACTORIES.items():
        gf.save_dataset(Path(sys.argv[1], dataset_name), **create_arguments())
