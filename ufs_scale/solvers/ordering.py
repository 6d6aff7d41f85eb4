"""Put the samples in the order of their regions, so that a sample's neighbours are in its own block."""

import math
from functools import partial
from itertools import pairwise

import numpy as np

from ufs_scale.blocked import kernels, parcels, tall
from ufs_scale.blocked.kernels import Block, group_sizes
from ufs_scale.blocked.passes import Engine, setting
from ufs_scale.blocked.tall import Tall
from ufs_scale.graph.regions import Regions, are_many, region_size, regions

_LARGEST_REGION, _SMALLEST_REGION = 1.5, 0.25
"""Against the usual size. A larger region is cut into several blocks, and a smaller one joins the next."""
_FEW_REGIONS = 16
"""For samples that are searched all at once. There the order only keeps the halos small."""


def by_region(values: Tall, Z: Tall, others: tuple[Tall, ...], height: int, engine: Engine) -> list[Tall]:
    """One pass sends each row to the block of its region in Z. Return the arrays, and then where each row came from.

    With many samples the graph follows the blocks, so `height`, which follows the memory, has no say.
    """
    values, aside = tall.chunked(values), engine.uncounted()
    n, Z, size = values.shape[0], aside.beside(Z, values), setting("block-rows", region_size())
    found = regions(Z, size if are_many(n) else -(-n // _FEW_REGIONS), aside)
    runs = aside.map(partial(_regions_of, found), Z)
    sizes = group_sizes(np.concatenate(runs), found.n_regions)
    bounds = _bounds(sizes, size) if are_many(n) else tall.even_bounds(n, height)
    arrays = values, Z, *others, tall.row_numbers(values), aside.beside(_places(runs, sizes), values)
    inbox = parcels.send(engine, partial(_addressed, bounds, tall.no_rows(values)), *arrays, bounds=bounds)
    return list(aside.write(_in_order, inbox)[:-1])


def _regions_of(found: Regions, points: np.ndarray) -> np.ndarray:
    return found.two_nearest(points)[:, 0].astype(np.min_scalar_type(found.n_regions))


def _bounds(sizes: np.ndarray, height: int) -> np.ndarray:
    ends, n = [0], int(sizes.sum())
    for end in np.cumsum(sizes).tolist():
        if min(end - ends[-1], n - end) >= _SMALLEST_REGION * height:
            ends.append(end)
    cuts = (
        np.linspace(start, stop, 1 + math.ceil((stop - start) / (_LARGEST_REGION * height)))[1:]
        for start, stop in pairwise([*ends, n])
    )
    return np.concatenate([[0], *cuts]).round().astype(int)


def _places(runs: list[np.ndarray], sizes: np.ndarray) -> np.ndarray:
    """Return each row's place in a stable sort by region, without the 16 bytes a row that sorting takes."""
    free, places, first = np.cumsum(sizes) - sizes, np.empty(np.sum(sizes), np.int32), 0
    for run in runs:
        order, counts = np.argsort(run, kind="stable"), np.bincount(run, minlength=len(sizes))
        places[first + order] = np.arange(len(run)) + np.repeat(free - np.cumsum(counts) + counts, counts)
        free, first = free + counts, first + len(run)
    return places


def _addressed(bounds: np.ndarray, like: Block, values: Block, *others: np.ndarray) -> tuple:
    return parcels.owners(bounds, others[-1]), kernels.like(values, like), *others


def _in_order(arrived: tuple[Block, ...]) -> tuple:
    *arrays, places = arrived
    order = np.argsort(places)
    return *(array[order] for array in arrays), 0
