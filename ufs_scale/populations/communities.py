"""Split one group of cells: find the communities of its neighbour graph, and join those that hardly differ."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from graspologic_native import leiden_csr

from ufs_scale.blocked import kernels
from ufs_scale.graph.centres import squared_gaps_to
from ufs_scale.populations import settings
from ufs_scale.populations.cells import Cells, CountSpace, Space
from ufs_scale.populations.views import View, components


class Split(NamedTuple):
    planes: View
    """A coordinate for each part. A cell belongs to the part whose coordinate is highest."""
    parts: np.ndarray


def split(cells: Cells, genes: np.ndarray, space: Space, n_batches: int, resolution: float) -> Split | None:
    """Take cells that are narrowed to the genes."""
    is_counts = isinstance(space, CountSpace)
    found = components(cells, genes, space, n_batches, settings.MOST_COMPONENTS, settings.SCALING * is_counts)
    # The axes of an embedding have passed the test against noise.
    if not (count := found.n_signals if is_counts else found.view.loadings.shape[1]):
        return None
    view = found.view.then(np.eye(found.view.loadings.shape[1])[:, :count])
    points = view.of(cells, space)
    known = points[found.fitted]
    parts = communities(known, resolution)
    parts = joined(found.residuals if is_counts else known, parts, settings.LEAST_SEPARATION / resolution)
    return as_split(view.then(*_discriminants(known, parts, cells.weights[found.fitted])), cells, space)


def as_split(planes: View, cells: Cells, space: Space) -> Split | None:
    """Give the cells of a part that is too small to the others."""
    heights = planes.of(cells, space)
    kept = np.arange(heights.shape[1])
    while len(kept) > 1:
        sizes = np.bincount(parts := heights[:, kept].argmax(axis=1), minlength=len(kept))
        if sizes.min() >= settings.SMALLEST_POPULATION:
            return Split(planes.then(np.eye(heights.shape[1])[:, kept]), parts)
        kept = np.delete(kept, sizes.argmin())
    return None


def communities(points: np.ndarray, resolution: float) -> np.ndarray:
    """Leiden's partition of the graph that links each point with its nearest."""
    n, k = len(points), min(settings.N_NEIGHBORS, len(points) - 1)
    nearest = np.concatenate([np.argpartition(gaps, k)[:, : k + 1].copy() for gaps in squared_gaps_to(points, points)])
    is_other = (nearest != np.arange(n)[:, None]).astype(float)
    links = sp.csr_array((is_other.ravel(), nearest.ravel(), np.arange(n + 1) * (k + 1)), (n, n))
    graph = links + links.T
    graph.sort_indices()
    arrays = graph.indptr.astype(np.int64), graph.indices.astype(np.int32), graph.data
    found = leiden_csr(*arrays, n, resolution, iterations=2, seed=0)[1]
    return np.unique([found[point] for point in range(n)], return_inverse=True)[1]


def joined(values: np.ndarray, parts: np.ndarray, least: float) -> np.ndarray:
    """Join near parts whose separation is below `least`, the weakest first."""
    members = kernels.indicator(parts, parts.max() + 1).T
    sums = np.stack([members @ values, members @ np.square(values)], axis=1).astype(float)
    sizes, names = np.bincount(parts).astype(float), np.arange(parts.max() + 1)
    while len(alive := np.unique(names)) > 1:
        means = sums[alive, 0] / sizes[alive, None]
        nearest = np.argsort(np.vstack(list(squared_gaps_to(means, means))), axis=1, kind="stable")[:, :3]
        pairs = {(min(a, b), max(a, b)) for a, near in zip(alive, alive[nearest], strict=True) for b in near if a != b}
        weak = sorted((gap, *pair) for pair in pairs if (gap := _separation(sums[[*pair]], sizes[[*pair]])) < least)
        if not weak:
            break
        # Each part at most once a round: a small one is near to several, and must not link them.
        touched = set[int]()
        for _, a, b in weak:
            if touched.isdisjoint((a, b)):
                names[names == b], sums[a], sizes[a] = a, sums[a] + sums[b], sizes[a] + sizes[b]
                touched |= {a, b}
    return np.unique(names, return_inverse=True)[1][parts]


def _separation(sums: np.ndarray, sizes: np.ndarray) -> float:
    """Return d'^2 between two parts, summed over the columns, each less what chance gives.

    A quarter of their joint variance counts as noise, so that halving one mode cannot reach the bar in one column.
    """
    means, squares = (sums / sizes[:, None, None]).swapaxes(0, 1)
    mean, square = sums.sum(axis=0) / sizes.sum()
    spread = (squares - np.square(means)).mean(axis=0) + (square - np.square(mean)) / 4 + 1e-6
    return float(np.maximum(np.square(means[0] - means[1]) / spread - settings.CHANCE * np.sum(1 / sizes), 0).sum())


def _discriminants(points: np.ndarray, parts: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes and shifts of a linear discriminant, by which any other cell can follow."""
    centres = kernels.indicator(parts, parts.max() + 1).T @ points.astype(float) / np.bincount(parts)[:, None]
    within = points - centres[parts]
    covariance = within.T @ within / len(points) + 1e-3 * np.diag(points.var(axis=0) + 1e-12)
    slopes = np.linalg.solve(covariance, centres.T)
    return slopes, np.log(np.bincount(parts, weights)) - np.einsum("ij,ji->i", centres, slopes) / 2
