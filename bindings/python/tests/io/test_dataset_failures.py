"""Damaged datasets, invalid arguments, and saves that fail, are killed or overlap."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import graphfeed as gf
import numpy as np
import pytest
from support.processes import run_python
from support.stored_datasets import (
    ARGUMENT_FACTORIES,
    assert_dataset_equals,
    create_heterogeneous_arguments,
    create_homogeneous_arguments,
    read_manifest,
    write_array,
    write_manifest,
)

GRAPH = gf.Graph([0, 1, 2], [1, 0])


def list_array_directories(directory):
    return list(directory.glob("arrays-*"))


@pytest.mark.parametrize("name", ARGUMENT_FACTORIES)
def test_open_dataset_rejects_each_truncated_missing_or_changed_file(tmp_path, name):
    gf.save_dataset(tmp_path, **ARGUMENT_FACTORIES[name]())
    for path in tmp_path.glob("*/*.npy"):
        contents = path.read_bytes()
        is_table = path.name.startswith(("features", "edge_features", "labels", "arrays"))
        flipped = contents[:4096] + bytes([contents[4096] ^ 1]) + contents[4097:]
        for damaged in (b"", contents[:50], contents[:-1], contents + b"\0", flipped):
            path.write_bytes(damaged)
            with pytest.raises(gf.BadValueError, match=path.name):
                gf.open_dataset(tmp_path, verify=is_table and damaged is flipped)
        path.unlink()
        with pytest.raises(gf.BadValueError, match=path.name):
            gf.open_dataset(tmp_path)
        path.write_bytes(contents)
    gf.open_dataset(tmp_path, verify=True)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("indptr", lambda array: array[::-1], "indptr"),
        ("indices", lambda array: array + 3, "indices"),
        ("indices", lambda array: array[::-1], "does not fit the schema"),
        ("indices", lambda array: array.astype(float), "indices"),
        ("edge_ids", lambda array: array // 2, "repeats"),
        ("edge_ids", lambda array: np.roll(array, 1), "does not fit the schema"),
        ("weights", lambda array: -array, "weights"),
        ("node_times", lambda array: array[1:], "node_times"),
    ],
)
def test_open_dataset_validates_arrays_whose_checksums_match(tmp_path, name, change, message):
    gf.save_dataset(tmp_path, **create_heterogeneous_arguments())
    manifest = read_manifest(tmp_path)
    array = change(np.load(tmp_path / manifest["graph"][name]["file"]))
    manifest["graph"][name] = write_array(tmp_path, "changed.npy", array)
    write_manifest(tmp_path, manifest)
    with pytest.raises(gf.BadValueError, match=message):
        gf.open_dataset(tmp_path)


def iterate_fields(container):
    for key in container if isinstance(container, dict) else range(len(container)):
        yield container, key
        if isinstance(container[key], (dict, list)):
            yield from iterate_fields(container[key])


@pytest.mark.parametrize("name", ARGUMENT_FACTORIES)
def test_open_dataset_gives_an_error_or_the_same_edges_for_any_changed_field(tmp_path, name):
    arguments = ARGUMENT_FACTORIES[name]()
    gf.save_dataset(tmp_path, **arguments)
    manifest = read_manifest(tmp_path)

    def list_pairs(graph):
        edges = graph.to_edges()
        return [
            np.array(pair).tolist()
            for pair in (edges.values() if name != "homogeneous" else [edges])
        ]

    for container, key in iterate_fields(manifest):
        original = container[key]
        replacements = [0, 1, 2, -1, 2**63] if type(original) is int else ["../x", False, True, []]
        for container[key] in replacements:
            write_manifest(tmp_path, manifest)
            try:
                graph = gf.open_dataset(tmp_path).graph
            except gf.BadValueError:
                continue
            assert list_pairs(graph) == list_pairs(arguments["graph"]), (key, container[key])
        container[key] = original


def test_a_newer_version_is_neither_opened_nor_replaced(tmp_path):
    write_manifest(tmp_path, {"format": "graphfeed-dataset", "version": 2})
    with pytest.raises(gf.BadValueError, match="version is 2.*upgrade"):
        gf.open_dataset(tmp_path)
    with pytest.raises(gf.BadValueError, match="version is 2"):
        gf.save_dataset(tmp_path, GRAPH)


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "arrays-0123456789abcdef"])
def test_save_dataset_leaves_other_directories_and_files_unchanged(tmp_path, name):
    (tmp_path / name).write_text('{"version": 1}')
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(gf.BadValueError, match="cannot save"):
            gf.save_dataset(path, GRAPH)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        (name, '{"version": 1}')
    ]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"features": {"x": np.ones(1)}}, gf.BadValueError, r"shape \(1,\), for 2 nodes"),
        ({"edge_features": {"x": np.ones(3)}}, gf.BadValueError, "for 2 edges"),
        ({"labels": np.array(["a", "b"])}, gf.BadTypeError, "labels has dtype"),
        ({"features": np.ones(2)}, gf.BadTypeError, "dict of tables by name"),
        ({"features": {"x": {"user": np.ones(2)}}}, gf.BadTypeError, "no types"),
        ({"features": {"x": None}}, gf.BadTypeError, "features"),
    ],
)
def test_save_dataset_rejects_invalid_tables_before_writing(tmp_path, arguments, error, message):
    with pytest.raises(error, match=message):
        gf.save_dataset(tmp_path / "dataset", GRAPH, **arguments)
    assert not list(tmp_path.iterdir())


def test_save_dataset_rejects_a_table_that_is_indexed_by_original_id(tmp_path):
    graph = gf.Graph([0, 1, 2], [1, 0])
    graph.id_map = gf.IdMap([1, 2])
    with pytest.raises(gf.BadValueError, match="for 2 nodes"):
        gf.save_dataset(tmp_path, graph, {"x": np.ones(3)})


def test_save_dataset_replaces_a_dataset_that_is_open(tmp_path):
    arguments = create_homogeneous_arguments()
    gf.save_dataset(tmp_path, **arguments)
    (tmp_path / "README").write_text("kept")
    old_dataset = gf.open_dataset(tmp_path)
    gf.save_dataset(tmp_path, old_dataset.graph, {"y": old_dataset.features["x"]})
    assert_dataset_equals(old_dataset, arguments)
    assert list(gf.open_dataset(tmp_path).features) == ["y"]
    assert (tmp_path / "README").read_text() == "kept"
    assert len(list_array_directories(tmp_path)) == 1
    with pytest.raises(gf.BadValueError, match="replaced"):
        pickle.loads(pickle.dumps(old_dataset))


#: Saves under a limit on file sizes. Exceeding it fails the write, or else kills the process.
LIMITED_SAVE = """
    import resource, signal
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    graph = gf.Graph.from_edges(np.arange(100), np.arange(100))
    arrays = {str(index): np.ones(2) for index in range(40)} | {"x": np.ones(200)}
    # The limits are reached in the first header, in three arrays, and in the manifest.
    for limit in (0, 100, 4200, 4902, 5000, 6000):
        for handler in (signal.SIG_IGN, signal.SIG_DFL):
            if os.fork() == 0:
                signal.signal(signal.SIGXFSZ, handler)
                resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
                try:
                    gf.save_dataset(os.environ["DATASET"], graph, arrays=arrays)
                except gf.ExecutionError:
                    os._exit(3)
                os._exit(0)
            status = os.waitstatus_to_exitcode(os.wait()[1])
            assert status == (3 if handler == signal.SIG_IGN else -signal.SIGXFSZ), (limit, status)
