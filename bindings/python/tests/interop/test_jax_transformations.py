"""The operations under `jax.jit`, `jax.grad` and `jax.vmap`."""

import graphfeed as gf
import numpy as np
import pytest
from graphfeed._operators import Edges, Operator
from support.layer_reference import BASIC_CASES, generate_csc

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.mark.parametrize("case", BASIC_CASES[:1] + BASIC_CASES[2:], ids=str)
def test_jit_compiles_once_for_each_capacity(case):
    function, trace_count = getattr(gf, case.name), []
    options = {"reduce": "mean"} if case.name == "spmm" else case.overrides

    @jax.jit
    def compute_step(csc, inputs):
        trace_count.append(1)
        result, pullback = jax.vjp(lambda *inputs: function(*csc, *inputs, **options), *inputs)
        return result, *pullback(result)

    for degrees in ([3, 0, 9], [1, 2, 1]):
        indptr, indices = generate_csc(degrees, 5)
        csc = np.int32(indptr), np.int32(np.r_[indices, [-1] * (12 - len(indices))])
        inputs = [np.float32(array) for array in case.generate_inputs(5, 12)]
        operator = Operator(case.operation, Edges(csc, padded=True), case.options)
        result = operator.forward(inputs)
        expected = result, *operator.backward(inputs, result, [True] * len(inputs))
        for actual_array, expected_array in zip(compute_step(csc, inputs), expected, strict=True):
            np.testing.assert_allclose(actual_array, expected_array, rtol=1e-4, atol=1e-5)
    assert len(trace_count) == 1


@pytest.mark.parametrize("kind", ["graph", "hop"])
def test_grad_and_vmap_on_library_edges(kind):
    graph = gf.Graph.from_edges([1, 2, 2], [0, 0, 1])
    edges = graph if kind == "graph" else graph.sample([0, 1, 2], [-1]).hops[0]
    table = jnp.array([1.0, 2.0, 4.0], jnp.bfloat16)

    def compute_loss(table):
        return edges.spmm(table, nodes=[0, 2, 2]).sum()

    assert jax.grad(compute_loss)(table).tolist() == [0, 0, 3]
    assert jax.vmap(compute_loss)(jnp.stack([table, 2 * table])).tolist() == [12, 24]
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(compute_loss, (table,), (table,))
    with pytest.raises((TypeError, ValueError), match="JVP|jvp"):
        jax.grad(lambda table: jax.grad(lambda t: compute_loss(t * t))(table).sum())(table)


def test_gather_is_differentiable_and_reads_a_host_table_in_place():
    table, index = np.float32([[1], [2], [3]]), jnp.array([2, 2, 0])
    assert jax.jit(lambda index: gf.gather(table, index))(index).tolist() == [[3], [3], [1]]

    def compute_loss(table, index):
        return (gf.gather(table, index) ** 2).sum()

    assert jax.jit(jax.grad(compute_loss))(table, index).tolist() == [[2], [0], [12]]
    assert np.diag(jax.hessian(compute_loss)(table, index).squeeze()).tolist() == [2, 0, 4]
    with pytest.raises(Exception, match=r"index\[0\] is 3"):
        jax.jit(gf.gather)(table, index + 1).block_until_ready()


def test_dropout_needs_a_seed_under_jit():
    def compute_weights(x, seed=None):
        indptr, indices = np.arange(101), np.arange(100)
        return gf.aggregate_with_attention(indptr, indices, x, x, x, dropout=0.5, seed=seed)

    compiled, ones = jax.jit(compute_weights), jnp.ones(100)
    assert (compiled(ones, 1) != compiled(ones, 2)).any()
    with pytest.raises(gf.BadValueError, match="seed"):
        compiled(ones)
