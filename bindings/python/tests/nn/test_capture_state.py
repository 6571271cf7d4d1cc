"""Tests of how `capture_step` tracks Python state. They run on simulated graphs."""

import argparse
import copy
import dataclasses
import functools
import gc
import pickle
import types
import weakref

import graphfeed as gf
import pytest

torch = pytest.importorskip("torch")

from graphfeed.torch import capture_step  # noqa: E402
from support.simulated_graphs import simulate_graphs  # noqa: E402

ONES = torch.ones(2)
_global_scale = 1.0


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    replayed = []
    simulate_graphs(monkeypatch, replayed)
    return replayed


def run_calls(run_step, call_count=4):
    return [run_step(ONES) for _ in range(call_count)][-1].tolist()


def scale_by_global(x):
    return x * _global_scale


@dataclasses.dataclass(slots=True)
class Settings:
    scale: float = 1.0


class Trainer:
    def __init__(self):
        self.settings, self.options, self.call_count = Settings(), {"offset": 0.0}, 0

    def apply_settings(self, x):
        return x * self.settings.scale + self.options["offset"]

    def run_step(self, x):
        return scale_by_global(self.apply_settings(x))


class CapturedTrainer:
    def __init__(self, scale):
        self.scale = scale

    @capture_step
    def run_step(self, x):
        return x * self.scale


def test_decorated_method_is_captured_for_each_instance(replays):
    trainers = [CapturedTrainer(2.0), CapturedTrainer(3.0)]
    for _ in range(4):
        replays.clear()
        assert [trainer.run_step(ONES)[0] for trainer in trainers] == [2, 3]
    assert len(replays) == 2
    for copy_trainer in (copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))):
        duplicate = copy_trainer(trainers[0])
        duplicate.scale = 5.0
        assert run_calls(duplicate.run_step) == [5, 5]
    reference = weakref.ref(trainers.pop())
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("is_partial", [False, True])
def test_state_is_found_through_methods_and_helpers(replays, monkeypatch, is_partial):
    trainer = Trainer()
    function = functools.partial(Trainer.run_step, trainer) if is_partial else trainer.run_step
    run_step = capture_step(function)
    assert run_calls(run_step) == [1, 1]
    trainer.settings.scale = 2.0
    assert run_calls(run_step) == [2, 2]
    trainer.options["offset"] = 1.0
    assert run_calls(run_step) == [3, 3]
    monkeypatch.setitem(globals(), "_global_scale", 10.0)
    assert run_calls(run_step) == [30, 30]
    # The step does not read this attribute, so each call is still a replay.
    replays.clear()
    for trainer.call_count in range(5):
        run_step(ONES)
    assert len(replays) == 5


@pytest.mark.parametrize(
    "settings",
    [
        argparse.Namespace(),
        types.ModuleType("settings"),
        type("Settings", (), {}),
        torch.nn.Module(),
    ],
)
def test_state_is_found_in_namespaces(settings):
    settings.scale = 1.0
    run_step = capture_step(lambda x: x * settings.scale)
    assert run_calls(run_step) == [1, 1]
    settings.scale = 2.0
    assert run_calls(run_step) == [2, 2]


def test_step_may_set_the_training_mode(replays):
    model = torch.nn.Linear(2, 2)
    run_step = capture_step(lambda x: model.train()(x))
    for _ in range(5):
        model.eval()
        run_calls(run_step)
        assert model.training
    assert len(replays) >= 12


def test_value_that_changes_in_every_call_gives_a_warning(recwarn):
    scale = 0.0
    run_step = capture_step(lambda x: x * scale)
    for scale in map(float, range(25)):
        assert run_step(ONES).tolist() == [scale, scale]
    assert "variable `scale` keeps changing" in str(recwarn.pop(UserWarning).message)


def test_counter_inside_the_step_is_an_error():
    step_count = 0

    def count_step(x):
        nonlocal step_count
        step_count += 1
        return x * step_count

    with pytest.raises(gf.ExecutionError, match="modifies the Python variable `step_count`"):
        run_calls(capture_step(count_step))


@pytest.mark.parametrize("message", ["param_groups", "closure"])
def test_host_side_optimizer_logic_is_an_error(message):
    weight = torch.nn.Parameter(torch.ones(2))
    optimizer = torch.optim.SGD([weight], 0.1)

    def train_step(x):
        optimizer.zero_grad()
        (weight * x).sum().backward()
        optimizer.param_groups[0]["lr"] *= 0.5 if message == "param_groups" else 1.0
        optimizer.step((lambda: None) if message == "closure" else None)
        return weight

    with pytest.raises(gf.ExecutionError, match=message):
        run_calls(capture_step(train_step))


def test_unsupported_argument_is_an_error():
    with pytest.raises(gf.BadTypeError, match="tensors and constants"):
        capture_step(lambda x, settings: x)(ONES, Settings())


@pytest.mark.parametrize("is_global", [False, True])
def test_hook_that_is_registered_after_the_capture_takes_effect(is_global):
    module = torch.nn.Identity()
    run_step = capture_step(lambda x: module(x) + 0)
    assert run_calls(run_step) == [1, 1]
    register_global_hook = torch.nn.modules.module.register_module_forward_hook
    register_hook = register_global_hook if is_global else module.register_forward_hook
    with register_hook(lambda _module, _inputs, output: 3 * output):
        assert run_calls(run_step) == [3, 3]
    assert run_calls(run_step) == [1, 1]
