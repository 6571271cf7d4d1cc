"""The tuned CPU kernels on matrices that span several batches, against the scalar kernel."""

import graphfeed as gf
import numpy as np
import pytest
from numpy.testing import assert_array_equal

INSTRUCTION_SETS = ["baseline", "avx2", "avx512"]
COLUMN_COUNT = 97


def generate_matrix(index_dtype):
    """Return runs of empty and short rows, with rows around the chunk size between them."""
    rng = np.random.default_rng(0)
    degrees = rng.integers(0, 5, 3000)
    degrees[rng.integers(0, len(degrees), 20)] = rng.choice([255, 256, 257, 512, 700], 20)
    degrees[100:140], degrees[1500:2700] = 256, 0
    indptr = np.cumsum([0, *degrees]).astype(index_dtype)
    return indptr, rng.integers(0, COLUMN_COUNT, indptr[-1]).astype(index_dtype)


def generate_features(width, misalignment):
    """Return float32 rows that start `misalignment` elements after a cache line."""
    memory = np.random.default_rng(1).normal(size=COLUMN_COUNT * width + 32).astype(np.float32)
    start = -memory.ctypes.data % 64 // 4 + misalignment
    return memory[start : start + COLUMN_COUNT * width].reshape(COLUMN_COUNT, width)


def assert_spmm_matches_the_scalar_kernel(indptr, indices, x, **options):
    gf.use_libxsmm(False)
    expected = gf.spmm(indptr, indices, x, **options)
    gf.use_libxsmm(True)
    for instructions in INSTRUCTION_SETS:
        gf.config.set("spmm.instructions", instructions)
        assert_array_equal(gf.spmm(indptr, indices, x, **options), expected, strict=True)


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
@pytest.mark.parametrize(
    "width", [1, 2, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 96, 112, 113, 128, 130]
)
def test_spmm_matches_the_scalar_kernel_across_batches(width, index_dtype):
    indptr, indices = generate_matrix(index_dtype)
    weights = np.random.default_rng(2).random(len(indices), np.float32)
    nodes = np.arange(COLUMN_COUNT)[::-1]
    for misalignment, options in [
        (0, {}),
        (4, {"reduce": "mean"}),
        (1, {"reduce": "max"}),
        (4, {"weights": weights}),
        (0, {"nodes": nodes}),
    ]:
        x = generate_features(width, misalignment)
        assert_spmm_matches_the_scalar_kernel(indptr, indices, x, **options)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("width", [2, 3, 5, 9, 16, 39, 64, 100, 150])
def test_spmm_matches_the_scalar_kernel_with_a_weight_for_each_feature(width, dtype):
    indptr, indices = generate_matrix("int32")
    weights = np.random.default_rng(2).random((len(indices), width)).astype(dtype)
    x = generate_features(width, 0).astype(dtype)[:, :, None]
    for reduce in ("sum", "mean", "max"):
        assert_spmm_matches_the_scalar_kernel(indptr, indices, x, weights=weights, reduce=reduce)


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
@pytest.mark.parametrize("position", [0, 5000, -1])
@pytest.mark.parametrize("column", [-1, COLUMN_COUNT, 2**31 - 1])
def test_spmm_rejects_an_invalid_column_in_any_batch(column, position, index_dtype):
    indptr, indices = generate_matrix(index_dtype)
    indices[position] = column
    for nodes in (None, np.arange(COLUMN_COUNT)):
        with pytest.raises(gf.OutOfRangeError, match=f"indices.*{column}"):
            gf.spmm(indptr, indices, generate_features(20, 0), nodes=nodes)


@pytest.mark.parametrize(
    ("dtype", "width"),
    [
        ("float32", 16),
        ("float32", 48),
        ("float32", 96),
        ("float32", 144),
        ("float16", 32),
        ("float64", 8),
    ],
)
def test_spmm_streams_an_output_that_exceeds_the_caches(dtype, width):
    x = generate_features(width, 0).astype(dtype)
    row_count = (25 << 20) // x[0].nbytes
    indices = np.arange(row_count, dtype=np.int32) % COLUMN_COUNT
    for instructions in INSTRUCTION_SETS:
        gf.config.set("spmm.instructions", instructions)
        assert np.array_equal(gf.spmm(np.arange(row_count + 1), indices, x), x[indices])


@pytest.mark.parametrize(
    ("dtype", "width", "reduce"),
    [
        ("float32", 68, "max"),
        ("float32", 100, "sum"),
        ("float32", 300, "mean"),
        ("float64", 34, "sum"),
        ("float16", 136, "sum"),
    ],
)
def test_spmm_streams_rows_that_share_cache_lines(dtype, width, reduce):
    x = generate_features(width, 0).astype(dtype)
    degrees = np.zeros((25 << 20) // x[0].nbytes, int)
    degrees[::3], degrees[1::50], degrees[[7, -1]] = 1, 3, 600
    indices = np.random.default_rng(0).integers(0, COLUMN_COUNT, degrees.sum())
    # A table with few reads of each row is not split into tiles.
    x = np.resize(x, (len(indices), width))
    assert_spmm_matches_the_scalar_kernel(np.cumsum([0, *degrees]), indices, x, reduce=reduce)


def test_spmm_writes_a_large_output_from_tiles_of_misaligned_heads():
    x = generate_features(8 * 130, 0).reshape(COLUMN_COUNT, 8, 130)
    indptr, rng = 3 * np.arange((25 << 20) // x[0].nbytes), np.random.default_rng(0)
    indices = rng.integers(0, COLUMN_COUNT, indptr[-1])
    weights = rng.random((len(indices), 8), np.float32)
    assert_spmm_matches_the_scalar_kernel(indptr, indices, x, weights=weights)


@pytest.mark.parametrize("is_typed", [False, True])
@pytest.mark.parametrize("subgraph_type", ["directional", "bidirectional", "induced"])
def test_last_hop_rejects_a_table_of_the_whole_graph(is_typed, subgraph_type):
    edges, relation = ([5, 6, 7], [3, 3, 5]), ("user", "knows", "user")
    graph = gf.HeteroGraph({relation: edges}) if is_typed else gf.Graph.from_edges(*edges)
    batch = graph.sample({"user": [3]} if is_typed else [3], [2, 2], subgraph_type=subgraph_type)
    hop = batch.hops[-1][relation] if is_typed else batch.hops[-1]
    nodes, x = batch.nodes["user"] if is_typed else batch.nodes, np.arange(8.0)[:, None]
    assert hop.spmm(x, nodes=nodes)[0] == hop.spmm(x[nodes])[0] == 11
    assert hop.spmm(x, nodes=np.resize(nodes, 8))[0] == 11
    with pytest.raises(gf.BadValueError, match=r"8 rows.*a batch of 4 nodes"):
        hop.spmm(x)
