"""Ranks that split shuffled targets must have the same seed."""

from collections import Counter

import graphfeed as gf
import numpy as np
import pytest
from graphfeed import _ranks

GRAPH = gf.Graph.from_edges([0], [799])


def test_loader_rejects_a_seed_that_differs_from_that_of_another_rank(monkeypatch):
    distributed = pytest.importorskip("torch.distributed")
    store = distributed.HashStore()
    monkeypatch.setattr(distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(distributed, "get_world_size", lambda: 2)
    monkeypatch.setattr(distributed.distributed_c10d, "_get_default_store", lambda: store)
    monkeypatch.setattr(_ranks, "_divide_threads", lambda world_size: None)

    def create_loaders(rank, seeds):
        monkeypatch.setattr(distributed, "get_rank", lambda: rank)
        monkeypatch.setattr(_ranks, "_loader_count_by_length", Counter())
        for seed in seeds:
            gf.NodeLoader(GRAPH, np.arange(800), [0], seed=seed, distributed=True)

    create_loaders(0, [5, 6, 7])
    with pytest.raises(gf.BadValueError, match="seed is 8 on rank 1, but 7 on another rank"):
        create_loaders(1, [5, 6, 8])
