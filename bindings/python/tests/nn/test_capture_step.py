"""Tests of `graphfeed.torch.capture_step`, against the same loop without a capture."""

import random

import graphfeed as gf
import numpy as np
import pytest

torch = pytest.importorskip("torch")

from graphfeed.nn import GAT, Embedding, GraphSAGE  # noqa: E402
from graphfeed.optim import SparseAdam  # noqa: E402
from graphfeed.torch import capture_step  # noqa: E402
from support.loader_inputs import DST, SRC  # noqa: E402
from support.models import CLASS_COUNT, FEATURES, WIDTH, create_graph, create_node_loader  # noqa: E402
from support.simulated_graphs import simulate_graphs  # noqa: E402
from torch import optim  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.optim import lr_scheduler  # noqa: E402

DEVICE = "cpu"
pytestmark = pytest.mark.filterwarnings("error:step_function runs without")


def create_model(model_class=GraphSAGE, **options):
    torch.manual_seed(0)
    return model_class(WIDTH, 16, 2, CLASS_COUNT, **options).to(DEVICE)


def create_loader(**options):
    return create_node_loader(DEVICE, static_shapes=True, **options)


def create_step(model, optimizer):
    def train_step(batch):
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(batch), batch.labels)
        loss.backward()
        optimizer.step()
        return loss

    return train_step


def run_epochs(run_step, loader, epoch_count=4):
    return [run_step(batch) for _ in range(epoch_count) for batch in loader]


@pytest.fixture(params=["simulated", "cuda"])
def replays(request, monkeypatch):
    """A list with an element for each replay of a graph. It also sets `DEVICE`."""
    replayed = []
    if request.param == "simulated":
        simulate_graphs(monkeypatch, replayed)
    else:
        request.getfixturevalue("torch_cuda")
        replay = torch.cuda.CUDAGraph.replay
        monkeypatch.setattr(
            torch.cuda.CUDAGraph, "replay", lambda graph: replayed.append(replay(graph))
        )
    monkeypatch.setitem(globals(), "DEVICE", "cpu" if request.param == "simulated" else "cuda")
    return replayed


def assert_matches_uncaptured(train, replays, tolerance=2e-4):
    """`train(wrap)` trains a new model with `wrap(step)`, and returns the tensors to compare."""
    expected = train(lambda step: step)
    assert not replays
    torch.testing.assert_close(train(capture_step), expected, rtol=tolerance, atol=tolerance)
    assert len(replays) >= 5


def test_capture_step_calls_the_function_on_the_cpu():
    def train(wrap):
        model = create_model()
        step = create_step(model, optim.Adam(model.parameters()))
        return run_epochs(wrap(step), create_loader(), 1), model.state_dict()

    torch.testing.assert_close(train(capture_step), train(lambda step: step))
    with pytest.raises(gf.BadTypeError, match="step_function must be callable"):
        capture_step(None)


OPTIMIZERS = {
    "adam": lambda parameters: optim.Adam(parameters, 0.01, eps=1e-4),
    "fused_adamw": lambda parameters: optim.AdamW(parameters, 0.01, eps=1e-4, fused=True),
    "capturable_rmsprop": lambda parameters: optim.RMSprop(
        parameters, eps=1e-3, capturable=DEVICE == "cuda"
    ),
    "sgd": lambda parameters: optim.SGD(parameters, 0.1, momentum=0.9),
    "adagrad": lambda parameters: optim.Adagrad(parameters, 0.01, lr_decay=0.1, eps=1e-4),
}


@pytest.mark.filterwarnings("ignore:This instance was constructed with capturable")
@pytest.mark.parametrize("optimizer_name", OPTIMIZERS)
def test_capture_step_matches_loop_for_each_optimizer(replays, optimizer_name):
    def train(wrap):
        model = create_model(dropout=0.5)
        optimizer = OPTIMIZERS[optimizer_name](model.parameters())
        losses = run_epochs(wrap(create_step(model, optimizer)), create_loader())
        checkpoint = optimizer.state_dict()
        options = [{**group, "params": None} for group in checkpoint["param_groups"]]
        return losses, model.state_dict(), checkpoint["state"], hash(repr(options)) % 1000

    assert_matches_uncaptured(train, replays)


