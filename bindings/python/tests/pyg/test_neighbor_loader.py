"""`graphfeed.pyg.NeighborLoader`: attributes, input validation and training."""

import graphfeed as gf
import numpy as np
import pytest
from support.pyg_data import BUYS, KNOWS, create_typed_data, create_untyped_data

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric")

from graphfeed.nn import Embedding  # noqa: E402
from graphfeed.pyg import NeighborLoader  # noqa: E402


def test_neighbor_loader_trains_a_pyg_model_with_layer_trimming():
    data = create_untyped_data()
    model = pyg.nn.GraphSAGE(4, 32, 2, 3)
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.03), []
    loader = NeighborLoader(
        data, [5, 5], batch_size=30, shuffle=True, num_workers=2, persistent_workers=True
    )
    for batch in (batch for _ in range(25) for batch in loader):
        counts = {
            "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
            "num_sampled_edges_per_hop": batch.num_sampled_edges,
        }
        out = model(batch.x, batch.edge_index, **counts)[: batch.batch_size]
        torch.testing.assert_close(out, model(batch.x, batch.edge_index)[: batch.batch_size])
        losses.append(torch.nn.functional.cross_entropy(out, batch.y[: batch.batch_size]))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 2


def test_neighbor_loader_slices_list_numpy_and_trainable_attributes():
    data = create_untyped_data()
    data.names = [f"n{i}" for i in range(60)]
    data.embedding = torch.randn(60, 2, requires_grad=True)
    data.array = np.arange(60)
    batch = next(
        iter(
            NeighborLoader(
                data, [2], batch_size=4, weight_attr="edge_weight", transform=lambda value: value
            )
        )
    )
    assert batch.names == [f"n{i}" for i in batch.n_id.tolist()]
    assert (batch.array.tolist(), batch.title) == (batch.n_id.tolist(), "untyped")
    batch.embedding.sum().backward()
    assert data.embedding.grad.sum() == 2 * batch.num_nodes


@pytest.mark.parametrize(
    "options",
    [
        {"subgraph_type": "undirected"},
        {"input_id": torch.arange(3)},
        {"device": "meta"},
        {"time_attr": "missing", "input_time": torch.zeros(60)},
        {"weight_attr": "y"},
        {"input_time": torch.zeros(60)},
        {"temporal_strategy": "first"},
        {"no_such_thing": 1},
    ],
)
def test_neighbor_loader_rejects_an_invalid_option_by_name(options):
    with pytest.raises(gf.Error, match=f"`{next(iter(options))}`"):
        NeighborLoader(create_untyped_data(), [1], **options)


def test_neighbor_loader_rejects_float_times_that_may_be_rounded():
    data = create_untyped_data()
    data.time = torch.arange(60.0) + 1e9
    with pytest.raises(gf.BadValueError, match="float32 may have rounded"):
        NeighborLoader(data, [1], time_attr="time")


def test_neighbor_loader_reads_current_attributes_for_each_batch():
    data = pyg.data.Data(x=torch.zeros(8, 1), edge_index=torch.tensor([[0], [1]]))
    values = []
    for batch_index, batch in enumerate(NeighborLoader(data, [1])):
        values.append((int(batch.x[0]), "y" in batch))
        if batch_index % 2:
            data.x = data.x + 1
        else:
            data.x += 1
        if batch_index == 4:
            data.y = torch.ones(8)
    assert values == [(batch_index, batch_index > 4) for batch_index in range(8)]


