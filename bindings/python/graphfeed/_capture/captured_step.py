"""Chooses, for each call of a step, between running it, capturing it and replaying it."""

from __future__ import annotations

import functools
import types
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree

from .._loaded_batch import LoadedBatch
from .host_state import HostState
from .recording import CaptureError, Recording
from .static_inputs import StaticInputs, StepInputs

#: Each recording holds the memory of a step's activations.
_MAX_VARIANT_COUNT = 4
#: A first call may initialize Python state. A step that keeps changing it is an error.
_MAX_CHANGING_CALL_COUNT = 3
#: The number of consecutive uncaptured calls at which the user is warned.
_SLOW_CALL_COUNT = 20


class _Variant:
    """The step for one combination of shapes, constants and Python state."""

    def __init__(self, inputs: StepInputs) -> None:
        self.inputs = StaticInputs(inputs)
        self.loader_token = inputs.loader_token
        self.buffer_size = 0 if inputs.buffer is None else len(inputs.buffer)
        #: Whether an uncaptured call has initialized the libraries, and changed no Python state.
        self.is_warm = False
        self.recording: Recording | None = None
        self.outputs: list[Any] = []
        self.output_structure: Any = None

    def set_result(self, result: Any) -> None:
        outputs, self.output_structure = _pytree.tree_flatten(result)
        self.outputs = [value.detach() if torch.is_tensor(value) else value for value in outputs]

    def copy_result(self) -> Any:
        """Return the result in new tensors, which no later step overwrites."""
        outputs = [value.clone() if torch.is_tensor(value) else value for value in self.outputs]
        return _pytree.tree_unflatten(outputs, self.output_structure)


def _find_gpu(inputs: StepInputs, args: tuple[Any, ...]) -> torch.device | None:
    """Return the GPU of the arguments. An unpadded or PyG batch is not among `inputs.tensors`."""
    if inputs.buffer is not None and inputs.buffer.is_cuda:
        return inputs.buffer.device
    candidates = list(inputs.tensors)
    for value in args:
        if isinstance(value, LoadedBatch):
            candidates.append(value.input_id)
        elif hasattr(value, "edge_stores"):
            candidates += [getattr(store, "edge_index", None) for store in value.edge_stores]
    return next((value.device for value in candidates if getattr(value, "is_cuda", False)), None)


class _BoundSteps(dict[Any, "CapturedStep"]):
    """The captured methods of an instance. A deep copy or a pickle of it has no recordings."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _BoundSteps, ()


class CapturedStep:
    """The result of `capture_step`."""

    def __init__(self, step_function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, step_function, updated=())
        self._function = step_function
        self._state: HostState | None = None
        #: In order of last use.
        self._variants: dict[Any, _Variant] = {}
        self._last_key: Any = None
        self._changing_call_count = self._uncaptured_call_count = 0

    def __get__(self, instance: Any, owner: type | None = None) -> CapturedStep:
        """Bind a decorated method to `instance`, which has its own recordings."""
        if instance is None or not isinstance(self._function, types.FunctionType):
            return self
        # The recordings refer to `instance`, so they are freed only if it is their owner.
        attributes = getattr(instance, "__dict__", None)
        attributes = attributes if isinstance(attributes, dict) else vars(self)
        steps: _BoundSteps = attributes.setdefault("_graphfeed_bound_steps", _BoundSteps())
        # A shallow copy of `instance` shares `steps`.
        key = self, id(instance)
        if key not in steps:
            steps[key] = CapturedStep(types.MethodType(self._function, instance))
        return steps[key]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        inputs = StepInputs(args, kwargs)
        device = _find_gpu(inputs, (*args, *kwargs.values()))
        if device is None:
            return self._function(*args, **kwargs)
        if self._state is not None:
            key = self._create_key(inputs, self._state, device)
            # Comparing with the last key is cheaper than hashing, and accepts any argument.
            if key == self._last_key and self._last_variant.recording is not None:
                return self._replay_step(self._last_variant, inputs)
        inputs.validate((*args, *kwargs.values()), device)
        return self._run_variant(inputs, HostState(self._function, args, kwargs), device)

    @staticmethod
    def _create_key(inputs: StepInputs, state: HostState, device: torch.device) -> tuple[Any, ...]:
        autocast_dtype = torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda")
        lacks_gradient = tuple([parameter.grad is None for parameter in state.parameters])
        modes = device, torch.is_grad_enabled(), autocast_dtype, lacks_gradient
        return inputs.layout, inputs.structure, modes, state.take_snapshot()

    def _replay_step(self, variant: _Variant, inputs: StepInputs) -> Any:
        assert variant.recording is not None
        self._changing_call_count = self._uncaptured_call_count = 0
        variant.inputs.copy_from(inputs)
        variant.recording.replay()
        return variant.copy_result()

    def _run_variant(self, inputs: StepInputs, state: HostState, device: torch.device) -> Any:
        """Handle a call that differs from the previous one, or that is not captured yet."""
        if any(
            isinstance(module, torch.nn.parallel.DistributedDataParallel)
            for module in state.modules
        ):
            raise CaptureError(
                "it calls a DistributedDataParallel module, whose hooks run on the host; call the "
                "wrapped module, and torch.distributed.all_reduce on its gradients"
            )
        key = self._create_key(inputs, state, device)
        variant = self._variants.pop(key, None) or _Variant(inputs)
        previous_key, self._last_key, self._last_variant = self._last_key, key, variant
        self._state, self._variants[key] = state, variant
        if len(self._variants) > _MAX_VARIANT_COUNT:
            del self._variants[next(iter(self._variants))]
        if variant.recording is not None:
            return self._replay_step(variant, inputs)

        variant.inputs.copy_from(inputs)
        args, kwargs = variant.inputs.build_arguments()
        run_function = functools.partial(self._function, *args, **kwargs)
        if variant.is_warm:
            recording = Recording(run_function, state, device)
            variant.set_result(vars(recording).pop("result"))
            self._uncaptured_call_count = 0
        else:
            self._release_outgrown_variants(variant)
            recording = None
            variant.set_result(run_function())
            self._count_uncaptured_call(previous_key, key)
        changed_name = state.describe_change(key[-1], state.take_snapshot())
        variant.is_warm = changed_name is None
        variant.recording = recording if variant.is_warm else None
        self._changing_call_count = 0 if variant.is_warm else self._changing_call_count + 1
        if self._changing_call_count >= _MAX_CHANGING_CALL_COUNT:
            raise CaptureError(
                f"it modifies the Python variable `{changed_name}`, which a replay would not do; "
                "return a tensor, and update the variable outside the step"
            )
        return variant.copy_result()

    def _release_outgrown_variants(self, variant: _Variant) -> None:
        """Free the variants for the earlier capacities of `variant`'s loader."""
        self._variants = {
            key: other
            for key, other in self._variants.items()
            if variant.loader_token is None
            or other.loader_token is not variant.loader_token
            or other.buffer_size >= variant.buffer_size
        }

    def _count_uncaptured_call(self, previous_key: Any, key: tuple[Any, ...]) -> None:
        self._uncaptured_call_count += 1
        if self._uncaptured_call_count == _SLOW_CALL_COUNT:
            assert self._state is not None
            name = None
            if len(previous_key[-1]) == len(key[-1]):
                name = self._state.describe_change(previous_key[-1], key[-1])
            cause = f"the Python variable `{name}`" if name else "a shape or a constant argument"
            warnings.warn(
                f"step_function runs without a CUDA graph, because {cause} keeps changing; pass "
                "a changing value as a tensor on the GPU",
                stacklevel=4,
            )
