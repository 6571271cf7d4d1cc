"""The loaders as `DataLoader`s: samplers, workers, overrides, copies and random seeds."""

import copy
import itertools
import os
import pickle
import threading
import weakref

import graphfeed as gf
import pytest
from support.pyg_data import BUYS, create_typed_data, create_untyped_data

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric")

from graphfeed.pyg import LinkNeighborLoader, NeighborLoader  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
LOADER_CLASSES = [NeighborLoader, LinkNeighborLoader]


def list_edges(batches):
    return [(batch.input_id.tolist(), batch.e_id.tolist(), batch.x.tolist()) for batch in batches]


def create_loader(loader_class, **options):
    options = {"batch_size": 16, "shuffle": True, "seed": 3, **options}
    return loader_class(create_untyped_data(), [2, 2], **options)


@pytest.mark.parametrize("loader_class", LOADER_CLASSES)
def test_loader_is_a_callable_pyg_loader_with_sized_iterators(loader_class):
    loader = create_loader(loader_class)
    assert isinstance(loader, getattr(pyg.loader, loader_class.__name__))
    assert len(iter(loader)) == len(loader) == len(list(loader))
    assert list(loader.dataset) == list(range(len(loader.dataset)))
    for indices in ([4, 1], torch.tensor([4, 1])):
        assert loader(indices).input_id.tolist() == [4, 1]
    assert repr(loader) == f"{loader_class.__name__}()"


@pytest.mark.parametrize(
    ("indices", "error_class"),
    [([60], gf.OutOfRangeError), ([0.5], gf.BadTypeError), (torch.ones(1), gf.BadTypeError)],
)
def test_loader_rejects_an_invalid_index(indices, error_class):
    with pytest.raises(error_class):
        create_loader(NeighborLoader)(indices)
    with pytest.raises(error_class):
        list(create_loader(NeighborLoader, batch_sampler=[indices], batch_size=1, shuffle=False))


@pytest.mark.parametrize("loader_class", LOADER_CLASSES)
@pytest.mark.parametrize("convert", [list, torch.tensor])
def test_loader_follows_a_sampler_and_a_batch_sampler(loader_class, convert):
    data = create_untyped_data()
    loader = loader_class(data, [2], sampler=convert([9, 2, 2, 7, 1]), batch_size=2, drop_last=True)
    assert [batch.input_id.tolist() for batch in loader] == [[9, 2], [2, 7]]
    batches = [[3], [8, 8, 1], [0, 5]]
    loader = loader_class(data, [2], batch_sampler=list(map(convert, batches)))
    assert (len(loader), [batch.input_id.tolist() for batch in loader]) == (3, batches)
    loader.set_epoch(0, 2)
    assert [batch.input_id.tolist() for batch in loader] == batches[2:]


def test_loader_balances_classes_with_an_imbalanced_sampler():
    data = create_untyped_data()
    data.y = (torch.arange(60) < 6).long()
    sampler = pyg.loader.ImbalancedSampler(data, num_samples=20_000)
    loader = NeighborLoader(data, [2], sampler=sampler, batch_size=100)
    labels = torch.cat([batch.y[: batch.batch_size] for batch in loader])
    assert len(labels) == 20_000
    assert labels.float().mean().item() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("worker_count", [0, 2])
def test_loader_reads_an_endless_sampler(worker_count):
    sampler = itertools.cycle(range(60))
    loader = NeighborLoader(create_untyped_data(), [1], sampler=sampler, num_workers=worker_count)
    assert [int(batch.input_id) for batch in itertools.islice(loader, 62)] == [*range(60), 0, 1]


def test_loader_lets_a_sampler_react_to_earlier_batches():
    requests = [0]

    class FeedbackSampler:
        def __iter__(self):
            while requests:
                yield [requests.pop()]

    seeds = []
    for batch in NeighborLoader(create_untyped_data(), [1], batch_sampler=FeedbackSampler()):
        seeds.append(int(batch.input_id))
        requests += [seeds[-1] + 2] * (len(seeds) < 4)
    assert seeds == [0, 2, 4, 6]


def mark_worker(worker_id):
    os.environ["TEST_WORKER_ID"] = str(worker_id)


def record_worker(batch):
    batch.worker_id = os.environ.get("TEST_WORKER_ID")
    return batch


def test_loader_runs_worker_init_fn_and_transform_in_workers():
    options = {"num_workers": 2, "worker_init_fn": mark_worker, "transform": record_worker}
    assert [batch.worker_id for batch in create_loader(NeighborLoader, **options)] == list("0101")
    loader = create_loader(NeighborLoader, filter_per_worker=False, **options)
    assert all("worker_id" not in batch for batch in loader)


@pytest.mark.parametrize("loader_class", LOADER_CLASSES)
@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 2},
        {"num_workers": 2, "worker_init_fn": mark_worker, "persistent_workers": True},
        {"num_workers": 1, "worker_init_fn": mark_worker, "filter_per_worker": False},
        {"transform_sampler_output": copy.copy},
        {"prefetch": 1, "pin_memory": True, "timeout": 60, "is_sorted": True},
    ],
)
def test_loader_yields_the_same_batches_however_it_runs(loader_class, options):
    loader, expected = create_loader(loader_class, **options), create_loader(loader_class)
    for _ in range(2):
        assert list_edges(loader) == list_edges(expected)


