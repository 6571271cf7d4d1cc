"""Tests of `SAGEConv` and `GATConv`, against PyG's layers."""

import graphfeed as gf
import pytest

torch = pytest.importorskip("torch")
pyg_nn = pytest.importorskip("torch_geometric.nn")

from graphfeed import nn  # noqa: E402
from support.models import (  # noqa: E402
    EDGE_FEATURES,
    EDGE_INDEX,
    EDGE_WIDTH,
    FEATURES,
    WIDTH,
    assert_same_gradients,
    create_node_loader,
    create_twins,
)

LAYERS = [
    ("SAGEConv", {}),
    ("SAGEConv", {"aggr": "add", "normalize": True, "bias": False}),
    ("SAGEConv", {"aggr": ["mean", "max", "min"], "root_weight": False}),
    ("SAGEConv", {"project": True}),
    ("GATConv", {}),
    ("GATConv", {"heads": 3, "negative_slope": 0.5, "residual": True}),
    ("GATConv", {"heads": 3, "concat": False, "add_self_loops": False, "bias": False}),
]


@pytest.mark.parametrize("out_channels", [4, 24])
@pytest.mark.parametrize(("name", "options"), LAYERS)
def test_layer_matches_pyg(torch_device, name, options, out_channels):
    layer, pyg_layer = create_twins(name, torch_device, WIDTH, out_channels, **options)
    x = FEATURES.to(torch_device, copy=True).requires_grad_()
    for edge_index in [EDGE_INDEX.to(torch_device), EDGE_INDEX[:, :0].to(torch_device)]:
        assert_same_gradients(layer, layer(x, edge_index), pyg_layer, pyg_layer(x, edge_index), [x])


@pytest.mark.parametrize(("name", "options"), [LAYERS[0], LAYERS[5]])
def test_layer_matches_pyg_with_pooled_product(monkeypatch, name, options):
    monkeypatch.setattr(nn._block_product, "_MIN_POOLED_BYTES", 0)
    layer, pyg_layer = create_twins(name, "cpu", WIDTH, 24, **options)
    x = FEATURES.clone().requires_grad_()
    output, expected = layer(x, EDGE_INDEX), pyg_layer(x, EDGE_INDEX)
    assert_same_gradients(layer, output.relu_(), pyg_layer, expected.relu(), [x])
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(x, EDGE_INDEX).dtype == torch.bfloat16


@pytest.mark.parametrize(("source_count", "destination_count"), [(300, 20), (20, 300)])
@pytest.mark.parametrize(("name", "options"), LAYERS)
def test_bipartite_layer_matches_pyg(torch_device, name, options, source_count, destination_count):
    layer, pyg_layer = create_twins(name, torch_device, (WIDTH, 3), 4, **options)
    size = source_count, destination_count
    edge_index = (EDGE_INDEX % torch.tensor(size)[:, None]).to(torch_device)
    x_src = FEATURES[:source_count].to(torch_device)
    for x_dst in [FEATURES[:destination_count, :3].to(torch_device), None]:
        arguments = (x_src, x_dst), edge_index
        assert_same_gradients(
            layer, layer(*arguments, size=size), pyg_layer, pyg_layer(*arguments, size=size)
        )


@pytest.mark.parametrize("fill_value", ["mean", "add", "max", "min", 0.5, torch.arange(3.0)])
@pytest.mark.parametrize("add_self_loops", [False, True])
def test_gat_edge_features_and_attention_match_pyg(torch_device, fill_value, add_self_loops):
    options = {"edge_dim": EDGE_WIDTH, "fill_value": fill_value, "add_self_loops": add_self_loops}
    layer, pyg_layer = create_twins("GATConv", torch_device, WIDTH, 4, heads=2, **options)
    edge_attr = EDGE_FEATURES.to(torch_device, copy=True).requires_grad_()
    arguments = FEATURES.to(torch_device), EDGE_INDEX.to(torch_device), edge_attr
    output, attention = layer(*arguments, return_attention_weights=True)
    expected, expected_attention = pyg_layer(*arguments, return_attention_weights=True)
    torch.testing.assert_close(attention, expected_attention)
    assert_same_gradients(layer, output, pyg_layer, expected, [edge_attr])


def test_gat_attention_weights_exclude_padding(torch_device):
    layer, results = nn.GATConv(WIDTH, 4).to(torch_device), []
    for static_shapes in (False, True):
        batch = list(create_node_loader(torch_device, static_shapes=static_shapes))[-1]
        results.append(layer(batch.features["x"], batch.hops[1], return_attention_weights=True)[1])
    torch.testing.assert_close(*results)