@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize("location", ["step", "loop", "epoch"])
def test_capture_step_follows_schedule(replays, location, is_fused):
    def train(wrap):
        model = create_model()
        optimizer = optim.Adam(model.parameters(), eps=1e-4, fused=is_fused)
        # This schedule changes the betas too.
        scheduler = lr_scheduler.OneCycleLR(
            optimizer, 0.05, total_steps=4 if location == "epoch" else 31
        )
        update = create_step(model, optimizer)

        def train_step(batch):
            loss = update(batch)
            if location == "step":
                scheduler.step()
            return loss

        run_step, loader, losses = wrap(train_step), create_loader(batch_size=16), []
        for _ in range(3):
            for batch in loader:
                losses.append(run_step(batch))
                if location == "loop":
                    scheduler.step()
            if location == "epoch":
                scheduler.step()
        return losses, model.state_dict(), scheduler.last_epoch

    assert_matches_uncaptured(train, replays, 1e-3)


@pytest.mark.parametrize(
    "options",
    [{"heads": 2, "dropout": 0.3}, {"heads": 2, "norm": "batch_norm", "jk": "cat"}],
)
@pytest.mark.parametrize("expand", ["all", "new"])
def test_capture_step_matches_loop_for_gat(replays, options, expand):
    def train(wrap):
        model = create_model(GAT, **options)
        step = create_step(model, optim.SGD(model.parameters(), 0.1))
        return run_epochs(wrap(step), create_loader(expand=expand)), model.state_dict()

    assert_matches_uncaptured(train, replays)


def test_capture_step_trains_links_and_a_learnt_table(replays):
    def train(wrap):
        model, table = create_model(), torch.nn.Parameter(FEATURES.to(DEVICE, copy=True))
        optimizer = optim.SGD([*model.parameters(), table], 0.1)

        def train_step(batch):
            rows = model(batch)
            margins = (rows[batch.src] * (rows[batch.dst] - rows[batch.negatives[:, 0]])).sum(1)
            loss = (functional.softplus(-margins) * batch.seed_mask).sum() / batch.seed_mask.sum()
            loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad()
            return {"loss": loss, "norm": norm}

        options = {"batch_size": 32, "features": {"x": table}, "static_shapes": True}
        loader = gf.LinkLoader(create_graph(DEVICE), (SRC[:80], DST[:80]), [3, 3], **options)
        return run_epochs(wrap(train_step), loader), model.state_dict(), table, table.grad

    assert_matches_uncaptured(train, replays)


def test_capture_step_trains_a_sparse_embedding(replays):
    def train(wrap):
        model, embedding = create_model(), Embedding(len(FEATURES), WIDTH).to(DEVICE)
        optimizers = optim.SGD(model.parameters(), 0.1), SparseAdam([embedding], lr=0.01, eps=1e-4)

        def train_step(batch):
            loss = functional.cross_entropy(model(embedding(batch.nodes), batch), batch.labels)
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            return loss

        return run_epochs(wrap(train_step), create_loader(features={})), embedding.weight

    if DEVICE == "cpu":
        pytest.skip("the simulation cannot replay a sparse gradient")
    assert_matches_uncaptured(train, replays, 1e-3)


def test_capture_step_accumulates_gradients_for_an_outer_optimizer(replays):
    def train(wrap):
        model = create_model()
        optimizer = optim.SGD(model.parameters(), 0.1)
        run_step = wrap(
            lambda batch: functional.cross_entropy(model(batch), batch.labels).backward()
        )
        loader = create_loader()
        for _ in range(5):
            run_epochs(run_step, loader, 1)
            optimizer.step()
            optimizer.zero_grad()
        return model.state_dict()

    assert_matches_uncaptured(train, replays)


def test_capture_step_sees_changes_of_python_state(replays):
    def train(wrap):
        model, weight = create_model(dropout=0.5), 1.0
        optimizer = optim.Adam(model.parameters(), 0.01, eps=1e-4, fused=True)

        def train_step(batch, offset):
            optimizer.zero_grad()
            loss = weight * functional.cross_entropy(model(batch), batch.labels) + offset
            loss.backward()
            optimizer.step()
            return loss

        run_step, loader, losses = wrap(train_step), create_loader(batch_size=16), []
        for phase in range(6):
            losses += [run_step(batch, batch.labels[0].float()) for batch in loader]
            model.train(phase != 0)
            weight = 0.5 if phase >= 1 else 1.0
            model.convs[0].requires_grad_(phase != 2)
            if phase == 4:
                checkpoint = optimizer.state_dict()
                for state in checkpoint["state"].values():
                    state["exp_avg"] = state["exp_avg"] * -1
                optimizer.load_state_dict(checkpoint)
        return losses, model.state_dict()

    assert_matches_uncaptured(train, replays, 2e-3)


