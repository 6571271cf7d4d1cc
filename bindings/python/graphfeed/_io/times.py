"""Converts a column of numbers, dates or their text to int64 times."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._ids import is_exact_integer
from ..errors import BadValueError
from .database import Database
from .numbers import NumberConverter, decode_dictionary, is_number_text, is_text
from .values import InvalidValueError, reject_missing, reject_values

_NANOSECONDS_PER_UNIT = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_UNITS = ("s", "ms", "us", "ns")
#: By `time_format`, the range of the numbers that are dates of about 1950 to 2070.
_DATE_NUMBER_RANGES = {
    "excel": (18_000, 62_000),
    "%Y%m%d": (1950_01_01, 2070_12_31),
    "%Y%m%d%H%M": (1950_01_01_00_00, 2070_12_31_23_59),
    "%Y%m%d%H%M%S": (1950_01_01_00_00_00, 2070_12_31_23_59_59),
}
_EXCEL_DAY_OF_1970, _SECONDS_PER_DAY = 25_569, 86_400
#: A spreadsheet prints 1706745900123 as 1.70675E+12.
_ROUNDED_NUMBER = r"^\s*\d[.,]\d{1,7}E\+\d\d\s*$"
#: DuckDB takes "BST" as Bangladesh's zone, and "PST" as Los Angeles' time even in summer.
_ZONE = r"(?i)[\d\s][a-z]{3,5}$"
#: DuckDB's timestamps have microseconds, so further digits are converted separately.
_SUBMICROSECOND_DIGITS = r"(?P<microseconds>:\d\d\.\d{6})(?P<digits>\d{1,3})"
#: The groups are a date with a year of four digits, the clock, "AM" or "PM", and the zone.
_DATE_AND_CLOCK = r"(?i)^(.*?\d{4}.*?)(?:,?[ T]+(\d\d?:[\d:.]+) ?([AP]M)?(.*))?$"
_NAMED_DATE_FORMATS = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"] + [
    template.format(month)
    for month in ("%b", "%B")
    for template in ("%d {} %Y", "%d-{}-%Y", "{} %d, %Y", "{} %d %Y", "%a, %d {} %Y")
]
#: The two readings of a date such as 01/02/2024.
_DATE_ORDERS = (("%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"), ("%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y"))
#: DuckDB also accepts "infinity", and takes "01/02/24" as a date of the year 1.
_ISO_DATE_SQL = (
    r"TRY_CAST(CASE WHEN regexp_matches(value, '^\d{4}[-/]\d') THEN value END AS TIMESTAMPTZ)"
)
_SPELLED_DATE_SQL = """TRY_CAST(
    strftime(try_strptime(regexp_extract(value, $pattern, 1), $formats), '%Y-%m-%d ')
    || CASE WHEN regexp_extract(value, $pattern, 3) = ''
        THEN coalesce(nullif(regexp_extract(value, $pattern, 2), ''), '00:00:00')
        ELSE strftime(try_strptime(
            regexp_extract(value, $pattern, 2) || regexp_extract(value, $pattern, 3),
            ['%I:%M%p', '%I:%M:%S%p', '%I:%M:%S.%f%p']), '%H:%M:%S.%f') END
    || regexp_replace(regexp_extract(value, $pattern, 4), '^ ([-+])', '\\1') AS TIMESTAMPTZ)"""


@dataclasses.dataclass(frozen=True)
class TimeOptions:
    time_format: str | None
    time_unit: str
    time_scale: int

    def __post_init__(self) -> None:
        if not isinstance(self.time_format, str | None):
            raise BadValueError(f"time_format is {self.time_format!r}; expected a strptime format")
        if self.time_unit not in _UNITS:
            raise BadValueError(f"time_unit is {self.time_unit!r}; it must be one of {_UNITS}")
        if type(self.time_scale) is not int or not 0 < self.time_scale <= 10**12:
            raise BadValueError(
                f"time_scale is {self.time_scale!r}; it must be an integer from 1 to 10**12"
            )


class TimeColumn:
    """Accumulates one column. Its first value decides between numbers and dates."""

    def __init__(self, database: Database, options: TimeOptions, numbers: NumberConverter) -> None:
        self._database, self._options, self._numbers = database, options, numbers
        self._has_dates = options.time_format != "number" if options.time_format else None
        self._may_be_dates = False
        #: The batches in each order of day and month that all dates so far permit.
        self._readings: dict[tuple[str, ...], list[NDArray[np.int64]]] = {
            order: [] for order in _DATE_ORDERS
        }

    def append_values(self, values: Any) -> None:
        values = decode_dictionary(values)
        reject_missing(values)
        if pa.types.is_interval(values.type):
            (microseconds,) = self._database.compute_columns("epoch_us(value)", values)
            values = microseconds.cast(pa.duration("us"))
        is_temporal = pa.types.is_temporal(values.type) and not pa.types.is_time(values.type)
        if not any(check(values.type) for check in (pa.types.is_primitive, pa.types.is_decimal)):
            reject_values(values, [not is_text(values)], "expected a number or a date")
        if self._has_dates is None and not is_temporal:
            self._has_dates = is_text(values) and not is_number_text(values[:1])[0].as_py()
            self._may_be_dates = is_text(values) and self._options.time_scale == 1
        if (is_temporal or self._has_dates) and self._options.time_scale != 1:
            reject_values(values, [True], "time_scale is for numbers, so for dates pass time_unit")
        if is_temporal:
            times = self._convert_unit(values, values)
        elif self._options.time_format == "excel":
            times = self._convert_unit(values, self._parse_serial_dates(values))
        elif self._has_dates:
            return self._append_dates(values)
        else:
            times = self._convert_numbers(values)
        for batches in self._readings.values():
            batches.append(times)

    def finish_column(self) -> NDArray[np.int64]:
        """Raises `InvalidValueError`, with an index in the whole column, if it has two readings."""
        first, *others = self._readings.values()
        row_count = 0
        for times, other_times in zip(first, others[0] if others else (), strict=False):
            if times is not other_times and len(rows := np.flatnonzero(times != other_times)):
                raise InvalidValueError(
                    row_count + int(rows[0]),
                    "could have the day or the month first, and no other date shows which; pass "
                    "time_format, such as '%d/%m/%Y'",
                )
            row_count += len(times)
        times = np.concatenate(first or [np.zeros(0, np.int64)])
        self._readings.clear()
        if self._may_be_dates and not self._has_dates:
            for time_format, (low, high) in _DATE_NUMBER_RANGES.items():
                if low <= times[0] <= high and low <= times.min() and times.max() <= high:
                    raise InvalidValueError(
                        0,
                        f"is {times[0]}, and every time could be a date; pass "
                        f"time_format={time_format!r} if so, or else time_format='number'",
                    )
        return times

    def _convert_numbers(self, values: Any) -> NDArray[np.int64]:
        scale = self._options.time_scale
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            if not pa.types.is_floating(values.type):
                return np.asarray(pc.multiply_checked(values.cast(pa.int64()), scale))
        is_rounded = [False]
        if pa.types.is_floating(values.type):
            floats = values.to_numpy()
            is_rounded = (np.trunc(floats) == floats) & ~is_exact_integer(floats)
        elif is_text(values):
            is_rounded = pc.match_substring_regex(values, _ROUNDED_NUMBER)
        reject_values(values, is_rounded, "it may have been rounded, so store times as integers")
        text = self._numbers.normalize_text(values) if is_text(values) else values.cast(pa.string())
        scaled = "TRY(TRY_CAST(value AS DECIMAL(38, 12)) * $scale::BIGINT)"
        (times,) = self._database.compute_columns(
            f"CASE WHEN {scaled} % 1 = 0 THEN TRY_CAST({scaled} AS BIGINT) END", text, scale=scale
        )
        rule = (
            "a time is a whole number within int64; pass time_scale, such as 1000, or for a "
            "spreadsheet's days time_format='excel'"
        )
        reject_values(values, times.is_null(), rule)
        return np.asarray(times)

    def _parse_serial_dates(self, values: Any) -> Any:
        """A spreadsheet prints too few digits of a day to show less than a second."""
        days = self._numbers.convert_floats(values).astype(np.float64)
        # Spreadsheets disagree about the days before March 1900.
        reject_values(values, ~((days >= 61) & (days < 3e6)), "expected a spreadsheet's day number")
        seconds = np.rint((days - _EXCEL_DAY_OF_1970) * _SECONDS_PER_DAY).astype(np.int64)
        return pa.array(seconds, pa.timestamp("s"))

    def _append_dates(self, values: Any) -> None:
        text = pc.utf8_trim_whitespace(values.cast(pa.large_string()))
        matches, nanoseconds = pc.extract_regex(text, _SUBMICROSECOND_DIGITS), np.zeros(1, np.int64)
        if matches.null_count < len(matches):
            digits = pc.utf8_rpad(pc.struct_field(matches, "digits").fill_null(""), 3, "0")
            nanoseconds = np.asarray(digits.cast(pa.int64()))
            if self._options.time_unit != "ns":
                reject_values(values, nanoseconds > 0, "pass time_unit='ns' to keep its precision")
            text = pc.replace_substring_regex(text, _SUBMICROSECOND_DIGITS, r"\1")
        time_format = self._options.time_format
        if not time_format or "%Z" in time_format:
            reject_values(
                values,
                pc.match_substring_regex(
                    pc.replace_substring_regex(text, "(?i)UTC|GMT", ""), _ZONE
                ),
                "a zone's abbreviation is ambiguous, so write an offset, such as -08:00",
            )
        if time_format:
            sql = "TRY_CAST(try_strptime(value, $format) AS TIMESTAMPTZ)"
            (dates,) = self._database.compute_columns(sql, text, format=time_format)
            reject_values(values, dates.is_null(), f"it does not match time_format={time_format!r}")
            if "%Y" in time_format:
                is_short = pc.less(pc.year(dates.cast(pa.timestamp("us"))), 100)
                reject_values(values, is_short, "its year has two digits, so use %y instead of %Y")
        else:
            (dates,) = self._database.compute_columns(_ISO_DATE_SQL, text)
        if dates.null_count:
            for order, spelled_dates in self._parse_spelled_dates(values, text, dates).items():
                self._readings[order].append(
                    self._convert_unit(values, spelled_dates) + nanoseconds
                )
        else:
            times = self._convert_unit(values, dates) + nanoseconds
            for batches in self._readings.values():
                batches.append(times)

    def _parse_spelled_dates(self, values: Any, text: Any, iso_dates: Any) -> dict[Any, Any]:
        """Fill the nulls of `iso_dates` in each order, and drop an order that a date rules out."""
        text, readings = pc.replace_substring_regex(text, r"[\s\x{a0}\x{202f}]+", " "), {}
        for order in self._readings:
            (dates,) = self._database.compute_columns(
                _SPELLED_DATE_SQL,
                text,
                pattern=_DATE_AND_CLOCK,
                formats=[*_NAMED_DATE_FORMATS, *order],
            )
            readings[order] = pc.coalesce(iso_dates, dates)
        best_dates = min(readings.values(), key=lambda dates: dates.null_count)
        rule = "expected a valid date; for another spelling pass time_format, such as '%d/%m/%y'"
        reject_values(values, best_dates.is_null(), rule)
        readings = {order: dates for order, dates in readings.items() if not dates.null_count}
        self._readings = {order: self._readings[order] for order in readings}
        return readings

    def _convert_unit(self, values: Any, dates: Any) -> NDArray[np.int64]:
        """`dates` has a temporal type. `values` are shown in errors."""
        unit, original = self._options.time_unit, dates.to_numpy(zero_copy_only=False)
        # Arithmetic on the integers detects both a remainder and an overflow.
        ticks, tick = original.view(np.int64), _NANOSECONDS_PER_UNIT[unit]
        original_tick = _NANOSECONDS_PER_UNIT[np.datetime_data(original.dtype)[0]]
        factor, divisor = max(original_tick // tick, 1), max(tick // original_tick, 1)
        is_inexact = (ticks % divisor != 0) | (np.abs(ticks) >= (2**63 - 1) // factor)
        reject_values(values, is_inexact, f"time_unit={unit!r} cannot hold it, so pass another")
        return np.asarray(ticks // divisor * factor)
