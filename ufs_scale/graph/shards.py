"""Search many points shard by shard, on the workers, and merge what the shards find.

A shard is a region of the embedding and a margin around it. How the points are cut into blocks, and how many workers
there are, changes nothing in a shard.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ufs_scale.blocked import parcels, tall
from ufs_scale.blocked.passes import Engine, setting
from ufs_scale.blocked.tall import Tall
from ufs_scale.graph.centres import region_centres, squared_gaps_to
from ufs_scale.graph.neighbors import Neighbors
from ufs_scale.graph.recall import Probes

_SHARD_SIZES, _USUAL_SHARDS = (10_000, 50_000), 32
"""Without the margin. Larger shards have less margin, but fewer of them leave workers idle."""

_SAMPLE_A_REGION = 60
_WIDEST_MARGIN = 4.0


class Shards(NamedTuple):
    n_shards: int
    members: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, ...]]
    """Takes a block's points and row numbers, and returns pairs of a place in the block and a shard."""


def shard_size(n_points: int) -> int:
    return setting("shard-size", int(np.clip(n_points // _USUAL_SHARDS, *_SHARD_SIZES)))


def regions(points: Tall, count: int, engine: Engine, smallest: int = 1) -> np.ndarray:
    """Return the centres of regions of similar size, from evenly spaced rows."""
    n = points.shape[0]
    size = min(n, max(5_000, count * max(_SAMPLE_A_REGION, 3 * smallest)))
    return region_centres(engine.take(points, np.linspace(0, n - 1, size).round().astype(int)), count, smallest)


def overlapping_shards(points: Tall, probes: Probes, coverage: float, engine: Engine) -> Shards:
    """A point joins each region whose centre is almost as near as the nearest. The margin is the least that
    leaves this share of the probes' true neighbours in a shard with their probe."""
    n = points.shape[0]
    centres = regions(points, -(-n // shard_size(n)), engine, 2 * probes.count)
    own = _distance_ratios(probes.points, centres)
    needed = [
        np.maximum(own, _distance_ratios(nearest, centres)).min(axis=1) for nearest in probes.nearest.swapaxes(0, 1)[1:]
    ]
    return Shards(len(centres), partial(_within_margin, centres, min(np.quantile(needed, coverage), _WIDEST_MARGIN)))


def paired_shards(n: int, k: int) -> Shards:
    """Every two runs of rows make a shard, so that every two points meet in one."""
    n_runs = max(2, n // max(shard_size(n), k + 1))
    return Shards(n_runs * (n_runs - 1) // 2, partial(_with_every_other_run, n_runs, n))


def sharded_neighbors(
    points: Tall,
    shards: Shards,
    search: Callable[[np.ndarray], Neighbors],
    engine: Engine,
    earlier: Neighbors | None = None,
) -> Neighbors:
    """Three passes: the points go to their shards, each shard is searched, and each block merges its rows' lists,
    with those of an earlier search if there was one."""
    bounds, numbers = tall.row_bounds(points), tall.row_numbers(points)
    members = parcels.send(engine, partial(_to_shards, shards), points, numbers, bounds=np.arange(shards.n_shards + 1))
    lists = parcels.send(engine, partial(_searched, search, bounds), members, bounds=bounds)
    return Neighbors(*engine.write(_merged, lists, numbers, *(earlier or ()))[:2])


def mean_and_variance(points: Tall, engine: Engine) -> tuple[np.ndarray, np.ndarray]:
    origin, n = engine.take(points, np.zeros(1, int))[0].astype(np.float64), points.shape[0]
    sums, squares = engine.sum(partial(_sums_from, origin), points)
    return origin + sums / n, np.maximum(squares / n - np.square(sums / n), 0)


def _sums_from(origin: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shifted = points - origin
    return shifted.sum(axis=0), np.einsum("ij,ij->j", shifted, shifted)


def _distance_ratios(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    gaps = np.vstack(list(squared_gaps_to(points, centres)))
    return gaps / (gaps.min(axis=1, keepdims=True) + _slack(centres))


def _within_margin(centres: np.ndarray, margin: float, points: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, ...]:
    margin, slack = max(float(margin), 1) * (1 + 1e-4), _slack(centres)
    runs = (gaps <= margin * (gaps.min(axis=1, keepdims=True) + slack) for gaps in squared_gaps_to(points, centres))
    return np.divmod(np.flatnonzero(np.vstack(list(runs))), len(centres))


def _slack(centres: np.ndarray) -> float:
    """Return a squared distance above rounding error, since a point may lie on a centre."""
    return 1e-6 * float(centres.var(axis=0).sum()) or 1.0


def _with_every_other_run(n_runs: int, n: int, _: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, ...]:
    own, (first, second) = numbers.astype(np.int64)[:, None] * n_runs // n, np.triu_indices(n_runs, 1)
    return np.nonzero((own == first) | (own == second))


def _to_shards(shards: Shards, points: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, ...]:
    places, to = shards.members(points, numbers)
    order = np.argsort(to, kind="stable")
    return to[order], numbers[places[order]], points[places[order]]


def _searched(search: Callable[[np.ndarray], Neighbors], bounds: np.ndarray, members: tuple) -> tuple[np.ndarray, ...]:
    numbers, points = members
    indices, distances = search(points)
    return parcels.owners(bounds, numbers), numbers, numbers[indices], distances


def _merged(
    lists: tuple[np.ndarray, ...], numbers: np.ndarray, *earlier: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """Keep each row's nearest among all its lists. Equally distant points are taken in the order of their rows."""
    rows, indices, distances = map(np.concatenate, zip(lists, (numbers, *earlier), strict=True)) if earlier else lists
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
