"""A write or an assignment to a loader's inputs applies to its next epoch, as in PyG."""

import pytest

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric")

from graphfeed.pyg import LinkNeighborLoader, NeighborLoader  # noqa: E402


def create_timed_data():
    edge_index = torch.randint(30, (2, 300), generator=torch.Generator().manual_seed(0))
    return pyg.data.Data(x=torch.zeros(30, 1), edge_index=edge_index, time=torch.arange(300))


def return_batch(batch):
    return batch


def test_write_to_input_nodes_changes_the_seeds():
    seeds = torch.arange(4)
    loader = NeighborLoader(create_timed_data(), [1], seeds, batch_size=4)
    list(loader)
    seeds += 20
    assert next(iter(loader)).n_id[:4].tolist() == [20, 21, 22, 23]


@pytest.mark.parametrize("has_links", [False, True])
def test_batch_has_no_edge_after_the_time_that_it_reports(has_links):
    data, times = create_timed_data(), torch.full((8,), 250)
    options = {"time_attr": "time", "batch_size": 4}
    if has_links:
        pairs = data.edge_index[:, -8:]
        loader = LinkNeighborLoader(data, [-1], pairs, edge_label_time=times, **options)
    else:
        loader = NeighborLoader(data, [-1], torch.arange(8), times, **options)
    reported_times = []
    for batch in (batch for _ in range(2) for batch in loader):
        reported_times.append(int((batch.edge_label_time if has_links else batch.seed_time)[0]))
        assert reported_times[-1] - 50 < batch.time.max() <= reported_times[-1]
        times.fill_(50)
    assert reported_times == [250, 250, 50, 50]


def test_assignment_to_the_batch_sampler_changes_the_batches():
    loader = NeighborLoader(create_timed_data(), [1], batch_size=8)
    loader.batch_sampler.batch_size, loader.batch_sampler.drop_last = 14, True
    assert (len(loader), [batch.batch_size for batch in loader]) == (2, [14, 14])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("is_shared", [False, True])
def test_persistent_workers_restart_only_for_a_change_that_they_miss(is_shared):
    data = create_timed_data()
    data.x = data.x.share_memory_() if is_shared else data.x
    options = {"num_workers": 1, "persistent_workers": True, "transform": return_batch}
    loader, iterators = NeighborLoader(data, [1], batch_size=30, **options), []
    for value in (0, None, 1):
        if value is not None:
            data.x.fill_(value)
        iterators.append(iter(loader))
        assert [batch.x[0].item() for batch in iterators[-1]] == [value or 0]
    assert iterators[0] is iterators[1]
    assert (iterators[1] is iterators[2]) == is_shared