"""


@pytest.mark.parametrize("has_old_dataset", [True, False])
def test_save_dataset_that_fails_or_is_killed_leaves_the_old_state(tmp_path, has_old_dataset):
    arguments = create_homogeneous_arguments()
    if has_old_dataset:
        gf.save_dataset(tmp_path, **arguments)
    process = run_python(LIMITED_SAVE, DATASET=str(tmp_path))
    assert process.returncode == 0, process.stderr
    assert len(list_array_directories(tmp_path)) == 1 + has_old_dataset
    if has_old_dataset:
        assert_dataset_equals(gf.open_dataset(tmp_path, verify=True), arguments)
    else:
        with pytest.raises(gf.BadValueError, match="manifest.json"):
            gf.open_dataset(tmp_path)
    gf.save_dataset(tmp_path, GRAPH)
    assert len(list_array_directories(tmp_path)) == 1


def test_open_dataset_sees_one_whole_version_during_concurrent_saves(tmp_path):
    def save_version(version):
        gf.save_dataset(tmp_path, GRAPH, {name: np.full(2, version) for name in "abc"})

    def open_repeatedly():
        while not is_finished.is_set():
            tables = gf.open_dataset(tmp_path, verify=True).features.values()
            assert len({int(table[0]) for table in tables}) == 1

    save_version(0)
    is_finished = threading.Event()
    with ThreadPoolExecutor(4) as pool:
        reader = pool.submit(open_repeatedly)
        try:
            list(pool.map(save_version, range(20)))
        finally:
            is_finished.set()
        reader.result()
    assert len(list_array_directories(tmp_path)) == 1
