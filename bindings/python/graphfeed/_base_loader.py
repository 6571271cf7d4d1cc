"""The epoch iteration that `NodeLoader` and `LinkLoader` share, and the batches that it yields."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple, TypedDict, TypeVar, cast

from ._arguments import (
    convert_by_type,
    convert_fanouts,
    convert_random_seed,
    generate_random_seed,
)
from ._arrays import as_numeric_array, to_builtin
from ._epoch_loop import (
    POLL_OPTIONS,
    EpochFunctions,
    RunningEpoch,
    convert_position,
    generate_batches,
)
from ._frameworks import NUMPY_CONTEXT, infer_context
from ._lazy_relations import POSITIONS_KEY
from ._loaded_batch import LoadedBatch
from ._loader_tables import LoaderTables
from ._native import call_function, lookup_function
from ._padded_batch import InPlaceFeatures, PaddedBatch, can_read_in_place
from ._ranks import RankInfo, check_same_seed, resolve_ranks
from ._tables import is_sharded_graph
from ._worker_passes import WorkerPassCounter
from .errors import BadTypeError, BadValueError, ExecutionError
from .sampling import BaseGraph
from .typing import Fanouts

_WITH_TABLES = lookup_function("loader._CAPI_WithTables")
_DESCRIBE_LOADER = lookup_function("loader._CAPI_Describe")
_START_EPOCH = lookup_function("loader._CAPI_Start")
_EPOCH_FUNCTIONS = EpochFunctions(
    lookup_function("loader._CAPI_Next"), lookup_function("loader._CAPI_Stop"), POSITIONS_KEY
)

_FIXED_OPTION_NAMES = ("batch_size", "shuffle", "drop_last")

_Initializer = TypeVar("_Initializer", bound=Callable[..., None])


class Timings(TypedDict):
    """A loader's cumulative times, in seconds. Only `waiting` delays the training loop.

    Attributes:
        batches: The number of batches.
        choosing: Background time for selecting targets and sampling negatives.
        sampling: Background time for sampling neighbors.
        gathering: Background time for gathering rows.
        waiting: The time that the caller was blocked on batches that were not ready.
    """

    batches: int
    choosing: float
    sampling: float
    gathering: float
    waiting: float


class LoaderTargets(NamedTuple):
    """The part of a loader's construction that differs between nodes and links."""

    #: The library function that creates the loader.
    create_function: int
    #: The converted `seeds` or `pairs`.
    ids: Any
    #: The arrays of `ids`, for `infer_context`.
    context_inputs: list[Any]
    #: The arguments of `create_function` that follow the options.
    trailing_args: tuple[Any, ...] = ()


def _format_device(device: Any) -> str | None:
    if device is None:
        return None
    return f"cuda:{device}" if type(device) is int else str(device)


def connect_sharded_graph(initialize: _Initializer) -> _Initializer:
    """Decorate a loader's `__init__`, so that a `ShardedGraph` gives it a channel of its own.

    Any error, such as an unknown keyword, then reaches the other ranks.
    """

    @functools.wraps(initialize)
    def initialize_loader(self: Loader, *args: Any, **kwargs: Any) -> None:
        graph = args[0] if args else kwargs.get("graph")
        if graph is None or not is_sharded_graph(graph):
            return initialize(self, *args, **kwargs)
        if not args:
            del kwargs["graph"]
        with graph._connect_loader() as loader_graph:
            return initialize(self, loader_graph, *args[1:], **kwargs)

    return cast(_Initializer, initialize_loader)


def _check_sharded_group(graph: Any, world_size: int) -> None:
    """Reject a detected `world_size` that is not that of the graph's process group."""
    if is_sharded_graph(graph) and world_size not in (1, graph._channel.world_size):
        raise BadValueError(
            f"the graph's group has {graph._channel.world_size} of the {world_size} ranks; instead "
            "of distributed=True, pass the rank and world_size among which to split the targets"
        )


