"""The loaders of graphfeed and its peers, with features."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from .. import data, loader_trials
from ..cases import Case
from ..trial import Trial

#: The share of a table that the GPU caches in the variant "cached".
CACHE_RATIO = 0.25


def load_seeds_and_features(case: Case) -> tuple[Any, Any]:
    torch.set_num_threads(case.thread_count or torch.get_num_threads())
    return torch.from_numpy(loader_trials.generate_seeds(case)), torch.from_numpy(
        loader_trials.generate_features(case.graph_name)
    )


def _create_edge_index(case: Case) -> Any:
    csc = data.load_graph(case.graph_name)
    edge_index = torch.empty(2, len(csc.indices), dtype=torch.int64)
    edge_index.numpy()[0], edge_index.numpy()[1] = data.to_edge_list(csc)
    return edge_index


def _create_graphfeed_loader(case: Case, graph: Any) -> Any:
    import graphfeed as gf

    seeds, x = load_seeds_and_features(case)
    if case.variant == "cached":
        x = gf.FeatureTable(x, int(x.nbytes * CACHE_RATIO), graph=graph)
    elif case.memory != "cpu":
        x = x.cuda() if case.memory == "cuda" else gf.pin(x)
    return gf.NodeLoader(graph, seeds, case.fanouts, batch_size=case.id_count, features={"x": x})


def prepare_graphfeed_loading(case: Case, graph: Any) -> Trial:
    loader = _create_graphfeed_loader(case, graph)
    return loader_trials.create_loading_trial(
        case,
        lambda: ((batch.nodes, batch.features["x"]) for batch in loader),
    )


def _get_worker_options(case: Case) -> dict[str, Any]:
    return {"num_workers": case.worker_count, "persistent_workers": case.worker_count > 0}


def create_pyg_loader(case: Case, loader_class: Any, seeds: Any, **attributes: Any) -> Any:
    """`loader_class` is the `NeighborLoader` of PyG or of graphfeed."""
    from torch_geometric.data import Data

    pyg_data, options = (
        Data(edge_index=_create_edge_index(case), **attributes),
        _get_worker_options(case),
    )
    if case.memory == "cuda" and loader_class.__module__.startswith("graphfeed"):
        pyg_data, options = pyg_data.to("cuda"), {}
    elif case.memory == "cuda":
        # PyG's workers sample on the host, and the main process gathers the features on the GPU.
        pyg_data, options["filter_per_worker"] = pyg_data.to("cuda", *attributes), False
    return loader_class(
        pyg_data,
        list(case.fanouts),
        seeds,
        batch_size=case.id_count,
        shuffle=True,
        is_sorted=True,
        **options,
    )


def prepare_pyg_loading(case: Case, loader_class: Any) -> Trial:
    seeds, x = load_seeds_and_features(case)
    loader = create_pyg_loader(case, loader_class, seeds, x=x)

    def iterate_epoch() -> Iterator[tuple[Any, Any]]:
        for batch in loader:
            if case.memory == "cuda" and not batch.edge_index.is_cuda:
                batch.edge_index = batch.edge_index.cuda()
            yield batch.n_id, batch.x

    return loader_trials.create_loading_trial(case, iterate_epoch)


def create_dgl_loader(case: Case, graph: Any, seeds: Any) -> Any:
    import dgl

    sampler = dgl.dataloading.NeighborSampler(case.fanouts[::-1], prefetch_node_feats=["x"])
    return dgl.dataloading.DataLoader(
        graph, seeds, sampler, batch_size=case.id_count, shuffle=True, **_get_worker_options(case)
    )


def prepare_dgl_loading(case: Case, graph: Any) -> Trial:
    seeds, graph.ndata["x"] = load_seeds_and_features(case)
    loader = create_dgl_loader(case, graph, seeds)
    return loader_trials.create_loading_trial(
        case, lambda: ((nodes, blocks[0].srcdata["x"]) for nodes, _, blocks in loader)
    )


def prepare_graphbolt_loading(case: Case, library: Any) -> Trial:
    seeds, x = load_seeds_and_features(case)
    graph = library.fused_csc_sampling_graph(
        *map(torch.from_numpy, data.load_graph(case.graph_name))
    )
    store = library.BasicFeatureStore({("node", None, "x"): library.TorchBasedFeature(x)})
    datapipe = library.ItemSampler(
        library.ItemSet(seeds.int(), names="seeds"), case.id_count, shuffle=True
    )
    loader = library.DataLoader(
        datapipe.sample_neighbor(graph, list(case.fanouts[::-1])).fetch_feature(store, ["x"]),
        num_workers=case.worker_count,
    )
    return loader_trials.create_loading_trial(
        case, lambda: ((batch.input_nodes, batch.node_features["x"]) for batch in loader)
    )
