"""Finds the relations of a `HeteroData` that hold, or receive, copies of another's edges."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch_geometric.sampler import EdgeSamplerInput

from ..errors import BadTypeError, BadValueError
from ..filter import Filter
from ..typing import Relation


def _encode_pairs(src: torch.Tensor, dst: torch.Tensor) -> torch.Tensor:
    """Pack each pair into one int64 key."""
    return src.long() << 32 | dst.long()


def _has_majority_overlap(keys: torch.Tensor, key_set: Filter, other_keys: torch.Tensor) -> bool:
    """Return whether over half of either key list is in the other. `key_set` contains `keys`."""
    shared_keys = other_keys[key_set.find_included_indices(other_keys).to(other_keys.device)]
    if 2 * len(shared_keys) > len(other_keys):
        return True
    if not len(shared_keys):
        return False
    return 2 * len(Filter(shared_keys).find_included_indices(keys)) > len(keys)


def _resolve_relation(key: Any, relations: list[Relation]) -> Relation:
    matches = [relation for relation in relations if key in (relation, relation[1])]
    if len(matches) != 1:
        raise BadValueError(f"`reverse` names {key!r}, which is not one relation of `data`")
    return matches[0]


def _list_declared_reverses(
    relation: Relation, relations: list[Relation], declared: Mapping[Any, Any] | None
) -> list[Relation]:
    if not isinstance(declared, (Mapping, type(None))):
        raise BadTypeError(f"`reverse` must be a dict of relations, got {type(declared).__name__}")
    pairs = [
        [_resolve_relation(key, relations) for key in pair] for pair in (declared or {}).items()
    ]
    return [pair[1 - pair.index(relation)] for pair in pairs if relation in pair]


class OverlappingRelations(NamedTuple):
    """The relations that would leak a target relation's links."""

    #: Those that hold the links reversed, the declared ones first.
    reverses: list[Relation]
    #: The other relations that hold the links in their own direction.
    parallels: list[Relation]


def _list_target_pairs(targets: EdgeSamplerInput | None) -> list[Any]:
    """Return all targets, and also the positive ones, whose overlap many negatives would hide."""
    if targets is None:
        return []
    pair_lists = [(targets.row, targets.col)]
    if targets.label is not None and targets.label.numel():
        is_positive = targets.label.reshape(len(targets.label), -1).float().gt(0).any(1)
        if not is_positive.all():
            pair_lists.append(tuple(ids[is_positive.to(ids.device)] for ids in pair_lists[0]))
    return pair_lists


def find_overlapping_relations(
    relation: Relation,
    targets: EdgeSamplerInput | None,
    edge_indices: Mapping[Relation, torch.Tensor],
    declared: Mapping[Any, Any] | None,
) -> OverlappingRelations:
    """Return the relations that overlap `relation` or `targets`, in either direction.

    A relation overlaps a list of pairs if over half of its edges are in the list, or over half of
    the list is among its edges. Both are tested because a split that removes edges from only one
    relation makes it a subset of the other. If `targets` are unknown and `relation` has no edges,
    every relation between the same node types counts.
    """
    reverses = _list_declared_reverses(relation, list({*edge_indices, relation}), declared)
    pair_lists = [
        pairs
        for pairs in (*_list_target_pairs(targets), edge_indices.get(relation))
        if pairs is not None and len(pairs[0])
    ]

    @functools.cache
    def build_key_sets() -> list[tuple[torch.Tensor, Filter]]:
        key_lists = [_encode_pairs(*pairs) for pairs in pair_lists]
        return [(keys, Filter(keys)) for keys in key_lists]

    def overlaps(src: torch.Tensor, dst: torch.Tensor) -> bool:
        keys = _encode_pairs(src, dst)
        key_sets = build_key_sets()
        return not key_sets or any(_has_majority_overlap(*key_set, keys) for key_set in key_sets)

    parallels = []
    for other, (src, dst) in edge_indices.items():
        if other == relation:
            continue
        if other[::-2] == relation[::2] and other not in reverses and overlaps(dst, src):
            reverses.append(other)
        if other[::2] == relation[::2] and overlaps(src, dst):
            parallels.append(other)
    if relation[0] == relation[2] and not reverses:
        # Within one node type, the relation itself may hold both directions.
        reverses.insert(0, relation)
    return OverlappingRelations(reverses, parallels)


def find_mirror_relations(relations: list[Relation]) -> dict[Relation, Relation | None]:
    """Return, by PyG's rule, the relation whose edges each one receives reversed in a bidirectional
    subgraph, or None for one that stays directed.
    """
    by_node_types = defaultdict(list)
    for relation in relations:
        by_node_types[relation[::2]].append(relation)
    mirrors: dict[Relation, Relation | None] = dict.fromkeys(relations)
    for relation in relations:
        source_type, name, destination_type = relation
        named_reverse = destination_type, f"rev_{name}", source_type
        if name.startswith("rev_"):
            continue
        if named_reverse in mirrors:
            mirrors[relation], mirrors[named_reverse] = named_reverse, relation
        elif source_type == destination_type:
            mirrors[relation] = relation
        elif len(candidates := by_node_types[destination_type, source_type]) == 1:
            mirrors[relation] = candidates[0]
    return mirrors
