"""The Python state that a step function reads or writes, which a CUDA graph does not contain.

A replay runs none of the function's Python code. It is correct only if that code would have seen
the same state as during the capture, and would have left that state unchanged.
"""

from __future__ import annotations

import argparse
import dis
import functools
import inspect
import itertools
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch

from .._storage_layout import get_tensor_position

_SCALAR_CLASSES = frozenset({bool, int, float, str, type(None)})
_COLLECTION_CLASSES = frozenset({list, dict, set})
_NAMESPACE_CLASSES = (argparse.Namespace, types.SimpleNamespace)
_HOOK_DICT_NAMES = [
    "_forward_pre_hooks",
    "_forward_hooks",
    "_backward_pre_hooks",
    "_backward_hooks",
]
#: Limits the search for modules and schedulers in a collection, which may hold a whole dataset.
_MAX_SEARCHED_ITEM_COUNT = 64
#: The search does not enter the code of these packages.
_LIBRARY_PACKAGES = {"torch", "graphfeed", "numpy", "torch_geometric", *sys.stdlib_module_names}


def _is_passed_by_value(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_cpu and tensor.ndim == 0)


def get_fingerprint(value: Any) -> Any:
    """Return a hashable value that changes if a capture would depend on the change to `value`."""
    value_class = type(value)
    if value_class in _SCALAR_CLASSES:
        return value
    if value_class in _COLLECTION_CLASSES:
        # The elements are compared too, unless there are many.
        items = value.values() if value_class is dict else value
        is_short = len(value) <= _MAX_SEARCHED_ITEM_COUNT
        return tuple(map(_get_item_fingerprint, items)) if is_short else (id(value), len(value))
    if value_class is tuple:
        return tuple(map(_get_item_fingerprint, value[:_MAX_SEARCHED_ITEM_COUNT]))
    if isinstance(value, torch.Tensor):
        if torch.nn.parameter.is_lazy(value) or value.layout != torch.strided:
            return id(value)
        if _is_passed_by_value(value):
            return value.item()
        # `data_ptr()` would count as a write to a loader's host table.
        position = value.data_ptr() if value.is_cuda else get_tensor_position(value)
        return position, value.shape, value.requires_grad
    return value.item() if isinstance(value, np.generic) else id(value)


def _get_item_fingerprint(item: Any) -> Any:
    """Like `get_fingerprint`, without descending into a collection, which may contain itself."""
    return (id(item), len(item)) if type(item) in _COLLECTION_CLASSES else get_fingerprint(item)


class _VariableView:
    """Gives a closure's variable, or a slot, the `get` of a dict."""

    def __init__(self, read_value: Callable[[], Any]) -> None:
        self._read_value = read_value

    def get(self, name: str) -> Any:
        try:
            return self._read_value()
        except (ValueError, AttributeError):
            # The variable is not bound.
            return None


_Namespace: TypeAlias = Mapping[str, Any] | _VariableView


