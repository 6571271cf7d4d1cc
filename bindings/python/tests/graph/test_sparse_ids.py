"""Node IDs with large gaps, for which an inferred node count would invent nodes."""

import pickle

import graphfeed as gf
import numpy as np
import pytest

REMEDIES = r"(?=.*`num_nodes`)(?=.*`read_graph`)"
BUYS = ("user", "buys", "item")
#: A ring over every tenth ID.
SRC = np.arange(0, 1000, 10)
DST = np.roll(SRC, 1)


@pytest.mark.parametrize(
    "derive_graph",
    [lambda graph: graph, gf.Graph.reverse, lambda graph: pickle.loads(pickle.dumps(graph))],
)
def test_sample_negatives_rejects_sparse_ids(placement, derive_graph):
    graph = derive_graph(placement.store_graph(gf.Graph.from_edges(SRC, DST)))
    for strict in (True, False):
        with pytest.raises(gf.BadValueError, match=f"{REMEDIES}891 of the 991"):
            graph.sample_negatives(placement.to_device(SRC), strict=strict)
    assert len(graph.sample(placement.to_device([0]), [1]).nodes) == 2


def test_link_loader_rejects_sparse_ids_only_with_negatives():
    graph = gf.Graph.from_edges(SRC, DST)
    with pytest.raises(gf.BadValueError, match=REMEDIES):
        gf.LinkLoader(graph, (SRC, DST), [1], batch_size=10)
    assert len(list(gf.LinkLoader(graph, (SRC, DST), [1], batch_size=10, negatives=0))) == 10


@pytest.mark.parametrize(
    "graph",
    [
        gf.Graph.from_edges(SRC, DST, 991),
        gf.Graph.from_edges(SRC, DST, node_times=np.zeros(991, int)),
        gf.Graph.from_edges(np.arange(0, 800), np.arange(1, 801) % 800 + 190),
    ],
)
def test_sample_negatives_accepts_declared_counts_and_dense_ids(graph):
    assert graph.sample_negatives(SRC[:9], count=2).shape == (9, 2)


def test_sample_negatives_checks_the_destination_type():
    graph = gf.HeteroGraph({BUYS: (np.arange(100), SRC)})
    for candidate in (graph, pickle.loads(pickle.dumps(graph)), graph.reverse().reverse()):
        with pytest.raises(gf.BadValueError, match=f'{REMEDIES}.*"item"'):
            candidate.sample_negatives([0])
    assert graph.reverse().sample_negatives([0]).shape == (1, 1)
    declared = gf.HeteroGraph({BUYS: (np.arange(100), SRC)}, {"item": 991})
    assert declared.sample_negatives([0]).shape == (1, 1)


@pytest.mark.parametrize("large_id", [2**24, 2**31 + 5, 2**44])
def test_constructors_reject_one_huge_id(device, large_id):
    src, dst = device.to_device([0, 1]), device.to_device([1, large_id])
    with pytest.raises((gf.BadValueError, gf.OutOfRangeError), match=REMEDIES):
        gf.Graph.from_edges(src, dst)
    with pytest.raises((gf.BadValueError, gf.OutOfRangeError), match=REMEDIES):
        gf.HeteroGraph({BUYS: (src, dst)})
