"""Put every sample in a metacell, and see how much of each feature's variance lies between the metacells."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ufs_scale.blocked import kernels
from ufs_scale.blocked.kernels import Block
from ufs_scale.blocked.tall import Tall
from ufs_scale.graph.centres import fine_centres, nearest_centre
from ufs_scale.preprocess.embed import FEWEST_DETECTIONS
from ufs_scale.preprocess.moments import Moments, moments

SAMPLES_PER_METACELL, USUAL_METACELLS = 25, 200


class Screen(NamedTuple):
    between: np.ndarray
    """Metacells x varying features: between' between is the covariance of the metacells' means, free of batch means."""
    sizes: np.ndarray
    moments: Moments
    scores: np.ndarray
    is_count_like: bool
    n_signals: int

    def between_for(self, features: np.ndarray) -> np.ndarray:
        return self.between[:, np.searchsorted(np.flatnonzero(self.moments.within_batches), features)]


class ScreenSums(NamedTuple):
    by_metacell: Block
    by_batch: Block
    squares: np.ndarray
    make_up: np.ndarray
    """Metacells x batches."""


class Screened(NamedTuple):
    points: Tall
    metacells: Tall
    screen: Screen


def metacell_centres(points: np.ndarray, most: int = USUAL_METACELLS, fewest: int = 0) -> np.ndarray:
    usual = min(most, max(len(points) // SAMPLES_PER_METACELL, round(np.sqrt(len(points))), 2))
    return fine_centres(points, max(usual, fewest))


def screen_sums(
    block: Block, metacells: np.ndarray, n_metacells: int, batch: np.ndarray, n_batches: int, origin: np.ndarray
) -> ScreenSums:
    """Take normalised values. The sums are of x - origin."""
    by_metacell = kernels.compact_group_sums(block, metacells, n_metacells, origin)
    by_batch = (
        by_metacell.sum(axis=0)[None] if n_batches == 1 else kernels.compact_group_sums(block, batch, n_batches, origin)
    )
    make_up = kernels.cross_table(metacells, n_metacells, batch, n_batches)
    return ScreenSums(by_metacell, by_batch, kernels.square_sums(block, origin), make_up)


def screen_from(sums: ScreenSums, origin: np.ndarray, mean_square_count: float, n_signals: int) -> Screen:
    """`mean_square_count` is that of the non-zero values of count-like data, and 0 for any other."""
    stats = moments(origin, sums.make_up.sum(axis=0), sums.by_batch, sums.squares)
    varying, sizes = np.flatnonzero(stats.within_batches), sums.make_up.sum(axis=1)
    between = kernels.to_dense(sums.by_metacell[:, varying])
    between -= stats.of_batches_alone(sums.make_up, varying)
    between /= np.sqrt(sizes.sum() * np.maximum(sizes, 1))[:, None]
    # Two counts that share a metacell by chance must not look like a marker.
    floor = FEWEST_DETECTIONS * mean_square_count / sizes.sum()
    # Differences between batches stay in the denominator, where they count against a feature.
    scores = np.zeros(len(stats.variance))
    scores[varying] = np.einsum("ij,ij->j", between, between) / (stats.variance[varying] + floor)
    return Screen(between, sizes, stats, scores, mean_square_count > 0, n_signals)


class Reader(NamedTuple):
    """How a block of values gives what is summed, and its points."""

    normalised: Callable[[Block], Block]
    placed: Callable[[Block, np.ndarray], np.ndarray]
    origin: np.ndarray
    n_batches: int


def screen_block(
    reader: Reader, centres: np.ndarray, block: Block, batch: np.ndarray, points: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, ScreenSums]:
    """Return the samples' points, unless they are given, their metacells, and the sums."""
    points = reader.placed(block, batch) if points is None else points
    metacells = nearest_centre(points, centres)
    sums = screen_sums(reader.normalised(block), metacells, len(centres), batch, reader.n_batches, reader.origin)
    return points, metacells, sums
