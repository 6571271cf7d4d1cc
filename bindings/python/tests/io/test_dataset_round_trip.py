"""`save_dataset` and `open_dataset` on valid input."""

import pickle
import zlib
from pathlib import Path

import graphfeed as gf
import numpy as np
import pytest
from support.graphs import create_sequential_table, generate_edges
from support.processes import REPOSITORY_ROOT
from support.stored_datasets import (
    ARGUMENT_FACTORIES,
    assert_dataset_equals,
    create_homogeneous_arguments,
    read_manifest,
    write_array,
    write_manifest,
)

SRC, DST = generate_edges(50, 400)
TIMES = np.random.default_rng(0).integers(0, 50, 400)
GRAPH_FACTORIES = {
    "no edges": lambda: gf.Graph.from_edges([], [], 3),
    "no edge IDs": lambda: gf.Graph([0, 2, 3], [1, 0, 1]),
    "arbitrary edge IDs": lambda: gf.Graph([0, 2, 3], [1, 0, 1], [9, 2**40, 9]),
    "int64": lambda: gf.Graph.from_edges(SRC.astype(np.int64), DST, weights=TIMES / 7),
    "node times": lambda: gf.Graph.from_edges(SRC, DST, 50, node_times=TIMES[:50]),
    "reversed": lambda: gf.Graph.from_edges(SRC, DST, times=TIMES).reverse(),
    "relations with and without times": lambda: gf.HeteroGraph(
        {("b", "r", "a"): (SRC, DST), ("a", "s", "a"): (DST, SRC), ("a", "t", "b"): ([], [])},
        {"unused": 2},
        times={"r": TIMES},
    ),
}


@pytest.mark.parametrize("name", ARGUMENT_FACTORIES)
def test_open_dataset_reads_the_committed_version_1(name):
    dataset = gf.open_dataset(REPOSITORY_ROOT / "tests/datasets/version1" / name, verify=True)
    assert_dataset_equals(dataset, ARGUMENT_FACTORIES[name]())


@pytest.mark.parametrize("name", ARGUMENT_FACTORIES)
def test_save_dataset_keeps_every_part_from_any_placement(tmp_path, placement, name):
    arguments = ARGUMENT_FACTORIES[name]()
    placed = arguments | {"graph": placement.store_graph(arguments["graph"])}
    if name == "homogeneous":
        x = placement.store_table(arguments["features"]["x"])
        placed["features"] = arguments["features"] | {"x": x}
    gf.save_dataset(tmp_path, **placed)
    assert_dataset_equals(gf.open_dataset(tmp_path, verify=True), arguments)


@pytest.mark.parametrize("name", GRAPH_FACTORIES)
def test_save_dataset_keeps_each_kind_of_graph(tmp_path, name):
    graph = GRAPH_FACTORIES[name]()
    gf.save_dataset(tmp_path / "new" / "directory", graph)
    assert_dataset_equals(gf.open_dataset(tmp_path / "new" / "directory"), {"graph": graph})


def test_save_dataset_keeps_the_refusal_of_negatives_for_sparse_ids(tmp_path):
    gf.save_dataset(tmp_path, gf.Graph.from_edges([0, 5000], [5000, 9000]))
    with pytest.raises(gf.BadValueError, match="num_nodes"):
        gf.open_dataset(tmp_path).graph.sample_negatives([0], [5000])


def test_save_dataset_writes_any_layout_as_files_that_numpy_reads(tmp_path):
    table = create_sequential_table(50, 6)
    arrays = {
        "strided": table[::-1, ::2],
        "transposed": table.T,
        "big-endian": table.astype(">f8"),
        "scalar": np.array(3),
        "empty": table[:, :0],
        "several chunks": np.broadcast_to(np.arange(5000, dtype=np.int32)[:, None], (5000, 1000)),
        "../a 'name'\n": table.astype(np.complex64),
    }
    gf.save_dataset(tmp_path, gf.Graph.from_edges(SRC, DST), arrays=arrays)
    dataset, tables = gf.open_dataset(tmp_path), read_manifest(tmp_path)["tables"]
    assert [table["name"] for table in tables] == list(arrays)
    for entry in tables:
        path, expected = tmp_path / entry["data"]["file"], arrays[entry["name"]]
        assert np.array_equal(np.load(path), expected)
        assert np.array_equal(dataset.arrays[entry["name"]], expected)
        assert zlib.crc32(path.read_bytes()) == entry["data"]["crc32"]


