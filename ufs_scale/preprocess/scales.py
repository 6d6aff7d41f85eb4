"""Refuse a matrix whose rows are on different scales, as when counts and log values were stacked."""

import numpy as np
import scipy.sparse as sp

from ufs_scale._errors import InputError
from ufs_scale.blocked import kernels
from ufs_scale.preprocess.counts import HIGHEST_LOG, LOG_BASES, Counting, share_by_row, share_of_multiples
from ufs_scale.preprocess.scan import Scan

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
    highest, is_whole = rows.max(axis=1).toarray(), share_by_row(rows, rows.data == np.rint(rows.data)) == 1
    is_signed = share_by_row(rows, rows.data < 0) > 0
    is_linear = ~is_signed & (highest > 4) & (is_whole | (highest > HIGHEST_LOG))
    is_low = ~is_signed & ~is_whole & (highest <= HIGHEST_LOG)
    is_scaled = is_signed & ~is_whole & ((highest <= HIGHEST_LOG) | (share_by_row(rows, rows.data < 0) > 0.3))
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
    undone = (Counting(base).counts(rows) for base in LOG_BASES.values())
    were_counts = np.any([share_of_multiples(each) > 0.9 for each in undone], axis=0)
    is_flat = rows.max(axis=1).toarray() < _FLAT * kernels.row_totals(rows) / np.diff(rows.indptr)
    is_fractional = share_by_row(rows, rows.data == np.rint(rows.data)) < 0.2
    return (were_counts | (is_flat & is_fractional & has_gap)) & (share_of_multiples(rows) < 0.5)
