"""`graphfeed.pyg.LinkNeighborLoader`: exclusion, reverse relations and negative sampling."""

import graphfeed as gf
import pytest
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

from graphfeed.pyg import LinkNeighborLoader  # noqa: E402


@pytest.mark.parametrize(
    ("create_data", "relation"),
    [
        (create_untyped_data, None),
        (create_typed_data, BUYS),
        (create_typed_data, SOLD),
        (create_typed_data, KNOWS),
    ],
)
def test_link_neighbor_loader_excludes_targets_in_both_directions(create_data, relation):
    data = create_data()
    for batch in LinkNeighborLoader(
        data, [-1, -1], relation, batch_size=30, neg_sampling_ratio=1.5
    ):
        store, reverse_store = (
            (batch[relation], batch[{BUYS: SOLD, SOLD: BUYS}.get(relation, relation)])
            if relation
            else (batch, batch)
        )
        target_count = len(store.input_id)
        assert store.edge_label.tolist() == [1] * target_count + [0] * (target_count * 3 // 2)
        sampled_pairs = {
            *map(tuple, store.edge_index.T.tolist()),
            *map(tuple, reverse_store.edge_index.flip(0).T.tolist()),
        }
        assert not sampled_pairs & set(map(tuple, store.edge_label_index.T.tolist()))


def test_link_neighbor_loader_returns_triplets():
    data = create_typed_data()
    batch = next(
        iter(
            LinkNeighborLoader(
                data, [2], BUYS, batch_size=7, neg_sampling={"mode": "triplet", "amount": 3}
            )
        )
    )
    edge_index = (
        batch["user"].n_id[batch["user"].src_index],
        batch["item"].n_id[batch["item"].dst_pos_index],
    )
    assert torch.equal(torch.stack(edge_index), data[BUYS].edge_index[:, :7])
    assert batch["item"].dst_neg_index.shape == (7, 3)


def list_sampled_pairs(batch, relation):
    src, dst = batch[relation].edge_index
    nodes = batch[relation[0]].n_id[src], batch[relation[2]].n_id[dst]
    return set(zip(*(ids.tolist() for ids in nodes), strict=True))


@pytest.mark.parametrize("relation", [BUYS, KNOWS])
def test_link_neighbor_loader_finds_every_reverse_from_the_data(relation):
    data, (src_type, _, dst_type) = create_typed_data(), relation
    del data[SOLD]
    reversed_edges = data[relation].edge_index.flip(0)
    reverses = {
        "mirror": reversed_edges,
        "shuffled_subset": reversed_edges[:, torch.randperm(40)[:30]],
        "superset": torch.cat([reversed_edges, generate_edge_index(40, 300, 7)], 1),
    }
    for name, edge_index in reverses.items():
        data[dst_type, name, src_type].edge_index = edge_index
    for batch in LinkNeighborLoader(data, [-1], relation, batch_size=20):
        src, dst = data[relation].edge_index[:, batch[relation].input_id].tolist()
        for name in reverses:
            sampled = list_sampled_pairs(batch, (dst_type, name, src_type))
            assert not sampled & set(zip(dst, src, strict=True))


def test_link_neighbor_loader_keeps_an_unrelated_relation_with_a_reverse_name():
    data = pyg.data.HeteroData(user={"num_nodes": 4}, item={"num_nodes": 4})
    data[BUYS].edge_index = torch.tensor([[0, 1, 2, 3], [0, 1, 2, 3]])
    data[SOLD].edge_index = torch.tensor([[0, 0, 1, 2], [0, 1, 2, 3]])
    batch = next(iter(LinkNeighborLoader(data, [-1], BUYS)))
    assert list_sampled_pairs(batch, SOLD) == {(0, 0)}
    batch = next(iter(LinkNeighborLoader(data, [-1], BUYS, reverse={"buys": "rev_buys"})))
    assert list_sampled_pairs(batch, SOLD) == set()


def test_link_neighbor_loader_warns_and_completes_without_a_strict_negative():
    data = pyg.data.HeteroData(user={"num_nodes": 3}, item={"num_nodes": 2})
    data[BUYS].edge_index = torch.tensor([[0, 1, 2, 2], [0, 1, 0, 1]])
    with pytest.warns(UserWarning, match="node 2 has no negative"):
        loader = LinkNeighborLoader(data, [2], BUYS, neg_sampling_ratio=1.0)
    negatives = [batch["item"].n_id[batch[BUYS].edge_label_index[1, 1]].item() for batch in loader]
    assert (len(negatives), negatives[:2]) == (4, [1, 0])


def test_link_neighbor_loader_keeps_earlier_edges_but_not_the_target():
    edge_index = torch.tensor([[2, 0, 0, 1, 2], [1, 1, 1, 0, 1]])
    times = torch.tensor([1, 2, 5, 5, 9])
    data = pyg.data.Data(edge_index=edge_index, edge_time=times, num_nodes=3)
    options = {
        "edge_label_time": torch.tensor([5, 2, 9]),
        "time_attr": "edge_time",
        "batch_size": 3,
    }
    batch = next(
        iter(LinkNeighborLoader(data, [-1], torch.tensor([[0, 2, 2], [1, 1, 1]]), **options))
    )
    trees = batch.batch[batch.edge_index[1]]
    assert [sorted(batch.e_id[trees == tree].tolist()) for tree in range(3)] == [
        [0, 1],
        [0],
        [0, 1, 2],
    ]


@pytest.mark.parametrize("is_timed", [False, True])
def test_link_neighbor_loader_excludes_both_directions_of_a_same_type_reverse(is_timed):
    data = pyg.data.HeteroData()
    data["user"].num_nodes = 2
    data[KNOWS].edge_index, data[KNOWS].time = torch.tensor([[0, 1], [1, 0]]), torch.tensor([4, 5])
    data = pyg.transforms.ToUndirected(merge=False)(data)
    times = {"time_attr": "time", "edge_label_time": torch.tensor([5])} if is_timed else {}
    (batch,) = LinkNeighborLoader(data, [-1], (KNOWS, torch.tensor([[0], [1]])), **times)
    assert [store.time.tolist() for store in batch.edge_stores] == [[4] * is_timed] * 2


def test_link_neighbor_loader_takes_fractional_negatives_from_any_link():
    data = pyg.data.Data(edge_index=torch.arange(400).reshape(2, 200), num_nodes=400)
    loader = LinkNeighborLoader(data, [1], batch_size=20, neg_sampling_ratio=0.5, seed=0)
    sources = torch.cat([batch.n_id[batch.edge_label_index[0, 20:]] for batch in loader])
    assert len(sources) == 100
    assert 35 < (sources % 20 < 10).sum() < 65


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"neg_sampling_ratio": -1}, "`neg_sampling_ratio` is -1"),
        ({"neg_sampling_ratio": float("nan")}, "`neg_sampling_ratio` is nan"),
        ({"neg_sampling": "foo"}, "`neg_sampling` is 'foo'"),
        ({"edge_label_index": (BUYS[0], "likes", BUYS[2])}, "`edge_label_index` names .*likes"),
        (
            {"edge_label_index": (("user", "likes", "itme"), torch.zeros(2, 1).long())},
            "`edge_label_index` names .*itme",
        ),
        ({"edge_label_index": torch.zeros(2, 1).long()}, "must name a relation"),
        ({"time_attr": "time"}, "'edge_label_time' is not set"),
        (
            {"neg_sampling": {"mode": "binary", "dst_weight": torch.ones(3)}},
            "dst_weight",
        ),
        (
            {"neg_sampling": {"mode": "binary", "src_weight": -torch.ones(40)}},
            "src_weight",
        ),
    ],
)
def test_link_neighbor_loader_rejects_an_invalid_argument_by_name(options, message):
    with pytest.raises(gf.BadValueError, match=message):
        LinkNeighborLoader(create_typed_data(), [1], **{"edge_label_index": BUYS, **options})


