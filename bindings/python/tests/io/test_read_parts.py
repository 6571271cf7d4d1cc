"""`read_graph` on globs, directories and partitioned tables."""

import gzip

import graphfeed as gf
import pytest
from support.edge_files import list_edges, write_file

pytest.importorskip("duckdb")
pa = pytest.importorskip("pyarrow")
pyarrow_dataset = pytest.importorskip("pyarrow.dataset")

TABLE = {
    "src": [1, 2, 3],
    "dst": [2, 3, 1],
    "year": [2023, 2024, 2024],
    "kind": ["a/b", "a/b", "c"],
}


def test_read_graph_reads_parts_in_numeric_order(tmp_path):
    write_file(tmp_path, "a,b\n1,2\n", "part-2.csv")
    write_file(tmp_path, "", "part-3.csv")
    write_file(tmp_path, gzip.compress(b"B;A\n4;3\n"), "part-10.csv.gz")
    last_path = write_file(tmp_path, "5,6\n", "part-11.csv")
    write_file(tmp_path, "not a part", "_SUCCESS")
    for path in (tmp_path, tmp_path / "part-*", [tmp_path / "part-?.*", tmp_path / "part-1*"]):
        assert list_edges(gf.read_graph(path)) == [(1, 2), (3, 4), (5, 6)]
    last_path.write_text("5,6\n7,\n")
    with pytest.raises(gf.BadValueError, match="line 2 of .*part-11.csv"):
        gf.read_graph(tmp_path)


def test_read_graph_takes_an_existing_path_literally(tmp_path):
    directory = tmp_path / "src=9"
    directory.mkdir()
    write_file(directory, "3,4\n", "it's 1x.csv")
    assert list_edges(gf.read_graph(write_file(directory, "1,2\n", "it's [1]*.csv"))) == [(1, 2)]
    with pytest.raises(gf.BadValueError, match="no local file"):
        gf.read_graph(tmp_path / "absent.csv")


def write_partitions(directory, columns, file_format, partition_names):
    pyarrow_dataset.write_dataset(
        pa.table(columns),
        directory,
        format=file_format,
        partitioning=partition_names,
        partitioning_flavor="hive",
    )
    write_file(directory, "not a part", "_SUCCESS")
    return directory


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
@pytest.mark.parametrize("partition_names", [["year"], ["src", "kind"], ["dst", "year", "src"]])
def test_read_graph_reads_hive_partitions_as_columns(tmp_path, file_format, partition_names):
    root = write_partitions(tmp_path / "dst=9", TABLE, file_format, partition_names)
    for path in (root, root / "**", sorted(root.rglob("part-*"))):
        edges = list_edges(gf.read_graph(path, times="year", header=True))
        assert sorted(edges) == [(1, 2, 2023), (2, 3, 2024), (3, 1, 2024)]
    graph = gf.read_graph(root, relation="kind", header=True, reverse={})
    assert sorted(name for _, name, _ in graph.to_edges()) == ["a/b", "c"]


def test_read_graph_rejects_a_partition_column_that_may_be_an_endpoint_or_is_missing(tmp_path):
    columns = {"user": [1, None], "item": [2, 3], "count": [7, 8]}
    root = write_partitions(tmp_path / "edges", columns, "parquet", ["user"])
    with pytest.raises(gf.BadValueError, match="pass src and dst"):
        gf.read_graph(root)
    with pytest.raises(gf.BadValueError, match="row 0 of .*HIVE_DEFAULT.* is missing"):
        gf.read_graph(root, "user", "item")


def test_read_graph_rejects_parts_with_other_column_names(tmp_path):
    write_file(tmp_path, "user,friend\na,b\n", "1.csv")
    write_file(tmp_path, "User ID,Friend ID\nc,d\n", "2.csv")
    with pytest.raises(gf.BadValueError, match="'user', but the columns of .*2.csv"):
        gf.read_graph(tmp_path, header=True)
