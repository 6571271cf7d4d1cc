"""Neither a prefetched batch nor a `FeatureTable` cache returns stale rows after a write."""

import ctypes
import itertools

import graphfeed as gf
import numpy as np
import pytest
from support.placement import IS_EMULATED
from support.prefetching import (
    BATCH_COUNT,
    NODE_COUNT,
    create_loader,
    iterate_after_prefetch,
    read_after_writes,
)


@pytest.mark.parametrize("is_cached", [False, True])
def test_loader_reflects_a_scatter(placement, is_cached):
    array = np.zeros((NODE_COUNT, 16), np.float32)
    device = placement.compute_device
    table = (
        gf.FeatureTable(array, array.nbytes, device=device)
        if is_cached
        else placement.store_table(array)
    )

    def write_row(row, value):
        gf.scatter(table, [row], [[value] * 16])

    assert read_after_writes(table, write_row, device) == list(range(BATCH_COUNT))


@pytest.mark.parametrize("mode", ["tensor", "view", "parameter", "inference", "pinned"])
def test_loader_reflects_a_torch_write(device, mode):
    torch = pytest.importorskip("torch")
    if (device.name == "cuda" and IS_EMULATED) or (device.name, mode) == ("cpu", "pinned"):
        pytest.skip("no GPU")
    with torch.inference_mode(mode == "inference"):
        tensor = torch.zeros(NODE_COUNT, 16, requires_grad=mode == "parameter")
        table = gf.pin(tensor) if mode == "pinned" else tensor[:, :4] if mode == "view" else tensor
        # A fused optimizer writes a parameter as `.data` does, without a version increment.
        write_row = (tensor.data if mode == "parameter" else tensor).__setitem__
        assert read_after_writes(table, write_row, device.name) == list(range(BATCH_COUNT))


@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_loader_reflects_an_untracked_write_to_a_gpu_table_cuda(cuda, framework):
    module = pytest.importorskip(framework)
    if IS_EMULATED:
        pytest.skip("no GPU")
    table = module.zeros((NODE_COUNT, 16))
    table = table.cuda() if framework == "torch" else table
    write_row = (table.data if framework == "torch" else table).__setitem__
    assert read_after_writes(table, write_row, "cuda") == list(range(BATCH_COUNT))


def test_loader_reflects_a_bulk_write_through_a_raw_pointer():
    table = np.zeros((NODE_COUNT, 16), np.float32)
    address = table.ctypes.data

    def fill_table(_, value):
        ctypes.memmove(address, np.full_like(table, value).tobytes(), table.nbytes)

    assert read_after_writes(table, fill_table) == list(range(BATCH_COUNT))


@pytest.mark.filterwarnings("error")
def test_feature_table_distrusts_older_aliases_but_not_views(device):
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(NODE_COUNT, 4)
    views = [tensor[1:], tensor.t()]
    for table in (tensor, *views):
        source = gf.pin(table) if device.name == "cuda" else table
        assert gf.FeatureTable(source, tensor.nbytes).shape == table.shape
    weight = torch.nn.Parameter(torch.zeros(NODE_COUNT, 4))
    with pytest.warns(UserWarning, match="shares its memory"):
        assert gf.FeatureTable(weight.detach(), weight.nbytes).cached_rows == 0


def test_loader_with_a_numpy_table_yields_the_array_type_of_its_seeds():
    torch = pytest.importorskip("torch")
    graph, table = gf.Graph.from_edges([0], [1]), np.ones((2, 3), np.float32)
    for seeds, array_type in [(torch.arange(2), torch.Tensor), (np.arange(2), np.ndarray)]:
        (batch,) = gf.NodeLoader(graph, seeds, [1], features={"x": table})
        assert type(batch.nodes) is type(batch.features["x"]) is array_type


