"""Loads the dataset of the training examples from an .npz file, or generates a small one.

The file must contain `src` and `dst`, and for node classification `labels`. Features are optional:
either `x`, or a CSR matrix in `feat_indptr`, `feat_indices`, `feat_data` and `feat_shape`. So is
the node split, in `train_idx` and `test_idx`.
"""

from __future__ import annotations

import argparse
import sys
import zipfile
from dataclasses import dataclass
from typing import Any

import graphfeed as gf
import numpy as np
import torch


@dataclass
class Dataset:
    src: Any
    dst: Any
    x: Any
    #: None if the file has no labels. An unlabeled node has the label -1.
    labels: Any
    train_nodes: Any
    test_nodes: Any


def _generate_arrays(node_count: int = 2000, class_count: int = 5) -> dict[str, Any]:
    """Communities of 20 nodes, each of one class, with noisy features."""
    rng = np.random.default_rng(0)
    src = rng.integers(0, node_count, 4 * node_count)
    dst = src // 20 * 20 + rng.integers(0, 20, len(src))
    labels = np.arange(node_count) // 20 % class_count
    x = (
        rng.normal(size=(node_count // 20, 32)).repeat(20, 0)
        + np.eye(32)[labels]
        + 2 * rng.normal(size=(node_count, 32))
    )
    return {
        "src": np.concatenate([src, dst]),
        "dst": np.concatenate([dst, src]),
        "x": x,
        "labels": labels,
    }


def _read_arrays(path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        return dict(np.lib.npyio.NpzFile(file))


def _create_dataset(arrays: dict[str, Any]) -> Dataset:
    if not {"src", "dst"} <= set(arrays):
        raise ValueError(f"it needs the arrays src and dst, but contains {', '.join(arrays)}")
    node_count = gf.Graph.from_edges(
        arrays["src"], arrays["dst"], arrays.get("num_nodes")
    ).num_nodes
    rng = np.random.default_rng(0)
    if "feat_shape" in arrays:
        x = np.zeros(arrays["feat_shape"], np.float32)
        x[np.arange(len(x)).repeat(np.diff(arrays["feat_indptr"])), arrays["feat_indices"]] = (
            arrays["feat_data"]
        )
    else:
        x = arrays["x"] if "x" in arrays else rng.normal(size=(node_count, 64))
    labels = arrays["labels"].ravel() if "labels" in arrays else None
    if len(x) < node_count or (labels is not None and len(labels) != len(x)):
        raise ValueError(f"its features and labels need a row for each of {node_count} nodes")
    train_nodes, test_nodes = np.array_split(
        rng.permutation(np.arange(len(x)) if labels is None else np.flatnonzero(labels >= 0)), 2
    )
    integer_arrays = (
        arrays["src"],
        arrays["dst"],
        labels,
        arrays.get("train_idx", train_nodes),
        arrays.get("test_idx", test_nodes),
    )
    src, dst, *labels_and_split = (
        None if ids is None else torch.from_numpy(ids.astype(np.int64)) for ids in integer_arrays
    )
    return Dataset(src, dst, torch.from_numpy(x.astype(np.float32)), *labels_and_split)


def load_dataset(path: str | None, needs_labels: bool) -> Dataset:
    """Load the .npz file `path`, or generate a dataset if it is None. Exit if it is unusable."""
    try:
        dataset = _create_dataset(_read_arrays(path) if path else _generate_arrays())
        if needs_labels and dataset.labels is None:
            raise ValueError("it has no labels")
    except (OSError, KeyError, ValueError, MemoryError, zipfile.BadZipFile, gf.Error) as error:
        sys.exit(f"cannot use {path}: {error}")
    return dataset


def parse_command_line(
    description: str | None, needs_labels: bool
) -> tuple[Dataset, argparse.Namespace]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("graph", nargs="?", help="an .npz file; by default, a generated graph")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    return load_dataset(args.graph, needs_labels), args
