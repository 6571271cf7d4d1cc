"""Runs fuzz_calls.py with a fixed seed."""

import subprocess
import sys

import pytest
from support.processes import create_child_environment


@pytest.mark.heavy
def test_fuzz_calls_returns_a_result_or_a_typed_error():
    process = subprocess.run(
        [sys.executable, "-W", "ignore", "-m", "fuzzing.fuzz_calls", "15000"],
        env=create_child_environment(),
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, "")
    # The arguments are valid often enough for every function to succeed.
    assert process.stdout.endswith("never succeeded:\n"), process.stdout
