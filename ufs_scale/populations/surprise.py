"""How badly a cell fits its leaf. A rare type that the sample lacked shows as cells that fit none."""

from typing import NamedTuple

import numpy as np

from ufs_scale.blocked.loops import compiled
from ufs_scale.populations import settings
from ufs_scale.populations.cells import Cells, CountSpace, Space
from ufs_scale.populations.profiles import dispersion_inside

N_LEVELS = 256

_ONE_COUNT = np.float32(0.72)
"""Taken off each count, so that a single one is looked at only where less than 0.005 is expected."""


class Expected(NamedTuple):
    means: np.ndarray
    """Leaves x columns. Of counts, for each count in a cell."""
    dispersion: np.ndarray | None

    def levels(self, cells: Cells, leaves: np.ndarray) -> np.ndarray:
        """Return each cell's surprise, in steps of about 3%.

        For counts, it is the deviance of the few genes that are far too high. That of all genes is mostly noise.
        """
        values = cells.values
        if self.dispersion is None:
            surprise = np.square(values.toarray() - self.means[leaves]).sum(axis=1)
        else:
            arrays = values.data, values.indices, values.indptr, cells.totals, leaves
            surprise = compiled(_surprise)(*arrays, *self, settings.LEAST_SURPRISE, settings.MOST_SURPRISE)
        return np.minimum(32 * np.log1p(surprise), N_LEVELS - 1).astype(np.int32)


def expectation(cells: Cells, leaves: np.ndarray, n_leaves: int, space: Space) -> Expected:
    sums, totals = cells.sums(leaves, n_leaves)
    if not isinstance(space, CountSpace):
        return Expected(sums / np.maximum(totals, 1)[:, None], None)
    # A few average cells are added to each leaf, so that no gene is impossible in it.
    dispersion, prior = dispersion_inside(cells, sums, totals), settings.SMALLEST_SPLIT * space.typical_total
    sums += prior * (sums.sum(axis=0) + 0.5) / totals.sum()
    sums /= (totals + prior)[:, None]
    return Expected(sums, dispersion)


def _surprise(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    totals: np.ndarray,
    groups: np.ndarray,
    rates: np.ndarray,
    dispersion: np.ndarray,
    least: float,
    most: float,
) -> np.ndarray:
    sums, high = np.zeros(len(totals)), np.empty(len(dispersion) + 1, np.uint64)
    for row in np.argsort(groups):  # group by group, so that the rates stay in the cache
        own, total, n_high = rates[groups[row]], totals[row], np.uint64(0)
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            # Lists, without a branch, the few entries that are worth a logarithm.
            above, high[n_high] = data[at] - _ONE_COUNT, at
            n_high += np.uint64(above * above > np.float32(16) * total * own[np.uint32(indices[at])])
        for at in high[:n_high]:
            count, gene = data[at], np.uint32(indices[at])
            expected = own[gene] * total
            deviance = (count * np.log(max(count / expected, 1)) - max(count - expected, 0)) / dispersion[gene]
            sums[row] += min(max(deviance, least), most) - least
    return sums
