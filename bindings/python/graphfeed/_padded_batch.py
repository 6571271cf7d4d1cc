"""The batches of a loader with `static_shapes=True`."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from ._arrays import is_torch_tensor
from ._batch_tree import TableReference, register_container
from ._frameworks import NUMPY_CONTEXT, ArrayContext, infer_context
from ._loaded_batch import LoadedBatch
from ._native import lookup_function
from .aggregation import PaddedAdjacency
from .errors import BadValueError
from .samples import RelationByKey
from .typing import Array

_FETCH_PADDED_EDGE_IDS = lookup_function("loader._CAPI_FetchPaddedEdgeIds")

#: The attributes of a batch that are Python values and differ between batches.
_HOST_ATTRIBUTES = ("epoch", "number", "padding", "added_nodes", "target_count", "_edge_counts")


def can_read_in_place(table: Any, context: ArrayContext) -> bool:
    """Return whether `graphfeed.nn` can read `table` for batches of `context`, without a gather."""
    return bool(
        is_torch_tensor(table)
        and infer_context((table,)) == context
        and table.is_floating_point()
        and table.is_contiguous()
    )


class InPlaceFeatures(MutableMapping[str, Any]):
    """The `features` of a padded batch. The rows of a torch table are gathered on first access."""

    #: The version counter of a table when a model last read it in place, outside a backward pass.
    _read_version: int | None = None

    def __init__(self, tables: Mapping[str, Any], nodes: Any, rows: Mapping[str, Any]) -> None:
        """`rows` has every feature in order, with None for those of `tables`."""
        #: The tables whose rows are not gathered yet.
        self.tables = dict(tables)
        self._nodes, self._rows = nodes, dict(rows)

    def _read_table(self, name: str) -> Any:
        """Return the table that a model reads in place. A checkpoint's recomputation checks it."""
        torch, table = sys.modules["torch"], self.tables[name]
        if torch.compiler.is_compiling() or table.is_inference():
            return table
        if torch._C._current_graph_task_id() == -1:
            self._read_version = table._version
        elif self._read_version not in (None, table._version):
            raise BadValueError(
                f"features[{name!r}] was written after the forward pass that a checkpoint repeats; "
                f"write it after backward, or read batch.features[{name!r}] before that pass"
            )
        return table

    def __getitem__(self, name: str) -> Any:
        if name in self.tables:
            # Deferred, because they import torch.
            from torch import enable_grad, inference_mode

            from ._torch_operations import gather

            # The rows are kept, so a read under `no_grad` must not remove their gradient.
            with inference_mode(False), enable_grad():
                # Autograd cannot save a tensor that was created in inference mode.
                nodes = self._nodes.clone() if self._nodes.is_inference() else self._nodes
                self[name] = gather(self.tables[name], nodes)
        return self._rows[name]

    def __setitem__(self, name: str, rows: Any) -> None:
        self.tables.pop(name, None)
        self._rows[name] = rows

    def __delitem__(self, name: str) -> None:
        self.tables.pop(name, None)
        del self._rows[name]

    def __contains__(self, name: object) -> bool:
        return name in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def _flatten(self) -> dict[str, Any]:
        tables = {name: TableReference(table) for name, table in self.tables.items()}
        return {"tables": tables, "_nodes": self._nodes, "_rows": self._rows}


