"""The suites of a GPU machine, with the minimum speedup expected of each case.

Without the `papers` graph, they take under six minutes. The first suites need no WholeGraph,
whose allocator is compiled meanwhile.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from .cases import FANOUTS, SAMPLER_FANOUTS, Case, Comparison, list_exclusion_comparisons
from .cpu_suites import create_graph_selector

#: As in ogbn-products, whose training set has 196,615 nodes.
PRODUCTS_BATCH_COUNT = 192
HOST_THREAD_COUNT = 16
#: A `min_efficiency` with which the efficiency is reported, but has no target.
ANY_EFFICIENCY = 0


def _create_case(operation: str, graph_name: str, id_count: int = 1024, **fields: object) -> Case:
    case = Case(operation, "cuda", graph_name, id_count, FANOUTS[0])
    return replace(case, **fields)  # type: ignore[arg-type]


def _list_spmm_comparisons(graph_name: str, widths: Sequence[int]) -> Iterator[Comparison]:
    for width in widths:
        case = Case("spmm", "cuda", graph_name, feature_width=width, reduce="sum")
        yield Comparison(case, 1.5 if graph_name == "hop" else 1)
        if graph_name == "hop":
            yield Comparison(replace(case, operation="spmm_backward", reduce="mean"), 3)


def _list_repeated_spmm_comparisons(graph_name: str, widths: Sequence[int]) -> Iterator[Comparison]:
    for width in widths:
        case = Case(
            "spmm", "cuda", graph_name, feature_width=width, reduce="sum", variant="repeated"
        )
        yield Comparison(case, 2 if graph_name == "products" else 1)


def _list_uniform_baseline_comparisons(
    graph_name: str, samplers: Sequence[str]
) -> Iterator[Comparison]:
    """No GPU peer has these samplers. The baseline samples as many edges uniformly."""
    for sampler in samplers:
        for id_count in (1024, 8192):
            case = _create_case(
                "sample", graph_name, id_count, fanouts=SAMPLER_FANOUTS[sampler], variant=sampler
            )
            baseline = replace(case, fanouts=FANOUTS[0], variant="", edge_count_reference=case)
            yield Comparison(case, None if sampler == "labor" else 1 / 1.5, baseline=baseline)


def _list_overlap_comparisons() -> Iterator[Comparison]:
    for variant in ("", "captured"):
        for id_count in (1024, 4096):
            baseline = _create_case("train", "products", id_count, memory="pinned", variant=variant)
            case = replace(baseline, operation="train_overlapped")
            yield Comparison(case, 1.25 if variant or id_count > 1024 else 1, baseline=baseline)


def _list_uniform_sampling_comparisons(graph_name: str) -> Iterator[Comparison]:
    yield Comparison(_create_case("sample", graph_name), min_speedup=10, min_speedup_from_c=10)
    if graph_name in ("arxiv", "products", "papers"):
        yield Comparison(
            _create_case("sample", graph_name, 8192), 4 if graph_name == "papers" else 7
        )


def _list_extreme_sampling_comparisons() -> Iterator[Comparison]:
    requests = [(1, (10,)), (1, FANOUTS[0]), (1024, (1, 1, 1)), (1024, (500,)), (256, (-1, -1))]
    for id_count, fanouts in requests:
        yield Comparison(_create_case("sample", "products", id_count, fanouts=fanouts), 1)
    yield Comparison(_create_case("sample", "hub", fanouts=(10, 10)), 1)


def _list_loader_comparisons() -> Iterator[Comparison]:
    case = _create_case("load", "products", batch_count=PRODUCTS_BATCH_COUNT, row_bytes=400)
    yield Comparison(case, 4)
    case = replace(case, batch_count=60)
    yield Comparison(replace(case, memory="pinned"), min_efficiency=0.9)
    yield Comparison(replace(case, memory="pinned", variant="cached"), 2)
    pyg_case = replace(case, variant="PyG", worker_count=HOST_THREAD_COUNT - 1)
    yield Comparison(pyg_case, 4, peer_names=["PyG's loader"])


def _list_row_copy_comparisons(
    operation: str,
    memory: str,
    row_byte_counts: Sequence[int],
    min_efficiency: float,
    variant: str = "",
) -> Iterator[Comparison]:
    for row_bytes in row_byte_counts:
        case = Case(operation, memory, row_bytes=row_bytes, variant=variant)
        yield Comparison(case, 1, min_efficiency=min_efficiency)


def list_gpu_suites(
    graphs: Sequence[str], data_directory: Path | None
) -> dict[str, list[Comparison]]:
    """Return the comparisons of each suite, by name. Real graphs need `data_directory`."""
    select_graphs = create_graph_selector(graphs, data_directory)
    sampled_graphs = select_graphs("github", "arxiv", "reddit", "products", "papers")
    spmm_widths = {
        "pubmed": (64,),
        "facebook_pages": (64,),
        "github": (64, 256),
        "hop": (100, 256),
        "unclustered": (100,),
        "reddit": (128,),
        "products": (32, 100, 256),
    }
    samplers = {
        "arxiv": ("labor", "temporal", "recent", "typed"),
        "unclustered": ("typed",),
        "reddit": ("labor", "temporal", "recent"),
    }
    # The batch count and the model of each epoch.
    epochs = {
        "github": [(36, ""), (36, "GAT")],
        "products": [(PRODUCTS_BATCH_COUNT, ""), (24, "GAT")],
    }
    host_loader = Case("sample_epoch", "cpu", "products", 1024, FANOUTS[0], HOST_THREAD_COUNT)
    return {
        "gpu-spmm": [
            comparison
            for name, widths in spmm_widths.items()
            for graph_name in select_graphs(name)
            for comparison in _list_spmm_comparisons(graph_name, widths)
        ],
        "gpu-spmm-repeated": [
            comparison
            for graph_name in select_graphs("unclustered", "reddit", "products")
            for comparison in _list_repeated_spmm_comparisons(graph_name, spmm_widths[graph_name])
        ],
        "gpu-samplers": [
            comparison
            for name, graph_samplers in samplers.items()
            for graph_name in select_graphs(name)
            for comparison in _list_uniform_baseline_comparisons(graph_name, graph_samplers)
        ],
        "gpu-exclude": list(list_exclusion_comparisons("cuda", sampled_graphs, None)),
        "gpu-overlap": list(_list_overlap_comparisons()),
        "gpu-arrays": [
            *(
                Comparison(
                    Case("filter", "cuda", id_count=id_count), min_speedup=2, min_speedup_from_c=2
                )
                for id_count in (2048, 200_000)
            ),
            *(
                Comparison(Case(operation, "cuda", graph_name, id_count))
                for graph_name in select_graphs("products")
                for operation, id_count in (("negatives", 8192), ("subgraph", 20_000))
            ),
            Comparison(Case("create", "cuda", id_count=233_333, variant="NodeLoader"), max_ms=0.2),
            Comparison(Case("create", "cuda", id_count=233_333, variant="LinkLoader"), max_ms=1.4),
            Comparison(Case("create", "cuda", variant="FeatureTable"), max_ms=2.4),
            Comparison(Case("call", "cuda")),
        ],
        "gpu-epoch": [
            Comparison(_create_case("epoch", graph_name, batch_count=count, variant=model), 4)
            for name, graph_epochs in epochs.items()
            for graph_name in select_graphs(name)
            for count, model in graph_epochs
        ],
        "gpu-sample": [
            comparison
            for graph_name in sampled_graphs
            for comparison in _list_uniform_sampling_comparisons(graph_name)
        ],
        "gpu-sample-epoch": [
            Comparison(_create_case("sample_epoch", graph_name, batch_count=128), 15)
            for graph_name in select_graphs("arxiv", "reddit", "products", "papers")
        ],
        "gpu-load": list(_list_loader_comparisons()),
        "gpu-pinned": [
            Comparison(_create_case("sample", graph_name, memory="pinned"), 2)
            for graph_name in select_graphs("arxiv", "reddit", "products", "papers")
        ],
        "gpu-weighted": [
            Comparison(_create_case("sample", graph_name, variant="weighted"), 4)
            for graph_name in select_graphs("github", "arxiv", "products")
        ],
        "gpu-extreme": list(_list_extreme_sampling_comparisons()),
        "gpu-host-peers": [
            Comparison(
                _create_case("sample", name, fanouts=SAMPLER_FANOUTS[sampler], variant=sampler),
                peer_names=["pyg-lib on the host"],
            )
            for name in select_graphs("arxiv")
            for sampler in ("temporal", "recent", "typed")
        ],
        "gpu-host-threads": [
            Comparison(
                replace(host_loader, batch_count=PRODUCTS_BATCH_COUNT),
                12,
                baseline=replace(host_loader, batch_count=16, thread_count=1),
            )
        ],
        "gpu-gather": [
            *_list_row_copy_comparisons("gather", "pinned", [16, 128], ANY_EFFICIENCY),
            *_list_row_copy_comparisons("gather", "pinned", [400, 512, 2408], 0.9),
            *_list_row_copy_comparisons("gather", "pageable", [400], ANY_EFFICIENCY),
            *_list_row_copy_comparisons("gather", "cuda", [400], 0.8),
            *_list_row_copy_comparisons("gather", "pinned", [400], 0.5, "concurrent"),
            *(
                Comparison(
                    Case("gather", "pinned", name, row_bytes=512), 1, min_efficiency=ANY_EFFICIENCY
                )
                for name in select_graphs("papers")
            ),
        ],
        "gpu-scatter": [
            *_list_row_copy_comparisons("scatter", "pinned", [260, 400, 2408], 0.8),
            *_list_row_copy_comparisons("scatter", "pinned", [512], 0.92),
        ],
    }
