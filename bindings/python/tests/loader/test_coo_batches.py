"""The `loader.coo` functions, on which `graphfeed.pyg` is built, on each device."""

import graphfeed as gf
import numpy as np
import pytest
from support.graphs import generate_edges

CREATE, LOAD, START, NEXT = (
    gf.get_function(f"loader.coo._CAPI_{name}") for name in ("Create", "Load", "Start", "Next")
)
SAMPLE_NODES = gf.get_function("loader.coo._CAPI_SampleNodes")
SAMPLE_LINKS = gf.get_function("loader.coo._CAPI_SampleLinks")
NODE_COUNT = 40
SRC, DST = generate_edges(NODE_COUNT, 200, 0, np.int32)
BUYS, SOLD = ("user", "buys", "item"), ("item", "sold", "user")
X = np.arange(NODE_COUNT, dtype=np.float32)


def to_lists(batch):
    arrays, counts = batch
    return [gf.Tensor(array).numpy().tolist() for array in arrays], counts


def create_node_loader(placement, **options):
    graph = placement.store_graph(gf.Graph.from_edges(SRC, DST, NODE_COUNT))
    options |= {
        "seed": 0,
        "features": {"x": placement.store_table(X)},
        "device": placement.compute_device,
    }
    loader = gf.NodeLoader(graph, np.arange(NODE_COUNT), [-1, 2], expand="new", **options)
    return CREATE(loader._handle)


def test_load_gives_each_repeated_seed_a_row(placement):
    batch = LOAD(create_node_loader(placement), np.array([5, 3, 5]))
    (input_id, nodes, edge_index, edge_ids, rows), (node_counts, edge_counts) = to_lists(batch)
    assert (input_id, nodes[:3], rows, node_counts[0]) == ([5, 3, 5], [5, 3, 5], nodes, 3)
    assert np.take(nodes, edge_index).tolist() == [SRC[edge_ids].tolist(), DST[edge_ids].tolist()]
    assert edge_counts[0] == sum((seed == DST).sum() for seed in input_id)


def test_load_gives_each_repeated_seed_its_induced_edges(placement):
    batch = LOAD(create_node_loader(placement, subgraph_type="induced"), np.array([5, 3, 5]))
    (_, nodes, edge_index, edge_ids, _), _ = to_lists(batch)
    expected = [
        [destination, edge_id]
        for destination, node in enumerate(nodes)
        for edge_id in np.flatnonzero((node == DST) & np.isin(SRC, nodes))
    ]
    assert sorted(map(list, zip(edge_index[1], edge_ids, strict=True))) == expected


def test_start_prefetches_the_batches_that_load_returns(placement):
    loader, indices = create_node_loader(placement), np.arange(300) % NODE_COUNT
    epoch = START(loader, {"epoch": 4, "batch": 7, "indices": indices, "sizes": [1, 0, 2] * 100})
    for position, batch_indices in enumerate(np.split(indices, np.cumsum([1, 0, 2] * 100))[:-1]):
        batch = NEXT(epoch)
        if position % 29 == 0:
            expected = LOAD(loader, batch_indices, {"epoch": 4, "batch": 7 + position})
            assert to_lists(batch) == to_lists(expected)
    assert NEXT(epoch) is None


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ({"negative_ratio": 1.5}, {"disjoint": True}),
        ({"negative_ratio": 2, "src_weight": X, "dst_weight": X}, {}),
        ({"negative_ratio": 2, "triplet": True}, {"seed_times": np.arange(200)}),
    ],
)
def test_load_returns_the_same_link_batch_on_any_device(placement, layout, options):
    def load_links(store_graph, device):
        times = dict.fromkeys((BUYS, SOLD), np.arange(200)) if "seed_times" in options else None
        edges = {BUYS: (SRC, DST), SOLD: (DST, SRC)}
        graph = store_graph(gf.HeteroGraph(edges, reverse={BUYS: SOLD}, times=times))
        loader = gf.LinkLoader(
            graph, {SOLD: (DST, SRC)}, [2, 2], negatives=2, batch_size=9, device=device, **options
        )
        return to_lists(LOAD(CREATE(loader._handle, layout), np.arange(150, 159)))

    actual = load_links(placement.store_graph, placement.compute_device)
    assert actual == load_links(lambda graph: graph, "cpu")
    (_, users, items, *_, local_ids, links), _ = actual
    assert np.take(items, local_ids[0][:9]).tolist() == DST[links[:9]].tolist()
    assert np.take(users, local_ids[1][:9]).tolist() == SRC[links[:9]].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"indices": np.array([40])}, r"index\[0\] is 40"),
        ({"indices": np.array([1]), "sizes": [2, -1]}, "sizes must not be negative"),
        ({"batch": 2}, "batch is 2, but an epoch has 1 batches"),
        ({"epoch": -1}, "epoch is -1"),
    ],
)
def test_start_rejects_an_invalid_option(device, options, message):
    with pytest.raises(gf.Error, match=message):
        START(create_node_loader(device), options)


