"""Host tensors cross the bridge through torch's builtins, with the same results and errors."""

import weakref

import graphfeed as gf
import numpy as np
import pytest

torch = pytest.importorskip("torch")


def echo_value(value):
    return gf.get_function("registry._CAPI_Echo")(value)


@pytest.mark.parametrize("dtype", ["int8", "int64", "bool", "bfloat16", "float64", "complex64"])
def test_echo_returns_a_view_of_a_strided_tensor(dtype):
    tensor = torch.arange(24).reshape(4, 6).to(getattr(torch, dtype))[1:, ::2].T
    result = echo_value(tensor)
    assert torch.equal(result, tensor)
    assert (result.data_ptr(), result.stride()) == (tensor.data_ptr(), tensor.stride())


def test_echo_releases_the_memory_with_its_result():
    array = np.arange(4)
    reference, result = weakref.ref(array), echo_value(torch.from_numpy(array))
    del array
    assert reference() is not None
    del result
    assert reference() is None


def test_gather_reads_a_table_that_requires_a_gradient_under_no_grad():
    table = torch.arange(6.0).reshape(3, 2).requires_grad_()
    with torch.no_grad():
        assert gf.gather(table, torch.tensor([2])).tolist() == [[4, 5]]


@pytest.mark.parametrize("layout", ["sparse", "meta"])
def test_sample_names_seeds_that_have_no_dense_memory(layout):
    seeds = torch.tensor([0, 1])
    seeds = seeds.to_sparse() if layout == "sparse" else seeds.to("meta")
    with pytest.raises(gf.BadTypeError, match="seeds"):
        gf.Graph.from_edges([0], [1]).sample(seeds, [1])


def test_echo_returns_the_keys_of_a_large_dict():
    mapping = {"k" * (index % 50) + str(index): index for index in range(1000)} | {"": -1, "é": -2}
    for _ in range(2):
        assert echo_value(mapping) == mapping
