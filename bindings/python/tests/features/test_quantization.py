"""Quantized tables: their row layout, their error bounds, and each operation that reads them."""

import os
import pickle

import graphfeed as gf
import numpy as np
import pytest
from graphfeed import QuantizedTable, quantize_table
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

FORMATS = ["int8", "float8", "int4"]
each_format = pytest.mark.parametrize("format_name", FORMATS)


def decode_reference(table):
    """Decode `table.data` as docs/quantization.md specifies."""
    data = np.asarray(table.data)
    scales, codes = data[:, :4].copy().view("<f4"), data[:, 4:]
    if table.format == "int8":
        values = codes.view(np.int8)
    elif table.format == "int4":
        nibbles = np.stack([codes & 15, codes >> 4], axis=2).astype(np.int8)
        values = ((nibbles ^ 8) - 8).reshape(len(data), 2 * codes.shape[1])
    else:
        exponent, mantissa = (codes >> 3 & 15).astype(int), (codes & 7) / 8
        magnitude = np.where(exponent, (1 + mantissa) * 2.0 ** (exponent - 7), mantissa / 64)
        values = np.where(codes >> 7, -magnitude, magnitude)
    width = int(np.prod(table.shape[1:]))
    return (values[:, :width].astype(np.float32) * scales).reshape(table.shape)


def decode_table(table):
    return np.asarray(gf.gather(table, np.arange(len(table))))


def assert_same_bits(actual, expected):
    actual = np.asarray(actual)
    assert actual.dtype == np.float32
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))


def assert_within_error_bound(x, format_name):
    values = x.astype(np.float64)
    max_magnitude = np.abs(values).max(axis=1, keepdims=True)
    bound = {
        "int8": max_magnitude / 254,
        "int4": max_magnitude / 14,
        "float8": np.maximum(np.abs(values) / 16, max_magnitude / 458752),
    }[format_name]
    decoded = decode_table(quantize_table(x, format_name))
    assert (np.abs(decoded - values) <= bound + max_magnitude * 2.0**-22 + 2.0**-149).all()
    assert (decoded[x == 0] == 0).all()


def generate_rows(row_count, *row_shape):
    """Return rows whose magnitudes span the range of float32, and some that are zero."""
    rng = np.random.default_rng(0)
    magnitudes = 10.0 ** rng.uniform(-44, 37, row_count) * (np.arange(row_count) % 7 > 0)
    return (rng.normal(size=(*row_shape[::-1], row_count)) * magnitudes).T.astype(np.float32)


def store_quantized(placement, table):
    return QuantizedTable(placement.store_table(table.data), table.format, table.shape[1:])


@pytest.mark.parametrize(
    ("format_name", "values", "expected_hex"),
    [
        ("int8", [254, -254, 5, 0, 3], "00000040" + "7f81020002000000" + "00000000"),
        ("float8", [448, -1, 2**-9, 17], "0000803f" + "7eb80158"),
        ("int4", [3.5, -3.5, 0.5, -1, 2], "0000003f" + "97e10400"),
    ],
)
def test_quantize_table_writes_the_documented_bytes(format_name, values, expected_hex):
    assert quantize_table([values], format_name).data.tobytes().hex() == expected_hex


@pytest.mark.parametrize(
    ("format_name", "width", "row_stride"),
    [("int8", 16, 32), ("int8", 100, 128), ("float8", 128, 160), ("int4", 100, 64)],
)
def test_quantize_table_aligns_rows(format_name, width, row_stride):
    table = quantize_table(np.ones((40_000, width), np.float32), format_name)
    assert table.data.shape == (40_000, row_stride)
    assert table.nbytes == table.data.nbytes
    assert table.data.ctypes.data % 128 == 0


@each_format
def test_quantize_table_meets_error_bound_at_every_magnitude(format_name):
    assert_within_error_bound(generate_rows(3000, 33), format_name)
    limits = np.finfo(np.float32)
    extremes = [limits.max, limits.tiny, limits.smallest_subnormal, 190 * limits.smallest_subnormal]
    rows = [[value, -value, value / 3, 0, limits.smallest_subnormal] for value in extremes]
    assert_within_error_bound(np.array(rows, np.float32), format_name)


