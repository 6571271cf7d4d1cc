"""`graphfeed.pyg.NeighborSampler` in PyG's own `NodeLoader` and `LinkLoader`."""

import copy

import pytest
from support.pyg_data import BUYS, KNOWS, SOLD, create_typed_data, create_untyped_data

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric")

from graphfeed.pyg import LinkNeighborLoader, NeighborLoader, NeighborSampler  # noqa: E402
from torch_geometric.sampler import (  # noqa: E402
    EdgeSamplerInput,
    NegativeSampling,
    NodeSamplerInput,
)


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
@pytest.mark.parametrize("worker_count", [0, 1])
def test_sampler_in_node_loader_yields_the_batches_of_neighbor_loader(worker_count):
    data, options = create_typed_data(), {"input_nodes": "user", "batch_size": 15}
    sampler = NeighborSampler(data, [-1, -1], time_attr="time")
    loader = pyg.loader.NodeLoader(data, sampler, num_workers=worker_count, **options)
    expected_loader = NeighborLoader(data, [-1, -1], time_attr="time", **options)
    for actual, expected in zip(loader, expected_loader, strict=True):
        torch.testing.assert_close(actual.to_dict(), expected.to_dict())


@pytest.mark.parametrize("relation", [BUYS, KNOWS])
@pytest.mark.parametrize("exclude", [True, False])
def test_sampler_in_link_loader_excludes_targets_by_default(relation, exclude):
    data, reverse = create_typed_data(), SOLD if relation == BUYS else relation
    sampler = NeighborSampler(data, [-1], **({} if exclude else {"exclude": False}))
    options = {"batch_size": 10, "neg_sampling_ratio": 1}
    for batch in pyg.loader.LinkLoader(data, sampler, relation, **options):
        targets = set(map(tuple, batch[relation].edge_label_index[:, :10].T.tolist()))
        edges = torch.cat([batch[relation].edge_index, batch[reverse].edge_index.flip(0)], 1)
        assert targets & set(map(tuple, edges.T.tolist())) == (set() if exclude else targets)


def test_sampler_takes_its_random_numbers_from_torch():
    sampler = NeighborSampler(create_untyped_data(), [1, 1])
    inputs, samples = NodeSamplerInput(None, torch.arange(60)), []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        samples.append(sampler.sample_from_nodes(inputs).edge.tolist())
    assert samples[0] == samples[1] != samples[2]


def test_sampler_copy_has_its_own_options():
    sampler = NeighborSampler(create_untyped_data(), [1])
    sampler_copy, inputs = copy.copy(sampler), NodeSamplerInput(None, torch.arange(9))
    sampler_copy.num_neighbors, sampler_copy.disjoint = [2, 2], True
    outputs = [each.sample_from_nodes(inputs) for each in (sampler, sampler_copy)]
    assert [len(output.num_sampled_edges) for output in outputs] == [1, 2]
    assert [output.batch is None for output in outputs] == [True, False]


def test_sampler_samples_out_edges_backward():
    data = create_typed_data()
    fanouts = {BUYS: [-1], SOLD: [0], KNOWS: [-1]}
    sampler = NeighborSampler(data, fanouts, sample_direction="backward")
    batch = NeighborLoader(data, [], ("user", [3, 5]), neighbor_sampler=sampler)([0, 1])
    for relation in (BUYS, KNOWS):
        edges, store = data[relation].edge_index, batch[relation]
        expected = torch.isin(edges[0], torch.tensor([3, 5])).nonzero().flatten()
        assert sorted(store.e_id.tolist()) == expected.tolist()
        assert torch.equal(batch[relation[2]].n_id[store.edge_index[1]], edges[1, store.e_id])
    for batch in LinkNeighborLoader(data, [], BUYS, neighbor_sampler=sampler, batch_size=9):
        assert not torch.isin(batch[BUYS].input_id, batch[BUYS].e_id).any()


def test_sampler_keeps_the_directed_edges_of_a_bidirectional_subgraph_on_request():
    data = create_untyped_data()
    sampler = NeighborSampler(data, [-1], "bidirectional")
    sampler.keep_orig_edges = True
    batch = NeighborLoader(data, [], neighbor_sampler=sampler)([0, 1, 2])
    assert pyg.utils.is_undirected(batch.edge_index)
    assert torch.equal(batch._orig_edge_index, NeighborLoader(data, [-1])([0, 1, 2]).edge_index)


def test_loader_calls_an_overridden_method_of_its_sampler():
    class ShiftingSampler(NeighborSampler):
        def sample_from_nodes(self, inputs):
            inputs.node = inputs.node + 1
            return super().sample_from_nodes(inputs)

    data = create_untyped_data()
    loader = NeighborLoader(data, [], [4, 8], neighbor_sampler=ShiftingSampler(data, [1]))
    assert [int(batch.n_id[0]) for batch in loader] == [5, 9]


