"""The `SamplingPlan` for links, with their negatives and the exclusion of their edges."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch_geometric.sampler import (
    EdgeSamplerInput,
    HeteroSamplerOutput,
    NegativeSampling,
    SamplerOutput,
)

from .._arguments import encode_type_key
from .._native import lookup_function
from ..errors import BadValueError, Error
from ._build_memory import suspend_host_cache
from ._inputs import TensorState, convert_times, convert_to_tensor, is_overridden, rename_parameters
from ._overlapping_relations import OverlappingRelations
from ._plan import SamplingPlan, SamplingSetup, TargetField, get_array_context, select_rows
from ._topology import Topology

_CREATE_LINK_LOADER = lookup_function("loader._CAPI_CreateLinkLoader")
_SAMPLE_LINKS = lookup_function("loader.coo._CAPI_SampleLinks")
_PYG_NAMES = {
    "pairs": "edge_label_index",
    "seed_times": "edge_label_time",
    "fanouts": "num_neighbors",
}


class LinkRules(NamedTuple):
    """The options that keep a batch from revealing its labels."""

    exclude: bool
    strict: bool
    #: The relations that hold copies of the links. Empty unless `exclude` is set.
    overlapping: OverlappingRelations


def get_negative_settings(negatives: NegativeSampling | None) -> tuple[Any, ...]:
    """Return a value that changes with each assignment to `negatives`, or write to its weights."""
    if negatives is None:
        return ()
    sources, destinations = negatives.src_weight, negatives.dst_weight
    if sources is None and destinations is None:
        return negatives.mode, negatives.amount
    return negatives.mode, negatives.amount, TensorState(sources), TensorState(destinations)


def _reject_custom_negatives(negatives: NegativeSampling | None) -> None:
    if negatives is not None and is_overridden(negatives, "sample", NegativeSampling):
        raise BadValueError(
            f"`neg_sampling` is a {type(negatives).__name__} that overrides `sample`, which "
            "graphfeed does not call; give it `dst_weight`, or add the negatives to "
            "`edge_label_index` with the label 0"
        )


def _move_arrays(device: torch.device, *arrays: torch.Tensor | None) -> list[torch.Tensor | None]:
    return [None if array is None else array.to(device) for array in arrays]


class LinkPlan(SamplingPlan):
    """Samples around the links of an `EdgeSamplerInput`. `options` are those of the loader."""

    def __init__(
        self,
        topology: Topology,
        setup: SamplingSetup,
        inputs: EdgeSamplerInput,
        negatives: NegativeSampling | None,
        rules: LinkRules,
        options: dict[str, Any],
    ) -> None:
        relation, device = inputs.input_type, topology.device
        _reject_custom_negatives(negatives)
        self._to_inclusive_cutoff = topology.to_inclusive_cutoff
        reverses, parallels = rules.overlapping
        # An exclusive time cutoff hides each target edge, and keeps the earlier edges of its pair.
        self._excludes_by_time = excludes_by_time = bool(
            rules.exclude and topology.edge_times.keys() & {relation, *reverses, *parallels}
        )
        if (inputs.time is None) == topology.has_times:
            raise BadValueError("pass `edge_label_time` and `time_attr` together")
        times = {} if inputs.time is None else self._convert_times(inputs.time)
        self._negative_ratio = float(negatives.amount) if negatives else 0.0
        self._is_triplet = bool(negatives and negatives.is_triplet())
        link_options = {
            "negatives": math.ceil(self._negative_ratio),
            "strict": rules.strict,
            "exclude": None if excludes_by_time else rules.exclude,
            "allow_fallback": True,
            "other_reverses": [encode_type_key(key) for key in reverses if key != relation],
            "parallel_relations": list(map(encode_type_key, parallels)),
            "link_times": times.get("link_times"),
        }
        link_layout: dict[str, Any] = {
            "negative_ratio": self._negative_ratio,
            "triplet": self._is_triplet,
        }
        # A triplet has no negative source for `src_weight` to apply to.
        for name in ("dst_weight",) if self._is_triplet else ("src_weight", "dst_weight"):
            if (weights := getattr(negatives, name, None)) is not None:
                link_layout[name] = convert_to_tensor(weights, name).detach().cpu()
        pairs = [inputs.row.numpy(force=True), inputs.col.numpy(force=True)]
        # The library reads the labels only to identify negative pairs, which have no target edge.
        labels = inputs.label.detach() if excludes_by_time and inputs.label is not None else None
        link_count = len(pairs[0]) if device.type == "cpu" else 0
        with rename_parameters(_PYG_NAMES), suspend_host_cache(link_count):
            loader = get_array_context(device).call_function(
                _CREATE_LINK_LOADER,
                setup.graph,
                pairs if relation is None else {encode_type_key(relation): pairs},
                setup.fanouts,
                setup.options | options | {"seed_times": times.get("seed_times"), "labels": labels},
                link_options,
            )
            super().__init__(setup, device, loader, link_layout)
            if labels is not None:
                self.coo_loader = self.attach_tables({})
        self._input_id, self._labels = _move_arrays(device, inputs.input_id, inputs.label)
        # A copy, so that a batch reports the times at which it was sampled.
        self._times = None if inputs.time is None else inputs.time.to(device, copy=True)
        self._binary_labels = torch.empty(0)
        self.array_count = setup.layout.first_link_array + 2
        self.metadata_length = 5 if self._is_triplet else 4
        self.target_fields = self._list_target_fields(relation)

    def _list_target_fields(self, relation: Any) -> list[TargetField]:
        has_times = self._times is not None
        if not self._is_triplet:
            has_labels = self._labels is not None or self._negative_ratio > 0
            return [
                TargetField(relation, "input_id", 0),
                TargetField(relation, "edge_label_index", 1),
                TargetField(relation, "edge_label", 2 if has_labels else None),
                TargetField(relation, "edge_label_time", 3 if has_times else None),
            ]
        source_type, destination_type = relation[::2] if relation else (None, None)
        return [
            TargetField(relation, "input_id", 0),
            TargetField(source_type, "src_index", 1),
            TargetField(destination_type, "dst_pos_index", 2),
            TargetField(destination_type, "dst_neg_index", 3),
            TargetField(source_type, "seed_time", 4 if has_times else None),
            TargetField(destination_type, "seed_time", 4 if has_times else None),
            TargetField(relation, "edge_label_index", None),
            TargetField(relation, "edge_label_time", None),
        ]

    def _convert_times(self, times: torch.Tensor) -> dict[str, Any]:
        """Return the library's `link_times` and `seed_times`."""
        link_times = convert_times(times, "edge_label_time").numpy()
        cutoffs = link_times if self._excludes_by_time else self._to_inclusive_cutoff(link_times)
        return {"link_times": link_times, "seed_times": cutoffs}

    def _append_negative_labels(
        self, labels: torch.Tensor | None, link_count: int, pair_count: int
    ) -> torch.Tensor:
        """Return `labels`, or else 1 for each link, and then 0 for each negative."""
        if labels is not None:
            zeros = labels.new_zeros((pair_count - link_count, *labels.shape[1:]))
            return torch.cat([labels, zeros])
        labels = self._binary_labels
        if labels.shape[0] != pair_count:
            labels = torch.zeros(pair_count, device=self.device)
            labels[:link_count] = 1
            self._binary_labels = labels
        return labels.clone()

    def _format_metadata(
        self, input_id: Any, local_ids: torch.Tensor, labels: torch.Tensor | None, times: Any
    ) -> tuple[Any, ...]:
        if self._is_triplet:
            negatives = local_ids[2] if self._negative_ratio == 1 else local_ids[2:].T.contiguous()
            return input_id, local_ids[0], local_ids[1], negatives, times
        if self._negative_ratio:
            labels = self._append_negative_labels(labels, input_id.shape[0], local_ids.shape[1])
        return input_id, local_ids, labels, times

    def create_metadata(self, indices: torch.Tensor, *link_arrays: torch.Tensor) -> tuple[Any, ...]:
        local_ids, pair_links = link_arrays
        return self._format_metadata(
            indices if self._input_id is None else select_rows(self._input_id, indices),
            local_ids,
            select_rows(self._labels, indices),
            select_rows(self._times, indices if self._is_triplet else pair_links),
        )

    def sample_links(
        self, inputs: EdgeSamplerInput, epoch: int
    ) -> SamplerOutput | HeteroSamplerOutput | None:
        """Sample around other links of the plan's relation. Return None if they need a new plan."""
        pairs = [inputs.row.numpy(force=True), inputs.col.numpy(force=True)]
        arguments = [self.coo_loader, pairs, epoch]
        input_id, labels, times = inputs.input_id, inputs.label, inputs.time
        if times is not None:
            options = {"inferred_exclusion": self._excludes_by_time}
            arguments.append(options | self._convert_times(times))
        try:
            result = self.call_sampler(_SAMPLE_LINKS, *arguments)
        except Error:
            with rename_parameters(_PYG_NAMES):
                raise
        if result is None:
            return None
        if self.device.type != "cpu":
            input_id, labels, times = _move_arrays(self.device, input_id, labels, times)
        arrays, convert_array = result[0], self.convert_array
        if input_id is None:
            input_id = convert_array(arrays[0])
        if times is not None and not self._is_triplet:
            times = select_rows(times, convert_array(arrays[-1]))
        metadata = self._format_metadata(input_id, convert_array(arrays[-2]), labels, times)
        return self.layout.create_sampler_output(result, convert_array, metadata)
