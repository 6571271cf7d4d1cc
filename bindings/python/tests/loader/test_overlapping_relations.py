"""A link loader excludes its pairs from exactly the relations that hold some beyond chance."""

import graphfeed as gf
import numpy as np
import pytest

BUYS, BOUGHT_BY = ("user", "buys", "item"), ("item", "bought_by", "user")
VIEWS, VIEWED_BY = ("user", "views", "item"), ("item", "viewed_by", "user")
NODE_COUNTS = {"user": 400, "item": 400}
PAIRS, OTHER_PAIRS = np.random.default_rng(0).integers(0, 400, (2, 2, 8000))


def count_revealed_pairs(graph, relation, pairs, target=BUYS, **options):
    """Count the links and negatives of two batches that have an edge of `relation` in theirs."""
    options = {"batch_size": 40, "negatives": 0, "seed": 0, **options}
    loader = gf.LinkLoader(graph, {target: tuple(pairs)}, [-1], edge_list=True, **options)
    revealed_count = 0
    for _, batch in zip(range(2), loader, strict=False):
        edges = set(zip(*batch.edge_index[relation].tolist(), strict=True))
        if relation[2] == "user":
            edges = {edge[::-1] for edge in edges}
        for destinations in (batch.dst.tolist(), *zip(*batch.negatives.tolist(), strict=True)):
            batch_pairs = zip(batch.src.tolist(), destinations, strict=True)
            revealed_count += sum(pair in edges for pair in batch_pairs)
    return revealed_count


def create_graph(edges, reverse=(), node_counts=NODE_COUNTS, **options):
    edges = {relation: tuple(pairs) for relation, pairs in edges.items()}
    return gf.HeteroGraph(edges, node_counts, reverse=dict(reverse), **options)


@pytest.mark.parametrize(
    ("forward_edges", "reverse_edges", "links"),
    [
        pytest.param(np.r_[:8000], np.r_[:8000], np.r_[:8000], id="exact copy"),
        pytest.param(np.r_[:8000, :4000], np.r_[:8000], np.r_[:8000], id="repeated edges"),
        pytest.param(np.r_[:8000], np.r_[:6000], np.r_[:8000], id="partial copy"),
        pytest.param(np.r_[:8000], np.r_[:8000:3], np.r_[:8000], id="a third"),
        pytest.param(np.r_[:1000], np.r_[:8000], np.r_[:1000], id="thinned forward relation"),
        pytest.param(np.r_[:6000], np.r_[:8000], np.r_[6000:8000], id="held-out links"),
        pytest.param(np.r_[:8000], np.r_[:8000], np.r_[:5], id="few links"),
        pytest.param(np.r_[:8000], np.r_[:8000], np.r_[:1], id="one link"),
        pytest.param(np.r_[:8000], np.r_[:8000:2], np.r_[:3], id="few links, half copied"),
        pytest.param(np.r_[:1], np.r_[:1], np.r_[:1], id="one edge"),
    ],
)
def test_link_loader_excludes_an_undeclared_reverse(device, forward_edges, reverse_edges, links):
    edges = {BUYS: PAIRS[:, forward_edges], BOUGHT_BY: PAIRS[::-1, reverse_edges]}
    graph = device.store_graph(create_graph(edges))
    assert count_revealed_pairs(graph, BOUGHT_BY, PAIRS[:, links]) == 0
    assert count_revealed_pairs(graph, BOUGHT_BY, PAIRS[:, links], exclude=False) > 0


@pytest.mark.parametrize(
    "reverse",
    [
        {},
        {BUYS: BOUGHT_BY},
        {BUYS: BOUGHT_BY, VIEWS: VIEWED_BY},
        {BUYS: VIEWED_BY, VIEWS: BOUGHT_BY},
    ],
    ids=["none", "one", "both", "swapped"],
)
def test_link_loader_excludes_links_and_negatives_from_a_superset(reverse):
    bought = PAIRS[:, :1000]
    edges = {BUYS: bought, BOUGHT_BY: bought[::-1], VIEWS: PAIRS, VIEWED_BY: PAIRS[::-1]}
    graph = create_graph(edges, reverse)
    for relation in edges:
        assert count_revealed_pairs(graph, relation, bought, negatives=3) == 0


@pytest.mark.parametrize("is_held_out", [False, True])
def test_link_loader_finds_a_reverse_among_negatives(is_held_out):
    graph = create_graph({BUYS: PAIRS[:, 1000 * is_held_out :], BOUGHT_BY: PAIRS[::-1]})
    pairs = np.concatenate([PAIRS[:, :1000], OTHER_PAIRS[:, :3000]], 1)
    labels = np.repeat([1, 0], [1000, 3000]) if is_held_out else None
    assert count_revealed_pairs(graph, BOUGHT_BY, pairs, labels=labels) == 0


