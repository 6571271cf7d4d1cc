"""The replacement for `torch_geometric.loader.LinkNeighborLoader`."""

from __future__ import annotations

import copy
import math
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
import torch_geometric.loader
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkLoader
from torch_geometric.sampler import BaseSampler, NegativeSampling
from typing_extensions import Unpack  # A dependency of torch. `typing` has it from Python 3.11.

from ..errors import BadValueError
from ..typing import ArrayLike, ByType, DeviceLike, Relation
from ._base_loader import BaseLoader
from ._inputs import convert_edge_index, convert_to_tensor, wrap_pyg_errors
from ._options import CompatibilityOptions, resolve_sampler, select_base_arguments
from ._plan import SamplingPlan
from ._sampler import (
    DataLike,
    NeighborSampler,
    NumNeighborsLike,
    SubgraphTypeLike,
    TemporalStrategy,
)

# `torch_geometric.loader.LinkNeighborLoader` may be assigned this module's class later.
_PygLinkNeighborLoader: Any = torch_geometric.loader.link_neighbor_loader.LinkNeighborLoader


def _resolve_negative_sampling(neg_sampling: Any, ratio: float | None) -> NegativeSampling | None:
    name, value = ("neg_sampling_ratio", ratio) if ratio else ("neg_sampling", neg_sampling)
    with wrap_pyg_errors(name, value):
        sampling = NegativeSampling("binary", ratio) if ratio else NegativeSampling.cast(value)
        if sampling and not math.isfinite(sampling.amount):
            raise ValueError("the amount must be finite")
    return sampling


def _resolve_links(data: Any, links: Any, sampler: NeighborSampler) -> tuple[Any, torch.Tensor]:
    """Return the relation that `edge_label_index` names, or None without types, and its pairs."""
    relation, topology = None, sampler._topology
    if topology.is_hetero:
        is_sequence = isinstance(links, (list, tuple)) and len(links) in (2, 3)
        names_only = isinstance(links, str) or (is_sequence and isinstance(links[-1], str))
        if not (names_only or (is_sequence and isinstance(links[0], (str, list, tuple)))):
            raise BadValueError(
                "`edge_label_index` must name a relation, alone or as (relation, pairs); "
                f"got {reprlib.repr(links)}"
            )
        relation, links = (links, None) if names_only else links
        relation = (relation,) if isinstance(relation, str) else tuple(relation)
        with wrap_pyg_errors("edge_label_index", relation):
            if isinstance(data, HeteroData):
                relation = data._to_canonical(*relation)
            if not isinstance(relation, tuple) or len(relation) != 3:
                raise ValueError("it must name one relation")
    if links is not None:
        return relation, convert_edge_index(links, "edge_label_index")
    if relation not in sampler.edge_types:
        raise BadValueError(
            f"`edge_label_index` names {relation!r}, which is not a relation of `data`; "
            "pass (relation, pairs)"
        )
    if sampler.sample_direction == "backward":
        return relation, topology.edge_indices[relation and relation[::-1]].flip(0)
    return relation, topology.edge_indices[relation]


def _convert_labels(
    edge_label: ArrayLike | None, link_count: int, negatives: NegativeSampling | None
) -> torch.Tensor | None:
    if edge_label is None:
        return None
    if negatives and negatives.is_triplet():
        raise BadValueError("'edge_label' needs to be undefined with triplet negatives")
    labels = convert_to_tensor(edge_label, "edge_label")
    if labels.shape[:1] != (link_count,):
        raise BadValueError(f"`edge_label` has shape {tuple(labels.shape)}, for {link_count} pairs")
    return labels if link_count else None


