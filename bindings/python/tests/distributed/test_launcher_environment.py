"""How the loaders and the thread pool respond to a launcher's environment variables."""

import os

import graphfeed as gf
import numpy as np
import pytest
from support.processes import run_python

GRAPH = gf.Graph.from_edges([0], [799])
CORE_COUNT = len(os.sched_getaffinity(0))


@pytest.fixture
def _torchrun_environment(monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "0", "RANK": "1", "WORLD_SIZE": "8"}.items():
        monkeypatch.setenv(name, value)


def list_targets(**options):
    (batch,) = gf.NodeLoader(GRAPH, np.arange(800), [0], shuffle=False, **options)
    return batch.input_id.tolist()


@pytest.mark.usefixtures("_torchrun_environment")
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"distributed": True}, range(1, 800, 8)),
        ({"world_size": 8}, range(1, 800, 8)),
        ({"world_size": 2, "rank": 0}, range(0, 800, 2)),
        ({"distributed": False}, range(800)),
        ({"world_size": 1}, range(800)),
    ],
)
def test_loader_shards_its_targets_only_on_request(options, expected):
    assert list_targets(**options) == list(expected)


@pytest.mark.usefixtures("_torchrun_environment")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "one of 8 ranks; pass distributed=True"),
        ({"rank": 0}, "one of 8 ranks"),
        ({"world_size": 4}, "world_size is 4, but 8 ranks"),
        ({"distributed": False, "world_size": 8}, "distributed is False"),
    ],
)
def test_loader_rejects_ambiguous_sharding_options(options, message):
    with pytest.raises(gf.BadValueError, match=message):
        list_targets(**options)


def test_loader_yields_every_target_without_a_launcher():
    assert list_targets() == list_targets(distributed=True) == list(range(800))
    with pytest.raises(gf.BadValueError, match="pass this process's rank"):
        list_targets(world_size=2)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"LOCAL_WORLD_SIZE": str(CORE_COUNT)}, 1),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": str(os.cpu_count())}, 1),
        ({"SLURM_STEP_TASKS_PER_NODE": f"{os.cpu_count()}(x2)"}, 1),
        ({"LOCAL_WORLD_SIZE": "8", "GRAPHFEED_THREADS": "3"}, 3),
    ],
)
def test_default_thread_count_is_divided_among_local_ranks(variables, expected):
    assert run_python("print(gf.config.get('threads'))", **variables).stdout == f"{expected}\n"
