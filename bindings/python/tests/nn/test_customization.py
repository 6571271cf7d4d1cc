"""Tests of hooks, replaced submodules and subclasses in `graphfeed.nn`."""

import copy

import graphfeed as gf
import pytest

torch = pytest.importorskip("torch")
pyg_nn = pytest.importorskip("torch_geometric.nn")

from graphfeed import nn  # noqa: E402
from graphfeed.torch import capture_step  # noqa: E402
from support.models import (  # noqa: E402
    EDGE_FEATURES,
    EDGE_INDEX,
    EDGE_WIDTH,
    FEATURES,
    WIDTH,
    assert_same_gradients,
    create_graph,
    create_node_loader,
    create_twins,
)
from support.simulated_graphs import simulate_graphs  # noqa: E402
from torch.nn.utils import parametrizations, prune  # noqa: E402
from torch_geometric.data import Data  # noqa: E402


def add_output_hook(module):
    module.register_forward_hook(lambda module, inputs, output: output.tanh() - 0.5)
    return module


def add_input_hook(module):
    module.register_forward_pre_hook(lambda module, inputs: (inputs[0] * 2, *inputs[1:]))
    return module


def add_backward_hook(module):
    module.register_full_backward_pre_hook(lambda module, grads: (grads[0] * 2,))
    return module


def assign_forward(module):
    forward = module.forward
    module.forward = lambda x: forward(x).tanh()
    return module


LINEAR_MODIFIERS = [
    add_output_hook,
    add_input_hook,
    add_backward_hook,
    assign_forward,
    torch.nn.utils.spectral_norm,
    parametrizations.weight_norm,
    lambda linear: prune.l1_unstructured(linear, "weight", 0.5),
    lambda linear: torch.nn.Sequential(torch.nn.Linear(*linear.weight.shape[::-1])),
]


@pytest.mark.parametrize("modify", LINEAR_MODIFIERS)
@pytest.mark.parametrize(
    ("name", "in_channels", "linear_name"),
    [
        ("SAGEConv", WIDTH, "lin_l"),
        ("SAGEConv", WIDTH, "lin_r"),
        ("GATConv", WIDTH, "lin"),
        ("GATConv", WIDTH, "lin_edge"),
        ("GATConv", (WIDTH, WIDTH), "lin_src"),
        ("GATConv", (WIDTH, WIDTH), "lin_dst"),
    ],
)
def test_layer_calls_a_modified_linear(torch_device, name, in_channels, linear_name, modify):
    options = {"heads": 2} if name == "GATConv" else {}
    arguments = [FEATURES.to(torch_device, copy=True).requires_grad_(), EDGE_INDEX.to(torch_device)]
    if linear_name == "lin_edge":
        options["edge_dim"] = EDGE_WIDTH
        arguments.append(EDGE_FEATURES.to(torch_device, copy=True).requires_grad_())
    layer, pyg_layer = create_twins(name, torch_device, in_channels, 12, **options)
    for module in (layer, pyg_layer):
        torch.manual_seed(0)
        setattr(module, linear_name, modify(getattr(module, linear_name)).to(torch_device))
    for _ in range(2):
        assert_same_gradients(
            layer, layer(*arguments), pyg_layer, pyg_layer(*arguments), arguments[::2]
        )


def test_global_hook_sees_every_submodule_with_tensors():
    model, inputs_by_module = nn.GraphSAGE(WIDTH, 8, 2), {}
    with torch.nn.modules.module.register_module_forward_pre_hook(inputs_by_module.__setitem__):
        model(FEATURES, EDGE_INDEX)
    assert {model.act, *model.convs[0].modules()} <= set(inputs_by_module)
    torch.testing.assert_close(inputs_by_module[model.convs[0]], (FEATURES, EDGE_INDEX))


def replace_with_subclass(conv):
    class ResidualConv(type(conv)):
        def forward(self, x, edge_index, **options):
            return super().forward(x, edge_index, **options) + x[:, :8]

    conv.__class__ = ResidualConv
    return conv


MODEL_MODIFIERS = [
    ("GraphSAGE", "act", add_output_hook),
    ("GraphSAGE", "dropout", add_output_hook),
    ("GraphSAGE", "convs.0.lin_l", add_output_hook),
    ("GraphSAGE", "convs.0", add_input_hook),
    ("GraphSAGE", "convs.1", replace_with_subclass),
    ("GraphSAGE", "convs.0", lambda conv: pyg_nn.GraphConv(WIDTH, 8)),
    ("GAT", "convs.0.lin", add_output_hook),
    ("GAT", "convs.0", replace_with_subclass),
    ("GAT", "convs.1", lambda conv: pyg_nn.GATv2Conv(8, 8, edge_dim=EDGE_WIDTH)),
]


def create_modified_twins(name, path, modify, device="cpu"):
    options = {"edge_dim": EDGE_WIDTH} if name == "GAT" else {}
    models = create_twins(name, device, WIDTH, 8, 2, **options)
    for model in models:
        torch.manual_seed(0)
        model.set_submodule(path, modify(model.get_submodule(path)).to(device))
    return models


