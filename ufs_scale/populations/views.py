"""A few coordinates for the cells of one group: its own principal components, free of depth and batch."""

from typing import NamedTuple

import numpy as np

from ufs_scale.blocked import kernels
from ufs_scale.populations import settings
from ufs_scale.populations.cells import Cells, Space
from ufs_scale.preprocess.pca import leading_eigenpairs, noise_ceiling

_MOST_DENSE_ENTRIES = 20_000_000


class View(NamedTuple):
    """Coordinates that are linear in some features and in depth, with an offset for each batch."""

    genes: np.ndarray
    loadings: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray

    def of(self, cells: Cells, space: Space) -> np.ndarray:
        """Take cells that are narrowed to the view's genes."""
        placed = space.features(cells) @ self.loadings
        return placed + np.outer(space.depths(cells), self.slopes) + self.offsets[cells.batch]

    def then(self, matrix: np.ndarray, shift: np.ndarray | float = 0.0) -> "View":
        parts = self.loadings @ matrix, self.slopes @ matrix, self.offsets @ matrix + shift
        return View(self.genes, *(part.astype(np.float32) for part in parts))


class Components(NamedTuple):
    view: View
    n_signals: int
    """How many stand above what independent genes would give."""
    fitted: np.ndarray
    """The cells that they were found in."""
    residuals: np.ndarray
    """Those cells x the genes, without depth and batch."""


def components(cells: Cells, genes: np.ndarray, space: Space, n_batches: int, most: int, scaling: float) -> Components:
    """Take cells that are narrowed to the genes. Each gene is divided by the power `scaling` of its variance."""
    most_cells = min(settings.MOST_CELLS_FITTED, _MOST_DENSE_ENTRIES // len(genes))
    fitted = np.arange(0, len(cells.totals), -(-len(cells.totals) // most_cells))
    some = cells.take(fitted)
    values, depths, n = space.features(some).toarray(), space.depths(some), len(fitted)
    slopes = _depth_slopes(values, depths)
    values -= np.outer(depths, slopes)
    mean = values.mean(axis=0)
    values -= mean
    # A batch with few cells here keeps part of its mean, which may be theirs and not the batch's.
    shrunken = (np.bincount(some.batch, minlength=n_batches) + 2).astype(np.float32)
    shifts = kernels.indicator(some.batch, n_batches).T @ values / shrunken[:, None]
    if np.ptp(some.batch):
        values -= shifts[some.batch]
    scale = (np.einsum("ij,ij->j", values, values) / n + np.float32(1e-6)) ** -scaling
    values *= scale

    is_tall = len(genes) <= n
    strengths, axes = leading_eigenpairs(values.T @ values if is_tall else values @ values.T, most, values.dtype)
    axes = axes if is_tall else values.T @ (axes / np.sqrt(strengths))
    variances = np.einsum("ij,ij->j", values, values).astype(float) / n
    loadings = scale[:, None] * axes
    view = View(
        genes, *(part.astype(np.float32) for part in (loadings, -slopes @ loadings, -(mean + shifts) @ loadings))
    )
    return Components(view, _n_above_noise(strengths / n, axes, variances, n), fitted, values)


def _depth_slopes(logs: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Return how each gene's log value moves with depth while its linear value, which depth does not bias, is held.

    A plain regression would also take out the difference between a large cell type and a small one.
    """
    depths = depths - depths.mean()
    if not depths.any():
        return np.zeros(logs.shape[1], np.float32)
    linear = np.expm1(logs)
    linear -= linear.mean(axis=0)
    with_depth = depths @ linear
    gains = with_depth / (np.einsum("ij,ij->j", linear, linear) + 1e-9)
    left = depths @ depths - gains * with_depth + 1e-3 * len(depths)
    return (depths @ logs - gains * np.einsum("ij,ij->j", linear, logs)) / left


def _n_above_noise(strengths: np.ndarray, axes: np.ndarray, variances: np.ndarray, n: int) -> int:
    """What the components found so far explain is no noise, so each one lowers the bar for the next."""
    count, d = 0, len(variances)
    while count < len(strengths):
        left = np.maximum(variances - np.square(axes[:, :count]) @ strengths[:count], 0.05 * variances)
        more = int(np.sum(strengths > settings.ABOVE_NOISE * noise_ceiling(left * d / (d - count), n)))
        if more <= count:
            break
        count = more
    return count
