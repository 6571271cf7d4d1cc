"""A write to a torch table is detected through any tensor and operation, and a read is not."""

import copy
import ctypes
import itertools
import subprocess
import threading

import graphfeed as gf
import numpy as np
import pytest
from graphfeed._storage_tracker import track_storage
from graphfeed._tensor_watch import TensorWatch
from support.prefetching import (
    BATCH_COUNT,
    NODE_COUNT,
    create_loader,
    iterate_after_prefetch,
    read_after_writes,
)

torch = pytest.importorskip("torch")


def step_fused_optimizer(row, value):
    parameter = torch.nn.Parameter(row)
    parameter.grad = row - value
    torch.optim.SGD([parameter], lr=1, fused=True).step()


def assign_to_data(row, value):
    alias = torch.empty(0)
    alias.data = row
    alias.fill_(value)


def write_through_inference_view(row, value):
    with torch.inference_mode():
        row.view(torch.int32).copy_(torch.full_like(row, value).view(torch.int32))


def write_through_storage(row, value):
    start = row.storage_offset() * row.itemsize
    row.untyped_storage()[start : start + row.nbytes].copy_(
        torch.full_like(row, value).untyped_storage()
    )


def receive_from_collective(row, value):
    group = torch.distributed.ProcessGroupGloo(torch.distributed.HashStore(), 0, 1)
    group.alltoall_base(row, torch.full_like(row, value), [], []).wait()


def copy_to_address(address, row, value):
    ctypes.memmove(address, np.full(len(row), value, np.float32).tobytes(), row.nbytes)


#: Each fills a row without advancing its version counter, and leaves no alias alive.
UNVERSIONED_WRITES = {
    "apply_": lambda row, value: row.apply_(lambda _: value),
    "map_": lambda row, value: row.map_(torch.zeros_like(row), lambda *_: value),
    "copy": lambda row, value: copy.copy(row).fill_(value),
    "set_": lambda row, value: torch.empty(0).set_(row).fill_(value),
    "unsafe_chunk": lambda row, value: row.unsafe_chunk(1)[0].fill_(value),
    "batch_norm": lambda row, value: torch.nn.functional.batch_norm(
        torch.full((2, len(row)), float(value)), row, torch.ones_like(row), None, None, True, 1
    ),
    "data_ptr": lambda row, value: copy_to_address(row.data_ptr(), row, value),
    "dlpack": lambda row, value: torch.from_dlpack(row).fill_(value),
    "fused optimizer": step_fused_optimizer,
    "assignment to data": assign_to_data,
    "inference view": write_through_inference_view,
    "storage": write_through_storage,
    "collective": receive_from_collective,
}


@pytest.mark.parametrize("name", UNVERSIONED_WRITES)
def test_loader_reflects_an_unversioned_write(name):
    tensor = torch.zeros(NODE_COUNT, 16)
    values = read_after_writes(
        tensor, lambda row, value: UNVERSIONED_WRITES[name](tensor[row], value)
    )
    assert values == list(range(BATCH_COUNT))


@pytest.mark.parametrize("name", UNVERSIONED_WRITES)
def test_feature_table_reflects_an_unversioned_write(cuda, name):
    tensor = torch.zeros(NODE_COUNT, 16)
    table = gf.FeatureTable(gf.Tensor(tensor), tensor.nbytes)
    for value in range(3):
        UNVERSIONED_WRITES[name](tensor[777], value)
        assert gf.gather(table, [777]).tolist() == [[value] * 16]
    assert table.misses == 0


@pytest.mark.parametrize("name", UNVERSIONED_WRITES)
def test_neighbor_loader_reflects_an_unversioned_write(name):
    pyg = pytest.importorskip("torch_geometric")
    from graphfeed.pyg import NeighborLoader

    data = pyg.data.Data(x=torch.zeros(NODE_COUNT, 16), edge_index=torch.tensor([[0], [1]]))
    values = []
    for batch in NeighborLoader(data, [1], input_nodes=torch.arange(12) + 1234):
        values.append(int(batch.x[0, 0]))
        if len(values) > 3:
            UNVERSIONED_WRITES[name](data.x[int(batch.n_id[0]) + 1], len(values))
    assert values == [0] * 4 + list(range(4, 12))


