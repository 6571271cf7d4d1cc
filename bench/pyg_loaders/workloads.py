"""The graphs and the loader options of each workload."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import ImbalancedSampler

from .. import data as bench_data
from ..workloads import GRAPH_SHAPES

#: Those of PyG's datasets of the same graphs. The other real graphs have no features of their own.
_FEATURE_WIDTHS = {
    "cora": 1433,
    "citeseer": 3703,
    "pubmed": 500,
    "github": 128,
    "facebook_pages": 128,
}
_DEFAULT_FEATURE_WIDTH = 128


class Workload(NamedTuple):
    #: A generated graph, or the stem of an .npz file. A suffix such as ":51" selects a variant.
    graph: str
    label: str
    batch_size: int
    fanouts: list[int]
    #: Returns the remaining options of the loader for the graph.
    create_options: Callable[[Any], dict[str, Any]] = lambda data: {}

    @property
    def name(self) -> str:
        return f"{self.graph}, {self.label}, batch {self.batch_size}"

    @property
    def is_link_loader(self) -> bool:
        return self.label.startswith("links")


def _generate_features(node_count: int, width: int) -> torch.Tensor:
    return torch.arange(node_count).float()[:, None].repeat(1, width)


def _split_by_relation(edge_index: torch.Tensor, relations: torch.Tensor, x: Any) -> HeteroData:
    data = HeteroData(node={"x": x})
    groups = edge_index[:, relations.argsort(stable=True)].split(relations.bincount().tolist(), 1)
    for index, edges in enumerate(groups):
        data["node", f"r{index}", "node"].edge_index = edges.contiguous()
    return data


def _generate_shop() -> HeteroData:
    """Return a relational database: events with times, which refer to customers and products."""
    data, event_count = HeteroData(), 1_000_000
    data["event"].x = _generate_features(event_count, 16)
    data["event"].time = torch.arange(event_count)
    for name, node_count in [("customer", 100_000), ("product", 20_000)]:
        data[name].x = _generate_features(node_count, 32)
        owners = (torch.rand(event_count) ** 2 * node_count).long()
        data["event", "of", name].edge_index = torch.stack([torch.arange(event_count), owners])
        data[name, "rev_of", "event"].edge_index = torch.stack([owners, torch.arange(event_count)])
    return data


def _generate_graph(name: str, variant: str, device: str) -> Data | HeteroData:
    csc = bench_data.load_graph(name)
    degrees = torch.from_numpy(np.diff(csc.indptr)).to(device)
    neighbors = torch.from_numpy(csc.indices).to(device)
    # Like PyG's datasets, the edges are sorted by source.
    edge_index = torch.stack([torch.repeat_interleave(degrees), neighbors.long()])
    node_count, edge_count = len(degrees), len(neighbors)
    x = _generate_features(node_count, GRAPH_SHAPES[name].feature_width)
    if variant.isdigit():
        return _split_by_relation(edge_index, torch.randint(int(variant), (edge_count,)), x)
    data = Data(x=x, y=(torch.rand(node_count) ** 4 * 40).long(), edge_index=edge_index)
    if variant == "attributes":
        for index in range(20):
            data[f"column_{index}"] = _generate_features(node_count, 1 + index % 4)
        for index in range(5):
            data[f"edge_column_{index}"] = _generate_features(edge_count, 1 + index % 4)
    elif variant == "timed":
        data.edge_time = torch.randint(10**6, (edge_count,))
    elif variant == "weighted":
        data.edge_weight = torch.rand(edge_count) + 0.01
    return data


def _read_graph(path: Path, variant: str) -> Data | HeteroData:
    with np.load(path) as file:
        arrays = {name: torch.from_numpy(file[name]) for name in file}
    edge_index, node_count = torch.stack([arrays["src"], arrays["dst"]]).long(), arrays["num_nodes"]
    if path.stem in ("github", "facebook_pages"):
        edge_index = torch.cat([edge_index, edge_index.flip(0)], 1)
    x = _generate_features(int(node_count), _FEATURE_WIDTHS.get(path.stem, _DEFAULT_FEATURE_WIDTH))
    if variant:
        return _split_by_relation(edge_index, arrays["edge_type"].long(), x)
    edge_weight = arrays["weights"].float() if "weights" in arrays else None
    return Data(
        x=x,
        y=arrays.get("labels"),
        edge_index=edge_index,
        edge_time=arrays.get("timestamps"),
        edge_weight=edge_weight,
    )


@functools.lru_cache(maxsize=1)
def load_data(graph: str, data_directory: Path | None, device: str) -> Data | HeteroData | None:
    """Return the graph of a workload, or None if it is a file that `data_directory` lacks."""
    torch.manual_seed(0)
    name, _, variant = graph.partition(":")
    if name == "shop":
        return _generate_shop().to(device)
    if name in GRAPH_SHAPES:
        return _generate_graph(name, variant, device).to(device)
    path = data_directory and data_directory / f"{name}.npz"
    return _read_graph(path, variant).to(device) if path and path.exists() else None


def _use_options(**options: Any) -> Callable[[Any], dict[str, Any]]:
    return lambda data: options


def _create_node_time_options(data: Data, strategy: str = "uniform") -> dict[str, Any]:
    times = data.edge_time[torch.randint(data.num_edges, (data.num_nodes,))]
    return {"time_attr": "edge_time", "input_time": times, "temporal_strategy": strategy}


def _create_link_time_options(data: Data) -> dict[str, Any]:
    return {"time_attr": "edge_time", "edge_label_time": data.edge_time, "neg_sampling_ratio": 1}


def _create_link_subset_options(data: Data) -> dict[str, Any]:
    return {"edge_label_index": data.edge_index[:, ::100], "neg_sampling_ratio": 1}


def _create_typed_link_options(data: HeteroData) -> dict[str, Any]:
    relation = max(data.edge_types, key=lambda relation: data[relation].num_edges)
    return {"edge_label_index": relation, "neg_sampling_ratio": 1}


def _create_shop_options(data: HeteroData, **options: Any) -> dict[str, Any]:
    times = torch.randint(data["event"].num_nodes, (data["customer"].num_nodes,))
    return {"input_nodes": "customer", "input_time": times, "time_attr": "time", **options}


def _create_imbalanced_options(data: Data) -> dict[str, Any]:
    return {"sampler": ImbalancedSampler(data.y.cpu()), "shuffle": False}


def list_workloads() -> list[Workload]:
    two, three = [10, 10], [10, 10, 10]
    binary, typed = _use_options(neg_sampling_ratio=1), _use_options(input_nodes="node")
    triplet = _use_options(neg_sampling={"mode": "triplet", "amount": 4})
    weighted = _use_options(weight_attr="edge_weight")
    recent = functools.partial(_create_node_time_options, strategy="last")
    mirrored_shop = functools.partial(_create_shop_options, subgraph_type="bidirectional")
    rows: list[tuple[str, str, list[int], list[int], Callable[[Any], dict[str, Any]]]] = [
        ("arxiv", "nodes", [1, 16, 128, 1024, 8192], two, _use_options()),
        ("arxiv", "nodes, three hops", [1024], three, _use_options()),
        ("arxiv", "nodes, all neighbors", [1024], [-1], _use_options()),
        ("arxiv", "nodes, disjoint", [16, 1024], two, _use_options(disjoint=True)),
        ("arxiv", "nodes, bidirectional", [1024], two, _use_options(subgraph_type="bidirectional")),
        ("arxiv", "nodes, ImbalancedSampler", [16, 1024], two, _create_imbalanced_options),
        ("arxiv", "links", [1, 16, 1024, 8192], two, binary),
        ("arxiv", "links, triplets", [256], two, triplet),
        ("arxiv:attributes", "nodes", [1, 1024], two, _use_options()),
        ("arxiv:timed", "nodes", [1, 1024], two, _create_node_time_options),
        ("arxiv:timed", "nodes, most recent", [1024], two, recent),
        ("arxiv:weighted", "nodes", [1, 1024], two, weighted),
        ("arxiv:1000", "nodes", [1, 128], [2, 2], typed),
        ("shop", "nodes", [16, 512], [32, 16], _create_shop_options),
        ("shop", "nodes, bidirectional", [512], [32, 16], mirrored_shop),
        ("cora", "nodes", [1, 128, 1024], two, _use_options()),
        ("citeseer", "nodes", [128], two, _use_options()),
        ("pubmed", "nodes", [4, 1024], two, _use_options()),
        ("pubmed", "links", [128], two, binary),
        ("github", "nodes", [1024], two, _use_options()),
        ("github", "links", [16, 1024], two, binary),
        ("facebook_pages", "nodes", [256], three, _use_options()),
        ("enron", "links", [200], [10], _create_link_time_options),
        ("us_airports", "nodes", [64], two, weighted),
        ("codex_m:51", "nodes", [1, 128, 1024], two, typed),
        ("codex_m:51", "links", [16, 1024], two, _create_typed_link_options),
        ("openflights:568", "nodes", [64], [5, 5], typed),
        ("products", "nodes", [1024], three, _use_options()),
        ("products", "links", [1024], two, _create_link_subset_options),
    ]
    return [
        Workload(graph, label, batch_size, fanouts, create_options)
        for graph, label, batch_sizes, fanouts, create_options in rows
        for batch_size in batch_sizes
    ]
