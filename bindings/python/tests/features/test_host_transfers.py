"""GPU access to host memory: pinning, staged copies and DGL's unified-memory functions."""

import gc

import graphfeed as gf
import numpy as np
import pytest
from support.graphs import create_sequential_table
from support.processes import run_python

DGL_INDEX_SELECT = gf.get_function("ndarray.uvm._CAPI_DGLIndexSelectCPUFromGPU")
DGL_INDEX_SCATTER = gf.get_function("ndarray.uvm._CAPI_DGLIndexScatterGPUToCPU")


@pytest.mark.parametrize("offset", [0, 1, 2, 4, 8, 16, 127])
def test_gather_and_scatter_preserve_adjacent_bytes_at_any_alignment(pinned, offset):
    rng = np.random.default_rng(offset)
    for width, padding in [
        (64, 0),
        (65, 0),
        (128, 0),
        (130, 2),
        (256, 128),
        (400, 0),
        (2408, 0),
        (20_001, 3),
    ]:
        memory = rng.integers(0, 256, offset + 9 * (width + padding) + 50, np.uint8)
        expected_memory = memory.copy()
        table, expected = (
            buffer[offset:-50].reshape(9, -1)[::-1, :width] for buffer in (memory, expected_memory)
        )
        index, rows = np.array([8, 0, 3, 4, 0]), rng.integers(0, 256, (5, width), np.uint8)
        np.testing.assert_array_equal(
            gf.gather(gf.pin(table), pinned.to_device(index)), table[index]
        )
        gf.scatter(gf.pin(table), pinned.to_device(index), pinned.to_device(rows))
        expected[index] = rows
        np.testing.assert_array_equal(memory, expected_memory)


def test_dgl_scatter_is_visible_to_the_host_on_return(pinned):
    table = np.zeros(4, np.int64)
    DGL_INDEX_SCATTER(gf.pin(table), pinned.to_device([3, 1]), pinned.to_device([7, 9]))
    assert table.tolist() == [0, 9, 0, 7]


def test_gather_and_scatter_accept_a_byte_swapped_table_with_a_gpu_index(pinned):
    table = gf.pin(np.arange(4, dtype=">f4"))
    gf.scatter(table, pinned.to_device([0]), pinned.to_device([9], "f4"))
    assert gf.gather(table, pinned.to_device([0, 3])).tolist() == [9, 3]


def test_pin_keeps_overlapping_ranges_independent(pinned):
    table = create_sequential_table(1000, 64)
    for first, second in [(table, table[500:]), (table[500:], table), (table[0], table[1])]:
        released_pin, retained_pin = gf.pin(first), gf.pin(second)
        assert np.shares_memory(retained_pin, second)
        del released_pin
        np.testing.assert_array_equal(
            DGL_INDEX_SELECT(retained_pin, pinned.to_device([0, len(retained_pin) - 1])),
            second[[0, -1]],
        )
        np.testing.assert_array_equal(gf.Tensor(retained_pin).to("cuda"), second)


@pytest.mark.heavy
def test_pin_unregisters_memory_on_release(pinned):
    gc.collect()
    initial_bytes, index = gf.memory_stats()["pinned"], pinned.to_device([99])
    for iteration in range(1000):
        assert DGL_INDEX_SELECT(gf.pin(np.full((100, 8), iteration)), index).tolist() == [
            [iteration] * 8
        ]
    assert gf.memory_stats()["pinned"] == initial_bytes


@pytest.mark.parametrize("pinned_bytes", [0, 5000, 1 << 26], ids=["pageable", "partial", "full"])
@pytest.mark.parametrize(
    ("dtype", "shape"), [("u1", (40_000_003,)), ("i8", (2, 2_100_001)), ("f2", (700_001, 3))]
)
def test_tensor_round_trips_a_large_array_through_the_gpu(cuda, dtype, shape, pinned_bytes):
    gf.config.set("threads", 2)
    byte_count = np.prod(shape) * np.dtype(dtype).itemsize
    memory = np.random.default_rng(0).integers(1, 256, 1 + byte_count, np.uint8)
    expected, _pin = memory[1:].tobytes(), gf.pin(memory[:pinned_bytes])
    gpu_tensor = gf.Tensor(memory[1:].view(dtype).reshape(shape)).to("cuda")
    memory[:] = 0
    host_copy = gpu_tensor.numpy()
    assert (host_copy.dtype, host_copy.shape, host_copy.tobytes() == expected) == (
        dtype,
        shape,
        True,
    )


def test_gather_and_scatter_support_more_rows_than_the_staging_buffers_hold(cuda):
    table = create_sequential_table(10_000, 1001)
    index = np.random.default_rng(0).permutation(10_000)
    rows, destination = gf.gather(table, cuda.to_device(index)), np.zeros_like(table)
    gf.scatter(destination, cuda.to_device(index), rows)
    assert table.nbytes > 32 << 20
    assert np.array_equal(rows.numpy(), table[index])
    assert np.array_equal(destination, table)


def test_pin_logs_a_failure_and_falls_back_to_staging(pinned, tmp_path):
    np.save(tmp_path / "table.npy", np.arange(10))
    process = run_python(
        """
        table = gf.pin(np.load(os.environ["TABLE"], mmap_mode="c"))
        print(gf.gather(table, gf.Tensor([7]).to("cuda")).tolist())
        """,
        TABLE=str(tmp_path / "table.npy"),
        GRAPHFEED_LOG_LEVEL="info",
    )
    assert process.stdout == "[7]\n"
    assert "cannot be pinned" in process.stderr


def test_dgl_functions_reject_arguments_on_the_wrong_device(pinned):
    table = gf.pin(create_sequential_table(4, 2))
    index = pinned.to_device([0])
    rows = pinned.to_device([[1, 2]], "f4")
    for arguments, message in [
        ((create_sequential_table(4, 2), index), "not pinned"),
        ((table, np.array([0])), "index is on the cpu"),
        ((table, pinned.to_device([[0]])), "must be 1-D"),
        ((rows, index), "must be pinned host memory"),
    ]:
        with pytest.raises(ValueError, match=message):
            DGL_INDEX_SELECT(*arguments)
        with pytest.raises(ValueError, match=message):
            DGL_INDEX_SCATTER(*arguments, rows)
    for source, message in [
        (rows.numpy(), "rows is on the cpu"),
        (index, "dtype"),
        (pinned.to_device([1], "f4"), "shape"),
    ]:
        with pytest.raises(gf.Error, match=message):
            DGL_INDEX_SCATTER(table, index, source)
