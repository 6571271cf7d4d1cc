"""Host gathers that are large enough for non-temporal stores, at any width and alignment."""

import graphfeed as gf
import numpy as np
import pytest

OUTPUT_BYTES = 5 << 20
GUARD_BYTES = 256


@pytest.mark.parametrize("row_bytes", [255, 256, 257, 400, 5732, 200_001])
@pytest.mark.parametrize("output_offset", [0, 1, 63])
def test_gather_writes_exactly_the_selected_rows(row_bytes, output_offset):
    generator = np.random.default_rng(row_bytes)
    table = generator.integers(256, size=(20, row_bytes + 3), dtype=np.uint8)[:, 3:]
    index = generator.integers(len(table), size=OUTPUT_BYTES // row_bytes)
    storage = np.zeros(len(index) * row_bytes + GUARD_BYTES, np.uint8)
    start = 64 + -storage.ctypes.data % 64 + output_offset
    end = start + len(index) * row_bytes
    gf.gather(table, index, out=storage[start:end].reshape(-1, row_bytes))
    assert np.array_equal(storage[start:end], table[index].ravel())
    assert not storage[:start].any()
    assert not storage[end:].any()
