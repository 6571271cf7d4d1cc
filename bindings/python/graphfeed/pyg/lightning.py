"""Replacements for the data modules of `torch_geometric.data.lightning`. They need Lightning."""

from __future__ import annotations

import inspect
from typing import Any

from torch.utils.data import DataLoader
from torch_geometric.data import lightning
from torch_geometric.sampler import BaseSampler

from ._link_neighbor_loader import LinkNeighborLoader
from ._neighbor_loader import NeighborLoader
from ._sampler import DataLike, NeighborSampler

__all__ = ["LightningLinkData", "LightningNodeData"]

_PygNodeData: Any = lightning.LightningNodeData
_PygLinkData: Any = lightning.LightningLinkData


def _move_options_to_sampler(
    pyg_class: Any, sampler_name: str, arguments: tuple[Any, ...], options: dict[str, Any]
) -> dict[str, Any]:
    """Return the arguments of `pyg_class` by name, with a `NeighborSampler` for its options."""
    signature = inspect.signature(pyg_class)
    named = dict(signature.bind(*arguments, **options).arguments)
    named |= named.pop("kwargs", {})
    is_sampled = named.get("loader", "neighbor") in ("neighbor", "link_neighbor")
    if is_sampled and named.get(sampler_name) is None:
        names = inspect.signature(NeighborSampler).parameters.keys() & named.keys() - {"data"}
        sampler_options = {name: named.pop(name) for name in names}
        named[sampler_name] = NeighborSampler(named["data"], **sampler_options)
    return named


class LightningNodeData(_PygNodeData):  # type: ignore[misc]
    """PyG's `LightningNodeData`, whose loaders are `NeighborLoader`s that share one graph.

    Args:
        data: The graph.
        *arguments: The positional arguments of PyG's class.
        **options: The keyword arguments of PyG's class, `NeighborSampler` and `NeighborLoader`.
    """

    def __init__(self, data: DataLike, *arguments: Any, **options: Any) -> None:
        super().__init__(
            **_move_options_to_sampler(_PygNodeData, "node_sampler", (data, *arguments), options)
        )

    def dataloader(
        self,
        input_nodes: Any,
        input_time: Any = None,
        input_id: Any = None,
        node_sampler: BaseSampler | None = None,
        **options: Any,
    ) -> DataLoader[Any]:
        """Create the loader of one split.

        Args:
            input_nodes, input_time, input_id: The split's targets, as in `NeighborLoader`.
            node_sampler: The sampler of the split.
            **options: Further arguments of `NeighborLoader`.

        Returns:
            A `NeighborLoader`, or PyG's loader for full batches or another sampler.
        """
        loader: DataLoader[Any]
        if not isinstance(node_sampler, NeighborSampler):
            loader = super().dataloader(input_nodes, input_time, input_id, node_sampler, **options)
            return loader
        options |= {"input_id": input_id, "neighbor_sampler": node_sampler}
        fanouts = node_sampler.num_neighbors
        return NeighborLoader(self.data, fanouts, input_nodes, input_time, **options)


class LightningLinkData(_PygLinkData):  # type: ignore[misc]
    """PyG's `LightningLinkData`, whose loaders are `LinkNeighborLoader`s that share one graph.

    Args:
        data: The graph.
        *arguments: The positional arguments of PyG's class.
        **options: The keyword arguments of PyG's class, `NeighborSampler` and `LinkNeighborLoader`.
    """

    def __init__(self, data: DataLike, *arguments: Any, **options: Any) -> None:
        super().__init__(
            **_move_options_to_sampler(_PygLinkData, "link_sampler", (data, *arguments), options)
        )

    def dataloader(
        self,
        input_edges: Any,
        input_labels: Any = None,
        input_time: Any = None,
        input_id: Any = None,
        link_sampler: BaseSampler | None = None,
        **options: Any,
    ) -> DataLoader[Any]:
        """Create the loader of one split.

        Args:
            input_edges, input_labels, input_time, input_id: The split's `edge_label_index`,
                `edge_label`, `edge_label_time` and `input_id`.
            link_sampler: The sampler of the split.
            **options: Further arguments of `LinkNeighborLoader`.

        Returns:
            A `LinkNeighborLoader`, or PyG's loader for full batches or another sampler.
        """
        targets = input_edges, input_labels, input_time
        loader: DataLoader[Any]
        if not isinstance(link_sampler, NeighborSampler):
            loader = super().dataloader(*targets, input_id, link_sampler, **options)
            return loader
        options |= {"input_id": input_id, "neighbor_sampler": link_sampler}
        return LinkNeighborLoader(self.data, link_sampler.num_neighbors, *targets, **options)
