"""Repository paths, subprocesses, polling and process statistics."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

TESTS_DIRECTORY = Path(__file__).resolve().parents[1]
REPOSITORY_ROOT = TESTS_DIRECTORY.parents[2]
SUBPROCESS_TIMEOUT_SECONDS = 120
POLL_TIMEOUT_SECONDS = 60


def create_child_environment(**variables):
    """Return this process's environment plus `variables`, with `support` importable."""
    search_paths = filter(None, [os.environ.get("PYTHONPATH"), str(TESTS_DIRECTORY)])
    return {**os.environ, "PYTHONPATH": os.pathsep.join(search_paths), **variables}


def run_python(source, **variables):
    """Run `source` in a subprocess that has imported `os`, `np` and `gf`.

    `variables` are additional environment variables. Returns a `CompletedProcess`.
    """
    prelude = "import os, numpy as np, graphfeed as gf\n"
    return subprocess.run(
        [sys.executable, "-W", "ignore", "-c", prelude + textwrap.dedent(source)],
        capture_output=True,
        text=True,
        env=create_child_environment(**variables),
        timeout=SUBPROCESS_TIMEOUT_SECONDS,
    )


def wait_until(predicate):
    deadline = time.monotonic() + POLL_TIMEOUT_SECONDS
    while not predicate():
        assert time.monotonic() < deadline, f"timed out after {POLL_TIMEOUT_SECONDS} s"
        time.sleep(0.001)


def get_resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
