"""Runs the programs in examples/. With GRAPHFEED_TEST_DATA, the two models also train on Cora."""

import importlib.util
import os
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
from support.graphs import load_real_graph
from support.placement import IS_EMULATED
from support.processes import REPOSITORY_ROOT

pytestmark = pytest.mark.heavy
requires_torch = pytest.mark.skipif(
    IS_EMULATED or not importlib.util.find_spec("torch"), reason="no torch"
)


def run_training_example(*command):
    """Run Python with the arguments `command` in examples/, and return the last number printed."""
    loopback_variables = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    result = subprocess.run(
        [sys.executable, *map(str, command)],
        capture_output=True,
        text=True,
        cwd=REPOSITORY_ROOT / "examples",
        env=os.environ | loopback_variables,
    )
    assert result.returncode == 0, result.stderr
    return float(result.stdout.split()[-1])


@requires_torch
@pytest.mark.parametrize(
    "name", ["node_classification.py", "link_prediction.py", "embedding_links.py", "node2vec.py"]
)
def test_training_example_learns_the_generated_graph(name):
    assert run_training_example(name, "--epochs", 3) > 0.7


@requires_torch
def test_distributed_example_learns_under_torchrun():
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    assert (
        run_training_example(*torchrun, "several_ranks.py", "--epochs", 3, "--device", "cpu") > 0.7
    )


def test_cpp_loader_example_parses_an_edge_list(device, tmp_path):
    program = REPOSITORY_ROOT / "build" / "loader_example"
    if not program.exists():
        pytest.skip("`make test` builds the C and C++ programs")

    def run_example(text):
        (tmp_path / "edges.txt").write_text(text)
        return subprocess.run(
            [program, tmp_path / "edges.txt", device.name],
            capture_output=True,
            text=True,
        )

    assert run_example("# a path\n0 1\r\n\n1\t2").stdout == "Gathered 3 rows in 1 batches\n"
    assert "line 2 is not two integers" in run_example("0 1\n1,2\n").stderr


def measure_pyg_loader_accuracy(data, seed):
    """Train the model of examples/node_classification.py with PyG's own loader."""
    import torch
    from torch_geometric.data import Data
    from torch_geometric.loader import NeighborLoader
    from torch_geometric.nn import GraphSAGE

    torch.manual_seed(seed)
    arrays = {name: torch.from_numpy(array) for name, array in data.items()}
    x = torch.sparse_csr_tensor(
        *(arrays[f"feat_{name}"] for name in ("indptr", "indices", "data")),
        tuple(data["feat_shape"]),
    ).to_dense()
    full_graph = Data(
        x, torch.stack([arrays["src"], arrays["dst"]]).long(), y=arrays["labels"].long()
    )
    model, test_nodes = GraphSAGE(x.shape[1], 64, 2, 7, dropout=0.5), arrays["test_idx"].long()
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    loader = NeighborLoader(
        full_graph, [10, 10], arrays["train_idx"].long(), batch_size=64, shuffle=True
    )
    for batch in (batch for _ in range(20) for batch in loader):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(
            model(batch.x, batch.edge_index)[: batch.batch_size], batch.y[: batch.batch_size]
        ).backward()
        optimizer.step()
    return (
        (model.eval()(x, full_graph.edge_index).argmax(1) == full_graph.y)[test_nodes]
        .double()
        .mean()
        .item()
    )


@requires_torch
@pytest.mark.filterwarnings("ignore")
def test_training_examples_match_pyg_accuracy_on_cora():
    data = load_real_graph("cora")
    path = Path(os.environ["GRAPHFEED_TEST_DATA"], "cora.npz").resolve()
    pytest.importorskip("pyg_lib")
    graphfeed_accuracy, link_auc = (
        statistics.mean(run_training_example(name, path, "--seed", seed) for seed in range(5))
        for name in ("node_classification.py", "link_prediction.py")
    )
    pyg_accuracy = statistics.mean(measure_pyg_loader_accuracy(data, seed) for seed in range(5))
    print(
        f"accuracy {graphfeed_accuracy:.4f}, on PyG's loader {pyg_accuracy:.4f}; AUC {link_auc:.4f}"
    )
    assert graphfeed_accuracy > pyg_accuracy - 0.015
    assert link_auc >= 0.85