@each_format
@given(
    x=arrays(
        np.float32, (4, 9), elements=st.floats(width=32, allow_nan=False, allow_infinity=False)
    )
)
def test_quantize_table_meets_error_bound_on_any_finite_values(format_name, x):
    assert_within_error_bound(x, format_name)


@each_format
def test_quantize_table_keeps_binary_features_exact(format_name):
    x = np.random.default_rng(0).random((50, 21)) < 0.2
    np.testing.assert_array_equal(decode_table(quantize_table(x, format_name)), x)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e39])
def test_quantize_table_names_first_non_finite_row(device, value):
    x = np.zeros((5000, 900))
    x[4700, 3] = x[4900, 0] = value
    with pytest.raises(
        gf.BadValueError, match=r"row 4700 of table has a value that is -?(inf|NaN)"
    ):
        quantize_table(device.store_table(x), "int8")


def test_quantize_table_gives_same_bytes_for_any_input_layout(device):
    x = np.random.default_rng(0).integers(-99, 99, (40, 10)).astype(np.float32)
    expected = quantize_table(x, "float8").data
    inputs = [x.astype(dtype) for dtype in ("f2", "f8", "i1", "i8")]
    inputs += [np.asfortranarray(x), np.repeat(x, 2, axis=1)[:, ::2]]
    for array in inputs:
        table = quantize_table(device.store_table(array), "float8")
        assert table.device.startswith(device.name)
        np.testing.assert_array_equal(table.data, expected)
    for array in [x.astype(">f4"), x.tolist()]:
        np.testing.assert_array_equal(quantize_table(array, "float8").data, expected)


@each_format
@pytest.mark.parametrize("width", [1, 7, 100, 301])
def test_quantize_table_encodes_the_same_bits_on_every_device(device, format_name, width):
    rng = np.random.default_rng(0)
    # The magnitudes range from subnormal to the largest, and the integers include ties.
    x = (rng.uniform(-1, 1, (86, width)) * 10.0 ** np.arange(-47, 39)[:, None]).astype(np.float32)
    ties = rng.integers(-14, 15, (20, width)) * rng.choice([1, 127 / 14, 32], (20, 1))
    x = np.concatenate([x, ties, np.full((1, width), np.finfo(np.float32).max)], dtype=np.float32)
    table = quantize_table(device.store_table(x), format_name)
    np.testing.assert_array_equal(table.data, quantize_table(x, format_name).data)
    last_row = quantize_table(device.store_table(x[-1:]), format_name)
    np.testing.assert_array_equal(last_row.data, np.asarray(table.data)[-1:])


def test_quantize_table_writes_a_file_from_a_tensor_without_slicing(device, tmp_path):
    x = generate_rows(9, 5)
    table = quantize_table(gf.Tensor(x).to(device.name), "int8", path=tmp_path / "table.npy")
    np.testing.assert_array_equal(table.data, quantize_table(x, "int8").data)


def test_quantize_table_keeps_a_pinned_table_pinned(pinned):
    x = gf.pin(np.ones((100, 20), np.float32))
    initial_bytes = gf.memory_stats()["pinned"]
    table = quantize_table(x, "int8")
    assert gf.memory_stats()["pinned"] == initial_bytes + table.nbytes


def test_quantize_table_streams_from_file_to_file(tmp_path, monkeypatch):
    monkeypatch.setattr("graphfeed.quantization._VALUES_PER_WRITE", 700)
    x = generate_rows(1000, 3, 5)
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    table = quantize_table(mapped, "int4", path=tmp_path / "codes.npy")
    assert_same_bits(decode_table(table), decode_table(quantize_table(x, "int4")))
    reopened = QuantizedTable.from_file(tmp_path / "codes.npy")
    assert (reopened.format, reopened.shape) == ("int4", x.shape)
    np.testing.assert_array_equal(reopened.data, table.data)
    with pytest.raises(gf.BadTypeError, match="from_file"):
        QuantizedTable(np.load(tmp_path / "codes.npy"), "int8", 15)
    with pytest.raises(gf.BadValueError, match="did not write"):
        QuantizedTable.from_file(tmp_path / "x.npy")

    with pytest.raises(gf.BadValueError, match="exists"):
        quantize_table(mapped, "int4", path=tmp_path / "x.npy")
    x[900, 1, 1] = np.nan
    with pytest.raises(gf.BadValueError, match="row 900 "):
        quantize_table(x, "int4", path=tmp_path / "invalid.npy")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["codes.npy", "x.npy"]