@pytest.mark.parametrize("exclude", [None, True, False])
def test_loader_option_exclude_takes_precedence_over_that_of_its_sampler(exclude):
    data = create_untyped_data()
    sampler = NeighborSampler(data, [-1], exclude=False)
    batch = LinkNeighborLoader(data, [], neighbor_sampler=sampler, exclude=exclude)(range(8))
    assert torch.isin(batch.input_id, batch.e_id).tolist() == [not exclude] * 8
    assert sampler.exclude is False


def test_sampler_rejects_a_seed_that_is_out_of_range():
    sampler = NeighborSampler(create_untyped_data(), [1])
    with pytest.raises(IndexError, match=r"inputs.node\[1\] is 60"):
        sampler.sample_from_nodes(NodeSamplerInput(None, torch.tensor([0, 60])))


def list_link_output(sampler, links, negatives, seed):
    torch.manual_seed(seed)
    output = sampler.sample_from_edges(links, negatives)
    return [output.node, output.row, output.col, output.edge, output.batch, output.metadata]


@pytest.mark.filterwarnings("ignore:.*has no negative")
@pytest.mark.parametrize("time_attr", [None, "time", "edge_time"])
@pytest.mark.parametrize(
    "negatives",
    [
        None,
        NegativeSampling("binary", 0.5, torch.arange(60.0), torch.arange(60.0) % 7),
        NegativeSampling("triplet", 2),
    ],
)
def test_sample_from_edges_does_not_depend_on_earlier_calls(time_attr, negatives):
    data = create_untyped_data()
    times = {"time": torch.full((150,), 9), "edge_time": data.edge_time}.get(time_attr)
    labels = None if negatives and negatives.is_triplet() else torch.arange(1, 151)
    links = EdgeSamplerInput(None, *data.edge_index, labels, times)
    sampler = NeighborSampler(data, [2, 2], time_attr=time_attr)
    for seed, indices in enumerate(torch.arange(20).split([3, 1, 9, 7])):
        expected = list_link_output(copy.copy(sampler), links[indices], negatives, seed)
        actual = list_link_output(sampler, links[indices], negatives, seed)
        torch.testing.assert_close(actual, expected)


def test_sample_from_edges_keeps_excluding_once_a_time_has_revealed_a_link():
    data = pyg.data.Data(edge_index=torch.tensor([[0, 0], [1, 1]]), num_nodes=9)
    data.edge_time = torch.tensor([3, 5])
    sampler = NeighborSampler(data, [-1], time_attr="edge_time")

    def list_edges(time):
        link = EdgeSamplerInput(None, *data.edge_index[:, :1], None, torch.tensor([time]))
        return sampler.sample_from_edges(link).edge.tolist()

    assert list_edges(5) == list_edges(5) == [0]
    with pytest.warns(UserWarning, match="may be the link itself"):
        assert list_edges(6) == []
    assert list_edges(5) == []


@pytest.mark.parametrize("uses_pyg_loader", [False, True])
def test_link_loaders_apply_later_changes_of_options(uses_pyg_loader):
    data = create_typed_data()
    sampler, weights = NeighborSampler(data, [-1], strict=False), torch.ones(45)
    options = {"batch_size": 20, "neg_sampling": NegativeSampling("binary", dst_weight=weights)}
    if uses_pyg_loader:
        loader = pyg.loader.LinkLoader(data, sampler, BUYS, **options)
    else:
        loader = LinkNeighborLoader(data, [], BUYS, neighbor_sampler=sampler, **options)
    store = next(iter(loader))[BUYS]
    assert not torch.isin(store.input_id, store.e_id).any()
    sampler.exclude = False
    store = next(iter(loader))[BUYS]
    assert torch.isin(store.input_id, store.e_id).all()
    weights[:-1] = 0
    batch = next(iter(loader))
    assert batch["item"].n_id[batch[BUYS].edge_label_index[1, 20:]].tolist() == [44] * 20


def test_sampler_calls_or_rejects_an_overridden_private_method():
    class ShiftingSampler(NeighborSampler):
        def _sample(self, seed, seed_time=None):
            return super()._sample(seed + 1, seed_time)

    data = create_untyped_data()
    sampler = ShiftingSampler(data, [1])
    assert NeighborLoader(data, [], neighbor_sampler=sampler)([4]).n_id[0] == 5
    with pytest.raises(ValueError, match="overrides `_sample`"):
        LinkNeighborLoader(data, [], neighbor_sampler=sampler)([4])


def test_loader_option_seed_determines_the_samples_of_an_overridden_method():
    class ForwardingSampler(NeighborSampler):
        def sample_from_nodes(self, inputs):
            return super().sample_from_nodes(inputs)

    def list_edges(seed):
        sampler = ForwardingSampler(data, [1, 1])
        loader = NeighborLoader(data, [], neighbor_sampler=sampler, batch_size=30, seed=seed)
        return [batch.e_id.tolist() for batch in loader]

    data = create_untyped_data()
    assert list_edges(1) == list_edges(1) != list_edges(2)
