"""graphfeed's tables as attributes of a PyG `Data`."""

import graphfeed as gf
import pytest

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric")

from graphfeed.nn import Embedding  # noqa: E402
from graphfeed.pyg import NeighborLoader, NeighborSampler  # noqa: E402

EDGE_INDEX = torch.randint(20, (2, 50), generator=torch.Generator().manual_seed(0))


@pytest.fixture(params=["quantized", "cached", "embedding"])
def create_table(request):
    return {
        "quantized": lambda row_count: gf.quantize_table(torch.randn(row_count, 3), "int8"),
        "cached": lambda row_count: gf.FeatureTable(torch.randn(row_count, 3), 0),
        "embedding": lambda row_count: Embedding(row_count, 3),
    }[request.param]


@pytest.mark.parametrize(
    ("name", "reorder"),
    [
        ("x", lambda data: data.subgraph(torch.arange(20).flip(0))),
        ("x", lambda data: next(iter(pyg.loader.NodeLoader(data, NeighborSampler(data, [2]))))),
        ("edge_attr", lambda data: data.sort(sort_by_row=False)),
        ("edge_attr", lambda data: data.coalesce()),
        ("edge_attr", pyg.transforms.ToUndirected()),
        ("edge_attr", pyg.transforms.RandomLinkSplit()),
    ],
)
def test_pyg_raises_instead_of_leaving_a_table_in_the_old_order(create_table, name, reorder):
    table = create_table(20 if name == "x" else 50)
    data = pyg.data.Data(edge_index=EDGE_INDEX, num_nodes=20, **{name: table})
    with pytest.raises((TypeError, ValueError, AttributeError), match=type(table).__name__):
        reorder(data)


def test_data_reports_the_level_and_the_width_of_a_table(create_table):
    data = pyg.data.Data(create_table(20), EDGE_INDEX, create_table(50), num_nodes=20)
    assert (data.num_features, data.num_edge_features) == (3, 3)
    assert (data.node_attrs(), sorted(data.edge_attrs())) == (["x"], ["edge_attr", "edge_index"])


def test_loader_rejects_a_table_without_a_row_for_each_node_or_edge(create_table):
    with pytest.raises(gf.BadValueError, match=r"data\.x \(\w+\) has 19 rows"):
        NeighborLoader(pyg.data.Data(create_table(19), EDGE_INDEX, num_nodes=20), [2])([0])


@pytest.mark.parametrize("name", ["vocabulary", "node_vocabulary"])
def test_graph_level_embedding_does_not_set_the_node_count(name):
    data = pyg.data.Data(torch.randn(20, 3), EDGE_INDEX, y=torch.arange(20))
    data[name] = Embedding(100, 3)
    batch = NeighborLoader(data, [2])([10, 11])
    assert (batch.y[:2].tolist(), batch[name]) == ([10, 11], data[name])
    assert data.subgraph(torch.tensor([3, 4])).y.tolist() == [3, 4]


@pytest.mark.parametrize("is_embedding", [False, True])
def test_trainable_attribute_gets_its_gradient_with_workers(is_embedding):
    x = Embedding(20, 3) if is_embedding else torch.randn(20, 3, requires_grad=True)
    data, options = pyg.data.Data(x, EDGE_INDEX), {"num_workers": 1, "timeout": 20}
    loader = NeighborLoader(data, [0], batch_size=20, transform=lambda batch: batch, **options)
    next(iter(loader)).x.sum().backward()
    assert (x.weight if is_embedding else x).grad.sum() == 60
    with pytest.raises(gf.BadValueError, match=r"data\.x requires a gradient"):
        next(iter(NeighborLoader(data, [0], worker_init_fn=int, **options)))


def test_hetero_data_conversions_do_not_drop_a_table(create_table):
    data, relation = pyg.data.HeteroData(), ("user", "buys", "item")
    data["user"].num_nodes = data["item"].num_nodes = 20
    data["user"].x, data[relation].edge_index = create_table(20), EDGE_INDEX
    assert pyg.transforms.ToUndirected()(data)["user"].x is data["user"].x
    with pytest.raises(gf.BadTypeError, match="to_homogeneous cannot select the rows of x"):
        data.to_homogeneous()
    assert data.to_homogeneous(node_attrs=[]).num_nodes == 40
    data[relation].edge_attr = create_table(50)
    with pytest.raises(gf.BadTypeError, match="ToUndirected cannot select the rows of edge_attr"):
        pyg.transforms.ToUndirected()(data)
