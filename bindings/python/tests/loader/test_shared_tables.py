"""No row is copied ahead from a table that another process or the holder of a buffer can write."""

import io
import mmap
import os
import pickle
import tempfile
import warnings

import graphfeed as gf
import numpy as np
import pytest
from support.prefetching import BATCH_COUNT, NODE_COUNT, read_after_writes

SHAPE, ROW_BYTES = (NODE_COUNT, 16), 64
TABLE_BYTES = NODE_COUNT * ROW_BYTES


def view_table(buffer):
    return np.frombuffer(buffer, np.float32).reshape(SHAPE)


def encode_row(value):
    return np.full(16, value, np.float32).tobytes()


def save_table(directory):
    np.save(directory / "table.npy", np.zeros(SHAPE, np.float32))
    return directory / "table.npy"


def create_shared_tensor(_):
    return pytest.importorskip("torch").zeros(SHAPE).share_memory_()


SHARED_TABLES = {
    "anonymous mapping": lambda _: view_table(mmap.mmap(-1, TABLE_BYTES)),
    "file": lambda directory: np.load(save_table(directory), mmap_mode="r+")[:],
    "tensor": create_shared_tensor,
    "array of a tensor": lambda directory: create_shared_tensor(directory).numpy(),
    "tensor of a file": lambda directory: pytest.importorskip("torch").from_numpy(
        np.load(save_table(directory), mmap_mode="r+")
    ),
}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("name", SHARED_TABLES)
def test_loader_reflects_a_write_by_another_process(name, tmp_path):
    table = SHARED_TABLES[name](tmp_path)

    def write_in_child(row, value):
        if not (process_id := os.fork()):
            try:
                gf.scatter(table, [row], [[value] * 16])
            finally:
                os._exit(0)
        os.waitpid(process_id, 0)

    assert read_after_writes(table, write_in_child) == list(range(BATCH_COUNT))


@pytest.mark.parametrize("is_torch", [False, True])
def test_loader_reflects_a_write_to_the_buffer_of_a_table(is_torch):
    buffer = bytearray(TABLE_BYTES)
    if is_torch:
        torch = pytest.importorskip("torch")
        table = torch.frombuffer(buffer, dtype=torch.float32).view(SHAPE)
    else:
        table = view_table(buffer)

    def write_row(row, value):
        buffer[row * ROW_BYTES : (row + 1) * ROW_BYTES] = encode_row(value)

    assert read_after_writes(table, write_row) == list(range(BATCH_COUNT))


def test_loader_reflects_a_write_to_the_stream_of_a_table():
    stream = io.BytesIO(bytes(TABLE_BYTES))
    table = view_table(stream.getbuffer())

    def write_row(row, value):
        stream.getbuffer()[row * ROW_BYTES : (row + 1) * ROW_BYTES] = encode_row(value)

    assert read_after_writes(table, write_row) == list(range(BATCH_COUNT))


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize("mode", ["copy-on-write", "tensor", "from_file", "renamed", "removed"])
def test_loader_reflects_a_write_to_the_descriptor_of_a_mapped_file(mode, tmp_path):
    path = tmp_path / "table.bin"
    path.write_bytes(bytes(TABLE_BYTES))
    os.utime(path, (0, 0))
    with path.open("r+b") as file:
        if mode == "removed":
            path.unlink()
        table = np.memmap(file, np.float32, "c" if mode == "copy-on-write" else "r", shape=SHAPE)
        if mode == "tensor":
            table = pytest.importorskip("torch").from_numpy(table)
        elif mode == "from_file":
            table = pytest.importorskip("torch").from_file(str(path), size=table.size).view(SHAPE)

        def write_row(row, value):
            if mode == "renamed" and path.exists():
                path.rename(tmp_path / "other.bin")
            os.pwrite(file.fileno(), encode_row(value), row * ROW_BYTES)

        assert read_after_writes(table, write_row) == list(range(BATCH_COUNT))


def test_loader_reflects_a_write_to_a_file_in_shared_memory():
    with tempfile.TemporaryFile(dir="/dev/shm") as file:
        file.truncate(TABLE_BYTES)
        table, writer = (np.memmap(file, np.float32, mode, shape=SHAPE) for mode in ("r", "r+"))
        writer += 0
        assert read_after_writes(table, writer.__setitem__) == list(range(BATCH_COUNT))


@pytest.mark.parametrize("mode", ["save", "mapping"])
def test_loader_reflects_a_write_to_a_file_that_is_mapped_read_only(mode, tmp_path):
    path = save_table(tmp_path)
    os.utime(path, (0, 0))
    table = np.load(path, mmap_mode="r")

    def write_row(row, value):
        values = np.load(path, mmap_mode="r+" if mode == "mapping" else None)
        values[row] = value
        if mode == "save":
            with path.open("r+b") as file:
                np.save(file, values)

    assert read_after_writes(table, write_row) == list(range(BATCH_COUNT))


def test_feature_table_reflects_a_write_to_its_file(cuda, tmp_path):
    path = save_table(tmp_path)
    os.utime(path, (0, 0))
    table = gf.FeatureTable(np.load(path, mmap_mode="r"), TABLE_BYTES)
    assert not gf.gather(table, [777]).numpy().any()
    writer = np.load(path, mmap_mode="r+")
    for value in (1, 2):
        writer[777] = value
        assert gf.gather(table, [777]).tolist() == [[value] * 16]
    path.unlink()
    save_table(tmp_path)
    writer[777] = 3
    assert gf.gather(table, [777]).tolist() == [[3] * 16]


@pytest.mark.parametrize("name", SHARED_TABLES)
def test_feature_table_caches_a_shared_table_only_on_request(cuda, name, tmp_path):
    table = gf.Tensor(SHARED_TABLES[name](tmp_path))
    with pytest.warns(UserWarning, match="rows.cache_shared"):
        assert gf.FeatureTable(table, TABLE_BYTES).cached_rows == 0
    gf.config.set("rows.cache_shared", True)
    try:
        assert gf.FeatureTable(table, TABLE_BYTES).cached_rows == NODE_COUNT
    finally:
        gf.config.set("rows.cache_shared", False)


def load_mapped_tensor(directory):
    torch = pytest.importorskip("torch")
    torch.save(torch.zeros(SHAPE), directory / "table.pt")
    return torch.load(directory / "table.pt", mmap=True, weights_only=True)


PRIVATE_TABLES = {
    "read-only file": lambda directory: np.load(save_table(directory), mmap_mode="r"),
    "copy-on-write file": lambda directory: np.load(save_table(directory), mmap_mode="c"),
    "bytes": lambda _: view_table(bytes(TABLE_BYTES)),
    "unpickled": lambda _: pickle.loads(pickle.dumps(np.zeros(SHAPE, np.float32), protocol=5)),
    "result": lambda _: gf.gather(np.zeros(SHAPE, np.float32), np.arange(NODE_COUNT)),
    "pinned": lambda _: gf.pin(np.zeros(SHAPE, np.float32)),
    "mapped tensor": load_mapped_tensor,
}


@pytest.mark.parametrize("name", PRIVATE_TABLES)
def test_feature_table_caches_a_table_without_other_writers(cuda, name, tmp_path):
    table = gf.Tensor(PRIVATE_TABLES[name](tmp_path))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert gf.FeatureTable(table, TABLE_BYTES).cached_rows == NODE_COUNT