def create_loader(device="cpu", **options):
    return create_node_loader(
        device, edge_features={"edge_attr": EDGE_FEATURES.to(device)}, **options
    )


@pytest.mark.parametrize(("name", "path", "modify"), MODEL_MODIFIERS)
def test_modified_model_matches_pyg_on_every_input(torch_device, name, path, modify):
    model, pyg_model = create_modified_twins(name, path, modify, torch_device)
    x, edge_index, edge_attr = (
        tensor.to(torch_device) for tensor in (FEATURES, EDGE_INDEX, EDGE_FEATURES)
    )
    graph, seeds = create_graph(torch_device), [7, 3, 7, 9]

    def assert_matches_pyg(output, rows=slice(None)):
        expected = pyg_model(x, edge_index, edge_attr=edge_attr)[rows]
        assert_same_gradients(model, output, pyg_model, expected)

    for edges in (edge_index, graph):
        assert_matches_pyg(model(x, edges, edge_attr=edge_attr))
    for expand in ("all", "new"):
        for static_shapes in (False, True):
            options = {"expand": expand, "static_shapes": static_shapes, "shuffle": False}
            (batch,) = create_loader(torch_device, seeds=seeds, fanouts=[-1, -1], **options)
            assert_matches_pyg(model(batch)[: len(seeds)], seeds)
    output = model.inference(graph, x, edge_attr=edge_attr, batch_size=128)
    expected = pyg_model(x, edge_index, edge_attr=edge_attr)
    torch.testing.assert_close(output, expected, rtol=1e-4, atol=1e-4)


def test_layer_that_reads_degrees_gets_all_edges_of_a_pyg_batch():
    from graphfeed.pyg import NeighborLoader

    model, pyg_model = create_modified_twins("GraphSAGE", "convs.1", lambda _: pyg_nn.GCNConv(8, 8))
    batch = next(iter(NeighborLoader(Data(FEATURES, EDGE_INDEX), [3, 3], batch_size=16)))
    assert_same_gradients(model, model(batch), pyg_model, pyg_model(batch.x, batch.edge_index)[:16])


@pytest.mark.parametrize(("name", "path", "modify"), [MODEL_MODIFIERS[i] for i in (0, 3, 6, 7)])
def test_modified_model_is_compiled_and_captured(monkeypatch, name, path, modify):
    model, _ = create_modified_twins(name, path, modify)
    batches, replays = list(create_loader(static_shapes=True)), []
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_same_gradients(model, compiled(batches[0]), model, model(batches[0]))
    expected = [model(batch) for batch in batches] * 2
    simulate_graphs(monkeypatch, replays)
    run_step = capture_step(model)
    torch.testing.assert_close([run_step(batch) for batch in batches * 2], expected)
    assert len(replays) >= len(batches)


@pytest.mark.parametrize("act", ["relu", torch.nn.Sequential(torch.nn.BatchNorm1d(8))])
@pytest.mark.parametrize("norm", ["batch_norm", "layer_norm"])
def test_model_with_norms_is_compiled(norm, act):
    model = nn.GraphSAGE(WIDTH, 8, 2, norm=norm, act=copy.deepcopy(act))
    reference, batch = copy.deepcopy(model), list(create_loader(static_shapes=True))[-1]
    torch.compiler.reset()
    output = torch.compile(model, fullgraph=True, backend="aot_eager")(batch)
    assert_same_gradients(model, output, reference, reference(batch))
    torch.testing.assert_close(model.state_dict(), reference.state_dict())


@pytest.mark.parametrize(
    ("module", "name"),
    [
        (nn.SAGEConv(4, 4), "message"),
        (nn.SAGEConv(4, 4), "aggr_module"),
        (nn.GATConv(4, 4), "flow"),
        (nn.GATConv(4, 4), "edge_update"),
        (nn.GraphSAGE(4, 4, 1), "init_conv"),
    ],
)
def test_unused_extension_point_of_pyg_is_refused(module, name):
    with pytest.raises(gf.BadTypeError, match=f"Subclass.{name} would have no effect"):
        type("Subclass", (type(module),), {name: lambda self: None})
    with pytest.raises(gf.BadTypeError, match=f"{name} would have no effect"):
        setattr(module, name, torch.nn.Identity())


def test_inference_is_exact_with_a_layer_that_normalizes_by_degree():
    model = nn.GraphSAGE(WIDTH, 8, 2).eval()
    model.convs[0] = pyg_nn.GCNConv(WIDTH, 8)
    graph = gf.Graph.from_edges(*EDGE_INDEX, len(FEATURES))
    output = model.inference(graph, FEATURES, batch_size=16)
    torch.testing.assert_close(output, model(FEATURES, graph).detach())


def test_norm_may_take_batch_without_batch_size():
    class AddGraphId(torch.nn.Module):
        def forward(self, x, batch=None):
            return x + batch[:, None]

    pyg_data = pytest.importorskip("torch_geometric.data")
    batch = pyg_data.Batch.from_data_list([pyg_data.Data(FEATURES, EDGE_INDEX)] * 2)
    first_output, second_output = nn.GraphSAGE(WIDTH, 8, 2, norm=AddGraphId())(batch).chunk(2)
    assert not first_output.allclose(second_output)
