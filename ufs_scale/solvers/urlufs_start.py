"""Where URLUFS starts. Either solver gets the same."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from ufs_scale.graph.spectral import spectral_clusters
from ufs_scale.solvers.latent import lifted
from ufs_scale.solvers.problem import Metacells
from ufs_scale.solvers.steps import positive

_N_ROTATIONS = 30


class Start(NamedTuple):
    V: np.ndarray
    G: np.ndarray
    H: np.ndarray
    """A row for each metacell, which all of its samples start at and are anchored to."""


def spectral_start(metacells: Metacells, n_clusters: int, n_modules: int) -> Start:
    """H is a soft clustering of the metacells, and each column of V holds the features that are high in one cluster."""
    axes, strengths, _ = np.linalg.svd(metacells.between, full_matrices=False)
    axes = np.column_stack([np.sqrt(metacells.sizes / metacells.sizes.sum()), axes[:, strengths > 1e-6 * strengths[0]]])
    clusters, by_module = (_soft_clusters(axes, count) for count in (n_clusters, n_modules))
    V = lifted(positive(metacells.between.T @ by_module))
    return Start(_unit_columns(V), np.zeros((n_modules, n_clusters)), _of_one_sample(clusters, metacells))


def random_start(metacells: Metacells, n_clusters: int, n_modules: int, seed: int) -> Start:
    (m, d), rng = metacells.between.shape, np.random.default_rng(seed)
    V, G, H = (rng.random(size) for size in ((d, n_modules), (n_modules, n_clusters), (m, n_clusters)))
    clusters = _unit_columns(np.sqrt(metacells.sizes)[:, None] * H)
    return Start(_unit_columns(V), G, _of_one_sample(clusters, metacells))


def _soft_clusters(axes: np.ndarray, count: int) -> np.ndarray:
    """Rotate the leading axes until they are nearly non-negative. Clusters beyond their number stay empty."""
    axes = axes[:, : max(count, 2)]  # the first alone is constant
    clusters = np.eye(axes.shape[1])[spectral_clusters(axes)] * axes[:, :1]
    for _ in range(_N_ROTATIONS):
        clusters = _unit_columns(positive(axes @ scipy.linalg.polar(axes.T @ clusters)[0]))
    return np.pad(clusters, ((0, 0), (0, count)))[:, :count]


def _of_one_sample(clusters: np.ndarray, metacells: Metacells) -> np.ndarray:
    return clusters / np.sqrt(np.maximum(metacells.sizes, 1))[:, None]


def _unit_columns(factor: np.ndarray) -> np.ndarray:
    return factor / np.maximum(np.linalg.norm(factor, axis=0), 1e-300)