@functools.lru_cache(maxsize=1024)
def _list_names(code: types.CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the global variables, and the attribute names, that `code` and its inner code use."""
    global_names, attribute_names = [], []
    for instruction in dis.get_instructions(code):
        if instruction.opname.endswith("_GLOBAL"):
            global_names.append(instruction.argval)
        elif instruction.opname.endswith(("_ATTR", "_METHOD")):
            attribute_names.append(instruction.argval)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner_global_names, inner_attribute_names = _list_names(constant)
            global_names += inner_global_names
            attribute_names += inner_attribute_names
    return tuple(global_names), tuple(attribute_names)


def _is_library_module(module_name: Any) -> bool:
    return str(module_name).partition(".")[0] in _LIBRARY_PACKAGES


class HostState:
    """The variables and attributes that can be reached from a step function's code.

    Attributes:
        modules, optimizers, schedulers: The instances among their values.
        parameters: The tensors among them that are leaves of autograd.
    """

    def __init__(self, *roots: Any) -> None:
        self.modules: list[torch.nn.Module] = []
        self.optimizers: list[torch.optim.Optimizer] = []
        self.schedulers: list[Any] = []
        self.parameters: list[torch.Tensor] = []
        self._variables: list[tuple[_Namespace, str]] = []
        self._descriptions: list[str] = []
        #: Keeps each visited object alive, so that no other object gets its `id`.
        self._visited: dict[int, Any] = {}
        self._attribute_names: dict[str, None] = {"forward": None, "__call__": None}
        self._instances: list[tuple[Any, set[str]]] = []
        global_hook_names = [f"_global{name}" for name in _HOOK_DICT_NAMES]
        self._watch_hooks(vars(torch.nn.modules.module), global_hook_names, "every module")
        for root in roots:
            self._visit_value(root)
        while self._visit_attributes():
            pass

    def take_snapshot(self) -> tuple[Any, ...]:
        return tuple([get_fingerprint(mapping.get(name)) for mapping, name in self._variables])

    def describe_change(self, before: tuple[Any, ...], after: tuple[Any, ...]) -> str | None:
        """Return the name of a variable that differs between two snapshots, or None."""
        differences = zip(self._descriptions, before, after, strict=True)
        return next((name for name, old, new in differences if old is not new and old != new), None)

    def _watch_variable(self, mapping: _Namespace, name: str, owner: str = "") -> None:
        self._variables.append((mapping, name))
        self._descriptions.append(f"{owner}.{name}" if owner else name)
        self._visit_value(mapping.get(name))

    def _watch_hooks(self, namespace: Mapping[str, Any], names: list[str], owner: str) -> None:
        """Watch dicts of hooks, whose keys are the IDs of the registrations."""

        def list_hook_ids() -> tuple[int, ...]:
            return tuple([key for name in names for key in namespace[name]])

        self._variables.append((_VariableView(list_hook_ids), ""))
        self._descriptions.append(f"a hook of {owner}")
        for name in names:
            self._visit_value(namespace[name])

    def _visit_value(self, value: Any) -> None:
        if type(value) in _SCALAR_CLASSES or id(value) in self._visited:
            return
        self._visited[id(value)] = value
        if isinstance(value, torch.Tensor):
            if isinstance(value, torch.nn.Parameter) or (value.is_leaf and value.requires_grad):
                self.parameters.append(value)
        elif isinstance(value, torch.nn.Module):
            self._visit_module(value)
        elif isinstance(value, torch.optim.Optimizer):
            self.optimizers.append(value)
            for group in value.param_groups:
                for parameter in group["params"]:
                    self._visit_value(parameter)
        elif isinstance(value, torch.optim.lr_scheduler.LRScheduler):
            self.schedulers.append(value)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.MethodType):
            self._visit_value(value.__self__)
            self._visit_value(value.__func__)
        elif isinstance(value, functools.partial):
            self._visit_value((value.func, *value.args, *value.keywords.values()))
        elif isinstance(value, dict | list | tuple):
            items = value.values() if isinstance(value, dict) else value
            for item in itertools.islice(items, _MAX_SEARCHED_ITEM_COUNT):
                self._visit_value(item)
        elif inspect.ismodule(value) or inspect.isclass(value):
            if not _is_library_module(
                value.__module__ if inspect.isclass(value) else value.__name__
            ):
                self._instances.append((value, set()))
        elif isinstance(value, _NAMESPACE_CLASSES) or not _is_library_module(
            type(value).__module__
        ):
            self._instances.append((value, set()))
            self._visit_value(type(value))

    def _visit_function(self, function: types.FunctionType) -> None:
        self._visit_value(getattr(function, "__wrapped__", None))
        if _is_library_module(function.__globals__.get("__name__")):
            return
        global_names, attribute_names = _list_names(function.__code__)
        self._attribute_names.update(dict.fromkeys(attribute_names))
        for name in dict.fromkeys(global_names):
            if name in function.__globals__:
                self._watch_variable(function.__globals__, name)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            read_cell = functools.partial(getattr, cell, "cell_contents")
            self._watch_variable(_VariableView(read_cell), name)
        self._visit_value(function.__defaults__)

    def _visit_module(self, module: torch.nn.Module) -> None:
        self.modules.append(module)
        owner, attributes = type(module).__name__, vars(module)
        # These cover options such as `training` and a dropout's `p`, which library code reads.
        options = [
            name
            for name, value in attributes.items()
            if type(value) in (bool, float) and not name.startswith("_")
        ]
        for name in options:
            self._watch_variable(attributes, name, owner)
        self._watch_hooks(attributes, _HOOK_DICT_NAMES, owner)
        for registry in (module._parameters, module._buffers, module._modules):
            for name in registry:
                self._watch_variable(registry, name, owner)
        if not _is_library_module(type(module).__module__):
            self._instances.append((module, set(options)))

    def _visit_attributes(self) -> bool:
        """Visit the attributes that the visited code names. Return whether any was new."""
        has_new_names = False
        for instance, visited_names in list(self._instances):
            attributes = getattr(instance, "__dict__", {})
            is_named = inspect.ismodule(instance) or inspect.isclass(instance)
            owner = (instance if is_named else type(instance)).__name__
            for name in [name for name in self._attribute_names if name not in visited_names]:
                visited_names.add(name)
                has_new_names = True
                if name in attributes:
                    self._watch_variable(attributes, name, owner)
                    continue
                member = inspect.getattr_static(type(instance), name, None)
                if isinstance(member, types.MemberDescriptorType) and not is_named:
                    read_slot = functools.partial(getattr, instance, name)
                    self._watch_variable(_VariableView(read_slot), name, owner)
                elif isinstance(member, property | types.FunctionType):
                    self._visit_value(getattr(member, "fget", member))
        return has_new_names
