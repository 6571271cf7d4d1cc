"""The CPU suites, with the minimum speedup expected of each case.

Together they take under ten minutes on two cores. Cases of one graph are adjacent, because each
backend keeps only the latest graph.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from .cases import (
    FANOUTS,
    SAMPLER_FANOUTS,
    Case,
    Comparison,
    create_tenfold_batch_comparison,
    list_exclusion_comparisons,
)
from .data import SYMMETRIC_SUFFIX

#: By name: the file of each real graph in the data directory, as `data.load_graph` takes it.
REAL_GRAPH_FILES = {
    "cora": "cora.npz",
    "pubmed": "pubmed.npz",
    "facebook_pages": f"facebook_pages.npz{SYMMETRIC_SUFFIX}",
    "github": f"github.npz{SYMMETRIC_SUFFIX}",
}
THREAD_COUNT = 2


def _create_case(operation: str, graph_name: str, id_count: int = 1024) -> Case:
    fanouts = FANOUTS[0] if operation in ("epoch", "load", "sample") else ()
    return Case(operation, "cpu", graph_name, id_count, fanouts, THREAD_COUNT)


def _list_uniform_sampling_comparisons(graph_name: str) -> Iterator[Comparison]:
    case = _create_case("sample", graph_name)
    yield Comparison(replace(case, id_count=32), 3)
    yield Comparison(replace(case, thread_count=1), 4)
    yield Comparison(case, 4)
    yield Comparison(replace(case, variant="new"), 4)


def _list_sampler_comparisons(graph_name: str, samplers: Sequence[str]) -> Iterator[Comparison]:
    case = _create_case("sample", graph_name)
    for sampler in samplers:
        yield Comparison(replace(case, fanouts=SAMPLER_FANOUTS[sampler], variant=sampler), 4)


def _list_extreme_sampling_comparisons() -> Iterator[Comparison]:
    case = _create_case("sample", "products")
    for variant in ("", "torch"):
        yield Comparison(replace(case, id_count=1, fanouts=(10,), variant=variant), 2)
    yield Comparison(replace(case, id_count=1), 1)
    for fanouts in [(10,), (1, 1, 1), (500,)]:
        yield Comparison(replace(case, fanouts=fanouts), 1)
    yield Comparison(replace(case, graph_name="hub", fanouts=(10, 10)), 1)


def _list_spmm_comparisons(
    graph_name: str, widths: Sequence[int], is_large: bool
) -> Iterator[Comparison]:
    """A call on a large graph takes seconds, so it has one thread count and fewer peers."""
    peer_names = ("libxsmm", "embedding_bag") if is_large else None
    case = replace(_create_case("spmm", graph_name, 0), reduce="sum")
    for width in widths:
        for thread_count in (THREAD_COUNT,) if is_large else (1, THREAD_COUNT):
            yield Comparison(
                replace(case, feature_width=width, thread_count=thread_count),
                1,
                peer_names=peer_names,
            )
    if Path(graph_name).stem in ("github", "hop"):
        for reduce in ("mean", "max"):
            yield Comparison(replace(case, feature_width=widths[1], reduce=reduce), 1)


def create_graph_selector(
    graphs: Sequence[str], data_directory: Path | None
) -> Callable[..., list[str]]:
    """Return a function from names to the arguments of `data.load_graph`, without absent graphs."""
    available = {name: name for name in [*graphs, "hop"]}
    if data_directory:
        available |= {name: str(data_directory / file) for name, file in REAL_GRAPH_FILES.items()}
    return lambda *names: [available[name] for name in names if name in available]


def list_cpu_suites(
    graphs: Sequence[str], data_directory: Path | None
) -> dict[str, list[Comparison]]:
    """Return the comparisons of each suite, by name. Real graphs need `data_directory`."""
    select_graphs = create_graph_selector(graphs, data_directory)
    gather = Case("gather", "cpu", thread_count=THREAD_COUNT, row_bytes=400)
    spmm_widths = dict.fromkeys(REAL_GRAPH_FILES, (16, 64)) | {
        "hop": (32, 100),
        "arxiv": (32, 128),
        "unclustered": (100,),
        "reddit": (64,),
        "products": (32,),
    }
    return {
        "cpu-epoch": [
            *(
                Comparison(_create_case("epoch", graph_name), 2)
                for graph_name in select_graphs("facebook_pages", "products")
            ),
            *(
                Comparison(replace(_create_case("epoch", graph_name, 256), variant="GAT"), 2)
                for graph_name in select_graphs("pubmed")
            ),
        ],
        "cpu-load": [
            Comparison(replace(_create_case("load", graph_name), variant=variant), 3)
            for graph_name in select_graphs("github", "products")
            for variant in ("", "PyG")
        ],
        "cpu-sample": [
            comparison
            for graph_name in select_graphs("cora", "github", "arxiv", "products")
            for comparison in _list_uniform_sampling_comparisons(graph_name)
        ],
        "cpu-extreme": list(_list_extreme_sampling_comparisons()),
        "cpu-samplers": [
            comparison
            for graph_name in select_graphs("github", "arxiv")
            for comparison in _list_sampler_comparisons(graph_name, list(SAMPLER_FANOUTS))
        ],
        "cpu-negatives": [
            Comparison(_create_case("negatives", graph_name, 8192), 1)
            for graph_name in select_graphs("github", "arxiv", "products")
        ],
        "cpu-subgraph": [
            Comparison(replace(_create_case("subgraph", graph_name, 20_000), thread_count=1), 4)
            for graph_name in select_graphs("github", "arxiv", "reddit", "products")
        ],
        "cpu-exclude": list(
            list_exclusion_comparisons(
                "cpu", select_graphs("github", "arxiv", "reddit", "products"), 1
            )
        ),
        "cpu-spmm": [
            comparison
            for name, widths in spmm_widths.items()
            for graph_name in select_graphs(name)
            for comparison in _list_spmm_comparisons(graph_name, widths, len(widths) == 1)
        ],
        "cpu-arrays": [
            *(
                Comparison(Case("filter", "cpu", id_count=id_count, thread_count=THREAD_COUNT), 8)
                for id_count in (2048, 200_000)
            ),
            Comparison(gather, 1),
            Comparison(replace(gather, variant="reused"), 1),
            Comparison(_create_case("build", "unclustered", 0), 2),
            Comparison(Case("call", "cpu")),
        ],
        "cpu-scaling": [create_tenfold_batch_comparison("cpu", THREAD_COUNT)],
    }
