"""The parameters of a benchmark case, and the comparisons that both devices have."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

FANOUTS = [(10, 10, 10), (15, 10, 5)]

#: The fanouts of each non-uniform sampler. A typed graph has two relations into each node type.
SAMPLER_FANOUTS = dict.fromkeys(["weighted", "labor", "temporal", "recent"], FANOUTS[0]) | {
    "typed": (5, 5, 5)
}

#: The operations that a case's name mentions after its graph.
OPERATION_LABELS = {
    "build": "from_edges",
    "negatives": "negatives",
    "subgraph": "subgraph",
    "spmm_backward": "with backward",
}


@dataclass(frozen=True)
class Case:
    """The parameters of one measurement."""

    #: Selects the backend method `prepare_<operation>`: "sample", "filter", "gather" and so on.
    operation: str
    #: Where the graph or table is: "cpu", "cuda", "pinned", or "pageable" (a host table with a GPU
    #: index). All but "cpu" run on the GPU.
    memory: str
    #: An argument of `data.load_graph`.
    graph_name: str = ""
    #: The number of seeds, or of IDs in a filter.
    id_count: int = 0
    fanouts: tuple[int, ...] = ()
    thread_count: int | None = None
    uses_int64: bool = False
    #: If nonzero, the seeds are the endpoints of this many node pairs.
    pair_count: int = 0
    exclude_pairs: bool = False
    row_bytes: int = 0
    #: "cached" (a FeatureTable), "reused" (output buffer), "concurrent" (with matrix products),
    #: "repeated" (calls on one `Graph`), "PyG" (`graphfeed.pyg.NeighborLoader`), "new"
    #: (`expand="new"`), "torch" (tensors in place of NumPy arrays), "GAT", "captured"
    #: (`capture_step`), a class to create, or a key of `SAMPLER_FANOUTS`.
    variant: str = ""
    #: The number of float32 features per node in an SpMM.
    feature_width: int = 0
    reduce: str = ""
    #: If set, `id_count` is adjusted until this case samples as many edges as that one.
    edge_count_reference: Case | None = None
    #: The worker processes of a peer's loader.
    worker_count: int = 0
    #: If nonzero, the batches of an epoch, which is then timed as a whole.
    batch_count: int = 0

    @property
    def has_setup(self) -> bool:
        """Whether the time and memory of building the graph, its indexes and a loader are shown."""
        return self.operation == "epoch" or (
            self.memory == "cpu" and self.operation in ("load", "negatives")
        )

    def __str__(self) -> str:
        parts = [
            Path(self.graph_name).stem or self.operation,
            OPERATION_LABELS.get(self.operation, ""),
            self.memory * (self.operation in ("gather", "load") and self.memory != "cpu"),
        ]
        parts += [
            f"{self.id_count:,}" if self.id_count else "",
            str(list(self.fanouts) or ""),
            "int64" * self.uses_int64,
        ]
        parts += [
            f"{self.pair_count:,} pairs" if self.pair_count else "",
            f"{self.thread_count}T" if self.thread_count else "",
        ]
        parts += [f"{self.row_bytes} B" if self.row_bytes else "", self.variant]
        parts += [f"x {self.feature_width}" if self.feature_width else "", self.reduce]
        parts += [
            f"({self.batch_count} steps)" * (self.operation == "epoch" and self.batch_count > 0)
        ]
        return " ".join(filter(None, parts))


@dataclass(frozen=True)
class Comparison:
    """A case, what its time is compared with, and the expected result."""

    case: Case
    #: The minimum ratio of the fastest peer's time to graphfeed's, from Python and from C.
    min_speedup: float | None = None
    min_speedup_from_c: float | None = None
    #: The maximum time from Python, for a case without a peer.
    max_ms: float | None = None
    #: If set, the comparison is with graphfeed on this case instead of with the peers.
    baseline: Case | None = None
    #: The minimum fraction of the hardware limit: a contiguous copy, or matrix products alone.
    min_efficiency: float | None = None
    #: Replaces the peers of `case.operation`. It is empty if they do different work.
    peer_names: Sequence[str] | None = None


def create_tenfold_batch_comparison(memory: str, thread_count: int | None) -> Comparison:
    baseline = Case("sample", memory, "products", 1024, FANOUTS[0], thread_count)
    return Comparison(replace(baseline, id_count=10_240), 0.1, baseline=baseline)


def list_exclusion_comparisons(
    memory: str, graphs: Sequence[str], thread_count: int | None
) -> Iterator[Comparison]:
    for graph_name in graphs:
        baseline = Case("sample", memory, graph_name, 0, FANOUTS[0], thread_count, pair_count=2048)
        yield Comparison(replace(baseline, exclude_pairs=True), 1 / 1.1, baseline=baseline)
