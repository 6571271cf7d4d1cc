"""Recognizes integer IDs that a program or a spreadsheet has printed in another form."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .values import InvalidValueError, reject_values

#: With more IDs that are not integers, or a larger share of them, the IDs are strings.
_MAX_STRAY_COUNT, _MIN_IDS_PER_STRAY = 5, 20
#: They are mistakes among any IDs.
_PLACEHOLDERS = ["\\N", "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "->", "--", "---"]
#: They are mistakes among integer IDs, however few. "NA" is not, since it is a common code.
_STRAY_TEXT = r"(?i)^(null|none|nan|n/a|[-?]|(grand )?total|sum|\d+\s+[#%].*)$"
_GROUPED_DIGITS = r"-?[1-9]\d{0,2}(?:[,. ']\d{3})+"
#: 7, 7.0, 7,00, 7.000e+00 or 7,000. Text such as 007 or 7e5 is more likely a name.
_PRINTED_INTEGER = rf"^(-?(0|[1-9]\d*)([.,]0+|(\.\d+)?[eE]\+\d\d)?|{_GROUPED_DIGITS})$"


def _are_printed_integers(texts: Any) -> bool:
    return bool(pc.all(pc.match_substring_regex(texts, _PRINTED_INTEGER)).as_py())


def _parse_number(index: int, text: str, decimal_mark: str | None) -> Decimal | None:
    """Return None if `text` has several decimal marks."""
    if re.fullmatch(_GROUPED_DIGITS, text):
        if decimal_mark is None and "." in text:
            raise InvalidValueError(
                index,
                f"is {text!r}, in which the point could mark thousands; pass decimal=',' if it "
                "does, or else decimal='.' or string_ids=True",
            )
        if decimal_mark is None or decimal_mark not in text:
            return Decimal(re.sub("[,. ']", "", text))
        if len(re.findall("[,. ']", text)) > 1:
            return None
    number = Decimal(text.replace(",", "."))
    _, digits, exponent = number.as_tuple()
    # R prints 100000 as 1e+05, but a spreadsheet prints 1234567890123 as 1.23457E+12.
    is_rounded = int(exponent) > 0 and (len(digits) > 2 or "E" in text)
    if is_rounded or abs(number) >= 2**53:
        raise InvalidValueError(
            index,
            f"is {text!r}, a number that may have lost digits; export the IDs as integers, or "
            "pass string_ids=True",
        )
    return number


def parse_integer_ids(texts: Any, decimal_mark: str | None) -> list[int] | None:
    """Return the value of each of the sorted `texts`, or None unless all are whole numbers."""
    # Letters sort after digits, so the last text rejects most string IDs at once.
    if not _are_printed_integers(pc.utf8_normalize(texts[-1:], "NFKC")):
        return None
    texts = pc.utf8_normalize(texts, "NFKC")
    if not _are_printed_integers(texts) or pc.max(pc.binary_length(texts)).as_py() > 100:
        return None
    integers = []
    for index, text in enumerate(texts.to_pylist()):
        number = (
            int(text) if text.lstrip("-").isdigit() else _parse_number(index, text, decimal_mark)
        )
        if number is None or number != int(number):
            return None
        integers.append(int(number))
    return integers


def reject_stray_text(texts: Any) -> None:
    """Raise if one of the sorted `texts` is more likely a mistake than an ID."""
    is_placeholder = pc.is_in(texts, pa.array(_PLACEHOLDERS, texts.type))
    rule = "it looks like a missing value or punctuation; pass string_ids=True if it is an ID"
    reject_values(texts, is_placeholder, rule)
    if not len(texts) or not texts[(len(texts) - 1) // 2].as_py()[0].isdigit():
        return
    is_stray = pc.invert(pc.match_substring_regex(texts, r"^-?\d+$"))
    is_rare = is_stray.true_count <= min(_MAX_STRAY_COUNT, len(texts) // _MIN_IDS_PER_STRAY)
    if is_rare or pc.all(pc.match_substring_regex(texts.filter(is_stray), _STRAY_TEXT)).as_py():
        rule = "the other IDs are integers, so correct it, or pass string_ids=True if it is an ID"
        reject_values(texts, is_stray, rule)
