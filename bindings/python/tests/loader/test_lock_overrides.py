"""A write that bypasses a NumPy table's read-only flag is refused or detected."""

import functools

import graphfeed as gf
import numpy as np
import pytest
from support.prefetching import (
    BATCH_COUNT,
    EXPECTED_VALUES,
    NODE_COUNT,
    create_loader,
    create_table,
    read_after_writes,
    start_epoch,
)
from support.processes import run_python

pytestmark = pytest.mark.usefixtures("allow_complete_searches")


def test_ufunc_at_rejects_only_a_locked_array():
    table, counts, saved_method = np.zeros(NODE_COUNT), np.zeros(2), np.add.at
    batches = start_epoch(table)
    for method in (np.maximum.at, saved_method):
        with pytest.raises(ValueError, match="read-only"):
            method(table[1:], [1234], 1)
    np.add.at(counts, [1, 1], 2)
    batches.close()
    assert (table.any(), counts.tolist()) == (False, [0, 4])


@pytest.mark.parametrize("mode", ["table", "view", "read-only table", "earlier epoch"])
def test_loader_reflects_a_write_after_the_caller_has_undone_the_lock(mode):
    table = create_table()
    table.flags.writeable = mode != "read-only table"
    epochs = [start_epoch(table)] if mode == "earlier epoch" else []
    if epochs:
        table.setflags(write=True)

    def write_row(row, value):
        target = table[:] if mode == "view" else table
        if mode != "earlier epoch":
            target.flags.writeable = True
        target[row] = value
        if mode == "read-only table":
            target.setflags(write=False)

    assert read_after_writes(table, write_row) == EXPECTED_VALUES
    epochs.clear()
    assert table.flags.writeable == (mode != "read-only table")


def test_loader_refuses_to_unlock_a_table_that_it_has_copied():
    table = np.zeros(NODE_COUNT, ">f4")
    loader = create_loader(labels=table)
    with pytest.raises(ValueError, match="graphfeed.scatter"):
        table.setflags(write=True)
    assert (len(loader), table.flags.writeable) == (BATCH_COUNT, False)


def test_loader_reflects_or_refuses_an_accumulation_into_its_table():
    table = create_table()

    def write_row(row, value):
        try:
            np.maximum.accumulate(np.full(16, value, np.float32), out=table[row])
        except ValueError:
            gf.scatter(table, [row], [[value] * 16])

    assert read_after_writes(table, write_row) == EXPECTED_VALUES


@pytest.mark.parametrize("is_table", [False, True])
def test_function_of_an_array_compiles_during_an_epoch(is_table):
    torch, table = pytest.importorskip("torch"), create_table()
    batches = start_epoch(table)
    compiled = torch.compile(lambda x: torch.from_numpy(x) + 1, backend="eager", fullgraph=True)
    assert compiled(table[1:3] if is_table else np.zeros((2, 16))).sum() == 32
    batches.close()


def test_table_that_the_caller_makes_read_only_during_an_epoch_stays_so():
    table = create_table()
    batches = start_epoch(table)
    table.flags.writeable = False
    batches.close()
    assert not table.flags.writeable


@pytest.mark.parametrize("is_torch_table", [False, True])
@pytest.mark.parametrize(
    "mode", ["tensor", "of a view", "data", "parameter", "inference", "dlpack"]
)
def test_loader_reflects_a_write_through_an_older_tensor(mode, is_torch_table):
    torch = pytest.importorskip("torch")
    array = create_table()
    with torch.inference_mode(mode == "inference"):
        convert = torch.from_dlpack if mode == "dlpack" else torch.from_numpy
        tensor = convert(array[:] if mode == "of a view" else array)
    tensor.requires_grad_(mode == "parameter")

    def write_row(row, value):
        with torch.inference_mode(mode == "inference"):
            (tensor.data if mode in ("data", "parameter") else tensor)[row] = value

    table = torch.from_numpy(array) if is_torch_table else array
    assert read_after_writes(table, write_row) == EXPECTED_VALUES


#: Each returns a function that creates a tensor on the memory of an array.
TENSOR_IMPORTERS = {
    "from_numpy": lambda torch: torch.from_numpy,
    "as_tensor": lambda torch: functools.partial(torch.as_tensor, dtype=torch.float32),
    "asarray": lambda torch: torch.asarray,
    "frombuffer": lambda torch: functools.partial(torch.frombuffer, dtype=torch.float32),
    "Tensor": lambda torch: torch.Tensor,
    "FloatTensor": lambda torch: torch.FloatTensor,
    "new": lambda torch: torch.zeros(0).new,
    "from_dlpack": lambda torch: torch.from_dlpack,
}


