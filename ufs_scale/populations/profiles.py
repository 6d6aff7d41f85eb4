"""Each group's mean, in units of one cell's noise, and how far apart two such means really are."""

from typing import NamedTuple

import numpy as np

from ufs_scale.blocked import kernels
from ufs_scale.populations import settings
from ufs_scale.populations.cells import Cells, CountSpace, Space

_MOST_GENES, _PRIOR_COUNTS = 3_000, 200


class Profiles(NamedTuple):
    """For counts, a level is the root of a mean on the linear scale, which depth does not bias."""

    genes: np.ndarray
    sums: np.ndarray
    sizes: np.ndarray
    """In cells of the typical depth."""
    is_counts: bool

    @property
    def levels(self) -> np.ndarray:
        means = self.sums / np.maximum(self.sizes, 1e-3)[:, None]
        return 2 * np.sqrt(means) if self.is_counts else means

    def joined(self, groups: np.ndarray) -> "Profiles":
        members = kernels.indicator(groups, groups.max() + 1).T
        return self._replace(sums=members @ self.sums, sizes=members @ self.sizes)

    def excess(self, first: np.ndarray, second: np.ndarray, error: np.ndarray | float) -> np.ndarray:
        """Return each gene's part of d'^2 between two levels, or zero where chance or a slight shift explains it."""
        slack = settings.SLIGHT_CHANGE * np.maximum(first, second) if self.is_counts else 0
        squares = np.square(np.maximum(np.abs(first - second) - slack, 0))
        return np.where(squares > settings.CHANCE * error, squares - error, 0)


def squared_gaps(levels: np.ndarray) -> np.ndarray:
    """Return the squared distances between rows, with infinity on the diagonal."""
    lengths = np.square(levels).sum(axis=1, dtype=np.float64)
    gaps = np.maximum(lengths[:, None] + lengths - 2 * levels @ levels.T.astype(np.float64), 0)
    np.fill_diagonal(gaps, np.inf)
    return gaps


def describe(cells: Cells, groups: np.ndarray, n_groups: int, space: Space) -> tuple[Profiles, np.ndarray]:
    """Return the profiles in the genes that stand out most, and how far each gene does."""
    sums, totals = cells.sums(groups, n_groups)
    columns = np.arange(sums.shape[1])
    if not isinstance(space, CountSpace):
        scatter = np.square(cells.values.toarray() - (sums / np.maximum(totals, 1)[:, None])[groups]).mean(axis=0)
        return Profiles(columns, sums / np.sqrt(scatter + 1e-6), totals, False), np.zeros(0)
    sums /= dispersion_inside(cells, sums, totals)
    every = Profiles(columns, sums, (totals / np.median(cells.totals)).astype(np.float32), True)
    scores = _standing_out(every)
    genes = np.sort(np.argsort(-scores, kind="stable")[:_MOST_GENES])
    return every._replace(genes=genes, sums=sums[:, genes]), scores


def dispersion_inside(cells: Cells, sums: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Take the groups' sums. Return Pearson's dispersion inside the groups, nearer the usual for a faint gene."""
    overall, squares = cells.moments(np.arange(len(cells.totals)))
    between = np.einsum("i,ij,ij->j", (1 / np.maximum(totals, 1)).astype(np.float32), sums, sums)
    own = (squares - between) * totals.sum() / (len(cells.totals) * (overall + 0.5))
    usual = max(1.0, float(np.median(own[overall >= np.median(overall)])))
    return usual + np.maximum(own - usual, 0) * overall / (overall + _PRIOR_COUNTS)


def _standing_out(profiles: Profiles) -> np.ndarray:
    """Return how far each gene's level is from the groups' median, in the group where it is farthest."""
    scores, errors = np.zeros(len(profiles.genes)), (4 / np.maximum(profiles.sizes, 1))[:, None]
    for start in range(0, len(scores), _MOST_GENES):
        run = slice(start, start + _MOST_GENES)
        levels = profiles._replace(sums=profiles.sums[:, run]).levels
        scores[run] = (np.square(levels - np.median(levels, axis=0)) - errors).max(axis=0)
    return np.maximum(scores, 0)
