"""`graphfeed.nn.Embedding` and `graphfeed.optim`, compared with torch's sparse embedding."""

import copy
import io

import graphfeed as gf
import numpy as np
import pytest

torch = pytest.importorskip("torch")

from graphfeed import optim  # noqa: E402
from graphfeed.nn import Embedding  # noqa: E402

ROW_COUNT, WIDTH = 300, 20
each_optimizer = pytest.mark.parametrize(
    ("optimizer_name", "options"),
    [
        ("SparseAdam", {"lr": 0.05}),
        ("SparseAdam", {"lr": 0.05, "betas": (0.5, 0.8), "eps": 1e-3, "maximize": True}),
        ("Adagrad", {"lr": 0.1}),
        ("Adagrad", {"lr": 0.1, "lr_decay": 0.3, "initial_accumulator_value": 0.5}),
        ("SGD", {"lr": 0.1}),
    ],
)


@pytest.fixture(params=["cpu", "cuda", "pinned"])
def storage(request):
    """The keyword arguments of `Embedding` for each kind of memory."""
    if request.param != "cpu":
        request.getfixturevalue("torch_cuda")
    return {"pinned": True} if request.param == "pinned" else {"device": request.param}


def create_embedding(storage):
    rows = torch.randn(ROW_COUNT, WIDTH, generator=torch.Generator().manual_seed(0))
    return Embedding.from_pretrained(rows, freeze=False, **storage)


def create_reference(embedding):
    rows = embedding.weight.detach().to("cpu", copy=True)
    return torch.nn.Embedding.from_pretrained(rows, freeze=False, sparse=True)


def train_steps(embedding, optimizer, steps):
    """Each step looks up twice, with repeated indices and one frequent index."""
    device = embedding.weight.device
    for step in steps:
        generator = torch.Generator().manual_seed(step)
        optimizer.zero_grad()
        for shape in [(200,), (30, 20)]:
            index = torch.randint(-150, 200, shape, generator=generator).clamp(min=0)
            # Sums of these gradients are exact, so that they do not depend on their order.
            gradients = torch.randint(-8, 9, (*shape, WIDTH), generator=generator) / 8
            (embedding(index.to(device)) * gradients.to(device)).sum().backward()
        optimizer.step()


def assert_weights_close(actual, expected):
    torch.testing.assert_close(actual.weight.cpu(), expected.weight.cpu(), rtol=1e-5, atol=2e-5)


def save_and_load(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file)


@each_optimizer
def test_optimizer_equals_torch_and_repeats_exactly(storage, optimizer_name, options):
    embedding, cpu_embedding = create_embedding(storage), create_embedding({})
    reference = create_reference(embedding)
    for module in [embedding, cpu_embedding]:
        train_steps(module, getattr(optim, optimizer_name)([module], **options), range(5))
    torch_optimizer = getattr(torch.optim, optimizer_name)(list(reference.parameters()), **options)
    train_steps(reference, torch_optimizer, range(5))
    assert_weights_close(embedding, reference)
    assert torch.equal(embedding.weight.cpu(), cpu_embedding.weight)
    assert torch.equal(embedding.weight[200:], create_embedding(storage).weight[200:])