class PaddedHop(PaddedAdjacency):
    """One hop of a `PaddedBatch`. It has the attributes and the operations of a `Hop`.

    Attributes:
        indptr: `num_dst + 1` offsets. Padded rows are empty, and `indptr[-1]` is the edge count.
        indices: The local ID of each edge's source. The operations ignore those after
            `indptr[-1]`.
        dst_mask: True for each row that the unpadded hop has.
        num_src, num_dst: The capacities for sources and destinations.
    """

    _is_partial = False

    def __init__(self, result: dict[str, Any], context: ArrayContext) -> None:
        self.indptr: Array = result["indptr"]
        self.indices: Array = result["indices"]
        self.dst_mask: Array = result["dst_mask"]
        self.num_src: int = result["num_src"]
        self.num_dst: int = result["num_dst"]
        self._context, self._global_source_count = context, result["global_source_count"]
        #: The library's unpadded edges, until `_fetch_edge_ids` replaces them with its result.
        self._edges: Any = result["edges"]

    def _fetch_edge_ids(self) -> dict[str, Array]:
        if self._edges is None:
            raise BadValueError(
                "a hop's edge IDs are not available in a captured or compiled step; pass per-edge "
                "values in the loader's edge_features"
            )
        if not isinstance(self._edges, dict):
            arguments = self._edges, len(self.indices)
            self._edges = self._context.call_function(_FETCH_PADDED_EDGE_IDS, *arguments)
        return dict(self._edges)

    @property
    def csc_positions(self) -> Array:
        """The position of each edge in the graph's `indices`. Padding repeats the last one."""
        return self._fetch_edge_ids()["csc_positions"]

    @property
    def original_edge_ids(self) -> Array:
        """The original ID of each edge, read on first use. Padding repeats the last one."""
        return self._fetch_edge_ids()["original_edge_ids"]

    def _flatten(self) -> dict[str, Any]:
        return {**vars(self), "_edges": None}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_edges": self._fetch_edge_ids(), "_context": NUMPY_CONTEXT}

    def __repr__(self) -> str:
        return f"PaddedHop(num_src={self.num_src}, num_dst={self.num_dst})"


class PaddedBatch(LoadedBatch):
    """A `LoadedBatch` whose arrays are padded at the end, to the same shapes in every batch.

    The shapes change only if a batch overflows the loader's capacities, which then grow. Padded
    IDs repeat the array's last ID, and padded rows of `features` are those of that ID. Padded
    `labels` that are class indices, one signed integer for each target, are -100, which torch's
    `cross_entropy` ignores. Every other loss needs `seed_mask`.
    The batch is a JAX pytree.

    Attributes:
        node_mask: True for each of `nodes` that is not padding.
        seed_mask: True for each target that is not padding.
        target_count: The number of those targets.
        hops: A `PaddedHop` for each fanout.
    """

    def __init__(
        self,
        result: dict[str, Any],
        context: ArrayContext,
        relations: RelationByKey,
        epoch: int,
        number: int,
    ) -> None:
        self.nodes, self.tree = result["nodes"], result["tree"]
        self.seed_index = result["seed_index"]
        self.hops = [
            PaddedHop(hop, context)
            if relations is None
            else {relations[key]: PaddedHop(edges, context) for key, edges in hop.items()}
            for hop in result["hops"]
        ]
        #: By hop, the number of edges that are not padding, or a dict of them by relation.
        self._edge_counts: list[Any] = [
            hop["unpadded_edge_count"]
            if relations is None
            else {relations[key]: edges["unpadded_edge_count"] for key, edges in hop.items()}
            for hop in result["hops"]
        ]
        self._pending_fetch = None
        self._set_loader_fields(result, context, relations, epoch, number)
        self.node_mask = result["node_mask"]
        self.seed_mask = result["seed_mask"]
        self.target_count: int = result["target_count"]
        #: The allocation that holds every array except the tables' rows.
        self._buffer: Array | None = result["buffer"]
        #: The same object for all batches of one loader.
        self._loader_token: object = None
        #: Whether `seed_index[i]` differs from `i` for some seed of a `NodeLoader` on a `Graph`.
        self._has_repeated_seeds: bool = (
            relations is None and self.src is None and self.added_nodes[0] != self.target_count
        )
        register_container(PaddedBatch, PaddedHop, InPlaceFeatures)

    def start_fetch(self, *, original_edge_ids: bool = False) -> None:
        """Do nothing, because a loader's batch is complete.

        Args:
            original_edge_ids: As in `Batch.start_fetch`.
        """

    def _flatten(self) -> dict[str, Any]:
        attributes = {**vars(self), "_buffer": None, "_loader_token": None}
        for name in _HOST_ATTRIBUTES:
            attributes.pop(name, None)
        return attributes

    def __getattr__(self, name: str) -> Any:
        if name in _HOST_ATTRIBUTES:
            raise AttributeError(
                f"batch.{name} is a Python value that differs between batches, so a captured or "
                "compiled step and a JAX copy lack it; read it from the loader's batch, or use "
                "batch.seed_mask"
            )
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_buffer": None, "_loader_token": None}