@pytest.mark.parametrize("destination_type", ["item", "user"])
@pytest.mark.parametrize("is_undirected", [False, True])
def test_link_neighbor_loader_excludes_targets_from_a_parallel_relation(
    destination_type, is_undirected
):
    pairs = torch.arange(600).reshape(2, 300)
    unrelated_pairs = torch.cat([pairs[:, :10], torch.stack([pairs[0], pairs[1].roll(1)])], 1)
    data = pyg.data.HeteroData(user={"num_nodes": 600}, item={"num_nodes": 600})
    for name, edge_index in [("rates", pairs), ("reviews", pairs), ("views", unrelated_pairs)]:
        data["user", name, destination_type].edge_index = edge_index
    data = pyg.transforms.ToUndirected()(data) if is_undirected else data
    targets = ("user", "rates", destination_type), pairs[:, :10]
    (batch,) = LinkNeighborLoader(data, [-1], targets, batch_size=10)
    for (_, name, _), store in batch.edge_items():
        assert (store.num_edges > 0) == (name in ("views", "rev_views")), name


@pytest.mark.parametrize("relation", [BUYS, SOLD, KNOWS])
@pytest.mark.parametrize("amount", [1, 3])
def test_link_neighbor_loader_lays_out_disjoint_triplets_as_pyg_does(relation, amount):
    data, negatives = create_typed_data(), {"mode": "triplet", "amount": amount}
    loader = LinkNeighborLoader(data, [2], relation, disjoint=True, neg_sampling=negatives)
    batch, positions = loader([4, 4, 9, 2]), torch.arange(4)
    sources, destinations = batch[relation[0]], batch[relation[2]]
    start = 4 if relation == KNOWS else 0
    assert torch.equal(sources.src_index, positions)
    assert torch.equal(destinations.dst_pos_index, start + positions)
    expected = start + 4 + torch.arange(4 * amount).view(amount, 4).T
    assert torch.equal(destinations.dst_neg_index, expected.squeeze(1))
    assert torch.equal(sources.batch[:4], positions)
    assert torch.equal(destinations.batch[expected], positions[:, None].expand(4, amount))
    for (source_type, _, destination_type), store in batch.edge_items():
        src, dst = store.edge_index
        assert torch.equal(batch[source_type].batch[src], batch[destination_type].batch[dst])