@pytest.mark.parametrize(
    ("attributes", "options", "message"),
    [
        ({"edge_index": torch.tensor([[2.6, 1.2], [0.4, 0]])}, {}, "edge_index has dtype .*float"),
        ({"edge_index": torch.zeros(5, 2).long()}, {}, r"\(5, 2\).*\(2, num_edges\)"),
        ({"edge_index": torch.tensor([[0], [9]])}, {}, r"data.edge_index\[1\]\[0\] is 9"),
        ({}, {"input_nodes": torch.ones(2, 2)}, r"input_nodes has shape \(2, 2\)"),
        ({}, {"input_nodes": [0.5]}, "input_nodes has dtype torch.float64"),
        ({}, {"input_nodes": [7]}, r"input_nodes\[0\] is 7"),
        ({}, {"input_nodes": np.ones(3, bool)}, r"input_nodes is a mask of shape \(3,\)"),
        ({}, {"input_nodes": np.uint8([1, 0, 0, 1]), "disjoint": True}, "input_nodes.*mask"),
        ({}, {"input_nodes": np.ma.array([0, 1], mask=[0, 1])}, "input_nodes has 1 missing"),
        ({"y": np.ma.array([1, 2, 3, 4], mask=[0, 1, 0, 0])}, {}, "data.y has 1 missing"),
        ({}, {"num_neighbors": 5}, "`num_neighbors` is 5: it must be a list"),
        ({}, {"batch_size": 0}, "batch_size is 0"),
        ({}, {"sampler": [0], "world_size": 2, "rank": 0}, "already selects the targets"),
        ({}, {"time_attr": "tmie"}, "`time_attr` is 'tmie', which is no attribute"),
        ({"time": torch.arange(3)}, {"time_attr": "time"}, r"'time', which has shape \(3,\)"),
        ({}, {"num_neighbors": {"a": [1]}}, "`num_neighbors` is {'a'"),
        ({}, {"num_neighbors": [-2]}, "num_neighbors: a fanout is -2"),
        (
            {"time": torch.arange(4)},
            {"input_nodes": [0], "input_time": [2.5], "time_attr": "time"},
            r"input_time\[0\] is 2.5",
        ),
        ({"time": torch.arange(4) / 2}, {"time_attr": "time"}, r"data.time\[1\] is 0.5"),
    ],
)
def test_neighbor_loader_rejects_a_lossy_input_by_name(attributes, options, message):
    data = pyg.data.Data(num_nodes=4, **{"edge_index": torch.tensor([[0], [1]]), **attributes})
    with pytest.raises(gf.Error, match=message):
        NeighborLoader(data, **{"num_neighbors": [1], **options})


@pytest.mark.parametrize("convert", [np.array, list, torch.tensor])
def test_neighbor_loader_reads_any_boolean_mask(convert):
    data = pyg.data.Data(edge_index=torch.tensor([[0], [1]]), num_nodes=4)
    (batch,) = NeighborLoader(data, [1], convert([False, False, True, True]), batch_size=4)
    assert batch.n_id.tolist() == batch.input_id.tolist() == [2, 3]


def test_neighbor_loader_reads_attributes_changed_after_construction():
    data = create_untyped_data()
    data.edge_index = pyg.EdgeIndex(data.edge_index)
    loader = NeighborLoader(data, [2], torch.arange(10, 20), batch_size=4)
    del loader.data.x
    loader.data.num_nodes, loader.data.y = 60, -torch.arange(60)
    batch = next(iter(loader))
    assert (batch.x, batch.y[:4].tolist(), len(batch.y)) == (
        None,
        [-10, -11, -12, -13],
        batch.num_nodes,
    )


def test_neighbor_loader_reads_reallocated_attributes():
    data = create_untyped_data()
    loader = NeighborLoader(data, [2], batch_size=60)
    for reallocate in (data.share_memory_, lambda: setattr(data.x, "data", -data.x)):
        reallocate()
        (batch,) = loader
        assert torch.equal(batch.x, data.x[batch.n_id])


def test_neighbor_loader_returns_no_edges_for_zero_hops():
    assert next(iter(NeighborLoader(create_untyped_data(), []))).edge_index.shape == (2, 0)
    assert next(iter(NeighborLoader(create_typed_data(), [], "user")))[BUYS].edge_attr.shape == (
        0,
        2,
    )


@pytest.mark.parametrize("is_typed", [False, True])
def test_neighbor_loader_gives_each_repeated_seed_its_neighborhood(is_typed):
    data, seeds = create_typed_data() if is_typed else create_untyped_data(), [5, 3, 5, 9, 3]
    (batch,) = NeighborLoader(data, [-1, -1], ("user", seeds) if is_typed else seeds, batch_size=5)
    model = pyg.nn.GraphSAGE(-1, 8, 2)
    if is_typed:
        model = pyg.nn.to_hetero(model, data.metadata())
        actual, expected = (
            model(graph.x_dict, graph.edge_index_dict)["user"] for graph in (batch, data)
        )
    else:
        actual, expected = (model(graph.x, graph.edge_index) for graph in (batch, data))
    store = batch["user"] if is_typed else batch
    assert (store.n_id[:5].tolist(), store.num_sampled_nodes[0]) == (seeds, 5)
    torch.testing.assert_close(actual[:5], expected[seeds])


