"""Search many points shard by shard, on the workers, and merge what the shards find.

How the points are cut into blocks, and how many workers there are, changes nothing in a shard.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ufs_scale.blocked import parcels, tall
from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.tall import Tall
from ufs_scale.graph.neighbors import Neighbors
from ufs_scale.graph.regions import Regions, region_size, regions

_MOST_RUNS = 32


class Shards(NamedTuple):
    n_shards: int
    members: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, ...]]
    """Takes a block's points and row numbers, and returns pairs of a place in the block and a shard."""


def overlapping_shards(points: Tall, k: int, engine: Engine) -> Shards:
    """Each point joins its two nearest regions, so that the graph does not fall apart at their borders."""
    found = regions(points, region_size(), engine, smallest=2 * (k + 1))
    return Shards(found.n_regions, partial(_in_two_regions, found))


def paired_shards(n: int, k: int) -> Shards:
    """Every two runs of rows make a shard, so that every two points meet in one."""
    n_runs = max(2, n // max(region_size(), n // _MOST_RUNS, k + 1))
    return Shards(n_runs * (n_runs - 1) // 2, partial(_with_every_other_run, n_runs, n))


def sharded_neighbors(
    points: Tall, shards: Shards, search: Callable[[np.ndarray], Neighbors], engine: Engine
) -> Neighbors:
    """Three passes: the points go to their shards, each shard is searched, and each block merges its rows' lists."""
    bounds, numbers = tall.row_bounds(points), tall.row_numbers(points)
    members = parcels.send(engine, partial(_to_shards, shards), points, numbers, bounds=np.arange(shards.n_shards + 1))
    lists = parcels.send(engine, partial(_searched, search, bounds), members, bounds=bounds)
    return Neighbors(*engine.write(_merged, lists, numbers)[:2])


def mean_and_variance(points: Tall, engine: Engine) -> tuple[np.ndarray, np.ndarray]:
    origin, n = engine.take(points, np.zeros(1, int))[0].astype(np.float64), points.shape[0]
    sums, squares = engine.sum(partial(_sums_from, origin), points)
    return origin + sums / n, np.maximum(squares / n - np.square(sums / n), 0)


def _sums_from(origin: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shifted = points - origin
    return shifted.sum(axis=0), np.einsum("ij,ij->j", shifted, shifted)


def _in_two_regions(found: Regions, points: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, ...]:
    (first, second), places = found.two_nearest(points).T, np.arange(len(points))
    return np.append(places, places[second != first]), np.append(first, second[second != first])


def _with_every_other_run(n_runs: int, n: int, _: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, ...]:
    own, (first, second) = numbers.astype(np.int64)[:, None] * n_runs // n, np.triu_indices(n_runs, 1)
    return np.nonzero((own == first) | (own == second))


def _to_shards(shards: Shards, points: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, ...]:
    places, to = shards.members(points, numbers)
    order = np.lexsort((places, to))
    return to[order], numbers[places[order]], points[places[order]]


def _searched(search: Callable[[np.ndarray], Neighbors], bounds: np.ndarray, members: tuple) -> tuple[np.ndarray, ...]:
    numbers, points = members
    indices, distances = search(points)
    return parcels.owners(bounds, numbers), numbers, numbers[indices], distances


def _merged(lists: tuple[np.ndarray, ...], numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Keep each row's nearest among all its lists. Equally distant points are taken in the order of their rows."""
    rows, indices, distances = lists
    order, k = np.argsort(rows, kind="stable"), indices.shape[1]
    starts = np.searchsorted(rows[order], np.append(numbers, numbers[-1] + 1))
    best, gaps, n_lists = indices[order[starts[:-1]]], distances[order[starts[:-1]]], np.diff(starts)
    for turn in range(1, n_lists.max()):
        own = np.flatnonzero(n_lists > turn)
        more = order[starts[own] + turn]
        is_known = (indices[more, :, None] == best[own, None]).any(axis=2)
        both = (
            np.hstack([best[own], indices[more]]),
            np.hstack([gaps[own], np.where(is_known, np.inf, distances[more])]),
        )
        nearest = np.lexsort(both)[:, :k]
        best[own], gaps[own] = (np.take_along_axis(part, nearest, axis=1) for part in both)
    return best, gaps, 0
