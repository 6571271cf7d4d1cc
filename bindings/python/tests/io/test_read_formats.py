"""`read_graph` on tables, Parquet, Matrix Market and KONECT, and its graph options."""

import os
import pickle
import uuid
from pathlib import Path

import graphfeed as gf
import numpy as np
import pytest
from support.edge_files import list_edges, read_text, write_file

pytest.importorskip("duckdb")
pa = pytest.importorskip("pyarrow")
pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")

COLUMNS = {"w": [1.5, 2.0], "From": ["7", "007"], "from": [0, 0], "To": ["NA", "7"]}
MATRIX = "%%MatrixMarket matrix coordinate real {}\n% comment\n{}\n2 1 0.5\n3 3 2\n"


def write_parquet(directory):
    pl.DataFrame(COLUMNS).write_parquet(directory / "edges.gzip")
    return directory / "edges.gzip"


@pytest.mark.parametrize(
    "create_input",
    [
        lambda _: COLUMNS,
        lambda _: pd.DataFrame(COLUMNS, index=[9, 3]),
        lambda _: pd.DataFrame(COLUMNS).astype({"From": "category", "To": object}),
        lambda _: pl.DataFrame(COLUMNS).cast({"To": pl.Categorical}),
        lambda _: pl.LazyFrame(COLUMNS),
        lambda _: pa.table(COLUMNS),
        lambda _: pa.table(COLUMNS).to_batches()[0],
        lambda _: pa.table(COLUMNS).to_reader(1),
        write_parquet,
    ],
)
def test_read_graph_reads_each_kind_of_table(tmp_path, create_input):
    graph = gf.read_graph(create_input(tmp_path), "From", "to", weights=0)
    assert list_edges(graph) == [("7", "NA", 1.5), ("007", "7", 2.0)]


@pytest.mark.parametrize(
    ("src", "dst", "expected"),
    [
        (np.int8([-1]), np.float64([2**52]), (-1, 2**52)),
        (np.uint64([1]), np.uint64([2]), (1, 2)),
        (np.uint64([1]), np.uint64([2**64 - 1]), ("1", str(2**64 - 1))),
        ([1], ["a"], ("1", "a")),
        ([b"\xff"], [b"a"], ("\\xFF", "a")),
        ([uuid.UUID(int=1)], [uuid.UUID(int=2)], (str(uuid.UUID(int=1)), str(uuid.UUID(int=2)))),
    ],
)
def test_read_graph_takes_ids_of_any_type(src, dst, expected):
    assert list_edges(gf.read_graph(pd.DataFrame({"a": src, "b": dst}))) == [expected]


@pytest.mark.parametrize("last_id", [None, np.nan, 2.5, 2.0**53])
def test_read_graph_names_the_row_of_an_invalid_id(last_id):
    ids = pd.Series([*range(5000), last_id], dtype=object)
    with pytest.raises(gf.BadValueError, match="row 5000 of the table: dst"):
        gf.read_graph(pd.DataFrame({"a": 0, "b": ids}))


def test_read_graph_keeps_dense_ids_and_its_map_through_conversions(placement):
    graph = gf.read_graph({"a": [2, 0], "b": [1, 2]}, nodes=[3])
    graph = pickle.loads(pickle.dumps(placement.store_graph(graph).reverse()))
    assert graph.id_map.ids.tolist() == [0, 1, 2, 3]
    assert list_edges(graph) == [(1, 2), (2, 0)]


def test_read_graph_adds_reverses_after_the_rows(tmp_path):
    edges = read_text(tmp_path, "1 2 5 7\n3 3 6 8\n", weights=2, times=3, undirected=True)
    assert edges == [(1, 2, 5, 7), (3, 3, 6, 8), (2, 1, 5, 7)]


def list_typed_edges(graph):
    return {
        relation: [
            graph.id_map[relation[side * 2]].decode_ids(pair[side]).tolist() for side in (0, 1)
        ]
        for relation, pair in graph.to_edges().items()
    }


