"""Computes the METIS partition that all backends share, with pyg-lib."""

from __future__ import annotations

import time

import numpy as np
import pyg_lib
import torch

from .workload import Workload


def main() -> None:
    workload = Workload.from_command_line()
    src, dst = (ids.astype(np.int64) for ids in workload.load_edges())
    start_time = time.perf_counter()
    # METIS takes a symmetric graph without self-loops.
    keys = np.unique(np.concatenate([src << 32 | dst, dst << 32 | src])[np.tile(src != dst, 2)])
    offsets = np.searchsorted(keys >> 32, np.arange(workload.node_count + 1))
    csr = torch.from_numpy(offsets), torch.from_numpy(keys & 0xFFFFFFFF)
    node_ranks = pyg_lib.partition.metis(*csr, workload.world_size).numpy()
    print(f"METIS took {time.perf_counter() - start_time:.1f} s")
    workload.node_ranks_path.parent.mkdir(parents=True, exist_ok=True)
    np.save(workload.node_ranks_path, node_ranks.astype(np.int32))


if __name__ == "__main__":
    main()
