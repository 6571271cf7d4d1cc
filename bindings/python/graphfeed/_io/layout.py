"""Finds the titles, the header and the first data row among a text file's first records."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, NoReturn

from ..errors import BadValueError
from .columns import ColumnSet, has_endpoint_names, normalize_name
from .dialect import MAX_TITLE_COUNT, NUMBER, Record
from .numbers import MISSING_MARKERS

_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d.*|(\d\d?\W)?[A-Z][a-z]+\W(\d\d?,? )?\d{4}\b.*")


class HeaderHints(NamedTuple):
    #: The user's option.
    has_header: bool | None
    #: Names that the header is known to have.
    expected_names: Collection[str] = ()
    #: The answer if the file is ambiguous, which an earlier part of the input gives.
    default_has_header: bool | None = None


def _is_number_or_date(field: str) -> bool:
    return bool(NUMBER.fullmatch(field) or _DATE.fullmatch(field))


def _count_values(record: Record) -> int:
    return sum(map(bool, record.fields))


def _get_trimmed_width(record: Record) -> int:
    """Return the number of fields up to the last one that has a value."""
    return max(index for index, field in enumerate(record.fields) if field) + 1


def _is_default_header(fields: list[str]) -> bool:
    """pandas numbers the columns that have no name."""
    return fields == [*map(str, range(len(fields)))]


def _is_first_numbered_edge(rows: list[list[str]]) -> bool:
    """Return whether `rows`, which start with 0 and 1, number their nodes by first appearance.

    The next edge is then among the nodes 0 to 3. Under a header, such a list would have its own
    edge from 0 to 1.
    """
    first_row, *later_rows = ([field for field in row if field] for row in rows)
    later_rows = [row for row in later_rows if row]
    is_numbered = bool(later_rows) and set(later_rows[0]) <= {"0", "1", "2", "3"}
    return len(first_row) == 2 and is_numbered and first_row not in later_rows


class _Sample:
    """The first records of a file."""

    def __init__(self, subject: str, records: list[Record]) -> None:
        self.subject, self.records = subject, records
        rows = [record for record in records if _count_values(record) > 1] or records
        tail = rows[min(len(rows) // 2, MAX_TITLE_COUNT) :]
        ((self.max_width, _),) = Counter(len(record.fields) for record in tail).most_common(1)
        tail = [record for record in tail if len(record.fields) == self.max_width]
        #: Without the trailing columns that are always empty.
        self.width = max(map(_get_trimmed_width, tail))
        self.numeric_indices = [
            index
            for index in range(self.width)
            if 2 * sum(_is_number_or_date(record.fields[index]) for record in tail) > len(tail)
        ]
        first_index = next(index for index, field in enumerate(tail[-1].fields) if field)
        self.has_numeric_ids = first_index in self.numeric_indices

    def is_row(self, record: Record) -> bool:
        """Return whether `record` has the shape of the header and the data."""
        has_width = self.width <= len(record.fields) and not any(record.fields[self.max_width :])
        return has_width and _count_values(record) >= min(2, self.width)

    def raise_ambiguous(self, record: Record, alternatives: str, remedy: str) -> NoReturn:
        fields = repr(record.fields)
        raise BadValueError(
            f"line {record.line_number} of {self.subject}, "
            f"{fields if len(fields) <= 60 else fields[:56] + ' ...'}, could be {alternatives}; "
            f"pass {remedy}"
        )

    def find_named_header(self, expected_names: Collection[str]) -> int | None:
        """Return the index of the first record that has the expected or the usual names."""
        expected = set(map(normalize_name, expected_names))
        # Names such as "0" are also IDs, so only the first record can have them.
        is_numeric = expected and all(map(NUMBER.fullmatch, expected - {""}))
        for index, record in enumerate(self.records[: 1 if is_numeric else MAX_TITLE_COUNT + 1]):
            has_expected = expected and expected <= set(map(normalize_name, record.fields))
            # A title such as "Edges from a to b" also has those words.
            is_candidate = self.is_row(record) or _count_values(record) == self.width - 1
            if is_candidate and (has_expected or has_endpoint_names(record.fields)):
                return index
        return None

    def infer_has_header(self, index: int) -> bool | None:
        """Compare the record at `index` with those after it. Return None if that is ambiguous."""
        all_fields = self.records[index].fields
        fields = all_fields[: _get_trimmed_width(self.records[index])]
        later_rows = [row.fields for row in self.records[index + 1 :] if row.fields != all_fields]
        while not fields[0] and not any(row[0] for row in later_rows if row) and later_rows:
            fields, later_rows = fields[1:], [row[1:] for row in later_rows]
        if _is_default_header(fields):
            rows = [record.fields for record in self.records[index:]]
            return False if _is_first_numbered_edge(rows) else None
        if not fields[0] and all(map(str.isdigit, filter(None, fields))):
            # The row index has no name.
            return _is_default_header([*filter(None, fields)]) or None
        numeric_fields = [
            all_fields[column] for column in self.numeric_indices if column < len(all_fields)
        ]
        if all(
            _is_number_or_date(item) or item.lower() in MISSING_MARKERS for item in numeric_fields
        ):
            columns = zip(fields, *later_rows[:MAX_TITLE_COUNT], strict=False)
            has_number_above_number = any(map(_is_number_or_date, numeric_fields)) or any(
                _is_number_or_date(field) and any(map(_is_number_or_date, later_fields))
                for field, *later_fields in columns
            )
            return False if has_number_above_number else None
        is_data_like = any(map(_is_number_or_date, fields)) or any(
            field and field in row for row in later_rows for field in fields[:2]
        )
        return None if is_data_like else True

    def locate_header(self, hints: HeaderHints) -> tuple[int, bool]:
        """Return the index of the first record after the titles, and whether it is a header."""
        records = self.records
        index = next(index for index, record in enumerate(records) if self.is_row(record))
        if hints.has_header is False:
            return index, False
        if (named_index := self.find_named_header(hints.expected_names)) is not None:
            return named_index, True
        has_header = hints.has_header or self.infer_has_header(index)
        has_header = hints.default_has_header if has_header is None else has_header
        if has_header is None:
            self.raise_ambiguous(records[index], "a header or data", "header=True or header=False")
        if has_header and self.has_numeric_ids and hints.has_header is None:
            for record in records[index + 1 : index + 2]:
                if self.is_row(record) and not any(map(_is_number_or_date, record.fields)):
                    remedy = f"skip_rows={records[index].line_number} if it is, or else header=True"
                    self.raise_ambiguous(record, "the header or data", remedy)
        return index, has_header

    def validate_title(self, record: Record, *, has_header: bool) -> None:
        """Raise unless `record`, which precedes the header or the data, cannot be an edge."""
        first_value = next(filter(None, record.fields))
        is_text_above_numbers = self.has_numeric_ids and not NUMBER.fullmatch(first_value)
        if has_header:
            is_title = is_text_above_numbers or not self.is_row(record)
        else:
            is_title = is_text_above_numbers
            is_text = not any(map(_is_number_or_date, record.fields))
            if is_text and 1 < _count_values(record) == self.width - 1 and not record.is_marked:
                remedy = f"skip_rows={record.line_number}, and for row names src=1 and dst=2"
                self.raise_ambiguous(record, "a title, or R's header above row names", remedy)
        if not is_title and not record.is_marked:
            widths = f"; other rows have {self.width} fields" * (not self.is_row(record))
            remedy = f"skip_rows={record.line_number} to skip a title"
            self.raise_ambiguous(record, f"a title or an edge{widths}", remedy)


def infer_layout(
    subject: str,
    records: list[Record],
    hints: HeaderHints,
    declared_names: Sequence[str],
    split_comment_above: Callable[[Record], list[str]],
) -> tuple[ColumnSet, Record | None, Record | None]:
    """Return the columns, the header and the first data row.

    `declared_names` are those of the file's format. The comment above the first row may also name
    the columns.
    """
    sample = _Sample(subject, records)
    comment_names = split_comment_above(next(filter(sample.is_row, records)))
    names = comment_names if len(comment_names) == sample.width else None
    if names and has_endpoint_names(names):
        hints = hints._replace(default_has_header=False)
    index, has_header = sample.locate_header(hints)
    for title in records[:index]:
        sample.validate_title(title, has_header=has_header)
    header, rows = records[index] if has_header else None, records[index + has_header :]
    # DuckDB accepts a row with further fields if they are empty.
    width = min((len(row.fields) for row in rows if sample.is_row(row)), default=sample.width)
    if header:
        names = header.fields[: _get_trimmed_width(header)]
        if names[0][:1] in "#%" and len(names[0]) > 1:
            names[0] = names[0][1:].strip()
        width = max(width, len(names)) if sample.is_row(header) else len(names)
    if declared_names:
        names = [*declared_names, *map(str, range(len(declared_names), width))][:width]
    # A column is empty if it has neither a name nor a value.
    empty_indices = {
        column
        for column in range(width)
        if not any(any(record.fields[column : column + 1]) for record in records[index:])
    }
    names = names and names + [""] * (width - len(names))
    return ColumnSet(subject, width, names, empty_indices), header, next(iter(rows), None)
