"""Times several variants in alternating rounds, and prints their medians and quartiles."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

import numpy as np


def compare_variants(
    title: str,
    variants: Mapping[str, Callable[[], int]],
    round_count: int,
    synchronize: Callable[[], None] = lambda: None,
) -> None:
    """Print milliseconds per batch. A variant runs some batches, and returns their number.

    An additional first round warms up, and is not reported.
    """
    milliseconds: dict[str, list[float]] = {name: [] for name in variants}
    for _ in range(round_count + 1):
        for name, run_batches in variants.items():
            synchronize()
            start_time = time.perf_counter()
            batch_count = run_batches()
            synchronize()
            milliseconds[name].append((time.perf_counter() - start_time) * 1e3 / batch_count)
    print(f"{title}: ms per batch, median (quartiles)")
    for name, values in milliseconds.items():
        lower, median, upper = np.percentile(values[1:], [25, 50, 75])
        print(f"  {name:52} {median:8.3f} ({lower:.3f} to {upper:.3f})", flush=True)
