"""Runs programs in several processes that form a torch.distributed group."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.placement import IS_EMULATED
from support.processes import create_child_environment

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(IS_EMULATED, reason="torch cannot use the mock driver"),
]


def run_ranks(world_size, *arguments, program="rank_program.py"):
    """Run `program` once per rank, and return each rank's (stderr, exit code).

    torchrun is not used, because it terminates the other ranks when one fails.
    """
    with socket.socket() as port_socket:
        port_socket.bind(("127.0.0.1", 0))
        variables = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(port_socket.getsockname()[1]),
            "WORLD_SIZE": str(world_size),
        }
    variables |= {
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
        "NCCL_RAS_ENABLE": "0",
    }
    command = [sys.executable, Path(__file__).with_name(program), *arguments]
    processes = [
        subprocess.Popen(
            command,
            env=create_child_environment(**variables, RANK=str(rank)),
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(world_size)
    ]
    try:
        return [(process.communicate(timeout=240)[1], process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize(
    ("backend", "world_size"),
    [
        ("gloo", 2),
        ("gloo", 4),
        *((name, 1) for name in ("nccl", "default", "cuda:nccl", "cpu:gloo,cuda:nccl")),
    ],
)
def test_distributed_loader_matches_a_single_process(backend, world_size):
    if backend != "gloo" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    errors, exit_codes = zip(*run_ranks(world_size, backend), strict=True)
    assert not any(exit_codes), "".join(errors)


def test_distributed_loader_raises_when_a_peer_exits():
    (errors, exit_code), (_, peer_exit_code) = run_ranks(2, "gloo", "exit")
    assert (exit_code, peer_exit_code) == (1, 9)
    assert "another rank has exited" in errors


def test_share_graph_propagates_a_build_error_to_every_rank():
    (_, builder_exit_code), (errors, exit_code) = run_ranks(2, "gloo", "build")
    assert (builder_exit_code, exit_code) == (1, 1)
    assert "rank 0 failed with AssertionError" in errors


def run_sharded_program(world_size, scenario, *arguments):
    return run_ranks(world_size, scenario, *arguments, program="sharded_program.py")


@pytest.mark.parametrize("world_size", [2, 3, 4])
def test_sharded_graph_matches_a_single_process(world_size, tmp_path):
    errors, exit_codes = zip(*run_sharded_program(world_size, "results", tmp_path), strict=True)
    assert not any(exit_codes), "".join(errors)


@pytest.mark.parametrize(
    ("backend", "world_size"), [("nccl", 1), ("cpu:gloo,cuda:nccl", 1), ("gloo", 2)]
)
def test_sharded_loader_on_a_gpu_matches_a_single_process(backend, world_size, tmp_path):
    """NCCL needs a GPU for each rank, whereas gloo's ranks can share one."""
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    results = run_sharded_program(world_size, "results", tmp_path, backend)
    errors, exit_codes = zip(*results, strict=True)
    assert not any(exit_codes), "".join(errors)


def test_sharded_graph_errors_reach_every_rank():
    errors, exit_codes = zip(*run_sharded_program(3, "errors"), strict=True)
    assert not any(exit_codes), "".join(errors)


def test_sharded_loader_raises_when_a_peer_is_killed():
    (errors, exit_code), (_, peer_exit_code) = run_sharded_program(2, "kill")
    assert (exit_code, peer_exit_code) == (1, 9)
    assert "another rank has exited" in errors


def test_rank_that_raises_during_an_epoch_exits_without_waiting_for_its_peer():
    (errors, exit_code), (peer_errors, peer_exit_code) = run_sharded_program(2, "raise")
    assert (exit_code, peer_exit_code) == (1, 1)
    assert peer_errors.endswith("KeyError: 'the training step failed'\n")
    assert "Connection" in errors
