"""Small `Data` and `HeteroData` graphs. Importing this module without PyG skips the test file."""

import numpy as np
import pytest

from support.graphs import generate_edges

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric")

BUYS = ("user", "buys", "item")
SOLD = ("item", "rev_buys", "user")
KNOWS = ("user", "knows", "user")


def generate_edge_index(node_count, edge_count, seed):
    return torch.from_numpy(np.stack(generate_edges(node_count, edge_count, seed, np.int64)))


def create_untyped_data():
    torch.manual_seed(0)
    attributes = {
        "x": torch.randn(60, 4),
        "y": torch.randint(3, (60,)),
        "time": torch.randint(9, (60,)),
    }
    attributes |= {"edge_attr": torch.randn(150, 2), "edge_time": torch.randint(9, (150,))}
    return pyg.data.Data(
        edge_index=generate_edge_index(60, 150, 0),
        edge_weight=torch.rand(150),
        title="untyped",
        **attributes,
    )


def create_typed_data():
    torch.manual_seed(0)
    data = pyg.data.HeteroData()
    data["user"].x = torch.randn(40, 4)
    data["item"].x = torch.randn(45, 3)
    data["user"].y = torch.randint(3, (40,))
    data["user"].time, data["item"].time = torch.randint(9, (40,)), torch.randint(9, (45,))
    for relation, edge_index in [
        (BUYS, generate_edge_index(40, 90, 1)),
        (SOLD, generate_edge_index(40, 90, 1).flip(0)),
        (KNOWS, generate_edge_index(40, 70, 2)),
    ]:
        data[relation].edge_index = edge_index
        data[relation].edge_time = torch.randint(9, edge_index.shape[1:])
    data[BUYS].edge_attr = torch.randn(90, 2)
    return data