@pytest.mark.parametrize(
    "export",
    [torch.from_dlpack, lambda tensor: gf.Tensor(tensor).numpy()],
    ids=["dlpack", "Tensor"],
)
def test_watch_reports_writes_while_an_export_is_alive(export):
    tensor = torch.zeros(NODE_COUNT, 16)
    batches = iterate_after_prefetch(create_loader(labels=tensor))
    next(batches)
    alias = export(tensor)
    for batch in batches:
        assert batch.labels[0, 0] == batch.number - 1
        alias[int(batch.nodes[0]) + 1] = batch.number


def test_feature_table_reflects_writes_through_a_kept_dlpack_import(cuda):
    tensor = torch.zeros(NODE_COUNT, 4)
    table = gf.FeatureTable(gf.Tensor(tensor), tensor.nbytes)
    assert not gf.gather(table, [777]).numpy().any()
    alias = torch.from_dlpack(tensor)
    for value in range(3):
        alias[777] = value
        with pytest.warns(UserWarning, match="the cache is not reused"):
            assert gf.gather(table, [777]).tolist() == [[value] * 4]


def test_reads_views_and_borrows_do_not_count_as_writes(device):
    """Otherwise a loader would stop prefetching, and a cache would reload for each gather."""
    tensor, index = torch.zeros(NODE_COUNT, 4), torch.arange(3)
    pinned = gf.pin(tensor)[:] if device.name == "cuda" else tensor[:]
    loader = create_loader(features={"x": pinned}, labels=tensor)
    batches, tracker = iter(loader), loader._tables._borrowed_arrays[0].storage_tracker
    next(batches)
    reads = [
        lambda: tensor[index] @ tensor.t(),
        lambda: (tensor.detach(), tensor.data, tensor[1:], torch.as_tensor(tensor)),
        lambda: (gf.gather(tensor, index), gf.gather(tensor[1:], [0]), gf.Tensor(tensor)),
        lambda: gf.FeatureTable(tensor.t(), 0),
        lambda: list(create_loader(labels=tensor)),
        lambda: copy.deepcopy(tensor),
    ]
    results = []
    for read in reads:
        results.append(read())
        assert tracker.poll_version() == 0
    results.clear()
    tensor.data[0] = 1
    gf.gather(tensor, index)
    assert [tracker.poll_version() for _ in range(2)] == [1, 1]


def test_older_views_in_python_objects_do_not_count_as_writers():
    tensor = torch.zeros(NODE_COUNT, 4)
    views = {"rows": [tensor[row] for row in range(3000)], "transpose": tensor.t()}
    loader = create_loader(labels=views["transpose"].t())
    tracker = loader._tables._borrowed_arrays[0].storage_tracker
    assert [tracker.poll_version() for _ in loader] == [0] * BATCH_COUNT


def test_feature_table_is_reused_once_an_older_export_is_freed(cuda):
    tensor = torch.zeros(NODE_COUNT, 4)
    alias = torch.from_dlpack(tensor[700:])
    table = gf.FeatureTable(gf.Tensor(tensor), tensor.nbytes)
    for value in range(2):
        alias[77] = value
        with pytest.warns(UserWarning, match="the cache is not reused"):
            assert gf.gather(table, [777]).tolist() == [[value] * 4]
    del alias
    assert gf.gather(table, [777]).tolist() == [[1] * 4]
    assert not table._borrowed.storage_tracker.watch.is_volatile


def test_feature_table_caches_an_inference_tensor(cuda):
    with torch.inference_mode():
        tensor = torch.zeros(NODE_COUNT, 4)
        table = gf.FeatureTable(gf.Tensor(tensor), tensor.nbytes)
        for value in range(3):
            tensor[777] = value
            assert gf.gather(table, [777]).tolist() == [[value] * 4]
    assert table.hits == 3


