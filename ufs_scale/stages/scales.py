"""Refuse a matrix whose rows are on different scales, as when counts and log values were stacked."""

import numpy as np
import scipy.sparse as sp

from ufs_scale._errors import InputError
from ufs_scale.blocked import kernels
from ufs_scale.stages.scan import Scan

HIGHEST_LOG = 30
"""Not even log2 of a deep bulk library reaches this."""
LOG_BASES = {"2": 2.0, "": np.e, "10": 10.0}

_FEWEST_VALUES = 30
_HARMFUL_SHARE, _BY_CHANCE = 0.002, 0.2
_FLAT = 8
"""On a linear scale, a cell's top gene is more than this many times its average one."""


def require_one_scale(scan: Scan) -> None:
    step = kernels.glimpse_step(scan.pilot)
    rows = kernels.without_zeros(kernels.cast(scan.pilot[::step], np.dtype(float)))
    is_long = np.diff(rows.indptr) >= _FEWEST_VALUES
    if not is_long.any():
        return
    rows, numbers = rows[is_long], scan.pilot_rows[::step][is_long]
    highest, is_whole = rows.max(axis=1).toarray(), _share(rows, rows.data == np.rint(rows.data)) == 1
    is_signed = _share(rows, rows.data < 0) > 0
    is_linear = ~is_signed & (highest > 4) & (is_whole | (highest > HIGHEST_LOG))
    is_low = ~is_signed & ~is_whole & (highest <= HIGHEST_LOG)
    is_scaled = is_signed & ~is_whole & ((highest <= HIGHEST_LOG) | (_share(rows, rows.data < 0) > 0.3))
    is_logged = np.zeros(len(numbers), bool)
    if is_low.any() and (is_linear.any() or (rows.data < 0).mean() > _HARMFUL_SHARE):
        # Without such a gap, shallow cells may just stay low.
        has_gap = is_linear.any() and not np.any(~is_whole & (highest > HIGHEST_LOG) & (highest < 100))
        is_logged[is_low] = _are_logged(rows[is_low], has_gap)
        is_logged &= is_logged.sum() > _BY_CHANCE * is_low.sum()
    # Signed measurements of any size have some rows without a minus.
    is_linear &= is_whole | (highest > 10 * highest[is_scaled].max(initial=0))
    kinds = {
        "linear values, such as counts": is_linear,
        "log values": is_logged,
        "signed values, such as scaled ones": is_scaled,
    }
    found = {kind: mask for kind, mask in kinds.items() if mask.mean() > _HARMFUL_SHARE}
    if len(found) > 1:
        shares = (f"{mask.mean():.1%} hold {kind} (as row {numbers[mask][0]:,} does)" for kind, mask in found.items())
        raise InputError(
            f"The samples are on different scales, counting rows from 0: {' but '.join(shares)}. Give raw counts for "
            "all of them, with --layer or --use-raw if they are there, or set normalize yourself."
        )


def _are_logged(rows: sp.csr_array, has_gap: bool) -> np.ndarray:
    """Counts that were only scaled are multiples of the smallest. Logged ones are so once the log is undone."""
    undone = (kernels.with_values(rows, np.expm1(rows.data * np.log(base))) for base in LOG_BASES.values())
    were_counts = np.any([_share_of_multiples(each) > 0.9 for each in undone], axis=0)
    is_flat = rows.max(axis=1).toarray() < _FLAT * kernels.row_totals(rows) / np.diff(rows.indptr)
    is_fractional = _share(rows, rows.data == np.rint(rows.data)) < 0.2
    return (were_counts | (is_flat & is_fractional & has_gap)) & (_share_of_multiples(rows) < 0.5)


def _share_of_multiples(rows: sp.csr_array) -> np.ndarray:
    """Of each row's values that are a few times its smallest, return how many are whole multiples of it."""
    ratios = rows.data / np.repeat(kernels.row_minima(rows), np.diff(rows.indptr))
    is_telling = (ratios > 1.001) & (ratios < 20)
    is_multiple = is_telling & (np.abs(ratios - np.rint(ratios)) < 0.02)
    return _share(rows, is_multiple) / np.maximum(_share(rows, is_telling), 1e-9)


def _share(rows: sp.csr_array, mask: np.ndarray) -> np.ndarray:
    return kernels.row_totals(kernels.with_values(rows, mask.astype(np.float32))) / np.diff(rows.indptr)
