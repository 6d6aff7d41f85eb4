"""Choose the cells that the next splits are learned on: many of each leaf, and those that fit their leaf worst."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from ufs_scale.blocked import kernels, tall
from ufs_scale.blocked.heap import release_freed_memory
from ufs_scale.blocked.kernels import Block
from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.tall import Tall
from ufs_scale.populations.cells import Cells, CountSpace, Space
from ufs_scale.populations.routing import Routes
from ufs_scale.populations.surprise import N_LEVELS, Expected, expectation
from ufs_scale.populations.tree import Tree


class Draw(NamedTuple):
    routes: Routes
    expected: Expected
    chances: np.ndarray
    """Leaves x levels of surprise."""
    size: int
    seed: int


def planned(cells: Cells, tree: Tree, space: Space, size: int, seed: int) -> Draw:
    """Set the chances by a third of the sample, which the expectation has not seen, so that one pass can draw."""
    n_leaves, is_probe = tree.routes.n_leaves, np.arange(len(cells.totals)) % 3 == 0
    # The probes go into a leaf of their own, which nothing reads.
    expected = expectation(cells, np.where(is_probe, n_leaves, tree.leaves), n_leaves + 1, space)
    histogram = np.zeros((n_leaves, N_LEVELS))
    for rows, probes in cells.runs(np.flatnonzero(is_probe)):
        np.add.at(histogram, (tree.leaves[rows], expected.levels(probes, tree.leaves[rows])), 3 * probes.weights)
    return Draw(tree.routes, expected, chances(histogram, size), size, seed)


def drawn(draw: Draw, values: Tall, batch: Tall, space: Space, engine: Engine) -> Cells:
    """One pass. Copies of a cell that are too few to show in the pilot would still fill a leaf, and are dropped."""
    pieces, histogram = engine.map_and_sum(partial(_drawn, draw, space), values, batch, tall.row_numbers(values))
    strata, lots, hashes = (np.concatenate([piece[part] for piece in pieces]) for part in (1, 2, 3))
    final = np.minimum(draw.chances, chances(histogram, draw.size)).ravel()[strata]
    is_kept = (hashes == 0) | (not isinstance(space, CountSpace))
    is_kept[np.unique(hashes, return_index=True)[1]] = True
    is_kept &= lots < final
    for at, own in enumerate(np.split(is_kept, np.cumsum([len(piece[1]) for piece in pieces])[:-1])):
        pieces[at] = pieces[at][0].take(np.flatnonzero(own))
    release_freed_memory()
    counts, totals, batches, _ = zip(*pieces, strict=True)
    return Cells(
        kernels.to_sparse(kernels.stack(counts)), np.concatenate(totals), np.concatenate(batches), 1 / final[is_kept]
    )


def _drawn(draw: Draw, space: Space, block: Block, batch: np.ndarray, numbers: np.ndarray) -> tuple[tuple, np.ndarray]:
    cells = space.cells(block, batch)
    leaves = draw.routes.leaves(cells, space)
    strata, lots = leaves * N_LEVELS + draw.expected.levels(cells, leaves), lots_of(numbers, draw.seed)
    rows = np.flatnonzero(lots < draw.chances.ravel()[strata])
    histogram, some = np.bincount(strata, minlength=draw.chances.size).reshape(draw.chances.shape), cells.take(rows)
    return (some, strata[rows], lots[rows], kernels.row_hashes(some.values)), histogram


def lots_of(numbers: np.ndarray, seed: int) -> np.ndarray:
    """Take a run of row numbers, and return a uniform number for each that does not depend on the blocks."""
    # A stream of our own: simulated or shuffled rows may follow the one that a plain seed gives.
    stream = np.random.PCG64([seed, *b"lots"]).advance(int(numbers[0]) if len(numbers) else 0)
    return np.random.Generator(stream).random(len(numbers))


def chances(histogram: np.ndarray, size: int) -> np.ndarray:
    """Take the cells of each leaf and level, and return the chance of one being drawn into a sample of this size.

    It is inverse to the cell's rank in its leaf. A threshold would leave a gap below it, which looks like a
    population; this only flattens the leaf's tail.
    """
    if histogram.sum() <= size:
        return np.ones(histogram.shape)
    ranks = np.cumsum(histogram[:, ::-1], axis=1)[:, ::-1] - histogram / 2 + 0.5
    certain = brentq(lambda rank: np.sum(histogram * np.minimum(rank / ranks, 1)) - size, 0, ranks.max())
    return np.minimum(certain / ranks, 1)


def balanced_chances(sizes: np.ndarray, size: int) -> np.ndarray:
    """Return, for each population, the chance that gives it a share of the sample by the root of its size."""
    if sizes.sum() <= size:
        return np.ones(len(sizes))
    roots = np.sqrt(sizes)
    return np.minimum(brentq(lambda k: np.minimum(k * roots, sizes).sum() - size, 0, roots.max()) / roots, 1)
