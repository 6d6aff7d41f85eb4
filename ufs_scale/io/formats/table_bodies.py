"""The numbers of a table, many lines at a time. numpy parses them; lines that it rejects are looked at cell by cell."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ufs_scale._errors import InputError
from ufs_scale.io.delimited import MISSING, Line, split_cells
from ufs_scale.io.feature_kinds import READ_COUNTERS
from ufs_scale.io.formats.table_layouts import Layout
from ufs_scale.io.text import TextFile, require_computed

_FIRST_RUN, _LONGEST_RUN = 2_000, 4_000_000
"""In characters. The first lines settle the decimal mark, and so spare the others a closer look."""
_GROUPED = re.compile(r" *[-+]?[1-9]\d{0,2}([.,]\d{3})+ *")

_stripped = np.frompyfunc(str.strip, 1, 1)


class Rows(NamedTuple):
    values: np.ndarray
    """With zero for a missing one."""
    is_missing: np.ndarray
    annotations: np.ndarray
    """The text of the layout's other cells."""


def runs_of_rows(file: TextFile, layout: Layout, allow_missing: bool) -> Iterator[Rows]:
    marks, number, size = _DecimalMarks(file, layout.delimiter), layout.first_line, _FIRST_RUN
    has_ended = False
    with file.open() as text:
        for _ in range(number - 1):
            text.readline()
        while not has_ended and (lines := text.readlines(size)):
            if (rows := _tidy_rows(lines, layout, marks)) is None:
                split = [
                    (at, cells)
                    for at, line in enumerate(lines, number)
                    if (cells := split_cells(line, layout.delimiter))
                ]
                end = next((i for i, (_, cells) in enumerate(split) if cells[0].strip() == layout.end_mark), None)
                rows, has_ended = _untidy_rows(file, split[:end], layout, marks, allow_missing), end is not None
            number, size = number + len(lines), min(32 * size, _LONGEST_RUN)
            if len(rows.values):
                yield rows
    if layout.end_mark and not has_ended:
        raise InputError(f"{file} ends in the middle of its table. It is truncated: download it again.")
    marks.refuse_if_ambiguous()


def _tidy_rows(lines: list[str], layout: Layout, marks: "_DecimalMarks") -> Rows | None:
    """Return None unless every line has all its cells, finite numbers, and a decimal mark that is settled."""
    text, around = "".join(lines), layout.delimiter
    if not text.strip() or re.search(f'"(?<=[^{around}\n"]")(?![{around}\n"])|"(?<=[{around}] ")', text):
        return None
    options: dict[str, Any] = {"delimiter": around.strip(" ") or None, "quotechar": '"', "comments": None}
    is_value = np.isin(np.arange(len(layout.header)), layout.value_cells)
    spans = [(float if kind else object, len(list(span))) for kind, span in groupby(is_value)]
    record = np.dtype([(str(i), kind, (length,)) for i, (kind, length) in enumerate(spans)])
    has_commas = "," in marks.certain and around != ","
    try:
        table = np.loadtxt(
            [line.replace(",", ".") for line in lines] if has_commas else lines, record, ndmin=1, **options
        )
    except ValueError:
        return None
    parts = [table[str(i)] for i in range(len(spans))]
    values = np.hstack([part for part in parts if part.dtype == float])
    annotations = np.hstack([np.empty((len(table), 0), object), *(part for part in parts if part.dtype == object)])
    if has_commas and annotations.size:
        annotations = np.loadtxt(lines, object, usecols=layout.other_cells, ndmin=2, **options)
    has_points = text.count(".") > "".join(annotations.ravel()).count(".")
    if len(table) < len(lines) or not np.isfinite(values).all() or (has_points and "." not in marks.certain):
        return None
    marks.has_whole_numbers |= not has_points
    return Rows(values, np.zeros(values.shape, bool), _stripped(annotations))