def test_link_neighbor_loader_gives_fractional_negatives_the_time_of_their_link():
    data, times = create_untyped_data(), torch.arange(150)
    options = {"time_attr": "edge_time", "edge_label_time": times, "exclude": False}
    for batch in LinkNeighborLoader(data, [2], batch_size=10, neg_sampling_ratio=1.3, **options):
        links = batch.input_id[batch.batch[batch.edge_label_index]]
        assert torch.equal(times[links], batch.edge_label_time.expand(2, 23))
        assert torch.equal(batch.n_id[batch.edge_label_index[0]], data.edge_index[0, links[0]])


@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_link_neighbor_loader_samples_negatives_by_weight(mode):
    data = pyg.data.Data(edge_index=torch.randint(50, (2, 200)), num_nodes=60)
    src_weight, dst_weight = torch.zeros(2, 60)
    src_weight[[50, 51]], dst_weight[[58, 59]] = torch.tensor([3.0, 1]), torch.tensor([1.0, 4])
    negatives = {"mode": mode, "amount": 10, "src_weight": src_weight, "dst_weight": dst_weight}
    batch = LinkNeighborLoader(data, [1], neg_sampling=negatives)(range(200))
    if mode == "binary":
        src, dst = batch.n_id[batch.edge_label_index[:, 200:]]
        assert src.unique().tolist() == [50, 51]
        assert (src == 50).float().mean().item() == pytest.approx(0.75, abs=0.05)
    else:
        dst = batch.n_id[batch.dst_neg_index]
    assert dst.unique().tolist() == [58, 59]
    assert (dst == 59).float().mean().item() == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("subgraph_type", ["bidirectional", "induced"])
@pytest.mark.parametrize("relation", [BUYS, SOLD, KNOWS])
def test_link_neighbor_loader_excludes_targets_from_any_subgraph_type(subgraph_type, relation):
    data = create_typed_data()
    reverse = {BUYS: SOLD, SOLD: BUYS}.get(relation, relation)
    options = {"subgraph_type": subgraph_type, "batch_size": 10}
    for batch in LinkNeighborLoader(data, [-1, -1], relation, **options):
        src, dst = data[relation].edge_index[:, batch[relation].input_id].tolist()
        assert list_sampled_pairs(batch, relation)
        assert not list_sampled_pairs(batch, relation) & set(zip(src, dst, strict=True))
        assert not list_sampled_pairs(batch, reverse) & set(zip(dst, src, strict=True))


