"""The k nearest neighbours among points in memory: exactly, or by pynndescent."""

import threading
import warnings
from contextlib import nullcontext
from importlib import import_module
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

from ufs_scale.blocked.loops import with_numba_cache
from ufs_scale.blocked.tall import Tall

TIE_TOLERANCE = 1e-10
"""Squared distances are rounded to this share of the points' variance, so that duplicates tie exactly."""

FIXED_EFFORT = {"n_trees": 6, "leaf_size": 60, "n_iters": 2, "max_candidates": 10}

_BATCH_ENTRIES = 4_000_000
_ONE_SEARCH_AT_A_TIME = threading.Lock()


class Neighbors(NamedTuple):
    """Row i lists i's neighbours, nearest first, without i itself."""

    indices: Tall
    squared_distances: Tall


def exact_neighbors(points: np.ndarray, k: int, quantum: float | None = None) -> Neighbors:
    """Search by brute force. Equally distant points are taken in the order of their indices."""
    points = points - points.mean(axis=0, dtype=np.float64)
    n, quantum = len(points), quantum or _quantum(points)
    search = NearestNeighbors(n_neighbors=min(k + 3, n - 1), algorithm="brute").fit(points)
    indices = search.kneighbors(return_distance=False)
    # scikit-learn's distances come from dot products, which leave duplicates a little apart.
    distances = np.column_stack([np.square(points - points[column]).sum(axis=1) for column in indices.T])
    distances = np.rint(distances / quantum) * quantum
    order = np.lexsort((indices, distances))
    indices, distances = np.take_along_axis(indices, order, 1), np.take_along_axis(distances, order, 1)
    found = Neighbors(indices[:, :k].astype(np.int32), distances[:, :k])
    if indices.shape[1] < n - 1:
        _search_again(points, np.flatnonzero(distances[:, k - 1] == distances[:, -1]), found, quantum)
    return found


def neighbors_in_other_batches(points: np.ndarray, batch: np.ndarray, k: int) -> Neighbors:
    """Search by brute force among the points of all batches but a point's own. There must be two."""
    k = min(k, len(points) - int(np.bincount(batch).max()))
    found = Neighbors(np.empty((len(points), k), np.int32), np.empty((len(points), k)))
    for code in np.unique(batch):
        own, others = batch == code, np.flatnonzero(batch != code)
        distances, at = NearestNeighbors(n_neighbors=k, algorithm="brute").fit(points[others]).kneighbors(points[own])
        found.indices[own], found.squared_distances[own] = others[at], np.square(distances)
    return found


def approximate_neighbors(points: np.ndarray, k: int, seed: int, is_thorough: bool = True) -> Neighbors:
    """Search on one thread, since pynndescent's result depends on how many it has.

    A thorough search goes on until little changes. The other does a fixed amount of work for each point.
    """
    import numba

    pynndescent = with_numba_cache(lambda: import_module("pynndescent"))  # takes seconds, even with a warm cache
    points = np.ascontiguousarray(points - points.mean(axis=0, dtype=np.float64), dtype=np.float32)
    # Comparing more candidates than are kept is the cheapest way to a high recall.
    width, effort = (2 * k + 1, {}) if is_thorough else (k + 1, FIXED_EFFORT)
    numba.get_num_threads()  # loads the threading layer. Its fallback aborts if two threads use it at once.
    with _ONE_SEARCH_AT_A_TIME if numba.threading_layer() == "workqueue" else nullcontext(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Failed to correctly find n_neighbors")  # repaired below
        search = pynndescent.NNDescent(
            points, n_neighbors=min(width, len(points)), random_state=seed, n_jobs=1, **effort
        )
        indices, distances = search.neighbor_graph
    # Among duplicates a point need not come first in its own list, or be in it at all.
    is_past_self = np.logical_or.accumulate(indices[:, :k] == np.arange(len(points))[:, None], axis=1)
    found = Neighbors(
        np.where(is_past_self, indices[:, 1 : k + 1], indices[:, :k]),
        np.square(np.where(is_past_self, distances[:, 1 : k + 1], distances[:, :k])),
    )
    _search_again(points, np.flatnonzero((found.indices < 0).any(axis=1)), found, _quantum(points))
    return found


def _quantum(points: np.ndarray) -> float:
    return TIE_TOLERANCE * float(points.var(axis=0).sum()) or 1.0


def _search_again(points: np.ndarray, rows: np.ndarray, found: Neighbors, quantum: float) -> None:
    """Replace these rows of `found` by comparing them with every point."""
    if not rows.size:
        return
    k, height = found.indices.shape[1], max(1, _BATCH_ENTRIES // len(points))
    for start in range(0, len(rows), height):
        batch = rows[start : start + height]
        distances = np.rint(cdist(points[batch], points, "sqeuclidean") / quantum) * quantum
        distances[np.arange(len(batch)), batch] = np.inf
        for row, to_all in zip(batch, distances, strict=True):
            near = np.flatnonzero(to_all <= np.partition(to_all, k - 1)[k - 1])
            near = near[np.argsort(to_all[near], kind="stable")[:k]]
            found.indices[row], found.squared_distances[row] = near, to_all[near]