@pytest.mark.parametrize("size_bytes", [0, 20, 150])
def test_from_file_rejects_a_truncated_file(tmp_path, size_bytes):
    path = tmp_path / "codes.npy"
    quantize_table(np.ones((10, 4)), "int8", path=path)
    os.truncate(path, size_bytes)
    with pytest.raises(gf.BadValueError, match="cannot be mapped"):
        QuantizedTable.from_file(path)


@pytest.mark.parametrize("shape", [(0, 5), (4, 0)])
def test_quantize_table_writes_an_empty_table_to_a_file(tmp_path, shape):
    assert quantize_table(np.ones(shape), "int8", path=tmp_path / "codes.npy").shape == shape


@each_format
@pytest.mark.parametrize("row_shape", [(1,), (7,), (100,), (602,), (2, 3), (1100,)])
def test_gather_decodes_the_same_bits_on_every_device(placement, format_name, row_shape):
    table = quantize_table(generate_rows(60, *row_shape), format_name)
    index = np.random.default_rng(1).integers(0, 60, (3, 11))
    rows = gf.gather(store_quantized(placement, table), placement.to_device(index))
    assert_same_bits(rows, decode_reference(table)[index])


@each_format
def test_gather_decodes_every_code_at_any_row_stride(placement, format_name):
    data = np.zeros((2, 400), np.uint8)
    data[:, :4], data[:, 4:260] = np.float32([[0.3], [1e-42]]).view(np.uint8), np.arange(256)
    table = QuantizedTable(data, format_name, [256])
    rows = gf.gather(store_quantized(placement, table), placement.to_device([0, 1]))
    assert_same_bits(rows, decode_reference(table))


def test_gather_decodes_into_a_misaligned_out(placement):
    table = quantize_table(generate_rows(10, 8), "int8")
    out = np.zeros(17, np.float32)[1:].reshape(2, 8)
    gf.gather(store_quantized(placement, table), placement.to_device([9, 2]), out=out)
    assert_same_bits(out, decode_reference(table)[[9, 2]])


@pytest.mark.parametrize("shape", [(0, 5), (4, 0)])
def test_gather_accepts_empty_quantized_tables(placement, shape):
    table = store_quantized(placement, quantize_table(np.zeros(shape), "int4"))
    assert gf.gather(table, placement.to_device(np.arange(shape[0]))).shape == shape


def test_gather_rejects_out_of_range_index_of_quantized_table(placement):
    table = store_quantized(placement, quantize_table(np.ones((4, 6)), "int8"))
    with pytest.raises(gf.OutOfRangeError, match=r"index\[1\] is 4"):
        gf.gather(table, placement.to_device([0, 4, -1]))
    assert gf.gather(table, placement.to_device([3])).tolist() == [[1] * 6]


@each_format
def test_feature_table_caches_encoded_rows_without_padding(device, format_name):
    table = quantize_table(generate_rows(200, 100), format_name)
    packed_bytes = 56 if format_name == "int4" else 104
    cached = gf.FeatureTable(table, 50 * packed_bytes, rows=np.arange(200), device=device.name)
    assert (cached.shape, cached.dtype) == ((200, 100), "float32")
    index = np.random.default_rng(2).permutation(200)
    assert_same_bits(gf.gather(cached, index), decode_reference(table)[index])
    assert cached.hits == (50 if device.name == "cuda" else 0)


