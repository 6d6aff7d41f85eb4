"""Cut an embedding into regions of a fixed size, so that work on each is the same however many points there are."""

from typing import NamedTuple

import numpy as np

from ufs_scale.blocked.passes import Engine, setting
from ufs_scale.blocked.tall import Tall
from ufs_scale.graph.centres import nearest_centre, region_centres, two_nearest_centres

_REGION_SIZE = 10_000
_SAMPLE_A_REGION = 60
_MOST_CENTRES = 128
"""A point is compared with no more at a time. More regions are found inside coarser ones."""


class Regions(NamedTuple):
    centres: np.ndarray
    inside: tuple["Regions", ...] = ()
    """The finer regions around each centre, if there are any."""

    @property
    def n_regions(self) -> int:
        return sum(finer.n_regions for finer in self.inside) or len(self.centres)

    def two_nearest(self, points: np.ndarray) -> np.ndarray:
        """Return each point's region, and the next nearest inside the same coarser one."""
        pairs, first = two_nearest_centres(points, self.centres), 0
        coarse = pairs[:, 0].copy()
        for number, finer in enumerate(self.inside):
            if (own := coarse == number).any():
                pairs[own] = first + finer.two_nearest(points[own])
            first += finer.n_regions
        return pairs


def region_size() -> int:
    return setting("shard-size", _REGION_SIZE)


def are_many(n_points: int) -> bool:
    """Return whether these points are searched by regions, and not all at once."""
    return n_points > 3 * region_size()


def regions(points: Tall, size: int, engine: Engine, smallest: int = 1) -> Regions:
    """Find them among evenly spaced rows. Each holds at least `smallest` of those."""
    n = points.shape[0]
    count = -(-n // size)
    n_taken = min(n, max(5_000, count * max(_SAMPLE_A_REGION, 3 * smallest)))
    return _nested(engine.take(points, np.linspace(0, n - 1, n_taken).round().astype(int)), count, smallest)


def _nested(points: np.ndarray, count: int, smallest: int) -> Regions:
    if count <= _MOST_CENTRES:
        return Regions(region_centres(points, count, smallest))
    centres = region_centres(points, min(round(np.sqrt(count)), _MOST_CENTRES), smallest)
    if len(centres) == 1:  # the points are copies of one
        return Regions(centres)
    coarse = nearest_centre(points, centres)
    groups = [points[coarse == number] for number in range(len(centres))]
    counts = [max(1, min(round(count * len(own) / len(points)), count - 1)) for own in groups]
    return Regions(centres, tuple(map(_nested, groups, counts, [smallest] * len(groups))))
