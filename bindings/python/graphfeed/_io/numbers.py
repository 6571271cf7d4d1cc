"""Converts a column of numbers, which may be text in any locale's spelling."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .database import view_string_bytes
from .values import reject_missing, reject_values

#: `{thousands}` and `{decimal}` are the two marks. Spaces and apostrophes also group thousands.
_NUMBER_PATTERN = (
    r"^[-+]?(([1-9]\d{{0,2}}([{thousands} '’\x{{a0}}\x{{202f}}]\d{{3}})+|\d+)([{decimal}]\d*)?"  # noqa: RUF001
    r"|[{decimal}]\d+)([eE][-+]?\d+)?$"
)
_NON_FINITE_PATTERN = r"(?i)^[-+]?(nan|inf|infinity)$"
#: What programs write for a missing number, in lower case.
MISSING_MARKERS = ("", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "\\n")
_MINUS_SIGN = "\N{MINUS SIGN}"


def is_text(values: Any) -> bool:
    return bool(pa.types.is_large_string(values.type) or pa.types.is_string(values.type))


def decode_dictionary(values: Any) -> Any:
    """Return a categorical column as its values."""
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _match_numbers(text: Any, decimal: str) -> Any:
    pattern = _NUMBER_PATTERN.format(decimal=decimal, thousands="," if decimal == "." else ".")
    return pc.match_substring_regex(text, f"{pattern}|{_NON_FINITE_PATTERN}")


def _trim_text(values: Any) -> Any:
    return pc.replace_substring(pc.utf8_trim_whitespace(values), _MINUS_SIGN, "-")


def is_number_text(values: Any) -> Any:
    text = _trim_text(values)
    return pc.or_(_match_numbers(text, "."), _match_numbers(text, ","))


class NumberConverter:
    """Converts one column. Unless `decimal` is given, the first values that show it decide.

    Without such a value, 1,250 is ambiguous, and with `may_group_with_points` 1.250 is too.
    """

    def __init__(self, decimal: str | None, *, may_group_with_points: bool) -> None:
        self._decimal, self._may_group_with_points = decimal, may_group_with_points

    def _infer_decimal(self, values: Any, text: Any, is_valid: dict[str, Any]) -> None:
        is_decisive = pc.xor(is_valid["."], is_valid[","])
        if (index := pc.index(is_decisive, True).as_py()) >= 0:
            self._decimal = "." if is_valid["."][index].as_py() else ","
            return
        pattern = "[.,]" if self._may_group_with_points else ","
        reject_values(
            values,
            pc.and_(pc.match_substring_regex(text, pattern).fill_null(False), is_valid[","]),
            "it could have decimals or thousands; pass decimal=',' or decimal='.'",
        )

    def normalize_text(self, values: Any) -> Any:
        """Return the numbers with a decimal point, and without padding or grouping. Nulls stay."""
        text = _trim_text(values)
        is_valid = {mark: _match_numbers(text, mark).fill_null(True) for mark in ".,"}
        if self._decimal is None:
            self._infer_decimal(values, text, is_valid)
        if self._decimal is None and ord(".") in view_string_bytes(text):
            self._decimal = "."
        decimal = self._decimal or "."
        rule = f"expected a number{' with a decimal comma' if decimal == ',' else ''}"
        reject_values(values, pc.invert(is_valid[decimal]), rule)
        digits = pc.replace_substring_regex(text, rf"[^-+\w{decimal}]|^\+", "")
        return pc.replace_substring(digits, ",", ".")

    def convert_floats(self, values: Any) -> NDArray[Any]:
        """Return float32 values as they are, and other numbers as float64. A null becomes NaN."""
        values = decode_dictionary(values)
        if is_text(values):
            has_point = self._decimal != "." and ord(".") in view_string_bytes(values)
            with contextlib.suppress(pa.ArrowInvalid):
                if not has_point or not (self._decimal or self._may_group_with_points):
                    floats = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
                    self._decimal = "." if has_point else self._decimal
                    return np.asarray(floats)
            values = self.normalize_text(values)
        elif not pa.types.is_null(values.type):
            checks = (
                pa.types.is_integer,
                pa.types.is_floating,
                pa.types.is_decimal,
                pa.types.is_boolean,
            )
            if not any(check(values.type) for check in checks):
                reject_values(values, values.is_valid(), "expected a number")
                values = pa.nulls(len(values))
        float_type = pa.float32() if values.type == pa.float32() else pa.float64()
        return np.asarray(values.cast(float_type, safe=False).to_numpy(zero_copy_only=False))


class WeightColumn:
    """Accumulates one column."""

    def __init__(self, numbers: NumberConverter) -> None:
        self._numbers = numbers
        self._batches: list[NDArray[Any]] = []

    def append_values(self, values: Any) -> None:
        reject_missing(values)
        weights = self._numbers.convert_floats(values)
        is_valid = (weights >= 0) & (weights < np.inf)
        reject_values(values, ~is_valid, "a weight must be finite and not negative")
        self._batches.append(weights)

    def finish_column(self) -> NDArray[Any]:
        batches, self._batches = self._batches, []
        return np.concatenate(batches or [np.zeros(0)])
