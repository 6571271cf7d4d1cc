"""A batch's edge attributes follow the entries of its sparse `adj_t` or `adj`."""

import graphfeed as gf
import pytest

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric")

from graphfeed.pyg import NeighborLoader  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
each_layout = pytest.mark.parametrize("layout", ["coo", "uncoalesced", "csr", "csc"])
NODE_COUNT = 30


def create_matrix(layout):
    generator = torch.Generator().manual_seed(0)
    dense = torch.rand(NODE_COUNT, NODE_COUNT, generator=generator)
    dense *= dense > 0.85
    if layout != "uncoalesced":
        return dense.to_sparse(layout=getattr(torch, f"sparse_{layout}"))
    entries = dense.to_sparse()
    return torch.sparse_coo_tensor(entries.indices().flip(1), entries.values().flip(0), dense.shape)


def list_entries(matrix):
    """Return the (row, column) and the value of each entry, in storage order."""
    if matrix.layout is torch.sparse_coo:
        return matrix._indices().T, matrix._values()
    indices, values = pyg.utils.to_edge_index(matrix)
    if matrix.layout is torch.sparse_csc:
        columns = torch.repeat_interleave(matrix.ccol_indices().diff())
        indices = torch.stack([matrix.row_indices(), columns])
    return indices.T, values


@each_layout
@pytest.mark.parametrize("name", ["adj_t", "adj"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"replace": True},
        {"subgraph_type": "induced"},
        {"transform_sampler_output": lambda x: x},
    ],
    ids=["default", "replace", "induced", "filter_fn"],
)
def test_edge_attributes_follow_the_entries_of_the_matrix(layout, name, options):
    matrix = create_matrix(layout)
    entries, values = list_entries(matrix)
    data = pyg.data.Data(x=torch.ones(NODE_COUNT, 1), edge_attr=entries.clone(), **{name: matrix})
    data.edge_weight = values.clone().requires_grad_()
    for batch in NeighborLoader(data, [4, 4], batch_size=8, **options):
        local_entries, local_values = list_entries(batch[name])
        assert batch[name].layout is matrix.layout
        assert torch.equal(batch.n_id[local_entries], batch.edge_attr)
        assert torch.equal(entries[batch.e_id], batch.edge_attr)
        assert torch.equal(local_values, batch.edge_weight)


def test_layer_with_edge_attributes_matches_the_whole_graph():
    edge_index = list_entries(create_matrix("coo"))[0].T
    data = pyg.data.Data(
        torch.randn(NODE_COUNT, 4), edge_index, torch.randn(edge_index.shape[1], 4)
    )
    data = pyg.transforms.ToSparseTensor(remove_edge_index=False, layout=torch.sparse_csr)(data)
    layer = pyg.nn.GINEConv(torch.nn.Identity())
    batch = next(iter(NeighborLoader(data, [-1, -1], batch_size=8)))
    for edges in (batch.adj_t, batch.edge_index):
        expected = layer(data.x, data.adj_t, data.edge_attr)[:8]
        torch.testing.assert_close(layer(batch.x, edges, batch.edge_attr)[:8], expected)


@each_layout
def test_loader_reflects_a_write_to_the_values_of_the_matrix(layout):
    data = pyg.data.Data(x=torch.ones(NODE_COUNT, 1), adj_t=create_matrix(layout))
    loader = NeighborLoader(data, [-1], batch_size=8)
    list(loader)
    list_entries(data.adj_t)[1].fill_(2)
    assert set(list_entries(next(iter(loader)).adj_t)[1].tolist()) == {2}


def test_edge_attributes_with_two_edge_orders_are_rejected():
    matrix = create_matrix("csr")
    edge_index = list_entries(matrix)[0].T.flip(0).flip(1)
    data = pyg.data.Data(x=torch.ones(NODE_COUNT, 1), edge_index=edge_index, adj_t=matrix)
    loader = NeighborLoader(data, [-1], batch_size=NODE_COUNT)
    assert next(iter(loader)).edge_index.shape == edge_index.shape
    data.edge_attr = torch.ones(edge_index.shape[1], 2)
    with pytest.raises(gf.BadValueError, match="adj_t and edge_index have different edges"):
        list(loader)
