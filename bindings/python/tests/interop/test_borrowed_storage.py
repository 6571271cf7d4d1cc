"""Reallocating or freeing a borrowed torch storage causes no crash and no use after free."""

import gc
import pickle
import time

import graphfeed as gf
import numpy as np
import pytest
from support.graphs import generate_edges
from support.processes import get_resident_bytes

torch = pytest.importorskip("torch")

# Freeing a table of this size unmaps its memory, so that a use after free crashes.
ROW_COUNT, WIDTH = 70_000, 128
REALLOCATIONS = {
    "share_memory": lambda tensor: tensor.share_memory_(),
    "share_a_view": lambda tensor: tensor[:1].share_memory_(),
    "resize": lambda tensor: tensor.resize_(2 * len(tensor), *tensor.shape[1:]),
    "free_storage": lambda tensor: tensor.untyped_storage().resize_(0),
    "assign_data": lambda tensor: setattr(tensor, "data", tensor.clone()),
}


def create_table(device="cpu"):
    return torch.arange(float(ROW_COUNT), device=device)[:, None].repeat(1, WIDTH)


def reallocate_and_overwrite(tensor, reallocation):
    """Reallocate `tensor`. Return new tensors, which reuse its old memory if it was freed."""
    REALLOCATIONS[reallocation](tensor)
    if tensor.is_cuda:
        torch.cuda.empty_cache()
    return [torch.full((ROW_COUNT, WIDTH), -1.0, device=tensor.device) for _ in range(2)]


@pytest.mark.parametrize("reallocation", REALLOCATIONS)
def test_graph_and_unfetched_sample_stay_valid_after_reallocation(torch_device, reallocation):
    indptr = torch.tensor([0, 3, 5_000_000], device=torch_device)
    indices = torch.ones(5_000_000, dtype=torch.long, device=torch_device)
    graph = gf.Graph(indptr, indices, copy=False)
    sample = graph.sample_neighbors([0], -1, fetch_indices=False)
    _filler_tensors = reallocate_and_overwrite(indices, reallocation)
    assert sample.fetch_indices().tolist() == [1, 1, 1]
    assert graph.sample_neighbors([1], 2).indices.tolist() == [1, 1]


@pytest.mark.parametrize("reallocation", REALLOCATIONS)
@pytest.mark.parametrize("wrap", [gf.Tensor, lambda table: gf.FeatureTable(table, 0)])
def test_gather_rejects_a_wrapper_of_a_reallocated_tensor(wrap, reallocation):
    table = create_table()
    wrapper, view = wrap(table), gf.Tensor(table).numpy()
    _filler_tensors = reallocate_and_overwrite(table, reallocation)
    with pytest.raises(gf.BadValueError, match="has moved"):
        gf.gather(wrapper, [5])
    assert view[ROW_COUNT - 1, 0] == ROW_COUNT - 1


@pytest.mark.parametrize("reallocation", sorted(set(REALLOCATIONS) - {"free_storage"}))
def test_loader_reads_a_table_reallocated_during_an_epoch(torch_device, reallocation):
    table = create_table(torch_device)
    graph = gf.Graph.from_edges(*generate_edges(ROW_COUNT, 300_000))
    loader = gf.NodeLoader(graph, np.arange(6 * 512), [10], batch_size=512, features={"x": table})
    for batch_index, batch in enumerate(loader):
        assert batch.number == batch_index
        assert torch.equal(batch.features["x"][:, 0], batch.nodes + float(batch_index > 1))
        if batch_index == 1:
            _filler_tensors = reallocate_and_overwrite(table, reallocation)
            table += 1
    assert batch_index == 5


def test_loader_rejects_a_table_freed_during_an_epoch(torch_device):
    table = create_table(torch_device)
    graph = gf.Graph.from_edges(*generate_edges(ROW_COUNT, 300_000))
    batches = iter(gf.NodeLoader(graph, np.arange(ROW_COUNT), [10], features={"x": table}))
    next(batches)
    _filler_tensors = reallocate_and_overwrite(table, "free_storage")
    time.sleep(0.05)
    with pytest.raises(gf.BadValueError, match=r"features\['x'\]"):
        next(batches)


def test_gather_rejects_a_tensor_whose_storage_is_too_small(torch_device):
    table = create_table(torch_device)
    for byte_count in (64, 0):
        table.untyped_storage().resize_(byte_count)
        with pytest.raises(gf.BadValueError, match="table"):
            gf.gather(table, [ROW_COUNT - 1])


@pytest.mark.parametrize("is_reallocated", [False, True])
def test_tensor_frees_borrowed_storage_with_the_last_reference(is_reallocated):
    gc.collect()
    initial_bytes = get_resident_bytes()
    for _ in range(8):
        table = create_table()
        first, second = gf.Tensor(table), gf.Tensor(table[1:])
        if is_reallocated:
            table.resize_(ROW_COUNT + 1, WIDTH)
        del table, first, second
    assert get_resident_bytes() - initial_bytes < 2 * ROW_COUNT * WIDTH * 4


def test_tensor_leaves_borrowed_storage_usable_by_torch():
    table, shared = torch.arange(4.0), torch.arange(4.0).share_memory_()
    wrappers = gf.Tensor(table), gf.Tensor(shared)
    assert shared.is_shared()
    assert pickle.loads(pickle.dumps(table)).tolist() == wrappers[0].tolist()
    del wrappers
    assert table.resize_(100)[:4].tolist() == [0, 1, 2, 3]


def test_graph_returns_torch_arrays_as_copies(torch_device):
    graph = gf.Graph(*(torch.tensor(ids, device=torch_device) for ids in ([0, 1, 2], [1, 0])))
    graph.indices.zero_()
    graph.indptr.zero_()
    assert graph.sample_neighbors([0], -1).indices.tolist() == [1]


def test_pin_tracks_a_reallocated_storage(pinned):
    table = create_table()
    view = gf.pin(table)
    filler_tensors = reallocate_and_overwrite(table, "share_memory")
    table += 1
    assert gf.gather(view, pinned.to_device([7])).tolist() == [[8] * WIDTH]
    assert gf.gather(filler_tensors[0], pinned.to_device([7])).tolist() == [[-1] * WIDTH]


def test_pin_stays_registered_while_a_view_exists(pinned):
    gc.collect()
    table, initial_bytes = torch.ones(1000, 64), gf.memory_stats()["pinned"]
    view = gf.pin(table[:10])[2:]
    assert gf.memory_stats()["pinned"] - initial_bytes == table.nbytes
    del view
    assert gf.memory_stats()["pinned"] == initial_bytes


def test_pin_of_a_slice_does_not_break_torch_copies_cuda(torch_device):
    if torch_device == "cpu":
        pytest.skip("no GPU")
    table, array = torch.ones(100_000, 64), np.ones((100_000, 64), np.float32)
    edges = torch.zeros(2, 100_000, dtype=torch.long)
    graph = gf.Graph([0, 100_000], edges[0], copy=False)
    _pins = gf.pin(table[:50_000]), gf.FeatureTable(array[:50_000], 0), graph.pin()
    assert table.cuda().sum() == torch.from_numpy(array).cuda().sum() == 6_400_000
    assert edges.cuda().sum() == 0
