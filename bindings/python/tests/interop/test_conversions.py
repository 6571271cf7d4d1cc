"""Inputs are converted without loss or rejected by name. Results are complete and compact."""

import copy
import datetime
import pickle

import graphfeed as gf
import numpy as np
import pytest
from support.batches import batch_to_arrays, batch_to_lists
from support.graphs import generate_edges

GRAPH = gf.Graph.from_edges([0, 2], [1, 3])
TIMED_GRAPH = gf.Graph.from_edges([0], [1], times=[1])
MASKED = np.ma.array([0, 1], mask=[False, True])
FORWARD, REVERSE = ("a", "r", "b"), ("b", "s", "a")
LARGER_GRAPH = gf.Graph.from_edges(np.arange(100), np.arange(100))
TYPED_GRAPH = gf.HeteroGraph({FORWARD: (np.arange(100), np.arange(100))})
INTEGER_MASK = np.arange(100) % 2
NULL_COLUMNS = {"a": [None, 1, 2, 3]}


class ArrayWithoutInterface(np.ndarray):
    __array_struct__ = None


def sample_with_window(window):
    return TIMED_GRAPH.sample([1], [1], seed_times=[2], window=window)


def import_pandas():
    return pytest.importorskip("pandas")


def create_unsorted_series():
    return import_pandas().Series([1, 2, 3, 4]).sort_values(ascending=False)


