"""Compares the results of random valid calls with reference.py and NumPy.

Usage, with bindings/python/tests on PYTHONPATH: `python -m fuzzing.fuzz_reference CASE_COUNT [SEED
[FIRST_CASE]]`

A case is a function of SEED and its index, so the arguments `1 SEED INDEX` repeat one. Each case
runs on every available placement, and on the CPU at three thread counts.
"""

import contextlib
import faulthandler
import functools
import sys
import traceback

import graphfeed as gf
import numpy as np
from support.placement import Placement

from fuzzing.array_checks import (
    create_filter_check,
    create_gather_check,
    create_scatter_check,
    create_spmm_check,
)
from fuzzing.inputs import LARGE, MEDIUM, TINY, generate_typed_graph, generate_untyped_graph
from fuzzing.sampling_checks import (
    create_sample_check,
    create_sample_negatives_check,
    create_sample_neighbors_check,
)

CASE_TIMEOUT_SECONDS = 600
SIZE_CYCLE = [TINY] * 15 + [MEDIUM] * 4 + [LARGE]

CHECK_CYCLE = [
    *[functools.partial(create_sample_check, generate_graph=generate_untyped_graph)] * 3,
    *[functools.partial(create_sample_check, generate_graph=generate_typed_graph)] * 2,
    create_sample_neighbors_check,
    create_sample_negatives_check,
    create_gather_check,
    create_scatter_check,
    create_filter_check,
    create_spmm_check,
]
#: This many consecutive cases include every check at every size.
CYCLE_LENGTH = len(CHECK_CYCLE) * len(SIZE_CYCLE)


def get_case_size(case_index):
    return SIZE_CYCLE[case_index // len(CHECK_CYCLE) % len(SIZE_CYCLE)]


@contextlib.contextmanager
def set_thread_count(thread_count):
    previous_count = gf.config.list()["threads"]
    gf.config.set("threads", int(thread_count))
    try:
        yield
    finally:
        gf.config.set("threads", previous_count)


def run_case(seed, case_index):
    """Return None if every result is correct, and otherwise a report of the first failure."""
    rng = np.random.default_rng([seed, case_index])
    # The CPU relabels sequentially with up to 4 threads, and by partition with more.
    runs = [("cpu", 1), ("cpu", rng.integers(2, 5)), ("cpu", rng.integers(5, 9))]
    gpu_runs = [(name, rng.integers(1, 9)) for name in ("cuda", "pinned", "pageable")]
    create_check, context = CHECK_CYCLE[case_index % len(CHECK_CYCLE)], "generating the inputs"
    try:
        with set_thread_count(rng.integers(1, 9)):
            description, check = create_check(rng, get_case_size(case_index))
        for placement_name, thread_count in runs + gpu_runs * gf.cuda_available():
            context = f"{description}, placement {placement_name}, {thread_count} threads"
            with set_thread_count(thread_count):
                check(Placement(placement_name))
    except Exception:
        return (
            f"seed {seed}, case {case_index} failed: {context}\n{traceback.format_exc()}"
            f"Repeat it with: python -m fuzzing.fuzz_reference 1 {seed} {case_index}"
        )
    return None


def main(case_count, seed=0, first_case=0):
    failure_count = 0
    faulthandler.enable()
    for case_index in range(first_case, first_case + case_count):
        # If the process crashes or times out, this line identifies the case.
        print(f"seed {seed}, case {case_index}", end="\r", file=sys.stderr, flush=True)
        faulthandler.dump_traceback_later(CASE_TIMEOUT_SECONDS, exit=True)
        if report := run_case(seed, case_index):
            failure_count += 1
            print(report, flush=True)
    faulthandler.cancel_dump_traceback_later()
    print(f"{case_count} cases with seed {seed}: {failure_count} failed")
    return 1 if failure_count else 0


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 4:
        sys.exit(__doc__)
    sys.exit(main(*map(int, sys.argv[1:])))
