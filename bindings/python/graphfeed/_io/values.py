"""Reports the first invalid value of a column."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa


class InvalidValueError(Exception):
    """A value at `index` of a column is invalid. `TableReader` turns the index into a location."""

    def __init__(self, index: int, problem: str) -> None:
        self.index, self.problem = index, problem


def reject_values(values: Any, is_invalid: Any, rule: str) -> None:
    """Raise for the first of `values` at which the mask `is_invalid` is true."""
    invalid_indices = np.flatnonzero(np.asarray(is_invalid))
    if len(invalid_indices):
        index = int(invalid_indices[0])
        value = values[index : index + 1]
        is_plain = not pa.types.is_temporal(value.type)
        value = (value if is_plain else value.cast(pa.string())).to_pylist()[0]
        is_blank = value is None or (isinstance(value, str) and not value.strip())
        raise InvalidValueError(index, "is missing" if is_blank else f"is {value!r}; {rule}")


def reject_missing(values: Any) -> None:
    if values.null_count:
        reject_values(values, values.is_null(), "")