def test_create_rejects_a_fractional_ratio_of_triplets():
    loader = gf.LinkLoader(
        gf.Graph.from_edges(SRC, DST), (SRC, DST), [1], negatives=2, batch_size=9
    )
    with pytest.raises(gf.BadValueError, match="with triplet it must be a whole number"):
        CREATE(loader._handle, {"negative_ratio": 1.5, "triplet": True})


def test_load_omits_the_excluded_edges_of_its_loader(placement):
    loader = create_node_loader(placement, exclude_edges=np.arange(100))
    (_, _, _, edge_ids, _), _ = to_lists(LOAD(loader, np.arange(NODE_COUNT)))
    assert sorted(edge_ids) == list(range(100, 200))


def test_sample_nodes_returns_the_batch_that_load_returns(placement):
    loader, nodes = create_node_loader(placement), np.array([5, 3, 5], np.int32)
    (indices, *arrays), counts = to_lists(SAMPLE_NODES(loader, nodes, 7))
    (_, *expected_arrays), expected_counts = to_lists(LOAD(loader, nodes, {"epoch": 7}))
    assert (indices, arrays, counts) == ([0, 1, 2], expected_arrays, expected_counts)


def create_link_loader(placement, links):
    graph = placement.store_graph(gf.Graph.from_edges(SRC, DST, NODE_COUNT))
    loader = gf.LinkLoader(graph, links, [2, 2], seed=0, device=placement.compute_device)
    return CREATE(loader._handle, {"negative_ratio": 1})


def test_sample_links_returns_the_batch_of_a_loader_of_those_links(placement):
    links = [np.arange(9), np.arange(9) + 20]
    actual = SAMPLE_LINKS(create_link_loader(placement, (SRC[:3], DST[:3])), links, 7)
    expected = LOAD(create_link_loader(placement, tuple(links)), np.arange(9), {"epoch": 7})
    assert to_lists(actual) == to_lists(expected)


def test_sample_functions_reject_targets_that_do_not_match_the_loader(device):
    node_loader, ids = create_node_loader(device), np.arange(3)
    link_loader = create_link_loader(device, (SRC[:3], DST[:3]))
    for function, arguments, message in [
        (SAMPLE_NODES, (link_loader, ids, 0), "the loader's are links"),
        (SAMPLE_LINKS, (node_loader, [ids, ids], 0), "the loader's seeds are nodes"),
        (SAMPLE_NODES, (node_loader, ids, 0, {"seed_times": ids}), "seed_times must be given"),
        (SAMPLE_LINKS, (link_loader, [ids, ids[:2]], 0), "3 sources but 2 destinations"),
        (SAMPLE_LINKS, (link_loader, [ids, ids + 38], 0), r"pairs\[1\]\[2\] is 40"),
    ]:
        with pytest.raises(gf.Error, match=message):
            function(*arguments)