@pytest.mark.parametrize("options", [{"subgraph_type": "induced"}, {"directed": False}])
def test_neighbor_loader_returns_every_edge_of_an_induced_subgraph(options):
    data = create_untyped_data()
    for batch in NeighborLoader(data, [2, 1], batch_size=9, **options):
        is_induced = torch.isin(data.edge_index, batch.n_id).all(0)
        assert sorted(batch.e_id.tolist()) == is_induced.nonzero().flatten().tolist()
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
        assert torch.equal(batch.edge_attr, data.edge_attr[batch.e_id])


@pytest.mark.filterwarnings("ignore:Sparse CS")
@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc, torch.sparse_coo])
@pytest.mark.parametrize("name", ["adj_t", "adj"])
@pytest.mark.parametrize("transform_sampler_output", [None, lambda output: output])
def test_neighbor_loader_slices_a_sparse_matrix(layout, name, transform_sampler_output):
    dense = torch.rand(30, 30) * (torch.rand(30, 30) < 0.1)
    matrix = (dense if name == "adj_t" else dense.T).to_sparse(layout=layout)
    data = pyg.data.Data(x=torch.randn(30, 2), **{name: matrix})
    options = {"batch_size": 4, "transform_sampler_output": transform_sampler_output}
    for batch in NeighborLoader(data, [-1], **options):
        assert (batch[name].layout, "edge_index" in batch) == (layout, False)
        rows = batch[name].to_dense() if name == "adj_t" else batch[name].to_dense().T
        torch.testing.assert_close(
            (rows @ batch.x)[: batch.batch_size], (dense @ data.x)[batch.input_id]
        )


@pytest.mark.parametrize("is_typed", [False, True])
def test_neighbor_loader_reads_a_feature_store_and_a_graph_store(is_typed):
    from torch_geometric.testing import MyFeatureStore, MyGraphStore

    features, graph = MyFeatureStore(), MyGraphStore()
    data = create_untyped_data()
    node_type, relation = ("user", KNOWS) if is_typed else (None, None)
    for name in ("x", "time"):
        features.put_tensor(data[name], group_name=node_type, attr_name=name, index=None)
    graph.put_edge_index(data.edge_index, edge_type=relation, layout="coo", size=(60, 60))
    options = {"num_neighbors": [-1, -1], "batch_size": 20, "time_attr": "time"}
    loader = NeighborLoader((features, graph), input_nodes=node_type, **options)
    for batch, expected in zip(loader, NeighborLoader(data, **options), strict=True):
        assert torch.equal((batch["user"] if is_typed else batch).x, expected.x)
        assert torch.equal((batch[KNOWS] if is_typed else batch).edge_index, expected.edge_index)


def test_neighbor_loader_samples_a_graph_without_edges():
    (batch,) = NeighborLoader(pyg.data.Data(x=torch.arange(3)), [2], batch_size=3)
    assert (batch.x.tolist(), batch.num_edges) == ([0, 1, 2], 0)
    data = pyg.data.HeteroData(user={"x": torch.arange(3)})
    (batch,) = NeighborLoader(data, [2], "user", batch_size=3)
    assert (batch["user"].x.tolist(), batch.edge_types) == ([0, 1, 2], [])


@pytest.mark.parametrize("transform_sampler_output", [None, lambda output: output])
def test_neighbor_loader_slices_attributes_of_any_dtype_and_layout(transform_sampler_output):
    data = create_untyped_data()
    data.half, data.mask = data.x.bfloat16(), data.y == 0
    data.strided, data.neighbor_index = data.x[:, ::2], torch.randint(60, (3, 60))
    data.names, data.edge_names = np.array([f"n{i}" for i in range(60)]), list(range(150))
    data.quantized = gf.quantize_table(data.x, "int8")
    batch = NeighborLoader(data, [3], transform_sampler_output=transform_sampler_output)([7, 8])
    for name in ("half", "mask", "strided"):
        assert torch.equal(batch[name], data[name][batch.n_id])
    assert torch.equal(batch.neighbor_index, data.neighbor_index[:, batch.n_id])
    assert batch.names.tolist() == [f"n{i}" for i in batch.n_id.tolist()]
    assert batch.edge_names == batch.e_id.tolist()
    torch.testing.assert_close(batch.quantized, batch.x, atol=0.05, rtol=0)
    assert "num_edges" not in batch


