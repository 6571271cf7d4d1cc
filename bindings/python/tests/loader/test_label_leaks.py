"""On a random graph, no property of a link loader's batch predicts a pair's label."""

import re

import graphfeed as gf
import numpy as np
import pytest
from support.placement import IS_EMULATED
from support.processes import REPOSITORY_ROOT

NODE_COUNT, EDGE_COUNT, TARGET_COUNT, TIME_COUNT = 400, 8000, 1200, 10
FORWARD, REVERSE = ("a", "links", "b"), ("b", "linked_by", "a")
#: Two samples of size `TARGET_COUNT` from one distribution exceed this with probability 10^-6.
MAX_CDF_DISTANCE = 0.11

rng = np.random.default_rng(0)
SRC, DST = rng.integers(0, NODE_COUNT, (2, EDGE_COUNT))
EDGE_TIMES = rng.integers(1, TIME_COUNT, EDGE_COUNT)
WEIGHTS = rng.integers(1, 4, EDGE_COUNT)
NODE_TIMES = rng.integers(0, TIME_COUNT, NODE_COUNT)
RANDOM_PAIRS = rng.integers(0, NODE_COUNT, (2, TARGET_COUNT))
#: The first edges, and as many random pairs with the same times.
PAIRS = np.concatenate([np.stack([SRC, DST])[:, :TARGET_COUNT], RANDOM_PAIRS], 1)
LABELS = np.repeat([1, 0], TARGET_COUNT)
PAIR_TIMES = np.tile(EDGE_TIMES[:TARGET_COUNT], 2)


def compute_pair_properties(edge_lists, src, dst, cutoffs):
    """Return a row of edge counts for each pair (`src`, `dst`) of local IDs.

    `edge_lists` holds (sources, destinations, times) for the forward and the reverse relation.
    """
    properties = []
    for (sources, destinations, times), (first, second) in zip(
        edge_lists, [(src, dst), (dst, src)], strict=True
    ):
        is_incoming = destinations == second[:, None]
        is_direct = is_incoming & (sources == first[:, None])
        is_at_cutoff = is_incoming & (times == cutoffs[:, None])
        is_just_before = is_incoming & (times == cutoffs[:, None] - 1)
        properties += [
            mask.sum(1) for mask in (is_incoming, is_direct, is_at_cutoff, is_just_before)
        ]
        properties += [(sources == first[:, None]).sum(1)]
    return np.stack(properties, 1)


def measure_leak(properties, labels):
    """Return the largest distance, from 0 to 1, between a property's CDFs for the two labels."""
    properties, labels = np.concatenate(properties), np.concatenate(labels).astype(bool)
    is_below_threshold = properties[:, :, None] <= np.arange(properties.max() + 1)
    return np.abs(is_below_threshold[labels].mean(0) - is_below_threshold[~labels].mean(0)).max()


def measure_native_leak(placement, graph_type, negatives=0, time_offset=None, **options):
    attributes = {"weights": WEIGHTS}
    if graph_type == "node_times":
        attributes["node_times"] = NODE_TIMES
    elif time_offset is not None:
        attributes["times"] = EDGE_TIMES
    if graph_type == "typed":
        attributes = {
            name: dict.fromkeys([FORWARD, REVERSE], attributes[name]) for name in attributes
        }
        edges = {FORWARD: (SRC, DST), REVERSE: (DST, SRC)}
        graph = gf.HeteroGraph(edges, reverse={FORWARD: REVERSE}, **attributes)
    else:
        graph = gf.Graph.from_edges(SRC, DST, NODE_COUNT, **attributes)
    pair_count = TARGET_COUNT * (1 if negatives else 2)
    pairs = tuple(PAIRS[:, :pair_count])
    if time_offset is not None:
        options["seed_times"] = PAIR_TIMES[:pair_count] + time_offset
    loader = gf.LinkLoader(
        placement.store_graph(graph),
        {FORWARD: pairs} if graph_type == "typed" else pairs,
        options.pop("fanouts", [30]),
        batch_size=100,
        negatives=negatives,
        labels=LABELS[:pair_count],
        edge_list=True,
        device=placement.compute_device,
        **options,
    )
    properties, labels = [], []
    for batch in loader:
        edge_lists = []
        for relation in (FORWARD, REVERSE):
            edge_index, edge_ids = (
                np.asarray(field[relation] if graph_type == "typed" else field)
                for field in (batch.edge_index, batch.edge_ids)
            )
            edge_lists.append((*edge_index, EDGE_TIMES[edge_ids]))
        cutoffs = PAIR_TIMES[batch.input_id.tolist()]
        candidates = [(batch.dst, batch.labels)]
        candidates += [(column, 0 * cutoffs) for column in np.asarray(batch.negatives).T]
        for dst, pair_labels in candidates:
            src, dst = np.asarray(batch.src), np.asarray(dst)
            properties.append(compute_pair_properties(edge_lists, src, dst, cutoffs))
            labels.append(np.asarray(pair_labels))
    return measure_leak(properties, labels)


