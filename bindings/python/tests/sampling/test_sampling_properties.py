"""Property-based tests of uniform sampling with exclusion, compared with reference.py."""

import graphfeed as gf
import numpy as np
import reference
from hypothesis import given
from hypothesis import strategies as st
from support.batches import batch_to_lists
from support.strategies import ANY_ID, ID_DTYPES, RANDOM_SEEDS

FANOUT_VALUES = st.sampled_from([-1, 0, 1, 2, 3, 5, 16, 17, 64, 65, 90])


@st.composite
def generate_sampling_case(draw, placement):
    """Return a graph, seeds and options, and the rows that the reference samples from."""
    node_count, edge_count = draw(st.integers(1, 30)), draw(st.sampled_from([0, 1, 7, 60, 400]))
    rng = np.random.default_rng(draw(RANDOM_SEEDS))
    src = rng.integers(0, node_count, edge_count)
    dst = np.sort((rng.random(edge_count) ** 3 * node_count).astype(int))
    numbering = draw(st.sampled_from(["positions", "shuffled", "own"]))
    edge_ids = (
        rng.integers(-5, edge_count + 5, edge_count)
        if numbering == "own"
        else np.arange(edge_count)
    )
    if numbering == "shuffled":
        dst = rng.permutation(dst)
        graph = gf.Graph.from_edges(
            src.astype(draw(ID_DTYPES)), dst.astype(draw(ID_DTYPES)), node_count
        )
    else:
        indptr = np.searchsorted(dst, np.arange(node_count + 1)).astype(draw(ID_DTYPES))
        custom_ids = edge_ids.astype(draw(ID_DTYPES)) if numbering == "own" else None
        graph = gf.Graph(indptr, src.astype(draw(ID_DTYPES)), custom_ids)

    node_strategy = st.integers(0, node_count - 1)
    seeds = draw(st.lists(node_strategy, max_size=40))
    pairs = draw(st.lists(st.tuples(node_strategy, node_strategy), max_size=12))
    excluded = draw(st.lists(st.integers(0, edge_count - 1), max_size=30)) if edge_count else []
    options = {"seed": draw(RANDOM_SEEDS), "replace": draw(st.booleans())}
    if excluded:
        options["exclude_edges"] = draw(st.sampled_from([placement.to_device, gf.Filter]))(excluded)
    if pairs:
        options["exclude_pairs"] = [
            placement.to_device(endpoints, draw(ID_DTYPES))
            for endpoints in zip(*pairs, strict=True)
        ]
    rows = reference.build_rows(
        zip(src.tolist(), dst.tolist(), edge_ids.tolist(), strict=True), excluded, pairs
    )
    return placement.store_graph(graph), seeds, options, rows


@given(
    st.data(),
    st.lists(FANOUT_VALUES, max_size=3),
    st.sampled_from(["all", "new"]),
    st.booleans(),
    ID_DTYPES,
)
def test_sample_matches_the_reference(placement, data, fanouts, expand, fetch_indices, id_dtype):
    graph, seeds, options, rows = data.draw(generate_sampling_case(placement))
    batch = graph.sample(
        placement.to_device(seeds, id_dtype),
        fanouts,
        expand=expand,
        fetch_indices=fetch_indices,
        **options,
    )
    assert batch_to_lists(batch.fetch_indices()) == reference.sample_hops(
        rows, seeds, fanouts, options["seed"], replace=options["replace"], expand=expand
    )


@given(st.data(), FANOUT_VALUES, st.booleans(), ID_DTYPES)
def test_sample_neighbors_matches_the_reference(placement, data, fanout, fetch_indices, id_dtype):
    graph, seeds, options, rows = data.draw(generate_sampling_case(placement))
    sample = graph.sample_neighbors(
        placement.to_device(seeds, id_dtype), fanout, fetch_indices=fetch_indices, **options
    )
    assert (sample.indices is not None) == fetch_indices
    actual = (
        sample.indptr.tolist(),
        sample.fetch_indices().tolist(),
        sample.original_edge_ids.tolist(),
    )
    assert actual == reference.sample_one_hop(
        rows, seeds, fanout, options["seed"], replace=options["replace"]
    )
    assert np.asarray(graph.indices)[np.asarray(sample.csc_positions)].tolist() == actual[1]


@given(st.data(), FANOUT_VALUES, st.booleans(), st.lists(ANY_ID))
def test_without_edges_matches_the_reference(placement, data, fanout, fetch_indices, removed_ids):
    graph, seeds, options, rows = data.draw(generate_sampling_case(placement))
    sample = graph.sample_neighbors(
        placement.to_device(seeds), fanout, fetch_indices=fetch_indices, **options
    )
    filtered_sample = sample.without_edges(gf.Filter(placement.to_device(removed_ids)))
    indptr, sources, ids = reference.sample_one_hop(
        rows, seeds, fanout, options["seed"], replace=options["replace"]
    )
    kept_indices = [i for i, edge in enumerate(ids) if edge not in removed_ids]
    assert filtered_sample.indptr.tolist() == np.searchsorted(kept_indices, indptr).tolist()
    assert filtered_sample.original_edge_ids.tolist() == [ids[i] for i in kept_indices]
    assert filtered_sample.fetch_indices().tolist() == [sources[i] for i in kept_indices]