@pytest.mark.filterwarnings("ignore:The given .* is not writable")
@pytest.mark.parametrize("is_kept", [False, True])
@pytest.mark.parametrize("name", TENSOR_IMPORTERS)
def test_loader_reflects_a_write_through_a_tensor_of_a_locked_array(name, is_kept):
    torch = pytest.importorskip("torch")
    if name == "from_dlpack" and not hasattr(torch._C, "_to_dlpack_versioned"):
        pytest.skip("this torch cannot import a read-only array")
    convert, array, tensors = TENSOR_IMPORTERS[name](torch), create_table(), []

    def write_row(row, value):
        # CPython specializes a call site after a few calls.
        for _ in range(100):
            tensors[:] = [convert(array).view(array.shape)]
        tensors[0].data[row] = value
        if not is_kept:
            tensors.clear()

    assert read_after_writes(array, write_row) == EXPECTED_VALUES


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_temporary_tensors_are_freed_and_their_reads_are_no_writes():
    torch = pytest.importorskip("torch")
    array, function_hash = create_table(), hash(torch.from_numpy)
    loader = create_loader(labels=array)
    batches, watches = iter(loader), loader._tables._borrowed_arrays[0].alias_watches
    next(batches)
    assert sum(torch.from_numpy(array[row]).sum() for row in range(1000)) == 0
    assert len(watches._watches) < 64
    assert (watches.poll_write(array), watches._watches) == (False, {})
    assert hash(torch.from_numpy) == function_hash
    with pytest.raises(TypeError, match="np.ndarray"):
        torch.from_numpy([1])


def test_loader_reflects_a_write_through_torch_that_is_imported_during_the_epoch():
    pytest.importorskip("torch")
    run_python("""
        import warnings, graphfeed as gf, numpy as np
        warnings.simplefilter("ignore")
        table, graph = np.zeros(9000), gf.Graph.from_edges([0], [1], 9000)
        seeds = [1234, 1235]
        for batch in gf.NodeLoader(graph, seeds, [0], batch_size=1, shuffle=False, labels=table):
            assert batch.labels[0] == batch.number
            import torch
            torch.from_numpy(table)[1235] = 1
    """)


@pytest.mark.parametrize("name", ["from_dlpack", "frombuffer"])
def test_epoch_locks_the_array_from_which_its_tensor_was_imported(name):
    torch, array = pytest.importorskip("torch"), create_table()
    batches = start_epoch(TENSOR_IMPORTERS[name](torch)(array).view(array.shape))
    assert not array.flags.writeable
    batches.close()


def test_loader_reflects_a_write_to_the_tensor_from_which_its_array_was_imported():
    tensor = pytest.importorskip("torch").zeros(NODE_COUNT, 16)
    assert read_after_writes(np.from_dlpack(tensor), tensor.__setitem__) == EXPECTED_VALUES


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_feature_table_reflects_a_write_through_a_tensor_of_its_locked_array(cuda):
    torch = pytest.importorskip("torch")
    array = create_table()
    table = gf.FeatureTable(array, array.nbytes)
    assert gf.gather(table, [777]).tolist() == [[0] * 16]
    tensor = torch.from_numpy(array)
    for value in (1, 2):
        tensor[777] = value
        assert gf.gather(table, [777]).tolist() == [[value] * 16]


def test_epoch_locks_an_older_view_of_the_array_of_a_tensor():
    torch = pytest.importorskip("torch")
    array = create_table()
    views = [array[1:], torch.from_numpy(array).numpy()]
    batches = start_epoch(torch.from_numpy(array))
    assert [view.flags.writeable for view in views] == [False, False]
    batches.close()


def test_feature_table_reflects_a_write_through_an_older_tensor(cuda):
    torch = pytest.importorskip("torch")
    array = create_table()
    tensor = torch.from_numpy(array)
    table = gf.FeatureTable(array, array.nbytes)
    tensor[777] = 1
    assert gf.gather(table, [777]).tolist() == [[1] * 16]


def test_neighbor_loader_reflects_a_write_through_an_older_tensor():
    torch, pyg = pytest.importorskip("torch"), pytest.importorskip("torch_geometric")
    from graphfeed.pyg import NeighborLoader

    array = create_table()
    tensor = torch.from_numpy(array)
    data = pyg.data.Data(x=torch.from_numpy(array), edge_index=torch.tensor([[0], [1]]))
    values = []
    for batch in NeighborLoader(data, [1], input_nodes=torch.arange(200) + 1234):
        values.append(int(batch.x[0, 0]))
        tensor[int(batch.n_id[0]) + 1] = len(values)
    assert values == list(range(200))
