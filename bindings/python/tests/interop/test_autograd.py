"""Gradients of `gather`, `spmm` and the loaders under torch's autograd."""

import graphfeed as gf
import numpy as np
import pytest
from support.graphs import generate_edges
from support.spmm_reference import REDUCTIONS

torch = pytest.importorskip("torch")


@pytest.fixture
def create_tensor(torch_device):
    return lambda array: torch.tensor(array, device=torch_device)


@pytest.mark.heavy
@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("head_shape", [(), (2,)])
def test_spmm_passes_gradcheck(device, create_tensor, reduce, head_shape):
    from graphfeed.torch import spmm

    rng, graph = np.random.default_rng(0), gf.Graph.from_edges(*generate_edges(6, 20), 6)
    shapes = (6, 2, 2), (20, *head_shape)
    inputs = [create_tensor(rng.normal(size=shape)).requires_grad_() for shape in shapes]
    arrays, nodes = (create_tensor(graph.indptr), graph.indices), create_tensor([5, 1, 1, 0, 2, 3])
    stored_graph = device.store_graph(graph)
    assert torch.autograd.gradcheck(lambda x, w: spmm(*arrays, x, w, reduce, nodes=nodes), inputs)
    assert torch.autograd.gradcheck(lambda x, w: stored_graph.spmm(x, w, reduce), inputs)


def test_spmm_computes_gradients_only_for_inputs_that_require_them(create_tensor):
    weights = create_tensor([1.0, 2.0]).requires_grad_()
    gf.spmm([0, 2], [1, 0], np.float32([3, 4]), weights).sum().backward()
    assert weights.grad.tolist() == [4, 3]
    with torch.no_grad():
        assert not gf.spmm([0, 2], [1, 0], weights).requires_grad


def test_spmm_backward_detects_an_input_modified_in_place(create_tensor):
    x, indices = create_tensor([1.0, 2.0]).requires_grad_(), create_tensor([0, 1])
    y = gf.spmm([0, 2], indices, x)
    indices[0] = 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore")
def test_spmm_runs_under_torch_compile():
    graph, x = gf.Graph.from_edges([0, 1, 1], [1, 0, 1]), torch.ones(2, 3, requires_grad=True)
    y = torch.compile(lambda x: graph.spmm(x + 1) * 2, backend="eager")(x)
    y.sum().backward()
    assert (y[:, 0].tolist(), x.grad[:, 0].tolist()) == ([4, 8], [2, 4])


def create_trainable_table(create_tensor, *shape):
    return create_tensor(np.random.default_rng(0).normal(size=shape)).requires_grad_()


