"""`IdMap.join_table`."""

import graphfeed as gf
import numpy as np
import pytest
from support.edge_files import write_file

pytest.importorskip("duckdb")

ID_MAP = gf.IdMap(["7", "007", "NA"])
NODES = "user,age,score,label\nNA,30,0.5,cat\n7,10,1.5,NA\n007,20,2.5,dog\n"


@pytest.mark.parametrize(
    ("arguments", "dtype", "expected"),
    [
        ({"columns": "AGE"}, np.int64, [10, 20, 30]),
        ({"columns": 2}, np.float32, [1.5, 2.5, 0.5]),
        ({"columns": "label"}, object, ["NA", "dog", "cat"]),
        ({"columns": ["score", 1]}, np.float32, [[1.5, 10], [2.5, 20], [0.5, 30]]),
        ({"columns": ["age"], "dtype": "uint8"}, np.uint8, [[10], [20], [30]]),
    ],
)
def test_join_table_orders_rows_by_node(tmp_path, arguments, dtype, expected):
    result = ID_MAP.join_table(write_file(tmp_path, NODES), **arguments)
    assert (result.dtype, result.tolist()) == (dtype, expected)


def test_join_table_flattens_lists_and_fills_gaps():
    table = {"x": [[1.0, np.nan], [3.0, 4.0], [5.0, 6.0]], "y": [None, 7, 8], "key": [30, 10, 99]}
    result = gf.IdMap([10, 20, 30]).join_table(
        table, id_column="key", fill_value=-1, ignore_unknown=True
    )
    assert result.tolist() == [[3, 4, 7], [-1, -1, -1], [1, -1, -1]]


def test_join_table_takes_a_text_format(tmp_path):
    path = write_file(tmp_path, "7;1,250\n007;NA\nNA;3\n")
    result = ID_MAP.join_table(path, 1, fill_value=0, text_format=gf.TextFormat(decimal=","))
    assert result.tolist() == [1.25, 0, 3]


@pytest.mark.parametrize(
    ("contents", "arguments", "message"),
    [
        (NODES + "8,1,1,x\n", {}, "line 5 .* '8', which no node has"),
        (NODES + " 7,1,1,x\n", {}, "line 5 .* earlier row"),
        (NODES.replace("007,20,2.5,dog\n", ""), {}, "no row for 1 nodes, such as '007'"),
        (NODES.replace("20", ""), {}, "line 4 .* is missing"),
        (NODES.replace("20", "abc"), {}, "line 4 .* expected a number"),
        (NODES, {"columns": "score", "dtype": int}, "line 2 .* cannot hold"),
        (
            NODES.replace("1.5,NA", "1.5,x"),
            {"columns": None},
            "line 2 .*'label'.* expected a number",
        ),
        (NODES.replace("20", ""), {"dtype": "uint8", "fill_value": -1}, "fill_value is -1"),
    ],
)
def test_join_table_names_the_row_of_a_failure(tmp_path, monkeypatch, contents, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(gf.BadValueError, match=message):
        ID_MAP.join_table(write_file(tmp_path, contents).name, **{"columns": "age"} | arguments)


@pytest.mark.parametrize("index", [[2, 0, 1], range(2, -1, -1)])
def test_join_table_and_read_graph_take_a_named_index_as_the_first_column(tmp_path, index):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(
        {"other": [0, 1, 2], "y": [10 * node for node in index]}, pd.Index(index, name="user")
    )
    frame.to_parquet(tmp_path / "nodes.parquet")
    for table in (frame, frame["y"], tmp_path / "nodes.parquet"):
        assert gf.IdMap([0, 1, 2]).join_table(table, "y").tolist() == [0, 10, 20]
    assert gf.read_graph(frame).to_edges()[0].tolist() == list(index)


def test_join_table_rejects_a_table_whose_ids_are_in_another_column():
    table = {"y": [5, 6], "key": [0, 1]}
    with pytest.raises(gf.BadValueError, match="no row has a node's ID"):
        gf.IdMap([0, 1]).join_table(table, fill_value=0, ignore_unknown=True)
    with pytest.raises(gf.BadValueError, match="pass id_column"):
        gf.IdMap([5, 6]).join_table(table, "y")


@pytest.mark.parametrize(
    "contents", ["x,node_id\n1,3\n2,1\n3,2\n", '"","age","x"\n"1",2,0.5\n"2",3,0.6\n"3",40,0.7\n']
)
def test_join_table_rejects_a_default_id_column_that_matches_by_chance(tmp_path, contents):
    with pytest.raises(gf.BadValueError, match="pass id_column"):
        gf.IdMap([1, 2, 3]).join_table(
            write_file(tmp_path, contents), fill_value=0, ignore_unknown=True
        )


def test_join_table_keeps_whole_numbers_booleans_and_strings(tmp_path):
    path = write_file(tmp_path, "id,x,flag,name\n1,1700000001.0,TRUE,a\n2,,false,\n")
    id_map = gf.IdMap([1, 2])
    assert id_map.join_table(path, "x", fill_value=-1).tolist() == [1700000001, -1]
    assert id_map.join_table(path, ["flag"]).tolist() == [[1], [0]]
    with pytest.raises(gf.BadValueError, match="needs a string"):
        id_map.join_table(path, "name", fill_value=0)
