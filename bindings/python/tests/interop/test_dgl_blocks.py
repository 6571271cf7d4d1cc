"""`convert_to_blocks`, compared with DGL's own sampler and with its layers on the whole graph."""

import itertools
import random

import graphfeed as gf
import numpy as np
import pytest
from support.graphs import generate_edges

dgl = pytest.importorskip("dgl")
torch = pytest.importorskip("torch")
convert_to_blocks = pytest.importorskip("graphfeed.dgl").convert_to_blocks

NODE_COUNT, WIDTH = 200, 4
SEEDS = np.array([5, 17, 5, 199, 3])
NODE_COUNTS = {"user": 60, "item": 40, "shop": 9, "tag": 3}
RELATIONS = [
    ("user", "buys", "item"),
    ("item", "bought", "user"),
    ("user", "follows", "user"),
    ("shop", "sells", "item"),
]
LAYER_FACTORIES = {
    "sage": lambda: dgl.nn.SAGEConv(WIDTH, WIDTH, "mean"),
    "sage-pool": lambda: dgl.nn.SAGEConv(WIDTH, WIDTH, "pool"),
    "gcn": lambda: dgl.nn.GraphConv(WIDTH, WIDTH, norm="right", allow_zero_in_degree=True),
    "gat": lambda: dgl.nn.GATConv(WIDTH, WIDTH // 2, 2, allow_zero_in_degree=True),
    "gin": lambda: dgl.nn.GINConv(torch.nn.Linear(WIDTH, WIDTH)),
}


def generate_typed_edges():
    rng = np.random.default_rng(0)
    return {
        relation: tuple(
            torch.tensor(rng.integers(0, NODE_COUNTS[name], 90)) for name in relation[::2]
        )
        for relation in RELATIONS
    }


def list_edges(block, relation):
    """Return the sorted (edge ID, global source, global destination) of a block's relation."""
    sources, destinations = block.edges(etype=relation)
    columns = (
        block.edges[relation].data[dgl.EID],
        block.srcnodes[relation[0]].data[dgl.NID][sources],
        block.dstnodes[relation[2]].data[dgl.NID][destinations],
    )
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


@pytest.mark.parametrize("layer_name", LAYER_FACTORIES)
@pytest.mark.parametrize(("expand", "dtype"), [("all", np.int32), ("new", np.int64)])
def test_layers_give_the_output_and_gradient_of_the_whole_graph(layer_name, expand, dtype):
    torch.manual_seed(0)
    src, dst = generate_edges(NODE_COUNT, 900, dtype=dtype)
    layers = [LAYER_FACTORIES[layer_name]() for _ in range(3)]
    x = torch.randn(NODE_COUNT, WIDTH, requires_grad=True)

    def run_layers(graphs, rows):
        for layer, graph in zip(layers, graphs, strict=True):
            rows = layer(graph, rows).flatten(1).tanh()
        return rows

    batch = gf.Graph.from_edges(src, dst, NODE_COUNT).sample(SEEDS, [-1] * 3, expand=expand)
    blocks = convert_to_blocks(batch)
    actual = run_layers(blocks, x[blocks[0].srcdata[dgl.NID]])[batch.seed_index]
    expected = run_layers([dgl.graph((src, dst), num_nodes=NODE_COUNT)] * 3, x)[SEEDS]
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (actual, expected)))


@pytest.mark.parametrize("expand", ["all", "new"])
@pytest.mark.parametrize("seeds", [{"item": [3, 1]}, {"user": [7], "item": [2, 4]}])
@pytest.mark.parametrize("layer_name", ["sage", "gat"])
def test_typed_blocks_equal_those_of_dgl(expand, seeds, layer_name):
    torch.manual_seed(0)
    edges = generate_typed_edges()
    batch = gf.HeteroGraph(edges, NODE_COUNTS).sample(seeds, [-1, -1], expand=expand)
    _, _, expected_blocks = dgl.dataloading.NeighborSampler([-1, -1]).sample(
        dgl.heterograph(edges, NODE_COUNTS),
        {name: torch.tensor(ids) for name, ids in seeds.items()},
    )
    blocks = convert_to_blocks(batch)
    for block, expected in zip(blocks, expected_blocks, strict=True):
        assert (block.srctypes, block.dsttypes) == (expected.srctypes, expected.dsttypes)
        assert block.canonical_etypes == expected.canonical_etypes
        for name in NODE_COUNTS:
            assert block.num_src_nodes(name) == expected.num_src_nodes(name)
            assert block.num_dst_nodes(name) == expected.num_dst_nodes(name)
        assert all(list_edges(block, key) == list_edges(expected, key) for key in RELATIONS)

    x = {name: torch.randn(count, WIDTH) for name, count in NODE_COUNTS.items()}
    layer = dgl.nn.HeteroGraphConv(
        {name: LAYER_FACTORIES[layer_name]() for _, name, _ in RELATIONS}
    )
    outputs = [
        layer(block, {name: x[name][ids] for name, ids in block.srcdata[dgl.NID].items()})
        for block in (blocks[-1], expected_blocks[-1])
    ]
    torch.testing.assert_close(*outputs)