def test_read_graph_splits_rows_by_relation(tmp_path):
    path = write_file(tmp_path, "a likes b 1\nb 07 c 2\nc likes a 3\n")
    graph = gf.read_graph(path, relation=1, times=3, reverse={})
    likes, other = ("node", "likes", "node"), ("node", "07", "node")
    assert list_typed_edges(graph) == {likes: [["a", "c"], ["b", "a"]], other: [["b"], ["c"]]}
    assert graph.get_edge_times()[likes].tolist() == [1, 3]


def test_read_graph_gives_each_node_type_its_own_ids_and_declares_the_reverse(tmp_path):
    path = write_file(tmp_path, "1::01\n2::1\n")
    graph = gf.read_graph(
        path, src_type="user", dst_type="item", undirected=True, nodes={"user": [9]}
    )
    forward, backward = ("user", "to", "item"), ("item", "rev_to", "user")
    assert graph.num_nodes == {"user": 3, "item": 2}
    assert list_typed_edges(graph) == {
        forward: [[1, 2], ["01", "1"]],
        backward: [["01", "1"], [1, 2]],
    }
    batch = graph.sample({"user": [0, 1]}, [-1], exclude_edges={forward: [0]})
    assert batch.hops[0][backward].original_edge_ids.tolist() == [1]


def test_read_graph_follows_a_matrix_market_banner(tmp_path):
    graph = gf.read_graph(
        write_file(tmp_path, MATRIX.format("symmetric", "4 4 2")), weights="weight"
    )
    assert graph.id_map.ids.tolist() == [1, 2, 3, 4]
    assert list_edges(graph) == [(2, 1, 0.5), (3, 3, 2), (1, 2, 0.5)]
    graph = gf.read_graph(write_file(tmp_path, MATRIX.format("general", "3 5 2")))
    assert graph.num_nodes == {"source": 3, "destination": 5}


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (MATRIX.format("general", "4 4 3"), "declares 3 entries, but has 2"),
        (MATRIX.format("general", "2 2 2"), "line 5 .* from 1 to 2"),
        (MATRIX.format("general", f"{2**40} 1 2"), "limit"),
        (MATRIX.format("general", "4 4"), "line 3 "),
        ("%%MatrixMarket matrix array real general\n1 1\n5\n", "coordinate"),
        ("4 4 1\n1 2 1\n", "lacks the line"),
    ],
)
def test_read_graph_rejects_an_invalid_matrix(tmp_path, contents, message):
    with pytest.raises(gf.BadValueError, match=message):
        gf.read_graph(write_file(tmp_path, contents, "a.mtx"))


def test_read_graph_follows_a_konect_banner(tmp_path):
    contents = "% sym positive\n% 1 2 2\n1 2  3 40 \n"
    assert read_text(tmp_path, contents, times="time") == [(1, 2, 40), (2, 1, 40)]
    assert read_text(tmp_path, contents, undirected=False) == [(1, 2)]
    graph = gf.read_graph(write_file(tmp_path, "% bip unweighted\n1 1\n2 1\n"))
    assert graph.num_nodes == {"source": 2, "destination": 1}


@pytest.mark.parametrize(
    ("name", "options", "node_count", "edge_count", "first_edge"),
    [
        ("p2p-Gnutella05.txt", {}, 8846, 31839, (0, 1)),
        ("foodweb-baydry.konect", {"weights": 2}, 128, 2137, (1, 2, 1.261404)),
        ("chesapeake.mtx", {}, 39, 340, (7, 1)),
        ("ratings.dat", {"times": 3}, 3794 + 3096, 10000, ("1", "0120735", 1363245118)),
        ("person_knows_person_0_0.csv", {}, 184, 825, (4398046511192, 4398046511325)),
        ("cora_rels.parquet.gzip", {}, 2708, 5429, (35, 1033)),
    ],
)
def test_read_graph_reads_published_files(name, options, node_count, edge_count, first_edge):
    path = Path(os.environ.get("GRAPHFEED_TEST_DATA", ""), "files", name)
    if not path.exists():
        pytest.skip("GRAPHFEED_TEST_DATA has no directory of published edge lists")
    graph = gf.read_graph(path, **options)
    assert (graph.num_nodes, graph.num_edges, list_edges(graph)[0]) == (
        node_count,
        edge_count,
        first_edge,
    )
