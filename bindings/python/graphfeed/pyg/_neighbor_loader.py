"""The replacement for `torch_geometric.loader.NeighborLoader`."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch_geometric.loader
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import NodeLoader
from torch_geometric.sampler import BaseSampler
from typing_extensions import Unpack  # A dependency of torch. `typing` has it from Python 3.11.

from ..errors import BadValueError
from ..typing import ArrayLike, DeviceLike
from ._base_loader import BaseLoader
from ._inputs import convert_input_nodes, convert_to_tensor
from ._node_plan import check_node_type
from ._options import CompatibilityOptions, resolve_sampler, select_base_arguments
from ._plan import SamplingPlan
from ._sampler import (
    DataLike,
    NeighborSampler,
    NumNeighborsLike,
    SubgraphTypeLike,
    TemporalStrategy,
)
from ._topology import Topology

# `torch_geometric.loader.NeighborLoader` may be assigned this module's class later.
_PygNeighborLoader: Any = torch_geometric.loader.neighbor_loader.NeighborLoader


def _resolve_input_nodes(input_nodes: Any, topology: Topology) -> tuple[str | None, torch.Tensor]:
    """Return the node type that `input_nodes` names, or None without types, and its IDs or mask."""
    node_type = None
    if topology.is_hetero:
        pair = (input_nodes, None) if isinstance(input_nodes, str) else input_nodes
        if not (isinstance(pair, (list, tuple)) and len(pair) == 2 and isinstance(pair[0], str)):
            raise BadValueError(
                "`input_nodes` must name a node type, alone or as (type, nodes); "
                f"got {reprlib.repr(input_nodes)}"
            )
        node_type, input_nodes = pair
    check_node_type(node_type, topology)
    return node_type, convert_input_nodes(input_nodes, topology.node_counts[node_type])


class NeighborLoader(BaseLoader, _PygNeighborLoader):  # type: ignore[misc]
    """Loads mini-batches around nodes. It is a subclass of PyG's `NeighborLoader`.

    The graph is built once, and the attributes of `data` are read for each batch.
    docs/migrating.md lists the differences from PyG.

    Args:
        data, num_neighbors, replace, subgraph_type, disjoint: As in `NeighborSampler`.
        temporal_strategy, time_attr, weight_attr, is_sorted, directed: Likewise.
        input_nodes: Seed IDs, which may repeat, or a boolean mask. None selects all nodes. For a
            graph with types, a node type or `(node type, nodes)`.
        input_time: A time for each seed. By default, it is the seed's `time_attr`.
        transform: A function that is applied to each batch.
        transform_sampler_output: A function that is applied to each sample, before `filter_fn`.
        filter_per_worker: Whether worker processes, if there are any, also run `filter_fn`.
        neighbor_sampler: A sampler to use, whose options then replace those of this call.
        batch_size: The number of targets in a batch.
        shuffle: Whether each epoch visits the targets in a new random order.
        sampler, batch_sampler: Yield the indices of the targets, or of each batch, as in
            `DataLoader`.
        drop_last: Whether to drop a last batch that is smaller than `batch_size`.
        generator: The source of each epoch's random seed, if `seed` is None. By default, torch's
            global generator.
        device: The device of the batches. By default, it is the GPU that holds an attribute of
            `data`, or else the CPU. For a GPU, host attributes are pinned in place.
        seed: The random seed. With `world_size` above 1, None means 0.
        prefetch: The number of batches to prepare ahead. None means 3, or 2 on a CPU with at most
            two threads, where a third batch would only take memory.
        rank, world_size, distributed: As in `graphfeed.NodeLoader`, but the targets are not
            partitioned by default.
        **options: The keys of `CompatibilityOptions`.

    Raises:
        BadValueError: An option is invalid.
        BadTypeError: An argument is unknown, or has an invalid type or dtype.
        OutOfRangeError: A node ID is out of range.

    Example:
        >>> import torch
        >>> from graphfeed.pyg import NeighborLoader
        >>> from torch_geometric.data import Data
        >>> data = Data(x=torch.zeros(4, 8), edge_index=torch.tensor([[1, 2, 3], [0, 0, 2]]))
        >>> [batch.n_id.tolist() for batch in NeighborLoader(data, [-1], input_nodes=[0, 2])]
        [[0, 1, 2], [2, 3]]
    """

    _pyg_class = NodeLoader
    _sampler_method_name = "sample_from_nodes"

    def __init__(
        self,
        data: DataLike,
        num_neighbors: NumNeighborsLike,
        input_nodes: ArrayLike | str | tuple[str, ArrayLike | None] | None = None,
        input_time: ArrayLike | None = None,
        replace: bool = False,
        subgraph_type: SubgraphTypeLike = "directional",
        disjoint: bool = False,
        temporal_strategy: TemporalStrategy = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Data | HeteroData], object] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: BaseSampler | None = None,
        directed: bool = True,
        *,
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
        node_sampler = resolve_sampler(arguments)
        seeds: Any = input_nodes
        if isinstance(node_sampler, NeighborSampler):
            node_type, nodes = _resolve_input_nodes(input_nodes, node_sampler._topology)
            seeds = nodes if node_type is None else (node_type, nodes)
        else:
            _, nodes, _ = torch_geometric.loader.utils.get_input_nodes(data, input_nodes)
        target_count = int(nodes.sum()) if nodes.dtype == torch.bool else len(nodes)
        NodeLoader.__init__(
            self,
            node_sampler=node_sampler,
            input_nodes=seeds,
            input_time=None if input_time is None else convert_to_tensor(input_time, "input_time"),
            **select_base_arguments(arguments, target_count),
        )
        self._finish_construction(arguments)

    def _get_sampler(self) -> Any:
        return self.node_sampler

    def _create_plan(self, options: dict[str, Any]) -> SamplingPlan:
        plan: SamplingPlan = self.node_sampler._create_node_plan(self.input_data, options)
        return plan
