"""The latent representation H >= 0 of LRLMR, in  ||C(F - H)||^2 + alpha ||A - HH'||^2  for a centred F."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ufs_scale.blocked import tall
from ufs_scale.blocked.kernels import indicator
from ufs_scale.blocked.tall import Tall
from ufs_scale.graph.spectral import spectral_clusters
from ufs_scale.solvers.steps import cross, inner, negative, positive

FLOOR = 1e-12
"""No entry of a factor falls below this, since a zero could never move again."""

LIFT = 0.01
"""Every entry starts at least this share of the mean above zero, where multiplying can move it."""


class LatentSums(NamedTuple):
    """What the update and the objective need of all rows of H. Those of the blocks add up."""

    n: int
    total: np.ndarray
    gram: np.ndarray
    squared_misfit: float
    """||F - H||^2."""

    @property
    def mean(self) -> np.ndarray:
        return self.total / self.n


def latent_sums(H: np.ndarray, fitted: np.ndarray) -> LatentSums:
    return LatentSums(len(H), H.sum(axis=0, dtype=np.float64), cross(H, H), inner(misfit := fitted - H, misfit))


def update_H(H: np.ndarray, fitted: np.ndarray, AH: np.ndarray, sums: LatentSums, alpha: float) -> np.ndarray:
    """Take some rows. The fourth root is what makes this the minimum of an upper bound on the quartic objective."""
    up = positive(fitted) + sums.mean.astype(H.dtype) + 2 * alpha * AH
    down = negative(fitted) + H @ (np.eye(H.shape[1]) + 2 * alpha * sums.gram).astype(H.dtype)
    return np.maximum(H * np.sqrt(np.sqrt(up / down)), FLOOR)


def terms_in_H(sums: LatentSums, squared_A: float, agreement: float, alpha: float) -> float:
    """Take ||A||^2 and tr(H'AH), by which ||A - HH'||^2 is expanded so that HH' is never formed."""
    misfit = squared_A - 2 * agreement + np.square(sums.gram).sum()
    return float(sums.squared_misfit - sums.total @ sums.mean + alpha * misfit)


def memberships(vectors: np.ndarray) -> np.ndarray:
    """Return the indicators, at length one, of as many spectral clusters as there are eigenvectors."""
    members = np.eye(vectors.shape[1])[spectral_clusters(vectors)]
    return members / np.sqrt(np.maximum(members.sum(axis=0), 1))


def lifted(factor: np.ndarray) -> np.ndarray:
    return factor + max(LIFT * float(factor.mean()), FLOOR)


def extended(pilot_H: np.ndarray, pilot_clusters: np.ndarray, clusters: Tall, n_clusters: int) -> Tall:
    """Carry the pilot's H to all samples: each starts at the mean of its metacell."""
    members = indicator(pilot_clusters, n_clusters).T
    means = lifted((members @ pilot_H) / np.maximum(members.sum(axis=1), 1)[:, None])
    means = (means * np.sqrt(len(pilot_H) / clusters.shape[0])).astype(pilot_H.dtype)
    return tall.mapped(partial(means.take, axis=0), clusters, like=means)
