"""The main job (sample with exclusion, then gather) gives equal bytes in C, C++ and Python."""

import subprocess

import graphfeed as gf
import numpy as np
import pytest
from support.processes import REPOSITORY_ROOT

# These values must equal those of the C and C++ programs, which ctests/ defines.
NODE_COUNT, EDGE_COUNT, WIDTH, TARGET_COUNT, SEED = 20_000, 300_000, 25, 1024, 7


def run_main_job():
    i = np.arange(EDGE_COUNT)
    src = ((i * i * 31 + i * 7) % 1000003 % NODE_COUNT).astype(np.int32)
    dst = ((i * i * 17 + i * 3) % 999983 % np.where(i % 4, NODE_COUNT, 100)).astype(np.int32)
    features = np.arange(NODE_COUNT * WIDTH, dtype=np.float32).reshape(NODE_COUNT, WIDTH)
    targets = src[:TARGET_COUNT], dst[:TARGET_COUNT]
    batch = gf.Graph.from_edges(src, dst).sample(
        np.stack(targets, 1), [15, 10, 5], seed=SEED, exclude_pairs=targets
    )
    hops = [
        array for hop in batch.hops for array in (hop.indptr, hop.indices, hop.original_edge_ids)
    ]
    arrays = [batch.nodes, batch.seed_index, *hops, gf.gather(features, batch.nodes)]
    return b"".join(array.tobytes() for array in arrays)


@pytest.mark.parametrize("language", ["c", "cpp"])
def test_main_job_output_is_identical_in_every_language(device, language):
    program = REPOSITORY_ROOT / "build" / f"main_job_{language}"
    if not program.exists():
        pytest.skip("`make test` builds the C and C++ programs")
    actual, expected = subprocess.check_output([program, device.name]), run_main_job()
    assert len(actual) == len(expected) > 1_000_000
    assert np.array_equal(np.frombuffer(actual, np.uint8), np.frombuffer(expected, np.uint8))
