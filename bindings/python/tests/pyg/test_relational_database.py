"""The loader configurations that RelBench's models use, on a generated shop database."""

import pytest

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric")

from graphfeed.pyg import NeighborLoader, NeighborSampler  # noqa: E402
from torch_geometric.sampler import NodeSamplerInput  # noqa: E402

ROW_COUNTS = {"customer": 30, "product": 12, "review": 400}
#: A task table, in which a customer has a row for each of several times.
CUSTOMERS, TIMES = torch.arange(90) % 30, (torch.arange(90) // 30 + 1) * 100


def create_database(create_features=lambda row_count: torch.arange(row_count)):
    torch.manual_seed(0)
    data = pyg.data.HeteroData()
    for name, row_count in ROW_COUNTS.items():
        data[name].tf = create_features(row_count)
    data["review"].time = torch.randperm(400)
    for name in ("customer", "product"):
        foreign_keys = torch.stack([torch.arange(400), torch.randint(ROW_COUNTS[name], (400,))])
        data["review", f"f2p_{name}", name].edge_index = foreign_keys
        data[name, f"rev_f2p_{name}", "review"].edge_index = foreign_keys.flip(0)
    return data


def check_trees(batch, seed_type, seeds, times):
    """Check that each seed has a separate subgraph, with no review after its time."""
    assert torch.equal(batch[seed_type].n_id[: len(seeds)], seeds)
    assert torch.equal(batch[seed_type].seed_time, times)
    assert batch["review"].num_nodes > 0
    assert (batch["review"].time <= times[batch["review"].batch]).all()
    for (source_type, _, destination_type), (src, dst) in batch.edge_index_dict.items():
        assert torch.equal(batch[source_type].batch[src], batch[destination_type].batch[dst])


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
@pytest.mark.parametrize("worker_count", [0, 1])
def test_entity_task_attaches_labels_to_batches_of_tensor_frames(worker_count):
    torch_frame = pytest.importorskip("torch_frame")

    def create_frame(row_count):
        columns = {torch_frame.numerical: torch.arange(float(row_count))[:, None]}
        return torch_frame.TensorFrame(columns, {torch_frame.numerical: ["id"]})

    def attach_labels(batch):
        batch["customer"].y = -CUSTOMERS[batch["customer"].input_id]
        return batch

    loader = NeighborLoader(
        create_database(create_frame),
        [8, 4],
        ("customer", CUSTOMERS),
        TIMES,
        time_attr="time",
        transform=attach_labels,
        batch_size=32,
        shuffle=True,
        num_workers=worker_count,
        persistent_workers=worker_count > 0,
    )
    for batch in loader:
        check_trees(batch, "customer", -batch["customer"].y, TIMES[batch["customer"].input_id])
        for store in batch.node_stores:
            assert torch.equal(store.tf.feat_dict[torch_frame.numerical][:, 0].long(), store.n_id)


def test_recommendation_task_shares_a_sampler_between_two_node_loaders():
    data = create_database()
    sampler = NeighborSampler(data, [8, 4], disjoint=True, time_attr="time", share_memory=True)
    for node_type, seeds in [("customer", CUSTOMERS), ("product", CUSTOMERS % 12)]:
        output = sampler.sample_from_nodes(NodeSamplerInput(seeds, seeds, TIMES, node_type))
        batch = pyg.loader.NodeLoader(data, sampler, node_type).filter_fn(output)
        check_trees(batch, node_type, seeds, TIMES)
        assert all(torch.equal(store.tf, store.n_id) for store in batch.node_stores)


def test_identity_aware_task_gets_the_most_recent_rows_in_both_directions():
    data = create_database()
    options = {"subgraph_type": "bidirectional", "temporal_strategy": "last", "batch_size": 90}
    (batch,) = NeighborLoader(
        data, [2, 1], ("customer", CUSTOMERS), TIMES, time_attr="time", **options
    )
    check_trees(batch, "customer", CUSTOMERS, TIMES)
    for name in ("customer", "product"):
        forward = batch["review", f"f2p_{name}", name].edge_index
        backward = batch[name, f"rev_f2p_{name}", "review"].edge_index.flip(0)
        assert sorted(forward.T.tolist()) == sorted(backward.T.tolist())
    authors, review_times = (
        data["review", "f2p_customer", "customer"].edge_index[1],
        data["review"].time,
    )
    for tree, (customer, time) in enumerate(zip(CUSTOMERS, TIMES, strict=True)):
        expected = sorted(review_times[(authors == customer) & (review_times <= time)].tolist())
        assert sorted(batch["review"].time[batch["review"].batch == tree].tolist()) == expected[-2:]
