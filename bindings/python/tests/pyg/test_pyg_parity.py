"""The loaders' batches equal those of PyG's own loaders, and are the same on the GPU.

The comparison with PyG uses fanout -1, at which a batch is deterministic.
"""

import copy

import pytest
from support.placement import IS_EMULATED
from support.pyg_batches import canonicalize_batch
from support.pyg_data import (
    BUYS,
    KNOWS,
    SOLD,
    create_typed_data,
    create_untyped_data,
    generate_edge_index,
)

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric")

from graphfeed.pyg import LinkNeighborLoader, NeighborLoader  # noqa: E402

requires_pyg_lib = pytest.mark.skipif(
    not pyg.typing.WITH_PYG_LIB, reason="PyG's own loaders need pyg-lib"
)


def create_sorted_data():
    return create_untyped_data().sort(sort_by_row=False)


NODE_CASES = [
    (create_sorted_data, {"weight_attr": "edge_weight"}),
    (create_sorted_data, {"time_attr": "edge_time", "input_time": torch.arange(60) % 9}),
    (create_untyped_data, {}),
    (create_untyped_data, {"input_nodes": torch.arange(60) % 3 == 0, "drop_last": True}),
    (create_untyped_data, {"input_nodes": torch.tensor([5, 3, 3, 9]), "disjoint": True}),
    (create_untyped_data, {"time_attr": "time"}),
    (
        create_untyped_data,
        {"time_attr": "edge_time", "input_time": torch.arange(60) % 9, "temporal_strategy": "last"},
    ),
    (create_untyped_data, {"subgraph_type": "bidirectional"}),
    (create_untyped_data, {"subgraph_type": "bidirectional", "time_attr": "time"}),
    (create_untyped_data, {"input_nodes": torch.arange(9), "input_id": torch.arange(9) * 2}),
    (create_typed_data, {"input_nodes": "user"}),
    (create_typed_data, {"input_nodes": "item", "disjoint": True}),
    (create_typed_data, {"input_nodes": "user", "subgraph_type": "bidirectional"}),
    (
        create_typed_data,
        {"input_nodes": "user", "subgraph_type": "bidirectional", "time_attr": "time"},
    ),
    (
        create_typed_data,
        {
            "input_nodes": ("item", torch.arange(9)),
            "num_neighbors": {BUYS: [-1, 0], SOLD: [0, -1], KNOWS: [0, -1]},
        },
    ),
    (create_typed_data, {"input_nodes": "user", "time_attr": "time"}),
    (
        create_typed_data,
        {"input_nodes": "item", "time_attr": "edge_time", "input_time": torch.arange(45) % 9},
    ),
]
LINK_CASES = [
    (create_untyped_data, {}),
    (
        create_untyped_data,
        {"edge_label_index": generate_edge_index(60, 20, 5), "edge_label": torch.arange(20.0)},
    ),
    (
        create_untyped_data,
        {
            "edge_label_index": generate_edge_index(60, 20, 5),
            "edge_label_time": torch.arange(20) % 9,
            "time_attr": "edge_time",
        },
    ),
    (create_untyped_data, {"disjoint": True}),
    (create_typed_data, {"edge_label_index": BUYS}),
    (create_typed_data, {"edge_label_index": SOLD, "disjoint": True}),
    (create_typed_data, {"edge_label_index": BUYS, "subgraph_type": "bidirectional"}),
    (
        create_typed_data,
        {"edge_label_index": SOLD, "edge_label_time": torch.arange(90) % 9, "time_attr": "time"},
    ),
    (
        create_typed_data,
        {"edge_label_index": (("user", "likes", "item"), generate_edge_index(40, 20, 5))},
    ),
    (
        create_typed_data,
        {
            "edge_label_index": (KNOWS, generate_edge_index(40, 20, 5)),
            "edge_label": torch.arange(20),
        },
    ),
]


@requires_pyg_lib
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("loader_type", "create_data", "options"),
    [("node", *case) for case in NODE_CASES] + [("link", *case) for case in LINK_CASES],
)
@pytest.mark.parametrize("uses_filter_fn", [False, True])
def test_loaders_match_pyg(loader_type, create_data, options, uses_filter_fn):
    data, options = create_data(), {"num_neighbors": [-1, -1], "batch_size": 8, **options}
    # A `transform_sampler_output` makes the loader build its batches with `filter_fn`.
    options["transform_sampler_output"] = copy.copy if uses_filter_fn else None
    if loader_type == "node":
        graphfeed_loader = NeighborLoader(data, **options)
        pyg_loader = pyg.loader.NeighborLoader(data, **options)
    else:
        graphfeed_loader = LinkNeighborLoader(data, exclude=False, **options)
        pyg_loader = pyg.loader.LinkNeighborLoader(data, **options)
    assert len(graphfeed_loader) == len(pyg_loader)
    for actual, expected in zip(graphfeed_loader, pyg_loader, strict=True):
        actual, expected = canonicalize_batch(actual, data), canonicalize_batch(expected, data)
        assert actual == expected


WEIGHTED_NEGATIVES = {"src_weight": torch.arange(40.0), "dst_weight": torch.arange(45.0)}
GPU_CASES = [
    (NeighborLoader, create_untyped_data, {"subgraph_type": "induced"}),
    (NeighborLoader, create_untyped_data, {"sampler": [3, 3, 1, 3] * 5, "shuffle": False}),
    (NeighborLoader, create_untyped_data, {"transform_sampler_output": copy.copy}),
    (NeighborLoader, create_untyped_data, {"num_workers": 1, "worker_init_fn": abs}),
    (LinkNeighborLoader, create_untyped_data, {"neg_sampling_ratio": 1.5, "disjoint": True}),
    (
        LinkNeighborLoader,
        create_typed_data,
        {"edge_label_index": BUYS, "neg_sampling": {"mode": "triplet", "amount": 2}},
    ),
    (
        LinkNeighborLoader,
        create_typed_data,
        {"edge_label_index": BUYS, "neg_sampling": {"mode": "binary", **WEIGHTED_NEGATIVES}},
    ),
]


@pytest.fixture(params=["data", "device"])
def create_gpu_loader(request):
    """A function that creates a loader of GPU batches, from data on the GPU or on the host."""
    if IS_EMULATED or not torch.cuda.is_available():
        pytest.skip("no GPU")
    if request.param == "data":
        return lambda loader_class, data, **options: loader_class(data.clone().cuda(), **options)
    return lambda loader_class, data, **options: loader_class(data, device="cuda", **options)


@pytest.mark.parametrize(
    ("loader_class", "create_data", "options"),
    [(NeighborLoader, *case) for case in NODE_CASES]
    + [(LinkNeighborLoader, *case) for case in LINK_CASES]
    + GPU_CASES,
)
def test_loaders_return_identical_batches_on_the_gpu(
    create_gpu_loader, loader_class, create_data, options
):
    data = create_data()
    options = {"num_neighbors": [3, 2], "batch_size": 8, "seed": 1, "shuffle": True, **options}
    for actual, expected in zip(
        create_gpu_loader(loader_class, data, **options), loader_class(data, **options), strict=True
    ):
        assert actual.is_cuda
        assert canonicalize_batch(actual.cpu(), data) == canonicalize_batch(expected, data)
