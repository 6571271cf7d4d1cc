"""Stands in for CUDA graphs on the CPU, so that `capture_step` is tested without a GPU.

Like a CUDA graph, a simulated graph repeats operators on the memory that they first used, with the
constants that they first received, and runs no Python code of the step.
"""

import functools

import torch
from graphfeed import _torch_operations
from graphfeed._capture import captured_step, host_calls, host_state, recording
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode


def list_tensors(value):
    return [leaf for leaf in _pytree.tree_leaves(value) if torch.is_tensor(leaf)]


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten._local_scalar_dense.default or (
            operator is torch.ops.aten.index.Tensor and args[1][0].dtype == torch.bool
        ):
            raise RuntimeError("called a synchronizing CUDA operation")
        result = operator(*args, **(kwargs or {}))
        if operator.namespace != "profiler" and not operator.is_view:
            # Aliases keep the memory alive, without adding references that autograd would count.
            aliases = _pytree.tree_map_only(
                torch.Tensor, torch.detach, (args, kwargs or {}, result)
            )
            self.calls.append((operator, *aliases))
        return result


class SimulatedGraphBuilder:
    """Has the methods of `GraphBuilder`. The operators run while they are recorded."""

    def __init__(self, replayed):
        self._replayed, self._recorder = replayed, None

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self._recorder is not None:
            self.end_graph()

    def begin_graph(self):
        self._recorder = OperatorRecorder().__enter__()

    def end_graph(self):
        recorder, self._recorder = self._recorder, None
        recorder.__exit__(None, None, None)

        @torch.no_grad()
        def replay_calls():
            self._replayed.append(recorder)
            for operator, args, kwargs, recorded_result in recorder.calls:
                result = operator(*args, **kwargs)
                for output, values in zip(
                    *map(list_tensors, (recorded_result, result)), strict=True
                ):
                    if output.data_ptr() != values.data_ptr():
                        output.copy_(values)

        if not recorder.calls:
            return None
        self._replayed.append(recorder)
        return replay_calls


def simulate_graphs(monkeypatch, replayed):
    """Make `capture_step` treat the CPU as a GPU. Each replay appends to `replayed`."""
    get_random_states = recording._get_host_random_states
    # On the CPU, the layers' operations would bypass torch's dispatcher.
    apply_traced = functools.partial(
        _torch_operations.apply_traced, apply_eagerly=_torch_operations.apply_eagerly
    )
    monkeypatch.setattr(_torch_operations, "apply_eagerly", apply_traced)
    for module in (recording, host_calls):
        monkeypatch.setattr(module, "GraphBuilder", lambda device: SimulatedGraphBuilder(replayed))
    monkeypatch.setattr(captured_step, "_find_gpu", lambda inputs, args: torch.device("cpu"))
    monkeypatch.setattr(host_state, "_is_passed_by_value", lambda tensor: False)
    monkeypatch.setattr(
        recording,
        "_get_host_random_states",
        lambda: get_random_states() | {"torch's CPU generator": None},
    )