def test_link_loader_excludes_the_reverses_within_a_symmetric_relation():
    knows = "user", "knows", "user"
    graph = create_graph({knows: np.concatenate([PAIRS, PAIRS[::-1]], 1)}, (), {"user": 400})
    assert count_revealed_pairs(graph, knows, PAIRS, knows, negatives=1) == 0
    assert count_revealed_pairs(graph, knows, PAIRS[:, :1], knows) == 0


@pytest.mark.parametrize("repeat_count", [1, 5])
@pytest.mark.parametrize("density", [0.2, 0.6, 0.8])
def test_link_loader_tells_a_dense_copy_from_an_independent_relation(density, repeat_count):
    pairs, independent_pairs = (
        np.array(np.nonzero(mask))
        for mask in np.random.default_rng(0).random((2, 60, 60)) < density
    )
    edges = {
        BUYS: pairs,
        BOUGHT_BY: np.tile(pairs[::-1], repeat_count),
        VIEWED_BY: np.tile(independent_pairs, repeat_count),
    }
    graph = create_graph(edges, (), {"user": 60, "item": 60})
    for link_count in (1, 5, 20, None):
        assert count_revealed_pairs(graph, BOUGHT_BY, pairs[:, :link_count]) == 0
    assert count_revealed_pairs(graph, VIEWED_BY, pairs) > 0


def test_link_loader_keeps_the_earlier_edges_of_a_superset_that_has_times():
    times = {BUYS: np.full(1000, 5), VIEWS: np.full(8000, 4)}
    edges = {BUYS: PAIRS[:, :1000], VIEWS: PAIRS, VIEWED_BY: PAIRS[::-1]}
    graph, options = create_graph(edges, times=times), {"seed_times": times[BUYS]}
    assert count_revealed_pairs(graph, VIEWS, edges[BUYS], **options) == 80
    assert count_revealed_pairs(graph, VIEWED_BY, edges[BUYS], **options) == 0
    assert count_revealed_pairs(graph, VIEWS, edges[BUYS], temporal=False) == 0


def split_reverses(values, part_count):
    return {
        ("item", f"stars{index}", "user"): values[..., index::part_count]
        for index in range(part_count)
    }


@pytest.mark.parametrize(
    ("node_count", "link_count", "part_count"),
    [(2000, 8000, 30), (2000, 30, 5), (180, 8000, 3), (2000, 40, 30), (100, 4, 3)],
)
def test_link_loader_excludes_a_split_reverse(node_count, link_count, part_count):
    keys = np.random.default_rng(0).choice(node_count**2, 8000, replace=False)
    pairs = np.stack(np.divmod(keys, node_count))
    parts, links = split_reverses(pairs[::-1], part_count), pairs[:, :link_count]
    graph = create_graph({BUYS: pairs, **parts}, (), dict.fromkeys(NODE_COUNTS, node_count))
    assert sum(count_revealed_pairs(graph, relation, links) for relation in parts) == 0
    assert sum(count_revealed_pairs(graph, part, links, exclude=False) for part in parts) > 0


@pytest.mark.parametrize("boundaries", [[2700, 5400], [5600]])
def test_link_loader_excludes_a_split_reverse_with_earlier_times(boundaries):
    def split_edges(values):
        parts = enumerate(np.split(values, boundaries, axis=-1))
        return {("item", f"stars{index}", "user"): part for index, part in parts}

    times, parts = np.arange(8000) + 1, split_edges(PAIRS[::-1])
    graph = create_graph({BUYS: PAIRS, **parts}, times={BUYS: times, **split_edges(times - 1)})
    with pytest.warns(UserWarning, match="may be the link itself"):
        assert not any(count_revealed_pairs(graph, part, PAIRS, seed_times=times) for part in parts)


@pytest.mark.parametrize("is_timed", [False, True])
def test_link_loader_keeps_an_independent_relation_between_the_same_hubs(is_timed):
    weights = 1 / np.arange(1, 401)
    bought, viewed = np.random.default_rng(0).choice(400, (2, 2, 20_000), p=weights / weights.sum())
    times = {BUYS: np.full(20_000, 5), VIEWED_BY: np.full(20_000, 4)} if is_timed else None
    graph = create_graph({BUYS: bought, VIEWED_BY: viewed}, times=times)
    assert count_revealed_pairs(graph, VIEWED_BY, bought, seed_times=times and times[BUYS]) > 30


def test_link_loader_excludes_a_relation_that_has_few_of_the_links():
    pairs = np.random.default_rng(0).integers(0, 3000, (2, 20_150))
    links, node_counts = pairs[:, :20_000], {"user": 3000, "item": 3000}
    graph = create_graph({BUYS: links, BOUGHT_BY: pairs[::-1, 19_900:]}, (), node_counts)
    assert count_revealed_pairs(graph, BOUGHT_BY, links, batch_size=2000) == 0
    assert count_revealed_pairs(graph, BOUGHT_BY, links, batch_size=2000, exclude=False) > 5


