"""Input handling of examples/link_batches.py, the program of `make demo`."""

import subprocess
import sys

import graphfeed as gf
import numpy as np
import pytest
from support.graphs import generate_edges
from support.processes import REPOSITORY_ROOT


def run_demo(*args):
    command = [
        sys.executable,
        REPOSITORY_ROOT / "examples" / "link_batches.py",
        "--batches",
        "1",
        *args,
    ]
    return subprocess.run(command, capture_output=True, text=True)


def test_demo_accepts_any_integer_dtype_and_column_shape(tmp_path):
    src, dst = generate_edges(300, 2000)
    np.savez(tmp_path / "clean.npz", src=src, dst=dst)
    np.savez_compressed(
        tmp_path / "odd.npz", src=src.astype("u2")[:, None], dst=dst.astype(">i8"), other=[1]
    )
    canonical_run, converted_run = (run_demo(tmp_path / name) for name in ("clean.npz", "odd.npz"))
    assert canonical_run.returncode == converted_run.returncode == 0
    assert "digest" in canonical_run.stdout.splitlines()[-1]
    assert canonical_run.stdout.splitlines()[-1] == converted_run.stdout.splitlines()[-1]


def test_demo_accepts_an_edge_list_and_a_typed_dataset(tmp_path):
    pytest.importorskip("duckdb")
    (tmp_path / "edges.csv").write_text("source,target\nalice,bob\nbob,carol\n")
    graph = gf.read_graph(tmp_path / "edges.csv", src_type="a", dst_type="b")
    gf.save_dataset(tmp_path / "dataset", graph)
    assert run_demo(tmp_path / "edges.csv").stdout.startswith("3 nodes, 2 edges")
    assert run_demo(tmp_path / "dataset").stdout.startswith("4 nodes, 2 edges")


def test_demo_reports_an_invalid_file_without_a_traceback(tmp_path):
    np.savez(tmp_path / "keys.npz", source=[0], dst=[0])
    np.savez(tmp_path / "floats.npz", src=[0.5], dst=[0])
    np.savez(tmp_path / "empty.npz", src=[], dst=[])
    np.save(tmp_path / "plain.npy", [0])
    expected_messages = {
        "keys.npz": "source",
        "floats.npz": "float64",
        "empty.npz": "no edges",
        "plain.npy": "zip",
        "absent": "absent",
    }
    for name, message in expected_messages.items():
        process = run_demo(tmp_path / name)
        assert process.returncode == 1
        assert message in process.stderr
        assert "Traceback" not in process.stderr
