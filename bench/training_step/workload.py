"""The model sizes, the inputs and the training step that every backend shares."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from .. import data, loader_trials

FANOUTS = [10, 10, 10]
HIDDEN_WIDTH, CLASS_COUNT, HEAD_COUNT = 256, 47, 4

#: Starts an epoch, and yields the loss of each step.
RunEpoch = Callable[[], Iterator[Any]]


class StepCase(NamedTuple):
    """Written as "sage:float32:1024:products", of which a prefix is enough."""

    #: "sage", "gat", or "link" for GraphSAGE on pairs with a negative each.
    model: str
    #: "float32", which is TF32 on a GPU, or "bfloat16" for autocast.
    dtype: str = "float32"
    batch_size: int = 1024
    #: A generated graph, or an .npz file with `src` and `dst`.
    graph: str = "products"

    @classmethod
    def parse_case(cls, text: str) -> StepCase:
        fields: list[Any] = [int(field) if field.isdigit() else field for field in text.split(":")]
        return cls(*fields)

    @property
    def output_width(self) -> int:
        return HIDDEN_WIDTH if self.model == "link" else CLASS_COUNT


class Inputs(NamedTuple):
    """A graph in CSC format with its tables."""

    indptr: Any
    indices: Any
    x: Any
    labels: Any


@functools.lru_cache(maxsize=1)
def load_inputs(graph_name: str) -> Inputs:
    arrays = *data.load_graph(graph_name), loader_trials.generate_features(graph_name)
    indptr, indices, x = map(torch.from_numpy, arrays)
    return Inputs(indptr, indices, x, (x[:, 1] * CLASS_COUNT).long())


def generate_targets(case: StepCase, step_count: int) -> Any:
    """Return the seeds of an epoch of up to `step_count` full batches, or pairs of shape (2, n)."""
    csc, rng = data.load_graph(case.graph), np.random.default_rng(8)
    population = len(csc.indices) if case.model == "link" else csc.node_count
    count = min(step_count, population // case.batch_size) * case.batch_size
    targets = rng.choice(population, count, replace=False)
    if case.model == "link":
        targets = np.stack([csc.indices[targets], data.find_destinations(csc, targets)])
    return torch.from_numpy(targets)


def compute_link_losses(rows: Any, src: Any, dst: Any, negatives: Any) -> Any:
    """Return the ranking loss of each pair against its negative."""
    src_rows, dst_rows, negative_rows = (
        rows.index_select(0, local_ids) for local_ids in (src, dst, negatives)
    )
    return functional.softplus((src_rows * (negative_rows - dst_rows)).sum(1))


def create_step(case: StepCase, model: Any, compute_loss: Callable[[Any], Any]) -> Any:
    """Return the function that trains `model` on one batch."""
    device_type = next(model.parameters()).device.type
    optimizer = torch.optim.Adam(model.parameters(), fused=device_type == "cuda" or None)
    uses_autocast = case.dtype == "bfloat16"

    def train_step(batch: Any) -> Any:
        optimizer.zero_grad()
        with torch.autocast(device_type, torch.bfloat16, enabled=uses_autocast):
            loss = compute_loss(batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return train_step