@pytest.mark.parametrize("expand", ["all", "new"])
@pytest.mark.parametrize("edge_list", [False, True])
def test_blocks_have_the_rows_of_a_loader(expand, edge_list):
    x, weights = torch.randn(NODE_COUNTS["user"], WIDTH), torch.randn(90)
    (batch,) = gf.NodeLoader(
        gf.HeteroGraph(generate_typed_edges(), NODE_COUNTS),
        {"item": np.arange(8)},
        [2, 2, 2],
        features={"x": {"user": x}},
        edge_features={"w": {RELATIONS[0]: weights}},
        expand=expand,
        edge_list=edge_list,
    )
    blocks = convert_to_blocks(batch)
    users = blocks[0].srcnodes["user"].data
    assert torch.equal(users["x"], x[users[dgl.NID]])
    for block in blocks:
        data = block.edges[RELATIONS[0]].data
        assert torch.equal(data["w"], weights[data[dgl.EID]])


@pytest.mark.parametrize(
    "options", [{"fetch_indices": False}, {"disjoint": True}, {"subgraph_type": "induced"}]
)
@pytest.mark.parametrize("seeds", [SEEDS, SEEDS[:0]])
def test_block_edges_are_edges_of_the_graph(options, seeds):
    src, dst = generate_edges(NODE_COUNT, 900)
    batch = gf.Graph.from_edges(src, dst).sample(seeds, [3, 3], **options)
    for block, hop in zip(convert_to_blocks(batch), batch.hops[::-1], strict=True):
        ids = np.sort(hop.original_edge_ids)
        expected = list(zip(ids, src[ids], dst[ids], strict=True))
        assert list_edges(block, block.canonical_etypes[0]) == expected


def test_seeds_of_a_type_without_in_edges_are_destinations():
    graph = gf.HeteroGraph(generate_typed_edges(), NODE_COUNTS)
    for block in convert_to_blocks(graph.sample({"shop": [2, 4, 2], "tag": [1]}, [2, 2])):
        ids = {name: ids.tolist() for name, ids in block.dstdata[dgl.NID].items()}
        assert ids == {"item": [], "shop": [2, 4], "tag": [1], "user": []}


def test_relation_whose_mirrors_have_no_ids_has_no_eid():
    buys, bought = RELATIONS[:2]
    graph = gf.HeteroGraph(generate_typed_edges(), NODE_COUNTS, reverse={buys: bought})
    (block,) = convert_to_blocks(graph.sample({"item": [3]}, [-1], subgraph_type="bidirectional"))
    assert block.num_edges(buys) == block.num_edges(bought) > 0
    assert (dgl.EID in block.edges[buys].data, dgl.EID in block.edges[bought].data) == (True, False)


def test_convert_to_blocks_rejects_other_objects():
    neighbors = gf.Graph.from_edges([0], [0]).sample_neighbors([0], 1)
    with pytest.raises(gf.BadTypeError, match="got Neighbors"):
        convert_to_blocks(neighbors)


@pytest.mark.parametrize("seed", range(60))
def test_blocks_are_consistent_under_random_options(seed):
    generator, node_counts = random.Random(seed), {"a": 9, "b": 14, "c": 11}
    relations = [
        (generator.choice("abc"), f"r{index}", generator.choice("abc"))
        for index in range(generator.choice([1, 3, 40]))
    ]
    dtype = generator.choice([np.int32, np.int64])
    edges = {
        relation: generate_edges(9, generator.choice([0, 30, 30]), seed + index, dtype)
        for index, relation in enumerate(relations)
    }
    seed_type, x = generator.choice("abc"), torch.arange(14)
    (batch,) = gf.NodeLoader(
        gf.HeteroGraph(edges, node_counts),
        {seed_type: np.array([4, 1, 4, 7])},
        generator.choices([-1, 0, 2], k=generator.randint(1, 3)),
        features={"x": {name: x[:count] for name, count in node_counts.items()}},
        edge_features={"w": {key: torch.arange(len(src)) for key, (src, _) in edges.items()}},
        expand=generator.choice(["all", "new"]),
        disjoint=generator.random() < 0.3,
        edge_list=generator.random() < 0.5,
        subgraph_type=generator.choice(["directional", "directional", "induced"]),
        shuffle=False,
        seed=seed,
    )
    blocks = convert_to_blocks(batch)
    outputs = blocks[-1].dstnodes[seed_type].data[dgl.NID]
    assert outputs[batch.seed_index[seed_type].long()].tolist() == [4, 1, 4, 7]
    for name in node_counts:
        inputs = blocks[0].srcnodes[name].data
        assert inputs["x"].tolist() == inputs[dgl.NID].tolist() == batch.nodes[name].tolist()
        for outer, inner in itertools.pairwise(blocks):
            ids = outer.dstnodes[name].data[dgl.NID], inner.srcnodes[name].data[dgl.NID]
            assert torch.equal(*ids)
    for block, (relation, (src, dst)) in itertools.product(blocks, edges.items()):
        ids = np.sort(block.edges[relation].data[dgl.EID].numpy())
        assert list_edges(block, relation) == list(zip(ids, src[ids], dst[ids], strict=True))
        assert torch.equal(*(block.edges[relation].data[key].long() for key in ("w", dgl.EID)))