@pytest.mark.parametrize("loader_class", LOADER_CLASSES)
@pytest.mark.parametrize("method_name", ["filter_fn", "collate_fn"])
def test_loader_calls_an_overridden_method(loader_class, method_name):
    arguments = []

    def record_call(self, argument):
        arguments.append(argument)
        return getattr(loader_class, method_name)(self, argument)

    loader = create_loader(type("Subclass", (loader_class,), {method_name: record_call}))
    assert list_edges(loader) == list_edges(create_loader(loader_class))
    assert len(arguments) == len(loader)
    assert isinstance(
        arguments[0], list if method_name == "collate_fn" else pyg.sampler.SamplerOutput
    )


def test_loader_builds_batches_from_a_transformed_sampler_output():
    def drop_edges(output):
        output.row, output.col, output.edge = output.row[:1], output.col[:1], output.edge[:1]
        return output

    for batch in create_loader(NeighborLoader, transform_sampler_output=drop_edges):
        assert (batch.edge_index.shape, batch.edge_attr.shape) == ((2, 1), (1, 2))


def test_loader_warns_that_a_collate_fn_argument_is_replaced():
    with pytest.warns(UserWarning, match="`collate_fn` is replaced"):
        create_loader(NeighborLoader, collate_fn=list)


def test_loader_times_out_waiting_for_a_batch():
    node_count = 2000
    edge_index = torch.randint(node_count, (2, 100 * node_count))
    data = pyg.data.Data(edge_index=edge_index, num_nodes=node_count)
    options = {"batch_size": node_count, "disjoint": True, "timeout": 1e-6}
    with pytest.raises(RuntimeError, match="timed out after timeout=1e-06"):
        next(iter(NeighborLoader(data, [30, 30], **options)))


def test_zip_loader_joins_loaders():
    data = create_untyped_data()
    loaders = [NeighborLoader(data, [2], torch.arange(10, 30)), LinkNeighborLoader(data, [2])]
    for filter_per_worker in (True, False):
        for nodes, links in pyg.loader.ZipLoader(loaders, filter_per_worker, batch_size=5):
            assert torch.equal(nodes.n_id[:5], links.input_id + 10)


def test_model_inference_takes_a_loader():
    data, model = create_untyped_data(), pyg.nn.GraphSAGE(4, 8, 2).eval()
    actual = model.inference(NeighborLoader(data, [-1], batch_size=7))
    torch.testing.assert_close(actual, model(data.x, data.edge_index))


@pytest.mark.parametrize("loader_class", LOADER_CLASSES)
@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda loader: pickle.loads(pickle.dumps(loader))]
)
def test_loader_copy_continues_with_the_next_epoch(loader_class, duplicate):
    loader = create_loader(loader_class)
    running_epoch = iter(loader)
    next(running_epoch)
    loader_copy = duplicate(loader)
    assert list_edges(loader_copy) == list_edges(loader)
    loader_copy.data.x += 1
    assert not torch.equal(loader_copy([0]).x[0], loader([0]).x[0])


def test_typed_link_loader_survives_pickling():
    loader = LinkNeighborLoader(create_typed_data(), [2], BUYS, neg_sampling_ratio=1, seed=0)
    for actual, expected in zip(pickle.loads(pickle.dumps(loader)), loader, strict=True):
        assert torch.equal(actual["item"].x, expected["item"].x)


@pytest.mark.parametrize("uses_generator", [False, True])
def test_loader_takes_each_epochs_seed_from_torch(uses_generator):
    generator = torch.Generator() if uses_generator else torch.default_generator
    loader = create_loader(
        NeighborLoader, seed=None, generator=generator if uses_generator else None
    )
    epochs = []
    for seed in (1, 1, None):
        if seed:
            generator.manual_seed(seed)
        epochs.append(list_edges(loader))
    assert epochs[0] == epochs[1] != epochs[2]
    loader.set_epoch(2, 1)
    assert list_edges(loader) == epochs[2][1:]


def test_loader_partitions_its_targets_among_ranks():
    loaders = [create_loader(NeighborLoader, rank=rank, world_size=2, seed=None) for rank in (0, 1)]
    targets = torch.cat([batch.input_id for loader in loaders for batch in loader])
    assert (sorted(targets.tolist()), len(loaders[0])) == (list(range(60)), 2)


def test_loader_applies_an_assignment_to_its_sampler():
    loader = create_loader(NeighborLoader)
    loader.node_sampler.num_neighbors = [1]
    assert all(len(batch.num_sampled_edges) == 1 for batch in loader)


def test_loader_serves_concurrent_iterations():
    loader, results = create_loader(NeighborLoader, batch_size=1, shuffle=False), []
    threads = [
        threading.Thread(target=lambda: results.append([int(batch.n_id[0]) for batch in loader]))
        for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [list(range(60))] * 3


@pytest.mark.parametrize("loader_class", LOADER_CLASSES)
def test_loader_is_freed_without_the_garbage_collector(loader_class):
    loader = create_loader(loader_class)
    next(iter(loader))
    reference = weakref.ref(loader)
    del loader
    assert reference() is None
