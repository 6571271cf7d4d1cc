"""The iteration that `NeighborLoader` and `LinkNeighborLoader` share.

An epoch runs in one of three ways, which yield the same batches:

- The library prefetches whole batches, and a `BatchBuilder` wraps them. This is the default.
- The library prefetches samples, and `filter_fn` builds each batch, if the user's code needs them.
- `collate_fn` samples each batch, in worker processes or because a subclass overrides it.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils.pin_memory import pin_memory
from torch_geometric.loader.base import DataLoaderIterator

from .. import config
from .._arguments import convert_random_seed
from .._arrays import to_builtin
from .._epoch_loop import EpochPosition
from .._native import call_function, lookup_function
from .._ranks import check_same_seed, resolve_ranks
from ..errors import BadValueError
from ..loaders import Timings
from ._attributes import AttributeWatch, find_trainable_attribute, list_attribute_states
from ._batch_builder import BatchBuilder, has_custom_copy
from ._epochs import (
    BatchConverter,
    BatchIterator,
    EpochCounter,
    KeyedIndices,
    TargetDataset,
    can_read_ahead,
    generate_prefetched_batches,
    split_into_chunks,
)
from ._filtering import OutputFilter
from ._inputs import TensorState, convert_target_indices, generate_torch_seed, is_overridden
from ._options import select_stored_arguments
from ._plan import SamplingPlan
from ._sampler import NeighborSampler
from ._stores import is_remote_data, list_gpus

_LIST_INDICES = lookup_function("loader.coo._CAPI_ListIndices")
_MAX_UNPREFETCHED_TARGET_COUNT = 256
#: The attributes that hold the library's objects, which each process creates on first use.
_CACHE_NAMES = (
    "_plan",
    "_plan_inputs",
    "_builder",
    "_filter",
    "_filter_watch",
    "_iterator",
    "_worker_inputs",
)


class _DeferredBatch(NamedTuple):
    """A batch that a worker process leaves to the main process, because it needs the GPU."""

    indices: Any


class _EpochIndices:
    """A loader's `batch_sampler` for `DataLoader`'s iterators. Each iteration is an epoch."""

    def __init__(self, loader: BaseLoader) -> None:
        self._loader = loader

    def __iter__(self) -> Iterator[KeyedIndices]:
        # A generator, because `DataLoader` creates iterators that it never reads.
        yield from self._loader._generate_indices(self._loader._begin_epoch())

    def __len__(self) -> int:
        return len(self._loader)


class BaseLoader(DataLoader[Any]):  # type: ignore[misc]
    """Replaces the sampling and the iteration of PyG's loader, which follows it in the MRO."""

    data: Any
    input_data: Any
    batch_sampler: Any
    transform: Callable[[Any], Any] | None
    transform_sampler_output: Callable[[Any], Any] | None
    filter_per_worker: bool
    shuffle: bool | None
    seed: int | None
    prefetch: int | None
    rank: int | None
    world_size: int | None
    distributed: bool | None
    _worker_inputs: Any

    #: PyG's `NodeLoader` or `LinkLoader`.
    _pyg_class: Any
    #: The method of the sampler that this loader's plan stands in for.
    _sampler_method_name: str

    def _get_sampler(self) -> Any:
        raise NotImplementedError

    def _create_plan(self, options: dict[str, Any]) -> SamplingPlan:
        raise NotImplementedError

    def _list_plan_inputs(self) -> tuple[Any, ...]:
        """Return values that change if an assignment or a write makes the plan outdated."""
        sampler = self._get_sampler()
        states = map(TensorState, (sampler, *vars(self.input_data).values()))
        return sampler._get_settings(), self._get_batching_options(), *states

    def _get_batching_options(self) -> dict[str, Any]:
        # A `DataLoader` refuses assignments to these, so programs assign to its `batch_sampler`.
        owner = self if self.batch_size is None else self.batch_sampler
        return {"batch_size": owner.batch_size or 1, "drop_last": owner.drop_last}

    def _finish_construction(self, arguments: Mapping[str, Any]) -> None:
        """Complete the constructor, whose parameters are `arguments`, after PyG's has run."""
        # Lightning rebuilds a loader from the attributes that have the names of its parameters.
        self.__dict__.update(select_stored_arguments(arguments))
        self.__dict__["dataset"] = TargetDataset(len(self.dataset))
        # A stored bound method is a reference cycle, which would delay freeing the graph.
        del self.__dict__["collate_fn"]
        self._has_user_order = any(
            arguments[name] is not None for name in ("sampler", "batch_sampler")
        )
        self._has_own_device = arguments["neighbor_sampler"] is None
        self._epochs = EpochCounter()
        self._takes_torch_seeds = False
        self.__dict__.update(dict.fromkeys(_CACHE_NAMES))
        if isinstance(self._get_sampler(), NeighborSampler):
            self.filter_per_worker &= self._get_device().type == "cpu"
            self._get_converter()
            if self.shuffle:
                check_same_seed(to_builtin(self.seed or 0), self._resolved_ranks, len(self))
        elif self.seed is not None or self.distributed or self.world_size not in (None, 1):
            raise BadValueError(
                "`seed`, `distributed` and `world_size` need a `neighbor_sampler` of graphfeed.pyg"
            )

    def _get_device(self) -> torch.device:
        sampler = self._get_sampler()
        is_native = isinstance(sampler, NeighborSampler)
        return sampler._topology.device if is_native else torch.device("cpu")

    def _has_foreign_sampling(self) -> bool:
        """Return whether the sampler's method has to be called for each batch."""
        sampler = self._get_sampler()
        return not isinstance(sampler, NeighborSampler) or any(
            is_overridden(sampler, name, NeighborSampler)
            for name in (self._sampler_method_name, "_sample")
        )

    def _get_plan(self) -> SamplingPlan:
        inputs = self._list_plan_inputs()
        if self._plan is not None and inputs == self._plan_inputs:
            return self._plan
        # `world_size` defaults to 1, because PyG programs partition their targets themselves.
        # With `distributed=True`, the detected world size replaces that default.
        world_size = None if self.distributed and self.world_size == 1 else self.world_size
        ranks = resolve_ranks(self.rank, world_size, distributed=self.distributed)
        rank, world_size = ranks
        if world_size != 1 and self._has_user_order:
            raise BadValueError(
                f"world_size is {world_size}, but `sampler` or `batch_sampler` already selects "
                "the targets of this rank; pass distributed=False"
            )
        self._resolved_ranks = ranks
        # All ranks must shuffle identically, although each may have seeded torch differently.
        self._takes_torch_seeds = self.seed is None and world_size == 1
        has_few_threads = self._get_device().type == "cpu" and config.get("threads") <= 2
        default_prefetch = 2 if has_few_threads else 3
        options = {
            **self._get_batching_options(),
            "shuffle": bool(self.shuffle),
            "seed": convert_random_seed(self.seed or 0),
            "prefetch": default_prefetch if self.prefetch is None else self.prefetch,
            "rank": rank,
            "world_size": world_size,
        }
        self._plan: SamplingPlan | None = self._create_plan(options)
        self._plan_inputs: Any = inputs
        for message in self._plan.describe_loader()["warnings"]:
            warnings.warn(message, stacklevel=5)
        return self._plan

    def _get_builder(self) -> BatchBuilder | None:
        """Return a current builder, or None if `filter_fn` must build the batches."""
        plan, builder, data = self._get_plan(), self._builder, self.data
        if (
            self.transform_sampler_output is not None
            or plan.layout.needs_mirroring
            or plan.layout.is_transposed
            or is_overridden(self, "filter_fn", BaseLoader)
        ):
            return None
        is_current = builder is not None and builder.plan is plan and builder.watch.data is data
        if is_current and builder is not None and not builder.watch.poll_structure_changes():
            return builder
        self._builder: BatchBuilder | None = None
        needs_pyg_filter = is_remote_data(data) or has_custom_copy(data)
        if not needs_pyg_filter and all(gpu == plan.device for gpu in list_gpus(data)):
            self._builder = BatchBuilder(data, plan)
        return self._builder

    def _get_converter(self) -> BatchConverter:
        builder = self._get_builder()
        plan = self._get_plan() if builder is None else builder.plan
        if builder is None:
            return BatchConverter(
                plan,
                plan.coo_loader,
                lambda result: self.filter_fn(plan.convert_result(result)),
                lambda: False,
            )
        data, build_batch, poll_changes = (
            self.data,
            builder.convert_result,
            builder.watch.poll_changes,
        )

        def convert_result(result: Any) -> Any:
            batch = build_batch(result)
            return batch if self.transform is None else self.transform(batch)

        return BatchConverter(
            plan,
            builder.coo_loader,
            convert_result,
            lambda: self.data is not data or poll_changes(),
            builder.watch.lock_writes,
        )

    def _load_batch(self, converter: BatchConverter, indices: Any) -> Any:
        position = getattr(indices, "position", None) or (generate_torch_seed(self.generator), 0)
        plan, coo_loader, convert_result, _, _ = converter
        return convert_result(
            plan.load_batch(coo_loader, convert_target_indices(indices), *position)
        )

    def collate_fn(self, index: Any) -> Any:
        """Sample the batch of some targets, as PyG's method does.

        Args:
            index: The indices of the targets, which may repeat.

        Returns:
            The batch if `filter_per_worker` is set, and otherwise the argument for `filter_fn`.
        """
        if self._get_device().type == "cuda" and torch.utils.data.get_worker_info() is not None:
            return _DeferredBatch(index)
        if self._has_foreign_sampling():
            position = getattr(index, "position", None)
            if self.seed is None or position is None:
                return self._pyg_class.collate_fn(self, index)
            # The sampler takes its random numbers from torch, and `seed` must determine them.
            with torch.random.fork_rng(devices=[]):
                key = convert_random_seed(self.seed), self._resolved_ranks.rank, *position
                torch.default_generator.manual_seed(hash(key))
                return self._pyg_class.collate_fn(self, index)
        if self.filter_per_worker:
            return self._load_batch(self._get_converter(), index)
        plan = self._get_plan()
        return self._load_batch(
            BatchConverter(plan, plan.coo_loader, plan.convert_result, bool), index
        )

    def _resolve_output(self, out: Any) -> Any:
        return BaseLoader.collate_fn(self, out.indices) if isinstance(out, _DeferredBatch) else out

    def filter_fn(self, out: Any) -> Any:
        """Join a sample with the attributes of `data`, as PyG's method does.

        Args:
            out: A `SamplerOutput` or a `HeteroSamplerOutput`.

        Returns:
            The batch, after `transform_sampler_output` and `transform`.
        """
        out, data, watch = self._resolve_output(out), self.data, self._filter_watch
        if self.transform_sampler_output is not None:
            out = self.transform_sampler_output(out)
        if watch is None or watch.data is not data or watch.poll_structure_changes():
            device = self._get_device()
            moves_batches = device.type == "cuda" or (self._has_own_device and list_gpus(data))
            self._filter = OutputFilter(data, device if moves_batches else None)
            self._filter_watch: AttributeWatch | None = (
                None if is_remote_data(data) else AttributeWatch(data)
            )
        batch = self._filter.filter_output(self, self._pyg_class.filter_fn, out)
        return batch if self.transform is None else self.transform(batch)

    def _begin_epoch(self) -> EpochPosition:
        if isinstance(self._get_sampler(), NeighborSampler):
            self._get_plan()
        return self._epochs.begin_epoch(self.generator, is_random=self._takes_torch_seeds)

    def _generate_indices(self, start: EpochPosition) -> Iterator[KeyedIndices]:
        """Yield the target indices of each batch from `start` on."""
        batches: Any
        if self._has_user_order or not isinstance(self._get_sampler(), NeighborSampler):
            batches = itertools.islice(self.batch_sampler, start.batch_index, None)
        else:
            coo_loader = self._get_plan().coo_loader
            batches = (
                call_function(_LIST_INDICES, coo_loader, {"epoch": start.epoch, "batch": index})
                for index in range(start.batch_index, len(self))
            )
        for batch_index, batch in enumerate(batches, start.batch_index):
            indices = KeyedIndices(to_builtin(batch))
            indices.position = EpochPosition(start.epoch, batch_index)
            yield indices

    def _needs_worker_processes(self) -> bool:
        """Return whether workers have Python code to run. Threads sample faster than processes."""
        if not self.num_workers:
            return False
        trainable = find_trainable_attribute(self.data) if self.filter_per_worker else None
        if self.worker_init_fn is not None or self._needs_collate_fn():
            if trainable is not None and torch.is_grad_enabled():
                raise BadValueError(
                    f"{trainable.path} requires a gradient, which a worker process cannot pass "
                    "on; pass filter_per_worker=False or num_workers=0"
                )
            return True
        if not self.filter_per_worker or trainable is not None:
            return False
        builder = self._get_builder()
        return self.transform is not None or builder is None or builder.has_python_selectors

    def _list_worker_inputs(self) -> tuple[Any, ...]:
        """Return values that change if a worker process's copy of the loader becomes outdated."""
        is_native = isinstance(self._get_sampler(), NeighborSampler)
        return is_native and self._list_plan_inputs(), list_attribute_states(self.data)

    def _iterate_with_processes(self) -> Iterator[Any]:
        if self._iterator is not None and self._worker_inputs != self._list_worker_inputs():
            self._iterator: Any = None  # This stops the persistent workers.
        iterator: Iterator[Any] = DataLoader.__iter__(self)
        self._worker_inputs = self.persistent_workers and self._list_worker_inputs()
        return iterator

    def _needs_collate_fn(self) -> bool:
        return self._has_foreign_sampling() or is_overridden(self, "collate_fn", BaseLoader)

    def _is_one_small_batch(self) -> bool:
        """Return whether starting a thread would take longer than sampling the whole epoch."""
        max_target_count = min(self.batch_size or 0, _MAX_UNPREFETCHED_TARGET_COUNT)
        return len(self.dataset) <= max_target_count and not (self.timeout or self._has_user_order)

    @property
    def _index_sampler(self) -> _EpochIndices:
        return _EpochIndices(self)

    def _get_iterator(self) -> Any:
        iterator = DataLoader._get_iterator(self)
        if self.filter_per_worker:
            return iterator
        return DataLoaderIterator(iterator, lambda out: self.filter_fn(self._resolve_output(out)))

    def _generate_listed_batches(self, start: EpochPosition) -> Iterator[Any]:
        epoch, batch_index = start
        batches = itertools.islice(self.batch_sampler, batch_index, None)
        for chunk in split_into_chunks(batches):
            position = EpochPosition(epoch, batch_index)
            yield from generate_prefetched_batches(
                self._get_converter, position, len(chunk), chunk, self.timeout
            )
            batch_index += len(chunk)

    def _generate_unprefetched_batches(self, start: EpochPosition) -> Iterator[Any]:
        converter = self._get_converter()
        for indices in self._generate_indices(start):
            if converter.poll_changes():
                converter = self._get_converter()
            yield self._load_batch(converter, indices)

    def __iter__(self) -> Iterator[Any]:
        """Start the next epoch.

        Returns:
            An iterator over the batches, each of the class of `data` and passed through
            `transform`.
        """
        if self._needs_worker_processes():
            return self._iterate_with_processes()
        start = self._begin_epoch()
        batches: Iterator[Any]
        if self._needs_collate_fn():
            batches = map(self, self._generate_indices(start))
        elif self._is_one_small_batch():
            batches = self._generate_unprefetched_batches(start)
        elif not self._has_user_order:
            batch_count = len(self) - start.batch_index
            batches = generate_prefetched_batches(
                self._get_converter, start, batch_count, None, self.timeout
            )
        elif self.num_workers or can_read_ahead(self.batch_sampler):
            batches = self._generate_listed_batches(start)
        else:
            # As in PyG without workers, the sampler may react to the batches before its next one.
            batches = self._generate_unprefetched_batches(start)
        if self.pin_memory and self._get_device().type == "cpu" and torch.cuda.is_available():
            batches = map(pin_memory, batches)
        return BatchIterator(batches, self.__len__)

    def __len__(self) -> int:
        """Count the batches of an epoch.

        Returns:
            The count, which is the same on every rank.
        """
        if self._has_user_order or not isinstance(self._get_sampler(), NeighborSampler):
            return len(self.batch_sampler)
        return int(self._get_plan().describe_loader()["length"])

    def set_epoch(self, epoch: int, batch: int = 0) -> None:
        """Set where the next iteration starts, to repeat an epoch or to resume from a checkpoint.

        Args:
            epoch: The epoch. Together with `seed`, it determines every batch. A `sampler` has its
                own state, which this does not set.
            batch: The index of the first batch to yield.

        Raises:
            BadTypeError: `epoch` or `batch` is not an integer.
        """
        self._epochs.set_position(epoch, batch)

    def timings(self, *, reset: bool = False) -> Timings:
        """Report the time that this process spent in each stage.

        Args:
            reset: Whether to set the counters to 0 after reading them.

        Returns:
            The totals since the loader was created or last reset.
        """
        timings: Timings = self._get_plan().describe_loader(reset=reset)["timings"]
        return timings

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), **dict.fromkeys(_CACHE_NAMES)}