NATIVE_OPTIONS = [
    {},
    {"fanouts": [-1]},
    {"fanouts": [3, 3], "expand": "new"},
    {"negatives": 1},
    {"negatives": 2, "strict": False},
    {"weighted": True, "replace": True, "fanouts": [10]},
    {"method": "labor", "fanouts": [10]},
    {"time_offset": 0},
    {"time_offset": 0, "exclude": True},
    {"time_offset": 0, "negatives": 1, "window": 3, "method": "recent", "fanouts": [3]},
    {"time_offset": 1},
    {"time_offset": 100, "negatives": 1},
]


@pytest.mark.filterwarnings("ignore:pair .* has an edge before its time")
@pytest.mark.parametrize("graph_type", ["untyped", "typed"])
@pytest.mark.parametrize("options", NATIVE_OPTIONS, ids=str)
def test_link_loader_reveals_no_label(device, graph_type, options):
    if IS_EMULATED and device.name == "cuda" and "strict" not in options:
        pytest.skip("the mock driver is too slow")
    assert measure_native_leak(device, graph_type, **options) < MAX_CDF_DISTANCE


def test_link_loader_reveals_no_label_with_node_times(device):
    assert measure_native_leak(device, "node_times", time_offset=0) < MAX_CDF_DISTANCE


def test_link_loader_refuses_destinations_that_are_later_than_their_links(device):
    options = {"time_offset": 0, "negatives": 1, "fanouts": [30, 30]}
    with pytest.raises(gf.BadValueError, match=r"\d+% of pairs .* past the cutoff in seed_times"):
        measure_native_leak(device, "node_times", **options)
    options = {"time_offset": TIME_COUNT, "negatives": 1}
    assert measure_native_leak(device, "node_times", **options) < MAX_CDF_DISTANCE


def test_measure_leak_detects_a_loader_without_exclusion(device):
    assert measure_native_leak(device, "untyped", exclude=False) > 0.5


def measure_pyg_leak(is_typed, time_attr=None, time_offset=0, **options):
    torch, pyg = pytest.importorskip("torch"), pytest.importorskip("torch_geometric")
    from graphfeed.pyg import LinkNeighborLoader

    edge_index = torch.tensor(np.stack([SRC, DST]))
    attributes = {"edge_time": torch.tensor(EDGE_TIMES), "edge_weight": torch.tensor(WEIGHTS)}
    nodes = {"num_nodes": NODE_COUNT, "time": torch.tensor(NODE_TIMES)}
    data = pyg.data.Data(edge_index=edge_index, **attributes, **nodes)
    if is_typed:
        data = pyg.data.HeteroData(a=nodes, b=nodes)
        data[FORWARD].update({"edge_index": edge_index, **attributes})
        data[REVERSE].update({"edge_index": edge_index.flip(0), **attributes})
    pair_count = TARGET_COUNT * (1 if "neg_sampling" in options else 2)
    pairs = torch.tensor(PAIRS[:, :pair_count])
    if time_attr:
        options["edge_label_time"] = torch.tensor(PAIR_TIMES[:pair_count] + time_offset)
    if "neg_sampling" not in options:
        options["edge_label"] = torch.tensor(LABELS)
    targets = (FORWARD, pairs) if is_typed else pairs
    options = {"num_neighbors": [30], "batch_size": 100, "shuffle": True, "seed": 0, **options}
    properties, labels = [], []
    for batch in LinkNeighborLoader(data, edge_label_index=targets, time_attr=time_attr, **options):
        stores = [batch[relation] if is_typed else batch for relation in (FORWARD, REVERSE)]
        edge_lists = [(*store.edge_index.numpy(), store.edge_time.numpy()) for store in stores]
        cutoffs = PAIR_TIMES[stores[0].input_id.numpy()]
        if options.get("neg_sampling") == "triplet":
            sources, targets = (batch[name] if is_typed else batch for name in "ab")
            src = sources.src_index.repeat(2).numpy()
            dst = torch.cat([targets.dst_pos_index, targets.dst_neg_index]).numpy()
            labels.append(np.repeat([1, 0], len(cutoffs)))
        else:
            src, dst = stores[0].edge_label_index.numpy()
            labels.append(stores[0].edge_label.numpy())
        properties.append(
            compute_pair_properties(edge_lists, src, dst, np.resize(cutoffs, len(src)))
        )
    return measure_leak(properties, labels)