def test_capture_step_continues_an_uncaptured_loop_with_grad_scaler(replays):
    def train(wrap):
        model, scaler = (
            create_model(),
            torch.amp.GradScaler(DEVICE, init_scale=2.0**22, growth_interval=3),
        )
        optimizer = optim.SGD(model.parameters(), 0.1, fused=True)

        def train_step(batch):
            optimizer.zero_grad()
            with torch.autocast(DEVICE, torch.float16):
                loss = functional.cross_entropy(model(batch), batch.labels)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            return loss

        loader = create_loader()
        # These losses keep their autograd graphs alive.
        losses = run_epochs(train_step, loader, 1) + run_epochs(wrap(train_step), loader)
        return losses, model.state_dict(), scaler.get_scale()

    assert_matches_uncaptured(train, replays, 1e-2)


def test_capture_step_handles_overflow_and_host_tables(replays):
    src = np.concatenate([np.arange(1, 97), np.arange(100, 300)])
    dst = np.concatenate([np.arange(96), np.full(200, 40)])

    def train(wrap):
        model = create_model()
        options = {"features": {"x": FEATURES}, "labels": torch.arange(300) % CLASS_COUNT}
        graph = gf.Graph.from_edges(src, dst).to(DEVICE)
        loader = gf.NodeLoader(
            graph, range(96), [-1, -1], batch_size=1, shuffle=False, static_shapes=True, **options
        )
        step = create_step(model, optim.SGD(model.parameters(), 0.01))
        return run_epochs(wrap(step), loader, 1), model.state_dict()

    assert_matches_uncaptured(train, replays)


@pytest.mark.parametrize("amsgrad", [False, True])
def test_captured_update_of_large_parameters_is_exact(replays, amsgrad):
    def train(wrap):
        weight = torch.nn.Parameter(torch.linspace(-1, 1, 70_016, device=DEVICE).view(64, -1))
        optimizer = optim.Adam([weight], 0.01, amsgrad=amsgrad, fused=True)

        def train_step(scale):
            optimizer.zero_grad()
            (weight * scale).sin().sum().backward()
            optimizer.step()

        run_epochs(wrap(train_step), torch.arange(10.0, device=DEVICE)[:, None], 1)
        return weight, optimizer.state[weight]

    assert_matches_uncaptured(train, replays, 0)


def test_dropout_differs_between_replays(replays):
    run_step, batch = capture_step(create_model(dropout=0.5)), next(iter(create_loader()))
    assert len({run_step(batch).sum().item() for _ in range(6)}) == 6
    assert len(replays) == 5


_call_log = []


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda batch, loss: loss.item(), r"\.py:\d+ waits for the GPU"),
        (lambda batch, loss: batch.labels[batch.seed_mask], "waits for the GPU"),
        (lambda batch, loss: random.random(), "draws from Python's random"),
        (lambda batch, loss: _call_log.append(loss), "modifies the Python variable `_call_log`"),
        (lambda batch, loss: batch.number, "batch.number is a Python value"),
        (lambda batch, loss: batch.hops[0].original_edge_ids, "edge IDs are not available"),
    ],
)
def test_capture_step_names_the_cause_of_a_failure(replays, operation, message):
    model = create_model(dropout=0.5)
    update = create_step(model, optim.Adam(model.parameters()))
    with pytest.raises((gf.Error, AttributeError), match=message):
        run_epochs(capture_step(lambda batch: operation(batch, update(batch))), create_loader())
    assert torch.stack(run_epochs(capture_step(update), create_loader(), 2)).isfinite().all()


def test_capture_step_recovers_from_an_invalidated_capture(torch_cuda, monkeypatch):
    monkeypatch.setitem(globals(), "DEVICE", "cuda")
    model = create_model(dropout=0.5)
    with pytest.raises(gf.ExecutionError, match="cannot be captured"):
        run_epochs(capture_step(lambda batch: torch.cuda.synchronize()), create_loader())
    assert torch.stack(run_epochs(capture_step(model), create_loader(), 2)).isfinite().all()


def test_capture_step_refuses_unpadded_batches(replays):
    with pytest.raises(gf.ExecutionError, match="static_shapes=True"):
        run_epochs(capture_step(create_model()), create_node_loader(DEVICE))
