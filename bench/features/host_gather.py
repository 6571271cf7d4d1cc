"""Times quantization, and gathers from float32 and quantized tables on the CPU.

    python -m bench.features.host_gather --widths 16 100 128 602 768

Each float32 table has 1 GB, and a gather reads a fifth of its rows.
"""

from __future__ import annotations

import argparse
import functools
import time
from typing import Any

import graphfeed as gf
import numpy as np

from .timing import compare_variants

TABLE_BYTES = 10**9


def gather_batches(table: Any, indices: Any) -> int:
    for index in indices:
        gf.gather(table, index)
    return len(indices)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", type=int, nargs="+", default=[100])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    values = rng.random(TABLE_BYTES // 4, np.float32)
    for width in arguments.widths:
        x = values[: len(values) // width * width].reshape(-1, width)
        tables: dict[str, Any] = {"float32": x}
        for name in ("int8", "float8", "int4"):
            start_time = time.perf_counter()
            tables[name] = gf.quantize_table(x, name)
            seconds = time.perf_counter() - start_time
            print(f"quantizing to {name}: {x.nbytes / seconds / 1e9:.1f} GB/s")
        indices = rng.integers(0, len(x), (2, len(x) // 5))
        variants = {
            name: functools.partial(gather_batches, table, indices)
            for name, table in tables.items()
        }
        compare_variants(f"width {width}, {indices.shape[1]} rows", variants, arguments.rounds)


if __name__ == "__main__":
    main()
