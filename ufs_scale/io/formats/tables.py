"""Tables: CSV, TSV and Excel, GCT, GEO series matrices, and the files of counting tools. A large one is streamed."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ufs_scale._errors import InputError
from ufs_scale._messages import listing
from ufs_scale._progress import log
from ufs_scale.io import text
from ufs_scale.io.formats import table_measures
from ufs_scale.io.formats.table_bodies import runs_of_rows
from ufs_scale.io.formats.table_columns import ColumnSummary, refuse_what_is_no_value
from ufs_scale.io.formats.table_layouts import Layout, find_layout
from ufs_scale.io.matrix import LazyMatrix
from ufs_scale.io.options import ReadOptions, as_text, lookups
from ufs_scale.io.sources import InMemory, Source
from ufs_scale.io.subsets import feature_subset
from ufs_scale.io.text import TextFile, require_computed
from ufs_scale.io.transposing import Entries, Streamed

_LARGEST_EXACT_FLOAT32 = 2**24
_TOTALS = ("total", "totals", "sum", "grand total")


class _Body(NamedTuple):
    values: np.ndarray
    """Of the first rows only, if the table is large."""
    annotations: np.ndarray
    has_gap: np.ndarray
    summary: ColumnSummary


def read_table(url: str, options: ReadOptions) -> LazyMatrix:
    layout = find_layout(file := TextFile(url, options.encoding, options.layer), options)
    headers, are_rows = layout.column_names, layout.features_are_rows or options.features_in == "rows"
    if layout.features_are_rows and options.features_in == "columns":
        log.warning("%s always has its features in rows, so features_in is ignored.", url)
    checked = headers if headers and not options.columns and (are_rows or options.features_in) else []
    try:
        body = _body(file, layout, options.drop_missing)
    except InputError:
        # The advice to drop a gene for its missing p-value would mislead.
        refuse_what_is_no_value(url, checked, are_rows, {})
        raise
    _refuse_other_columns(url, headers or [""], checked, are_rows, body)

    row_names = None if layout.name_cell is None else _row_names(layout, body.annotations)
    column_names = None if headers is None else as_text(layout.sample_names or headers)
    require_computed(file, [*(headers or ()), *(() if row_names is None else row_names)])
    first = [f" ({listing(axis[:3])}, ...)" if axis is not None else "" for axis in (row_names, column_names)]
    description = f"It has {len(body.has_gap):,} rows{first[0]} and {len(layout.value_cells):,} columns{first[1]}."
    transposed = layout.features_are_rows or options.features_are_rows(url, description)

    features, samples = (row_names, column_names) if transposed else (column_names, row_names)
    keys = [layout.header[at] or f"column {at + 1}" for at in layout.other_cells]
    beside = dict(zip(keys, body.annotations.T, strict=True))
    var = beside if transposed else {}
    obs: dict[str, Any] = layout.obs if transposed else {key: _labels(cells) for key, cells in beside.items()}
    if layout.is_one_sample and (headers is None or table_measures.usefulness(headers[0]) is not None):
        samples = None  # the file's name stands for it
    sample_names = None if samples is None else partial(np.copy, samples)
    source = _source(file, layout, body, transposed)
    matrix = LazyMatrix(source, features, url, lookups(obs), _sample_names=sample_names, _var=lookups(var))
    has_gap = body.has_gap if transposed else body.summary.has_gap
    return replace(_without_gaps(matrix, has_gap), _columns=tuple(headers or ()) * transposed)


def _body(file: TextFile, layout: Layout, allow_missing: bool) -> _Body:
    summary, loaded, annotations, has_gap = ColumnSummary(len(layout.value_cells)), list[np.ndarray](), [], []
    for rows in runs_of_rows(file, layout, allow_missing):
        if layout.name_cell is not None:
            _refuse_row_of_totals(file, _row_names(layout, rows.annotations), rows.values, summary)
        summary.add(rows.values, rows.is_missing)
        if summary.n_rows * len(layout.value_cells) <= text.MOST_VALUES_LOADED or not loaded:
            loaded.append(rows.values)
        annotations.append(rows.annotations)
        has_gap.append(rows.is_missing.any(axis=1))
    if not loaded or layout.n_rows not in (None, summary.n_rows):
        expected = f"says that it has {layout.n_rows:,}" if layout.n_rows else "needs some"
        raise InputError(
            f"{file} has {summary.n_rows:,} rows of numbers, but {expected}. If it is truncated, download it again."
        )
    return _Body(np.concatenate(loaded), np.concatenate(annotations), np.concatenate(has_gap), summary)


def _row_names(layout: Layout, annotations: np.ndarray) -> np.ndarray:
    """A row without a name takes its first annotation."""
    names = annotations[:, layout.other_cells.index(layout.name_cell or 0)].copy()
    for at in np.flatnonzero(names == ""):
        names[at] = next(filter(None, annotations[at]), "")
    return names


def _refuse_row_of_totals(file: TextFile, names: np.ndarray, values: np.ndarray, above: ColumnSummary) -> None:
    spellings = {spelling(word) for word in _TOTALS for spelling in (str, str.upper, str.title, str.capitalize)}
    for name in spellings.intersection(names):
        at = names.tolist().index(name)
        if above.n_rows + at > 1 and np.allclose(values[at], above.sums + values[:at].sum(axis=0), rtol=1e-3):
            raise InputError(
                f"{file}: the row {name!r} is the sum of the rows above it, and would count twice. Remove it."
            )


def _refuse_other_columns(url: str, headers: list[str], checked: list[str], are_samples: bool, body: _Body) -> None:
    sums, last = body.summary.sums, headers[-1]
    if last.lower() in _TOTALS and np.isclose(sums[-1], sums[:-1].sum(), rtol=1e-3):
        raise InputError(
            f"{url}: the column {last!r} is the sum of the others, and would count twice. Give --drop-columns '{last}'."
        )
    odd = body.summary.oddities(are_samples) if checked else {}
    if checked and are_samples:
        refuse_what_is_no_value(
            url, checked, True, {"in another measure than the rest": table_measures.lesser(checked)}
        )
        for grid in table_measures.grids(checked):
            samples = list(next(iter(grid.values())))
            columns = [[own[sample] for own in grid.values()] for sample in samples]
            are_known = sum(table_measures.usefulness(measure) is not None for measure in grid) > 1
            if are_known or (len(grid) <= len(samples) and table_measures.are_measures(body.values.T[columns])):
                pattern = checked[columns[0][0]].replace(samples[0], "*", 1)
                raise InputError(
                    f"{url} seems to give each of {len(samples):,} samples in several measures: {listing(grid)}. "
                    f"Choose one, as with --columns '{pattern}'. If all are samples, give --columns '*'."
                )
        odd["another measure of an earlier column"] = table_measures.repeated_samples(body.values.T)
    refuse_what_is_no_value(url, checked, are_samples, odd)


def _source(file: TextFile, layout: Layout, body: _Body, transposed: bool) -> Source:
    summary, shape = body.summary, (body.summary.n_rows, len(layout.value_cells))
    are_counts = summary.is_whole.all() and max(summary.highest.max(), -summary.lowest.min()) <= _LARGEST_EXACT_FLOAT32
    dtype = np.dtype(np.float32 if are_counts else np.float64)
    if shape[0] * shape[1] <= text.MOST_VALUES_LOADED:
        return InMemory(np.ascontiguousarray(body.values.T if transposed else body.values, dtype))
    return _Streamed(file, layout, shape, dtype, summary.n_nonzero, transposed)


def _labels(cells: np.ndarray) -> np.ndarray:
    return np.where(cells == "", None, cells)  # type: ignore[call-overload]


def _without_gaps(matrix: LazyMatrix, has_gap: np.ndarray) -> LazyMatrix:
    if has_gap.all():
        raise InputError(f"Every feature of {matrix._origin} has a missing value. Remove the samples that have them.")
    if has_gap.any():
        log.warning("%s: left out %s features that have missing values.", matrix._origin, f"{has_gap.sum():,}")
    return feature_subset(matrix, np.flatnonzero(~has_gap))


class _Streamed(Streamed):
    def __init__(
        self, file: TextFile, layout: Layout, shape: tuple[int, int], dtype: np.dtype, n_nonzero: int, transposed: bool
    ) -> None:
        super().__init__(file, repr(file), repr(layout), transposed)
        self._layout, self._n_nonzero, self._transposed = layout, n_nonzero, transposed
        self.shape, self.dtype = (shape[::-1] if transposed else shape), dtype
        self.is_sparse = n_nonzero < shape[0] * shape[1] / 3

    @property
    def n_entries(self) -> int:
        return self._n_nonzero if self.is_sparse else super().n_entries

    def entries(self, size: int) -> Iterator[Entries]:
        waiting, n_rows = [], 0
        for values, *_ in runs_of_rows(self.file, self._layout, allow_missing=True):
            rows, columns = np.nonzero(values)
            waiting.append((np.int32(rows + n_rows), np.int32(columns), values[rows, columns].astype(self.dtype)))
            n_rows += len(values)
            if sum(len(run[2]) for run in waiting) >= size or n_rows == self.shape[self._transposed]:
                rows, columns, values = map(np.concatenate, zip(*waiting, strict=True))
                yield (columns, rows, values) if self._transposed else (rows, columns, values)
                waiting = []