def test_link_loader_excludes_a_copy_with_sorted_endpoints():
    follows, knows = ("user", "follows", "user"), ("user", "knows", "user")
    graph = create_graph({follows: PAIRS, knows: np.sort(PAIRS, 0)}, (), {"user": 400})
    batch = next(iter(gf.LinkLoader(graph, {follows: tuple(PAIRS)}, [-1], batch_size=100)))
    assert not np.isin(batch.input_id, batch.hops[0][knows].original_edge_ids).any()
    assert len(batch.hops[0][knows].indices) > 1000


@pytest.mark.parametrize("first_edge", [0, 2000], ids=["edges", "held out"])
def test_link_loader_excludes_an_undeclared_reverse_with_earlier_times(first_edge):
    times = np.arange(8000) + 1
    edges = {BUYS: PAIRS[:, first_edge:], BOUGHT_BY: PAIRS[::-1]}
    graph = create_graph(edges, times={BUYS: times[first_edge:], BOUGHT_BY: times - 1})
    with pytest.warns(UserWarning, match="may be the link itself"):
        assert not count_revealed_pairs(graph, BOUGHT_BY, PAIRS[:, :2000], seed_times=times[:2000])


def test_link_loader_keeps_the_earlier_edges_of_two_paired_relations():
    bought = PAIRS[:, :6000]
    edges = {BUYS: bought, VIEWS: PAIRS, VIEWED_BY: PAIRS[::-1]}
    times = {BUYS: np.full(6000, 5), VIEWS: np.full(8000, 4), VIEWED_BY: np.full(8000, 4)}
    graph = create_graph(edges, {VIEWS: VIEWED_BY}, times=times)
    assert count_revealed_pairs(graph, VIEWED_BY, bought, seed_times=times[BUYS]) == 80


@pytest.mark.parametrize("link_count", [1, 2])
def test_link_loader_of_few_links_excludes_a_reverse_with_earlier_times(link_count):
    times = np.arange(8000) + 1
    graph = create_graph(
        {BUYS: PAIRS, BOUGHT_BY: PAIRS[::-1]}, times={BUYS: times, BOUGHT_BY: times - 1}
    )
    links, seed_times = PAIRS[:, :link_count], times[:link_count]
    with pytest.warns(UserWarning, match="may be the link itself"):
        assert not count_revealed_pairs(graph, BOUGHT_BY, links, seed_times=seed_times)


def test_link_loader_of_one_link_excludes_copies_beside_the_declared_reverse(device):
    edges = {BUYS: PAIRS, BOUGHT_BY: PAIRS[::-1], VIEWS: PAIRS, VIEWED_BY: PAIRS[::-1, ::4]}
    graph = device.store_graph(create_graph(edges, {BUYS: BOUGHT_BY}))
    assert not any(count_revealed_pairs(graph, relation, PAIRS[:, :1]) for relation in edges)


def test_link_loader_of_few_links_finds_the_reverse_of_a_tiny_graph_despite_a_negative():
    pairs = np.array([[0, 1, 1], [0, 1, 0]])
    graph = create_graph({BUYS: pairs, BOUGHT_BY: pairs[::-1]}, (), {"user": 2, "item": 2})
    assert not count_revealed_pairs(graph, BOUGHT_BY, np.array([[0, 0], [0, 1]]), labels=[1, 0])


def test_link_loader_of_few_links_keeps_an_independent_relation_between_the_same_hubs():
    weights = 1 / np.arange(1, 401)
    bought, viewed = np.random.default_rng(0).choice(400, (2, 2, 2000), p=weights / weights.sum())
    graph = create_graph({BUYS: bought, VIEWED_BY: viewed})
    assert count_revealed_pairs(graph, VIEWED_BY, bought[:, :20]) > 2


@pytest.mark.parametrize("link_count", [16, 2000, 8000])
@pytest.mark.parametrize("rare_count", [1, 20])
def test_link_loader_excludes_a_rare_part_of_a_split_reverse(device, rare_count, link_count):
    parts = np.split(PAIRS[::-1], [rare_count, 3000], axis=1)
    parts = {("item", f"stars{index}", "user"): part for index, part in enumerate(parts)}
    graph, links = device.store_graph(create_graph({BUYS: PAIRS, **parts})), PAIRS[:, :link_count]
    assert not any(count_revealed_pairs(graph, part, links, shuffle=False) for part in parts)


def test_link_loader_keeps_independent_relations_that_together_have_every_link():
    edges = np.random.default_rng(0).integers(0, 100, (31, 2, 2000))
    others = {("item", f"other{index}", "user"): pairs for index, pairs in enumerate(edges[1:])}
    graph = create_graph({BUYS: edges[0], **others}, (), {"user": 100, "item": 100})
    assert all(count_revealed_pairs(graph, other, edges[0, :, :64]) for other in list(others)[:3])
