"""The `out` and `dtype` options of `gather`, and the `add` option of `scatter`."""

import graphfeed as gf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

TABLE = np.arange(60, dtype=np.float32).reshape(20, 3)


def test_gather_fills_and_returns_out_on_any_device(placement, device):
    index = np.array([[4, 19], [0, 4]])
    out = device.store_table(np.zeros((2, 2, 3), np.float32))
    assert (
        gf.gather(placement.store_table(TABLE.copy()), placement.to_device(index), out=out) is out
    )
    np.testing.assert_array_equal(out, TABLE[index])


def test_gather_accepts_a_strided_scalar_or_aliased_out(placement):
    buffer = np.zeros((2, 6), np.float32)
    gf.gather(placement.store_table(TABLE.copy()), placement.to_device([7, 1]), out=buffer[:, ::2])
    assert buffer.tolist() == [[21, 0, 22, 0, 23, 0], [3, 0, 4, 0, 5, 0]]
    table = placement.store_table(np.arange(5000))
    gf.gather(table, placement.to_device(np.arange(5000)[::-1]), out=table)
    np.testing.assert_array_equal(table, np.arange(5000)[::-1])
    assert gf.gather(table, placement.to_device(0), out=np.zeros((), int)) == 4999


def test_gather_leaves_out_unchanged_after_an_error(placement):
    table = placement.store_table(TABLE.copy())
    out = placement.store_table(np.full((2, 3), -1, np.float32))
    for index, options, error_type, message in [
        ([0, 20], {}, IndexError, r"index\[1\] is 20"),
        ([0], {}, ValueError, r"out has shape \(2, 3\)"),
        ([0, 1], {"dtype": "float64"}, TypeError, "out has dtype float32, but dtype is float64"),
        ([0, 1], {"dtype": "real"}, ValueError, "a name such as"),
    ]:
        with pytest.raises(error_type, match=message):
            gf.gather(table, placement.to_device(index), out=out, **options)
    assert (np.asarray(out) == -1).all()
    with pytest.raises(TypeError, match="float32 cannot give float16"):
        gf.gather(table, placement.to_device([0]), out=np.zeros((1, 3), np.float16))
    with pytest.raises(ValueError, match="out is read-only"):
        gf.gather(table, placement.to_device([0]), out=np.frombuffer(bytes(12), np.float32)[None])


def test_gather_converts_every_float16_to_float32_exactly(placement):
    table = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(-1, 4)
    index = np.random.default_rng(0).permutation(len(table))
    for options in ({"dtype": np.float32}, {"out": np.zeros(table.shape, np.float32)}):
        rows = gf.gather(placement.store_table(table), placement.to_device(index), **options)
        np.testing.assert_array_equal(
            np.asarray(rows), table[index].astype(np.float32), strict=True
        )


def test_gather_applies_dtype_and_out_to_a_byte_swapped_table(device):
    table, index = TABLE.astype(">f2"), device.to_device([[3], [1]])
    np.testing.assert_array_equal(gf.gather(table, index, dtype="float32"), TABLE[[[3], [1]]])
    out = np.zeros((2, 1, 3), table.dtype)
    np.testing.assert_array_equal(gf.gather(table, index, out=out), TABLE[[[3], [1]]])


def test_gather_and_scatter_add_convert_bfloat16_to_float32(placement):
    torch = pytest.importorskip("torch")
    table = torch.randn(50, 7, generator=torch.Generator().manual_seed(0)).bfloat16()
    stored_table = gf.Tensor(placement.store_table(table.clone()))
    rows = gf.gather(stored_table, placement.to_device([9, 2]), dtype=torch.float32)
    assert rows.tolist() == table[[9, 2]].float().tolist()
    # A bfloat16 accumulator would stop increasing at 256.
    gf.scatter(
        stored_table, placement.to_device([9] * 1000), torch.ones(1000, 7).bfloat16(), add=True
    )
    assert (
        gf.gather(stored_table, [9], dtype="float32").tolist()
        == (table[[9]].float() + 1000).bfloat16().tolist()
    )


def compute_scatter_add(table, index, rows):
    sums = table.astype(np.float32) if table.dtype == np.float16 else table.copy()
    np.add.at(sums, index, rows.astype(sums.dtype))
    return sums.astype(table.dtype)


@given(
    st.sampled_from(["f2", "f4", "f8", "i4", "i8"]),
    st.integers(0, 300),
    st.integers(1, 40),
    st.sampled_from([1, 2]),
    st.sampled_from([0, 1]),
)
def test_scatter_add_sums_duplicate_indices_in_order(
    placement, dtype, index_count, width, step, offset
):
    rng, item_size = np.random.default_rng(index_count), np.dtype(dtype).itemsize
    table = (
        np.zeros(offset + 9 * width * step * item_size, np.uint8)[offset:]
        .view(dtype)
        .reshape(9, -1)[:, ::step]
    )
    table[:] = rng.normal(0, 100, table.shape)
    index = rng.integers(0, 9, index_count)
    rows = rng.normal(0, 100, (index_count, width)).astype(dtype)
    expected, stored_table = compute_scatter_add(table, index, rows), placement.store_table(table)
    gf.scatter(stored_table, placement.to_device(index), placement.to_device(rows), add=True)
    assert np.asarray(stored_table).tobytes() == expected.tobytes()


@pytest.mark.parametrize("thread_count", [1, 5])
def test_scatter_add_is_identical_at_any_thread_count_and_placement(placement, thread_count):
    gf.config.set("threads", thread_count)
    rng = np.random.default_rng(0)
    table, rows = rng.random((5000, 20), np.float32), rng.random((40_000, 20), np.float32)
    index = (rng.random(len(rows)) ** 4 * len(table)).astype(np.int32)
    expected, stored_table = compute_scatter_add(table, index, rows), placement.store_table(table)
    gf.scatter(stored_table, placement.to_device(index), placement.to_device(rows), add=True)
    np.testing.assert_array_equal(stored_table, expected)


@pytest.mark.parametrize("width", [1, 3, 20])
def test_scatter_add_sums_in_order_in_a_table_that_exceeds_the_caches(width):
    gf.config.set("threads", 3)
    rng = np.random.default_rng(0)
    table, rows = rng.random((5000, 1024), np.float32), rng.random((40_000, width), np.float32)
    index = rng.integers(0, len(table), len(rows))
    expected = table.copy()
    np.add.at(expected[:, :width], index, rows)
    gf.scatter(table[:, :width], index, rows, add=True)
    np.testing.assert_array_equal(table, expected)


def test_scatter_add_rejects_unsupported_dtypes():
    for dtype in (bool, ">f4"):
        with pytest.raises(TypeError, match="adding needs"):
            gf.scatter(np.zeros(2, dtype), [0], np.ones(1, dtype), add=True)
