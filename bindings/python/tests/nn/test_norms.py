"""Tests of the norms in `GraphSAGE` and `GAT`."""

import copy

import graphfeed as gf
import pytest

torch = pytest.importorskip("torch")
pyg_nn = pytest.importorskip("torch_geometric.nn")

from graphfeed.nn import GraphSAGE  # noqa: E402
from support.models import (  # noqa: E402
    EDGE_INDEX,
    FEATURES,
    WIDTH,
    assert_same_gradients,
    create_graph,
    create_node_loader,
    create_twins,
)
from torch_geometric.data import Batch, Data  # noqa: E402


def load_last_batch(device="cpu", **options):
    return list(create_node_loader(device, **options))[-1]


def test_layer_norm_does_not_overflow_in_float16():
    model, x = GraphSAGE(WIDTH, 8, 2, norm="layer_norm"), FEATURES * 100
    expected = model(x, EDGE_INDEX)
    with torch.autocast("cpu", torch.float16):
        torch.testing.assert_close(model(x, EDGE_INDEX).float(), expected, rtol=0, atol=0.02)
    torch.testing.assert_close(
        model.half()(x.half(), EDGE_INDEX), expected.half(), rtol=0, atol=0.02
    )


def test_layer_norm_has_finite_gradients_for_constant_rows():
    model = GraphSAGE(WIDTH, 8, 2, norm="layer_norm", act="tanh", bias=False)
    model(torch.zeros_like(FEATURES), EDGE_INDEX).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("norm", ["layer_norm", "batch_norm", pyg_nn.GraphNorm(8)])
def test_norm_gets_the_batch_vector_of_a_pyg_batch(torch_device, norm):
    from graphfeed.pyg import NeighborLoader

    model, pyg_model = create_twins("GraphSAGE", torch_device, WIDTH, 8, 2, norm=norm)
    graphs = [Data(FEATURES * scale, EDGE_INDEX).to(torch_device) for scale in (1, 3)]
    subgraphs = next(iter(NeighborLoader(graphs[0], [3, 3], batch_size=4, disjoint=True)))
    for batch, row_count in [(Batch.from_data_list(graphs), None), (subgraphs, 4)]:
        expected = pyg_model(batch.x, batch.edge_index, batch=batch.batch)[:row_count]
        assert_same_gradients(model, model(batch), pyg_model, expected)


@pytest.mark.parametrize("static_shapes", [False, True])
@pytest.mark.parametrize("options", [{}, {"allow_single_element": True, "momentum": None}])
def test_batch_norm_uses_running_statistics_for_one_seed(torch_device, options, static_shapes):
    model = GraphSAGE(WIDTH, 8, 1, norm="batch_norm", norm_kwargs=options, jk="cat").to(
        torch_device
    )
    reference = copy.deepcopy(model).eval()
    batch = load_last_batch(torch_device, seeds=range(65), static_shapes=static_shapes)
    assert_same_gradients(model, model(batch), reference, reference(batch))
    torch.testing.assert_close(model.state_dict(), reference.state_dict())


@pytest.mark.parametrize("name", ["act", "lin", "norms.0", "norms.0.module"])
def test_nested_or_hooked_batch_norm_excludes_padding(torch_device, name):
    model, calls = GraphSAGE(WIDTH, 8, 2, norm="batch_norm", jk="cat"), []
    if name in ("act", "lin"):
        norm = torch.nn.BatchNorm1d(8)
        setattr(model, name, torch.nn.Sequential(getattr(model, name), norm))
    reference = copy.deepcopy(model.to(torch_device))
    model.get_submodule(name).register_forward_hook(lambda *arguments: calls.append(name))
    output = model(load_last_batch(torch_device, static_shapes=True))
    expected = reference(load_last_batch(torch_device))
    assert_same_gradients(model, output[: len(expected)], reference, expected)
    torch.testing.assert_close(model.state_dict(), reference.state_dict())
    assert calls


def test_batch_norm_in_act_prevents_trimming_and_inference():
    act = torch.nn.BatchNorm1d(8, track_running_stats=False)
    model = GraphSAGE(WIDTH, 8, 2, act=act)
    output = model(FEATURES, EDGE_INDEX[:, :20], num_sampled_nodes_per_hop=[2])
    torch.testing.assert_close(output, model(FEATURES, EDGE_INDEX[:, :20])[:2])
    with pytest.raises(gf.BadValueError, match="BatchNorm1d that depends on all nodes"):
        model.inference(create_graph("cpu"), FEATURES)


def test_sync_batch_norm_refuses_padding_only_in_training():
    reference, batch = (
        GraphSAGE(WIDTH, 8, 2, norm="batch_norm"),
        load_last_batch(static_shapes=True),
    )
    model = torch.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(reference))
    with pytest.raises(gf.BadValueError, match=r"SyncBatchNorm.*static_shapes=False"):
        model(batch)
    torch.testing.assert_close(model.eval()(batch), reference.eval()(batch))


def test_batch_norm_inside_a_layer_refuses_padding():
    model = GraphSAGE(WIDTH, 8, 2)
    model.convs[1] = pyg_nn.GINConv(pyg_nn.MLP([8, 8, 8]))
    with pytest.raises(gf.BadValueError, match="a layer has a BatchNorm1d"):
        model(load_last_batch(static_shapes=True))