def test_link_neighbor_loader_excludes_targets_of_a_relation_without_edges():
    data = create_typed_data()
    targets = ("user", "likes", "item"), data[BUYS].edge_index[:, :10]
    (batch,) = LinkNeighborLoader(data, [-1], targets, batch_size=10, neg_sampling_ratio=1)
    assert set(batch[targets[0]]) == {"input_id", "edge_label_index", "edge_label"}
    assert not list_sampled_pairs(batch, BUYS) & set(map(tuple, targets[1].T.tolist()))


def test_link_neighbor_loader_samples_a_graph_without_edges():
    pairs = generate_edge_index(30, 8, 0)
    (batch,) = LinkNeighborLoader(pyg.data.Data(num_nodes=30), [2], pairs, batch_size=8)
    assert torch.equal(batch.n_id[batch.edge_label_index], pairs)
    data = pyg.data.HeteroData(user={"num_nodes": 30})
    (batch,) = LinkNeighborLoader(data, [2], (KNOWS, pairs), batch_size=8)
    assert torch.equal(batch["user"].n_id[batch[KNOWS].edge_label_index], pairs)
    assert batch["user"].num_nodes == len(pairs.unique())


def test_link_neighbor_loader_refuses_a_sampler_that_cannot_exclude():
    data = create_untyped_data()
    sampler = pyg.sampler.NeighborSampler(data, [2])
    with pytest.raises(gf.BadValueError, match="cannot exclude the target links"):
        LinkNeighborLoader(data, [2], neighbor_sampler=sampler)


def test_link_neighbor_loader_excludes_negatives_from_a_parallel_relation():
    data, viewed = create_typed_data(), ("user", "views", "item")
    data[viewed].edge_index = torch.cartesian_prod(torch.arange(40), torch.arange(45)).T
    batch = LinkNeighborLoader(data, [-1], BUYS, neg_sampling_ratio=1)(range(10))
    pairs, edges = batch[BUYS].edge_label_index, batch[viewed].edge_index
    assert edges.numel()
    assert not torch.isin(pairs[0] << 32 | pairs[1], edges[0] << 32 | edges[1]).any()


def test_link_neighbor_loader_never_samples_one_of_many_targets_as_a_negative():
    torch.manual_seed(0)
    pairs = torch.cartesian_prod(torch.arange(700), torch.arange(700))
    pairs = pairs[torch.randperm(len(pairs))[:140_001]].T
    data = pyg.data.Data(edge_index=pairs[:, ::2], num_nodes=700)
    cache_bytes = gf.config.get("memory.host_cache")
    batch = LinkNeighborLoader(data, [], pairs, neg_sampling_ratio=1)(range(5000))
    assert gf.config.get("memory.host_cache") == cache_bytes
    sources, destinations = batch.n_id[batch.edge_label_index[:, 5000:]]
    keys = torch.cat([sources * 700 + destinations, destinations * 700 + sources])
    assert not torch.isin(keys, pairs[0] * 700 + pairs[1]).any()


@pytest.mark.parametrize("negative_count", [0, 50, 100])
def test_explicit_negatives_do_not_hide_an_overlapping_relation(negative_count):
    keys = torch.randperm(10_000, generator=torch.Generator().manual_seed(0))[:400]
    pairs, data = torch.stack([keys // 100, keys % 100]), pyg.data.HeteroData()
    data["user"].num_nodes = data["item"].num_nodes = 100
    data["user", "rates", "item"].edge_index = pairs[:, negative_count:]
    data = pyg.transforms.ToUndirected()(data)
    likes, targets = ("user", "likes", "item"), pairs[:, : negative_count + 50]
    labels = (torch.arange(negative_count + 50) >= negative_count).float()
    for batch in LinkNeighborLoader(data, [-1], (likes, targets), labels, batch_size=8):
        edges = torch.cat([batch["rates"].edge_index, batch["rev_rates"].edge_index.flip(0)], 1)
        assert not any(
            pair in edges.T.tolist() for pair in batch[likes].edge_label_index.T.tolist()
        )


def test_negative_sampling_with_its_own_sample_method_is_rejected():
    class FixedNegatives(pyg.sampler.NegativeSampling):
        def sample(self, num_samples, endpoint, num_nodes=None):
            return torch.zeros(num_samples, dtype=torch.long)

    data = pyg.data.Data(num_nodes=9, edge_index=torch.tensor([[0], [1]]))
    with pytest.raises(gf.BadValueError, match="FixedNegatives that overrides `sample`"):
        LinkNeighborLoader(data, [1], neg_sampling=FixedNegatives("triplet"))