def test_neighbor_loader_passes_gradients_to_an_attribute_that_becomes_trainable():
    data = create_untyped_data()
    batches = iter(NeighborLoader(data, [2], batch_size=4))
    assert not next(batches).x.requires_grad
    data.x.requires_grad_()
    batch = next(batches)
    batch.x.sum().backward()
    assert data.x.grad.sum() == batch.x.numel()


def test_neighbor_loader_yields_independent_batches_of_the_class_of_data():
    class TitledData(pyg.data.HeteroData):
        pass

    data = TitledData(create_typed_data().to_dict())
    data.title = "shop"
    first, second = NeighborLoader(data, [2], "user", batch_size=20)
    first.title, first["user"].extra = "changed", 1
    assert (type(second), second.title, data.title) == (TitledData, "shop", "shop")
    assert "extra" not in second["user"]
    assert "extra" not in data["user"]
    assert first[BUYS].size() == (first["user"].num_nodes, first["item"].num_nodes)


@pytest.mark.parametrize("transform_sampler_output", [None, lambda output: output])
def test_neighbor_loader_slices_a_sparse_tensor_of_each_relation(transform_sampler_output):
    pytest.importorskip("torch_sparse")
    data = create_typed_data()
    sparse_data = pyg.transforms.ToSparseTensor("edge_time", layout=None)(data.clone())
    options = {"batch_size": 40, "transform_sampler_output": transform_sampler_output}
    (batch,) = NeighborLoader(sparse_data, [-1, -1], "user", **options)
    dst, src, times = batch[BUYS].adj_t.coo()
    assert batch[BUYS].adj_t.sizes() == [batch["item"].num_nodes, batch["user"].num_nodes]
    edges = torch.stack([batch["user"].n_id[src], batch["item"].n_id[dst], times])
    all_edges = torch.cat([data[BUYS].edge_index, data[BUYS].edge_time[None]])
    assert sorted(edges.T.tolist()) == sorted(all_edges.T.tolist())


@pytest.mark.parametrize("transform_sampler_output", [None, lambda output: output])
@pytest.mark.parametrize("is_embedding", [False, True])
@pytest.mark.parametrize("is_typed", [False, True])
def test_neighbor_loader_counts_nodes_by_a_table(is_typed, is_embedding, transform_sampler_output):
    embedding = Embedding(60, 4)
    rows = embedding.weight.detach()
    nodes = {"x": embedding if is_embedding else gf.quantize_table(rows, "int8")}
    nodes["y"], edges = torch.arange(60), {"edge_index": torch.randint(50, (2, 200))}
    data = (
        pyg.data.HeteroData({"user": nodes, KNOWS: edges})
        if is_typed
        else pyg.data.Data(**nodes, **edges)
    )
    options = {"transform_sampler_output": transform_sampler_output}
    loader = NeighborLoader(data, [2], "user" if is_typed else None, **options)
    store = loader([55, 3])["user"] if is_typed else loader([55, 3])
    assert (len(loader), store.y[:2].tolist(), store.x.requires_grad) == (60, [55, 3], is_embedding)
    torch.testing.assert_close(store.x, rows[store.y], atol=0.05, rtol=0)


def test_neighbor_loader_keeps_the_parallel_edges_of_a_relation_that_stays_directed():
    data, buys = pyg.data.HeteroData(), ("user", "buys", "item")
    data["user"].num_nodes = data["item"].num_nodes = 5
    data[buys].edge_index, data[buys].edge_attr = torch.tensor([[1, 1], [0, 0]]), torch.arange(2)
    with pytest.warns(UserWarning, match="reverse edge type"):
        batch = NeighborLoader(data, [-1], "item", subgraph_type="bidirectional")([0])
    assert sorted(batch[buys].edge_attr.tolist()) == [0, 1]