class LinkNeighborLoader(BaseLoader, _PygLinkNeighborLoader):  # type: ignore[misc]
    """Loads mini-batches around links. It is a subclass of PyG's `LinkNeighborLoader`.

    Unlike in PyG, the target links are excluded from their batch in both directions by default.
    docs/migrating.md lists the other differences.

    Args:
        data, num_neighbors: As in `NeighborSampler`.
        edge_label_index: The target links, of shape (2, links). None selects all edges. For a
            graph with types, a relation or `(relation, links)`. That relation need not have edges.
        edge_label: A label for each link. With binary negatives, whose label is 0, labels that
            start at 0 are incremented by 1, as in PyG.
        edge_label_time: An integer time for each link. It must be passed with `time_attr`.
        neg_sampling: A `NegativeSampling`, or its arguments. A negative keeps the source of a
            positive, unless binary negatives have a `src_weight`.
        neg_sampling_ratio: The number of binary negatives for each link. It takes precedence over
            `neg_sampling`.
        exclude: False keeps the target links in their batch, as PyG does. None means True, or the
            setting of `neighbor_sampler`.
        strict: Whether to reject negatives that are self-loops, edges of the graph or targets. None
            is as for `exclude`.
        reverse: Declares a relation's reverse, in addition to those detected from the edges.
        replace, subgraph_type, disjoint, temporal_strategy, time_attr: As in `NeighborLoader`.
        weight_attr, transform, transform_sampler_output, is_sorted: Likewise.
        filter_per_worker, neighbor_sampler, directed, batch_size, shuffle, sampler: Likewise.
        batch_sampler, drop_last, generator, device, seed, prefetch: Likewise.
        rank, world_size, distributed: Likewise.
        **options: The keys of `CompatibilityOptions`.

    Raises:
        BadValueError: An option is invalid, or batches of 64 or more links would each exclude over
            half of the graph's edges.
        BadTypeError: An argument is unknown, or has an invalid type or dtype.
        OutOfRangeError: A node ID is out of range.

    Example:
        >>> import torch
        >>> from graphfeed.pyg import LinkNeighborLoader
        >>> from torch_geometric.data import Data
        >>> data = Data(edge_index=torch.tensor([[1, 2, 3], [0, 0, 2]]), num_nodes=8)
        >>> loader = LinkNeighborLoader(data, [-1], batch_size=2, neg_sampling_ratio=1)
        >>> next(iter(loader)).edge_label.tolist()
        [1.0, 1.0, 0.0, 0.0]
    """

    _pyg_class = LinkLoader
    _sampler_method_name = "sample_from_edges"

    def __init__(
        self,
        data: DataLike,
        num_neighbors: NumNeighborsLike,
        edge_label_index: ArrayLike | Relation | tuple[Relation, ArrayLike | None] | None = None,
        edge_label: ArrayLike | None = None,
        edge_label_time: ArrayLike | None = None,
        replace: bool = False,
        subgraph_type: SubgraphTypeLike = "directional",
        disjoint: bool = False,
        temporal_strategy: TemporalStrategy = "uniform",
        neg_sampling: NegativeSampling | str | Mapping[str, object] | None = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Data | HeteroData], object] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: BaseSampler | None = None,
        directed: bool = True,
        *,
        exclude: bool | None = None,
        strict: bool | None = None,
        reverse: ByType[Relation | str] | None = None,
        batch_size: int = 1,
        shuffle: bool | None = False,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        drop_last: bool = False,
        generator: torch.Generator | None = None,
        device: DeviceLike | int | None = None,
        seed: int | None = None,
        prefetch: int | None = None,
        rank: int | None = None,
        world_size: int | None = 1,
        distributed: bool | None = None,
        **options: Unpack[CompatibilityOptions],
    ) -> None:
        arguments = dict(locals())
        if neighbor_sampler is None and (edge_label_time is None) != (time_attr is None):
            missing_name = "time_attr" if time_attr is None else "edge_label_time"
            raise BadValueError(
                f"'{missing_name}' is not set; pass `edge_label_time` and `time_attr` together"
            )
        negatives = _resolve_negative_sampling(neg_sampling, neg_sampling_ratio)
        link_sampler = resolve_sampler(arguments)
        if isinstance(link_sampler, NeighborSampler):
            relation, pairs = _resolve_links(data, edge_label_index, link_sampler)
            link_sampler = self._apply_link_options(link_sampler, arguments)
        elif exclude is not False:
            raise BadValueError(
                f"`neighbor_sampler` is a {type(link_sampler).__name__} that cannot exclude the "
                "target links; pass one of graphfeed.pyg, or exclude=False"
            )
        else:
            relation, pairs = torch_geometric.loader.utils.get_edge_label_index(
                data, edge_label_index
            )
        times = None
        if edge_label_time is not None:
            times = convert_to_tensor(edge_label_time, "edge_label_time")
        is_untyped_store = relation is None and not isinstance(data, Data)
        # PyG copies the links, which a plan does too, so it gets a placeholder of their shape.
        is_native = isinstance(link_sampler, NeighborSampler)
        links = torch.empty(pairs.shape, dtype=torch.uint8, device="cpu") if is_native else pairs
        LinkLoader.__init__(
            self,
            link_sampler=link_sampler,
            edge_label_index=(relation, links) if relation or is_untyped_store else links,
            edge_label=_convert_labels(edge_label, pairs.shape[1], negatives),
            edge_label_time=times,
            neg_sampling=negatives,
            **select_base_arguments(arguments, pairs.shape[1]),
        )
        if is_native:
            self.input_data.row, self.input_data.col = pairs
        self._finish_construction(arguments)

    @staticmethod
    def _apply_link_options(
        sampler: NeighborSampler, arguments: Mapping[str, Any]
    ) -> NeighborSampler:
        """Return `sampler`, or a copy of it with those of the loader's options that are given."""
        names = ("exclude", "strict", "reverse")
        changed = {name: arguments[name] for name in names if arguments[name] is not None}
        if changed:
            sampler = copy.copy(sampler)
            sampler.__dict__.update(changed)
        return sampler

    def _get_sampler(self) -> Any:
        return self.link_sampler

    def _list_plan_inputs(self) -> tuple[Any, ...]:
        return *super()._list_plan_inputs(), self.link_sampler._get_link_settings(self.neg_sampling)

    def _create_plan(self, options: dict[str, Any]) -> SamplingPlan:
        sampler, inputs = self.link_sampler, self.input_data
        rules = sampler._create_link_rules(inputs.input_type, inputs)
        plan: SamplingPlan = sampler._create_link_plan(inputs, self.neg_sampling, rules, options)
        return plan