def test_gather_is_differentiable_in_every_mode(create_tensor):
    table, index = create_trainable_table(create_tensor, 5, 3), create_tensor([[4, 0], [4, 2]])

    def compute_loss(table, gather=gf.gather):
        return (gather(table, index) ** 3).sum()

    assert torch.autograd.gradcheck(compute_loss, table, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(compute_loss, table, check_fwd_over_rev=True)
    for transform in (torch.func.grad, torch.func.jacfwd, torch.func.hessian):
        expected = transform(lambda table: compute_loss(table, torch.Tensor.__getitem__))(table)
        torch.testing.assert_close(transform(compute_loss)(table), expected)
    with pytest.raises(gf.OutOfRangeError, match="-1"):
        torch.func.grad(lambda table: gf.gather(table, [-1]).sum())(table)


@pytest.mark.filterwarnings("ignore:table is an inference tensor")
@pytest.mark.parametrize("table_type", ["tensor", "pinned", "feature_table"])
def test_gather_propagates_gradients_to_a_host_table(device, create_tensor, table_type):
    if (device.name, table_type) == ("cpu", "pinned"):
        pytest.skip("no GPU")
    table = torch.ones(3, 2, dtype=torch.float16, requires_grad=True)
    source = {
        "tensor": lambda: table,
        "pinned": lambda: gf.pin(table),
        "feature_table": lambda: gf.FeatureTable(table, 100, device=device.name),
    }[table_type]()
    rows = gf.gather(source, create_tensor([2, 2, 0]), dtype=torch.float32)
    rows.sum().backward()
    assert (rows.dtype, rows.device.type) == (torch.float32, device.name)
    assert table.grad[:, 0].tolist() == [1, 0, 2]


@pytest.mark.parametrize("edge_list", [False, True])
@pytest.mark.parametrize("is_typed", [False, True])
def test_loader_propagates_gradients_to_each_table(create_tensor, is_typed, edge_list):
    relation, edges = ("a", "r", "a"), ([1, 2, 2, 3], [0, 0, 1, 2])
    graph = gf.HeteroGraph({relation: edges}) if is_typed else gf.Graph.from_edges(*edges)
    x, weights, labels = (create_trainable_table(create_tensor, 4) for _ in range(3))
    tables = {"features": {"x": x}, "labels": labels}
    tables["edge_features"] = {"w": {"r": weights} if is_typed else weights}
    (batch,) = gf.NodeLoader(graph, [1, 1], [-1, -1], edge_list=edge_list, **tables)
    edge_rows = batch.edge_features["w"]
    for rows in [batch.features["x"], batch.labels, *([edge_rows] if edge_list else edge_rows)]:
        (next(iter(rows.values())) if isinstance(rows, dict) else rows).sum().backward()
    assert x.grad.tolist() == [0, 1, 1, 1]
    assert weights.grad.tolist() == [0, 0, 2, 1]
    assert labels.grad.tolist() == [0, 2, 0, 0]


def test_loader_trains_an_embedding_identically_to_indexing(create_tensor):
    graph = gf.Graph.from_edges(*generate_edges(50, 300), 50)
    table, expected = (create_trainable_table(create_tensor, 50, 4) for _ in range(2))
    optimizer = torch.optim.Adam([table, expected], 0.1, fused=True)
    for batch in gf.NodeLoader(graph, np.arange(50), [3], batch_size=5, features={"x": table}):
        optimizer.zero_grad()
        (batch.features["x"].square().sum() + expected[batch.nodes].square().sum()).backward()
        optimizer.step()
    torch.testing.assert_close(table, expected)


@pytest.mark.parametrize("nodes", [None, [0]])
def test_spmm_raises_for_a_second_derivative(create_tensor, nodes):
    x = create_trainable_table(create_tensor, 1, 1)
    weights = create_trainable_table(create_tensor, 1)
    output = (gf.spmm([0, 1], [0], x, weights, nodes=nodes) + x * weights).sum()
    (gradient,) = torch.autograd.grad(output, x, create_graph=True)
    torch.testing.assert_close(gradient, 2 * weights[:, None])
    explicit_gradient = gf.spmm_backward([0, 1], [0], x, torch.ones_like(x), weights).x
    for first_derivative in (gradient, explicit_gradient):
        with pytest.raises(gf.ExecutionError, match="second derivative"):
            torch.autograd.grad(first_derivative.sum(), weights, allow_unused=True)


def test_spmm_raises_in_forward_mode_and_under_torch_func(create_tensor):
    x = create_tensor([[1.0]])

    def compute_loss(x):
        return (gf.spmm([0, 1], [0], x) + x).sum()

    with torch.autograd.forward_ad.dual_level(), pytest.raises(gf.Error, match="forward-mode"):
        compute_loss(torch.autograd.forward_ad.make_dual(x, x))
    for transform in (torch.func.grad, torch.func.jacfwd, torch.func.vmap):
        with pytest.raises((RuntimeError, gf.Error)):
            transform(compute_loss)(x)


def test_nondifferentiable_calls_reject_an_input_that_requires_grad(create_tensor):
    trainable = create_trainable_table(create_tensor, 2)
    constant = create_tensor([0.0, 0.0]).double()
    calls = {
        "rows": lambda: gf.scatter(constant, [0, 1], trainable),
        "table": lambda: gf.gather(trainable, [0, 1], out=constant),
        "out": lambda: gf.gather(constant, [0, 1], out=trainable * 2),
        "array": lambda: gf.Tensor(trainable),
    }
    for name, call in calls.items():
        with pytest.raises(gf.BadValueError, match=f"{name} requires a gradient"):
            call()
        with torch.no_grad():
            call()


def test_spmm_gradient_ignores_later_writes_to_numpy_inputs(create_tensor):
    indptr, indices, nodes = np.array([0, 2]), np.array([0, 1]), np.array([1, 2])
    table, weights = np.float32([[1], [2], [3]]), np.float32([4, 5])
    trainable_table, trainable_weights = (
        create_tensor(array).requires_grad_() for array in (table, weights)
    )
    loss = gf.spmm(indptr, indices, trainable_table, weights, nodes=nodes).sum()
    loss += gf.spmm(indptr, indices, table, trainable_weights, nodes=nodes).sum()
    for array in (indptr, indices, nodes, table, weights):
        array[:] = 0
    loss.backward()
    assert trainable_table.grad.flatten().tolist() == [0, 4, 5]
    assert trainable_weights.grad.tolist() == [2, 3]


def test_spmm_backward_raises_after_a_write_to_its_hop(create_tensor):
    (hop,) = gf.Graph.from_edges([1, 2], [0, 0]).sample(create_tensor([0]), [-1]).hops
    loss = hop.spmm(create_tensor([[1.0]] * 3).requires_grad_()).sum()
    hop.indices.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