def test_lazy_layer_trains_after_a_first_call_in_inference_mode():
    layer = nn.SAGEConv(-1, 4, aggr="max")
    with torch.inference_mode():
        layer(FEATURES, EDGE_INDEX)
    layer(FEATURES, EDGE_INDEX).sum().backward()
    torch.optim.SGD(layer.parameters(), 0.1).step()
    assert all(parameter.grad.any() for parameter in layer.parameters())


@pytest.mark.parametrize("name", ["SAGEConv", "GATConv"])
def test_lazy_layer_takes_its_width_from_input_or_checkpoint(name):
    layer = getattr(nn, name)(-1, 4)
    getattr(nn, name)(-1, 4).load_state_dict(layer.state_dict())
    output = layer(FEATURES, EDGE_INDEX)
    for package in [nn, pyg_nn]:
        restored = getattr(package, name)(-1, 4)
        restored.load_state_dict(layer.state_dict())
        torch.testing.assert_close(restored(FEATURES, EDGE_INDEX), output)


@pytest.mark.parametrize("name", ["SAGEConv", "GATConv"])
def test_initial_parameters_have_the_range_of_pyg(name):
    torch.manual_seed(0)
    layers = [getattr(package, name)(100, 400) for package in (nn, pyg_nn)]
    bounds = [
        {key: value.abs().max() for key, value in layer.state_dict().items()} for layer in layers
    ]
    torch.testing.assert_close(*bounds, rtol=0.05, atol=0)


@pytest.mark.parametrize(
    ("edge_index", "message"),
    [
        (torch.tensor([[0], [300]]), r"edge_index\[1\] has the ID 300"),
        (torch.tensor([[-1], [0]]), r"edge_index\[0\] has the ID -1"),
        (EDGE_INDEX.T, r"shape \(2000, 2\)"),
        (EDGE_INDEX.float(), "IDs must be integers"),
        ([[0], [1]], "got list"),
        (gf.Graph.from_edges([1], [0]).sample([0], [1]).hops[0], "not a whole table"),
    ],
)
def test_layer_refuses_invalid_edges(edge_index, message):
    with pytest.raises(gf.Error, match=message):
        nn.SAGEConv(WIDTH, 4)(FEATURES, edge_index)


@pytest.mark.parametrize("static_shapes", [False, True])
def test_layer_rejects_a_later_hop_that_expanded_only_new_nodes(static_shapes):
    graph, layer = gf.Graph.from_edges(*EDGE_INDEX), nn.SAGEConv(WIDTH, 4)
    (batch,) = gf.NodeLoader(graph, [1, 2], [2, 2], expand="new", static_shapes=static_shapes)
    x = FEATURES[batch.nodes]
    assert len(layer(x[: batch.hops[0].num_src], batch.hops[0])) == batch.hops[0].num_dst
    with pytest.raises(gf.BadValueError, match='with expand="new", this hop lacks'):
        layer(x, batch.hops[1])


@pytest.mark.parametrize("relation_count", [1, 20])
def test_layer_rejects_a_later_typed_hop_that_expanded_only_new_nodes(relation_count):
    graph = gf.HeteroGraph({("a", f"r{index}", "a"): EDGE_INDEX for index in range(relation_count)})
    batch = graph.sample({"a": [1, 2]}, [1, 1], expand="new")
    with pytest.raises(gf.BadValueError, match='with expand="new", this hop lacks'):
        nn.SAGEConv(WIDTH, 4)(FEATURES[batch.nodes["a"]], batch.hops[1]["a", "r0", "a"])


def test_rows_that_are_first_read_in_inference_mode_can_be_trained_on():
    graph, layer = gf.Graph.from_edges(*EDGE_INDEX), torch.nn.Linear(WIDTH, 1)
    (batch,) = gf.NodeLoader(graph, [1, 2], [2], features={"x": FEATURES}, static_shapes=True)
    with torch.inference_mode():
        expected_gradient = batch.features["x"].sum(0, keepdim=True)
    layer(batch.features["x"]).sum().backward()
    torch.testing.assert_close(layer.weight.grad, expected_gradient)


def test_rows_of_a_parameter_can_be_read_in_inference_mode():
    graph, table = gf.Graph.from_edges(*EDGE_INDEX), torch.nn.Parameter(FEATURES.clone())
    loader = gf.NodeLoader(graph, [1, 2], [2], features={"x": table}, static_shapes=True)
    with torch.inference_mode():
        (batch,) = loader
        assert batch.features["x"].equal(FEATURES[batch.nodes])