PYG_OPTIONS = [
    {},
    {"disjoint": True},
    {"neg_sampling": "binary"},
    {"neg_sampling": "triplet", "strict": False},
    {"weight_attr": "edge_weight", "replace": True, "num_neighbors": [10, 2]},
    {"time_attr": "time"},
    {"time_attr": "edge_time"},
    {"time_attr": "edge_time", "time_offset": -1, "neg_sampling": "binary"},
    {"time_attr": "edge_time", "time_offset": 1},
    {"time_attr": "edge_time", "temporal_strategy": "last", "num_neighbors": [3]},
]


@pytest.mark.filterwarnings("ignore:pair .* has an edge before its time")
@pytest.mark.parametrize("is_typed", [False, True])
@pytest.mark.parametrize("options", PYG_OPTIONS, ids=str)
def test_link_neighbor_loader_reveals_no_label(is_typed, options):
    assert measure_pyg_leak(is_typed, **options) < MAX_CDF_DISTANCE


def test_held_out_recipe_removes_both_directions():
    page = (REPOSITORY_ROOT / "docs" / "sampling.md").read_text()
    recipe = re.search(r"### Holding edges out.*?```python\n(.*?)```", page, re.S)[1]
    src, dst = np.concatenate([SRC, DST]), np.concatenate([DST, SRC])
    namespace = {"gf": gf, "np": np, "src": src, "dst": dst, "num_nodes": NODE_COUNT}
    exec(recipe, namespace)
    graph = namespace["train_graph"]
    destinations = np.repeat(np.arange(NODE_COUNT), np.diff(graph.indptr))
    training_pairs = set(
        map(frozenset, zip(graph.indices.tolist(), destinations.tolist(), strict=True))
    )
    held_out = set(map(frozenset, np.stack(namespace["held_out"], 1).tolist()))
    assert not training_pairs & held_out
    assert training_pairs | held_out == set(map(frozenset, np.stack([src, dst], 1).tolist()))
    assert len(held_out) == pytest.approx(len(training_pairs) / 9, rel=0.01)


def test_link_loader_excludes_reverse_copies_with_earlier_times(device):
    src, dst, times = np.r_[SRC, DST], np.r_[DST, SRC], np.r_[EDGE_TIMES, EDGE_TIMES - 1]
    graph = device.store_graph(gf.Graph.from_edges(src, dst, times=times))
    options = {"seed_times": EDGE_TIMES[:100], "edge_list": True, "negatives": 0}
    with pytest.warns(UserWarning, match="may be the link itself"):
        (batch,) = gf.LinkLoader(graph, (SRC[:100], DST[:100]), [-1], **options)
    edges = set(map(tuple, np.transpose(batch.edge_index.tolist()).tolist()))
    assert edges
    assert not edges & set(zip(batch.dst.tolist(), batch.src.tolist(), strict=True))


def test_link_loader_excludes_links_whose_reverses_have_misaligned_times(device):
    graph = gf.HeteroGraph(
        {FORWARD: (SRC, DST), REVERSE: (DST, SRC)},
        reverse={FORWARD: REVERSE},
        times={FORWARD: EDGE_TIMES, REVERSE: EDGE_TIMES[::-1]},
    )
    targets, options = {FORWARD: (SRC[:40], DST[:40])}, {"seed_times": EDGE_TIMES[:40]}
    with pytest.warns(match="may be the link itself"):
        (batch,) = gf.LinkLoader(device.store_graph(graph), targets, [-1], **options)
    assert np.asarray(batch.hops[0][REVERSE].original_edge_ids).min() >= 40
