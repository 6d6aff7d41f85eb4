"""Fit, on the pilot sample, the projection that places every sample in a few dimensions."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from ufs_scale.blocked import kernels, tall
from ufs_scale.blocked.centred import Centred, CentredBlock
from ufs_scale.blocked.kernels import Block
from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.tall import Tall
from ufs_scale.stages.moments import Moments, moment_sums, moments
from ufs_scale.stages.pca import noise_ceiling, principal_axes
from ufs_scale.stages.populations.search import Populations
from ufs_scale.stages.populations.spaces import CountSpace

N_DIMENSIONS = 30
N_FEATURES = 2_000
FEWEST_DETECTIONS = 3
_MOST_DENSE_ENTRIES = 50_000_000
_FEWEST_FOR_DEPTH = 100
"""Among fewer samples or features, depth may follow the real groups by chance."""
_MARKER = 2.0
_LEAST_DEPTH_VARIANCE = 0.01
"""Depth that varies less than this does no harm, and is more likely to be a trait of the cell types."""


class Projection(NamedTuple):
    features: np.ndarray
    batch_means: np.ndarray
    loadings: np.ndarray
    is_count_like: bool
    """Non-negative and mostly zero, as single-cell data is with or without normalising."""
    n_signals: int
    """How many components stand above what independent features would give."""
    origin: np.ndarray
    """For each feature, a value near its mean that sums can be taken from without losing digits."""
    mean_square_nonzero: float
    depth_slopes: np.ndarray = np.empty(0)
    """If given, the loadings apply to the features of a `CountSpace`, less these times each cell's depth."""

    def place(self, block: Block, batch: np.ndarray, space: CountSpace | None = None) -> np.ndarray:
        """Take normalised values, and the space that reads them."""
        if space and self.depth_slopes.size:
            cells = space.cells(block, batch, self.features)
            points = self._projected(space.features(cells), batch)
            return unit_rows(points - np.outer(space.depths(cells), self.depth_slopes @ self.loadings).astype("f4"))
        points = self._projected(kernels.take_columns(block, self.features), batch)
        # What depth normalising leaves of a cell's depth is mostly in the length of its vector.
        return unit_rows(points) if self.is_count_like and points.shape[1] > 2 else points

    def _projected(self, values: Block, batch: np.ndarray) -> np.ndarray:
        return CentredBlock(values, batch, self.batch_means, np.ones(len(self.features))).matmul(self.loadings)


def unit_rows(points: np.ndarray) -> np.ndarray:
    """Take points whose typical length is one. A point at the origin has no direction, only rounding error."""
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 0.01)