def test_neighbor_loader_rejects_the_maximum_time_only_where_it_would_lose_neighbors():
    max_time = 2**63 - 1
    data = pyg.data.Data(
        edge_index=torch.tensor([[1, 2], [0, 0]]), time=torch.tensor([7, max_time, 5])
    )
    data.num_nodes, options = 3, {"time_attr": "time", "input_nodes": torch.tensor([0])}
    (batch,) = NeighborLoader(data, [-1], **options)
    assert batch.n_id.tolist() == [0, 2]
    with pytest.raises(gf.BadValueError, match=f"both have the time {max_time}"):
        NeighborLoader(data, [-1], input_time=torch.tensor([max_time]), **options)


def test_neighbor_loader_reflects_a_write_through_data():
    array = np.zeros((5000, 16), np.float32)
    data = pyg.data.Data(x=torch.from_numpy(array), edge_index=torch.tensor([[0], [1]]))
    loader = NeighborLoader(data, [0], torch.arange(1234, 1264), batch_size=1)
    for index, batch in enumerate(loader):
        assert batch.x[0, 0] == index
        assert array.flags.writeable == (index == len(loader) - 1)
        data.x.data[batch.n_id + 1] = index + 1
    assert array.flags.writeable


@pytest.mark.filterwarnings("ignore:Unable to accurately infer")
def test_num_nodes_property_of_a_subclass_counts_isolated_nodes():
    class FeatureData(pyg.data.Data):
        @property
        def num_nodes(self):
            return len(self.features)

    data = FeatureData(features=torch.arange(6), edge_index=torch.tensor([[0, 1], [1, 2]]))
    batches = list(NeighborLoader(data, [-1]))
    assert [batch.features.tolist() for batch in batches] == [[0], [1, 0], [2, 1], [3], [4], [5]]


def test_time_attr_on_nodes_and_edges_is_rejected():
    data = pyg.data.HeteroData()
    data["a"].time, data["a"].num_nodes = torch.arange(3), 3
    data["a", "to", "a"].update({"edge_index": torch.tensor([[0], [1]]), "time": torch.arange(1)})
    with pytest.raises(gf.BadValueError, match="which both nodes and edges have"):
        NeighborLoader(data, [1], "a", time_attr="time")


def test_neighbor_loader_takes_a_pyg_index_as_input_nodes():
    (batch,) = NeighborLoader(create_untyped_data(), [0], pyg.Index([1, 2]), batch_size=2)
    assert batch.n_id.tolist() == [1, 2]


def test_neighbor_loader_rejects_a_mask_with_an_unsorted_index():
    data = create_untyped_data()
    mask = pytest.importorskip("pandas").Series(np.arange(data.num_nodes) < 3)[::-1]
    with pytest.raises(gf.BadValueError, match="input_nodes has an unsorted pandas index"):
        NeighborLoader(data, [1], mask)


def test_neighbor_loader_gives_no_rows_to_types_that_data_gains_later():
    data, relation = create_typed_data(), ("tag", "describes", "user")
    loader = NeighborLoader(data, [-1], "user", batch_size=4)
    data["tag"].x, data["tag"].num_nodes = torch.ones(3, 2), 3
    data[relation].edge_index = torch.tensor([[2, 1], [0, 1]])
    data[relation].edge_attr = torch.ones(2, 5)
    batch = next(iter(loader))
    assert batch.validate()
    assert (batch["tag"].x.shape, batch["tag"].num_nodes, len(batch["tag"].n_id)) == ((0, 2), 0, 0)
    assert (batch[relation].edge_index.shape, batch[relation].edge_attr.shape) == ((2, 0), (0, 5))


def test_neighbor_loader_keeps_the_attributes_of_a_custom_copy():
    class HistoryData(pyg.data.Data):
        def __copy__(self):
            result = super().__copy__()
            result.history = ["copied"]
            return result

    data = HistoryData(edge_index=torch.tensor([[0, 1], [1, 2]]), num_nodes=4, history=[])
    assert [batch.history for batch in NeighborLoader(data, [1], batch_size=2)] == [["copied"]] * 2


def test_neighbor_loader_construction_draws_no_random_number():
    data = create_untyped_data()
    state = torch.get_rng_state()
    NeighborLoader(data, [2], shuffle=True)
    assert torch.equal(torch.get_rng_state(), state)