@each_optimizer
def test_state_dicts_resume_training_here_and_in_torch(storage, optimizer_name, options):
    optimizer_class = getattr(optim, optimizer_name)
    embedding = create_embedding(storage)
    optimizer = optimizer_class([embedding], **options)
    train_steps(embedding, optimizer, range(2))
    checkpoint = save_and_load([embedding.state_dict(), optimizer.state_dict()])
    assert checkpoint[0]["weight"].is_cuda == (storage.get("device") == "cuda")

    def resume_training(module, module_optimizer, states, steps):
        module.load_state_dict(states[0])
        module_optimizer.load_state_dict(copy.deepcopy(states[1]))
        train_steps(module, module_optimizer, steps)
        return [module.state_dict(), module_optimizer.state_dict()]

    train_steps(embedding, optimizer, range(2, 5))
    resumed = Embedding(ROW_COUNT, WIDTH, **storage)
    resumed_states = resume_training(resumed, optimizer_class([resumed]), checkpoint, range(2, 5))
    assert torch.equal(resumed.weight, embedding.weight)
    assert resumed.is_pinned == ("pinned" in storage)
    for state in resumed_states[1]["state"].values():
        tables = filter(torch.is_tensor, state.values())
        assert all(table.is_cuda == checkpoint[0]["weight"].is_cuda for table in tables)

    reference = create_reference(Embedding(ROW_COUNT, WIDTH))
    torch_optimizer = getattr(torch.optim, optimizer_name)(list(reference.parameters()))
    torch_states = resume_training(reference, torch_optimizer, checkpoint, [2])
    resume_training(resumed, optimizer_class([resumed]), torch_states, [3, 4])
    assert_weights_close(resumed, embedding)


def test_optimizer_supports_groups_schedulers_and_torch_modules(storage):
    embedding = create_embedding(storage)
    reference, initial = create_reference(embedding), embedding.weight.detach().cpu().clone()
    optimizer = optim.SGD([{"params": embedding}, {"params": [reference], "lr": 2}], lr=1)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    for _ in range(2):
        optimizer.zero_grad()
        (embedding([7]).sum().cpu() + reference(torch.tensor([7])).sum()).backward()
        optimizer.step()
        scheduler.step()
    torch.testing.assert_close(embedding.weight[7].cpu(), initial[7] - 1.5)
    torch.testing.assert_close(reference.weight[7], initial[7] - 3)


def test_embedding_accepts_any_integer_index(storage):
    embedding = create_embedding(storage)
    for index in [[5, 2], np.uint16([2, 5])[::-1], torch.tensor([5, 0, 2], dtype=torch.int32)[::2]]:
        rows = embedding(index)
        assert torch.equal(rows, embedding.weight[[5, 2]])
        rows.sum().backward()
    embedding([]).sum().backward()
    assert embedding.weight.grad.to_dense().sum(1).nonzero().flatten().tolist() == [2, 5]
    with pytest.raises(gf.OutOfRangeError, match="300"):
        embedding([300])
    with pytest.raises(gf.BadTypeError, match="index"):
        embedding(torch.tensor([1.0]))


def test_gradient_accumulates_over_a_reused_index_buffer(storage):
    embedding = create_embedding(storage)
    index = torch.zeros(1, dtype=torch.int64, device=embedding.weight.device)
    for row in [3, 8]:
        embedding(index.fill_(row)).square().sum().backward()
    assert embedding.weight.grad.coalesce().indices().tolist() == [[3, 8]]


def test_frozen_embedding_is_not_updated(storage):
    embedding = create_embedding(storage).requires_grad_(False)
    assert not embedding([1]).requires_grad
    optim.SparseAdam([embedding]).step()
    assert torch.equal(embedding.weight, create_embedding(storage).weight)


def test_pinned_embedding_uses_no_gpu_memory_and_stays_pinned(torch_cuda):
    initial_bytes = torch.cuda.memory_allocated()
    embedding = Embedding(100_000, 100, pinned=True).to("cuda")
    optimizer = optim.SparseAdam([embedding])
    embedding([1]).sum().backward()
    optimizer.step()
    optimizer.load_state_dict(optimizer.state_dict())
    assert embedding.is_pinned
    assert torch.cuda.memory_allocated() - initial_bytes < 1 << 20
    assert 0.99 < embedding.weight.std() < 1.01
    assert torch.equal(copy.deepcopy(embedding).weight, embedding.weight)


