"""The one reader of delimited text: matrices, lists of genes, sample sheets and the lists beside a matrix."""

import csv
import re
from collections.abc import Container, Iterator
from contextlib import suppress
from itertools import compress, islice

from ufs_scale._errors import InputError
from ufs_scale.io.text import TextFile, is_workbook

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "."}
LINES_LOOKED_AT = 60

_CHARACTERS_LOOKED_AT = 10_000
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_QUOTED_CELL = re.compile(r'(?<![^\t;,\n])"(?:[^"]|"")*"(?![^\t;,\n])')
_REMARK = re.compile(r'[" ]*(#|sep=)')

Line = tuple[int, list[str]]
"""A line's number, from 1, and its cells."""


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def find_delimiter(file: TextFile, known: Container[str] | None = None, marks: str = "\t;, ") -> str:
    """Take the first mark that splits most lines. Between semicolon and comma, the values that they give decide.

    Those are numbers or, in a list, the `known` names.
    """
    is_value = is_number if known is None else known.__contains__
    with file.open() as text:
        lines = list(islice(filter(_has_content, text), LINES_LOOKED_AT))
    if not lines:
        raise InputError(f"{file} is empty. Download or export it again.")
    if is_workbook(file):
        return "\t"
    lines = [line[:_CHARACTERS_LOOKED_AT] for line in lines if line.strip() not in (known or ())]
    rows = {mark: [cells for line in lines if len(cells := split_cells(line, mark)) > 1] for mark in marks}
    # By the last lines, since a title may have any punctuation.
    n_values = {mark: sum(is_value(cell.strip()) for cells in rows[mark][-2:] for cell in cells) for mark in marks}
    n_split = {mark: len(rows[mark]) for mark in marks if mark != " " or n_values[mark]}
    usual = [mark for mark in n_split if n_split[mark] > max(n_split.values()) / 2] or ["\t"]
    return max(";,", key=n_values.__getitem__) if usual[:2] == [";", ","] else usual[0]


def split_lines(file: TextFile, delimiter: str) -> Iterator[Line]:
    """Yield the lines that hold anything."""
    with file.open() as lines:
        for number, line in enumerate(lines, 1):
            if cells := split_cells(line, delimiter):
                yield number, cells


def split_cells(line: str, delimiter: str) -> list[str]:
    """Leave off the empty cells that a spreadsheet pads a line with."""
    cells = line.split() if delimiter == " " else line.rstrip("\n").split(delimiter)
    if '"' in line:
        # Between tabs nothing needs quotes, so one that is never closed is part of the text.
        with suppress(csv.Error):
            options = {"delimiter": delimiter, "skipinitialspace": True, "strict": delimiter == "\t"}
            cells = next(csv.reader([line.strip(" \n")], **options), [])  # type: ignore[arg-type]
            line = ""
        cells = [re.sub(r'^ *"([^"]*)" *$', r"\1", cell) for cell in cells] if line else cells
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def full_header(header: list[str], width: int) -> list[str]:
    """R writes no cell above the names of the rows."""
    return ["", *header] if len(header) == width - 1 else header


def read_cells(file: TextFile, known: Container[str]) -> list[list[str]]:
    """Split a list or a sheet into cells, without its blank and comment lines. A known name stays as it is."""
    with file.open() as text:
        content = _QUOTED_CELL.sub(lambda cell: cell[0].replace("\n", " "), text.read())
    lines = list(filter(_has_content, content.split("\n")))
    is_kept = [not _REMARK.match(line) or line in known for line in lines]
    if not any(is_kept):
        raise InputError(f"{file} lists no names. Put one name on each line.")
    delimiter, first = find_delimiter(file, known), is_kept.index(True)
    below = split_cells(lines[first], delimiter)
    if (
        first
        and len(split_cells(lines[first - 1], delimiter)) == len(below) > 1
        and any(cell in known for cell in below)
    ):
        lines[first - 1], is_kept[first - 1] = lines[first - 1].lstrip("# "), True  # a header, as in QIIME's #SampleID
    rows = ([line] if line.strip() in known else split_cells(line, delimiter) for line in compress(lines, is_kept))
    return [[cell if cell == cell.strip() or cell in known else cell.strip() for cell in row] for row in rows if row]


def _has_content(line: str) -> bool:
    return bool(line.strip(' \t\n,;"'))