@pytest.mark.parametrize("is_cached", [False, True])
def test_loader_decodes_quantized_node_and_edge_features(placement, is_cached):
    src, dst = np.random.default_rng(3).integers(0, 80, (2, 500))
    graph = placement.store_graph(gf.Graph.from_edges(src, dst, 80))
    x, e = (
        quantize_table(generate_rows(80, 12), "int8"),
        quantize_table(generate_rows(500, 3), "int4"),
    )
    table = store_quantized(placement, x)
    if is_cached:
        table = gf.FeatureTable(x, 400, graph=graph, device=placement.compute_device)
    loader = gf.NodeLoader(
        graph,
        np.arange(80),
        [3, 3],
        batch_size=16,
        features={"x": table},
        edge_features={"e": store_quantized(placement, e)},
        edge_list=True,
        device=placement.compute_device,
    )
    for batch in loader:
        assert_same_bits(batch.features["x"], decode_reference(x)[np.asarray(batch.nodes)])
        assert_same_bits(batch.edge_features["e"], decode_reference(e)[np.asarray(batch.edge_ids)])


@pytest.mark.parametrize("uses_nodes", [False, True])
def test_spmm_aggregates_decoded_rows(placement, uses_nodes):
    rng = np.random.default_rng(4)
    table = quantize_table(rng.normal(size=(6, 2, 5)), "float8")
    nodes = placement.to_device(rng.permutation(6)) if uses_nodes else None
    indptr, indices = placement.to_device([0, 9, 20]), placement.to_device(rng.integers(0, 6, 20))
    actual, expected = (
        gf.spmm(indptr, indices, x, reduce="mean", nodes=nodes)
        for x in (store_quantized(placement, table), decode_reference(table))
    )
    assert_same_bits(actual, np.asarray(expected))


def test_quantized_table_survives_pickling_pinning_and_moving(device):
    table = quantize_table(generate_rows(30, 9), "float8")
    copies = [table.to(device.name), pickle.loads(pickle.dumps(table.to(device.name)))]
    assert all(copy.device.startswith(device.name) for copy in copies)
    copies += [copies[0].to("cpu"), QuantizedTable(np.asfortranarray(table.data), "float8", [9])]
    for copy in copies + ([gf.pin(table)] if device.name == "cuda" else []):
        assert_same_bits(decode_table(copy), decode_reference(table))


def test_quantized_table_rejects_invalid_arguments():
    table = quantize_table(np.ones((4, 6)), "int8")
    graph = gf.Graph.from_edges([0], [1], 4)
    for call, error_class, message in [
        (lambda: quantize_table(np.ones((4, 6)), "int2"), gf.BadValueError, "int2.*int4"),
        (lambda: quantize_table(np.ones((4, 6)), np.int8), gf.BadValueError, "format is"),
        (lambda: np.asarray(table), gf.BadTypeError, "gather"),
        (lambda: table[0], gf.BadTypeError, "gather"),
        (lambda: quantize_table(np.ones(4), "int8"), gf.BadValueError, "2 dimensions"),
        (lambda: quantize_table(np.ones((0, 6), complex), "int8"), gf.BadTypeError, "complex"),
        (lambda: quantize_table(table, "int8"), gf.BadTypeError, "QuantizedTable"),
        (lambda: QuantizedTable(table.data, "int8", 13), gf.BadValueError, "at least 20"),
        (lambda: QuantizedTable(table.data, "int8", [-1]), gf.BadValueError, "row_shape"),
        (lambda: QuantizedTable(table.data, "int8", [2**62, 8]), gf.BadValueError, "row_shape"),
        (lambda: QuantizedTable(table.data.view("i1"), "int8", [6]), gf.BadTypeError, "uint8"),
        (lambda: gf.scatter(table, [0], np.ones((1, 6), "f4")), gf.BadTypeError, "quantized"),
        (lambda: gf.gather(table, [0], dtype="float16"), gf.BadTypeError, "float16"),
        (lambda: gf.NodeLoader(graph, [0], [1], labels=table), gf.BadTypeError, "labels"),
    ]:
        with pytest.raises(error_class, match=message):
            call()
