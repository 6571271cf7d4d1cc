"""A call without `seed` gets a new one, in every process."""

import subprocess
import sys

FORKING_PROGRAM = """
import os
import graphfeed as gf
import numpy as np

graph = gf.Graph.from_edges(np.arange(1000), np.zeros(1000, int))
graph.sample([0], [10])
child_pid = os.fork()
for _ in range(40):
    os.write(1, b"%a\\n" % graph.sample([0], [10]).nodes.tolist())
if child_pid:
    os.waitpid(child_pid, 0)
"""


def test_sample_without_a_seed_differs_between_calls_and_forked_processes():
    command = [sys.executable, "-W", "ignore", "-c", FORKING_PROGRAM]
    samples = subprocess.check_output(command, timeout=120).splitlines()
    assert len(set(samples)) == len(samples) == 80
