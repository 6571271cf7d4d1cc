"""Reads columns of a delimited text file, as strings.

DuckDB's CSV reader splits every row. It has no option for comments that are whole lines, for runs
of spaces or for mixed line endings, so from the first such line it scans a copy without them.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
import pathlib
import re
from collections.abc import Generator, Iterator
from typing import Any, TextIO

import pyarrow.compute as pc

from ..errors import BadValueError
from ..text_format import TextFormat
from .columns import has_endpoint_names
from .database import SCAN_ERRORS, Batches, Database, view_string_bytes, view_strings
from .declarations import parse_declaration
from .dialect import (
    LENIENT_OPTIONS,
    NUMBER,
    QUOTED_LINE_BREAK,
    WHITESPACE,
    Record,
    end_lines_with_lf,
    select_dialect,
    strip_record_crs,
    unmask_quoted_line_breaks,
)
from .files import LocalFile, write_text_file
from .layout import HeaderHints, infer_layout

_SAMPLE_LINE_COUNT = 500
_CHUNK_LENGTH = 1 << 22
_MAX_RECORD_LENGTH = 1 << 22
#: For the cleaned copy. DuckDB would otherwise take the line ending from a quoted line break.
_LF_OPTION = r"new_line = '\n'"
_MARKED_LINE = re.compile(r"\n[ \t]*([#%]).*")
#: Matches fields that each end with a line break.
_DATE_AND_CLOCK = re.compile(
    r"\d+[-/.]\w+[-/.]\d+\n\d\d?:\d\d\S*\n([AP]M\n)?([-+]\d\d:?\d\d\n|[A-Z]{2,4}T\n)?"
)
_SCAN_ERROR = re.compile(r"on Line: (\d+)\nOriginal Line: \s*(.*)")


def _read_head(file: LocalFile, text_format: TextFormat) -> list[str]:
    """Return the first lines. Skipped lines, empty ones and comments do not count."""
    with file.open_text() as text:
        lines, row_count = list(itertools.islice(text, text_format.skip_rows)), 0
        while row_count < _SAMPLE_LINE_COUNT and (line := text.readline(_CHUNK_LENGTH)):
            if "\0" in line:
                raise BadValueError(
                    f"{file.name!r} has NUL bytes, so it is binary, or needs encoding='utf-16'"
                )
            lines.append(line)
            row_count += not line.startswith(("\n", text_format.comment or "# ", "% "))
    return [line.rstrip("\n") for line in lines]


class TextSource:
    """One text file. `columns` is None if it has no record."""

    is_text = True

    def __init__(
        self, database: Database, file: LocalFile, text_format: TextFormat, hints: HeaderHints
    ) -> None:
        self._database, self._file, self._subject = database, file, repr(file.name)
        self._head, skip_count = _read_head(file, text_format), text_format.skip_rows
        self.declaration = parse_declaration(self._subject, self._head[skip_count:])
        if self.declaration.column_names:
            separator = text_format.separator or WHITESPACE
            text_format = dataclasses.replace(text_format, separator=separator)
            hints, skip_count = HeaderHints(False), skip_count + self.declaration.line_count
        elif ".mtx" in pathlib.PurePath(file.name).suffixes and text_format.header is None:
            raise BadValueError(
                f"{self._subject} lacks the line %%MatrixMarket, so its first row could be the "
                "size or an edge; pass header=True to skip that row, or header=False"
            )
        lines = [line if index >= skip_count else "" for index, line in enumerate(self._head)]
        self.dialect, records = select_dialect(database, self._subject, lines, text_format)
        self.columns, self._header, self._first_row = None, None, None
        if records:
            self.columns, self._header, self._first_row = infer_layout(
                self._subject, records, hints, self.declaration.column_names, self._split_comment
            )
        self.has_header = self._header is not None
        self._width = self.columns.column_count if self.columns else 0
        self._fields = self._first_row.fields if self._first_row else []
        self._skip_count = self._first_row.line_number - 1 if self._first_row else 0
        #: Whether a line such as "% Arabica,Kyoto" could be a row.
        self._has_text_ids = not NUMBER.fullmatch(next(filter(None, self._fields), "0"))
        names = self.columns.names if self.columns and not self.has_header else None
        if self._has_text_ids and not has_endpoint_names(names or ()):
            while self._skip_count > skip_count and self._is_comment(self._skip_count - 1):
                self._skip_count -= 1
        #: The line to ignore among the rows, as in concatenated files. "0,1" would be an edge.
        self._header_line = ""
        if self._header and not all(map(NUMBER.fullmatch, self._header.fields)):
            text = "\n".join(self._head[self._header.line_number - 1 :])
            self._header_line = self.dialect.mask_quoted_line_breaks(text).partition("\n")[0]

    def _is_comment(self, line_index: int) -> bool:
        """An empty line also counts."""
        return bool(re.fullmatch(f"|{self.dialect.comment_pattern}", self._head[line_index]))

    def _split_comment(self, record: Record) -> list[str]:
        """Return the fields of the last comment above `record`."""
        for line in reversed(self._head[: record.line_number - 1]):
            if re.fullmatch(self.dialect.comment_pattern, line):
                text = line.lstrip(f" #%{self.dialect.comment or ''}")
                records = self.dialect._replace(comment="").split_lines(self._database, [text])
                return [field for record in records for field in record.fields if field]
        return []

    def _remove_marked_line(self, line_count: int, match: re.Match[str]) -> str:
        """A line such as "#a" is a comment only if it cannot be a row."""
        separator, line = self.dialect.separator, match[0].rstrip(self.dialect.separator)
        is_too_long = line.count(separator) >= self._width and '"' not in line
        is_marker_alone = (
            line.partition(separator)[0].strip("\n #%") == "" and separator == WHITESPACE
        )
        if is_marker_alone or is_too_long or match[0].count(separator) < self._width - 1:
            return "\n"
        earlier_text = match.string[: match.start() + 1]
        number = line_count + earlier_text.count("\n") + earlier_text.count(QUOTED_LINE_BREAK)
        raise BadValueError(
            f"line {number} of {self._subject}, {line[1:50]!r}, could be a comment or data; "
            f"pass comment={match[1]!r} or comment=''"
        )

    def _iterate_chunks(self, file: TextIO) -> Iterator[str]:
        """Yield whole records, with their quoted line breaks masked."""
        remainder = ""
        while chunk := file.read(_CHUNK_LENGTH) + file.readline():
            text = self.dialect.mask_quoted_line_breaks(remainder + end_lines_with_lf(chunk))
            # A longer remainder is an unclosed quote, which DuckDB reports.
            end = text.rfind("\n", -_MAX_RECORD_LENGTH) + 1 or len(text)
            remainder = text[end:].replace(QUOTED_LINE_BREAK, "\n")
            yield strip_record_crs(text[:end])
        yield strip_record_crs(self.dialect.mask_quoted_line_breaks(remainder))

    def _iterate_clean_text(self) -> Iterator[str]:
        dialect = self.dialect
        if dialect.comment is None and self._has_text_ids:
            dialect = dialect._replace(comment="")
        with self._file.open_text(newline="") as file:
            line_count = sum(1 for _ in itertools.islice(file, self._skip_count))
            yield "\n" * line_count
            for chunk in self._iterate_chunks(file):
                text = dialect.clean_text(chunk, self._header_line)
                if self.dialect.comment is None and ("#" in text or "%" in text):
                    remove_line = functools.partial(self._remove_marked_line, line_count)
                    text = _MARKED_LINE.sub(remove_line, "\n" + text)[1:]
                yield unmask_quoted_line_breaks(text)
                line_count += text.count("\n") + text.count(QUOTED_LINE_BREAK)

    @functools.cached_property
    def _clean_file(self) -> LocalFile:
        """A copy in which every line that is not data is empty, so lines keep their numbers."""
        return write_text_file(self._database, self._iterate_clean_text())

    def _select_column(self, index: int) -> str:
        """Whitespace splits "2024-01-02 10:00" into fields, which the date's column rejoins."""
        is_whitespace = self.dialect.separator == WHITESPACE
        match = _DATE_AND_CLOCK.match("\n".join([*self._fields[index : index + 4], ""]))
        count = match[0].count("\n") if match and is_whitespace else 1
        return " || ' ' || ".join(f"c{index + offset}" for offset in range(count))

    def _scan_rows(self, file: LocalFile, indices: list[int], options: str) -> Batches:
        scan, parameters = self.dialect.build_scan(file, self._width, options)
        sql = f"SELECT {', '.join(map(self._select_column, indices))} FROM {scan}"
        return self._database.stream_batches(sql, parameters)

    def _is_regular(self, columns: list[Any]) -> bool:
        """Return False if cleaning could change a line of these rows. `columns[0]` is the first."""
        if columns[0].null_count:
            return False
        if self.dialect.separator == WHITESPACE and any(
            column.null_count or ord("\t") in view_string_bytes(column) for column in columns
        ):
            return False
        # One byte of each row is much cheaper to test here than in SQL.
        offsets, data = view_strings(columns[0])
        first_bytes = data.take(offsets[:-1], mode="clip").tobytes()
        markers = "#%" if self.dialect.comment is None else self.dialect.comment[:1]
        if any(text.encode()[:1] in first_bytes for text in f" \t\ufeff{markers}"):
            return False
        name = self._header_line.partition(self.dialect.separator)[0]
        name = self._header.fields[0] if self._header and name[:1] == self.dialect.quote else name
        may_have_name = self._header_line and name.encode()[:1] in first_bytes
        return not (may_have_name and pc.equal(columns[0], name).true_count)

    def _read_regular_rows(self, indices: list[int]) -> Generator[list[Any], None, int | None]:
        """Yield batches of the file itself. Return their row count if the rest needs cleaning."""
        is_whitespace, row_count = self.dialect.separator == WHITESPACE, 0
        scanned = sorted({*indices, *range(self._width if is_whitespace else 1)})
        first_fields = ["".join(self._fields[index : index + 1]) for index in scanned]
        try:
            for batch in self._scan_rows(self._file, scanned, f"skip = {self._skip_count}"):
                # After a stray quote or another line ending, DuckDB skips too many lines.
                is_aligned = row_count or all(
                    (column[0].as_py() or "").split()[:1] == field.split()[:1]
                    for field, column in zip(first_fields, batch, strict=True)
                )
                if not is_aligned or not self._is_regular(batch):
                    return row_count
                columns = dict(zip(scanned, batch, strict=True))
                yield [columns[index] for index in indices]
                row_count += len(batch[0])
        except SCAN_ERRORS:
            return row_count
        return None if row_count else 0

    def read_batches(self, indices: list[int]) -> Iterator[list[Any]]:
        """Yield the columns at `indices`. An empty field is null, and values may have padding."""
        row_count = (yield from self._read_regular_rows(indices)) if self._first_row else None
        if row_count is None:
            return
        batches = self._scan_rows(self._clean_file, indices, _LF_OPTION)
        try:
            for batch in batches:
                if row_count < len(batch[0]):
                    yield [column[row_count:] for column in batch]
                row_count = max(row_count - len(batch[0]), 0)
        except SCAN_ERRORS as error:
            match = _SCAN_ERROR.search(str(error))
            if not match or not (problem := self._describe_scan_error(str(error))):
                raise
            # DuckDB counts a record with line breaks as one line.
            min_number, text = int(match[1]), match[2].strip()
            numbers = (
                number
                for number, line in self._enumerate_lines()
                if number >= min_number and line.strip() == text
            )
            raise BadValueError(
                f"line {next(numbers, min_number)} of {self._subject}, {text[:50]!r}, {problem}"
            ) from error

    def _describe_scan_error(self, message: str) -> str | None:
        if match := re.search(r"Columns: \d+ Found: (\d+)", message):
            return (
                f"has {'fewer' if int(match[1]) < self._width else 'more'} than the {self._width} "
                f"fields of {'the header' if self.has_header else 'other rows'}"
            )
        if "unterminated quote" in message:
            return "has a misplaced or unclosed quote; pass quote='' to keep quotes, or escape"
        return None

    def _enumerate_lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line of data, after its number."""
        with self._clean_file.open_text() as file:
            yield from (item for item in enumerate(file, 1) if item[1] != "\n")

    def describe_row(self, row: int) -> str:
        scan, parameters = self.dialect.build_scan(
            self._clean_file, self._width, f"{LENIENT_OPTIONS}, {_LF_OPTION}"
        )
        sql = f"""SELECT sum(len(regexp_split_to_array(concat_ws(',', *COLUMNS(*)), '[\r\n]+')))
            FROM (FROM {scan} LIMIT {row})"""
        ((line_count,),) = self._database.fetch_rows(sql, parameters)
        number, _ = next(itertools.islice(self._enumerate_lines(), line_count, None))
        return f"line {number} of {self._subject}"

    def estimate_row_count(self) -> int | None:
        if self._file.compression != "none":
            return self.declaration.edge_count
        head_bytes = sum(map(len, self._head)) + len(self._head)
        return os.path.getsize(self._file.path) * len(self._head) // head_bytes
