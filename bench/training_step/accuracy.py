"""Compare the test accuracy of graphfeed's training path with that of PyG's loader and models.

Usage: python -m bench.training_step.accuracy FILE.npz...

A file has `src`, `dst`, `labels`, CSR features in `feat_indptr`, `feat_indices`, `feat_data` and
`feat_shape`, and optionally `train_idx` and `test_idx`. PyG's loader needs pyg-lib.
"""

from __future__ import annotations

import argparse
import statistics
from pathlib import Path
from typing import Any

import graphfeed as gf
import graphfeed.nn
import numpy as np
import torch
import torch_geometric.nn
from graphfeed.torch import capture_step
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.utils import to_torch_csr_tensor

FANOUTS, HIDDEN_WIDTH, SEED_COUNT = [10, 10], 64, 5
#: Every run takes about this many steps, of this many seeds.
STEP_COUNT, BATCH_SIZE = 60, 64
MODEL_OPTIONS: dict[str, dict[str, Any]] = {"GraphSAGE": {}, "GAT": {"heads": 4}}


def load_dataset(path: str) -> Data:
    """Without a split in the file, 1,280 random nodes train and the others test."""
    arrays = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
    csr_arrays = (arrays[f"feat_{name}"] for name in ("indptr", "indices", "data"))
    x = torch.sparse_csr_tensor(*csr_arrays, arrays["feat_shape"].tolist()).to_dense()
    nodes = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
    return Data(
        x,
        torch.stack([arrays["src"], arrays["dst"]]).long(),
        y=arrays["labels"].long(),
        train_nodes=arrays.get("train_idx", nodes[:1280]).tolist(),
        test_nodes=arrays.get("test_idx", nodes[1280:]).tolist(),
    )


def measure_accuracy(data: Data, library: str, model_name: str, seed: int, device: str) -> float:
    torch.manual_seed(seed)
    model_class = getattr(
        graphfeed.nn if library == "graphfeed" else torch_geometric.nn, model_name
    )
    sizes = data.x.shape[1], HIDDEN_WIDTH, len(FANOUTS), int(data.y.max()) + 1
    model = model_class(*sizes, dropout=0.5, **MODEL_OPTIONS[model_name]).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    x, seeds = data.x.to(device), torch.tensor(data.train_nodes)

    def update_model(scores: Any, labels: Any) -> None:
        optimizer.zero_grad()
        functional.cross_entropy(scores, labels).backward()
        optimizer.step()

    if library == "graphfeed":
        graph = gf.Graph.from_edges(data.edge_index[0], data.edge_index[1], len(x)).to(device)
        options = {"features": {"x": x}, "labels": data.y, "seed": seed, "static_shapes": True}
        loader = gf.NodeLoader(graph, seeds, FANOUTS, batch_size=BATCH_SIZE, **options)
        run_step = capture_step(lambda batch: update_model(model(batch), batch.labels))
    else:
        graph_data = Data(data.x, data.edge_index, y=data.y)
        loader = NeighborLoader(graph_data, FANOUTS, seeds, batch_size=BATCH_SIZE, shuffle=True)

        def run_step(batch: Any) -> None:
            batch, count = batch.to(device), batch.batch_size
            update_model(model(batch.x, batch.edge_index)[:count], batch.y[:count])

    for _ in range(max(STEP_COUNT // len(loader), 1)):
        for batch in loader:
            run_step(batch)
    with torch.no_grad():
        if library == "graphfeed":
            scores = model.inference(graph, x)
        else:
            # With a sparse matrix, `SAGEConv` stores no row for each edge.
            edges = data.edge_index.to(device)
            adjacency = to_torch_csr_tensor(edges.flip(0), size=len(x))
            scores = model.eval()(x, adjacency if model_name == "GraphSAGE" else edges)
    return float((scores.argmax(1).cpu() == data.y)[data.test_nodes].double().mean())


def compare_accuracy() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--libraries", nargs="+", default=["graphfeed", "pyg"])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    print("| Graph | Model |", " | ".join(arguments.libraries), "|")
    for path in arguments.paths:
        data = load_dataset(path)
        for model_name in MODEL_OPTIONS:
            cells = [Path(path).stem, model_name]
            for library in arguments.libraries:
                percentages = [
                    100 * measure_accuracy(data, library, model_name, seed, arguments.device)
                    for seed in range(SEED_COUNT)
                ]
                cells.append(
                    f"{statistics.mean(percentages):.1f} ± {statistics.stdev(percentages):.1f}"
                )
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    compare_accuracy()
