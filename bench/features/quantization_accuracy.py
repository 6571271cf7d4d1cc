"""Measures what each quantized format costs in the test accuracy of GraphSAGE.

    python -m bench.features.quantization_accuracy cora.npz facebook_pages.npz

A file has `src`, `dst`, `labels` and CSR features, as examples/datasets.py describes. Its features
are tested as they are, and projected on their 128 principal components. Without a split, 10% of
the nodes are for training. Every format has the same seeds, batches and initial weights.
"""

from __future__ import annotations

import argparse
from typing import Any

import graphfeed as gf
import numpy as np
import torch
from graphfeed.nn import GraphSAGE
from graphfeed.quantization import QuantizedFormat

FORMATS: list[QuantizedFormat] = ["int8", "float8", "int4"]
DENSE_WIDTH, STEP_COUNT = 128, 60


def measure_accuracy(graph: gf.Graph, table: Any, arrays: dict[str, Any], seed: int) -> float:
    """Return the percentage of the test nodes that a newly trained model classifies correctly."""
    torch.manual_seed(seed)
    labels = arrays["labels"].long()
    options = {"features": {"x": table}, "labels": labels, "seed": seed}
    model = GraphSAGE(table.shape[1], 64, 2, int(labels.max()) + 1, dropout=0.5)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    loader = gf.NodeLoader(graph, arrays["train_idx"], [10, 10], batch_size=128, **options)
    for _ in range(-(-STEP_COUNT // len(loader))):
        for batch in loader:
            optimizer.zero_grad()
            scores = model(batch)[batch.seed_index]
            torch.nn.functional.cross_entropy(scores, batch.labels).backward()
            optimizer.step()
    test_nodes = arrays["test_idx"]
    (batch,) = gf.NodeLoader(graph, test_nodes, [-1, -1], batch_size=len(test_nodes), **options)
    with torch.no_grad():
        predictions = model.eval()(batch)[batch.seed_index].argmax(1)
    return 100 * float((predictions == batch.labels).double().mean())


def compare_formats(graph: gf.Graph, x: torch.Tensor, arrays: dict[str, Any], seeds: range) -> None:
    baseline = None
    for name in FORMATS:
        table = gf.quantize_table(x, name)
        error = float((gf.gather(table, torch.arange(len(x))) - x).norm() / x.norm())
        if error == 0:
            print(f"  {name:8} decodes exactly, so training is unchanged", flush=True)
            continue
        if baseline is None:
            baseline = np.array([measure_accuracy(graph, x, arrays, seed) for seed in seeds])
            print(
                f"  float32  {baseline.mean():.2f}% (standard deviation {baseline.std(ddof=1):.2f})"
            )
        changes = [measure_accuracy(graph, table, arrays, seed) for seed in seeds] - baseline
        standard_error = changes.std(ddof=1) / len(seeds) ** 0.5
        print(
            f"  {name:8} {changes.mean():+.2f} points (standard error {standard_error:.2f}); "
            f"relative error of the features {error:.2%}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    for path in arguments.paths:
        torch.manual_seed(0)
        arrays = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
        parts = (arrays[f"feat_{name}"] for name in ("indptr", "indices", "data"))
        x = torch.sparse_csr_tensor(*parts, arrays["feat_shape"].tolist()).to_dense()
        if "train_idx" not in arrays:
            split = torch.randperm(len(x)).tensor_split([len(x) // 10])
            arrays["train_idx"], arrays["test_idx"] = split
        edges = torch.stack([arrays["src"], arrays["dst"]])
        src, dst = torch.cat([edges, edges.flip(0)], 1).unique(dim=1)
        graph = gf.Graph.from_edges(src, dst, len(x))
        left_vectors, singular_values, _ = torch.pca_lowrank(x, DENSE_WIDTH)
        for name, features in [("original", x), ("dense", left_vectors * singular_values)]:
            print(f"{path}, {name} features of width {features.shape[1]}")
            compare_formats(graph, features, arrays, range(arguments.seeds))


if __name__ == "__main__":
    main()