def fit_projection(
    pilot: Tall,
    batch: np.ndarray,
    engine: Engine,
    n_batches: int,
    allowed: np.ndarray,
    is_signed: bool,
    n_dimensions: int,
    space: CountSpace | None = None,
    populations: Populations | None = None,
) -> Projection:
    """With a space, the components are those of its features, free of depth. `populations` are the pilot's."""
    n = pilot.shape[0]
    detections = engine.sum(kernels.count_nonzero, pilot)
    origin = np.where(detections == n, kernels.to_dense(engine.take(pilot, np.zeros(1, int)))[0], 0).astype(np.float64)
    stats = _moments(pilot, batch, n_batches, origin, engine)

    features = np.flatnonzero(allowed & (stats.within_batches > 0))
    is_count_like = bool(not is_signed and detections[features].sum() < n * len(features) / 2)
    mean_square = n * (stats.variance + np.square(stats.mean))[features].sum() / max(1, detections[features].sum())
    if space and (n < _FEWEST_FOR_DEPTH or len(features) < _FEWEST_FOR_DEPTH):
        space = None
    if space:
        pilot, depths, _ = engine.write(partial(_features_and_depths, space), pilot, batch)
        depths = engine.gather(depths)
        stats = _moments(pilot, batch, n_batches, np.zeros_like(origin), engine)
        features = features[stats.within_batches[features] > 0]
    if is_count_like or space:
        often_seen = features[detections[features] >= FEWEST_DETECTIONS]
        features = _most_variable(often_seen if often_seen.size else features, stats)
    elif (stride := -(-n * len(features) // _MOST_DENSE_ENTRIES)) > 1:
        pilot, batch = (
            tall.in_blocks(engine.take(pilot, np.arange(0, n, stride)), engine.block_entries),
            batch[::stride],
        )

    chosen, slopes = tall.columns(pilot, features), np.empty(0)
    means, variance = stats.batch_means(features), stats.within_batches[features]
    if space and populations and features.size:
        is_marker = populations.scores[features] > _MARKER
        chosen, groups = kernels.to_dense(engine.gather(chosen)), populations.labels * n_batches + batch
        slopes = _take_out_depth(chosen, depths, batch, groups, is_marker)
        chosen = tall.in_blocks(chosen, engine.block_entries)
        left = _moments(chosen, batch, n_batches, np.zeros(len(features)), engine)
        means, variance = left.batch_means(np.arange(len(features))), np.maximum(left.within_batches, 1e-3 * variance)
    # Genes that mark a rare population have a small variance; scaling most of it out lets them form a component.
    scale = variance ** (-0.375 if is_count_like or space else -0.25)
    loadings, n_signals = np.zeros((len(features), 1)), 0
    if features.size:
        strengths, axes = principal_axes(Centred(chosen, batch, means, scale, engine), n_dimensions)
        n_signals = int(np.sum(strengths / len(batch) > noise_ceiling(variance * scale**2, len(batch))))
        loadings = scale[:, None] * axes * np.sqrt(len(batch) / (strengths.sum() or 1.0))
    return Projection(features, means, loadings, is_count_like, n_signals, origin, float(mean_square), slopes)


def _features_and_depths(space: CountSpace, block: Block, batch: np.ndarray) -> tuple[Block, np.ndarray, int]:
    cells = space.cells(block, batch)
    return space.features(cells), space.depths(cells), 0


def _moments(values: Tall, batch: np.ndarray, n_batches: int, origin: np.ndarray, engine: Engine) -> Moments:
    sums, squares = engine.sum(partial(moment_sums, origin, n_batches), values, batch)
    return moments(origin, np.bincount(batch, minlength=n_batches), sums, squares)


def _take_out_depth(
    values: np.ndarray, depths: np.ndarray, batch: np.ndarray, groups: np.ndarray, is_marker: np.ndarray
) -> np.ndarray:
    """Regress each column on depth, in place, and return the slopes. That also takes out much of what sets plates
    of unequal depth apart.

    A marker's slope is taken within the groups. Across them, it would take out a type of larger cells.
    """

    def slopes_within(labels: np.ndarray) -> np.ndarray:
        labels = np.unique(labels, return_inverse=True)[1]
        within = (depths - (np.bincount(labels, depths) / np.bincount(labels))[labels]).astype(values.dtype)
        return within @ values / (within @ within + _LEAST_DEPTH_VARIANCE * len(within))

    slopes = np.where(is_marker, slopes_within(groups), slopes_within(batch))
    for start in range(0, len(values), 1_000):
        values[start : start + 1_000] -= np.outer(depths[start : start + 1_000], slopes)
    return slopes


def _most_variable(features: np.ndarray, stats: Moments) -> np.ndarray:
    """Take the genes with most variance above the mean-variance trend, and the best by two other measures.

    Variance relative to the trend finds markers of rare populations, and plain variance finds the small
    shifts in abundant genes that tell similar cell types apart.
    """
    if len(features) <= N_FEATURES:
        return features
    log_mean, variance = np.log(stats.mean[features]), stats.within_batches[features]
    log_dispersion = np.log(variance) - log_mean
    bins = np.array_split(np.argsort(log_mean, kind="stable"), 50)
    knots = np.array([[np.median(log_mean[members]), np.median(log_dispersion[members])] for members in bins])
    trend = np.interp(log_mean, knots[:, 0], knots[:, 1])
    excess = variance - np.exp(trend + log_mean)
    places = [rankdata(-excess), 3 * rankdata(trend - log_dispersion), 2 * rankdata(-variance)]
    return np.sort(features[np.argsort(np.min(places, axis=0), kind="stable")[:N_FEATURES]])
