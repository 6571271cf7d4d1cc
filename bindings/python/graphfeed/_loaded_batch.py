"""The batch that a loader yields."""

from __future__ import annotations

from collections.abc import MutableMapping
from typing import Any

from ._frameworks import ArrayContext
from ._lazy_relations import wrap_by_relation
from .samples import Batch, RelationByKey
from .typing import Array


def _decode_relation_keys(value: Any, relations: RelationByKey, context: ArrayContext) -> Any:
    """Key a dict by relation, or each in a list by hop, with tuples instead of encoded keys."""
    if isinstance(value, list):
        return [_decode_relation_keys(item, relations, context) for item in value]
    if relations is None or value is None:
        return value
    return wrap_by_relation(value, relations, context)


class LoadedBatch(Batch):
    """A `Batch` from a loader, with its targets and their gathered rows.

    A target is a seed of a `NodeLoader`, or a pair of a `LinkLoader`. An attribute that does not
    apply to the loader is None.

    Attributes:
        features: By name, the table's rows for `nodes`.
        edge_features: By name and then by hop, the table's rows for the hop's edges. With
            `edge_list`, the hops are concatenated into one array.
        labels: The label of each target.
        input_id: The index of each target in the loader's `seeds` or `pairs`.
        src, dst: The local IDs of each pair's endpoints.
        negatives: The local IDs of the negative destinations, of shape (pairs, negatives).
        edge_index: With `edge_list`, the edges of all hops as int64 local IDs, of shape (2, edges).
        edge_ids: With `edge_list`, the original IDs of those edges.
        added_nodes: How many of `nodes` the seeds added, and then each hop.
        epoch, number: The epoch, and the batch's index in it. `set_epoch(epoch, number + 1)`
            resumes after this batch.
        padding: How many of the last targets are duplicates that equalize the ranks' batch counts.
            Exclude them from metrics.
        node_mask, seed_mask: With `static_shapes`, as in `PaddedBatch`.
    """

    node_mask: Any = None
    seed_mask: Any = None

    def __init__(
        self,
        result: dict[str, Any],
        context: ArrayContext,
        relations: RelationByKey,
        epoch: int,
        number: int,
    ) -> None:
        super().__init__(result, context, relations)
        self._set_loader_fields(result, context, relations, epoch, number)

    def _set_loader_fields(
        self,
        result: dict[str, Any],
        context: ArrayContext,
        relations: RelationByKey,
        epoch: int,
        number: int,
    ) -> None:
        self.epoch, self.number = epoch, number
        self.input_id: Array = result["input_id"]
        self.padding: int = result["padding"]
        self.added_nodes: Any = result["added_nodes"]
        self.labels: Array = result["labels"]
        self.features: MutableMapping[str, Array] = result["features"]
        self.src: Array = result["src"]
        self.dst: Array = result["dst"]
        self.negatives: Array = result["negatives"]
        self.edge_features: dict[str, Any] = {
            name: _decode_relation_keys(rows, relations, context)
            for name, rows in result["edge_features"].items()
        }
        self.edge_index: Array = _decode_relation_keys(result["edge_index"], relations, context)
        self.edge_ids: Array = _decode_relation_keys(result["edge_ids"], relations, context)

    def _format_fields(self) -> list[str]:
        tables = {"features": self.features, "edge_features": self.edge_features}
        return [
            f"targets={len(self.input_id)}",
            *super()._format_fields(),
            *(f"{parameter}={list(rows)}" for parameter, rows in tables.items() if rows),
        ]
