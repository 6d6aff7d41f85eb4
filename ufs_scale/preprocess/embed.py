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
from ufs_scale.preprocess.moments import Moments, moment_sums, moments
from ufs_scale.preprocess.pca import noise_ceiling, principal_axes

N_DIMENSIONS = 30
N_FEATURES = 2_000
FEWEST_DETECTIONS = 3
_MOST_DENSE_ENTRIES = 50_000_000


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
    mean_square_count: float
    """Of the values that are not zero, if they are count-like. Otherwise 0."""

    def place(self, block: Block, batch: np.ndarray) -> np.ndarray:
        """Take normalised values."""
        values = kernels.take_columns(block, self.features)
        points = CentredBlock(values, batch, self.batch_means, np.ones(len(self.features))).matmul(self.loadings)
        # What depth normalising leaves of a cell's depth is mostly in the length of its vector.
        return unit_rows(points) if self.is_count_like and points.shape[1] > 2 else points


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
) -> Projection:
    (n, _), (origin, detections, stats) = pilot.shape, _pilot_moments(pilot, batch, n_batches, engine)
    features = np.flatnonzero(allowed & (stats.within_batches > 0))
    mean_square = _mean_square_count(stats, detections, features, is_signed)
    is_count_like = mean_square > 0
    if is_count_like:
        often_seen = features[detections[features] >= FEWEST_DETECTIONS]
        features = _most_variable(often_seen if often_seen.size else features, stats)
    elif (stride := -(-n * len(features) // _MOST_DENSE_ENTRIES)) > 1:
        pilot, batch = (
            tall.in_blocks(engine.take(pilot, np.arange(0, n, stride)), engine.block_entries),
            batch[::stride],
        )

    chosen = tall.columns(pilot, features)
    means, variance = stats.batch_means(features), stats.within_batches[features]
    # Genes that mark a rare population have a small variance; scaling most of it out lets them form a component.
    scale = variance ** (-0.375 if is_count_like else -0.25)
    loadings, n_signals = np.zeros((len(features), 1)), 0
    if features.size:
        strengths, axes = principal_axes(Centred(chosen, batch, means, scale, engine), n_dimensions)
        n_signals = int(np.sum(strengths / len(batch) > noise_ceiling(variance * scale**2, len(batch))))
        loadings = scale[:, None] * axes * np.sqrt(len(batch) / (strengths.sum() or 1.0))
    return Projection(features, means, loadings, is_count_like, n_signals, origin, mean_square)


def scale_of_values(pilot: Tall, is_signed: bool, engine: Engine) -> tuple[np.ndarray, float]:
    """Return what a projection has as `origin` and `mean_square_count`."""
    origin, detections, stats = _pilot_moments(pilot, np.zeros(pilot.shape[0], np.int32), 1, engine)
    return origin, _mean_square_count(stats, detections, np.flatnonzero(stats.within_batches), is_signed)


def _pilot_moments(
    pilot: Tall, batch: np.ndarray, n_batches: int, engine: Engine
) -> tuple[np.ndarray, np.ndarray, Moments]:
    """Also return the origin, and in how many samples each feature is not zero."""
    detections, first = engine.sum(kernels.count_nonzero, pilot), engine.take(pilot, np.zeros(1, int))
    origin = np.where(detections == len(batch), kernels.to_dense(first)[0], 0).astype(np.float64)
    sums, squares = engine.sum(partial(moment_sums, origin, n_batches), pilot, batch)
    return origin, detections, moments(origin, np.bincount(batch, minlength=n_batches), sums, squares)


def _mean_square_count(stats: Moments, detections: np.ndarray, features: np.ndarray, is_signed: bool) -> float:
    n, n_detected = stats.batch_sizes.sum(), detections[features].sum()
    if is_signed or n_detected >= n * len(features) / 2:
        return 0.0
    return float(n * (stats.variance + np.square(stats.mean))[features].sum() / max(1, n_detected))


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
