"""A copy of an object behaves as the original does, and an assignment takes effect or fails."""

import copy
import multiprocessing

import graphfeed as gf
import numpy as np
import pytest

STAR_GRAPH = gf.Graph.from_edges([1, 2, 3], [0, 0, 0], 100)
COPY_FUNCTIONS = pytest.mark.parametrize("copy_object", [copy.copy, copy.deepcopy])


def test_spmm_of_a_hop_uses_assigned_arrays():
    (hop,) = STAR_GRAPH.sample([0], [-1]).hops
    x = np.float32([[0], [1], [10], [100]])
    assert hop.spmm(x).tolist() == [[111]]
    hop.indptr, hop.indices = np.array([0, 1]), hop.indices[:1]
    assert hop.spmm(x).tolist() == [[1]]


@COPY_FUNCTIONS
def test_copy_of_a_dataset_keeps_its_edits(copy_object, tmp_path):
    gf.save_dataset(tmp_path / "dataset", STAR_GRAPH, arrays={"train": [0, 1, 2]})
    dataset = gf.open_dataset(tmp_path / "dataset")
    dataset.arrays["train"] = np.array([0])
    assert copy_object(dataset).arrays["train"].tolist() == [0]


@COPY_FUNCTIONS
def test_copy_of_a_graph_keeps_the_array_type_of_its_results(copy_object):
    torch = pytest.importorskip("torch")
    graph = gf.Graph.from_edges(torch.tensor([0, 1]), torch.tensor([1, 2]))
    assert isinstance(copy_object(graph).sample([1], [1]).nodes, torch.Tensor)


@pytest.mark.parametrize("option", [("batch_size", 5), ("shuffle", False), ("drop_last", True)])
def test_loader_rejects_a_change_of_an_option(option):
    loader = gf.NodeLoader(STAR_GRAPH, np.arange(100), [1], batch_size=10)
    with pytest.raises(AttributeError, match=f"{option[0]} cannot change"):
        setattr(loader, *option)


def wrap_in_workers(loader, worker_count):
    torch_data = pytest.importorskip("torch.utils.data")

    class InputIds(torch_data.IterableDataset):
        def __iter__(self):
            return (batch.input_id.tolist() for batch in loader)

    return torch_data.DataLoader(
        InputIds(), batch_size=None, num_workers=worker_count, multiprocessing_context="fork"
    )


@pytest.mark.parametrize("ranks", [{}, {"rank": 1, "world_size": 2}])
def test_loader_advances_in_each_pass_of_workers(ranks):
    torch = pytest.importorskip("torch")
    options = {"batch_size": 25, "seed": 1, **ranks}
    loader, reference = (gf.NodeLoader(STAR_GRAPH, range(100), [1], **options) for _ in range(2))
    for pass_index, worker_count in enumerate([2, 1, 1, 2, 2]):
        torch.manual_seed(0)
        if pass_index == 3:
            loader.set_epoch(7, 1)
            reference.set_epoch(7, 1)
        expected = [batch.input_id.tolist() for batch in reference for _ in range(worker_count)]
        assert list(wrap_in_workers(loader, worker_count)) == expected


def test_concurrent_passes_of_workers_get_different_epochs():
    pytest.importorskip("torch")
    loader, reference = (gf.NodeLoader(STAR_GRAPH, range(100), [1], seed=1) for _ in range(2))
    has_second_started = multiprocessing.get_context("fork").Event()
    first, second = wrap_in_workers(loader, 2), wrap_in_workers(loader, 2)
    first.worker_init_fn = lambda _: has_second_started.wait()
    first_batches, second_batches = iter(first), list(second)
    has_second_started.set()
    expected = [[batch.input_id.tolist() for batch in reference] * 2 for _ in range(2)]
    assert [second_batches, list(first_batches)] == expected


def test_scatter_writes_to_a_view_of_a_table_during_an_epoch():
    x = np.zeros((100, 4), np.float32)
    rows = []
    for batch in gf.NodeLoader(STAR_GRAPH, [5, 5], [1], batch_size=1, features={"x": x}):
        rows += batch.features["x"].tolist()
        gf.scatter(x[:, :2], [5], np.ones((1, 2), np.float32))
    assert rows == [[0, 0, 0, 0], [1, 1, 0, 0]]


def test_scatter_rejects_overlapping_windows_of_a_table_during_an_epoch():
    x = np.zeros(100, np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(x, 2)
    batches = iter(gf.NodeLoader(STAR_GRAPH, [5, 6], [1], batch_size=1, features={"x": x}))
    next(batches)
    with pytest.raises(gf.Error, match="read-only"):
        gf.scatter(windows, [0], np.ones((1, 2), np.float32))


def test_numpy_view_of_a_tensor_is_read_only_during_an_epoch():
    tensor = gf.Tensor(np.zeros((100, 4), np.float32))
    loader = gf.NodeLoader(STAR_GRAPH, [5, 6], [1], batch_size=1, features={"x": tensor})
    assert [tensor.numpy().flags.writeable for _ in loader] == [False, True]