class Loader:
    """The base class of `NodeLoader` and `LinkLoader`. Each iteration runs the next epoch."""

    def __init__(
        self,
        graph: BaseGraph[Any],
        targets: LoaderTargets,
        fanouts: Fanouts,
        options: dict[str, Any],
    ) -> None:
        if not isinstance(graph, BaseGraph):
            hint = "build one with Graph.from_edges(src, dst)"
            if type(graph).__module__.startswith("torch_geometric"):
                hint = "the loaders of graphfeed.pyg take PyG's data"
            raise BadTypeError(
                f"graph must be a Graph or a HeteroGraph, got {type(graph).__name__}; {hint}"
            )
        # `options` holds the keyword arguments of `NodeLoader`. Those that are not converted
        # here go to the library unchanged, under the same names.
        seed, seed_times = options["seed"], options["seed_times"]
        rank, world_size = resolve_ranks(
            options["rank"], options["world_size"], distributed=options.pop("distributed")
        )
        if options["world_size"] is None:
            _check_sharded_group(graph, world_size)
        if seed is None and options["shuffle"] and world_size != 1:
            raise BadValueError(
                f"seed is None, so the {world_size} ranks would shuffle differently and repeat "
                "targets; give them all the same seed"
            )
        self._tables = LoaderTables(
            options["features"], options["edge_features"], options["labels"]
        )
        context_inputs = [*self._tables.context_inputs, *targets.context_inputs]
        options |= {
            **self._tables.options,
            "seed_times": as_numeric_array(seed_times, "seed_times"),
            "exclude_edges": convert_by_type(
                options["exclude_edges"], "exclude_edges", as_numeric_array, context_inputs
            ),
            "batch_size": to_builtin(options["batch_size"]),
            "seed": convert_random_seed(generate_random_seed() if seed is None else seed),
            "device": _format_device(options["device"]),
            "rank": rank,
            "world_size": world_size,
            "lazy_relations": graph._relations is not None and graph._relations.is_lazy,
            "window": to_builtin(options["window"]),
        }
        context_inputs += [graph, seed_times]
        context = infer_context(context_inputs)
        if context.framework is NUMPY_CONTEXT.framework:
            # A mapped file is a NumPy array even in a program that uses another framework.
            context = infer_context([*targets.context_inputs, graph, *context_inputs])
        self._handle = context.call_function(
            targets.create_function,
            graph,
            targets.ids,
            convert_fanouts(fanouts),
            options,
            *targets.trailing_args,
        )
        description = call_function(_DESCRIBE_LOADER, self._handle)
        self._device: str = description["device"]
        self._batch_count: int = description["length"]
        for message in description["warnings"]:
            warnings.warn(message, stacklevel=4)
        if options["shuffle"] and not is_sharded_graph(graph):
            check_same_seed(to_builtin(seed), RankInfo(rank, world_size), len(self))
        if self.device != "cpu" and not context.framework.get_current_stream:
            # Skip frameworks without GPU arrays: NumPy features and torch seeds give torch batches.
            context = infer_context(
                value
                for value in context_inputs
                if infer_context((value,)).framework.get_current_stream
            )
        self._graph, self._context = graph, context.with_device(self.device)
        Loader.set_epoch(self, 0)
        #: The process that started the last epoch, or else created the loader.
        self._process_id = os.getpid()
        self._expand, self._subgraph_type = options["expand"], options["subgraph_type"]
        self._token = object()
        self._batch_class = PaddedBatch if options["static_shapes"] else LoadedBatch
        self._feature_names = list(options["features"])
        self._in_place_tables: dict[str, Any] = {}
        self._sharded_rows: Any = None
        if self._tables.sharded_tables:
            from .distributed._loader_rows import LoaderRows  # Deferred, because it imports torch.

            self._sharded_rows = LoaderRows(
                self._tables.sharded_tables, graph, self._context, options["static_shapes"]
            )
        #: On a sharded graph, the last epoch that was started. It must end before the next starts.
        self._sharded_epoch: Any = None
        if options["static_shapes"]:
            self._detach_in_place_tables()
        self._fixed_options = {name: options[name] for name in _FIXED_OPTION_NAMES}

    def __setattr__(self, name: str, value: Any) -> None:
        """Reject an assignment that would have no effect on the batches."""
        fixed_options = vars(self).get("_fixed_options", ())
        if name in fixed_options and value != fixed_options[name]:
            raise AttributeError(f"a loader's {name} cannot change; make a new loader")
        super().__setattr__(name, value)

    def _detach_in_place_tables(self) -> None:
        """Stop gathering the feature tables that a model can read in place."""
        features, edge_features, labels = self._tables.arguments
        gathered_tables: dict[str, Any] = {}
        for name, table in (features or {}).items():
            is_in_place = can_read_in_place(table, self._context)
            (self._in_place_tables if is_in_place else gathered_tables)[name] = table
        self._replace_tables(LoaderTables(gathered_tables, edge_features, labels))

    @property
    def device(self) -> str:
        """The device of the batches: "cpu" or "cuda:N"."""
        return self._device

    def __len__(self) -> int:
        """Count the batches of an epoch.

        Returns:
            The count, which is the same on every rank.
        """
        return self._batch_count

    def timings(self, *, reset: bool = False) -> Timings:
        """Report the time spent in each stage.

        Args:
            reset: Whether to set the counters to 0 after reading them.

        Returns:
            The totals since the loader was created or last reset.
        """
        description = call_function(_DESCRIBE_LOADER, self._handle, {"reset": reset})
        timings: Timings = description["timings"]
        if self._sharded_rows is not None:
            timings["waiting"] += self._sharded_rows.wait_seconds
            self._sharded_rows.wait_seconds *= not reset
        return timings

    def set_epoch(self, epoch: int, batch: int = 0) -> None:
        """Set where the next iteration starts, to repeat an epoch or to resume from a checkpoint.

        Args:
            epoch: The epoch. Together with `seed`, it determines every batch.
            batch: The index of the first batch to yield.

        Raises:
            BadTypeError: `epoch` or `batch` is not an integer.
        """
        self._next_epoch, self._first_batch_number = convert_position(epoch, batch)
        self._worker_passes = WorkerPassCounter()

    def _replace_tables(self, tables: LoaderTables) -> None:
        """Gather from `tables` for all later batches, including those of a running epoch."""
        self._handle = self._context.call_function(_WITH_TABLES, self._handle, tables.options)
        self._tables = tables

    def __iter__(self) -> Iterator[LoadedBatch]:
        """Start the next epoch. Leaving the loop early stops the background work.

        Returns:
            An iterator over the epoch's batches. It raises a background error at the position of
            the batch that failed, which ends the epoch.
        """
        if self._process_id != os.getpid():
            self._process_id = os.getpid()
            if pass_count := self._worker_passes.start_pass():
                self._next_epoch, self._first_batch_number = self._next_epoch + pass_count, 0
        epoch, first_batch_number = self._next_epoch, self._first_batch_number
        self._next_epoch, self._first_batch_number = epoch + 1, 0
        if self._sharded_rows is not None:
            return self._generate_sharded_batches(epoch, first_batch_number)
        return self._generate_batches(epoch, first_batch_number)

    def _start_epoch(self, epoch: int, sharded_rows: Any, batch_number: int) -> RunningEpoch:
        if self._tables.poll_changes():
            self._replace_tables(LoaderTables(*self._tables.arguments))
        while self._sharded_epoch is not None:
            if call_function(_EPOCH_FUNCTIONS.stop_epoch, self._sharded_epoch, POLL_OPTIONS):
                self._sharded_epoch = None
        context, tables, relations = self._context, self._tables, self._graph._relations
        options = {"epoch": epoch, "batch": batch_number}
        handle = context.call_function(_START_EPOCH, self._handle, options)
        if is_sharded_graph(self._graph):
            self._sharded_epoch = handle

        def poll_changes() -> bool:
            if tables is not self._tables or tables.poll_changes():
                return True
            if sharded_rows is not None:
                sharded_rows.wait_for_rows(handle, batch_number)
            return False

        def create_batch(result: Any) -> LoadedBatch:
            nonlocal batch_number
            batch = self._batch_class(result, context, relations, epoch, batch_number)
            batch.subgraph_type = self._subgraph_type
            if self._expand == "new":
                batch._record_new_expansion()
            tables.attach_gradients(batch)
            if isinstance(batch, PaddedBatch):
                batch._loader_token = self._token
            if self._in_place_tables:
                rows = dict.fromkeys(self._feature_names) | dict(batch.features)
                batch.features = InPlaceFeatures(self._in_place_tables, batch.nodes, rows)
            batch_number += 1
            return batch

        write_locks = tables.lock_writes(is_on_host=context.gpu_index is None)
        return RunningEpoch(context, handle, write_locks, poll_changes, create_batch)

    def _generate_sharded_batches(self, epoch: int, batch_number: int) -> Iterator[LoadedBatch]:
        sharded_rows = self._sharded_rows.start_epoch(range(batch_number, len(self)))
        # The exchange of rows stops first, since it reads the queue of the library's workers.
        with closing(self._generate_batches(epoch, batch_number, sharded_rows)) as batches:
            try:
                yield from map(sharded_rows.add_rows, batches)
            finally:
                sharded_rows.stop()

    def _generate_batches(
        self, epoch: int, batch_number: int, sharded_rows: Any = None
    ) -> Generator[LoadedBatch, None, None]:
        start_epoch = functools.partial(self._start_epoch, epoch, sharded_rows)
        batch_numbers = range(batch_number, len(self))
        end_number = yield from generate_batches(_EPOCH_FUNCTIONS, start_epoch, batch_numbers)
        if is_sharded_graph(self._graph) and end_number < len(self):
            raise ExecutionError(
                "a later iteration has ended this one; a loader on a ShardedGraph runs one epoch "
                "at a time"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        raise BadTypeError("a loader cannot be pickled; make one in each process")
