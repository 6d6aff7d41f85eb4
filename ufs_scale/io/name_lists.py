"""Find the genes in a table that someone typed, or that another tool wrote."""

import re
from collections import Counter
from itertools import zip_longest

import numpy as np

from ufs_scale._errors import InputError, require_key
from ufs_scale._messages import listing
from ufs_scale._progress import log
from ufs_scale.io.delimited import full_header, is_number
from ufs_scale.io.identifiers import FeatureIndex
from ufs_scale.io.text import require_computed

_TRUTH = dict.fromkeys(
    ("true", "t", "1", "yes", "y", "x", "wahr", "vrai", "verdadero", "vero", "waar", "ja", "oui", "✓", "✔"), True
)
_TRUTH |= dict.fromkeys(
    ("false", "f", "0", "no", "n", "", "falsch", "faux", "falso", "onwaar", "nein", "non", "na"), False
)
SELECTING = re.compile(r"selected|selection|highly_variable", re.IGNORECASE)
MOST_TITLES = 20

_OF_GENES = re.compile(
    r"((ensembl|hgnc|mgi|gene|feature|marker|probe|target)s?[ _.]?){0,2}(name|symbol|id)?s?|x|v1|index", re.IGNORECASE
)
_OF_TYPES = re.compile(r"(cell[ _.]?)?(type|cluster|label|class|population|group|name)?s?", re.IGNORECASE)
_OF_NOTES = re.compile(r"(note|remark|comment|description|reference|source)s?", re.IGNORECASE)
_MAY_SELECT = re.compile(
    r"(.*[ _.])?(variable|hvg|select|selected|chosen|included?|keep|use|panel|set)([ _.]?\d+)?\??", re.IGNORECASE
)
_DATE = re.compile(r"(\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{2,4})([ T][\d:]+)?")

Names = tuple[str, ...]
"""What a list calls one gene."""


def listed_genes(
    origin: object, rows: list[list[str]], choice: str | None, index: FeatureIndex
) -> tuple[list[Names], np.ndarray]:
    """Return the genes, and which of them are selected. `choice` is the header of a column of names or of flags."""
    rows = [[cell] for cell in rows[0]] if len(rows) == 1 else rows
    header, body = _header_and_body(origin, rows, choice, index)
    if not body:
        raise InputError(f"{origin} has no line with the name of a feature. Put one name on each line.")
    header, *body = map(list, zip(*zip_longest(header, *body, fillvalue=""), strict=True))
    columns = [list(column) for column in zip(*body, strict=True)]
    chosen = None if choice is None else header.index(choice)
    is_of_flags = chosen is not None and _are_flags(columns[chosen])
    # Types are often named after a gene.
    of_types = [bool(name and _OF_TYPES.fullmatch(name)) and not _is_about_genes(name) for name in header]
    searched = [[""] * len(body) if is_type else column for is_type, column in zip(of_types, columns, strict=True)]
    own, rivals = _name_columns(searched, None if is_of_flags else chosen, index)
    if rivals and chosen is None:
        genes = _checked(origin, [(name,) for name in _by_type(origin, header, columns, [*own, *rivals], index)], index)
        return genes, np.ones(len(genes), bool)
    flags = chosen if is_of_flags else None if choice else _flag_column(origin, header, columns, own)
    genes, is_selected = [], []
    for row in body:
        names = tuple(filter(None, (row[at] for at in own)))
        each = [(name,) for name in _several(names[0], index)] if len(names) == 1 else [names] * bool(names)
        genes += each
        is_selected += [flags is None or truth(origin, header[flags], row[flags])] * len(each)
    return _checked(origin, genes, index), np.array(is_selected, bool)


def truth(origin: object, column: str, cell: str) -> bool:
    require_computed(origin, [cell])
    if (word := cell.lower().removesuffix(".0")) not in _TRUTH:
        raise InputError(f"{origin}: {cell!r} in the column {column!r} is neither True nor False. Correct it.")
    return _TRUTH[word]


def _header_and_body(
    origin: object, rows: list[list[str]], choice: str | None, index: FeatureIndex
) -> tuple[list[str], list[list[str]]]:
    """A line above the first known gene may be a mistyped one, and stays unless it is plainly a header or a title."""
    first = next((at for at, row in enumerate(rows) if _n_known(row, index)), len(rows))
    width = Counter(map(len, rows[first:] or rows)).most_common(1)[0][0]
    if choice is not None:
        at = next((at for at, row in enumerate(rows[:MOST_TITLES]) if choice in row), max(first - 1, 0))
        require_key(str(origin), "column", choice, filter(None, rows[at]))
        return full_header(rows[at], width), rows[at + 1 :]
    above = range(min(first + 1, MOST_TITLES, len(rows)))
    in_body = {cell for row in rows[first:][:50] for cell in row}
    worded = [at for at in above[:first] if any(map(_is_about_genes, set(rows[at]) - in_body))]
    unlike = [at for at in above if _is_unlike(rows[at], rows[at + 1 : at + 50], index)]
    for at in worded[-1:] or [at for at in unlike if at < first][-1:] or unlike:
        return full_header(rows[at], width), rows[at + 1 :]
    while first and " " in (title := next(filter(None, rows[0]))) and not _DATE.fullmatch(title):
        log.warning("%s: took %r for a title.", origin, title)
        rows, first = rows[1:], first - 1
    return [], rows


def _is_about_genes(cell: str) -> bool:
    return bool(len(cell) > 1 or cell == "x") and bool(_OF_GENES.fullmatch(cell))


