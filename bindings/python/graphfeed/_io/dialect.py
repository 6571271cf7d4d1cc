"""How DuckDB is told to split a text file, and the choice of the separator.

DuckDB's sniffer lacks "::" and whitespace, skips leading rows of another width, and settles a tie
between separators without an error. So DuckDB splits a sample with each separator instead.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from ..errors import BadValueError
from ..text_format import TextFormat
from .database import Database
from .files import LocalFile, write_text_file

#: The separator that stands for any run of spaces and tabs.
WHITESPACE = " "
_SEPARATORS = ("\t", "::", "|", ";", ",", "\x01", WHITESPACE)
#: The number of records at the start of a file that may be titles.
MAX_TITLE_COUNT = 20
NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
#: It replaces a line break inside a quoted field. Decoded text never has this surrogate.
QUOTED_LINE_BREAK = "\ud800"
#: Followed by a line feed, it replaces a carriage return that is a whole line ending.
_LONE_CR = "\ud801"
#: It accepts any line, and pads a short record with nulls.
LENIENT_OPTIONS = "strict_mode = false, null_padding = true, parallel = false, nullstr = chr(10)"


def end_lines_with_lf(text: str) -> str:
    """Return `text` with a line feed after each line ending, so that patterns match all alike."""
    return re.sub("\r(?!\n)", f"{_LONE_CR}\n", text) if "\r" in text else text


def strip_record_crs(text: str) -> str:
    """Remove the carriage returns that end records, from text whose quoted breaks are masked."""
    return text.replace("\r\n", "\n").replace(f"{_LONE_CR}\n", "\n")


def unmask_quoted_line_breaks(text: str) -> str:
    """Restore each quoted line break as the file has it: LF, CRLF or CR."""
    return text.replace(_LONE_CR + QUOTED_LINE_BREAK, "\r").replace(QUOTED_LINE_BREAK, "\n")


class Record(NamedTuple):
    #: Of its first line, from 1.
    line_number: int
    #: Without surrounding whitespace.
    fields: list[str]
    #: Whether it starts with "#" or "%", and could be either a comment or data.
    is_marked: bool


class Dialect(NamedTuple):
    separator: str
    quote: str
    comment: str | None
    escape: str

    @property
    def comment_pattern(self) -> str:
        """By default, "#a" is not certainly a comment: it may be an ID."""
        if self.comment is None:
            return " *[#%]([ #%].*)?"
        return rf"[ \t]*{re.escape(self.comment)}.*" if self.comment else "(?!)"

    def build_scan(self, file: LocalFile, width: int, options: str) -> tuple[str, dict[str, Any]]:
        """Return the call of `read_csv`, and its parameters."""
        columns = ", ".join(f"'c{index}': 'VARCHAR'" for index in range(width))
        sql = f"""read_csv($path, compression = $compression, auto_detect = false, header = false,
            hive_partitioning = false, columns = {{{columns}}}, sep = $separator, quote = $quote,
            escape = $escape, buffer_size = 4194304, {options})"""
        parameters = {"path": file.pattern, "compression": file.compression}
        return sql, parameters | {
            "separator": self.separator,
            "quote": self.quote,
            "escape": self.escape,
        }

    def mask_quoted_line_breaks(self, text: str) -> str:
        """Return `text` with each record on one line. A quote in a comment opens no field."""
        if not self.quote:
            return text
        quote, escape = re.escape(self.quote), re.escape(self.escape)
        escaped = quote * 2 if escape == quote else f"{escape}(?s:.)"
        boundary = re.escape(self.separator[-1] + "\t" * (self.separator == WHITESPACE))
        in_field, in_line = f"[^{quote}{escape}]*", f"[^{quote}{escape}\n]*"
        line_end = "\n" if escape == quote else f"{escape}?\n"
        text = f"\n{text}"
        open_field = f"{quote}(?<=[\n {boundary}].){in_line}(?:{escaped}{in_line})*{line_end}"
        if not re.search(open_field, text):
            return text[1:]
        comment = r"[ \t]*[#%].*" if self.comment is None else self.comment_pattern
        field = rf"(?<=[\n{boundary}]) *{quote}{in_field}(?:{escaped}{in_field})*{quote}?"
        parts = re.split(f"((?<=\n){comment}|{field})", text)
        parts[1::2] = [part.replace("\n", QUOTED_LINE_BREAK) for part in parts[1::2]]
        return "".join(parts)[1:]

    def clean_text(self, text: str, ignored_line: str = "") -> str:
        """Empty comments, rows without values and `ignored_line`, and collapse whitespace."""
        # Concatenated files have a byte order mark at the start of each part.
        text = f"\n{text}\n".replace("\n\ufeff", "\n")
        padding, quote = re.escape(f" \t{self.separator}"), re.escape(self.quote or "\0")
        empty_row = f"[{padding}]+|[{padding}]*({quote}{quote}[{padding}]*)+"
        any_line_break = f"[\r{_LONE_CR}]?{QUOTED_LINE_BREAK}"
        ignored_pattern = re.escape(ignored_line).replace(QUOTED_LINE_BREAK, any_line_break)
        ignored = f"{self.comment_pattern}|{empty_row}|{ignored_pattern or '(?!)'}"
        text = re.sub(f"\n(?:{ignored})(?=\n)", "\n", text)
        if self.separator == WHITESPACE:
            text = text.replace("\t", " ")
            if self.quote and self.quote in text:
                text = re.sub(f"({quote}[^{quote}\n]*{quote})|( ) +", r"\1\2", text)
            else:
                text = re.sub("  +", " ", text)
            text = text.replace("\n ", "\n").replace(" \n", "\n")
        return text[1:-1]

    def split_lines(self, database: Database, lines: list[str]) -> list[Record]:
        text = self.clean_text(self.mask_quoted_line_breaks("\n".join(lines)))
        text = text.replace(QUOTED_LINE_BREAK, "\n")
        lines = text.split("\n")
        counts = [line.count(self.separator) for line in lines]
        # A record with a quoted line break may be wider than any line.
        has_open_quote = self.quote and any(line.count(self.quote) % 2 for line in lines)
        width = max(counts, default=0) * (2 if has_open_quote else 1) + 2
        file = write_text_file(database, [text, "\n"])
        scan, parameters = self.build_scan(file, width, LENIENT_OPTIONS)
        rows = database.fetch_rows(f"FROM {scan}", parameters)
        line_indices = [index for index, line in enumerate(lines) if line]
        records, index = [], 0
        for row in rows:
            fields = [field for field in row if field is not None]
            if index < len(line_indices) and any(map(str.strip, fields)):
                number, line = line_indices[index] + 1, lines[line_indices[index]]
                is_marked = self.comment is None and line.lstrip().startswith(("#", "%"))
                records.append(Record(number, list(map(str.strip, fields)), is_marked))
            index += len(re.split("\n+", ",".join(fields)))
        return records


class _Fit(NamedTuple):
    """How well a separator splits a sample."""

    #: The number of records that have the most frequent width over 1, without possible titles.
    record_count: int = 0
    starts_with_numbers: bool = False
    splits_first_record: bool = False


def _measure_fit(records: list[Record]) -> _Fit:
    rows = [record.fields for record in records]
    data_rows = [row for row in rows[min(len(rows) // 2, MAX_TITLE_COUNT) :] if len(row) > 1]
    if not data_rows:
        return _Fit()
    ((width, record_count),) = Counter(map(len, data_rows)).most_common(1)
    last_row = next(row for row in reversed(data_rows) if len(row) == width)
    return _Fit(record_count, all(map(NUMBER.fullmatch, last_row[:2])), len(rows[0]) == width)


def select_dialect(
    database: Database, subject: str, lines: list[str], text_format: TextFormat
) -> tuple[Dialect, list[Record]]:
    """Return the dialect that splits `lines` into equally many fields, and its records."""
    text = "\n".join(lines)
    present = [item for item in _SEPARATORS if item in text + WHITESPACE * ("\t" in text)]
    separators = [text_format.separator] if text_format.separator else present or [","]
    quote, escape = (
        text_format.quote,
        text_format.quote and (text_format.escape or text_format.quote),
    )
    dialects = {item: Dialect(item, quote, text_format.comment, escape) for item in separators}
    records = {item: dialect.split_lines(database, lines) for item, dialect in dialects.items()}
    fits = {item: _measure_fit(records[item]) for item in separators}
    # A few malformed rows must not disqualify the real separator.
    min_count = max(1, 0.9 * max(fits.values()).record_count - 1)
    candidates = [item for item in fits if fits[item].record_count >= min_count] or separators[:1]
    has_numbers = any(fits[item].starts_with_numbers for item in candidates)
    tab_count = fits.get("\t", _Fit()).record_count
    # Each rule keeps the candidates that satisfy it, if there are any.
    rules: list[Callable[[str], bool]] = [
        lambda item: fits[item].starts_with_numbers,
        # Some rows have tabs, and the others spaces.
        lambda item: item == WHITESPACE and has_numbers and 0 < tab_count < fits[item].record_count,
        lambda item: item != WHITESPACE,
        lambda item: item == "\t",
        # Beside another separator, a comma in numbers is their decimal mark.
        lambda item: item != "," and has_numbers,
        lambda item: fits[item].splits_first_record,
    ]
    for is_preferred in rules:
        candidates = list(filter(is_preferred, candidates)) or candidates
    if len(candidates) > 1:
        raise BadValueError(
            f"the fields of {subject} could be separated by {candidates[0]!r} or by "
            f"{candidates[1]!r}; pass separator"
        )
    return dialects[candidates[0]], records[candidates[0]]
