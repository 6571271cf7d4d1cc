"""The gather, scatter, filter and SpMM checks of fuzz_reference.py.

Each `create_*_check` function has the contract that sampling_checks.py describes.
"""

import graphfeed as gf
import numpy as np
from numpy.testing import assert_array_equal
from support import spmm_reference
from support.batches import assert_arrays_equal
from support.random_options import choose_item

from fuzzing.inputs import INDEX_DTYPES, choose_count, generate_bipartite_edges, generate_ids


def generate_table(rng, size):
    """Return a function that creates one table, which may be strided, and an index into it."""
    dtype = np.dtype(choose_item(rng, ["u1", "i2", "f2", "i4", "f4", "f4", "i8", "f8"]))
    row_shape = choose_item(rng, [(), (1,), (3,), (16,), (33,), (100,), (4, 5)])
    steps = tuple(slice(None, None, choose_item(rng, [1, 1, 1, 2, -1])) for _ in (0, *row_shape))
    values = rng.uniform(0, 100, (choose_count(rng, size.node_count, 1), *row_shape)).astype(dtype)
    index_count = choose_count(rng, size.edge_count // 4)
    index_shape = choose_item(rng, [(index_count,), (index_count // 3, 3)])
    return lambda: values.copy()[steps], generate_ids(rng, len(values[steps]), index_shape)


def create_gather_check(rng, size):
    create_table, index = generate_table(rng, size)
    table = create_table()
    is_converted = table.dtype == np.float16 and rng.random() < 0.5
    expected = table[index].astype(np.float32 if is_converted else table.dtype)

    def check_gather(placement):
        dtype = "float32" if is_converted else None
        rows = gf.gather(placement.store_table(table), placement.to_device(index), dtype=dtype)
        assert_array_equal(np.asarray(rows), expected, strict=True)

    return f"gather({table.dtype} {table.shape}, index {index.shape})", check_gather


def create_scatter_check(rng, size):
    create_table, index = generate_table(rng, size)
    expected = create_table()
    dtype, row_shape = expected.dtype, expected.shape[1:]
    rows = rng.uniform(0, 100, (index.size, *row_shape)).astype(dtype)
    add = dtype.name not in ("uint8", "int16") and rng.random() < 0.5
    if add:
        sums = expected.astype(np.float32 if dtype == np.float16 else dtype)
        np.add.at(sums, index.ravel(), rows.astype(sums.dtype))
        with np.errstate(over="ignore"):
            expected = sums.astype(dtype)
    else:
        row_ids, last_occurrences = np.unique(index.ravel()[::-1], return_index=True)
        expected[row_ids] = rows[::-1][last_occurrences]

    def check_scatter(placement):
        table = placement.store_table(create_table())
        device_rows = placement.to_device(rows.reshape(index.shape + row_shape))
        gf.scatter(table, placement.to_device(index), device_rows, add=add)
        assert_array_equal(np.asarray(table), expected, strict=True)

    return f"scatter({dtype} {expected.shape}, index {index.shape}, {add=})", check_scatter


def create_filter_check(rng, size):
    dtype = choose_item(rng, INDEX_DTYPES)
    limits, id_count = np.iinfo(dtype), choose_count(rng, size.edge_count, 1)
    ids = choose_item(
        rng,
        [
            np.arange(id_count, dtype=dtype),
            np.arange(id_count, dtype=dtype) << (limits.bits - 20),
            rng.integers(limits.min, limits.max, id_count, dtype),
        ],
    )
    ids = np.append(ids, np.array([limits.min, -1, limits.max], dtype))
    members = rng.choice(ids, choose_count(rng, id_count // choose_item(rng, [1, 50])))
    queries = rng.choice(ids, choose_count(rng, size.edge_count)).astype(
        choose_item(rng, INDEX_DTYPES)
    )
    is_member = np.isin(queries, members)

    def check_filter(placement):
        id_filter = gf.Filter(placement.to_device(members))
        device_queries = placement.to_device(queries)
        actual = {
            "included": np.asarray(id_filter.find_included_indices(device_queries)),
            "excluded": np.asarray(id_filter.find_excluded_indices(device_queries)),
        }
        expected = {"included": np.flatnonzero(is_member), "excluded": np.flatnonzero(~is_member)}
        assert_arrays_equal(actual, expected)

    return f"Filter({len(members)} {limits.dtype} IDs), {len(queries)} queries", check_filter


def create_spmm_check(rng, size):
    row_count, column_count = (choose_count(rng, size.node_count, 1) for _ in range(2))
    indices, dst = generate_bipartite_edges(
        rng, column_count, row_count, choose_count(rng, size.edge_count)
    )
    indptr = np.searchsorted(np.sort(dst), np.arange(row_count + 1)).astype(
        choose_item(rng, INDEX_DTYPES)
    )
    dtype = choose_item(rng, spmm_reference.DTYPES)
    reduce = choose_item(rng, spmm_reference.REDUCTIONS)
    row_shape = choose_item(rng, [(), (3,), (16,), (33,), (2, 20), (100,)])
    x = spmm_reference.round_to_dtype(rng.normal(size=(column_count, *row_shape)), dtype)
    weights = None
    if rng.integers(2):
        weights = rng.normal(size=(len(indices), *row_shape[:-1])).astype(x.dtype)
    expected = spmm_reference.round_to_dtype(
        spmm_reference.compute_spmm(indptr, indices, x, weights, reduce), dtype
    )

    def check_spmm(placement):
        table = placement.store_table(spmm_reference.encode_array(x, dtype))
        result = gf.spmm(indptr, placement.to_device(indices), table, weights, reduce)
        assert str(result.dtype) == dtype
        assert_array_equal(spmm_reference.decode_array(result), expected, strict=True)

    return f"spmm({row_count} rows, {len(indices)} edges, {dtype} {x.shape}, {reduce})", check_spmm
