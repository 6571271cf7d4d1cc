"""Distributes the arguments of a loader to its sampler and to PyG's base class."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

import torch
from torch.utils.data import DataLoader

from .._arrays import to_builtin
from ..errors import BadTypeError, BadValueError
from ._sampler import NeighborSampler
from ._stores import list_gpus


class CompatibilityOptions(TypedDict, total=False):
    """Further keyword arguments of PyG's loaders, most of which they pass to `DataLoader`.

    Attributes:
        num_workers: The number of worker processes. They are started only if they have Python code
            to run: `worker_init_fn`, `transform`, an overridden method, a feature store or a
            `TensorFrame`. Otherwise threads prepare the same batches faster.
        worker_init_fn, persistent_workers, prefetch_factor: As in `DataLoader`, for those workers.
        multiprocessing_context, in_order: Likewise.
        timeout: The longest wait for a prefetched batch, in seconds. 0 means no limit.
        pin_memory, pin_memory_device: As in `DataLoader`, for batches on the host.
        custom_cls: The class of the batches of a feature store.
        input_id: The value that a batch's `input_id` has for each target.
        collate_fn, dataset: Replaced by the loader's own, as in PyG. Lightning passes them when it
            rebuilds a loader. To collate differently, override `collate_fn` in a subclass.
    """

    num_workers: int
    worker_init_fn: Callable[[int], None] | None
    persistent_workers: bool
    prefetch_factor: int | None
    multiprocessing_context: object
    in_order: bool
    timeout: float
    pin_memory: bool
    pin_memory_device: str
    custom_cls: type | None
    input_id: torch.Tensor | None
    collate_fn: Callable[[list[int]], object] | None
    dataset: Iterable[int] | None


_SAMPLER_NAMES = (
    "num_neighbors",
    "subgraph_type",
    "replace",
    "disjoint",
    "temporal_strategy",
    "time_attr",
    "weight_attr",
    "directed",
)
#: The parameters that PyG's `NodeLoader` and `LinkLoader` take, and store as attributes.
_BASE_CLASS_NAMES = (
    "data",
    "transform",
    "transform_sampler_output",
    "filter_per_worker",
    "batch_size",
    "sampler",
    "batch_sampler",
    "drop_last",
    "generator",
)


class _LoaderSampler(NeighborSampler):
    """A loader's own sampler. The loader's plan builds the graph, whose reverses depend on it."""

    _builds_graph_eagerly = False


def resolve_sampler(arguments: Mapping[str, Any]) -> Any:
    """Return the loader's `neighbor_sampler`, or else a new one for its options."""
    device, sampler = arguments["device"], arguments["neighbor_sampler"]
    if sampler is None:
        data = arguments["data"]
        return _LoaderSampler(
            data,
            **{name: arguments[name] for name in _SAMPLER_NAMES},
            device=next(iter(list_gpus(data)), None) if device is None else device,
        )
    if device is not None:
        raise BadValueError("`device` cannot be combined with `neighbor_sampler`; pass it to that")
    return sampler


def select_base_arguments(arguments: Mapping[str, Any], target_count: int) -> dict[str, Any]:
    """Return the keyword arguments that both of PyG's base classes take."""
    options = dict(arguments["options"])
    for name in options.keys() - CompatibilityOptions.__annotations__.keys():
        raise BadTypeError(f"there is no argument `{name}`")
    collate_fn = options.pop("collate_fn", None)
    if collate_fn is not None and not isinstance(getattr(collate_fn, "__self__", None), DataLoader):
        warnings.warn(
            "`collate_fn` is replaced by the loader's own, as in PyG; pass `transform`, or "
            "override `collate_fn` in a subclass",
            stacklevel=3,
        )
    if (input_id := options.get("input_id")) is not None and len(input_id) != target_count:
        raise BadValueError(f"`input_id` has {len(input_id)} values, for {target_count} targets")
    options |= {name: arguments[name] for name in _BASE_CLASS_NAMES}
    options["batch_size"] = batch_size = to_builtin(options["batch_size"])
    if batch_size is None and options["batch_sampler"] is not None:
        options["batch_size"] = 1
    elif type(batch_size) is not int or batch_size < 1:
        raise BadValueError(f"batch_size is {batch_size!r}; it must be an integer of 1 or more")
    # `RandomSampler` rejects an empty dataset.
    return options | {"shuffle": bool(arguments["shuffle"]) and target_count > 0}


def select_stored_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that PyG's base class does not store in their original form."""
    skipped_names = {*_BASE_CLASS_NAMES, "self", "options", "neg_sampling", "__class__"}
    return {name: value for name, value in arguments.items() if name not in skipped_names}
