"""Store the dataset of node_classification.py in a directory, for graphsage.cpp."""

from __future__ import annotations

import argparse

import graphfeed as gf
from datasets import load_dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("output_directory")
parser.add_argument("graph", nargs="?", help="an .npz file; by default, a generated graph")
args = parser.parse_args()

data = load_dataset(args.graph, needs_labels=True)
gf.save_dataset(
    args.output_directory,
    gf.Graph.from_edges(data.src, data.dst, len(data.x)),
    features={"x": data.x},
    labels=data.labels,
    arrays={"train_nodes": data.train_nodes, "test_nodes": data.test_nodes},
)
