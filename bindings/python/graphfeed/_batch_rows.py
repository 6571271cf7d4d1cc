"""Locates a table's rows in a loader's batch, and the indices at which they are gathered."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from ._arguments import encode_type_key

#: The loader parameter that holds a table, and the batch attribute that holds its rows.
TableParameter = Literal["features", "edge_features", "labels"]


class TableKey(NamedTuple):
    """Identifies a table among a loader's arguments, and its rows in a batch."""

    parameter: TableParameter
    #: The key in `features` or `edge_features`. Empty for `labels`.
    name: str = ""
    #: The encoded node type or relation, or None if the table is not in a dict by type.
    type_key: str | None = None


def _find_batch_key(values_by_type: Mapping[Any, Any], type_key: str | None) -> Any:
    """Return the key of `values_by_type` that matches `type_key`, in full or by relation name."""
    keys = list(values_by_type)
    matches = [key for key in keys if type_key is None or encode_type_key(key) == type_key]
    return (matches or [key for key in keys if key[1] == type_key])[0]


def _select_type(value: Any, type_key: str | None) -> Any:
    return value[_find_batch_key(value, type_key)] if isinstance(value, dict) else value


def _get_label_indices(batch: Any) -> Any:
    """Return the row of the label table for each target of `batch`."""
    from ._torch_tensors import as_torch_index  # Deferred, because it imports torch.

    is_link_batch = batch.src is not None
    if is_link_batch:
        return batch.input_id
    nodes, seed_index = batch.nodes, batch.seed_index
    if isinstance(seed_index, dict):
        ((node_type, seed_index),) = seed_index.items()
        nodes = nodes[node_type]
    return as_torch_index(nodes)[as_torch_index(seed_index)]


def list_row_indices(table_key: TableKey, batch: Any) -> list[Any]:
    """Return the table's index for each entry of `list_row_slots`."""
    parameter, _, type_key = table_key
    if parameter == "labels":
        return [_get_label_indices(batch)]
    if parameter == "features":
        return [_select_type(batch.nodes, type_key)]
    if batch.edge_ids is not None:
        return [_select_type(batch.edge_ids, type_key)]
    return [_select_type(hop, type_key).original_edge_ids for hop in batch.hops]


def count_unpadded_rows(table_key: TableKey, batch: Any) -> list[int]:
    """Count the rows that are not padding, for each entry of `list_row_slots` of a padded batch."""
    parameter, _, type_key = table_key
    if parameter == "labels":
        return [batch.target_count]
    if parameter == "features":
        return [sum(_select_type(batch.added_nodes, type_key))]
    counts = [_select_type(counts, type_key) for counts in batch._edge_counts]
    return counts if batch.edge_ids is None else [sum(counts)]


def list_row_slots(table_key: TableKey, batch: Any) -> list[tuple[Any, Any]]:
    """Return a `(container, key)` for each array of `batch` that has rows of the table."""
    parameter, name, type_key = table_key
    slots: list[tuple[Any, Any]]
    if parameter == "labels":
        slots = [(vars(batch), "labels")]
    elif parameter == "features" or batch.edge_ids is not None:
        slots = [(getattr(batch, parameter), name)]
    else:
        slots = [(batch.edge_features[name], index) for index in range(len(batch.hops))]
    return [
        (container[key], _find_batch_key(container[key], type_key))
        if isinstance(container[key], dict)
        else (container, key)
        for container, key in slots
    ]
