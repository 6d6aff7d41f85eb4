"""Tell measures of one sample, such as counts and TPM, from samples."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ufs_scale.io.formats.table_columns import is_no_value, words

_MEASURES = (
    words("(est|expected|raw|read|umi)?_counts?|num_reads|reads|unstranded"),
    words("(tpm|cpm|rpm)(_unstranded)?"),
    words("[fr]pkm(_uq)?(_unstranded)?"),
    words(
        "stranded_(first|second)|iso_pct|fpkm_conf_(lo|hi)|cov|rpk|vst|rlog|abundance|length|(un)?spliced|exon|intron|fwd|rev"
        "|intensity|lfq_intensity|ibaq|(norm(ali[sz]ed)?|scaled|log2?)_counts?"
    ),
)
"""The most useful first."""
_SEPARATOR = re.compile(r"[ _.:|/(-]+")
_FEWEST_TELLING = 20


def usefulness(header: str) -> int | None:
    """Return 0 for the most useful kind of measure, or None if this header names none."""
    return next((at for at, kind in enumerate(_MEASURES) if kind.fullmatch(header)), None)


def of_one_sample(header: list[str], cells: list[int]) -> list[int]:
    """Return the columns, the most useful first, if they are measures of one sample rather than samples."""
    found = [at for kind in _MEASURES for at in cells if kind.fullmatch(header[at])]
    others = [at for at in cells if at not in found and not is_no_value(header[at], True, 0)]
    is_repeated = len({header[at] for at in found}) < len(found)
    return [] if is_repeated or len(others) > len(found) / 2 else found


def most_useful(headers: Sequence[str]) -> tuple[str, dict[str, int]] | None:
    """If each sample has a column for each of some known measures, return the best, and each sample's column of it."""
    for grid in grids(headers):
        ranks = {measure: usefulness(measure) for measure in grid}
        known = sorted((rank, measure) for measure, rank in ranks.items() if rank is not None)
        if len(known) > 1 and known[0][0] < known[1][0]:
            return known[0][1], grid[known[0][1]]
    return None


def grids(headers: Sequence[str]) -> list[dict[str, dict[str, int]]]:
    """Return the ways to read the headers as every pair of a measure and a sample: measure -> sample -> column."""
    found = []
    for is_before, n_words in ((True, 1), (False, 1), (True, 2), (False, 2)):
        grid: dict[str, dict[str, int]] = defaultdict(dict)
        for at, header in enumerate(headers):
            measure, sample = _in_two(header, is_before, n_words)
            grid[measure][sample] = at
        samples = {frozenset(columns) for columns in grid.values()}
        if len(grid) > 1 and len(samples) == 1 and len(grid) * len(*samples) == len(headers) and all(*samples):
            found.append(grid)
    return found


def _in_two(header: str, is_before: bool, n_words: int) -> tuple[str, str]:
    """Cut off the longest known measure at one end, or else this many words."""
    header = header.removesuffix(")")
    gaps = list(_SEPARATOR.finditer(header))[:: 1 if is_before else -1]
    cuts = [(header[: gap.start()], header[gap.end() :])[:: 1 if is_before else -1] for gap in gaps[:3]]
    known = [cut for cut in cuts if usefulness(cut[0]) is not None]
    return (*known[-1:], *cuts[n_words - 1 :], (header, ""))[0]  # type: ignore[return-value]


def lesser(headers: Sequence[str]) -> np.ndarray:
    """Mark the columns in another measure than the best one, as b_TPM is beside a_count."""
    ranks = [[usefulness(_in_two(header, is_before, 1)[0]) for is_before in (True, False)] for header in headers]
    best = np.array([min((rank for rank in pair if rank is not None), default=-1) for pair in ranks], int)
    return best > best[best >= 0].min(initial=len(_MEASURES))


def are_measures(values: np.ndarray) -> bool:
    """Take samples x supposed measures x features. Return whether the values bear that out.

    Measures differ in kind or size in every sample, or else agree better than two samples could.
    """
    is_whole, totals = (values == np.rint(values)).all(axis=2), np.abs(values).sum(axis=2)
    is_far_larger = totals.max(axis=1) > 20 * totals.min(axis=1)
    differ = (is_whole.any(axis=1) | is_far_larger) & ~is_whole.all(axis=1)
    in_order = np.take_along_axis(values, np.argsort(values[:, :1], axis=2), axis=2)
    are_in_step = (np.diff(in_order, axis=2) >= 0).all(axis=(1, 2)) & (values.shape[2] >= _FEWEST_TELLING)
    return bool(differ.all() or are_in_step.all())


def repeated_samples(columns: np.ndarray) -> np.ndarray:
    """Take samples x features. If every sample has its zeros just where another has, mark all but the first of each."""
    is_zero = columns == 0
    is_zero = is_zero[:, is_zero.any(axis=0) & ~is_zero.all(axis=0)]
    if is_zero.shape[1] < _FEWEST_TELLING:
        return np.zeros(len(columns), bool)
    patterns = pd.Series(list(map(bytes, np.packbits(is_zero, axis=1))))
    return np.asarray(patterns.duplicated() & patterns.duplicated(keep=False).all())
