"""Find, from a table's first lines, where its header, its names and its numbers are."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import numpy as np

from ufs_scale._errors import InputError, require_key
from ufs_scale._messages import listing
from ufs_scale._progress import log
from ufs_scale.io.delimited import LINES_LOOKED_AT, MISSING, Line, find_delimiter, full_header, is_number, split_lines
from ufs_scale.io.formats import table_columns, table_measures
from ufs_scale.io.options import ReadOptions
from ufs_scale.io.sources import check_shape
from ufs_scale.io.text import TextFile, is_workbook

GEO_BEGIN, GEO_END = "!series_matrix_table_begin", "!series_matrix_table_end"

_FEATURE_COUNTS = ["chr", "start", "end", "strand", "length"]
_STAR_HEADER = ["gene_id", "unstranded", "stranded_first", "stranded_second"]
_NAME_HEADER = re.compile(
    r"#? ?((entrez|ensembl|hgnc|gene|feature|probe|transcript|target|tracking|sample|cell|row)s?[ _.]?){0,2}"
    r"(id|name|symbol|index|barcode|id_ref|unnamed: 0)?s?",
    re.IGNORECASE,
)
_GENE_HEADER = re.compile(r"(gene|probe|transcript)s?[ _.]?(id|name|symbol)?s?|symbol", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    delimiter: str
    first_line: int
    header: list[str]
    """A cell for each column; all are empty if the table has no header."""
    value_cells: list[int]
    """The other columns hold a row's name and its annotations."""
    name_cell: int | None
    features_are_rows: bool = False
    """True if the format says so. If not, the user has to."""
    n_rows: int | None = None
    end_mark: str | None = None
    obs: dict[str, list[str]] = field(default_factory=dict)
    sample_names: tuple[str, ...] = ()
    """If the headers name a measure too."""

    @cached_property
    def other_cells(self) -> list[int]:
        return sorted(set(range(len(self.header))) - set(self.value_cells))

    @property
    def column_names(self) -> list[str] | None:
        return [self.header[at] for at in self.value_cells] if any(self.header) else None

    @property
    def is_one_sample(self) -> bool:
        return self.features_are_rows and len(self.value_cells) == 1


def find_layout(file: TextFile, options: ReadOptions) -> Layout:
    usable = "drop_missing", "columns", "drop_columns", *(["layer"] if is_workbook(file) else [])
    delimiter = find_delimiter(file)
    lines = list(islice(split_lines(file, delimiter), LINES_LOOKED_AT))
    if lines[0][1][0].startswith("!"):
        options.allow(str(file), *usable, fixed="rows")
        return _geo(file, delimiter, options)
    options.allow(str(file), *usable, "feature_names")
    if "".join(lines[0][1]).strip() in ("#1.2", "#1.3"):
        return _gct(file, delimiter, options)
    return _plain(file, delimiter, lines, options)


def _is_data(cells: list[str]) -> bool:
    return len(cells) > 1 and all(map(is_number, cells[1:]))


def _name_cell(file: TextFile, header: list[str], options: ReadOptions, usual: int | None = 0) -> int | None:
    if options.feature_names is None:
        return usual
    require_key(str(file), "column", options.feature_names, header)
    return header.index(options.feature_names)


def _geo(file: TextFile, delimiter: str, options: ReadOptions) -> Layout:
    described: list[tuple[str, list[str]]] = []
    lines = split_lines(file, delimiter)
    for _, (key, *values) in lines:
        if key.strip() == GEO_BEGIN:
            break
        if key.startswith("!Sample_"):
            described.append((key.strip().removeprefix("!Sample_"), values))
    (number, header), (_, first) = next(lines, (0, [])), next(lines, (0, []))
    if GEO_END in (*header, *first):
        raise InputError(
            f"{file} has an empty table, as is usual for an RNA-seq series. "
            "Download the counts from the series' supplementary files on GEO."
        )
    if not first:
        raise InputError(f"{file} ends before its table. It is truncated: download it again.")
    header, obs = [cell.strip() for cell in header], _geo_annotations(described, len(header) - 1)
    cells = table_columns.chosen(file, header, range(1, len(header)), options)
    return Layout(delimiter, number + 1, header, cells, 0, True, end_mark=GEO_END, obs=_of_samples(obs, cells, 1))


def _geo_annotations(described: list[tuple[str, list[str]]], n_samples: int) -> dict[str, list[str]]:
    """A line of characteristics may hold another one for each sample. Those of channel 2 end in "_ch2"."""
    obs: dict[str, list[str]] = {}
    for key, values in described:
        for at, value in enumerate(values[:n_samples]):
            name, colon, rest = value.partition(": ")
            if colon and key.startswith("characteristics"):
                name, value = name + key.removeprefix("characteristics").removeprefix("_ch1"), rest
            else:
                name = key
            column = obs.setdefault(name, [""] * n_samples)
            column[at] = column[at] or value.strip()
    return obs