def test_loader_makes_the_array_of_from_numpy_read_only_during_an_epoch():
    torch = pytest.importorskip("torch")
    array = np.zeros((NODE_COUNT + 1, 4))
    for _ in itertools.islice(create_loader(labels=torch.from_numpy(array[1:])), BATCH_COUNT - 1):
        with pytest.raises(ValueError, match="read-only"):
            array[1234] = 1
    assert array.flags.writeable


def test_loader_makes_a_numpy_table_read_only_during_an_epoch(placement):
    base = np.zeros((NODE_COUNT + 1, 4))
    table = gf.pin(base[1:]) if placement.name == "pinned" else base[1:]
    first, second = (iter(create_loader(placement.compute_device, labels=table)) for _ in range(2))
    next(first), next(second)
    first.close()
    for array in (base, table):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    assert len(list(second)) == BATCH_COUNT - 1
    assert (base.flags.writeable, table.flags.writeable) == (True, True)


def test_loader_makes_a_numpy_table_writable_with_its_last_batch():
    table = np.zeros((NODE_COUNT, 4))
    batches, flags = iter(create_loader(labels=table)), []
    for _ in range(BATCH_COUNT):
        next(batches)
        flags.append(table.flags.writeable)
    assert flags == [False] * (BATCH_COUNT - 1) + [True]


def test_loader_makes_a_byte_swapped_table_read_only_while_it_holds_a_copy():
    table = np.zeros(NODE_COUNT, ">f4")
    loader = create_loader(labels=table)
    assert not table.flags.writeable
    del loader
    assert table.flags.writeable


def test_feature_table_reflects_a_scatter_and_rejects_other_writes(cuda):
    array = np.zeros((NODE_COUNT, 4))
    tables = [gf.FeatureTable(array, array.nbytes) for _ in range(2)]
    assert not any(gf.gather(table, [7]).numpy().any() for table in tables)
    with pytest.raises(ValueError, match="read-only"):
        array[777] = 1
    for value, target in enumerate([array, *tables], 1):
        gf.scatter(target, [777], [[value] * 4])
        assert [gf.gather(table, [777]).tolist() for table in tables] == [[[value] * 4]] * 2
    del tables, target
    gf.empty_cache()
    assert array.flags.writeable


def test_feature_table_reflects_a_torch_write_cuda(cuda):
    torch = pytest.importorskip("torch")
    if IS_EMULATED:
        pytest.skip("no GPU")
    tensor = torch.zeros(NODE_COUNT, 4)
    table = gf.FeatureTable(tensor, tensor.nbytes)
    tensor[777] = 1
    assert gf.gather(table, [777]).tolist() == [[1] * 4]
    assert read_after_writes(table, tensor.__setitem__, "cuda") == list(range(BATCH_COUNT))
    assert table.misses == 0


def test_feature_table_caches_no_rows_of_a_parameter():
    torch = pytest.importorskip("torch")
    with pytest.warns(UserWarning, match="no rows are cached"):
        table = gf.FeatureTable(torch.zeros(4, 4, requires_grad=True), 1000)
    assert table.cached_rows == 0


def test_large_feature_table_is_bypassed_while_its_table_changes_for_each_gather(cuda):
    array = np.zeros((1 << 14, 256), np.float32)
    table, misses = gf.FeatureTable(array, array.nbytes), []
    for value in range(4):
        gf.scatter(array, [777], [[value] * 256])
        assert gf.gather(table, [777]).tolist() == [[value] * 256]
        misses.append(table.misses)
    assert misses == [0, 0, 1, 2]
    assert gf.gather(table, np.arange(len(array))).numpy().sum() == 3 * 256
    assert table.misses == 2


def test_host_loader_reflects_a_write_to_a_vector_of_labels():
    labels = np.zeros(NODE_COUNT)
    loader = create_loader(labels=labels)
    for _ in range(2):
        labels[:] = 0
        for batch in iterate_after_prefetch(loader):
            assert batch.labels[0] == batch.number
            labels[batch.nodes[0] + 1] = batch.number + 1
