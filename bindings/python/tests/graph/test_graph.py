"""Construction, validation, array ownership and pickling of `Graph`."""

import ctypes
import pickle

import graphfeed as gf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.strategies import ID_DTYPES


@pytest.mark.parametrize(
    ("indptr", "indices", "edge_ids", "error_type", "message"),
    [
        ([0, 2, 1, 2], [0, 1], None, ValueError, r"indptr\[2\] is 1, after 2"),
        ([0, 1, 3], [0, 1], None, ValueError, "ends at 3, but indices has 2"),
        ([1, 2], [0, 0], None, ValueError, "must start at 0"),
        ([0, 2**40, 1], [0], None, ValueError, "limit"),
        ([], [], None, ValueError, "indptr is empty"),
        ([0, 1, 2], [0, 2], None, IndexError, r"indices\[1\] is 2, but the graph has 2 nodes"),
        ([0, 1, 2], [-1, 0], None, IndexError, r"indices\[0\] is -1"),
        ([0, 1], [0.0], None, TypeError, "indices has dtype float64"),
        ([[0, 1]], [0], None, ValueError, "1-D"),
        ([0, 1], [0], [1, 2], ValueError, "edge_ids has 2 entries"),
    ],
)
def test_graph_rejects_invalid_csc_arrays(device, indptr, indices, edge_ids, error_type, message):
    with pytest.raises(error_type, match=message):
        gf.Graph(device.to_device(np.array(indptr)), device.to_device(np.array(indices)), edge_ids)
    assert gf.Graph(device.to_device([0, 1]), device.to_device([0])).num_edges == 1


@pytest.mark.parametrize(
    ("src", "dst", "num_nodes", "error_type", "message"),
    [
        ([0, 1], [0], None, ValueError, "src has 2 entries, but dst has 1"),
        ([0, 5], [0, 1], 5, IndexError, r"src\[1\] is 5"),
        ([0, 1], [0, -1], None, IndexError, r"dst\[1\] is -1"),
        ([10**18], [0], None, IndexError, "up to 4294967295 nodes"),
        ([0], [0], -1, ValueError, "num_nodes is -1"),
        ([0], [0], 2**40, ValueError, "limit"),
    ],
)
def test_from_edges_rejects_invalid_edge_lists(device, src, dst, num_nodes, error_type, message):
    with pytest.raises(error_type, match=message):
        gf.Graph.from_edges(device.to_device(src), device.to_device(dst), num_nodes)


def test_graph_copies_its_arrays_by_default():
    indptr, indices = np.array([0, 1, 1]), np.array([1], np.int32)
    borrowed, copied = gf.Graph(indptr, indices, copy=False), gf.Graph(indptr, indices)
    assert np.shares_memory(borrowed.indices, indices)
    indices[0] = 1000
    assert copied.sample_neighbors([0], 1).indices.tolist() == [1]
    with pytest.raises(ValueError, match="WRITEABLE"):
        copied.indices.flags.writeable = True


@pytest.mark.parametrize("name", ["indptr", "indices", "edge_ids"])
def test_graph_ignores_a_write_that_bypasses_the_read_only_flag(name):
    graph = gf.Graph.from_edges([0, 1, 2], [2, 0, 0])
    expected = getattr(graph, name).tolist()
    for _ in range(5):
        array = getattr(graph, name)
        assert (array.tolist(), array.flags.writeable) == (expected, False)
        ctypes.memset(array.ctypes.data, 0, array.nbytes)
    assert [ids.tolist() for ids in graph.to_edges()] == [[0, 1, 2], [2, 0, 0]]


def test_graph_keeps_the_copy_of_an_array_only_if_it_is_read_repeatedly():
    graph = gf.Graph.from_edges([0, 1, 2], [2, 0, 0])
    arrays = [graph.indices for _ in range(4)]
    assert [np.shares_memory(array, arrays[-1]) for array in arrays] == [False, False, True, True]


@pytest.mark.parametrize(("mode", "is_shared"), [("r", True), ("r+", False), ("c", False)])
def test_graph_borrows_a_memory_map_only_if_it_is_read_only(tmp_path, mode, is_shared):
    np.save(tmp_path / "indices.npy", np.array([1]))
    indices = np.load(tmp_path / "indices.npy", mmap_mode=mode)
    indices.flags.writeable = False
    assert np.shares_memory(gf.Graph([0, 1, 1], indices).indices, indices) == is_shared


