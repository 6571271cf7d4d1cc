"""`Embedding` and the sparse optimizers keep the behavior of torch's modules and optimizers."""

import copy

import graphfeed as gf
import pytest

torch = pytest.importorskip("torch")

from graphfeed import optim  # noqa: E402
from graphfeed.nn import Embedding, GraphSAGE  # noqa: E402

GRAPH = gf.Graph.from_edges([1, 2, 3], [0, 0, 1], 5)
each_optimizer = pytest.mark.parametrize("name", ["SGD", "Adagrad", "SparseAdam"])


class NormalizedEmbedding(Embedding):
    def forward(self, index):
        return torch.nn.functional.normalize(super().forward(index), dim=-1)


def take_step(embedding, optimizer):
    optimizer.zero_grad()
    embedding(torch.tensor([1])).sum().backward()
    optimizer.step()


@each_optimizer
def test_optimizer_loads_a_checkpoint_repeatedly_and_after_a_copy(name):
    embedding = Embedding(5, 2)
    optimizer = getattr(optim, name)([embedding], lr=0.5)
    take_step(embedding, optimizer)
    checkpoint = copy.deepcopy(optimizer.state_dict())
    for target in (optimizer, optimizer, copy.deepcopy(optimizer)):
        target.param_groups[0]["lr"] = 1
        target.load_state_dict(checkpoint)
        torch.testing.assert_close(target.state_dict(), checkpoint)


@each_optimizer
def test_torch_resumes_a_checkpoint_with_an_unused_table(name):
    used, unused = Embedding(5, 2), Embedding(5, 2)
    optimizer = getattr(optim, name)([used, unused])
    take_step(used, optimizer)
    torch_optimizer = getattr(torch.optim, name)([used.weight, unused.weight])
    torch_optimizer.load_state_dict(optimizer.state_dict())
    initial_row = unused.weight[1].clone()
    take_step(unused, torch_optimizer)
    assert (unused.weight[1] < initial_row).all()


def test_load_state_dict_hooks_receive_the_state():
    embedding, state_counts = Embedding(5, 2), []
    source, target = optim.SparseAdam([embedding]), optim.SparseAdam([embedding])
    take_step(embedding, source)
    target.register_load_state_dict_pre_hook(lambda _, saved: saved["state"][0].update(step=7))
    target.register_load_state_dict_post_hook(lambda loaded: state_counts.append(len(loaded.state)))
    target.load_state_dict(source.state_dict())
    assert (state_counts, target.state[embedding.weight]["step"]) == ([1], 7)


def test_step_rejects_momentum_from_a_scheduler():
    embedding = Embedding(5, 2)
    optimizer = optim.SGD([embedding])
    torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10)
    with pytest.raises(gf.BadValueError, match=r"momentum is 0\.95.*cycle_momentum=False"):
        take_step(embedding, optimizer)


@pytest.mark.parametrize("static_shapes", [False, True])
@pytest.mark.parametrize("mode", ["subclass", "hook", "global_hook", "parametrization", "max_norm"])
def test_loader_yields_the_output_of_a_customized_embedding(mode, static_shapes, request):
    embedding = NormalizedEmbedding(5, 8) if mode == "subclass" else Embedding(5, 8)
    loader = gf.NodeLoader(
        GRAPH, [0, 1, 4], [2], batch_size=1, features={"x": embedding}, static_shapes=static_shapes
    )
    batches = iter(loader)
    next(batches)
    if mode == "hook":
        embedding.register_forward_hook(lambda module, arguments, rows: rows / 10)
    elif mode == "global_hook":
        register_hook = torch.nn.modules.module.register_module_forward_hook
        request.addfinalizer(register_hook(lambda module, arguments, rows: rows / 10).remove)
    elif mode == "parametrization":
        torch.nn.utils.parametrizations.weight_norm(embedding)
    elif mode == "max_norm":
        embedding.max_norm = 0.5
    for batch in batches:
        rows = batch.features["x"]
        torch.testing.assert_close(rows, embedding(batch.nodes))
        assert mode != "max_norm" or rows.norm(dim=1).max() < 0.501
        rows.sum().backward()
    assert all(parameter.grad is not None for parameter in embedding.parameters())


def test_embedding_honors_an_assigned_padding_index():
    embedding = Embedding(5, 2)
    embedding.padding_idx = 0
    embedding([0, 1]).sum().backward()
    assert embedding.weight.grad.to_dense()[:2].tolist() == [[0, 0], [1, 1]]
    with pytest.raises(gf.OutOfRangeError, match="5 rows"):
        embedding([5])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("mode", ["trace", "export", "fx", "vmap", "compile"])
def test_transformed_embedding_follows_its_index(mode):
    if mode == "trace" and not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no jit.trace")
    model, example = torch.nn.Sequential(Embedding(5, 2)), torch.tensor([1, 2])
    transformed = {
        "trace": lambda: torch.jit.trace(model, example),
        "export": lambda: torch.export.export(model, (example,)).module(),
        "fx": lambda: torch.fx.symbolic_trace(model),
        "vmap": lambda: torch.func.vmap(model),
        "compile": lambda: torch.no_grad()(torch.compile(model, backend="eager", fullgraph=True)),
    }[mode]()
    assert torch.equal(transformed(torch.tensor([4, 3])), model[0].weight[[4, 3]])


def test_loader_takes_embeddings_by_type_in_a_module_dict():
    graph = gf.HeteroGraph({("user", "buys", "item"): ([2, 1], [0, 1])})
    embeddings = torch.nn.ModuleDict({"user": Embedding(3, 2), "item": Embedding(2, 2)})
    (batch,) = gf.NodeLoader(graph, {"item": [0]}, [1], features={"x": embeddings})
    assert torch.equal(batch.features["x"]["user"], embeddings["user"].weight[2:])


@pytest.mark.parametrize("edge_list", [False, True])
def test_padding_gives_no_row_a_gradient(edge_list):
    """Item 0 has no in-edges, so its batch has no user and no edge."""
    graph = gf.HeteroGraph({("user", "buys", "item"): ([0, 1], [1, 2])})
    users, edges = Embedding(2, 2), Embedding(2, 2)
    tables = {"features": {"x": {"user": users}}, "edge_features": {"w": {"buys": edges}}}
    options = {"batch_size": 1, "shuffle": False, "static_shapes": True, "edge_list": edge_list}
    updated_rows = []
    for batch in gf.NodeLoader(graph, {"item": [0, 2]}, [1], **tables, **options):
        edge_rows = batch.edge_features["w"] if edge_list else batch.edge_features["w"][0]
        (batch.features["x"]["user"].sum() + edge_rows["user", "buys", "item"].sum()).backward()
        updated_rows += [
            table.weight.grad.coalesce().indices().tolist() for table in (users, edges)
        ]
    assert updated_rows == [[[]], [[]], [[1]], [[1]]]


def test_reading_static_features_without_grad_keeps_their_gradient():
    table = torch.nn.Parameter(torch.randn(5, 4))
    (batch,) = gf.NodeLoader(GRAPH, [0], [2], features={"x": table}, static_shapes=True)
    with torch.no_grad():
        assert torch.equal(batch.features["x"][0], table[0])
    GraphSAGE(4, 4, 1)(batch).sum().backward()
    assert table.grad[:3].any(1).all()
