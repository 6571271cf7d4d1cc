"""The function table's optimizer steps, on arrays in each kind of memory."""

import graphfeed as gf
import numpy as np
import pytest
from graphfeed._write_lock import bypass_write_lock

APPLY_SGD = gf.get_function("embedding._CAPI_ApplySgd")
APPLY_ADAGRAD = gf.get_function("embedding._CAPI_ApplyAdagrad")
APPLY_ADAM = gf.get_function("embedding._CAPI_ApplyAdam")
ROW_COUNT = 50


def generate_step(width):
    """Return a table, an index whose repeats span several chunks of 256, and the gradients."""
    rng = np.random.default_rng(width)
    repeats = np.repeat([1, 4, 5, 9, 20, 21], [256, 257, 3, 700, 255, 513])
    index = rng.permutation(np.concatenate([repeats, rng.integers(22, 40, 30)]))
    table = rng.normal(size=(ROW_COUNT, width)).astype(np.float32)
    return table, index, rng.normal(size=(len(index), width)).astype(np.float32)


def apply_step(store_table, to_device, optimizer_name, table, index, gradients):
    """Return the table and the optimizer's state after step 3, from a state of ones."""
    function, state_count = {
        "sgd": (APPLY_SGD, 0),
        "adagrad": (APPLY_ADAGRAD, 1),
        "adam": (APPLY_ADAM, 2),
    }[optimizer_name]
    table, *state = map(store_table, [table.copy(), *np.ones((state_count, *table.shape), "f4")])
    step = [3] if state else []
    function(table, to_device(index), to_device(gradients), *state, *step, {"lr": 0.1})
    return [np.asarray(array) for array in [table, *state]]


@pytest.mark.parametrize("optimizer_name", ["sgd", "adagrad", "adam"])
@pytest.mark.parametrize("width", [1, 6, 20, 100])
def test_step_matches_formula_with_same_bits_on_every_device(placement, optimizer_name, width):
    table, index, gradients = generate_step(width)
    arguments = optimizer_name, table, index, gradients
    actual = apply_step(placement.store_table, placement.to_device, *arguments)
    np.testing.assert_array_equal(actual, apply_step(np.asarray, np.asarray, *arguments))

    sums = np.zeros(table.shape)
    np.add.at(sums, index, gradients)
    mean, mean_square = 0.9 + 0.1 * sums, 0.999 + 0.001 * sums**2
    adam_step_size = 0.1 * np.sqrt(1 - 0.999**3) / (1 - 0.9**3)
    expected = {
        "sgd": [table - 0.1 * sums],
        "adagrad": [table - 0.1 * sums / np.sqrt(1 + sums**2), 1 + sums**2],
        "adam": [table - adam_step_size * mean / np.sqrt(mean_square), mean, mean_square],
    }[optimizer_name]
    is_used = np.isin(np.arange(ROW_COUNT), index)
    for array, expected_array, initial in zip(actual, expected, [table, 1, 1], strict=False):
        np.testing.assert_allclose(array[is_used], expected_array[is_used], rtol=1e-4, atol=1e-4)
        assert (array == initial)[~is_used].all()


@pytest.mark.parametrize("last_row", ["distinct", "repeated", "out of range"])
def test_step_on_a_long_index_handles_its_last_row(cuda, last_row):
    rng = np.random.default_rng(0)
    index = rng.permutation(9001)[:8500]
    index[-1] = {"distinct": index[-1], "repeated": index[7], "out of range": 9001}[last_row]
    table, gradients = (rng.normal(size=(count, 4)).astype("f4") for count in (9001, len(index)))
    arguments = "adam", table, index, gradients
    if last_row == "out of range":
        with pytest.raises(IndexError, match=r"index\[8499\] is 9001"):
            apply_step(cuda.store_table, cuda.to_device, *arguments)
    else:
        actual = apply_step(cuda.store_table, cuda.to_device, *arguments)
        np.testing.assert_array_equal(actual, apply_step(np.asarray, np.asarray, *arguments))


@pytest.mark.heavy
def test_large_step_shared_with_cpu_threads_has_the_same_bits(pinned):
    gf.config.set("threads", 4)
    rng = np.random.default_rng(0)
    index = rng.permutation(np.concatenate([rng.integers(0, 3000, 4400), [1000] * 900]))
    table, gradients = (rng.random((count, 1024), np.float32) for count in (3000, len(index)))
    arguments = "adam", table, index, gradients
    actual = apply_step(pinned.store_table, pinned.to_device, *arguments)
    np.testing.assert_array_equal(actual, apply_step(np.asarray, np.asarray, *arguments))


def test_step_accepts_row_slices_strided_inputs_and_aliased_gradients(placement):
    padded = np.arange(60, dtype=np.float32).reshape(5, 12)
    expected = padded.copy()
    expected[[4, 0], 1:10] -= padded[[0, 4], 1:10]
    table = gf.pin(padded) if placement.name == "pinned" else padded
    index = placement.to_device(np.uint8([4, 0]))
    APPLY_SGD(table[:, 1:10], index, table[::4, 1:10], {"lr": 1})
    np.testing.assert_array_equal(padded, expected)


def test_step_refreshes_a_feature_cache(device):
    table = np.zeros((20_000, 4), np.float32)
    cached = gf.FeatureTable(table, 16, rows=[777], device=device.name)
    writable_view = bypass_write_lock(table)
    APPLY_SGD(writable_view, np.array([777]), np.ones((1, 4), np.float32), {"lr": 2})
    assert gf.gather(cached, [777]).tolist() == [[-2] * 4]


def test_step_with_out_of_range_index_writes_nothing(placement):
    table = placement.store_table(np.ones((4, 3), np.float32))
    gradients = placement.to_device(np.ones((2, 3), np.float32))
    with pytest.raises(gf.OutOfRangeError, match=r"index\[1\] is 4"):
        APPLY_SGD(table, placement.to_device([0, 4]), gradients)
    APPLY_SGD(table, placement.to_device([]), placement.to_device(np.ones((0, 3), np.float32)))
    assert (np.asarray(table) == 1).all()


def test_step_rejects_invalid_arguments():
    table, first, second = np.ones((3, 4, 3), np.float32)
    index, gradients = np.array([0]), np.ones((1, 3), np.float32)
    read_only = np.broadcast_to(table, table.shape)
    for function, arguments, message in [
        (APPLY_SGD, (table.astype("f8"), index, gradients), "table has dtype float64"),
        (APPLY_SGD, (table, index, gradients.astype("f2")), "gradients has dtype float16"),
        (APPLY_SGD, (table, index, gradients[:, :2]), r"gradients has shape \(1, 2\)"),
        (APPLY_SGD, (table[0], index, gradients), "2 dimensions"),
        (APPLY_SGD, (np.asfortranarray(table), index, gradients), "contiguous"),
        (APPLY_SGD, (read_only, index, gradients), "read-only"),
        (APPLY_SGD, (table, index, gradients, {"lr": float("nan")}), "lr is NaN"),
        (APPLY_ADAGRAD, (table, index, gradients, first[:2], 1), r"sum has shape \(2, 3\)"),
        (APPLY_ADAGRAD, (table, index, gradients, first, 0), "step is 0"),
        (APPLY_ADAM, (table, index, gradients, first, first, 1), "shares memory with exp_avg"),
        (APPLY_ADAM, (table, index, gradients, first, second, 1, {"beta2": 1}), "betas"),
    ]:
        with pytest.raises((gf.BadTypeError, gf.BadValueError), match=message):
            function(*arguments)
    assert (table == 1).all()