def test_watch_tolerates_concurrent_writers():
    tensor, stop_event, errors = torch.zeros(4, 64), threading.Event(), []
    watch = TensorWatch(tensor)

    def write_row(row):
        try:
            while not stop_event.is_set():
                row.add_(1)
        except RuntimeError as error:
            errors.append(error)

    threads = [threading.Thread(target=write_row, args=(row,)) for row in tensor.data]
    for thread in threads:
        thread.start()
    write_count = 0
    while write_count < 1000 and not errors:
        write_count += watch.poll_write()
        stop_event.wait(1e-6)
    stop_event.set()
    for thread in threads:
        thread.join()
    assert errors == []
    assert [watch.poll_write() for _ in range(3)][-1] is False
    tensor.data[0] = 0
    assert watch.poll_write()


def test_watch_leaves_the_checks_of_other_storages_intact():
    watch, original = TensorWatch(torch.zeros(2)), torch.zeros(2)
    torch._lazy_clone(original).add_(1)
    assert original.tolist() == [0, 0]
    torch._C._set_throw_on_mutable_data_ptr(original)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="data pointer"):
            original.data_ptr()
    assert not watch.poll_write()


def test_loader_without_probes_gathers_on_delivery(monkeypatch):
    monkeypatch.setattr("graphfeed._storage_probe._find_layout", lambda: None)
    tensor = torch.zeros(NODE_COUNT, 16)
    values = read_after_writes(tensor, lambda row, value: tensor.data[row].fill_(value))
    assert values == list(range(BATCH_COUNT))


ALIAS_FACTORIES = {
    "data": lambda tensor: tensor.data,
    "data of a view": lambda tensor: tensor[:, :].data.detach(),
    "numpy": lambda tensor: tensor.numpy()[:],
    "asarray": np.asarray,
    "DLPack": torch.from_dlpack,
    "DLPack of a view": lambda tensor: torch.from_dlpack(tensor[:]),
    "Tensor": lambda tensor: gf.Tensor(tensor).numpy(),
    "import of a Tensor": lambda tensor: torch.from_dlpack(gf.Tensor(tensor)),
}


@pytest.mark.parametrize("is_kept", [False, True])
@pytest.mark.parametrize("name", ALIAS_FACTORIES)
def test_loader_reflects_a_write_through_a_torch_alias(name, is_kept):
    tensor, aliases = torch.zeros(NODE_COUNT, 16), []
    loader = create_loader(features={"x": tensor})
    for batch in iterate_after_prefetch(loader):
        assert batch.features["x"][0, 0] == batch.number
        if not is_kept or not aliases:
            aliases = [ALIAS_FACTORIES[name](tensor)]
        aliases[0][int(batch.nodes[0]) + 1] = batch.number + 1
        if not is_kept:
            aliases.clear()


@pytest.mark.parametrize("name", ALIAS_FACTORIES)
def test_loader_reflects_a_write_through_an_alias_that_is_older_than_it(name):
    tensor = torch.zeros(NODE_COUNT, 16)
    alias = ALIAS_FACTORIES[name](tensor)
    for batch in iterate_after_prefetch(create_loader(features={"x": tensor})):
        assert batch.features["x"][0, 0] == batch.number
        alias[int(batch.nodes[0]) + 1] = batch.number + 1


@pytest.mark.parametrize("mode", ["fused parameter", "assignment", "set_", "copy"])
def test_loader_reflects_a_write_through_an_alias_that_is_newer_than_it(mode):
    tensor, alias = torch.zeros(NODE_COUNT, 16), torch.nn.Parameter(torch.empty(0))
    loader = create_loader(features={"x": tensor})
    if mode == "assignment":
        alias.data = tensor
    elif mode == "set_":
        alias = torch.empty(0).set_(tensor)
    else:
        alias = copy.copy(tensor) if mode == "copy" else torch.nn.Parameter(tensor)
    optimizer = torch.optim.SGD([alias], lr=1, fused=mode == "fused parameter")
    for batch in iterate_after_prefetch(loader):
        assert batch.features["x"][0, 0] == batch.number
        alias.grad = torch.zeros_like(tensor)
        alias.grad[int(batch.nodes[0]) + 1] = -(batch.number + 1)
        optimizer.step()


