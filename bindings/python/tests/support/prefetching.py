"""A loader whose batches are prefetched before the test writes to their rows."""

import graphfeed as gf
import numpy as np

from .graphs import generate_edges
from .processes import wait_until

NODE_COUNT, BATCH_COUNT = 5000, 6
EXPECTED_VALUES = list(range(BATCH_COUNT))
GRAPH = gf.Graph.from_edges(*generate_edges(NODE_COUNT, 20_000), NODE_COUNT)


def iterate_after_prefetch(loader):
    """Yield each batch after the prefetch queue has filled."""
    for batch in loader:
        batch_count = min(batch.number + 4, len(loader))
        wait_until(lambda count=batch_count: loader.timings()["batches"] >= count)
        yield batch


def create_loader(device="cpu", **tables):
    seeds = np.arange(BATCH_COUNT) + 1234
    return gf.NodeLoader(GRAPH, seeds, [0], batch_size=1, shuffle=False, device=device, **tables)


def read_after_writes(table, write_row, device="cpu"):
    """Return each batch's value. After batch `i`, write `i + 1` to the row of the next batch."""
    values = []
    for batch in iterate_after_prefetch(create_loader(device, features={"x": table}, labels=table)):
        assert batch.labels.tolist() == batch.features["x"].tolist()
        values.append(batch.labels.tolist()[0][0])
        write_row(batch.nodes.tolist()[0] + 1, batch.number + 1)
    return values


def create_table():
    return np.zeros((NODE_COUNT, 16), np.float32)


def start_epoch(table):
    batches = iter(create_loader(features={"x": table}))
    next(batches)
    return batches
