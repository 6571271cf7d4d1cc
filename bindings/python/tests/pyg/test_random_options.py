"""Compares the loaders with PyG's on random graphs and random combinations of options."""

import copy
import itertools
import math
import os
import random

import pytest
from support.pyg_batches import canonicalize_batch, get_store
from support.pyg_cases import generate_case, get_endpoint_types, list_relations

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric")

import graphfeed.pyg  # noqa: E402

pytestmark = [
    pytest.mark.skipif(not pyg.typing.WITH_PYG_LIB, reason="PyG's own loaders need pyg-lib"),
    pytest.mark.filterwarnings("ignore"),
]

SEEDS = range(2 * int(os.environ.get("GRAPHFEED_TEST_EXAMPLES", "60")))
MAX_BATCH_COUNT = 3


def create_graphfeed_loader(seed, case, **link_rules):
    """Return a loader that builds its batches in one of three ways, which `seed` selects."""
    data, sampler_options, options = case
    has_links = "edge_label_index" in options
    if seed % 3 == 0:
        sampler = graphfeed.pyg.NeighborSampler(data, **sampler_options, **link_rules)
        return (pyg.loader.LinkLoader if has_links else pyg.loader.NodeLoader)(
            data, sampler, **options
        )
    # A `transform_sampler_output` makes the loader build its batches with `filter_fn`.
    options = {**options, "transform_sampler_output": copy.copy if seed % 3 == 1 else None}
    loader_class = graphfeed.pyg.LinkNeighborLoader if has_links else graphfeed.pyg.NeighborLoader
    return loader_class(data, **sampler_options, **options, **link_rules)


@pytest.mark.parametrize("has_links", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_loaders_match_pyg(seed, has_links):
    data, sampler_options, options = case = generate_case(seed, has_links=has_links)
    loader = create_graphfeed_loader(seed, case, **({"exclude": False} if has_links else {}))
    pyg_class = pyg.loader.LinkNeighborLoader if has_links else pyg.loader.NeighborLoader
    pyg_loader = pyg_class(data, **sampler_options, **options)
    assert len(loader) == len(pyg_loader)
    for actual, expected in itertools.islice(zip(loader, pyg_loader, strict=True), MAX_BATCH_COUNT):
        assert canonicalize_batch(actual, data) == canonicalize_batch(expected, data)


def list_global_pairs(batch, relation):
    """Return the positives and then the negatives of `batch`, and the count of the positives."""
    sources, destinations = (get_store(batch, key) for key in get_endpoint_types(relation))
    store = get_store(batch, relation)
    if "src_index" in sources:
        columns = torch.column_stack([destinations.dst_pos_index, destinations.dst_neg_index])
        local_ids = sources.src_index.repeat(columns.shape[1]), columns.T.flatten()
    else:
        local_ids = store.edge_label_index
    pairs = torch.stack([sources.n_id[local_ids[0]], destinations.n_id[local_ids[1]]])
    return pairs, len(store.input_id)


def encode_pairs(pairs):
    return pairs[0] << 32 | pairs[1]


def delete_links(data, relation, pairs):
    """Return `data` without `pairs` in `relation`, and reversed in itself and in its reverse."""
    data = copy.copy(data)
    for key in list_relations(data):
        store, orientations = get_store(data, key), []
        if key is None or key[1].removeprefix("rev_") == relation[1].removeprefix("rev_"):
            orientations = [pairs if key == relation else pairs.flip(0)]
            if key is None or key[0] == key[2]:
                orientations = [pairs, pairs.flip(0)]
        for deleted in orientations:
            is_kept = ~torch.isin(encode_pairs(store.edge_index), encode_pairs(deleted))
            for name in [name for name in store.keys() if name.startswith("edge_")]:  # noqa: SIM118
                value = store[name]
                store[name] = value[:, is_kept] if name == "edge_index" else value[is_kept]
    return data


def list_global_edges(batch):
    edges = {}
    for relation in list_relations(batch):
        sources, destinations = (get_store(batch, key).n_id for key in get_endpoint_types(relation))
        rows, columns = get_store(batch, relation).edge_index
        edges[relation] = set(encode_pairs([sources[rows], destinations[columns]]).tolist())
    return edges


@pytest.mark.parametrize("seed", SEEDS)
def test_link_batch_equals_that_of_pyg_on_the_graph_without_its_links(seed):
    data, sampler_options, options = case = generate_case(
        seed, has_links=True, tests_exclusion=True
    )
    generator = random.Random(seed)
    mode, amount = generator.choice(
        [("binary", 0.5), ("binary", 2), ("triplet", 1), ("triplet", 3)]
    )
    options |= {"neg_sampling": {"mode": mode, "amount": amount}, "edge_label": None}
    relation = options["edge_label_index"][0] if list_relations(data) != [None] else None
    is_strict = generator.random() < 0.5
    loader = create_graphfeed_loader(seed, case, strict=is_strict)
    for batch in itertools.islice(loader, MAX_BATCH_COUNT):
        pairs, link_count = list_global_pairs(batch, relation)
        targets = torch.stack([loader.input_data.row, loader.input_data.col])
        assert torch.equal(pairs[:, :link_count], targets[:, get_store(batch, relation).input_id])
        assert pairs.shape[1] == link_count + math.ceil(link_count * amount)
        pyg_loader = pyg.loader.LinkNeighborLoader(
            delete_links(data, relation, pairs),
            edge_label_index=(relation, pairs) if relation else pairs,
            **sampler_options,
        )
        assert list_global_edges(batch) == list_global_edges(
            pyg_loader(list(range(pairs.shape[1])))
        )