def test_watch_preserves_torch_behavior():
    tensor = torch.zeros(NODE_COUNT, 4)
    batches = iter(create_loader(labels=tensor))
    next(batches)
    view = tensor.view(torch.int32)[7:, 1]
    with torch.inference_mode():
        assert view.data.is_set_to(view)
        assert view.data.dtype == torch.int32
    weight = torch.ones(4, requires_grad=True)
    loss = (tensor * weight).sum()
    tensor.data[0] = 2
    loss.backward()
    assert weight.grad.tolist() == [2] * 4
    weight.data = torch.zeros(3)
    assert weight.shape == (3,)
    assert torch.eye(2).to_sparse().data.is_sparse
    assert torch.func.grad(lambda x: (x * x.data).sum())(torch.ones(2)).tolist() == [1, 1]
    compiled = torch.compile(lambda x: x.data + 1, backend="eager", fullgraph=True)
    assert compiled(tensor)[0].tolist() == [3] * 4
    assert len(list(batches)) == BATCH_COUNT - 1


@pytest.mark.parametrize("is_kept", [False, True])
@pytest.mark.filterwarnings("ignore:a FeatureTable's tensor is held")
def test_feature_table_reflects_a_write_through_numpy(cuda, is_kept):
    tensor = torch.zeros(NODE_COUNT, 4)
    table = gf.FeatureTable(gf.Tensor(tensor), tensor.nbytes)
    assert not gf.gather(table, [777]).numpy().any()
    tensor[0], arrays = 1, [tensor.numpy()] * is_kept
    for value in range(3):
        torch.from_numpy(arrays[0] if is_kept else tensor.numpy())[777] = value
        assert gf.gather(table, [777]).tolist() == [[value] * 4]


EXTENSION_SOURCE = """
#include <c10/core/StorageImpl.h>
extern "C" void write_value(c10::StorageImpl* storage, float value) {
  *static_cast<float*>(storage->mutable_data()) = value;
}
"""


def test_watch_detects_a_write_by_an_extension_that_is_loaded_later(tmp_path):
    extensions = pytest.importorskip("torch.utils.cpp_extension")
    source_path, library_path = tmp_path / "extension.cpp", tmp_path / "extension.so"
    source_path.write_text(EXTENSION_SOURCE)
    options = [f"-I{path}" for path in extensions.include_paths()]
    options += [f"-L{path}" for path in extensions.library_paths()]
    command = ["g++", "-std=c++20", "-shared", "-fPIC", source_path, *options, "-lc10"]
    subprocess.run([*command, "-o", library_path], check=True)
    tensor = torch.zeros(1)
    watch = TensorWatch(tensor)
    write_value = ctypes.CDLL(library_path).write_value
    write_value.argtypes = ctypes.c_void_p, ctypes.c_float
    for value in (1, 2):
        write_value(tensor.untyped_storage()._cdata, value)
        assert (tensor.item(), watch.poll_write(), watch.poll_write()) == (value, True, False)


def test_neighbor_loader_keeps_prefetching_from_unwritten_attributes():
    pyg = pytest.importorskip("torch_geometric")
    from graphfeed.pyg import NeighborLoader

    edge_index, values = torch.randint(100, (2, 500)), torch.zeros(200, 5)
    attributes = {
        "x": values[:100, :4],
        "y": torch.zeros(100, 1).squeeze(),
        "mask": values[:100, 4] == 0,
    }
    data = pyg.data.Data(edge_index=edge_index, edge_attr=torch.zeros(500), **attributes)
    loader = NeighborLoader(data, [2], input_nodes=data.mask, batch_size=10)
    for _ in itertools.chain(loader, loader):
        tensors = data.x, data.y, data.mask, data.edge_attr
        assert [track_storage(tensor).poll_version() for tensor in tensors] == [0] * 4
