"""Tables whose row count shows that they do not match the edges' IDs are rejected."""

import pickle

import graphfeed as gf
import numpy as np
import pytest
from support.graphs import generate_edges

NODE_COUNT = 5000
GRAPH = gf.Graph.from_edges(*generate_edges(NODE_COUNT, 20_000), NODE_COUNT)
X = np.random.default_rng(0).random((NODE_COUNT, 4), np.float32)


@pytest.mark.parametrize("is_pickled", [False, True])
@pytest.mark.parametrize("static_shapes", [False, True])
def test_last_hop_rejects_the_table_of_the_whole_graph(static_shapes, is_pickled):
    (batch,) = gf.NodeLoader(GRAPH, np.arange(10), [3, 3], static_shapes=static_shapes)
    batch = pickle.loads(pickle.dumps(batch)) if is_pickled else batch
    hop, scores = batch.hops[-1], X[:, 0]
    calls = [
        lambda: hop.spmm(X),
        lambda: hop.spmm_backward(X, X[: hop.num_dst]),
        lambda: hop.compute_sddmm(X, X[: hop.num_dst]),
        lambda: hop.aggregate_with_attention(X, scores[batch.nodes], scores[: hop.num_dst]),
    ]
    for call in calls:
        with pytest.raises(gf.BadValueError, match="5000 rows, one for each node of the graph"):
            call()
    assert np.array_equal(hop.spmm(X, nodes=batch.nodes), hop.spmm(X[batch.nodes]))


def test_flattened_table_is_rejected():
    batch = GRAPH.sample(np.arange(10), [3])
    calls = [
        lambda: gf.NodeLoader(GRAPH, [0], [1], features={"x": X.ravel()}),
        lambda: gf.NodeLoader(GRAPH, [0], [1], labels=X.ravel().astype(int)),
        lambda: GRAPH.spmm(X.ravel()),
        lambda: batch.hops[0].spmm(X.ravel()),
        lambda: batch.hops[0].spmm(X[batch.nodes].ravel()),
    ]
    for call in calls:
        with pytest.raises(gf.BadValueError, match=r"looks flattened .* shape \(\d+, 4\)"):
            call()
    (batch,) = gf.NodeLoader(GRAPH, [0], [1], labels=X.ravel()[: NODE_COUNT + 1])
    assert batch.labels.tolist() == [X[0, 0]]
