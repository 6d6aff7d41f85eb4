"""A first guess at each point's neighbours: the nearest in the few small cells around it.

From random trees, pynndescent takes five iterations or more. These comparisons are matrix products, which cost about
as much as two, and leave it one to do.
"""

import numpy as np

from ufs_scale.blocked.loops import compiled
from ufs_scale.graph.centres import nearest_centre, settled_centres, squared_gaps_to

_CELL_SIZE, _SAMPLE_A_CELL = 250, 25
_MOST_OFFERED = 10 * _CELL_SIZE
"""Only copies of one point fill a cell beyond this, and any of them will do."""
_N_PROBES = 100
_COMPARED_AT_ONCE = 200_000


def first_guess(points: np.ndarray, k: int, share: float) -> np.ndarray:
    """Take centred float32 points. Return k others for each, with about this share of the true nearest."""
    some = points[:: _CELL_SIZE // _SAMPLE_A_CELL]
    centres = settled_centres(some, some[::_SAMPLE_A_CELL], 4, 1)
    home, lengths = nearest_centre(points, centres), np.einsum("ij,ij->i", points, points)
    # ||a - b||^2 = [-2a, 1] . [b, ||b||^2] + ||a||^2, and the last term changes no order.
    asking, offered = np.c_[-2 * points, np.ones_like(lengths)], np.c_[points, lengths]

    def nearest(pairs: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        indices, gaps = np.full((len(points), k), -1, np.int32), np.full((len(points), k), np.inf, np.float32)
        for rows, others in pairs:
            theirs = offered.take(others, axis=0).T
            for run in np.array_split(rows, 1 + len(rows) * len(others) // _COMPARED_AT_ONCE):
                compiled(_keep_nearest)(asking.take(run, axis=0) @ theirs, run, others, indices, gaps)
        return indices

    everyone = np.arange(len(points), dtype=np.int32)
    probes, residents = everyone[:: -(-len(points) // _N_PROBES)].copy(), _by_cell(everyone, home, len(centres))
    members = [own[:_MOST_OFFERED] for own in residents]
    true_cells = home[nearest([(probes, own) for own in members])[probes]]
    places = np.vstack(list(squared_gaps_to(points[probes], centres))).argsort().argsort()
    reach = int(np.quantile(np.take_along_axis(places, true_cells, axis=1), share, method="higher"))
    # A point's own cell comes first, so that few of the later comparisons change its list.
    guests = _guests(points, centres, home, reach)
    guess = nearest([*zip(residents, members, strict=True), *zip(guests, members, strict=True)])
    if (short := everyone[guess[:, -1] < 0]).size:  # their cells hold fewer than k points
        guess[short] = nearest([(short, own) for own in members])[short]
    return guess


def _guests(points: np.ndarray, centres: np.ndarray, home: np.ndarray, reach: int) -> list[np.ndarray]:
    """Return, for each cell, the points from elsewhere that have it among their 1 + `reach` nearest."""
    rows, cells, first = [], [], 0
    for gaps in squared_gaps_to(points, centres):
        own, near = np.divmod(np.flatnonzero(gaps <= np.sort(gaps)[:, reach, None]), len(centres))
        is_away = near != home[first + own]
        rows.append((first + own[is_away]).astype(np.int32))
        cells.append(near[is_away].astype(np.min_scalar_type(len(centres))))
        first += len(gaps)
    return _by_cell(np.concatenate(rows), np.concatenate(cells), len(centres))


def _by_cell(rows: np.ndarray, cells: np.ndarray, n_cells: int) -> list[np.ndarray]:
    return np.split(rows[np.argsort(cells, kind="stable")], np.cumsum(np.bincount(cells, minlength=n_cells))[:-1])


def _keep_nearest(
    compared: np.ndarray, rows: np.ndarray, others: np.ndarray, indices: np.ndarray, gaps: np.ndarray
) -> None:
    """Merge each row of `compared` into that row's ascending list. Unsigned positions spare a check for the sign."""
    one, last, width = np.uint64(1), np.uint64(gaps.shape[1] - 1), np.uint64(len(others))
    nearer = np.empty(len(others) + 1, np.uint64)
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        worst, count = gaps[row, last], np.uint64(0)
        for j in range(width):  # always write, and move on only past a nearer one: a branch would be mispredicted
            nearer[count] = j
            count += np.uint64(compared[i, j] < worst)
        for place in range(count):
            gap, other, at = compared[i, nearer[place]], others[nearer[place]], last
            if gap < gaps[row, last] and other != rows[i]:
                while at and gaps[row, at - one] > gap:
                    gaps[row, at], indices[row, at] = gaps[row, at - one], indices[row, at - one]
                    at -= one
                gaps[row, at], indices[row, at] = gap, other
