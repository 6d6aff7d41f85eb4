"""Many small clusters of an embedding, found without a random start so that seeds cannot disagree."""

import heapq
from collections.abc import Callable, Iterator

import numpy as np

from ufs_scale.blocked.kernels import indicator

_SMALLEST = 3
_DISTANCES_AT_ONCE = 1_000_000


def fine_centres(points: np.ndarray, n_clusters: int) -> np.ndarray:
    """Split the loosest cluster until there are enough, then let k-means settle the borders."""
    points = np.asarray(points, dtype=np.float64)
    centres = np.array([centre for _, centre in _split(points, n_clusters, _scatter)])
    # A cluster of one sample would pass that sample's noise off as structure.
    return _settled_centres(points, centres, 8, _SMALLEST if len(points) >= 3 * _SMALLEST * n_clusters else 1)


def region_centres(points: np.ndarray, n_regions: int, smallest: int = 1) -> np.ndarray:
    """Split the largest cluster instead. Regions that were split last are listed side by side."""
    points = np.asarray(points, dtype=np.float64)
    centres = np.array([centre for _, centre in sorted(_split(points, n_regions, len), key=lambda part: part[0])])
    centres = _settled_centres(points, centres, 3, 1)
    sizes = np.bincount(nearest_centre(points, centres), minlength=len(centres))
    return centres[sizes >= smallest] if sizes.max() >= smallest else points.mean(axis=0, keepdims=True)


def nearest_centre(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.concatenate([closeness.argmax(axis=1) for _, closeness in _closeness(points, centres)]).astype(np.int32)


def squared_gaps_to(points: np.ndarray, centres: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the squared distances to the centres, for a run of points at a time."""
    for run, gaps in _closeness(points, centres):
        gaps *= -2
        gaps += np.einsum("ij,ij->i", run, run)[:, None]
        yield np.maximum(gaps, 0, out=gaps)


def two_nearest_centres(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """If there is one centre, it is both."""
    pairs = []
    for run, closeness in _closeness(points, centres):
        closeness[np.arange(len(run)), first := closeness.argmax(axis=1)] = -np.inf
        pairs.append(np.column_stack([first, closeness.argmax(axis=1)]))
    return np.vstack(pairs).astype(np.int32)


def _closeness(points: np.ndarray, centres: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    middle = centres.mean(axis=0)
    centres = (centres - middle).astype(points.dtype)
    for run in np.array_split(points, 1 + len(points) * len(centres) // _DISTANCES_AT_ONCE):
        run = run - middle.astype(points.dtype)
        closeness = run @ centres.T
        closeness -= np.square(centres).sum(axis=1) / 2
        yield run, closeness


def _split(points: np.ndarray, count: int, urgency: Callable[[np.ndarray], float]) -> list[tuple[str, np.ndarray]]:
    """Return each part's way down the splits, and its centre."""
    queue, n_made = [(-urgency(points), 0, "", points)], 1
    while len(queue) < count and queue[0][0] < 0:
        *_, path, members = heapq.heappop(queue)
        is_left = _bisect(members) if len(members) > 1 else np.ones(1, bool)
        halves = [members[is_left], members[~is_left]] if 0 < is_left.sum() < len(members) else [members]
        for side, half in enumerate(halves):
            heapq.heappush(queue, (-urgency(half) if len(halves) == 2 else 0.0, n_made, f"{path}{side}", half))
            n_made += 1
    return [(path, members.mean(axis=0)) for *_, path, members in queue]


def _settled_centres(points: np.ndarray, centres: np.ndarray, n_steps: int, smallest: int) -> np.ndarray:
    for _ in range(n_steps):
        members = indicator(nearest_centre(points, centres), len(centres)).T
        sizes = members.sum(axis=1)
        centres = (members @ points)[sizes >= smallest] / sizes[sizes >= smallest, None]
    return centres


def _scatter(points: np.ndarray) -> float:
    return float(points.var(axis=0).sum() * len(points))


def _bisect(points: np.ndarray) -> np.ndarray:
    """Cut across the principal axis, at the place that leaves the least scatter along it."""
    centred = points - points.mean(axis=0)
    positions = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
    ordered, n = np.sort(positions), len(points)
    n_left = np.arange(1, n)
    cut = np.argmax(np.square(np.cumsum(ordered)[:-1]) / (n_left * (n - n_left)))
    return positions <= ordered[cut]
