"""The loaders and the data modules under Lightning."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.processes import SUBPROCESS_TIMEOUT_SECONDS, create_child_environment
from support.pyg_data import create_typed_data

torch = pytest.importorskip("torch")
pytest.importorskip("lightning")

from graphfeed.pyg import NeighborLoader  # noqa: E402
from graphfeed.pyg.lightning import LightningNodeData  # noqa: E402


@pytest.mark.heavy
def test_lightning_ddp_gives_each_spawned_rank_its_own_targets(tmp_path):
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("lightning_program.py"), tmp_path],
        capture_output=True,
        text=True,
        env=create_child_environment(GLOO_SOCKET_IFNAME="lo"),
        timeout=SUBPROCESS_TIMEOUT_SECONDS,
    )
    assert result.returncode == 0, result.stderr
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    for name in ("nodes", "links", "node_module", "link_module"):
        for key in (f"{name} 0", f"{name} 1"):
            assert sorted(first[key] + second[key]) == list(range(60))
        assert first[f"{name} 0"] != first[f"{name} 1"]


def test_node_data_module_applies_evaluation_options_to_a_shared_graph():
    data = create_typed_data()
    data["user"].train_mask, data["user"].val_mask = torch.arange(40) < 30, torch.arange(40) >= 30
    evaluation = {"num_neighbors": [-1], "batch_size": 10}
    module = LightningNodeData(
        data, num_neighbors=[2, 2], batch_size=8, pin_memory=False, eval_loader_kwargs=evaluation
    )
    assert isinstance(module.train_dataloader(), NeighborLoader)
    assert [len(batch["user"].num_sampled_nodes) for batch in module.train_dataloader()] == [3] * 4
    (batch,) = module.val_dataloader()
    assert batch["user"].input_id.tolist() == list(range(30, 40))
    assert len(batch["user"].num_sampled_nodes) == 2