def test_loader_yields_current_embedding_rows_with_sparse_gradients(storage):
    embedding = create_embedding(storage)
    reference = create_reference(embedding)
    optimizers = optim.SGD([embedding], lr=0.1), torch.optim.SGD(reference.parameters(), lr=0.1)
    graph = gf.Graph.from_edges(*np.random.default_rng(0).integers(0, ROW_COUNT, (2, 3000)))
    loader = gf.NodeLoader(graph, np.arange(160), [5], batch_size=16, features={"x": embedding})
    for batch in loader:
        rows, nodes = batch.features["x"], batch.nodes
        assert torch.equal(rows, embedding.weight[nodes])
        (rows.square().sum().cpu() + reference(nodes.cpu()).square().sum()).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert_weights_close(embedding, reference)


@pytest.mark.parametrize("assign", [False, True])
def test_loader_sees_a_state_dict_loaded_during_an_epoch(storage, assign):
    embedding = create_embedding(storage)
    graph = gf.Graph.from_edges([0], [1], ROW_COUNT)
    loader = gf.NodeLoader(graph, np.arange(40), [1], batch_size=8, features={"x": embedding})
    for number, batch in enumerate(loader):
        assert number == 0 or (batch.features["x"] == number).all()
        weight = torch.full_like(embedding.weight, number + 1)
        embedding.load_state_dict({"weight": weight}, assign=assign)


def test_hetero_loader_trains_an_embedding_for_one_node_type():
    embedding = create_embedding({})
    graph = gf.HeteroGraph({("user", "buys", "item"): ([0, 1, 2], [0, 0, 1])})
    features = {"x": {"user": embedding, "item": torch.ones(2, WIDTH)}}
    (batch,) = gf.NodeLoader(graph, {"item": [0]}, [-1], features=features)
    batch.features["x"]["user"].sum().backward()
    assert embedding.weight.grad.coalesce().indices().tolist() == [[0, 1]]


def test_step_rejects_a_dense_gradient_before_any_update():
    first, second = create_embedding({}), create_embedding({})
    (first([0]).sum() + second.weight.sum()).backward()
    with pytest.raises(gf.BadValueError, match="dense gradient"):
        optim.SparseAdam([first, second]).step()
    assert torch.equal(first.weight, second.weight)


def test_constructors_and_load_state_dict_reject_invalid_arguments():
    embedding, small = create_embedding({}), Embedding(3, WIDTH)
    small_optimizer = optim.SparseAdam([small])
    small([0]).sum().backward()
    small_optimizer.step()
    load_adam_state = optim.SparseAdam([embedding]).load_state_dict
    graph, torch_features = gf.Graph.from_edges([0], [1]), {"x": create_reference(embedding)}
    momentum_state = torch.optim.SGD(small.parameters(), momentum=0.9).state_dict()
    for call, message in [
        (lambda: Embedding(0, 4), "row_count is 0"),
        (lambda: Embedding(4, 2.5), "width is 2.5"),
        (lambda: Embedding(4, 4, device="cpu", pinned=True), "pinned"),
        (lambda: gf.NodeLoader(graph, [0], [1], features=torch_features), "graphfeed.nn.Embedding"),
        (lambda: optim.SGD(params=[embedding], lr=-1), "lr is -1"),
        (lambda: optim.SGD([embedding], lr="1"), "lr is '1'"),
        (lambda: optim.SparseAdam([embedding], betas=(0.9, 1)), "betas"),
        (lambda: optim.Adagrad([torch.nn.Linear(2, 2)]), "Linear"),
        (lambda: optim.Adagrad([create_embedding({}).half()]), "float16"),
        (lambda: load_adam_state(small_optimizer.state_dict()), r"shape \(3, 20\)"),
        (lambda: load_adam_state(optim.SGD([embedding]).state_dict()), "another optimizer"),
        (lambda: optim.SGD([embedding]).load_state_dict(momentum_state), "momentum is 0.9"),
    ]:
        with pytest.raises((gf.BadTypeError, gf.BadValueError), match=message):
            call()