def _untidy_rows(
    file: TextFile, lines: list[Line], layout: Layout, marks: "_DecimalMarks", allow_missing: bool
) -> Rows:
    width = len(layout.header)
    lines = [(number, cells) for number, cells in lines if len(cells) > 1 or not cells[0].startswith("#")]
    table = np.full((len(lines), width), "", object)
    for row, (number, cells) in zip(table, lines, strict=True):
        if len(cells) > width:
            raise InputError(
                f"{file}: line {number:,} has {len(cells):,} cells, but the table has {width:,} columns. "
                "Put quotes around a name or a number that holds the delimiter."
            )
        row[: len(cells)] = cells
    numbers, annotations = table[:, layout.value_cells], _stripped(table[:, layout.other_cells])
    values = np.empty(numbers.shape)
    for row, own, (number, _) in zip(values, numbers, lines, strict=True):
        cells = marks.with_points(own.tolist(), number)
        try:
            row[:] = cells
        except ValueError:
            row[:] = list(map(_number_or_nan, cells))
    is_missing = ~np.isfinite(values)
    values[is_missing] = 0
    for at in np.flatnonzero(is_missing.any(axis=1)):
        # The counts of unassigned reads have no TPM, and are dropped later.
        is_counter = any(map(READ_COUNTERS.fullmatch, annotations[at]))
        for column in np.flatnonzero(is_missing[at]):
            if not ((allow_missing or is_counter) and numbers[at, column].strip().lower() in MISSING):
                raise _bad_cell(file, layout, *lines[at], layout.value_cells[column])
        is_missing[at] &= not is_counter
    return Rows(values, is_missing, annotations)


def _number_or_nan(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan


def _bad_cell(file: TextFile, layout: Layout, line: int, cells: list[str], at: int) -> InputError:
    cell, column = "".join(cells[at : at + 1]).strip(), layout.header[at]
    require_computed(file, [cell])
    name = "" if layout.name_cell is None else "".join(cells[layout.name_cell :][:1]).strip()
    where = f"line {line:,}" + (f" (row {name!r})" if name else "") + f", column {at + 1:,}"
    where += f" ({column!r})" if column else ""
    dropping = f"If the column holds no values, give --drop-columns '{column or at + 1}'."
    if cell.lower() in MISSING:
        cause = "the line ends early, so the file may be truncated" if at >= len(cells) else repr(cell)
        return InputError(
            f"{file} has a missing value at {where}: {cause}. {dropping} Otherwise "
            "fill it in, or give --drop-missing to leave out the features that have one."
        )
    return InputError(
        f"{file} has {cell!r}, which is not a finite number, at {where}. {dropping} If it holds the features' "
        "names, choose it with --feature-names. Otherwise correct the cell."
    )


class _DecimalMarks:
    """Reads a comma as a decimal mark, unless the table gives no way to tell a mark from a thousands separator."""

    def __init__(self, file: TextFile, delimiter: str) -> None:
        self._file, self._delimiter = file, delimiter
        self._first: dict[str, str] = {}
        self.certain: set[str] = set()
        self.has_whole_numbers = False

    def with_points(self, cells: list[str], line: int) -> list[str]:
        joined = "\t".join(cells)
        for mark in (mark for mark in ".," if mark in joined and mark not in self.certain):
            marked = [cell for cell in cells if mark in cell and re.fullmatch(r"[-+ .,eE]*\d[-+ .,eE\d]*", cell)]
            if marked:
                self._first.setdefault(mark, f"{marked[0]!r} on line {line:,}")
            if not all(map(_GROUPED.fullmatch, marked)):
                self.certain.add(mark)
        self.has_whole_numbers = self.has_whole_numbers or any(map(str.isdecimal, cells))
        if len(self._first) == 2:
            raise InputError(
                f"{self._file} has both points and commas in its numbers: {' and '.join(self._first.values())}. "
                "Save it with one decimal mark and no thousands separators."
            )
        return joined.replace(",", ".").split("\t") if "," in joined else cells

    def refuse_if_ambiguous(self) -> None:
        # Semicolons come from places that write 1,5 and 1.000; elsewhere it is 1.5 and 1,000. Between tabs it may be
        # either, and 1.000 is in doubt if it stands among whole numbers.
        doubtful = (
            "." if self._delimiter == ";" else ",." if self._delimiter == "\t" and self.has_whole_numbers else ","
        )
        for mark in set(doubtful).intersection(self._first) - self.certain:
            raise InputError(
                f"{self._file}: in {self._first[mark]}, {mark!r} could be a decimal mark or a thousands separator. "
                "Save the table split by commas, with decimal points and no thousands separators."
            )