@pytest.mark.parametrize("format", ["int8", "float8", "int4"])
def test_save_dataset_keeps_quantized_and_cached_tables(tmp_path, format):
    table = gf.quantize_table(create_sequential_table(50, 10).reshape(50, 2, 5), format)
    features = {"x": table, "cached": gf.FeatureTable(table, 0)}
    gf.save_dataset(tmp_path, gf.Graph.from_edges(SRC, DST, 50), features)
    for stored in gf.open_dataset(tmp_path).features.values():
        assert (stored.format, stored.shape) == (format, (50, 2, 5))
        assert np.array_equal(stored.data, table.data)


def test_open_dataset_reads_what_another_tool_wrote(tmp_path):
    graph = {
        "indptr": write_array(tmp_path, "indptr.npy", np.array([0, 2, 3])),
        "indices": write_array(tmp_path, "indices.npy", np.array([1, 0, 0])),
        "edge_ids_are_permutation": True,
        "a_later_field": 1,
    }
    write_manifest(tmp_path, {"format": "graphfeed-dataset", "version": 1, "graph": graph})
    assert gf.open_dataset(tmp_path).graph.indices.tolist() == [1, 0, 0]


def find_mapping(array):
    """Return the permissions and the file of the mapping that holds `array`."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        addresses, permissions, *_, path = line.split()
        start, end = (int(address, 16) for address in addresses.split("-"))
        if start <= array.ctypes.data < end:
            return permissions, Path(path).suffix
    return None


def test_open_dataset_maps_the_files_as_shared_and_read_only(tmp_path):
    gf.save_dataset(tmp_path, **create_homogeneous_arguments())
    dataset = pickle.loads(pickle.dumps(gf.open_dataset(tmp_path)))
    metadata = dataset.graph._metadata
    arrays = [metadata[name].numpy() for name in ("indices", "edge_ids", "weights", "times")]
    for array in [*arrays, dataset.features["x"], dataset.features["quantized"].data]:
        assert find_mapping(array) == ("r--s", ".npy")
        assert not array.flags.writeable


def test_open_dataset_does_not_read_the_tables(tmp_path):
    gf.save_dataset(tmp_path, gf.Graph([0, 1], [0]), arrays={"x": np.zeros(1, np.uint8)})
    manifest, size = read_manifest(tmp_path), 1 << 36
    entry = manifest["tables"][0]["data"]
    np.lib.format.open_memmap(tmp_path / entry["file"], "w+", np.uint8, (size,))
    entry["shape"] = [size]
    write_manifest(tmp_path, manifest)
    assert gf.open_dataset(tmp_path).arrays["x"].shape == (size,)


def test_loader_gives_batches_of_an_opened_dataset(tmp_path, placement):
    gf.save_dataset(tmp_path, **create_homogeneous_arguments())
    dataset = gf.open_dataset(tmp_path)
    (batch,) = gf.NodeLoader(
        placement.store_graph(dataset.graph),
        dataset.arrays["train_mask"],
        [2],
        features=dataset.features | {"x": placement.store_table(dataset.features["x"])},
        labels=dataset.labels,
        temporal=False,
        device=placement.compute_device,
    )
    expected = create_sequential_table(4)[np.asarray(batch.nodes)]
    assert np.array_equal(batch.features["x"], expected)
    assert np.array_equal(batch.features["quantized"], expected / 2)
