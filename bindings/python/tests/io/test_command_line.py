"""`graphfeed convert` and `graphfeed info`."""

import inspect
import re
import subprocess
import sys

import graphfeed as gf
import pytest
from graphfeed._command_line import _create_parser, main
from support.edge_files import list_edges, write_file
from support.stored_datasets import ARGUMENT_FACTORIES


def test_convert_reads_a_pipe_and_shows_progress(tmp_path):
    pytest.importorskip("duckdb")
    options = ["--no-header", "--separator", "\\t", "--weights", "2", "--undirected"]
    command = [sys.executable, "-m", "graphfeed", "convert", "/dev/stdin", tmp_path, *options]
    process = subprocess.run(command, input="a\tb\t2\n", capture_output=True, text=True, check=True)
    assert "100%" in process.stderr
    assert "2 nodes, 2 edges" in process.stdout
    assert list_edges(gf.open_dataset(tmp_path).graph) == [("a", "b", 2), ("b", "a", 2)]


def test_convert_shows_progress_for_parquet(tmp_path, capsys):
    pytest.importorskip("duckdb")
    pytest.importorskip("pandas").DataFrame({"a": [1], "b": [2]}).to_parquet(tmp_path / "edges")
    main(["convert", str(tmp_path / "edges"), str(tmp_path / "dataset")])
    assert "100%" in capsys.readouterr().err
    assert list_edges(gf.open_dataset(tmp_path / "dataset").graph) == [(1, 2)]


def test_convert_has_a_flag_for_each_option_of_read_graph():
    flags = vars(_create_parser().parse_args(["convert", "edges", "dataset"])).keys()
    parameters = inspect.signature(gf.read_graph).parameters.keys()
    assert parameters - flags == {"path_or_table", "nodes", "progress"}


def test_convert_recommends_flags_and_writes_nothing_after_an_error(tmp_path):
    pytest.importorskip("duckdb")
    path = str(write_file(tmp_path, "alice,bob\n"))
    with pytest.raises(SystemExit, match="pass --header or --no-header"):
        main(["convert", path, str(tmp_path / "dataset")])
    with pytest.raises(SystemExit, match="is a file"):
        main(["convert", path, path])
    assert [path.name for path in tmp_path.iterdir()] == ["edges.csv"]


@pytest.mark.parametrize(
    ("name", "expected_lines"),
    [
        (
            "homogeneous",
            ["4 nodes, 5 edges", "in 0 1.0 1.2 3 1", "['quantized'] quantized int8 (4, 3)"],
        ),
        ("heterogeneous", ["user 3", "user:buys:item 4", "user:follows:user out 0 1.0 0.7 1 1"]),
    ],
)
def test_info_prints_counts_and_verifies_tables(tmp_path, capsys, name, expected_lines):
    gf.save_dataset(tmp_path, **ARGUMENT_FACTORIES[name]())
    main(["info", "--verify", str(tmp_path)])
    output = re.sub(" +", " ", capsys.readouterr().out)
    assert [line for line in [*expected_lines, "checksums match"] if line not in output] == []
    (path,) = tmp_path.glob("*/features.0.npy")
    path.write_bytes(path.read_bytes()[:-1] + b"\xff")
    main(["info", str(tmp_path)])
    with pytest.raises(SystemExit, match="features.0.npy.*corrupt"):
        main(["info", "--verify", str(tmp_path)])