def _gct(file: TextFile, delimiter: str, options: ReadOptions) -> Layout:
    lines = split_lines(file, delimiter)
    _, (_, sizes), (number, header) = (next(lines, (0, [])) for _ in range(3))
    if len(sizes) not in (2, 4) or not all(size.strip().isdecimal() for size in sizes):
        raise InputError(f"{file}: the second line of a GCT file must give its sizes. Export it again.")
    # Version 1.2 has one annotation, Description, and none for the samples.
    n_rows, n_columns, n_annotations, n_obs = (*map(int, sizes), 1, 0)[:4]
    check_shape((n_rows, n_columns), np.dtype(float), str(file))
    first_value, header = 1 + n_annotations, [cell.strip() for cell in header]
    if len(header) != first_value + n_columns:
        raise InputError(
            f"{file} says that it has {n_columns:,} samples, but its header names {len(header) - first_value:,}. "
            "Correct its second line, or export it again."
        )
    obs = {}
    for number, row in islice(lines, n_obs):  # noqa: B007  (the numbers start after the last of these lines)
        obs[row[0]] = row + [""] * len(header)
    cells = table_columns.chosen(file, header, range(first_value, len(header)), options)
    name_cell = _name_cell(file, header[:first_value], options)
    return Layout(delimiter, number + 1, header, cells, name_cell, True, n_rows, obs=_of_samples(obs, cells, 0))


def _of_samples(obs: dict[str, list[str]], cells: list[int], first: int) -> dict[str, list[str]]:
    return {key: [values[at - first] for at in cells] for key, values in obs.items()}


def _plain(file: TextFile, delimiter: str, lines: list[Line], options: ReadOptions) -> Layout:
    number, header, body = _header_and_body(file, lines)
    width, has_header = len(header), any(header)
    if header[:3] == ["rank", "feature", "index"]:
        raise InputError(f"{file} is a ranking, not a matrix. Give the data; only `evaluate` also takes a ranking.")
    if options.features_in == "columns" and _GENE_HEADER.fullmatch(header[0]):
        log.warning("%s: the first column is headed %r, so its features may be in rows after all.", file, header[0])

    columns = [[row[at].strip() if at < len(row) else "" for row in body] for at in range(width)]
    texts = [at for at, column in enumerate(columns) if _is_text(column)]
    name_cell = _name_cell(file, header, options, None)
    if name_cell is None:
        name_cell = _usual_name_cell(file, header, columns[0], texts, options)
    is_feature_counts = [name.lower() for name in header[1:6]] == _FEATURE_COUNTS
    annotations = table_columns.annotations(header, texts, name_cell, n_leading=6 * is_feature_counts)
    annotations |= {at for at in texts if header[at] and _NAME_HEADER.fullmatch(header[at])}
    measures = table_measures.of_one_sample(header, [at for at in range(width) if at not in annotations])
    cells = [at for at in range(width) if at not in annotations or (options.columns and at not in (name_cell, *texts))]
    if measures and not options.columns:
        cells = table_columns.chosen(file, header, measures, options)[:1]
    else:
        cells = table_columns.chosen(file, header, cells, options, annotations)
    if name_cell is None:
        log.info("%s has no names for its rows%s.", file, "" if has_header else " or columns")
    are_rows = is_feature_counts or bool(measures) or (len(cells) == 1 and options.features_in != "columns")
    layout = Layout(delimiter, number, header, cells, name_cell, are_rows and name_cell is not None)
    if options.features_in == "rows" and not options.columns:
        return _in_one_measure(file, layout)
    return layout


def _in_one_measure(file: TextFile, layout: Layout) -> Layout:
    if (found := table_measures.most_useful(layout.column_names or ())) is None:
        return layout
    measure, columns = found
    log.info("%s has several measures of each sample. Reading %r; --columns chooses another.", file, measure)
    return replace(layout, value_cells=[layout.value_cells[at] for at in columns.values()], sample_names=tuple(columns))


def _header_and_body(file: TextFile, lines: list[Line]) -> tuple[int, list[str], list[list[str]]]:
    """Also return the number of the first line of values."""
    numeric = [cells for _, cells in lines if any(map(is_number, cells[1:]))]
    if not numeric:
        raise InputError(
            f"{file} has no rows of numbers. Give a table with names in its first row and column and numbers "
            "elsewhere, split by tabs, commas or semicolons."
        )
    width = max(Counter(map(len, numeric)).items(), key=lambda item: item[::-1])[0]
    at = _header_place(file, lines, width)
    (number, first), body = lines[at], [cells for _, cells in lines[at + 1 :]]
    first = full_header([cell.strip() for cell in first], width)
    if not first[0] and _is_data(first) and not _may_be_numbered(first[1:]):
        raise _ambiguous(file, f"line {number}", first[1:], "a first line of names")
    if _NAME_HEADER.fullmatch(first[0]) or (_are_names(first[1:]) and not _is_one_count(first, body)):
        return number + 1, first, body
    if first[0] == "N_unmapped" and width == len(_STAR_HEADER):
        return number, _STAR_HEADER, [first, *body]
    if width == 2 and _are_identifiers([row[0] for row in (first, *body) if is_number(row[0])]) and is_number(first[0]):
        raise InputError(
            f"{file}: the first column could be names, such as Entrez ids, or values. Add a first line: "
            "'id' and the sample's name if they are names, and otherwise a name for each column."
        )
    if not _is_one_count(first, body) and (not is_number(first[0]) or _are_identifiers(first)):
        raise _ambiguous(file, f"line {number}", first, "a first line of names")
    return number, [""] * width, [first, *body]


