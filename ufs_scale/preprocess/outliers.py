"""Pull gross outliers in towards the medians, before they can capture the embedding or the screen."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ufs_scale.blocked import kernels, tall
from ufs_scale.blocked.kernels import Block
from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.tall import Tall

_MEDIAN_ROWS = 2_000

_HARMFUL_SHARE = 0.02
"""Outliers with less than this share of the pilot's scatter can capture nothing, and are left alone."""

_MOST_OUTLIERS = 0.15
"""More samples than this are a population."""

_SMALLEST_BATCH = 10


class Fence(NamedTuple):
    """A sample at distance r > radius from the medians is moved to radius^2 / r: the farther, the less it counts."""

    medians: np.ndarray
    radius: float

    def factors(self, block: Block) -> np.ndarray:
        return self.radius**2 / np.maximum(kernels.squared_distances(block, self.medians), self.radius**2)

    def pull_in(self, block: Block) -> Block:
        return kernels.pull_towards(block, self.medians, self.factors(block))


def fit_fence(pilot: Tall, batch: np.ndarray, engine: Engine) -> Fence | None:
    """Return None if the pilot has no outliers that matter."""
    n, medians = pilot.shape[0], np.zeros(pilot.shape[1])
    # Any other column has the median zero.
    if (mostly_filled := np.flatnonzero(engine.sum(kernels.count_nonzero, pilot) >= n / 2)).size:
        sample = engine.take(tall.columns(pilot, mostly_filled), np.arange(0, n, -(-n // _MEDIAN_ROWS)))
        medians[mostly_filled] = np.median(kernels.to_dense(sample), axis=0)
    distances = np.sqrt(np.concatenate(engine.map(partial(kernels.squared_distances, point=medians), pilot)))
    # A whole batch may lie far from the others, so the fence goes around each.
    members = [distances[batch == b] for b in np.flatnonzero(np.bincount(batch) >= _SMALLEST_BATCH)]
    radius = max(map(_reach, [distances, *members]))
    outside = distances[distances > radius]
    is_harmful = np.square(outside).sum() > _HARMFUL_SHARE * np.square(distances).sum()
    return Fence(medians, radius) if is_harmful and radius > 0 and len(outside) <= _MOST_OUTLIERS * n else None


def _reach(distances: np.ndarray) -> float:
    typical = np.median(distances)
    return float(max(1.5 * typical, typical + 6 * np.median(np.abs(distances - typical))))