def _is_unlike(row: list[str], below: list[list[str]], index: FeatureIndex) -> bool:
    """Return whether this has words above numbers or flags, or mostly other words above several lists of genes."""
    columns = [list(filter(None, column)) for column in zip_longest(*below)]
    pairs = [pair for pair in zip(full_header(row, len(columns)), columns, strict=False) if all(pair)]
    heads = [cell for cell, column in pairs if _n_known(column, index)]
    if len(heads) > 1 and 2 * _n_known(heads, index) <= len(heads):
        return bool(_name_columns([list(column) for column in zip_longest(*below, fillvalue="")], None, index)[1])
    is_over_values = any(not _is_value(cell) and all(map(_is_value, column)) for cell, column in pairs)
    return (is_over_values or row == ["", "0"]) and not _n_known(row, index)


def _is_value(cell: str) -> bool:
    return is_number(cell) or cell.lower() in _TRUTH


def _are_flags(column: list[str]) -> bool:
    return all(cell.lower().removesuffix(".0") in _TRUTH for cell in column)


def _several(cell: str, index: FeatureIndex) -> list[str]:
    """Return the names in a cell such as "CD3E, CD4"."""
    parts = [cell] if cell in index else list(filter(None, re.split(r"[,; ]+", cell.rpartition(": ")[2])))
    is_a_list = len(parts) > 1 or ": " in cell
    return parts if is_a_list and parts and 3 * sum(part in index for part in parts) >= 2 * len(parts) else [cell]


def _n_known(cells: list[str], index: FeatureIndex) -> int:
    return sum(any(name in index for name in _several(cell, index)) for cell in cells)


def _name_columns(columns: list[list[str]], best: int | None, index: FeatureIndex) -> tuple[list[int], list[int]]:
    """Return the columns that name the same genes, such as a symbol and an id, and those that list other genes."""
    hits = [0 if _are_flags(column) else _n_known(column, index) for column in columns]
    best = hits.index(max(hits)) if best is None else best
    own, rivals = [best], list[int]()
    for at, column in enumerate(columns):
        # A description may happen to be a gene's name, but a column of little else is a list.
        is_a_list = 0 < 2 * hits[at] >= sum(map(bool, column)) and not all(map(is_number, filter(None, column)))
        if at != best and column != columns[best] and (is_a_list or 2 * hits[at] > hits[best]):
            (own if _name_the_same(columns[best], column, index) else rivals).append(at)
    return sorted(own), rivals


def _name_the_same(column: list[str], other: list[str], index: FeatureIndex) -> bool:
    """Most rows must agree, not all: some symbols pass from one gene to another over the years."""
    pairs = [(a, b) for a, b in zip(column, other, strict=True) if a in index and b in index]
    return sum(not set(index.find(a)).isdisjoint(index.find(b)) for a, b in pairs) > 0.7 * len(pairs)


def _by_type(
    origin: object, header: list[str], columns: list[list[str]], lists: list[int], index: FeatureIndex
) -> list[str]:
    """Return the markers of a table with a column for each type, or a row for each that starts with its name."""
    has_labels = 0 not in lists and bool(_OF_TYPES.fullmatch(header[0]))
    if any(_is_about_genes(header[at]) for at in lists) or not (has_labels or any(header)):
        advice = f"Choose one, as in {origin}:{header[lists[0]]}" if header[lists[0]] else "Put one name on each line"
        shown = listing(header[at] or at + 1 for at in sorted(lists))
        raise InputError(f"{origin} has feature names in more than one column ({shown}). {advice}.")
    pairs = list(zip(header, columns, strict=True))[has_labels:]
    kept = [column for name, column in pairs if not _OF_NOTES.fullmatch(name) and not all(map(_is_value, column))]
    log.info("%s: took the genes in all of %d columns. FILE:COLUMN takes one.", origin, len(kept))
    return [
        name
        for column in kept
        for cell in column
        if cell.lower() not in ("", "na", "nan")
        for name in _several(cell, index)
    ]


def _flag_column(origin: object, header: list[str], columns: list[list[str]], own: list[int]) -> int | None:
    """Return the column that says which rows are meant, if there is one."""
    others = [at for at in range(len(columns)) if at not in own]
    surest, likely = ([at for at in others if kind.fullmatch(header[at])] for kind in (SELECTING, _MAY_SELECT))
    if surest:
        return surest[0]
    picking = [
        at for at in others if _are_flags(columns[at]) and len({truth(origin, "", cell) for cell in columns[at]}) == 2
    ]
    likely = [at for at in likely if any(cell.lower() in _TRUTH and cell for cell in columns[at])]
    # Ones and zeros may be counts, and x or T a chromosome or a type.
    meant = likely or [at for at in picking if any(len(cell) > 1 and cell.isalpha() for cell in columns[at])]
    is_a_set = len(others) == 1 and header[own[0]] in ("", "index")  # as Spapros writes one, under any name
    if len(meant) > 1 or (meant and not likely and not is_a_set):
        choices, names = [header[at] or at + 1 for at in meant], header[own[0]]
        everything = f", or {origin}:{names} for all rows" if names else ""
        raise InputError(
            f"{origin} has columns that may say which rows are meant: {listing(choices)}. "
            f"Give {origin}:{choices[0]} for the rows that it marks{everything}."
        )
    for at in meant:
        log.info("%s: took the rows that the column %r marks.", origin, header[at] or at + 1)
    return next(iter(meant), None)


def _checked(origin: object, genes: list[Names], index: FeatureIndex) -> list[Names]:
    for names in (names for names in genes if not any(name in index for name in names)):
        require_computed(origin, names)
        if date := next(filter(_DATE.fullmatch, names), None):
            raise InputError(
                f"{origin} has the date {date!r} among its genes. A spreadsheet makes one of a name like SEPT7 or "
                "MARCH1: type the name again, in a column formatted as text."
            )
    return genes
