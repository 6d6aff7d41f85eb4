"""The true neighbours of a random sample of the points, which an approximate search is checked by."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.neighbors import NearestNeighbors

from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.tall import Tall

N_PROBES = 200


class Check(NamedTuple):
    recall: float
    """The share of the true neighbours that were found. An equally near point counts."""
    edge_length: float
    """Of the edges that were found, over that of the true ones."""


@dataclass(frozen=True)
class _Probes:
    gaps: np.ndarray
    """The squared distances to each probe's nearest points, itself included."""
    count: int

    def __add__(self, other: "_Probes") -> "_Probes":
        """Keep the nearest of those that two blocks found."""
        return _Probes(np.sort(np.hstack([self.gaps, other.gaps]))[:, : self.count], self.count)


def checked(points: Tall, indices: Tall, seed: int, engine: Engine) -> Check:
    """Compare some points with all others. Distances are taken anew, so nothing that the search reports is trusted."""
    n, k = indices.shape
    rows = np.sort(np.random.default_rng(seed).choice(n, min(n, N_PROBES), replace=False))
    probes, listed = engine.take(points, rows), engine.take(indices, rows)
    true = engine.sum(partial(_nearest_in_block, probes, k + 1), points).gaps[:, 1:]
    named, places = np.unique(listed, return_inverse=True)
    reached = _squared_gaps(probes, engine.take(points, named)[places.reshape(listed.shape)])
    is_new = (listed != rows[:, None]) & ~np.triu(listed[:, :, None] == listed[:, None], 1).any(axis=1)
    recall, shortest = np.mean(is_new & (reached <= true[:, -1:] * (1 + 1e-5))), np.sqrt(true).sum()
    return Check(float(recall), float(np.sqrt(reached).sum() / shortest) if shortest else 1.0)


def _nearest_in_block(probes: np.ndarray, count: int, points: np.ndarray) -> _Probes:
    middle = probes.mean(axis=0)
    search = NearestNeighbors(n_neighbors=min(count, len(points)), algorithm="brute").fit(points - middle)
    nearest = points[search.kneighbors(probes - middle, return_distance=False)]
    return _Probes(np.sort(_squared_gaps(probes, nearest)), count)


def _squared_gaps(probes: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.square(probes[:, None] - others, dtype=np.float64).sum(axis=2)
