"""Tests of `GraphSAGE` and `GAT`, against PyG's models on the same batches."""

import copy

import graphfeed as gf
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("torch_geometric")

from graphfeed.nn import GAT, GraphSAGE  # noqa: E402
from support.loader_inputs import DST, NODE_COUNT, SRC  # noqa: E402
from support.models import (  # noqa: E402
    CLASS_COUNT,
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
from torch.nn import functional  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch_geometric import EdgeIndex  # noqa: E402
from torch_geometric.data import Data  # noqa: E402

ROW_WISE_MODELS = [
    ("GraphSAGE", {}),
    ("GraphSAGE", {"aggr": "sum", "act": "leaky_relu", "jk": "cat", "bias": False}),
    ("GraphSAGE", {"act": "prelu", "norm": "layer_norm", "norm_kwargs": {"mode": "node"}}),
    ("GAT", {"heads": 2}),
    ("GAT", {"heads": 2, "residual": True, "add_self_loops": False, "jk": "max", "act": "elu"}),
    ("GAT", {"heads": 2, "edge_dim": EDGE_WIDTH, "jk": "last"}),
]
ALL_MODELS = [
    *ROW_WISE_MODELS,
    ("GraphSAGE", {"norm": "batch_norm", "act_first": True}),
    ("GraphSAGE", {"norm": "layer_norm", "jk": "lstm"}),
]


def create_models(name, options, device, layer_count=2):
    return create_twins(name, device, WIDTH, 8, layer_count, CLASS_COUNT, **options)


def create_loader(device, **options):
    return create_node_loader(
        device, edge_features={"edge_attr": EDGE_FEATURES.to(device)}, **options
    )


def convert_to_edge_index(hop):
    return torch.stack([hop.indices, torch.repeat_interleave(hop.indptr.diff())]).long()


@pytest.fixture(autouse=True)
def _disable_cudnn_tf32():
    with torch.backends.cudnn.flags(allow_tf32=False):
        yield


@pytest.mark.parametrize(("name", "options"), ALL_MODELS)
def test_model_matches_pyg_on_a_whole_graph(torch_device, name, options):
    model, pyg_model = create_models(name, options, torch_device, 3)
    x, edge_attr = (
        FEATURES.to(torch_device, copy=True).requires_grad_(),
        EDGE_FEATURES.to(torch_device),
    )
    edge_index = EDGE_INDEX.to(torch_device)
    for edges in [edge_index, create_graph(torch_device)]:
        output, expected = (
            model(x, edges, edge_attr=edge_attr),
            pyg_model(x, edge_index, edge_attr=edge_attr),
        )
        assert_same_gradients(model, output, pyg_model, expected, [x])


@pytest.mark.parametrize("layer_count", [1, 3])
@pytest.mark.parametrize(("name", "options"), ROW_WISE_MODELS)
def test_model_matches_pyg_on_merged_hops(torch_device, name, options, layer_count):
    model, pyg_model = create_models(name, options, torch_device, layer_count)
    batch = next(iter(create_loader(torch_device, expand="new", seeds=[7, 3, 7, 9, 250])))
    edge_index = torch.cat([convert_to_edge_index(hop) for hop in batch.hops], 1)
    edge_attr = torch.cat(batch.edge_features["edge_attr"])
    expected = pyg_model(batch.features["x"], edge_index, edge_attr=edge_attr)[batch.seed_index]
    assert_same_gradients(model, model(batch), pyg_model, expected)


@pytest.mark.parametrize("name", ["GraphSAGE", "GAT"])
def test_model_matches_pyg_layers_on_each_hop(torch_device, name):
    model, pyg_model = create_models(name, {}, torch_device)
    batch = next(iter(create_loader(torch_device)))
    x = batch.features["x"]
    for conv, hop in zip(pyg_model.convs, batch.hops[::-1], strict=True):
        expected = conv((x, x[: hop.num_dst]), convert_to_edge_index(hop))
        x = expected.relu()
    assert_same_gradients(model, model(batch), pyg_model, expected)


@pytest.mark.parametrize("expand", ["all", "new"])
@pytest.mark.parametrize(("name", "options"), ALL_MODELS)
def test_padding_changes_no_loss_gradient_or_statistic(torch_device, name, options, expand):
    model, _ = create_models(name, options, torch_device, 2 if expand == "all" else 3)
    reference = copy.deepcopy(model)
    table = FEATURES.to(torch_device, copy=True).requires_grad_()
    loader_options = {"expand": expand, "features": {"x": table}, "seeds": [*range(70), 5]}
    for padded, batch in zip(
        create_loader(torch_device, static_shapes=True, **loader_options),
        create_loader(torch_device, **loader_options),
        strict=True,
    ):
        loss = functional.cross_entropy(model(padded), padded.labels)
        expected = functional.cross_entropy(reference(batch), batch.labels)
        assert_same_gradients(model, loss, reference, expected, [table])
        assert "x" in padded.features.tables, "the first layer must read the table in place"
    torch.testing.assert_close(model.state_dict(), reference.state_dict())


@pytest.mark.parametrize("static_shapes", [False, True])
@pytest.mark.parametrize(("name", "options"), ALL_MODELS[3::3])
def test_model_matches_pyg_on_an_induced_subgraph(torch_device, name, options, static_shapes):
    model, pyg_model = create_models(name, options, torch_device, 3)
    loader_options = {"subgraph_type": "induced", "seeds": [7, 3, 7, 9]}
    (batch,) = create_loader(torch_device, **loader_options)
    expected = pyg_model(batch.features["x"], convert_to_edge_index(batch.hops[0]))[
        batch.seed_index
    ]
    (batch,) = create_loader(torch_device, static_shapes=static_shapes, **loader_options)
    assert_same_gradients(model, model(batch), pyg_model, expected)


def test_padded_seeds_pass_no_gradient_to_an_unmasked_loss():
    model = GraphSAGE(WIDTH, 8, 2)
    padded, batch = (
        list(create_node_loader("cpu", static_shapes=flag))[-1] for flag in (True, False)
    )
    output = model(padded)
    assert not output[padded.target_count :].any()
    assert_same_gradients(model, output.sum(), model, model(batch).sum())


@pytest.mark.parametrize("has_hook", [False, True])
def test_nan_attributes_of_padded_edges_reach_no_gradient(has_hook):
    model, gradients = GAT(WIDTH, 8, 2, edge_dim=EDGE_WIDTH), []
    if has_hook:
        model.convs[0].register_forward_hook(lambda *arguments: None)
    for fill_value in (0.0, torch.nan):
        batch = list(create_loader("cpu", static_shapes=True))[-1]
        for hop, rows in zip(batch.hops, batch.edge_features["edge_attr"], strict=True):
            rows[hop.indptr[-1] :] = fill_value
        gradients.append(torch.autograd.grad(model(batch).sum(), list(model.parameters())))
    torch.testing.assert_close(*gradients)


def test_compiler_gets_no_graph_that_it_fails_on_for_a_pyg_batch():
    from graphfeed.pyg import NeighborLoader

    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    model = GraphSAGE(WIDTH, 8, 2)
    batch = next(iter(NeighborLoader(Data(FEATURES, EDGE_INDEX), [3, 3], batch_size=16)))
    torch.testing.assert_close(torch.compile(model, backend="aot_eager")(batch), model(batch))
    assert "Backend compiler" not in str(torch._dynamo.utils.counters)


def test_model_takes_an_edge_index_object_and_sampled_counts():
    model, pyg_model = create_models("GraphSAGE", {}, "cpu")
    edge_index, expected = EdgeIndex(EDGE_INDEX), pyg_model(FEATURES, EDGE_INDEX)
    torch.testing.assert_close(model(FEATURES, edge_index), expected)
    output = model(FEATURES, edge_index, num_sampled_nodes_per_hop=[5, 9, 286])
    torch.testing.assert_close(output, expected[:5])


def test_model_returns_endpoint_rows_for_links(torch_device):
    model, _ = create_models("GraphSAGE", {}, torch_device)
    graph, x = create_graph(torch_device), FEATURES.to(torch_device)
    options = {"features": {"x": x}, "exclude": False, "static_shapes": True}
    (batch,) = gf.LinkLoader(graph, (SRC[:20], DST[:20]), [-1, -1], **options)
    rows, expected = model(batch), model(x, graph)
    for local_ids in [batch.src, batch.dst, batch.negatives]:
        torch.testing.assert_close(rows[local_ids], expected[batch.nodes[local_ids]])


@pytest.mark.parametrize(("name", "options"), ALL_MODELS)
def test_model_matches_pyg_on_a_pyg_batch(torch_device, name, options):
    from graphfeed.pyg import LinkNeighborLoader, NeighborLoader

    model, pyg_model = create_models(name, options, torch_device)
    data = Data(FEATURES, EDGE_INDEX, EDGE_FEATURES).to(torch_device)
    nodes = next(iter(NeighborLoader(data, [3, 3], batch_size=16)))
    links = next(iter(LinkNeighborLoader(data, [3, 3], batch_size=4)))
    # A transform may add edges that the sampler's counts do not describe.
    reversed_edges = nodes.clone()
    reversed_edges.edge_index = nodes.edge_index.flip(0)
    endpoint_count = int(links.edge_label_index.max()) + 1
    for batch, row_count in [(nodes, 16), (reversed_edges, 16), (links, endpoint_count)]:
        expected = pyg_model(batch.x, batch.edge_index, edge_attr=batch.edge_attr)[:row_count]
        assert_same_gradients(model, model(batch), pyg_model, expected)


@pytest.mark.parametrize(("name", "options"), ALL_MODELS[:-1])
def test_inference_matches_pyg_in_evaluation_mode(torch_device, name, options):
    model, pyg_model = create_models(name, {**options, "dropout": 0.5}, torch_device)
    inputs = [tensor.to(torch_device) for tensor in (FEATURES, EDGE_INDEX, EDGE_FEATURES)]
    expected = pyg_model.eval()(*inputs[:2], edge_attr=inputs[2])
    output = model.inference(
        create_graph("cpu"),
        FEATURES,
        edge_attr=EDGE_FEATURES,
        batch_size=128,
        embedding_device="cpu",
    )
    torch.testing.assert_close(output, expected.cpu(), rtol=1e-4, atol=1e-4)
    assert model.training
    assert not output.requires_grad


def test_inference_shows_progress_and_takes_numpy(capsys):
    pytest.importorskip("tqdm")
    model, graph = GraphSAGE(WIDTH, 8, 2), gf.Graph.from_edges(SRC, DST, NODE_COUNT)
    output = model.inference(graph, FEATURES.numpy(), progress_bar=True)
    torch.testing.assert_close(output, model(FEATURES, EDGE_INDEX))
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("model_class", [GraphSAGE, GAT])
def test_model_runs_under_autocast_and_compile(torch_device, model_class):
    model = model_class(WIDTH, 8, 2, CLASS_COUNT).to(torch_device)
    batches = list(create_node_loader(torch_device, static_shapes=True))
    with torch.autocast(torch_device, torch.bfloat16):
        output = model(batches[0])
    assert output.dtype == torch.bfloat16
    torch.testing.assert_close(output.float(), model(batches[0]), rtol=0.05, atol=0.05)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for batch in batches:
        assert_same_gradients(model, compiled(batch), model, model(batch))
    inputs = FEATURES.to(torch_device), EDGE_INDEX.to(torch_device)
    torch.testing.assert_close(compiled(*inputs), model(*inputs))
    batch = next(iter(create_node_loader(torch_device)))
    torch.testing.assert_close(compiled(batch), model(batch))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GraphSAGE(WIDTH, 8, 3)(next(iter(create_node_loader("cpu")))), "batch has 2 hops"),
        (lambda: GraphSAGE(7, 8, 2)(next(iter(create_node_loader("cpu")))), "rows of 7 values"),
        (lambda: GAT(WIDTH, 8, 2)(next(iter(create_node_loader("cpu", features={})))), "features="),
        (lambda: GraphSAGE(WIDTH, 8, 2)(FEATURES), "x and edge_index"),
        (lambda: torch.fx.symbolic_trace(GraphSAGE(WIDTH, 8, 2)), "HeteroConv"),
        (lambda: GraphSAGE(WIDTH, 8, 2).inference(create_node_loader("cpu")), "must be a Graph"),
        (lambda: GraphSAGE(WIDTH, 8, 0), "num_layers is 0"),
        (lambda: GraphSAGE(WIDTH, 8, 2, act="rulu"), "act is 'rulu'"),
        (lambda: GraphSAGE(WIDTH, 8, 2, norm="pair_norm"), "norm is 'pair_norm'"),
        (lambda: GAT(WIDTH, 8, 2, heads=3), "heads=3 must divide"),
    ],
)
def test_model_refuses_invalid_arguments(call, message):
    with pytest.raises(gf.Error, match=message):
        call()


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpoint_rejects_a_table_that_was_written_after_the_forward_pass(use_reentrant):
    table, model = torch.rand(NODE_COUNT, WIDTH), GraphSAGE(WIDTH, 8, 1)
    graph = gf.Graph.from_edges(SRC, DST, NODE_COUNT)
    loader = gf.NodeLoader(graph, torch.arange(8), [3], features={"x": table}, static_shapes=True)
    (batch,), scale = loader, torch.ones((), requires_grad=True)

    def compute_loss():
        return checkpoint(
            lambda scale: model(batch).square().sum() * scale, scale, use_reentrant=use_reentrant
        )

    compute_loss().backward()
    loss = compute_loss()
    table[0] = 1
    with pytest.raises(gf.BadValueError, match="written after the forward pass"):
        loss.backward()


def test_padded_batch_keeps_the_order_of_its_features():
    features = {name: torch.rand(NODE_COUNT, 2) for name in "cab"}
    features["a"] = features["a"].long()
    graph = gf.Graph.from_edges(SRC, DST, NODE_COUNT)
    (batch,) = gf.NodeLoader(graph, torch.arange(8), [3], features=features, static_shapes=True)
    assert torch.equal(batch.features["c"], features["c"][batch.nodes])
    assert list(batch.features) == ["c", "a", "b"]
