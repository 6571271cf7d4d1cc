"""Property-based tests of `gather` and `scatter` on strided and unaligned tables."""

import graphfeed as gf
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support.strategies import ID_DTYPES, RANDOM_SEEDS


@st.composite
def generate_table_and_index(draw):
    """Return a strided, unaligned view of random bytes, and an index into it."""
    dtype = np.dtype(draw(st.sampled_from(["i2", "u1", "f2", "i4", "f4", "i8", "c16"])))
    shape = draw(hnp.array_shapes(min_dims=1, max_dims=4, min_side=1, max_side=7))
    rng, offset = np.random.default_rng(draw(RANDOM_SEEDS)), draw(st.sampled_from([0, 1, 4]))
    byte_count = np.prod(shape) * dtype.itemsize
    table = rng.integers(0, 256, offset + byte_count, np.uint8)[offset:].view(dtype).reshape(shape)
    steps = tuple(slice(None, None, draw(st.sampled_from([1, 1, 2, -1]))) for _ in shape)
    table = table[steps].transpose(draw(st.permutations(range(len(shape)))))
    index_shape = draw(hnp.array_shapes(min_dims=1, max_dims=2, min_side=0, max_side=6))
    return table, rng.integers(0, len(table), index_shape).astype(draw(ID_DTYPES))


@given(generate_table_and_index())
def test_gather_matches_numpy_indexing(placement, case):
    table, index = case
    rows = np.asarray(gf.gather(placement.store_table(table), placement.to_device(index)))
    assert (rows.dtype, rows.shape, rows.tobytes()) == (
        table.dtype,
        table[index].shape,
        table[index].tobytes(),
    )


@given(generate_table_and_index())
def test_scatter_matches_sequential_assignment(placement, case):
    table, index = case
    flat_index, expected = index.ravel(), table.copy()
    rows = np.flip(table[np.arange(flat_index.size) % len(table)])
    for row, values in zip(flat_index, rows, strict=True):
        expected[row] = values
    stored_table = placement.store_table(table)
    gf.scatter(
        stored_table,
        placement.to_device(index),
        placement.to_device(rows.reshape(index.shape + table.shape[1:])),
    )
    assert np.asarray(stored_table).tobytes() == expected.tobytes()