def test_graph_ignores_a_later_write_to_its_input(device):
    indices = device.to_device([1])
    graph = gf.Graph(device.to_device([0, 1, 1]), indices)
    gf.scatter(indices, [0], [10**9])
    assert graph.sample(device.to_device([0]), [1, 1]).nodes.tolist() == [0, 1]


def test_graph_ignores_a_later_sort_of_a_scipy_matrix():
    sparse = pytest.importorskip("scipy.sparse")
    matrix = sparse.csc_array(([0.0, 1.0], [2, 1], [0, 2, 2, 2]), shape=(3, 3))
    graph = gf.Graph(matrix.indptr, matrix.indices, weights=matrix.data)
    matrix.sort_indices()
    assert graph.sample_neighbors([0], -1, weighted=True).indices.tolist() == [1]


def test_graph_returns_gpu_arrays_as_copies(cuda):
    graph = cuda.create_graph([(1, 0)])
    gf.scatter(graph.indices, [0], [0])
    assert graph.indices.tolist() == graph.sample_neighbors([0], 1).indices.tolist() == [1]


def test_graph_samples_from_a_memory_map(placement, tmp_path):
    np.save(tmp_path / "indices.npy", np.array([1, 2, 0], np.int32))
    for mode in ("r", "r+", "c"):
        graph = placement.store_graph(
            gf.Graph([0, 2, 3, 3], np.load(tmp_path / "indices.npy", mmap_mode=mode))
        )
        assert graph.sample(placement.to_device([1]), [2, 2]).nodes.tolist() == [1, 0, 2]


def test_graph_properties_round_trip_through_pickle(placement):
    graph = placement.create_graph([(1, 0), (0, 1), (2, 0)], 4)
    for instance in (graph, pickle.loads(pickle.dumps(graph))):
        assert (instance.num_nodes, instance.num_edges, instance.is_pinned) == (
            4,
            3,
            placement.name == "pinned",
        )
        assert instance.device == ("cuda:0" if placement.name == "cuda" else "cpu")
        assert instance.to("cpu").edge_ids.tolist() == [0, 2, 1]


def test_graph_keeps_its_edge_id_range_through_pickle(placement):
    graph = pickle.loads(
        pickle.dumps(placement.store_graph(gf.Graph.from_edges([1, 0, 1], [1, 1, 0])))
    )
    assert graph.sample_neighbors([1], -1, exclude_edges=[0]).original_edge_ids.tolist() == [1]
    with pytest.raises(IndexError, match=r"exclude_edges\[0\] is 3"):
        graph.sample([0], [1], exclude_edges=[3])


@pytest.mark.parametrize(
    ("edge_ids", "error_type", "message"),
    [([1, 1, 1], ValueError, "repeats an ID"), ([0, 3, 1], IndexError, r"edge_ids\[1\] is 3")],
)
def test_graph_rejects_numbered_edge_ids_that_are_no_permutation(
    device, edge_ids, error_type, message
):
    with pytest.raises(error_type, match=message):
        gf.Graph([0, 3], [0, 0, 0], device.to_device(edge_ids), numbered=True)


def test_graph_to_rejects_invalid_devices():
    graph = gf.Graph([0], [])
    with pytest.raises(ValueError, match="cuda:N"):
        graph.to("tpu")
    with pytest.raises(gf.Error, match=r"no cuda:99|CUDA driver"):
        graph.to("cuda:99")


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20))), ID_DTYPES, ID_DTYPES)
def test_from_edges_is_a_stable_sort(device, edges, src_dtype, dst_dtype):
    src, dst = np.array(edges, int).reshape(-1, 2).T
    graph = gf.Graph.from_edges(device.to_device(src, src_dtype), device.to_device(dst, dst_dtype))
    order = np.argsort(dst, kind="stable")
    assert graph.num_nodes == np.max(edges, initial=-1) + 1
    assert graph.indptr.tolist() == np.searchsorted(dst[order], range(graph.num_nodes + 1)).tolist()
    assert (graph.indices.tolist(), graph.edge_ids.tolist()) == (
        src[order].tolist(),
        order.tolist(),
    )


@pytest.mark.parametrize("node_count", [1, 1000, 1_000_000])
def test_from_edges_sorts_a_graph_that_exceeds_the_caches(node_count):
    src, dst = np.random.default_rng(0).integers(0, node_count, (2, 300_000))
    graph, order = gf.Graph.from_edges(src, dst, node_count), np.argsort(dst, kind="stable")
    np.testing.assert_array_equal(graph.indptr, np.searchsorted(dst[order], range(node_count + 1)))
    np.testing.assert_array_equal(graph.indices, src[order])
    np.testing.assert_array_equal(graph.edge_ids, order)