def _is_one_count(first: list[str], body: list[list[str]]) -> bool:
    """Return whether every line, the first included, is some names and then one number, as htseq-count writes."""
    ends = (is_number(row[-1]) or row[-1].lower() in MISSING for row in (first, *body[:3]))
    return all(ends) and not any(is_number(cell) for row in (first, *body[:3]) for cell in row[:-1])


def _is_text(column: list[str]) -> bool:
    present = [cell for cell in column if cell.lower() not in MISSING]
    return bool(present) and not any(map(is_number, present))


def _usual_name_cell(
    file: TextFile, header: list[str], first_column: list[str], texts: list[int], options: ReadOptions
) -> int | None:
    """The names are in the first column, unless that holds values and another one holds text."""
    if (any(header) and _NAME_HEADER.fullmatch(header[0])) or _are_names(first_column):
        return 0
    if named := [at for at in texts if _NAME_HEADER.fullmatch(header[at])] or texts * (options.features_in == "rows"):
        return named[0]
    are_whole = all(cell.isdecimal() for cell in first_column)
    is_known = table_columns.is_no_value(header[0], options.features_in == "rows", len(header))
    if any(header) and are_whole and not is_known and (options.features_in == "rows" or _are_identifiers(first_column)):
        raise _ambiguous(file, "the first column", first_column, "a first column of names")
    return None


def _header_place(file: TextFile, lines: list[Line], width: int) -> int:
    """Return the nearest line above the numbers that is as wide as they are, or the first of theirs."""
    rows = [cells for _, cells in lines]
    first = next(i for i, cells in enumerate(rows) if len(cells) == width and any(map(is_number, cells[1:])))
    above = [i for i in range(first) if _is_as_wide(rows[i], width) and not rows[i][0].startswith("# ")]
    # Numbers may head the columns, but under a line of names they are a row whose own name is blank or like a header.
    has_names = any(_is_header(rows[i], width) for i in above)
    if not above or (_NAME_HEADER.fullmatch(rows[first][0].strip()) and _is_data(rows[first]) and not has_names):
        return first
    at = next((i for i in reversed(above) if not any(map(is_number, rows[i][1:]))), None)
    at = next((i for i in reversed(above) if not _is_data(rows[i])), above[0]) if at is None else at
    if any(i < at and len(rows[i]) == width for i in above):
        raise InputError(f"{file} has more than one header line above line {lines[first][0]}. Keep one.")
    return at


def _is_header(cells: list[str], width: int) -> bool:
    """Take a line above one that could be the header too. A title is prose, and shorter than the table."""
    is_prose = len(cells) < width and any(" " in cell.strip() for cell in cells)
    return len(cells) >= max(width - 1, 2) and all(map(str.strip, cells[1:])) and not is_prose


def _may_be_numbered(cells: list[str]) -> bool:
    """Return whether numbers could name columns: as ids, which are whole, or as rising times or doses."""
    numbers = [float(number) for cell in cells for number in re.findall(r"^-?\d+(?:\.\d+)?", cell.replace(",", "."))]
    return _are_identifiers(cells) or (numbers == sorted(numbers) and len(set(cells)) > 1)


def _is_as_wide(cells: list[str], width: int) -> bool:
    """R's header is a cell short. A header is longer if its last columns, such as notes, are mostly empty."""
    return len(cells) in (width, width - 1) or (len(cells) > width and not any(map(is_number, cells[width:])))


def _are_names(cells: list[str]) -> bool:
    cells = [cell for cell in cells if cell.strip().lower() not in MISSING]
    return sum(map(is_number, cells)) <= len(cells) / 2


def _are_identifiers(cells: list[str]) -> bool:
    return all(cell.isdecimal() for cell in cells) and len(set(cells)) == len(cells)


def _ambiguous(file: TextFile, where: str, cells: list[str], fix: str) -> InputError:
    return InputError(
        f"{file}: {where} ({listing(cells, 3)}) could be names or values. If names, make the table's first cell "
        f"'id', in a new first line if it has no header. If values, add {fix}."
    )