#: Maps the expected start of an error message, as a regular expression, to a call that raises it.
INVALID_CALLS = {
    "src has 1 missing": lambda: gf.Graph.from_edges(MASKED, [1, 0]),
    "dst has 1 missing": lambda: gf.Graph.from_edges(
        [1, 0], import_pandas().Series([0, None], dtype="Int64")
    ),
    "seeds has 1 missing": lambda: GRAPH.sample(
        pytest.importorskip("pyarrow").array([0, None]), [1]
    ),
    "table has 1 missing": lambda: gf.gather(MASKED, [0]),
    "out has 1 missing": lambda: gf.gather(np.arange(2), [0, 1], out=MASKED.copy()),
    r"exclude_pairs\[0\] has 1 missing": lambda: GRAPH.sample(
        [0], [1], exclude_pairs=(MASKED, [0, 1])
    ),
    "fanouts has masked": lambda: GRAPH.sample([0], MASKED),
    r"window is .*timedelta64\(5": lambda: sample_with_window(np.timedelta64(5, "ns")),
    r"window is .*timedelta\(days=1\)": lambda: sample_with_window(datetime.timedelta(1)),
    "window: expected int.*, got float 2.5": lambda: sample_with_window(2.5),
    r"seed_times has dtype datetime64\[s\]": lambda: TIMED_GRAPH.sample(
        [1], [1], seed_times=np.array([5], "M8[s]")
    ),
    r"seed_times\[0\] is 2.5": lambda: TIMED_GRAPH.sample([1], [1], seed_times=[2.5]),
    "rows has the value 2.5": lambda: gf.scatter(np.zeros(2, int), [0], [2.5]),
    "seeds has dtype <U1": lambda: GRAPH.sample(["a"], [1]),
    "src has dtype object": lambda: gf.Graph.from_edges(np.array([0], object), [1]),
    "seeds has dtype uint8.*mask": lambda: gf.NodeLoader(GRAPH, np.uint8([1, 0, 0, 1]), [1]),
    "seeds has dtype int64.*mask": lambda: gf.NodeLoader(
        gf.Graph.from_edges([0], [99]), np.arange(100) % 2, [1]
    ),
    "seeds has dtype int64.*100 nodes.*mask": lambda: LARGER_GRAPH.sample(INTEGER_MASK, [1]),
    "nodes has dtype int64.*mask": lambda: LARGER_GRAPH.subgraph(INTEGER_MASK),
    "seeds has dtype int32.*mask": lambda: TYPED_GRAPH.sample_neighbors(
        {"b": INTEGER_MASK.astype(np.int32)}, 1
    ),
    "exclude_edges has dtype uint8.*mask": lambda: gf.NodeLoader(
        LARGER_GRAPH, [0], [1], exclude_edges=INTEGER_MASK.astype(np.uint8)
    ),
    "exclude_edges has dtype int64.*mask": lambda: TYPED_GRAPH.sample(
        {"b": [0]}, [1], exclude_edges={FORWARD: INTEGER_MASK}
    ),
    r"seed_times\[0\] is 1000000000, which float32 may have rounded": lambda: TIMED_GRAPH.sample(
        [1], [1], seed_times=np.float32([10**9 + 1])
    ),
    r"times\[0\] is 4096, which float16": lambda: gf.Graph.from_edges(
        [0], [1], times=np.float16([4097])
    ),
    r"labels has the types \['a'\], but the targets have \['b'\]": lambda: gf.NodeLoader(
        TYPED_GRAPH, {"b": [0]}, [1], labels={"a": np.arange(100)}
    ),
    r"pairs has the columns \['dst', 'src'\]": lambda: gf.LinkLoader(
        GRAPH, import_pandas().DataFrame({"dst": [1, 3, 3], "src": [0, 2, 0]}), [1]
    ),
    "labels is a dict by type, but": lambda: gf.NodeLoader(
        GRAPH, [0], [1], labels={"a": np.arange(4)}
    ),
    "labels has an unsorted pandas index": lambda: gf.NodeLoader(
        GRAPH, [0], [1], labels=create_unsorted_series()
    ),
    "seeds has an unsorted pandas index": lambda: gf.NodeLoader(
        GRAPH, create_unsorted_series() > 1, [1]
    ),
    r"features\['x'\] has an unsorted pandas index": lambda: gf.NodeLoader(
        GRAPH, [0], [1], features={"x": create_unsorted_series().to_frame()}
    ),
    "table has an unsorted pandas index": lambda: gf.gather(create_unsorted_series(), [0]),
    "table has an unsorted pandas index, so": lambda: gf.quantize_table(
        create_unsorted_series().to_frame() / 2, "int8"
    ),
    "x has an unsorted pandas index": lambda: GRAPH.spmm(create_unsorted_series().to_frame() / 2),
    "source_rows has an unsorted pandas index": lambda: GRAPH.compute_sddmm(
        create_unsorted_series().to_frame() / 2, np.ones((4, 1))
    ),
    "weights has an unsorted pandas index": lambda: GRAPH.sample_negatives(
        [0], weights=create_unsorted_series()
    ),
    "node_times has an unsorted pandas index": lambda: gf.Graph.from_edges(
        [0], [3], node_times=create_unsorted_series()
    ),
    r"features\['arrow'\] has 1 missing": lambda: gf.NodeLoader(
        GRAPH, [0], [1], features={"arrow": pytest.importorskip("pyarrow").table(NULL_COLUMNS)}
    ),
    r"features\['polars'\] has 1 missing": lambda: gf.NodeLoader(
        GRAPH, [0], [1], features={"polars": pytest.importorskip("polars").DataFrame(NULL_COLUMNS)}
    ),
    r"seeds has shape \(1, 2\); it must be 1-D": lambda: gf.NodeLoader(
        GRAPH, np.nonzero([1, 1]), [1]
    ),
    r'features\["x"\] has shape \(200, 100\).*transposed': lambda: gf.NodeLoader(
        gf.Graph.from_edges([0], [99]), [0], [1], features={"x": np.ones((200, 100))}
    ),
    r"features\['x'\] is a sparse": lambda: gf.NodeLoader(
        GRAPH, [0], [1], features={"x": pytest.importorskip("scipy.sparse").eye(4)}
    ),
    r"exclude_pairs has shape \(2, 2\)": lambda: GRAPH.sample(
        [1], [1], exclude_pairs=((0, 1), (2, 3))
    ),
    r"edges\[.*\] has shape \(2, 2\)": lambda: gf.HeteroGraph({FORWARD: np.eye(2, dtype=int)}),
    "batch_size: expected int, got float 1000.0": lambda: gf.NodeLoader(
        GRAPH, [0], [1], batch_size=1e3
    ),
    r"fanouts\[1\] is .*object": lambda: GRAPH.sample([0], [1, object()]),
    "seed is 36893488147419103232": lambda: GRAPH.sample([0], [1], seed=2**65),
    "epoch is 1.5": lambda: gf.NodeLoader(GRAPH, [0], [1]).set_epoch(1.5),
    'method: expected .*got "xx': lambda: GRAPH.sample([0], [1], method="x" * 1000),
    "seeds names the node type": lambda: gf.HeteroGraph(
        {(f"source_type_{index}", "r", "b"): ([0], [0]) for index in range(50)}
    ).sample({"c": [0]}, [1]),
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_error_names_the_parameter_and_the_value_briefly(message):
    with pytest.raises(gf.Error, match=f"^{message}") as exception_info:
        INVALID_CALLS[message]()
    assert len(str(exception_info.value)) < 250


def test_from_edges_accepts_pandas_arrow_and_numpy_subclasses():
    pandas, arrow = import_pandas(), pytest.importorskip("pyarrow")
    for src in (
        np.ma.array([0, 2]),
        np.array([0, 2]).view(ArrayWithoutInterface),
        pandas.Series([0, 2], index=[9, 4], dtype="Int64"),
        arrow.chunked_array([[0], [2]]),
    ):
        assert gf.Graph.from_edges(src, [1, 3]).indices.tolist() == [0, 2]
    (batch,) = gf.NodeLoader(GRAPH, arrow.array([False, False, True, False]), [1])
    assert batch.nodes.tolist() == [2]
    assert gf.get_function("registry._CAPI_Echo")(np.ones(1).view(ArrayWithoutInterface)) == [1]


def test_sample_reads_pairs_by_row_or_by_column():
    pairs = np.array([(0, 1), (2, 3), (0, 0)])
    frame = import_pandas().DataFrame({"src": [0, 2], "dst": [1, 3]})
    for exclude_pairs in (
        pairs,
        pairs.T,
        pairs.tolist(),
        ([0, 2], [1, 3]),
        list(pairs[:2].T),
        frame,
    ):
        assert len(GRAPH.sample([1, 3], [-1], exclude_pairs=exclude_pairs).hops[0].indices) == 0


@pytest.mark.parametrize("relation", [FORWARD, ("recipient", "r", "sender")])
@pytest.mark.parametrize("step", [1, -1])
def test_pair_columns_are_matched_with_the_node_types(relation, step):
    columns = [(relation[0], [7, 8, 9]), (relation[2], [1, 2, 3])]
    graph = gf.HeteroGraph({relation: import_pandas().DataFrame(dict(columns[::step]))})
    assert graph.num_nodes == {relation[0]: 10, relation[2]: 4}


def test_edge_table_may_have_columns_named_after_the_node_types(tmp_path):
    frame = import_pandas().DataFrame({"b": np.zeros(100), "a": np.ones(100)})
    gf.save_dataset(tmp_path / "dataset", TYPED_GRAPH, edge_features={"x": {FORWARD: frame}})
    stored_table = gf.open_dataset(tmp_path / "dataset").edge_features["x"][FORWARD]
    np.testing.assert_array_equal(stored_table, frame)


def test_rows_are_matched_by_position_if_their_index_has_other_ids():
    labels = import_pandas().Series([1, 2, 3, 4], index=[70, 10, 90, 20])
    (batch,) = gf.NodeLoader(GRAPH, [0], [1], labels=labels)
    assert batch.labels.tolist() == [1]


def test_gather_reads_nullable_columns_and_an_empty_object_series():
    pandas = import_pandas()
    frame = pandas.DataFrame({"a": [1, 2], "b": [3, 4]}).convert_dtypes()
    assert gf.gather(frame, [1]).tolist() == [[2, 4]]
    assert gf.gather(frame, pandas.Series([], dtype=object)).shape == (0, 2)


@pytest.mark.parametrize("dtype", [float, object, "category"])
def test_gather_rejects_an_unsorted_index_of_any_numeric_dtype(dtype):
    rows = create_unsorted_series()
    with pytest.raises(gf.BadValueError, match="unsorted pandas index"):
        gf.gather(rows.set_axis(rows.index.astype(dtype)), [0])


def test_save_dataset_rejects_a_mask_with_an_unsorted_index(tmp_path):
    with pytest.raises(gf.BadValueError, match="unsorted pandas index"):
        gf.save_dataset(tmp_path / "dataset", GRAPH, arrays={"train": create_unsorted_series() > 1})


def test_save_dataset_rejects_rows_with_an_unsorted_index(tmp_path):
    with pytest.raises(gf.BadValueError, match="unsorted pandas index"):
        gf.save_dataset(tmp_path / "dataset", GRAPH, features={"x": create_unsorted_series()})


def test_loader_selects_the_labels_of_its_target_type():
    labels = {"a": np.zeros(100), "b": np.arange(100)}
    (batch,) = gf.NodeLoader(TYPED_GRAPH, {"b": [7]}, [1], labels=labels)
    assert batch.labels.tolist() == [7]


def test_loader_copies_a_frame_of_numbers_and_booleans():
    frame = import_pandas().DataFrame({"age": [1.5, 2, 3, 4], "is_member": [True] + [False] * 3})
    loader = gf.NodeLoader(GRAPH, [0], [1], features={"x": frame})
    frame.iloc[0, 0] = 9
    (batch,) = loader
    assert batch.features["x"].tolist() == [[1.5, 1]]


def test_float_times_are_accepted_while_they_are_exact():
    graph = gf.Graph.from_edges([0, 2], [1, 1], times=np.float32([2**24 - 2, 2**24 - 1]))
    assert graph.sample([1], [-1], seed_times=[2**24 - 1]).nodes.tolist() == [1, 0]


def test_hetero_graph_infers_the_layout_of_a_square_array_from_other_relations():
    graph = gf.HeteroGraph({FORWARD: np.array([[0, 1], [5, 6]]), REVERSE: np.zeros((2, 3), int)})
    assert graph.num_nodes == {"a": 2, "b": 7}


def test_sample_never_truncates_int64_results_for_jax():
    numpy_api = pytest.importorskip("jax.numpy")
    graph = gf.Graph([0, 1, 2], [0, 1], edge_ids=[7, 2**32 + 7])
    assert graph.sample_neighbors(numpy_api.array([0]), 1).original_edge_ids.tolist() == [7]
    with pytest.raises(gf.BadValueError, match="4294967303.*jax_enable_x64"):
        graph.sample_neighbors(numpy_api.array([1]), 1).original_edge_ids.tolist()
    src, dst = numpy_api.arange(4), numpy_api.arange(1, 5)
    (batch,) = gf.LinkLoader(gf.Graph.from_edges(src, dst), (src, dst), [2], shuffle=False)
    assert batch.nodes[batch.src].tolist() == [0, 1, 2, 3]


def test_tensor_rejects_a_legacy_export_of_read_only_memory():
    tensor = gf.Tensor(np.frombuffer(bytes(8)))
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()
    assert not np.from_dlpack(tensor).flags.writeable


def test_loader_generates_a_seed_for_none():
    graph = gf.Graph.from_edges([0], [999])
    first, second = (next(iter(gf.NodeLoader(graph, range(999), [0], seed=None))) for _ in range(2))
    assert first.nodes.tolist() != second.nodes.tolist()
    with pytest.raises(gf.BadValueError, match="seed is None"):
        gf.NodeLoader(graph, [0], [0], seed=None, rank=0, world_size=2)


@pytest.mark.parametrize("is_typed", [False, True])
def test_pickle_fetches_the_indices_of_a_batch_and_of_its_hops(placement, is_typed):
    src, dst = generate_edges(50, 400)
    typed_graph = gf.HeteroGraph({FORWARD: (src, dst), REVERSE: (dst, src)})
    graph = placement.store_graph(typed_graph if is_typed else gf.Graph.from_edges(src, dst))
    seeds = {"a": placement.to_device([1, 2])} if is_typed else placement.to_device([1, 2])
    expected = graph.sample(seeds, [3, 3], seed=1)
    for duplicate in (lambda value: pickle.loads(pickle.dumps(value)), copy.deepcopy):
        batch = duplicate(graph.sample(seeds, [3, 3], seed=1, fetch_indices=False))
        assert batch.start_fetch().is_done()
        assert batch_to_lists(batch) == batch_to_lists(expected)
        hops = duplicate(graph.sample(seeds, [3, 3], seed=1, fetch_indices=False).hops)
        hop, expected_hop = (
            last_hop[FORWARD] if is_typed else last_hop
            for last_hop in (hops[-1], expected.hops[-1])
        )
        for name in ("indices", "original_edge_ids", "csc_positions", "num_src"):
            np.testing.assert_array_equal(getattr(hop, name), getattr(expected_hop, name))


def test_link_loader_results_are_contiguous(device):
    pairs = generate_edges(100, 30)
    (batch,) = gf.LinkLoader(
        device.store_graph(gf.Graph.from_edges(*pairs, 100)), pairs, [2], negatives=3
    )
    for array in (batch.src, batch.dst, batch.negatives, *batch_to_arrays(batch).values()):
        assert np.asarray(array).flags.c_contiguous


@pytest.mark.heavy
def test_link_loader_small_results_do_not_retain_the_whole_batch(device):
    src, dst = np.random.default_rng(0).integers(0, 30_000, (2, 300_000))
    graph = gf.HeteroGraph({FORWARD: (src, dst), REVERSE: (dst, src)}, reverse={FORWARD: REVERSE})
    tables = {"w": {FORWARD: device.store_table(np.ones((300_000, 4)))}}
    targets = {FORWARD: (src[:100], dst[:100])}
    loader = gf.LinkLoader(device.store_graph(graph), targets, [10] * 3, edge_features=tables)
    (batch,) = loader
    hop = batch.hops[0][FORWARD]
    retained_arrays = [batch.src, batch.negatives, batch.seed_index["a"], hop.indptr, hop.indices]
    retained_arrays += [
        hop.original_edge_ids,
        hop.csc_positions,
        batch.edge_features["w"][0][FORWARD],
    ]
    del batch, hop
    gf.empty_cache()
    retained_arrays.clear()
    stats = gf.memory_stats()
    # The batch has about 9 MB. On a GPU, small arrays share allocations of up to 512 KiB.
    max_bytes = 400_000 if device.name == "cpu" else 1_000_000
    assert 0 < stats["host_cached"] + stats["gpu_cached"] < max_bytes


def test_gather_rejects_a_frame_whose_float_conversion_rounds_integers():
    frame = import_pandas().DataFrame({"time": [2**53 + 1, 7], "weight": [0.5, 1.5]})
    with pytest.raises(gf.BadValueError, match="in column 'time', which would be rounded"):
        gf.gather(frame, [0])
    assert gf.gather(frame[1:], [0]).tolist() == [[7, 1.5]]


@pytest.mark.parametrize("index", [[True, 2], (2, np.False_), [[2], [True]], {True, 2}])
def test_gather_rejects_booleans_among_integer_indices(index):
    with pytest.raises(gf.BadTypeError, match="index mixes booleans with integers"):
        gf.gather(np.arange(3), index)
